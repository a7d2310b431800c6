//! Filters, such as `{status: "new", "items.qty": {$gte: 2}}`.
//!
//! A filter is [parse]d into a [tree], [normalize]d for the planner, and then run by the [matcher].

mod bits;
mod implied;
mod matcher;
mod normalize;
mod operators;
mod outline;
mod parse;
mod search;
mod serialize;
mod sets;
mod traverse;
mod tree;

use pulkdb_expression::{Dependencies, Environment, Variable};
use pulkdb_value::{Collation, Context, Document, Path, Result, Row, Value};

pub use self::bits::{BitTest, Bits};
pub(crate) use self::matcher::{Matcher, Subject};
pub(crate) use self::normalize::normalize;
pub(crate) use self::operators::{Clause, starts_with_field_operator};
pub(crate) use self::parse::{DBREF_FIELDS, Parser, is_operator_document, parse_path};
pub use self::search::TextSearch;
pub use self::sets::{TypeSet, ValueSet};
pub(crate) use self::traverse::Arrays;
pub use self::tree::{Branch, Comparison, Node, Predicate};

/// The operators that only some filters may use.
#[derive(Clone, Copy)]
pub struct Features {
    pub expr: bool,
    pub json_schema: bool,
    /// `$where`.
    pub javascript: bool,
    pub text: bool,
    pub near: bool,
    /// Whether the filter is an upsert's, which words its refusal of `$expr` differently.
    pub upsert: bool,
}

impl Features {
    /// `find`, `update`, `delete` and the like.
    pub const ALL: Self = Self { javascript: true, near: true, ..Self::MATCH_STAGE };
    pub const UPSERT: Self = Self { expr: false, upsert: true, ..Self::ALL };
    pub const MATCH_STAGE: Self = Self { text: true, ..Self::VALIDATOR };
    pub const VALIDATOR: Self = Self { expr: true, json_schema: true, ..Self::NONE };
    pub const NONE: Self =
        Self { expr: false, json_schema: false, javascript: false, text: false, near: false, upsert: false };
}

/// A parsed filter. The default matches everything.
#[derive(Clone)]
pub struct Filter {
    pub root: Node,
    pub collation: Option<Collation>,
}

impl Default for Filter {
    fn default() -> Self {
        Self { root: Node::Always(true), collation: None }
    }
}

impl Filter {
    pub fn operator_names() -> impl Iterator<Item = &'static str> {
        let top_level = parse::TOP_LEVEL_OPERATORS.iter().map(|(name, _)| *name);
        top_level.chain(operators::FIELD_OPERATORS.iter().map(|(name, _)| *name))
    }

    pub fn parse(filter: &Document, environment: &Environment, features: Features) -> Result<Self> {
        let root = Parser::new(environment, features).filter(filter)?;
        check_folding(&root)?;
        let filter = Self::new(root, environment.collation().cloned());
        search::check_placement(&filter.root)?;
        Ok(filter)
    }

    /// Normalizes `root`, whose `$in` sets must be ordered by the same collation.
    pub fn new(root: Node, collation: Option<Collation>) -> Self {
        Self { root: normalize(root, collation.as_ref()), collation }
    }

    /// What both match. The two have the same collation, unless one matches everything.
    pub fn and(self, other: Self) -> Self {
        Self::new(Node::And(vec![self.root, other.root]), self.collation.or(other.collation))
    }

    pub fn matches_everything(&self) -> bool {
        matches!(self.root, Node::Always(true))
    }

    #[inline]
    pub fn matches(&self, document: &Document, cx: &Context) -> Result<bool> {
        self.matcher(Subject::Document(document), cx).matches(&self.root, document.as_ref())
    }

    /// Whether the document matches through one branch of an `$or`, without trying the others.
    #[inline]
    pub fn matches_through(&self, route: &[Branch], document: &Document, cx: &Context) -> Result<bool> {
        self.matcher(Subject::Document(document), cx).matches_through(&self.root, route, document.as_ref())
    }

    /// Also lets `$expr` read the row's metadata.
    #[inline]
    pub fn matches_row(&self, row: &Row, cx: &Context) -> Result<bool> {
        self.matcher(Subject::Row(row), cx).matches(&self.root, row.document.as_ref())
    }

    /// The array position that `$` stands for, if the document matches through one.
    pub fn matched_position(&self, document: &Document, cx: &Context) -> Result<Option<usize>> {
        let matcher = self.matcher(Subject::Document(document), cx);
        let matched = matcher.matches(&self.root, document.as_ref())?;
        Ok(matcher.position().filter(|_| matched))
    }

    #[inline]
    fn matcher<'a>(&'a self, subject: Subject<'a>, cx: &'a Context) -> Matcher<'a> {
        Matcher::new(subject, self.collation.as_ref(), cx)
    }

    pub fn dependencies(&self, needs: &mut Dependencies) {
        self.root.dependencies(needs);
    }

    /// Substitutes declared variables, which can give `$expr` new index bounds.
    pub fn bind(&self, variables: &[(Variable, Value)]) -> Result<Self> {
        let mut root = self.root.clone();
        bind(&mut root, variables, self.collation.as_ref())?;
        Ok(Self::new(root, self.collation.clone()))
    }

    pub fn to_document(&self) -> Document {
        self.root.to_document()
    }
}

/// mongod adds the same words at each level above the expression.
fn check_folding(node: &Node) -> Result<()> {
    match node {
        Node::Expr(expression) => expression.check_folding(),
        other => other.children().iter().try_for_each(check_folding),
    }
    .map_err(|fault| fault.context("Failed to optimize expression"))
}

fn bind(node: &mut Node, variables: &[(Variable, Value)], collation: Option<&Collation>) -> Result<()> {
    match node {
        Node::Expr(expression) => *node = implied::with_implied(expression.bind(variables)?, collation),
        // The `$expr` beside it implies it again.
        Node::Field(_, Predicate::ExprCompare(..)) => *node = Node::Always(true),
        _ => node.children_mut().iter_mut().try_for_each(|child| bind(child, variables, collation))?,
    }
    Ok(())
}

impl Node {
    /// Adds what this condition reads.
    pub fn dependencies(&self, needs: &mut Dependencies) {
        match self {
            // Fields are kept by name, so the whole array is needed when a part may be a position.
            Self::Field(path, _) => {
                let is_name = |part: &&str| !part.is_empty() && Path::position(part).is_none();
                let depth = 1 + path.parts().skip(1).take_while(is_name).count();
                needs.add_field(&if depth == path.depth() {
                    path.clone()
                } else {
                    path.prefix(depth).into()
                });
            }
            Self::Expr(expression) => expression.dependencies(needs),
            Self::Where(..) => (needs.whole_document, needs.javascript) = (true, true),
            Self::Schema(_) | Self::Text(_) => needs.whole_document = true,
            other => other.children().iter().for_each(|child| child.dependencies(needs)),
        }
    }
}
