//! `$listLocalSessions` and `$listSessions`, which on one server list the same.

use pulkdb_pipeline::{ParseContext, Stage, StageKind, Trait, cursors};
use pulkdb_value::{Code, Document, Result, Value, arguments, bail, doc, ensure, time};

use super::Host;
use crate::commands::sessions::User;

const TRAITS: &[Trait] =
    &[Trait::Generates, Trait::Collectionless, Trait::NotInTransaction, Trait::NotStrict, Trait::LocalRead];

pub const STAGES: &[StageKind] = &[
    StageKind::new("$listLocalSessions", list_local_sessions, TRAITS),
    StageKind::new("$listSessions", list_sessions, TRAITS),
];

fn list_local_sessions(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    ensure!(
        context.is_collectionless(),
        Code::InvalidNamespace,
        "$listLocalSessions must be run against the database with {{aggregate: 1}}, not a collection"
    );
    list("$listLocalSessions", argument, context)
}

fn list_sessions(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let in_place = context.namespace.as_str() == "config.system.sessions";
    ensure!(in_place, Code::InvalidNamespace, "$listSessions may only be run against config.system.sessions");
    list("$listSessions", argument, context)
}

fn list(name: &'static str, argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    arguments! { struct Options { all_users: bool = false, users: Vec<Document> = Vec::new() } }
    let Value::Document(options) = argument else {
        bail!(
            Code::TypeMismatch,
            "{name} options must be specified in an object, but found: {}",
            argument.kind()
        )
    };
    let Options { all_users, users } = arguments::parse(options, name)?;
    let owner = |user| Ok(arguments::parse::<User>(user, format_args!("{name}.users"))?.owner());
    let mut owners = users.iter().map(owner).collect::<Result<Vec<_>>>()?;
    ensure!(
        !all_users || owners.is_empty(),
        Code::UnsupportedFormat,
        "{name} may not specify {{allUsers:true}} and {{users:[...]}} at the same time"
    );
    let host = Host::of(context)?;
    if owners.is_empty() {
        owners.push(host.owner);
    }
    Stage::generator(name, argument, move |_| {
        let sessions = host
            .server
            .sessions
            .list()
            .into_iter()
            .filter(|(key, _)| all_users || owners.contains(&key.owner));
        let rows = sessions.map(|(key, idle)| doc! { "_id": key.to_document(), "lastUse": Value::Date(time::now() - idle.as_millis() as i64) });
        Ok(cursors::rows(rows.collect::<Vec<_>>()))
    })
}
