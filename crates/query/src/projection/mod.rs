//! Projections: one implementation for `find`, `$project`, `$addFields`, `$set` and `$unset`.
//!
//! Errors carry no prefix such as `Invalid $project`: the stage adds it.

mod add_fields;
mod apply;
mod parse;
mod tree;

use pulkdb_expression::{Dependencies, Environment, Expression, Variable};
use pulkdb_value::{Context, Document, DocumentBuilder, Path, Result, Row, Value, array, doc, ensure};

use self::apply::{Writer, keep_position};
use self::parse::Parser;
use self::tree::{Rule, Rules};
use crate::{Filter, Node};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Inclusion,
    Exclusion,
    AddFields,
}

#[derive(Clone)]
pub struct Projection {
    kind: Kind,
    rules: Rules,
    /// The path before `.$`, and the filter that gives the position.
    positional: Option<Box<(Path, Filter)>>,
}

impl Projection {
    fn new(kind: Kind, mut rules: Rules, positional: Option<(Path, Filter)>) -> Self {
        rules.seal();
        Self { kind, rules, positional: positional.map(Box::new) }
    }

    /// `filter` is the command's, for `$`. An empty specification keeps everything.
    pub fn for_find(specification: &Document, filter: &Document, environment: &Environment) -> Result<Self> {
        let projection = Parser::new(environment, Some(filter)).parse(specification)?;
        check_folding(&projection.rules)?;
        Ok(projection)
    }

    pub fn for_project(specification: &Document, environment: &Environment) -> Result<Self> {
        ensure!(!specification.is_empty(), 51272, "projection specification must have at least one field");
        Parser::new(environment, None).parse(specification)
    }

    pub fn for_add_fields(specification: &Document, environment: &Environment) -> Result<Self> {
        Ok(Self::new(Kind::AddFields, add_fields::parse(specification, environment)?, None))
    }

    pub fn for_unset(
        paths: impl IntoIterator<Item = impl AsRef<str>>,
        environment: &Environment,
    ) -> Result<Self> {
        Self::for_project(&paths.into_iter().map(|path| (path, 0)).collect(), environment)
    }

    pub fn apply(&self, row: &Row, cx: &Context) -> Result<Document> {
        let (input, inclusion) = (&row.document, self.is_inclusion());
        let room = 24 * self.rules.list.len();
        let mut out = DocumentBuilder::with_capacity(if inclusion { 64 + room } else { input.size() + room });
        Writer { row, inclusion, slices: true, cx }.document(&self.rules, Some(input.as_ref()), &mut out)?;
        match self.positional.as_deref() {
            Some((path, filter)) => {
                keep_position(&out.finish(), path, 0, &|| filter.matched_position(input, cx))
            }
            None => Ok(out.finish()),
        }
    }

    /// Whether the output depends on nothing but [`Projection::dependencies`]. Otherwise the
    /// fields that it does not name pass through.
    pub fn is_inclusion(&self) -> bool {
        self.kind == Kind::Inclusion
    }

    /// Whether it only keeps or drops fields, and so can neither fail nor compute.
    pub fn is_plain(&self) -> bool {
        let mut plain = self.positional.is_none();
        self.rules.for_each(None, &mut |_, rule| {
            plain &= matches!(rule, Rule::Keep | Rule::Drop | Rule::Nested(_))
        });
        plain
    }

    /// Adds what an inclusion keeps and what any projection's expressions read.
    pub fn dependencies(&self, needs: &mut Dependencies) {
        if let Some((_, filter)) = self.positional.as_deref() {
            filter.dependencies(needs);
        }
        self.rules.for_each(None, &mut |path, rule| match rule {
            Rule::Compute(expression) => expression.dependencies(needs),
            Rule::Keep | Rule::Slice { .. } | Rule::ElemMatch(_) => needs.add_field(path),
            // A computed field is repeated in each element of an array above it, scalars included.
            Rule::Nested(nested) if nested.computes => needs.add_field(path),
            Rule::Nested(_) | Rule::Drop => {}
        });
    }

    /// The expressions of top-level fields. Those further down are evaluated for each element of an array.
    pub fn top_expressions(&self) -> impl Iterator<Item = &Expression> {
        self.rules
            .list
            .iter()
            .filter_map(|(_, rule)| if let Rule::Compute(it) = rule { Some(it) } else { None })
    }

    /// Whether a filter on `path` gives the same answer before and after.
    pub fn leaves_unchanged(&self, path: &Path) -> bool {
        let mut rules = &self.rules;
        for (depth, part) in path.parts().enumerate() {
            match rules.get(part) {
                _ if self.positional.is_some() => return false,
                _ if depth > 0 && (part.is_empty() || Path::position(part).is_some()) => return false,
                None => return !self.is_inclusion(),
                Some(Rule::Nested(nested)) if !nested.computes => rules = nested,
                Some(rule) => return matches!(rule, Rule::Keep),
            }
        }
        false
    }

    /// Substitutes declared variables.
    pub fn bind(&self, variables: &[(Variable, Value)]) -> Result<Self> {
        let mut bound = self.clone();
        bind(&mut bound.rules, variables)?;
        Ok(bound)
    }

    /// The specification as `explain` shows a stage's.
    pub fn to_document(&self) -> Document {
        let rules = to_document(&self.rules, self.is_inclusion());
        let id = rules.get("_id");
        match self.kind {
            Kind::Inclusion if id == Value::Bool(true) => {
                let mut ordered = DocumentBuilder::new();
                ordered.push("_id", id).append(&rules.without(&["_id"]));
                ordered.finish()
            }
            Kind::Exclusion if id.is_missing() => rules.with("_id", true),
            _ => rules,
        }
    }
}

fn check_folding(rules: &Rules) -> Result<()> {
    rules.list.iter().try_for_each(|(_, rule)| match rule {
        Rule::Compute(expression) => expression.check_folding(),
        Rule::Nested(nested) => check_folding(nested),
        _ => Ok(()),
    })
}

fn bind(rules: &mut Rules, variables: &[(Variable, Value)]) -> Result<()> {
    for (_, rule) in &mut rules.list {
        match rule {
            Rule::Compute(expression) => *expression = expression.bind(variables)?,
            Rule::Nested(nested) => bind(nested, variables)?,
            _ => {}
        }
    }
    Ok(())
}

/// An inclusion lists what it keeps before what it computes.
fn to_document(rules: &Rules, inclusion: bool) -> Document {
    let mut list: Vec<_> = rules.list.iter().collect();
    list.sort_by_key(|(_, rule)| inclusion && !matches!(rule, Rule::Keep));
    let describe = |rule: &Rule| match rule {
        Rule::Keep => true.into(),
        Rule::Drop => false.into(),
        Rule::Compute(expression) => expression.to_value(),
        Rule::Slice { start, limit } => {
            doc! { "$slice": array![Value::integer(*start), Value::count(*limit)] }.into()
        }
        Rule::ElemMatch(filter) => match &filter.root {
            Node::Field(_, predicate) => predicate.to_document().into(),
            other => other.to_document().into(),
        },
        Rule::Nested(nested) => to_document(nested, inclusion).into(),
    };
    list.into_iter().map(|(name, rule)| (name, describe(rule))).collect()
}
