//! What an expression reads.

use std::collections::BTreeSet;

use pulkdb_value::{Meta, Path, Result, bail};

use crate::expression::{Node, Reference, Target};
use crate::fold::Folding;
use crate::operators::javascript::Function;
use crate::operators::meta::MetaField;
use crate::{Expression, Variable};

#[derive(Clone, Debug, Default)]
pub struct Dependencies {
    pub fields: BTreeSet<Path>,
    pub whole_document: bool,
    /// Declared variables that are not bound yet.
    pub variables: BTreeSet<Variable>,
    /// Whether the same row can give another answer.
    pub random: bool,
    /// Whether a script runs, which can tell the order of the rows by its globals.
    pub javascript: bool,
    meta: Vec<&'static MetaField>,
}

impl Dependencies {
    pub fn add_field(&mut self, path: &Path) {
        self.fields.insert(path.clone());
    }

    pub(crate) fn add_meta(&mut self, field: &'static MetaField) {
        if !self.meta.iter().any(|known| known.name == field.name) {
            self.meta.push(field);
        }
    }

    pub fn reads_document(&self) -> bool {
        self.whole_document || !self.fields.is_empty()
    }

    /// Whether anything at, above or under `path` is read.
    pub fn reads(&self, path: &Path) -> bool {
        self.whole_document || self.fields.iter().any(|field| field.overlaps(path))
    }

    /// Whether `$meta` is used, be it only for the record id.
    pub fn reads_any_meta(&self) -> bool {
        !self.meta.is_empty()
    }

    pub fn reads_meta(&self, kind: Meta) -> bool {
        self.meta.iter().any(|field| field.kind == Some(kind))
    }

    /// Refuses a `$meta` that needs a search which the query does not make.
    pub fn check_meta(&self, available: &[Meta]) -> Result<()> {
        for field in &self.meta {
            if let Some(description) = field.required
                && !field.kind.is_some_and(|kind| available.contains(&kind))
            {
                bail!(40218, "query requires {description} metadata, but it is not available");
            }
        }
        Ok(())
    }
}

impl Expression {
    /// Adds what this expression reads.
    pub fn dependencies(&self, needs: &mut Dependencies) {
        self.children().for_each(|child| child.dependencies(needs));
        match self.node() {
            Node::Root => needs.whole_document = true,
            Node::Field(path) => needs.add_field(path),
            Node::Variable(Reference { target: Target::Declared(variable), .. }) => {
                needs.variables.insert(*variable);
            }
            Node::Call(call) => {
                needs.random |= matches!(call.operator.folding, Folding::Volatile);
                needs.javascript |= Function::of(call).is_some();
                call.variables.iter().for_each(|variable| _ = needs.variables.remove(variable));
                if let Some(field) = call.prepared.as_deref().and_then(|it| it.downcast_ref::<&MetaField>()) {
                    needs.add_meta(field);
                }
            }
            _ => {}
        }
    }
}
