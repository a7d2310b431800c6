//! From predicates to the index values that can satisfy them.

use pulkdb_query::{Comparison, Node, Predicate, TypeSet};
use pulkdb_search::geo::members;
use pulkdb_value::{Array, Binary, Collation, Document, ObjectId, Path, Pattern, Str, Type, Value};

use super::intervals::{Cut, Interval, Intervals};
use crate::index::{Field, Role, hash};

/// Every matching document has an entry within `intervals`.
pub struct Bounds {
    pub intervals: Intervals,
    /// The converse holds too, so the predicate needs no checking.
    pub exact: bool,
    /// Every matching document has the field.
    pub present: bool,
}

impl Bounds {
    fn new(intervals: Intervals, exact: bool) -> Self {
        Self { present: !intervals.contains_null(), intervals, exact }
    }
}

/// The bounds that one condition puts on one field.
pub struct Leaf {
    pub bounds: Bounds,
    /// The innermost `$elemMatch` around the condition: its address, and the depth of its array.
    pub element: Option<(usize, usize)>,
}

/// Works out bounds for one field of one index.
pub struct FieldBounds<'a> {
    pub field: &'a Field,
    pub index_collation: Option<&'a Collation>,
    pub query_collation: Option<&'a Collation>,
}

impl FieldBounds<'_> {
    /// Adds what one of a filter's conjuncts says about the field.
    pub fn collect(&self, node: &Node, leaves: &mut Vec<Leaf>) {
        self.collect_under(node, &self.field.path, 0, None, leaves);
    }

    /// `node` speaks of paths that start `depth` parts into `path`.
    fn collect_under(
        &self,
        node: &Node,
        path: &Path,
        depth: usize,
        element: Option<(usize, usize)>,
        leaves: &mut Vec<Leaf>,
    ) {
        let rest = path.suffix(depth);
        let identity = std::ptr::from_ref(node).addr();
        match node {
            Node::And(children) => {
                children.iter().for_each(|child| self.collect_under(child, path, depth, element, leaves))
            }
            Node::Field(array, Predicate::ElemMatchObject(inner)) => {
                let under = rest.strip_prefix(array.as_str()).is_some_and(|tail| tail.starts_with('.'));
                if under && !is_positional(path) {
                    let depth = depth + array.depth();
                    self.collect_under(inner, path, depth, Some((identity, depth)), leaves);
                }
            }
            Node::Field(array, Predicate::ElemMatchValue(inner))
                if array.as_str() == rest && !is_positional(path) =>
            {
                if matches!(self.field.role, Role::Leaf) {
                    // Whatever the element must be, the array has entries.
                    self.add(self.of_predicate(&Predicate::Exists), Some((identity, path.depth())), leaves);
                }
                for conjunct in inner.conjuncts() {
                    if let Node::Field(_, predicate) = conjunct {
                        self.add(self.of_predicate(predicate), Some((identity, path.depth())), leaves);
                    }
                }
            }
            Node::Field(own, predicate) if own.as_str() == rest => {
                self.add(self.of_predicate(predicate), element, leaves)
            }
            Node::Not(inner) if element.is_none() => {
                if let Node::Field(own, predicate) = &**inner
                    && own == path
                {
                    self.add(self.of_negation(predicate), None, leaves);
                }
            }
            _ => {}
        }
    }

    fn add(&self, bounds: Option<Bounds>, element: Option<(usize, usize)>, leaves: &mut Vec<Leaf>) {
        let Some(mut bounds) = bounds else { return };
        // Inside elements and at array positions, the matcher sees missing values that have no entry.
        let indirect = element.is_some() || !self.field.arrays.is_empty() && is_positional(&self.field.path);
        if bounds.present || !indirect {
            bounds.exact &= !indirect;
            leaves.push(Leaf { bounds, element });
        }
    }

    fn of_negation(&self, predicate: &Predicate) -> Option<Bounds> {
        if matches!(predicate, Predicate::Exists) {
            return self
                .of_predicate(&Predicate::Compare(Comparison::Eq, Value::Null))
                .map(|null| Bounds { exact: false, ..null });
        }
        let positive = self.of_values(predicate).filter(|bounds| match self.field.role {
            Role::Value => bounds.exact,
            Role::Leaf => bounds.exact && !bounds.present,
            Role::Hash | Role::Cell(_) | Role::Derived => false,
        })?;
        Some(Bounds::new(positive.intervals.complement(), self.field.arrays.is_empty()))
    }

    pub fn of_predicate(&self, predicate: &Predicate) -> Option<Bounds> {
        match (self.field.role, predicate) {
            (Role::Value, _) => self.of_values(predicate),
            (Role::Leaf, _) => self.of_leaves(predicate),
            (Role::Hash, _) => self.of_hashes(operands(predicate)?),
            (Role::Cell(surface), Predicate::Geo(query)) if query.suits(surface) => Some(Bounds {
                intervals: Intervals::of_cells(&query.covering(surface), self.field),
                exact: false,
                present: true,
            }),
            (Role::Cell(_) | Role::Derived, _) => None,
        }
    }

    /// A wildcard index has no entries for missing fields, and none for whole documents or arrays.
    fn of_leaves(&self, predicate: &Predicate) -> Option<Bounds> {
        let operands = match predicate {
            Predicate::Compare(_, operand) | Predicate::ExprCompare(_, operand) => {
                std::slice::from_ref(operand)
            }
            Predicate::In(set) => set.values(),
            Predicate::Type(types) => {
                let bounds = of_types(*types).or_else(|| self.of_values(&Predicate::Exists))?;
                return Some(Bounds { present: true, ..bounds });
            }
            _ => &[],
        };
        let nested = || operands.iter().filter_map(|operand| members(operand.as_ref()));
        let bounds = self
            .of_values(predicate)
            .filter(|bounds| bounds.present && nested().all(|inner| inner.is_empty()))?;
        Some(Bounds { exact: bounds.exact && nested().next().is_none(), ..bounds })
    }

    fn of_hashes(&self, values: &[Value]) -> Option<Bounds> {
        let point = |value: &Value| {
            let bits = hash(value.as_ref(), self.index_collation);
            (self.orders(value) && value.as_array().is_none()).then(|| Interval::of_bits(bits..=bits))
        };
        let intervals = Intervals::union(values.iter().map(point).collect::<Option<_>>()?);
        Some(Bounds { intervals, exact: false, present: !values.iter().any(Value::is_nullish) })
    }

    fn of_values(&self, predicate: &Predicate) -> Option<Bounds> {
        match predicate {
            Predicate::Compare(Comparison::Eq, value) => self.of_members(std::slice::from_ref(value), &[]),
            Predicate::Compare(comparison, value) => self.of_range(*comparison, value),
            Predicate::In(set) => self.of_members(set.values(), set.patterns()),
            Predicate::Regex(pattern) => self.of_members(&[], std::slice::from_ref(pattern)),
            Predicate::Exists => {
                Some(Bounds { intervals: Intervals::everything(), exact: false, present: true })
            }
            Predicate::Type(types) => of_types(*types),
            Predicate::Mod { .. } => of_types(TypeSet::NUMBERS),
            Predicate::ExprCompare(comparison, value) => self.of_expression(*comparison, value),
            _ => None,
        }
    }

    /// Whether the index orders this value as the query does.
    fn orders(&self, value: &Value) -> bool {
        let may_hold_text =
            matches!(value, Value::String(_) | Value::Symbol(_) | Value::Document(_) | Value::Array(_));
        !may_hold_text || self.index_collation == self.query_collation
    }

    fn of_members(&self, values: &[Value], patterns: &[Pattern]) -> Option<Bounds> {
        let point = |value: Value| Interval::point(value, self.index_collation);
        let mut intervals = Vec::with_capacity(values.len());
        let mut exact = true;
        for value in values {
            match value {
                _ if !self.orders(value) => return None,
                // The array may be the field's whole value, which is indexed by its elements.
                Value::Array(array) => {
                    intervals.push(point(array.iter().next().unwrap_or(Value::Undefined)));
                    exact = false;
                }
                // An array of scalars gives a dotted path a null entry, but no match.
                Value::Null => exact &= self.field.arrays.is_empty(),
                Value::Undefined => return None,
                _ => {}
            }
            intervals.push(point(value.clone()));
        }
        for pattern in patterns {
            let (prefix, enough) =
                if self.index_collation.is_none() { pattern.prefix() } else { Default::default() };
            exact &= enough;
            intervals.push(starting_with(&prefix));
            intervals.push(point(Value::Regex(pattern.source().clone())));
        }
        Some(Bounds::new(Intervals::union(intervals), exact))
    }

    fn of_range(&self, comparison: Comparison, value: &Value) -> Option<Bounds> {
        if matches!(value, Value::Null) || value.is_nan() {
            let inclusive = matches!(comparison, Comparison::Lte | Comparison::Gte);
            return self.of_members(if inclusive { std::slice::from_ref(value) } else { &[] }, &[]);
        }
        let whole = match value.kind() {
            Type::Array | Type::MinKey | Type::MaxKey => return None,
            kind if kind.is_number() => {
                Interval { low: Cut::before(f64::NEG_INFINITY.into(), None), ..of_type(kind)? }
            }
            kind => of_type(kind)?,
        };
        Some(Bounds::new(self.part_of(whole, comparison, value)?, true))
    }

    fn of_expression(&self, comparison: Comparison, value: &Value) -> Option<Bounds> {
        if !self.field.arrays.is_empty() || matches!(value, Value::Missing | Value::Undefined) {
            return None;
        }
        let whole = Intervals::everything().into_vec().pop()?;
        let mut intervals = self.part_of(whole, comparison, value)?.into_vec();
        // A missing field is below null here, and shares null's entry.
        if matches!(comparison, Comparison::Lt | Comparison::Lte) {
            intervals.push(Interval::point(Value::Null, None));
        }
        Some(Bounds::new(Intervals::union(intervals), false))
    }

    fn part_of(&self, whole: Interval, comparison: Comparison, value: &Value) -> Option<Intervals> {
        let before = || Cut::before(value.clone(), self.index_collation);
        let after = || Cut::after(value.clone(), self.index_collation);
        self.orders(value).then(|| match comparison {
            Comparison::Eq => Intervals::between(before(), after()),
            Comparison::Lt => Intervals::between(whole.low, before()),
            Comparison::Lte => Intervals::between(whole.low, after()),
            Comparison::Gt => Intervals::between(after(), whole.high),
            Comparison::Gte => Intervals::between(before(), whole.high),
        })
    }
}

