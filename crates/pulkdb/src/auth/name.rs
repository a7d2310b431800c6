//! The names of users and roles.

use std::fmt;

use pulkdb_value::{Array, Code, Document, Namespace, Result, Value, bail, doc, ensure};

/// Users and roles are named, stored and granted to in the same way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    User,
    Role,
}

impl Kind {
    /// The field that holds the name.
    pub fn field(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Role => "role",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::User => "User",
            Self::Role => "Role",
        }
    }

    pub fn namespace(self) -> Namespace {
        Namespace::new("admin", if self == Self::User { "system.users" } else { "system.roles" })
    }
}

/// Displays as `name@database`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub database: String,
    pub name: String,
}

impl Name {
    pub fn new(name: &str, database: &str) -> Self {
        Self { database: database.into(), name: name.into() }
    }

    /// Reads `{user, db}`, `{role, db}`, or a bare name in `database`.
    pub fn parse(kind: Kind, value: &Value, database: &str) -> Result<Self> {
        match (value, kind) {
            (Value::String(name), _) => Ok(Self::new(name, database)),
            (Value::Document(fields), _) => Self::of(kind, fields),
            (_, Kind::User) => bail!(Code::BadValue, "UserName must be either a string or an object"),
            (_, Kind::Role) => bail!(Code::BadValue, "Role name must be either a document or string"),
        }
    }

    /// The name in a reference or a stored document.
    pub fn of(kind: Kind, fields: &Document) -> Result<Self> {
        let text = |field| {
            let (value, title) = (fields.get_ref(field), kind.title());
            ensure!(!value.is_missing(), Code::BadValue, "{title}Name must contain a field named: {field}");
            match value.as_str() {
                Some(text) => Ok(text),
                None => bail!(Code::BadValue, "{title}Name must contain a string field named: {field}"),
            }
        };
        Ok(Self::new(text(kind.field())?, text("db")?))
    }

    /// The `_id` of its stored document.
    pub fn id(&self) -> String {
        format!("{}.{}", self.database, self.name)
    }

    pub fn to_document(&self, kind: Kind) -> Document {
        let field = kind.field();
        doc! { field: self.name, "db": self.database }
    }
}

/// Reads a list of roles, leaving out repeats.
pub fn parse_roles(roles: &Array, database: &str) -> Result<Vec<Name>> {
    let mut seen = std::collections::BTreeSet::new();
    let names = roles.iter().map(|role| Name::parse(Kind::Role, &role, database));
    names.filter(|name| name.as_ref().map_or(true, |name| seen.insert(name.clone()))).collect()
}

pub fn role_array<'a>(roles: impl IntoIterator<Item = &'a Name>) -> Array {
    roles.into_iter().map(|role| role.to_document(Kind::Role)).collect()
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.database)
    }
}
