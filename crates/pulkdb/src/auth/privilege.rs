//! Privileges: sets of actions on patterns of resources.

use std::collections::{BTreeMap, BTreeSet};

use pulkdb_value::Namespace;

use super::Action;

/// What an operation acts on.
#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Cluster,
    Database(&'a str),
    /// A database and one of its collections.
    Collection(&'a str, &'a str),
    /// The ordinary collections of every database, as a change stream on the whole server reads.
    EveryDatabase,
}

impl<'a> From<&'a Namespace> for Resource<'a> {
    fn from(namespace: &'a Namespace) -> Self {
        Self::Collection(namespace.database(), namespace.collection())
    }
}

/// The resources that a privilege covers.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    Anything,
    Cluster,
    /// An empty name stands for any, except for the server's own collections and databases.
    Names {
        database: String,
        collection: String,
    },
}

impl Pattern {
    fn covers(&self, resource: Resource) -> bool {
        let Self::Names { database, collection } = self else {
            return *self == Self::Anything || matches!(resource, Resource::Cluster);
        };
        let in_database =
            |name: &str| database == name || (database.is_empty() && !matches!(name, "local" | "config"));
        match resource {
            Resource::Cluster => false,
            Resource::EveryDatabase => database.is_empty() && collection.is_empty(),
            Resource::Database(name) => collection.is_empty() && in_database(name),
            Resource::Collection(db, name) if collection.is_empty() => {
                in_database(db)
                    && !name.starts_with("system.")
                    && !(db == "local" && name.starts_with("replset."))
            }
            Resource::Collection(db, name) => collection == name && (database.is_empty() || database == db),
        }
    }
}

#[derive(Clone, Default)]
pub struct Privileges(BTreeMap<Pattern, BTreeSet<Action>>);

impl Privileges {
    pub fn allow(&self, action: Action, resource: Resource) -> bool {
        self.0.iter().any(|(pattern, actions)| {
            pattern.covers(resource) && (actions.contains(&action) || actions.contains(&Action::AnyAction))
        })
    }
}
