//! Commands as the log and error messages may show them: short, and without passwords.

use pulkdb_value::{Document, DocumentBuilder, DocumentRef, Value, ValueRef};

/// Roughly how many bytes of a command are shown.
const SHOWN_SIZE: usize = 4096;

/// The comment has room of its own, since it is how a client finds its operation.
pub fn redacted(body: &Document) -> Document {
    fields(body.as_ref(), &mut { SHOWN_SIZE })
        .with("comment", shortened(body.get_ref("comment"), &mut { SHOWN_SIZE }))
}

/// Covers what authentication sends, and what applications call their own secrets.
fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    matches!(&*name, "payload" | "credentials")
        || ["pwd", "passw", "secret"].iter().any(|part| name.contains(part))
}

fn fields(document: DocumentRef, room: &mut usize) -> Document {
    let mut shown = DocumentBuilder::new();
    for (name, value) in document.iter() {
        let Some(left) = room.checked_sub(name.len() + 2) else {
            shown.push("$truncated", "...");
            break;
        };
        *room = left;
        shown.push(name, if is_secret(name) { "xxx".into() } else { shortened(value, room) });
    }
    shown.finish()
}

fn shortened(value: ValueRef, room: &mut usize) -> Value {
    match value {
        ValueRef::Document(document) => fields(document, room).into(),
        ValueRef::Array(items) => {
            Value::Array(fields(items.as_document(), room).iter().map(|(_, item)| item).collect())
        }
        _ if value.size() > *room => "...".into(),
        _ => {
            *room -= value.size();
            value.to_value()
        }
    }
}
