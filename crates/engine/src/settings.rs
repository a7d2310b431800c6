//! What a command says about how its queries are to be read.

use pulkdb_expression::Environment;
use pulkdb_value::{Collation, Context, Document, Result};

use crate::Collection;

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    /// What holds for the whole command.
    pub base: &'a Environment,
    pub collation: Option<&'a Document>,
    /// The command's `let`.
    pub variables: Option<&'a Document>,
}

impl Settings<'_> {
    /// The command's own collation, if it names one, wins over the collection's.
    pub fn environment(&self, collection: Option<&Collection>, cx: &Context) -> Result<Environment> {
        let collation = match self.collation.filter(|collation| !collation.is_empty()) {
            Some(own) => Collation::parse(own)?,
            None => collection.and_then(|collection| collection.collation.clone()),
        };
        let environment = self.base.clone().with_collation(collation);
        match self.variables {
            Some(variables) => environment.with_let(variables, cx),
            None => Ok(environment),
        }
    }
}
