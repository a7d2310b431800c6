//! Database and collection names.

use std::fmt;
use std::sync::Arc;

use crate::{Code, Result, ensure};

const MAX_DATABASE_NAME: usize = 63;
const MAX_NAMESPACE: usize = 255;

/// `database.collection`. Cloning is cheap.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Namespace {
    text: Arc<str>,
    dot: usize,
}

impl Namespace {
    /// Joins the names as they are. See [`Namespace::checked`].
    pub fn new(database: &str, collection: &str) -> Self {
        Self { text: [database, ".", collection].concat().into(), dot: database.len() }
    }

    /// Refuses names that no command may address.
    pub fn checked(database: &str, collection: &str) -> Result<Self> {
        ensure!(
            !collection.contains('\0'),
            Code::InvalidNamespace,
            "namespaces cannot have embedded null characters"
        );
        ensure!(
            !collection.starts_with('.'),
            Code::InvalidNamespace,
            "Collection names cannot start with '.': {collection}"
        );
        ensure!(
            !collection.is_empty() && Self::is_valid_database(database),
            Code::InvalidNamespace,
            "Invalid namespace specified '{database}{}{collection}'",
            if collection.is_empty() { "" } else { "." }
        );
        Ok(Self::new(database, collection))
    }

    /// Splits `database.collection` at its first dot and checks the parts.
    pub fn parse(text: &str) -> Result<Self> {
        let (database, collection) = text.split_once('.').unwrap_or((text, ""));
        Self::checked(database, collection)
    }

    pub fn is_valid_database(name: &str) -> bool {
        (1..=MAX_DATABASE_NAME).contains(&name.len())
            && !name.bytes().any(|byte| matches!(byte, 0 | b'/' | b'\\' | b'.' | b' ' | b'"'))
    }

    /// Refuses names whose documents a client may not change.
    pub fn check_writable(&self) -> Result<()> {
        let is_kept_by_server = matches!(self.collection(), "system.views" | "system.profile");
        ensure!(!is_kept_by_server, Code::InvalidNamespace, "cannot write to {self}");
        self.check_creatable()
    }

    /// Refuses names that may be read but not created.
    pub fn check_creatable(&self) -> Result<()> {
        let collection = self.collection();
        ensure!(!self.database().contains('$'), Code::InvalidNamespace, "Invalid namespace: {self}");
        ensure!(!collection.contains('$'), Code::InvalidNamespace, "Invalid collection name: {collection}");
        let is_known = |name: &str| {
            matches!(
                (self.database(), name),
                (_, "users" | "js" | "views" | "profile")
                    | ("admin", "roles" | "version" | "keys" | "backup_users" | "new_users")
                    | ("config", "sessions")
                    | ("local", "replset" | "healthlog")
            ) || name.starts_with("buckets.")
        };
        ensure!(
            collection.strip_prefix("system.").is_none_or(is_known),
            Code::InvalidNamespace,
            "Invalid system namespace: {self}"
        );
        ensure!(
            self.text.len() <= MAX_NAMESPACE,
            Code::InvalidNamespace,
            "Fully qualified namespace is too long. Namespace: {self} Max: {MAX_NAMESPACE}"
        );
        Ok(())
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn database(&self) -> &str {
        &self.text[..self.dot]
    }

    pub fn collection(&self) -> &str {
        &self.text[self.dot + 1..]
    }

    pub fn is_system(&self) -> bool {
        self.collection().starts_with("system.")
    }

    /// Another collection of the same database.
    pub fn sibling(&self, collection: &str) -> Self {
        Self::new(self.database(), collection)
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl crate::ToValueRef for Namespace {
    fn to_value_ref(&self) -> crate::ValueRef<'_> {
        self.as_str().to_value_ref()
    }
}
