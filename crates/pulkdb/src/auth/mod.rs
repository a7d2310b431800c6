//! Who a client is, and what it may do. Nothing is allowed unless a command's row says who may run it.

mod action;
mod privilege;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pulkdb_value::{Code, Error, Result, bail, error};

pub use action::Action;
pub use privilege::{Pattern, Privileges, Resource};

use crate::dispatch::{Access, Operation, redacted};

/// A connection's authentication.
#[derive(Default)]
pub struct Login {
    authenticated: AtomicBool,
}

impl Login {
    pub fn has_authenticated(&self) -> bool {
        self.authenticated.load(Relaxed)
    }
}

/// What a client may do.
#[derive(Default)]
pub struct Rights {
    pub privileges: Privileges,
}

/// Checks the command's row, and leaves the client's rights in the operation for the handler's own checks.
pub fn authorize(op: &mut Operation) -> Result<()> {
    op.rights = Some(Arc::default());
    let subject = op.subject();
    let (actions, resource) = match op.command.access {
        Access::Anyone => return Ok(()),
        _ if !op.client.login.has_authenticated() => {
            bail!(Code::Unauthorized, "Command {} requires authentication", op.command.name)
        }
        Access::Denied => return Err(op.unauthorized()),
        Access::AnyUser => return Ok(()),
        Access::Checked(check) => return check(op),
        Access::Cluster(actions) => (actions, Resource::Cluster),
        Access::Database(actions) => (actions, Resource::Database(op.database)),
        Access::Collection(actions) => {
            (actions, Resource::Collection(op.database, subject.as_str().unwrap_or_default()))
        }
    };
    actions.iter().try_for_each(|action| op.require(*action, resource))
}

impl Operation<'_> {
    pub fn may<'r>(&self, action: Action, resource: impl Into<Resource<'r>>) -> bool {
        self.rights.as_ref().is_none_or(|rights| rights.privileges.allow(action, resource.into()))
    }

    /// Fails unless the client may do this. Without `--auth` it costs one test.
    pub fn require<'r>(&self, action: Action, resource: impl Into<Resource<'r>>) -> Result<()> {
        if self.may(action, resource) { Ok(()) } else { Err(self.unauthorized()) }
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
