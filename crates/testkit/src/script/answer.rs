//! Turns a reply into the lines of a script, without what differs from run to run.

use std::collections::BTreeMap;

use pulkdb_value::{Document, Value, doc, time};

use super::step::{Form, Step};
use crate::{check_reply, format};

pub type Variables = BTreeMap<String, Value>;

/// Fields that tell of the server rather than of the command.
const ENVELOPE: &[&str] = &["ok", "$clusterTime", "operationTime", "electionId", "opTime", "topologyVersion"];

/// `documents` are those of the cursor, and `reply` is the last one received.
pub fn write(step: &Step, documents: Vec<Document>, reply: &Document, variables: &mut Variables) -> String {
    let mut shown = |document: Document| trim(step, document.into(), variables);
    let mut body = if step.kept.is_empty() { reply.without(ENVELOPE) } else { reply.clone() };
    let mut lines: Vec<_> = documents.into_iter().map(&mut shown).map(|value| line(step, value)).collect();
    if step.unordered {
        lines.sort();
    }

    if !reply.get("ok").is_truthy()
        && let Err(error) = check_reply(reply.clone())
    {
        // How many documents arrive before an error is an accident of batching.
        let mut text = error_line(step, &error);
        let details = match step.code_only {
            true => doc! { "errorLabels": reply.get("errorLabels") }.into(),
            false if step.kept.is_empty() => shown(error.details().without(ENVELOPE)),
            false => shown(body),
        };
        if details != doc! {}.into() {
            text += &format!("= {}\n", format(details));
        }
        return text;
    }
    if let Value::Document(cursor) = reply.get("cursor") {
        if cursor.get("id").is_truthy() {
            variables.insert("cursor".into(), cursor.get("id"));
            body = body.with("cursor", cursor.with("id", "<cursor>"));
        }
        if !step.leaves_cursor_open {
            // `bulkWrite` has its counts beside the cursor.
            let counts = reply.without(ENVELOPE).without(&["cursor"]);
            lines.extend((!counts.is_empty()).then(|| line(step, trim(step, counts.into(), variables))));
            return if lines.is_empty() { "= (none)\n".into() } else { lines.concat() };
        }
    }
    match step.form {
        Form::Insert if check_reply(reply.clone()).is_ok() => String::new(),
        Form::Apply(_) => line(step, trim(step, reply.get("value"), variables)),
        _ if body.is_empty() => "= ok\n".into(),
        _ => line(step, trim(step, body.into(), variables)),
    }
}

fn line(step: &Step, value: Value) -> String {
    match (&step.form, &value) {
        (Form::Eval, Value::Document(wrapper)) => format!("= {}\n", format(wrapper.get("value"))),
        _ => format!("= {}\n", format(value)),
    }
}

fn error_line(step: &Step, error: &pulkdb_value::Error) -> String {
    let message = match step.form {
        _ if step.code_only => "",
        Form::Eval | Form::Apply(_) => error.message().rsplit(" :: caused by :: ").next().unwrap_or_default(),
        _ => error.message(),
    };
    let escape = |character: char| match character.is_control() {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    let line =
        format!("! {} {}", error.code().0, mask_uuids(message).chars().map(escape).collect::<String>());
    format!("{}\n", line.trim_end())
}

/// Applies the step's directives to one document of its answer.
fn trim(step: &Step, mut value: Value, variables: &mut Variables) -> Value {
    // The paths of `eval` start inside its wrapper.
    let root: &[&str] = if step.form == Form::Eval { &["value"] } else { &[] };
    let split = |path| root.iter().copied().chain(str::split(path, '.')).collect::<Vec<_>>();
    for (name, path) in &step.saved {
        value = edit(value, &split(path), &mut |saved| {
            variables.insert(name.clone(), saved);
            format!("<{name}>").into()
        });
    }
    if !step.kept.is_empty() {
        value = keep(value, &step.kept.iter().map(|path| split(path)).collect::<Vec<_>>());
    }
    for path in &step.dropped {
        value = edit(value, &split(path), &mut |_| Value::Missing);
    }
    for path in &step.masked {
        value = edit(value, &split(path), &mut |masked| mask(&masked));
    }
    value = steady(step, "", value);
    for path in &step.unordered_paths {
        value = edit(value, &split(path), &mut sort);
    }
    value
}

fn mask(value: &Value) -> Value {
    format!("<{}>", value.kind().name()).into()
}

/// Takes out what varies wherever it stands. `name` is that of the field holding `value`.
fn steady(step: &Step, name: &str, value: Value) -> Value {
    const HOUR: u64 = 3_600_000;
    match value {
        Value::ObjectId(id) if id.date().abs_diff(time::now()) < HOUR => mask(&value),
        Value::Double(n) if let Some(digits) = step.digits => {
            Value::Double(format!("{n:.*e}", digits.saturating_sub(1)).parse().unwrap_or(n))
        }
        Value::String(_) if name == "errmsg" && step.code_only => Value::Missing,
        Value::String(message) if name == "errmsg" => mask_uuids(&message).into(),
        _ => map_children(value, |name, child| steady(step, name.unwrap_or_default(), child)),
    }
}

fn mask_uuids(message: &str) -> String {
    let is_uuid = |word: &&str| word.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let words = message.split(|character: char| !character.is_ascii_hexdigit() && character != '-');
    words.filter(is_uuid).fold(message.to_owned(), |message, uuid| message.replace(uuid, "<uuid>"))
}

fn sort(value: Value) -> Value {
    match value {
        Value::Array(array) => {
            let mut elements = array.to_vec();
            elements.sort_by_cached_key(|element| format(element));
            Value::Array(elements.into_iter().collect())
        }
        Value::Document(document) => {
            let mut fields: Vec<_> = document.iter().collect();
            fields.sort_by_key(|(name, _)| *name);
            Value::Document(fields.into_iter().collect())
        }
        other => other,
    }
}

/// Replaces the values at a path.
fn edit(value: Value, path: &[&str], change: &mut dyn FnMut(Value) -> Value) -> Value {
    if path.is_empty() {
        return change(value);
    }
    map_children(value, |name, child| match follow(path, name) {
        Some(rest) => edit(child, rest, change),
        None => child,
    })
}

/// Leaves only the values at these paths.
fn keep(value: Value, paths: &[Vec<&str>]) -> Value {
    if paths.iter().any(Vec::is_empty) {
        return value;
    }
    map_children(value, |name, child| {
        let rests: Vec<_> = paths.iter().filter_map(|path| follow(path, name)).map(<[_]>::to_vec).collect();
        if rests.is_empty() { Value::Missing } else { keep(child, &rests) }
    })
}

/// What is left of a path inside a child. An array's elements have no name, and use up none of it.
fn follow<'a, 'b>(path: &'a [&'b str], name: Option<&str>) -> Option<&'a [&'b str]> {
    let Some(name) = name else { return Some(path) };
    path.split_first().filter(|(first, _)| **first == name || **first == "*").map(|(_, rest)| rest)
}

fn map_children(value: Value, mut map: impl FnMut(Option<&str>, Value) -> Value) -> Value {
    match value {
        Value::Document(document) => {
            Value::Document(document.iter().map(|(name, child)| (name, map(Some(name), child))).collect())
        }
        Value::Array(array) => Value::Array(array.iter().map(|child| map(None, child)).collect()),
        other => other,
    }
}
