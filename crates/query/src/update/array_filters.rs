//! The `arrayFilters` that `$[identifier]` refers to.

use pulkdb_expression::Environment;
use pulkdb_value::{Code, Collation, Context, Document, Result, ValueRef, bail, ensure};

use crate::filter::{Features, Matcher, Node, Parser, Subject, normalize};

/// Conditions whose paths all start with their identifier, ordered by it.
#[derive(Clone, Default)]
pub(super) struct ArrayFilters(Vec<(String, Node)>);

impl ArrayFilters {
    pub fn parse(filters: &[Document], environment: &Environment) -> Result<Self> {
        let mut parsed = std::collections::BTreeMap::new();
        for filter in filters {
            let (identifier, node) = parse_one(filter, environment)
                .map_err(|fault| fault.context("Error parsing array filter"))?;
            let Some(identifier) = identifier else {
                bail!(
                    Code::FailedToParse,
                    "Cannot use an expression without a top-level field name in arrayFilters"
                );
            };
            ensure!(
                parsed.insert(identifier.clone(), node).is_none(),
                Code::FailedToParse,
                "Found multiple array filters with the same top-level field name {identifier}"
            );
        }
        Ok(Self(parsed.into_iter().collect()))
    }

    pub fn identifiers(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|(identifier, _)| identifier.as_str())
    }

    pub fn position(&self, identifier: &str) -> Option<usize> {
        self.0.binary_search_by(|(known, _)| known.as_str().cmp(identifier)).ok()
    }

    /// The empty identifier of `$[]` has no filter and selects everything.
    pub fn selects(
        &self,
        identifier: &str,
        element: ValueRef,
        collation: Option<&Collation>,
        cx: &Context,
    ) -> Result<bool> {
        self.position(identifier).map_or(Ok(true), |at| {
            Matcher::new(Subject::None, collation, cx).matches_element(&self.0[at].1, element)
        })
    }
}

fn parse_one(filter: &Document, environment: &Environment) -> Result<(Option<String>, Node)> {
    let node = Parser::new(environment, Features::NONE).filter(filter)?;
    let mut identifier = None;
    find_identifier(&node, &mut identifier)?;
    if let Some(name) = identifier {
        ensure!(
            name.starts_with(|first: char| first.is_ascii_lowercase())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric()),
            Code::BadValue,
            "The top-level field name must be an alphanumeric string beginning with a lowercase letter, found '{name}'"
        );
    }
    Ok((identifier.map(str::to_owned), normalize(node, environment.collation())))
}

fn find_identifier<'a>(node: &'a Node, identifier: &mut Option<&'a str>) -> Result<()> {
    if let Node::Field(path, _) = node {
        let (first, name) = (*identifier.get_or_insert(path.part(0)), path.part(0));
        ensure!(
            first == name,
            Code::FailedToParse,
            "Expected a single top-level field name, found '{first}' and '{name}'"
        );
    }
    node.children().iter().try_for_each(|child| find_identifier(child, identifier))
}
