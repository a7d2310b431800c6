//! Who a client is, and what it may do. Nothing is allowed unless a command's row says who may run it.
//!
//! The dispatcher checks the row. A handler that reaches further, through a pipeline, a view or a cursor,
//! calls [`Operation::require`] for each thing that it reaches.

mod action;
pub mod builtin;
mod cursor;
pub mod directory;
mod login;
pub mod name;
mod pipeline;
mod privilege;
mod restriction;
pub mod sasl;

use std::sync::Arc;

use pulkdb_value::{Array, Code, Error, Result, bail, doc, error};

pub use action::Action;
pub use cursor::opener;
pub use login::{Login, Rights};
pub use name::{Kind, Name};
pub use privilege::{Pattern, Privileges, Resource};
pub use restriction::Restrictions;
pub use sasl::Conversation;

use crate::dispatch::{Access, Operation, redacted};
use crate::parameters::Parameter;
use directory::Directory;

/// Checks the command's row, and leaves the client's rights in the operation for the handler's own checks.
pub fn authorize(op: &mut Operation) -> Result<()> {
    if !op.server.config.auth && !op.client.login.has_authenticated() {
        return Ok(());
    }
    let txn = op.access.read()?;
    let directory = Directory { txn: &txn, cx: &op.cx };
    let known = op.client.login.rights(directory, op.client.addresses)?;
    if !op.server.config.auth {
        op.rights = known;
        return Ok(());
    }
    let rights = match known {
        Some(rights) => rights,
        None if matches!(op.command.access, Access::Anyone) => Arc::default(),
        None if op.client.is_local()
            && op.server.parameters.is_on(Parameter::EnableLocalhostAuthBypass)
            && directory.is_empty()? =>
        {
            let mut rights = Rights::default();
            rights.inherited.privileges = builtin::localhost_exception();
            Arc::new(rights)
        }
        None => bail!(Code::Unauthorized, "Command {} requires authentication", op.command.name),
    };
    op.rights = Some(rights);
    *op.client.login.needs.lock() = cursor::Needs::default();
    check_row(op)?;
    op.require_view_sources()
}

fn check_row(op: &Operation) -> Result<()> {
    let subject = op.subject();
    let (actions, resource) = match op.command.access {
        Access::Denied => return Err(op.unauthorized()),
        Access::Anyone | Access::AnyUser => return Ok(()),
        Access::Checked(check) => return check(op),
        Access::Cluster(actions) => (actions, Resource::Cluster),
        Access::Database(actions) => (actions, Resource::Database(op.database)),
        Access::Collection(actions) => match subject.as_str() {
            Some(collection) => (actions, Resource::Collection(op.database, collection)),
            // A collection named by its UUID could be any.
            None => return Err(op.unauthorized()),
        },
    };
    actions.iter().try_for_each(|action| op.require(*action, resource))?;
    op.require_bypass(resource)
}

impl Operation<'_> {
    /// The user that the client is logged in as.
    pub fn user(&self) -> Option<&Name> {
        Some(&self.rights.as_ref()?.user.as_ref()?.name)
    }

    /// `$$USER_ROLES`.
    pub fn user_roles(&self) -> Array {
        let roles = self.rights.iter().flat_map(|rights| &rights.inherited.roles);
        roles.map(|role| doc! { "_id": role.id(), "role": role.name, "db": role.database }).collect()
    }

    fn has_privileges(&self, suffice: impl FnOnce(&Privileges) -> bool) -> bool {
        !self.server.config.auth
            || self.rights.as_ref().is_some_and(|rights| suffice(&rights.inherited.privileges))
    }

    pub fn may<'r>(&self, action: Action, resource: impl Into<Resource<'r>>) -> bool {
        self.has_privileges(|privileges| privileges.allow(action, resource.into()))
    }

    /// Whether the client may do anything at all there, and so may know that it exists.
    pub fn may_see<'r>(&self, resource: impl Into<Resource<'r>>) -> bool {
        self.has_privileges(|privileges| privileges.touch(resource.into()))
    }

    /// Fails unless the client may do this. Without `--auth` it costs one test.
    pub fn require<'r>(&self, action: Action, resource: impl Into<Resource<'r>>) -> Result<()> {
        let resource = resource.into();
        if !self.may(action, resource) {
            return Err(self.unauthorized());
        }
        // Plain writes open no cursor on data, so they are spared the note.
        if self.server.config.auth && !self.command.retryable {
            self.client.login.needs.lock().note(action, resource);
        }
        Ok(())
    }

    /// For each collection that the command writes: `bypassDocumentValidation` is a privilege of its own.
    pub fn require_bypass<'r>(&self, resource: impl Into<Resource<'r>>) -> Result<()> {
        let asked = self.server.config.auth
            && self.command.writes
            && self.body.get_ref("bypassDocumentValidation").is_truthy();
        if asked { self.require(Action::BypassDocumentValidation, resource) } else { Ok(()) }
    }

    pub fn unauthorized(&self) -> Error {
        error!(
            Code::Unauthorized,
            "not authorized on {} to execute command {}",
            self.database,
            redacted(self.body)
        )
    }
}