/// The values that a predicate asks for, if it only tests equality.
fn operands(predicate: &Predicate) -> Option<&[Value]> {
    match predicate {
        Predicate::Compare(Comparison::Eq, value) => Some(std::slice::from_ref(value)),
        Predicate::In(set) if set.patterns().is_empty() => Some(set.values()),
        _ => None,
    }
}

fn is_positional(path: &Path) -> bool {
    path.parts().skip(1).any(|part| part.starts_with(|first: char| first.is_ascii_digit()))
}

pub fn starting_with(prefix: &str) -> Interval {
    let mut next = prefix.as_bytes().to_vec();
    // UTF-8 has no 0xFF, so the last byte can always be raised.
    let high = match next.last_mut() {
        Some(last) => {
            *last += 1;
            Value::String(Str::from_bytes(&next))
        }
        None => Document::new().into(),
    };
    Interval { low: Cut::before(prefix.into(), None), high: Cut::before(high, None) }
}

fn of_types(types: TypeSet) -> Option<Bounds> {
    let intervals = types.types().map(of_type).collect::<Option<_>>()?;
    Some(Bounds::new(Intervals::union(intervals), false))
}

/// All the values that rank with a type, for the types worth bounding.
pub fn of_type(kind: Type) -> Option<Interval> {
    let closed =
        |low: Value, high: Value| Interval { low: Cut::before(low, None), high: Cut::after(high, None) };
    let up_to =
        |low: Value, next: Value| Interval { low: Cut::before(low, None), high: Cut::before(next, None) };
    let first_id = || Value::ObjectId(ObjectId([0; 12]));
    Some(match kind {
        Type::Int | Type::Long | Type::Double | Type::Decimal => {
            closed(f64::NAN.into(), f64::INFINITY.into())
        }
        Type::String | Type::Symbol => starting_with(""),
        Type::Document => up_to(Document::new().into(), Array::new().into()),
        Type::Binary => up_to(Binary::new(0, &[]).into(), first_id()),
        Type::ObjectId => closed(first_id(), ObjectId([0xFF; 12]).into()),
        Type::Bool => closed(false.into(), true.into()),
        Type::Date => closed(Value::Date(i64::MIN), Value::Date(i64::MAX)),
        Type::Timestamp => closed(Value::Timestamp(0), Value::Timestamp(u64::MAX)),
        Type::Null => closed(Value::Null, Value::Null),
        _ => return None,
    })
}
