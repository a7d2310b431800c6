//! About how much memory a command takes once its queries are parsed and planned.

use pulkdb_value::{Charge, Document, ValueRef};
use pulkdb_wire::Sequence;

/// Measured on filters, `$in` lists, schemas, projections, expressions and updates of a million parts.
const BYTES_PER_PART: usize = 256;

pub(super) fn weight(body: &Document, sequences: &[Sequence]) -> usize {
    let statements = sequences.iter().filter(|it| it.name != "documents").flat_map(|it| &it.documents);
    let large = statements.chain([body]).filter(|statement| statement.size() >= Charge::LARGE);
    // Statements run one at a time.
    large.map(|statement| parts(ValueRef::Document(statement.as_ref()))).max().unwrap_or(0) * BYTES_PER_PART
}

/// The parts of a command or statement, less those of the data that it only stores.
fn parts(statement: ValueRef) -> usize {
    let field = |(name, value): (&str, ValueRef)| match (name, value) {
        ("documents" | "document", _) => 0,
        ("updates" | "deletes" | "ops", ValueRef::Array(list)) => list.iter().map(parts).max().unwrap_or(0),
        ("explain", _) => parts(value),
        ("u" | "update" | "updateMods", ValueRef::Document(change)) => {
            let operators = change.iter().filter(|(name, _)| name.starts_with('$'));
            operators.filter_map(|(_, fields)| fields.as_document()).map(|it| it.iter().count()).sum()
        }
        _ => nested(value),
    };
    statement.as_document().map_or(0, |fields| fields.iter().map(field).sum())
}

fn nested(value: ValueRef) -> usize {
    1 + match value {
        ValueRef::Document(fields) => fields.iter().map(|(_, value)| nested(value)).sum(),
        ValueRef::Array(items) => items.iter().map(nested).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use pulkdb_value::{Array, array, doc};

    use super::*;

    #[test]
    fn queries_count_and_data_does_not() {
        let list = doc! { "a": Array::from_iter(0..10_000) };
        let thousands = |command: Document| weight(&command, &[]) / BYTES_PER_PART / 1000;
        let update = |q: &Document, u: Document| doc! { "q": q, "u": u };
        assert_eq!(thousands(doc! { "find": "c", "filter": list, "projection": list }), 20);
        assert_eq!(thousands(doc! { "insert": "c", "documents": array![list] }), 0);
        assert_eq!(thousands(doc! { "updates": array![update(&doc! {}, doc! { "$set": list })] }), 0);
        assert_eq!(thousands(doc! { "updates": Array::from_iter(vec![update(&list, list.clone()); 3]) }), 10);
    }
}
