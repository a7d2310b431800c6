//! Evaluates a filter's tree on raw BSON, without allocating.

use std::cell::Cell;
use std::cmp::Ordering;

use pulkdb_script::Usage;
use pulkdb_value::{
    Collation, Context, Document, DocumentRef, Path, Pattern, Result, Rounding, Row, ValueRef, compare,
    equal, number::LONG_LIMIT,
};

use super::{Branch, Comparison, Node, Predicate};

/// What `$expr` and `$where` see.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Document(&'a Document),
    Row(&'a Row),
    /// The filter was parsed without those operators.
    None,
}

pub(crate) struct Matcher<'a> {
    subject: Subject<'a>,
    collation: Option<&'a Collation>,
    cx: &'a Context,
    /// The element of the outermost array through which the last condition matched: what `$` means.
    pub(super) position: Cell<Option<usize>>,
}

impl<'a> Matcher<'a> {
    #[inline]
    pub fn new(subject: Subject<'a>, collation: Option<&'a Collation>, cx: &'a Context) -> Self {
        Self { subject, collation, cx, position: Cell::new(None) }
    }

    pub fn position(&self) -> Option<usize> {
        self.position.get()
    }

    #[inline]
    pub fn matches(&self, node: &Node, document: DocumentRef) -> Result<bool> {
        match node {
            Node::Field(path, predicate) => self.in_document(path, 0, predicate, document),
            other => self.matches_compound(other, document),
        }
    }

    #[inline]
    pub fn matches_through(&self, node: &Node, route: &[Branch], document: DocumentRef) -> Result<bool> {
        let [step, rest @ ..] = route else { return self.matches(node, document) };
        let fails = |(at, conjunct): (usize, &Node)| match at == step.conjunct {
            true => Ok(!self.matches_through(&conjunct.children()[step.branch], rest, document)?),
            false => Ok(!self.matches(conjunct, document)?),
        };
        Ok(!self.any(node.conjuncts().iter().enumerate(), fails)?)
    }

    fn matches_compound(&self, node: &Node, document: DocumentRef) -> Result<bool> {
        match node {
            Node::And(children) => {
                for child in children {
                    if !self.matches(child, document)? {
                        return Ok(false);
                    }
                    self.cx.check()?;
                }
                Ok(true)
            }
            Node::Or(_) => self.matches_any(node.children(), document),
            Node::Nor(_) | Node::Not(_) => Ok(!self.matches_any(node.children(), document)?),
            Node::Field(..) => self.matches(node, document),
            Node::Always(outcome) => Ok(*outcome),
            Node::Schema(schema) => schema.accepts(ValueRef::Document(document), self.cx),
            Node::Text(_) => Ok(true),
            Node::Expr(expression) => self.with_row(|row| Ok(expression.evaluate(row, self.cx)?.is_truthy())),
            Node::Where(source, sandbox) => self
                .with_row(|row| Ok(sandbox.run(Usage::Match, source, &row.document, self.cx)?.is_truthy())),
        }
    }

    /// Alternatives and negations never give `$` a position.
    fn matches_any(&self, nodes: &[Node], document: DocumentRef) -> Result<bool> {
        let position = self.position.get();
        let found = self.any(nodes.iter(), |node| self.matches(node, document));
        self.position.set(position);
        found
    }

    #[inline]
    pub(super) fn any<T>(
        &self,
        items: impl Iterator<Item = T>,
        test: impl Fn(T) -> Result<bool>,
    ) -> Result<bool> {
        for item in items {
            if test(item)? {
                return Ok(true);
            }
            self.cx.check()?;
        }
        Ok(false)
    }

    fn with_row(&self, test: impl FnOnce(&Row) -> Result<bool>) -> Result<bool> {
        match self.subject {
            Subject::Row(row) => test(row),
            Subject::Document(document) => test(&document.clone().into()),
            Subject::None => test(&Row::default()),
        }
    }

    #[inline]
    pub(super) fn test(&self, predicate: &Predicate, value: ValueRef) -> Result<bool> {
        match predicate {
            Predicate::Compare(comparison, operand) => Ok(self.compare(*comparison, value, operand.as_ref())),
            other => self.test_other(other, value),
        }
    }

