//! A cursor belongs to the user that opened it, for as long as that user may do what opening it took.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use pulkdb_engine::CursorInfo;
use pulkdb_value::{Code, Result, ensure};

use super::{Action, Name, Resource};
use crate::dispatch::Operation;

struct Owner {
    user: Option<Name>,
    needs: Needs,
}

/// The actions that a command has required, each on exactly one resource.
#[derive(Clone, Default)]
pub(super) struct Needs(BTreeSet<(Action, Option<(String, String)>)>);

impl Needs {
    pub fn note(&mut self, action: Action, resource: Resource) {
        let names = match resource {
            Resource::Cluster => None,
            Resource::EveryDatabase => Some(("", "")),
            Resource::Database(database) => Some((database, "")),
            Resource::Collection(database, collection) => Some((database, collection)),
        };
        self.0.insert((action, names.map(|(database, collection)| (database.into(), collection.into()))));
    }

    fn each(&self) -> impl Iterator<Item = (Action, Resource<'_>)> {
        self.0.iter().map(|(action, names)| {
            let resource = match names.as_ref().map(|(database, collection)| (&**database, &**collection)) {
                None => Resource::Cluster,
                Some(("", "")) => Resource::EveryDatabase,
                Some((database, "")) => Resource::Database(database),
                Some((database, collection)) => Resource::Collection(database, collection),
            };
            (*action, resource)
        })
    }
}

fn owner(cursor: &CursorInfo) -> Option<&Owner> {
    cursor.owner.as_ref()?.downcast_ref()
}

/// The user that opened the cursor. Without `--auth` there is none.
pub fn opener(cursor: &CursorInfo) -> Option<&Name> {
    owner(cursor)?.user.as_ref()
}

impl Operation<'_> {
    /// For [`CursorInfo::owner`], once every requirement has been checked.
    pub fn cursor_owner(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        let owner = || Owner { user: self.user().cloned(), needs: self.client.login.needs.lock().clone() };
        self.server.config.auth.then(|| Arc::new(owner()) as _)
    }

    fn owns(&self, cursor: &CursorInfo) -> bool {
        owner(cursor).is_none_or(|owner| owner.user.as_ref() == self.user())
    }

    pub fn require_cursor(&self, id: i64, cursor: &CursorInfo) -> Result<()> {
        ensure!(
            self.owns(cursor),
            Code::Unauthorized,
            "cursor id {id} was not created by the authenticated user"
        );
        let mut needs = owner(cursor).into_iter().flat_map(|owner| owner.needs.each());
        ensure!(
            needs.all(|(action, resource)| self.may(action, resource)),
            Code::Unauthorized,
            "not authorized for getMore with cursor id {id}"
        );
        Ok(())
    }

    pub fn may_kill(&self, cursor: &CursorInfo) -> bool {
        self.owns(cursor)
            || self.may(Action::KillAnyCursor, Resource::Cluster)
            || self.may(Action::KillAnyCursor, &cursor.namespace)
    }
}
