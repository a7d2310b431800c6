//! Logging in and out.

use pulkdb_value::arguments::{Field, Flag, FromArgument, wrong_type};
use pulkdb_value::{
    Array, Binary, Code, Document, Error, Result, Str, Type, Value, arguments, bail, display, doc, error,
};
use pulkdb_wire::scram::{self, Mechanism};
use tracing::info;

use crate::auth::directory::Directory;
use crate::auth::name::role_array;
use crate::auth::sasl::{self, Challenge};
use crate::auth::{Conversation, Kind, Name};
use crate::dispatch::{Command, Operation};
use crate::parameters::Parameter;

pub const COMMANDS: &[Command] = &[
    Command::new("authenticate", authenticate).for_anyone().stable(),
    Command::new("connectionStatus", connection_status).for_anyone(),
    Command::new("getnonce", getnonce).for_anyone(),
    Command::new("logout", logout).for_any_user(),
    Command::new("saslContinue", sasl_continue).for_anyone().stable(),
    Command::new("saslStart", sasl_start).for_anyone().stable(),
];

/// A connection has one conversation at a time.
const CONVERSATION_ID: i32 = 1;

/// A SASL message. It is answered in the form it came in: bytes, or base64 text.
struct Payload {
    text: String,
    base64: bool,
}

impl FromArgument for Payload {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        let (bytes, base64) = match &value {
            Value::Binary(binary) => (binary.data().to_vec(), false),
            Value::String(text) => (scram::decode(text).unwrap_or_default(), true),
            _ => return Err(wrong_type(field, value, &[Type::String, Type::Binary])),
        };
        Ok(Self { text: String::from_utf8_lossy_owned(bytes), base64 })
    }
}

impl Payload {
    fn answer(&self, text: &str, done: bool) -> Document {
        let payload: Value = if self.base64 {
            scram::encode(text.as_bytes()).into()
        } else {
            Binary::new(0, text.as_bytes()).into()
        };
        doc! { "conversationId": CONVERSATION_ID, "done": done, "payload": payload }
    }
}

arguments! {
    struct SaslStart { mechanism: Str, payload: Payload, options: Document = doc! {}, _auto_authorize: Flag }
}

fn not_enabled(mechanism: &str) -> Error {
    error!(
        Code::MechanismUnavailable,
        "Received authentication for mechanism {mechanism} which is not enabled"
    )
}

/// Logs the cause, which would help a client that is guessing.
fn failed(op: &Operation, cause: Error) -> Error {
    if cause.code() != Code::AuthenticationFailed {
        return cause;
    }
    info!(target: "access", client = op.client.remote(), error = cause.message(), "Failed to authenticate");
    error!(Code::AuthenticationFailed, "Authentication failed.")
}

fn sasl_start(op: &mut Operation) -> Result<Document> {
    start(op, op.database, op.arguments()?).map_err(|cause| failed(op, cause))
}

fn start(
    op: &Operation,
    database: &str,
    SaslStart { mechanism: name, payload, options, .. }: SaslStart,
) -> Result<Document> {
    op.client.login.conversation.lock().take();
    let mechanism = op
        .server
        .parameters
        .mechanisms()
        .find(|known| name == known.name())
        .ok_or_else(|| not_enabled(&name))?;
    let directory = Directory { txn: &op.access.read()?, cx: &op.cx };
    let skip_farewell = options.get_ref("skipEmptyExchange").is_truthy();
    let (challenge, answer) = Challenge::open(directory, database, mechanism, &payload.text, skip_farewell)?;
    *op.client.login.conversation.lock() = Some(Conversation::AwaitingProof(challenge.into()));
    Ok(payload.answer(&answer, false))
}