    fn test_other(&self, predicate: &Predicate, value: ValueRef) -> Result<bool> {
        Ok(match (predicate, value) {
            (Predicate::Compare(..), _) => self.test(predicate, value)?,
            (Predicate::In(set), ValueRef::Missing) => set.contains(ValueRef::Null, None),
            (Predicate::In(set), _) => {
                set.contains(value, self.collation)
                    || self.any(set.patterns().iter(), |pattern| matches_pattern(pattern, value))?
            }
            (Predicate::Regex(pattern), _) => matches_pattern(pattern, value)?,
            (Predicate::Exists, _) => !value.is_missing(),
            (Predicate::Type(types), _) => types.contains(value.kind()),
            (Predicate::Mod { divisor, remainder }, _) => {
                truncated(value).is_some_and(|n| n.wrapping_rem(*divisor) == *remainder)
            }
            (Predicate::Bits(test), _) => test.matches(value),
            (Predicate::Geo(query), _) => query.matches(value, self.cx)?,
            (Predicate::Near(_), _) => true,
            (Predicate::ExprCompare(comparison, operand), _) => {
                comparison.accepts(compare(value, operand, self.collation))
            }
            (Predicate::Size(size), ValueRef::Array(array)) => array.iter().take(size + 1).count() == *size,
            (Predicate::ElemMatchObject(node), ValueRef::Array(array)) => {
                self.find_element(array, |item| match item {
                    ValueRef::Document(fields) => self.matches(node, fields),
                    ValueRef::Array(inner) => self.matches(node, inner.as_document()),
                    _ => Ok(false),
                })?
            }
            (Predicate::ElemMatchValue(node), ValueRef::Array(array)) => {
                self.find_element(array, |item| self.matches_value(node, item))?
            }
            (Predicate::Size(_) | Predicate::ElemMatchObject(_) | Predicate::ElemMatchValue(_), _) => false,
        })
    }

    /// Tests one element against the operators of an `$elemMatch`.
    fn matches_value(&self, node: &Node, value: ValueRef) -> Result<bool> {
        self.matches_leaves(node, &|_, predicate| self.test(predicate, value))
    }

    /// Matches as if each path's first part led to `element`.
    pub fn matches_element(&self, node: &Node, element: ValueRef) -> Result<bool> {
        self.matches_leaves(node, &|path, predicate| self.in_value(path, 1, predicate, element))
    }

    /// Evaluates the logic of a tree of field conditions, leaving each of those to `leaf`.
    fn matches_leaves(&self, node: &Node, leaf: &dyn Fn(&Path, &Predicate) -> Result<bool>) -> Result<bool> {
        let any_is = |wanted| {
            self.any(node.children().iter(), |child| Ok(self.matches_leaves(child, leaf)? == wanted))
        };
        match node {
            Node::Field(path, predicate) => leaf(path, predicate),
            Node::And(_) => Ok(!any_is(false)?),
            Node::Or(_) => any_is(true),
            Node::Nor(_) | Node::Not(_) => Ok(!any_is(true)?),
            other => Ok(matches!(other, Node::Always(true))),
        }
    }

    #[inline]
    fn compare(&self, comparison: Comparison, value: ValueRef, operand: ValueRef) -> bool {
        use ValueRef as V;
        match (value, operand) {
            (V::Int(a), V::Int(b)) => comparison.accepts(a.cmp(&b)),
            (V::String(_), V::String(_)) if comparison == Comparison::Eq => {
                equal(value, operand, self.collation)
            }
            _ if value.kind().rank() == operand.kind().rank() => {
                value.is_nan() == operand.is_nan()
                    && comparison.accepts(compare(value, operand, self.collation))
            }
            (V::Missing, V::Null) => comparison.accepts(Ordering::Equal),
            (_, V::MinKey) => comparison.accepts(Ordering::Greater),
            (_, V::MaxKey) => comparison.accepts(Ordering::Less),
            _ => false,
        }
    }
}

/// A pattern matches text, and a stored regular expression that is the same as it.
fn matches_pattern(pattern: &Pattern, value: ValueRef) -> Result<bool> {
    match value {
        ValueRef::String(text) | ValueRef::Symbol(text) => pattern.accepts(text),
        ValueRef::Regex(_) => Ok(equal(value, pattern.source(), None)),
        _ => Ok(false),
    }
}

/// A number without its fraction, if that fits in a long.
pub(super) fn truncated(value: ValueRef) -> Option<i64> {
    match value {
        ValueRef::Double(n) => (-LONG_LIMIT..LONG_LIMIT).contains(&n).then_some(n as i64),
        ValueRef::Decimal(n) => n.to_i64(Rounding::TowardZero),
        other => other.as_exact_i64(),
    }
}
