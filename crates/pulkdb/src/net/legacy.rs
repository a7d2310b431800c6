//! Turns the opcodes from before OP_MSG into commands, and their replies back.
//!
//! mongod 8 takes only the handshake this way. pulkdb takes every command, which is all that Go's `mgo` needs.

use pulkdb_value::{Code, Document, Result, Value, array, bail, doc};
use pulkdb_wire::{Envelope, Format, Frame, Message};

use crate::dispatch::Reply;
use crate::state::State;

/// The command in an OP_QUERY on `DATABASE.$cmd`.
pub fn command(namespace: &str, query: &Document) -> Result<Message> {
    let Some(database) = namespace.strip_suffix(".$cmd") else {
        bail!(5739101, "OP_QUERY is supported only for commands. The client driver may require an upgrade.");
    };
    // Drivers wrap the command when they have a read preference for a router.
    let body = match query.first() {
        Some(("$query" | "query", Value::Document(command))) => {
            command.with("$readPreference", query.get_ref("$readPreference"))
        }
        _ => query.clone(),
    };
    Ok(Message { body: body.with("$db", database), sequences: Vec::new() })
}

pub fn get_more(namespace: &str, batch_size: i32, cursor_id: i64) -> Message {
    let (database, collection) = namespace.split_once('.').unwrap_or((namespace, ""));
    let batch_size = (batch_size != 0).then(|| i64::from(batch_size).abs());
    let body =
        doc! { "getMore": cursor_id, "collection": collection, "batchSize": batch_size, "$db": database };
    Message { body, sequences: Vec::new() }
}

/// OP_KILL_CURSORS names no collection, so the cursor has to say which it is on.
pub fn kill_cursor(server: &State, id: i64) -> Option<Message> {
    let namespace = server.engine.cursors.info(id)?.namespace;
    let body =
        doc! { "killCursors": namespace.collection(), "cursors": array![id], "$db": namespace.database() };
    Some(Message { body, sequences: Vec::new() })
}

fn replying(envelope: Envelope, cursor_id: i64, failure: Option<Code>) -> Envelope {
    let cursor_not_found = failure == Some(Code::CursorNotFound);
    let query_failure = failure.is_some() && !cursor_not_found;
    Envelope { format: Format::Reply { cursor_id, cursor_not_found, query_failure }, ..envelope }
}

pub fn command_reply(envelope: Envelope, reply: &Reply) -> Frame {
    replying(envelope, 0, None).frame(&reply.document, &reply.trailer)
}

/// The reply to `getMore`, as OP_GET_MORE's.
pub fn batch_reply(envelope: Envelope, reply: &Reply) -> Frame {
    let Value::Document(cursor) = reply.document.get("cursor") else {
        let code = Code(reply.document.get_ref("code").as_exact_i32().unwrap_or_default());
        return failure(envelope, code, reply.document.get_ref("errmsg").as_str().unwrap_or_default());
    };
    let batch = cursor.get("nextBatch").into_array().unwrap_or_default();
    let documents = Vec::from_iter(batch.iter().filter_map(Value::into_document));
    replying(envelope, cursor.get_ref("id").as_exact_i64().unwrap_or_default(), None).frame_batch(&documents)
}

pub fn failure(envelope: Envelope, code: Code, message: &str) -> Frame {
    let error = (code != Code::CursorNotFound).then(|| doc! { "$err": message, "code": code.0, "ok": 0.0 });
    replying(envelope, 0, Some(code)).frame_batch(error.as_slice())
}
