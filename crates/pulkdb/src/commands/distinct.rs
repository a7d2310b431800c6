//! `distinct`.

use foldhash::HashMap;
use pulkdb_engine::{Find, Settings, Wanted};
use pulkdb_pipeline::{Cursor, Run, cursors, in_parts};
use pulkdb_value::{
    Array, Collation, Document, MAX_DOCUMENT_SIZE, Path, Reservation, Result, Str, Value, ValueRef,
    arguments, doc, ensure, key, sort, table_bytes,
};

use crate::auth::Action;
use crate::dispatch::{Command, Operation, check_hint};

pub const COMMANDS: &[Command] = &[Command::new("distinct", distinct)
    .parsed_as("distinctCommandRequest")
    .needs(&[Action::Find])
    .reads()
    .in_transactions()
    .explainable()];

fn distinct(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct Distinct { key: Str, query: Document = Document::new(), collation: Option<Document>, hint: Option<Value> }
    }
    let namespace = op.namespace()?;
    let Distinct { key, query, collation, hint } = op.arguments()?;
    ensure!(!key.contains('\0'), 31032, "Key field cannot contain an embedded null byte");
    let (path, txn) = (Path::new(&key), op.access.read()?);
    let base = op.environment(&txn).without_clock();
    let settings = Settings { base: &base, collation: collation.as_ref(), variables: None };
    let find =
        Find { hint: check_hint(hint)?, ..Find::new(&namespace, settings, query, Wanted::Distinct(&path)) };
    if let Some(verbosity) = op.explain {
        return find.explain(&txn, verbosity, &op.cx);
    }
    let collation = settings.environment(txn.collection(&namespace)?.as_deref(), &op.cx)?.collation;
    let values =
        gather(find.open(&txn, &op.cx)?, Run { cx: &op.cx, source: &txn }, &path, collation.as_ref())
            .map_err(|fault| {
                fault
                    .context(format_args!("Executor error during distinct command on namespace: {namespace}"))
            })?;
    let time = op.access.snapshot.as_ref().map(|snapshot| Value::Timestamp(snapshot.position().0));
    // mongod answers for a view by way of an aggregation, and then `ok` is an integer.
    if txn.collection(&namespace)?.is_some_and(|collection| collection.view_definition().is_some()) {
        op.trailer = op.trailer.with("ok", 1);
    }
    Ok(doc! { "values": values, "atClusterTime": time })
}

/// The first value met of each key.
#[derive(Default)]
struct Seen {
    values: HashMap<Vec<u8>, Value>,
    size: usize,
    reservation: Reservation,
}

impl Seen {
    fn add(&mut self, key: &[u8], value: ValueRef) {
        if !self.values.contains_key(key) {
            self.size += value.size() + 8;
            self.values.insert(key.to_vec(), value.to_value());
        }
    }

    fn check_size(&mut self) -> Result<()> {
        ensure!(self.size <= MAX_DOCUMENT_SIZE, 17217, "distinct too big, 16mb cap");
        self.reservation.set(table_bytes(&self.values) + 2 * self.size)
    }
}

/// The distinct values, in order.
fn gather(rows: Box<dyn Cursor>, run: Run, path: &Path, collation: Option<&Collation>) -> Result<Array> {
    let parts = in_parts(rows, run, |rows, _| {
        let (mut seen, mut encoded) = (Seen::default(), Vec::new());
        cursors::for_each(rows, run, |row| {
            visit_values(ValueRef::Document(row.document.as_ref()), path, 0, &mut |value| {
                encoded.clear();
                key::encode(value, collation, &mut encoded);
                seen.add(&encoded, value);
                run.cx.check()
            })?;
            seen.check_size()
        })?;
        Ok(seen)
    })?;
    let mut parts = parts.into_iter();
    let mut seen = parts.next().unwrap_or_default();
    parts.flat_map(|later| later.values).for_each(|(key, value)| seen.add(&key, value.as_ref()));
    seen.check_size()?;
    let mut values = Vec::from_iter(seen.values);
    let bytes = values.iter().map(|(key, _)| key.len()).sum();
    sort::by_distinct_keys(&mut values, bytes, |a, b| a.0.cmp(&b.0))?;
    Ok(values.into_iter().map(|(_, value)| value).collect())
}

/// The values that the path reaches from its part `depth` on. An array at its end gives its elements.
fn visit_values(
    value: ValueRef,
    path: &Path,
    depth: usize,
    visit: &mut dyn FnMut(ValueRef) -> Result<()>,
) -> Result<()> {
    let part = (depth < path.depth()).then(|| path.part(depth));
    match (value, part) {
        (ValueRef::Missing, _) => Ok(()),
        (ValueRef::Array(array), None) => array.iter().try_for_each(visit),
        (_, None) => visit(value),
        (ValueRef::Document(fields), Some(part)) => visit_values(fields.get(part), path, depth + 1, visit),
        (ValueRef::Array(array), Some(part)) => match Path::position(part) {
            Some(position) => visit_values(array.get(position), path, depth + 1, visit),
            None => array
                .iter()
                .filter(|item| item.as_document().is_some())
                .try_for_each(|item| visit_values(item, path, depth, visit)),
        },
        _ => Ok(()),
    }
}
