//! The paths of an update, merged into a tree whose leaves are its operators.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use pulkdb_value::Str;

use super::modifier::Modifier;

#[derive(Clone)]
pub(super) enum Target {
    Modify(Modifier),
    Fields(Fields),
    /// `$[]`, under the empty identifier, and each `$[identifier]`.
    Elements(BTreeMap<String, Target>),
}

#[derive(Clone, Default)]
pub(super) struct Fields {
    pub named: BTreeMap<FieldName, Box<Target>>,
    /// What lies under `$`.
    pub positional: Option<Box<Target>>,
}

/// Ordered as mongod applies changes and appends new fields: by bytes, but numbers by value.
#[derive(Clone)]
pub(super) struct FieldName {
    pub text: Str,
    /// Zero for a name that sorts before all numbers, the length for a number, and the maximum
    /// for the rest.
    group: u32,
}

impl FieldName {
    pub fn new(text: &str) -> Self {
        let group = match text.as_bytes() {
            [] | [..=b'0', ..] => 0,
            digits if digits.iter().all(u8::is_ascii_digit) => digits.len() as u32,
            _ => u32::MAX,
        };
        Self { text: text.into(), group }
    }
}

impl Ord for FieldName {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.group, self.text.as_bytes()).cmp(&(other.group, other.text.as_bytes()))
    }
}

impl PartialOrd for FieldName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for FieldName {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for FieldName {}

/// One part of an update's path.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Field(&'a str),
    Positional,
    Elements(&'a str),
}

impl<'a> Step<'a> {
    pub fn parse(part: &'a str) -> Self {
        match part.strip_circumfix("$[", ']') {
            Some(identifier) => Self::Elements(identifier),
            None if part == "$" => Self::Positional,
            None => Self::Field(part),
        }
    }
}

/// The parts, innermost first, of the path at which two changes overlap.
pub(super) struct Conflict(pub Vec<String>);

impl Conflict {
    pub fn under(mut self, part: impl ToString) -> Self {
        self.0.push(part.to_string());
        self
    }
}

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0.iter().rev().map(String::as_str).collect::<Vec<_>>().join("."))
    }
}

impl Target {
    /// A tree with one leaf.
    pub fn branch<'a>(steps: impl DoubleEndedIterator<Item = Step<'a>>, modifier: Modifier) -> Self {
        steps.rfold(Self::Modify(modifier), |below, step| {
            let mut fields = Fields::default();
            match step {
                Step::Elements(identifier) => return Self::Elements([(identifier.into(), below)].into()),
                Step::Field(name) => _ = fields.named.insert(FieldName::new(name), Box::new(below)),
                Step::Positional => fields.positional = Some(Box::new(below)),
            }
            Self::Fields(fields)
        })
    }

    pub fn merge(&mut self, other: Target) -> Result<(), Conflict> {
        match (self, other) {
            (Self::Fields(ours), Self::Fields(theirs)) => {
                for (name, target) in theirs.named {
                    ours.add(name, target)?;
                }
                match (&mut ours.positional, theirs.positional) {
                    (Some(ours), Some(theirs)) => ours.merge(*theirs).map_err(|at| at.under("$"))?,
                    (vacant @ None, theirs) => *vacant = theirs,
                    (Some(_), None) => {}
                }
            }
            (Self::Elements(ours), Self::Elements(theirs)) => {
                for (identifier, target) in theirs {
                    match ours.get_mut(&identifier) {
                        Some(known) => {
                            known.merge(target).map_err(|at| at.under(format!("$[{identifier}]")))?
                        }
                        None => _ = ours.insert(identifier, target),
                    }
                }
            }
            _ => return Err(Conflict(Vec::new())),
        }
        Ok(())
    }
}

impl Fields {
    pub fn add(&mut self, name: FieldName, target: Box<Target>) -> Result<(), Conflict> {
        match self.named.entry(name) {
            Entry::Vacant(vacant) => _ = vacant.insert(target),
            Entry::Occupied(mut known) => {
                known.get_mut().merge(*target).map_err(|at| at.under(&known.key().text))?
            }
        }
        Ok(())
    }
}
