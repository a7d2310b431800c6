//! Privileges: sets of actions on patterns of resources.

use std::collections::{BTreeMap, BTreeSet};

use pulkdb_engine::BUCKETS_PREFIX;
use pulkdb_value::arguments::{Field, FromArgument};
use pulkdb_value::{
    Array, Code, Document, Namespace, Result, Str, Value, arguments, bail, doc, ensure, error,
};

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
    /// The `system.buckets` collections of time series. An empty name stands for any.
    Buckets {
        database: String,
        series: String,
    },
}

impl FromArgument for Pattern {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        arguments! {
            struct Fields { any_resource: Option<bool>, cluster: Option<bool>, db: Option<Str>, collection: Option<Str>, buckets as "system_buckets": Option<Str> }
        }
        let Fields { any_resource, cluster, db, collection, buckets } = Fields::from_argument(value, field)?;
        if let Some(series) = buckets {
            let conflict = match (any_resource, cluster, collection) {
                (None, None, None) => return Ok(Self::buckets(&db.unwrap_or_default(), &series)),
                (Some(wanted), ..) => format!("anyResource: {wanted}"),
                (_, Some(wanted), _) => format!("cluster: {wanted}"),
                _ => "collection: '...'".into(),
            };
            bail!(Code::BadValue, "resource: {{{conflict}}} conflicts with resource type 'system_buckets'");
        }
        let (name, wanted, pattern) = match (any_resource, cluster, db, collection) {
            (None, None, Some(db), Some(collection)) => return Ok(Self::names(&db, &collection)),
            (None, None, _, None) => {
                bail!(
                    Code::BadValue,
                    "resource pattern must contain 'collection' or 'systemBuckets' specifier"
                )
            }
            (None, None, None, _) => {
                bail!(Code::BadValue, "resource must set both db and collection or neither")
            }
            (Some(wanted), None, None, None) => ("anyResource", wanted, Self::Anything),
            (None, Some(wanted), None, None) => ("cluster", wanted, Self::Cluster),
            _ => bail!(
                Code::BadValue,
                "resource must have exactly db and collection set, or only cluster, or only anyResource"
            ),
        };
        ensure!(wanted, Code::BadValue, "resource: {{{name}: false}} must be true");
        Ok(pattern)
    }
}

impl Pattern {
    pub fn names(database: &str, collection: &str) -> Self {
        Self::Names { database: database.into(), collection: collection.into() }
    }

    pub fn buckets(database: &str, series: &str) -> Self {
        Self::Buckets { database: database.into(), series: series.into() }
    }

    /// The one database that the pattern keeps to, if it does. To mongod, no pattern of buckets does.
    pub fn database(&self) -> Option<&str> {
        match self {
            Self::Names { database, .. } if !database.is_empty() => Some(database),
            _ => None,
        }
    }

    fn to_document(&self) -> Document {
        match self {
            Self::Anything => doc! { "anyResource": true },
            Self::Cluster => doc! { "cluster": true },
            Self::Names { database, collection } => doc! { "db": database, "collection": collection },
            Self::Buckets { database, series } => {
                doc! { "db": (!database.is_empty()).then_some(database), "system_buckets": series }
            }
        }
    }

    fn covers(&self, resource: Resource) -> bool {
        let (database, collection) = match (self, resource) {
            (Self::Names { database, collection }, _) => (database, collection),
            (Self::Buckets { database, series }, Resource::Collection(db, name)) => {
                let is_named = |name| series.is_empty() || series == name;
                return (database.is_empty() || database == db)
                    && name.strip_prefix(BUCKETS_PREFIX).is_some_and(is_named);
            }
            (Self::Anything, _) | (Self::Cluster, Resource::Cluster) => return true,
            _ => return false,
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

impl FromArgument for Privileges {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        arguments! { struct Privilege { actions: Vec<Str>, resource: Pattern } }
        let mut privileges = Self::default();
        for item in Array::from_argument(value, field)?.iter() {
            let Privilege { actions, resource } = Privilege::from_argument(item, field)?;
            let action = |name: &Str| {
                Action::named(name)
                    .ok_or_else(|| error!(Code::BadValue, "Unknown action type in privilege set: '{name}'"))
            };
            privileges.grant(resource, actions.iter().map(action).collect::<Result<Vec<_>>>()?);
        }
        Ok(privileges)
    }
}

impl Privileges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.0.keys()
    }

    pub fn grant(&mut self, pattern: Pattern, actions: impl IntoIterator<Item = Action>) {
        self.0.entry(pattern).or_default().extend(actions);
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(pattern, actions)| self.grant(pattern.clone(), actions.iter().copied()));
    }

    /// Takes actions away from the very same patterns only.
    pub fn remove(&mut self, other: &Self) {
        self.0.retain(|pattern, actions| {
            actions.retain(|action| other.0.get(pattern).is_none_or(|removed| !removed.contains(action)));
            !actions.is_empty()
        });
    }

    pub fn to_array(&self) -> Array {
        let privilege = |(pattern, actions): (&Pattern, &BTreeSet<Action>)| {
            doc! { "resource": pattern.to_document(), "actions": Array::from_iter(actions.iter().map(|action| action.name())) }
        };
        self.0.iter().map(privilege).collect()
    }

    /// Whether any action is allowed on the resource or, for a database, on a collection in it.
    pub fn touch(&self, resource: Resource) -> bool {
        self.patterns().any(|pattern| match (pattern, resource) {
            (Pattern::Names { collection, .. }, Resource::Database(name)) if !collection.is_empty() => {
                pattern.covers(Resource::Collection(name, collection))
            }
            (Pattern::Buckets { database, .. }, Resource::Database(name)) => {
                database.is_empty() || database == name
            }
            _ => pattern.covers(resource),
        })
    }

    pub fn allow(&self, action: Action, resource: Resource) -> bool {
        self.0.iter().any(|(pattern, actions)| {
            pattern.covers(resource) && (actions.contains(&action) || actions.contains(&Action::AnyAction))
        })
    }
}
