//! Who a connection is logged in as, and what that lets it do now.
//!
//! Rights are kept with the stored documents that they came from, and each command compares those with
//! its own snapshot. So a change holds from the next command on, whichever server or command made it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use pulkdb_storage::Position;
use pulkdb_value::{Code, Result, Row, Value, ensure};

use super::cursor::Needs;
use super::directory::{Directory, Grants, Inherited};
use super::{Conversation, Kind, Name};
use crate::client::Addresses;

/// A connection's authentication.
#[derive(Default)]
pub struct Login {
    authenticated: AtomicBool,
    /// With the last commit at which they were known to hold.
    rights: Mutex<Option<(Arc<Rights>, Position)>>,
    /// What the running command has required so far, if it may open a cursor.
    pub(super) needs: Mutex<Needs>,
    pub conversation: Mutex<Option<Conversation>>,
}

/// What a client may do. The default is nothing.
#[derive(Default)]
pub struct Rights {
    pub user: Option<User>,
    pub inherited: Inherited,
}

pub struct User {
    pub name: Name,
    /// Tells the user from an earlier one of the same name.
    pub id: Value,
    stored: Row,
}

impl Rights {
    pub fn of(directory: Directory, name: Name, stored: Row) -> Result<Self> {
        let Grants { roles, restrictions, .. } = Grants::of(&stored.document)?;
        let mut inherited = directory.inherit(&roles)?;
        inherited.restrictions.extend((!restrictions.source.is_empty()).then_some(restrictions));
        Ok(Self { user: Some(User { name, id: stored.document.get("userId"), stored }), inherited })
    }

    pub fn admit(&self, addresses: Option<Addresses>) -> bool {
        self.inherited.restrictions.iter().all(|restrictions| restrictions.admit(addresses))
    }

    fn still_hold(&self, user: &User, directory: Directory) -> Result<bool> {
        let roles = self.inherited.sources.iter().map(|row| (Kind::Role, row));
        for (kind, row) in roles.chain([(Kind::User, &user.stored)]) {
            if !directory.still_holds(kind, row)? {
                return Ok(false);
            }
        }
        Ok(!self.inherited.incomplete)
    }
}

impl Login {
    /// Whether the client has ever proved who it is.
    pub fn has_authenticated(&self) -> bool {
        self.authenticated.load(Relaxed)
    }

    /// The user as of the client's last command.
    pub fn user(&self) -> Option<Name> {
        Some(self.rights.lock().as_ref()?.0.user.as_ref()?.name.clone())
    }

    pub(super) fn enter(&self, rights: Rights, position: Position) -> Result<()> {
        ensure!(
            self.user().is_none_or(|current| rights.user.as_ref().is_some_and(|user| user.name == current)),
            Code::AuthenticationFailed,
            "the connection is already authenticated as another user"
        );
        *self.rights.lock() = Some((Arc::new(rights), position));
        self.authenticated.store(true, Relaxed);
        Ok(())
    }

    pub fn leave(&self) {
        *self.rights.lock() = None;
    }

    /// `None` if nobody has logged in, or the user has been dropped or restricted since.
    pub fn rights(&self, directory: Directory, addresses: Option<Addresses>) -> Result<Option<Arc<Rights>>> {
        let Some((rights, checked)) = self.rights.lock().clone() else { return Ok(None) };
        let position = directory.txn.position();
        let Some(user) = rights.user.as_ref().filter(|_| checked != position) else {
            return Ok(Some(rights));
        };
        let current = match rights.still_hold(user, directory)? {
            true => Some(rights.clone()),
            false => {
                let stored = directory
                    .find(Kind::User, &user.name)?
                    .filter(|row| row.document.get("userId") == user.id);
                let renewed =
                    stored.map(|stored| Rights::of(directory, user.name.clone(), stored)).transpose()?;
                renewed.filter(|rights| rights.admit(addresses)).map(Arc::new)
            }
        };
        *self.rights.lock() = current.clone().map(|rights| (rights, position));
        Ok(current)
    }
}
