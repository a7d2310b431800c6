//! Commands on logical sessions and their transactions.

use pulkdb_value::arguments::{Field, FromArgument};
use pulkdb_value::{Binary, Document, Result, Str, Value, arguments, doc};

use crate::auth::{Action, Name, Resource};
use crate::dispatch::{Command, Handler, Operation, SessionId, session_id};
use crate::sessions::{self, SessionKey, transaction};

pub const COMMANDS: &[Command] = &[
    ending("commitTransaction", commit_transaction),
    ending("abortTransaction", abort_transaction),
    Command::new("startSession", start_session).for_any_user(),
    Command::new("refreshSessions", refresh_sessions).for_any_user().stable(),
    Command::new("endSessions", end_sessions).for_any_user().stable(),
    Command::new("killSessions", kill_sessions).parsed_as("KillSessionsCmd").for_any_user(),
    Command::new("killAllSessions", kill_all_sessions)
        .parsed_as("KillAllSessionsCmd")
        .needs_on_cluster(&[Action::KillAnySession]),
    Command::new("killAllSessionsByPattern", kill_all_sessions_by_pattern)
        .parsed_as("KillAllSessionsByPatternCmd")
        .needs_on_cluster(&[Action::KillAnySession]),
    Command::new("configureFailPoint", configure_fail_point)
        .needs_on_cluster(&[Action::SetParameter])
        .admin_only()
        .test_only(),
];

const fn ending(name: &'static str, handler: Handler) -> Command {
    Command::new(name, handler).for_any_user().admin_only().writes().in_transactions().stable()
}

arguments! {
    struct Ending { _recovery_token: Option<Document>, _commit_timestamp: Option<Value> }

    pub struct User { user: Str, db: Str }
}

impl User {
    pub fn owner(&self) -> sessions::Owner {
        sessions::owner(Some(&Name::new(&self.user, &self.db)))
    }
}

struct Id(SessionId);

impl FromArgument for Id {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        session_id(Document::from_argument(value, field)?.as_ref(), field).map(Self)
    }
}

/// The command's list. Messages about its entries leave out their positions.
fn listed<T: FromArgument>(op: &Operation) -> Result<Vec<T>> {
    let field = Field { parent: &op.command.parsed_as, name: &op.command.name };
    op.documents(op.command.name)?.iter().map(|entry| T::from_argument(entry.clone().into(), field)).collect()
}

fn commit_transaction(op: &mut Operation) -> Result<Document> {
    op.arguments::<Ending>()?;
    transaction::finish(op, true).map(|()| doc! {})
}

fn abort_transaction(op: &mut Operation) -> Result<Document> {
    op.arguments::<Ending>()?;
    transaction::finish(op, false).map(|()| doc! {})
}

fn start_session(op: &mut Operation) -> Result<Document> {
    let id = Binary::random_uuid();
    op.server.sessions.touch(op, op.session_key(id.as_uuid().unwrap_or_default()))?;
    Ok(
        doc! { "id": doc! { "id": id }, "timeoutMinutes": (sessions::timeout(op.server).as_secs() / 60) as i32 },
    )
}

fn refresh_sessions(op: &mut Operation) -> Result<Document> {
    listed(op)?.into_iter().try_for_each(|Id(id)| op.server.sessions.touch(op, op.session_key(id)))?;
    Ok(doc! {})
}

fn end_sessions(op: &mut Operation) -> Result<Document> {
    let keys: Vec<_> = listed(op)?.into_iter().map(|Id(id)| op.session_key(id)).collect();
    sessions::end(op.server, &keys);
    Ok(doc! {})
}

fn kill(op: &Operation, chosen: &dyn Fn(&SessionKey) -> bool) -> Result<Document> {
    op.cx.blocking(|| sessions::kill(op.server, Some(op.client.id), chosen));
    Ok(doc! {})
}

fn kill_sessions(op: &mut Operation) -> Result<Document> {
    let ids: Vec<Id> = listed(op)?;
    let own = op.owner();
    let anyones = !ids.is_empty() && op.may(Action::KillAnySession, Resource::Cluster);
    kill(op, &|key| {
        (anyones || key.owner == own) && (ids.is_empty() || ids.iter().any(|Id(id)| *id == key.id))
    })
}

fn kill_all_sessions(op: &mut Operation) -> Result<Document> {
    let owners: Vec<_> = listed(op)?.iter().map(User::owner).collect();
    kill(op, &|key| owners.is_empty() || owners.contains(&key.owner))
}

fn kill_all_sessions_by_pattern(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct Pattern { lsid: Option<Id>, uid: Option<Binary>, _users: Option<Vec<User>>, _roles: Option<Vec<Document>> }
    }
    let patterns: Vec<Pattern> = listed(op)?;
    let matches = |pattern: &Pattern, key: &SessionKey| {
        pattern.lsid.as_ref().is_none_or(|Id(id)| *id == key.id)
            && pattern.uid.as_ref().is_none_or(|uid| uid.data() == key.owner)
    };
    kill(op, &|key| patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, key)))
}

fn configure_fail_point(op: &mut Operation) -> Result<Document> {
    arguments! { struct Configure { configure_fail_point: Str, mode: Value = Value::Missing, data: Document = Document::new() } }
    let Configure { configure_fail_point: name, mode, data } = op.lenient_arguments()?;
    Ok(doc! { "count": op.server.fail_points.configure(&name, &mode, data)? })
}
