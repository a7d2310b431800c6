//! A projection's paths, merged into a tree of rules.

use foldhash::HashMap;
use pulkdb_expression::Expression;
use pulkdb_value::{Element, Path};

use crate::Filter;

/// Up to this many rules, comparing names beats hashing them.
const FEW_RULES: usize = 12;

#[derive(Clone)]
pub(super) enum Rule {
    Keep,
    Drop,
    Compute(Expression),
    /// `find`'s `$slice`. A negative start counts from the end.
    Slice {
        start: i64,
        limit: usize,
    },
    /// `find`'s `$elemMatch`, as a filter on this field.
    ElemMatch(Box<Filter>),
    Nested(Rules),
}

/// The rules for the fields of one document, in the order that the specification first names them.
#[derive(Clone, Default)]
pub(super) struct Rules {
    pub list: Vec<(Box<str>, Rule)>,
    /// Positions in `list`, once it is long.
    index: HashMap<Box<str>, usize>,
    /// Whether a rule here or below makes a field that the input may lack.
    pub computes: bool,
}

impl Rule {
    pub fn computes(&self) -> bool {
        match self {
            Self::Compute(_) | Self::ElemMatch(_) => true,
            Self::Nested(rules) => rules.computes,
            Self::Keep | Self::Drop | Self::Slice { .. } => false,
        }
    }
}

impl Rules {
    pub fn position(&self, name: &str) -> Option<usize> {
        match self.list.len() {
            ..=FEW_RULES => self.list.iter().position(|(known, _)| **known == *name),
            _ => self.index.get(name).copied(),
        }
    }

    #[inline]
    pub fn position_of(&self, element: Element) -> Option<usize> {
        match self.list.len() {
            ..=FEW_RULES => self.list.iter().position(|(name, _)| element.is_named(name)),
            _ => self.position(element.name()),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Rule> {
        self.position(name).map(|at| &self.list[at].1)
    }

    fn push(&mut self, name: &str, rule: Rule) -> usize {
        self.list.push((name.into(), rule));
        if self.list.len() > FEW_RULES {
            let unindexed = self.list.iter().enumerate().skip(self.index.len());
            self.index.extend(unindexed.map(|(at, (name, _))| (name.clone(), at)));
        }
        self.list.len() - 1
    }

    /// The rules under the first `depth` parts of `path`, created as needed. The error is how many
    /// parts lead to a rule that is in the way.
    pub fn descend(&mut self, path: &Path, depth: usize) -> Result<&mut Rules, usize> {
        let mut rules = self;
        for (passed, part) in path.parts().take(depth).enumerate() {
            let at = rules.position(part).unwrap_or_else(|| rules.push(part, Rule::Nested(Rules::default())));
            let Rule::Nested(nested) = &mut rules.list[at].1 else { return Err(passed + 1) };
            rules = nested;
        }
        Ok(rules)
    }

    /// Fails as [`Rules::descend`] does.
    pub fn insert(&mut self, path: &Path, rule: Rule) -> Result<(), usize> {
        let last = path.depth() - 1;
        let parent = self.descend(path, last)?;
        if parent.position(path.part(last)).is_some() {
            return Err(path.depth());
        }
        parent.push(path.part(last), rule);
        Ok(())
    }

    /// Sets `computes` throughout, once every rule is in.
    pub fn seal(&mut self) {
        for (_, rule) in &mut self.list {
            if let Rule::Nested(nested) = rule {
                nested.seal();
            }
            self.computes |= rule.computes();
        }
    }

    /// Calls `visit` with every rule, nested ones included, and its path.
    pub fn for_each(&self, parent: Option<&Path>, visit: &mut dyn FnMut(&Path, &Rule)) {
        for (name, rule) in &self.list {
            let path = parent.map_or_else(|| Path::new(name), |parent| parent.join(name));
            visit(&path, rule);
            if let Rule::Nested(nested) = rule {
                nested.for_each(Some(&path), visit);
            }
        }
    }
}