fn sasl_continue(op: &mut Operation) -> Result<Document> {
    arguments! { struct SaslContinue { conversation_id: i32, payload: Payload, _mechanism: Option<Str> } }
    let SaslContinue { conversation_id, payload, .. } = op.arguments()?;
    let conversation = op.client.login.conversation.lock().take();
    let challenge = match conversation {
        None => bail!(Code::ProtocolError, "No SASL session state found"),
        Some(_) if conversation_id != CONVERSATION_ID => {
            bail!(Code::ProtocolError, "sasl: Mismatched conversation id")
        }
        Some(Conversation::AwaitingFarewell) => return Ok(payload.answer("", true)),
        Some(Conversation::AwaitingProof(challenge)) => challenge,
    };
    let directory = Directory { txn: &op.access.read()?, cx: &op.cx };
    let answer = challenge.close(directory, op.client, &payload.text).map_err(|cause| failed(op, cause))?;
    if !op.server.parameters.is_on(Parameter::Quiet) {
        let mechanism = challenge.mechanism.name();
        info!(target: "access", client = op.client.remote(), user = %challenge.user, mechanism, "Successfully authenticated");
    }
    *op.client.login.conversation.lock() =
        (!challenge.skip_farewell).then_some(Conversation::AwaitingFarewell);
    Ok(payload.answer(&answer, challenge.skip_farewell))
}

/// `hello`'s `speculativeAuthenticate`, which saves a round trip. If it fails, the client starts over.
pub fn speculate(op: &Operation, request: &Document) -> Option<Document> {
    let arguments = arguments::parse(&request.without(&["saslStart", "db", "$db"]), "saslStart").ok()?;
    start(op, request.get_ref("db").as_str().unwrap_or(op.database), arguments).ok()
}

/// `hello`'s `saslSupportedMechs`. `None` if there is no such user.
pub fn supported_mechanisms(op: &Operation, user: &Value) -> Result<Option<Array>> {
    let name = match user {
        Value::Missing => return Ok(None),
        Value::Document(name) => Name::of(Kind::User, name)?,
        Value::String(text) => match text.split_once('.') {
            Some((database, name)) => Name::new(name, database),
            None => bail!(Code::BadValue, "UserName must contain a '.' separated database.user pair"),
        },
        _ => return Err(wrong_type("hello.saslSupportedMechs", user, &[Type::String, Type::Document])),
    };
    let stored = Directory { txn: &op.access.read()?, cx: &op.cx }.find(Kind::User, &name)?;
    let enabled = |mechanism: &Mechanism| op.server.parameters.mechanisms().any(|known| known == *mechanism);
    Ok(stored.map(|row| sasl::mechanisms(&row.document).filter(enabled).map(Mechanism::name).collect()))
}

/// Drivers use this command only for X.509 certificates.
fn authenticate(op: &mut Operation) -> Result<Document> {
    Err(not_enabled(op.body.get_ref("mechanism").as_str().unwrap_or("MONGODB-CR")))
}

/// `mgo` asks for a nonce on every connection, and never uses it with SCRAM.
fn getnonce(_: &mut Operation) -> Result<Document> {
    Ok(doc! { "nonce": display::hex(&scram::random(8)?).to_lowercase() })
}

fn logout(op: &mut Operation) -> Result<Document> {
    op.no_arguments()?;
    if op.user().is_some_and(|user| user.database == op.database) {
        op.client.login.leave();
    }
    Ok(doc! {})
}

fn connection_status(op: &mut Operation) -> Result<Document> {
    arguments! { struct ConnectionStatus { show_privileges: Flag } }
    let ConnectionStatus { show_privileges } = op.arguments()?;
    let rights = op.rights.clone().unwrap_or_default();
    let info = doc! {
        "authenticatedUsers": Array::from_iter(op.user().map(|user| user.to_document(Kind::User))),
        "authenticatedUserRoles": role_array(&rights.inherited.roles),
        "authenticatedUserPrivileges": show_privileges.0.then(|| rights.inherited.privileges.to_array()),
    };
    Ok(doc! { "authInfo": info, "uuid": op.client.uuid })
}
