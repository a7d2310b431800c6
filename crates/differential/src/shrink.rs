//! Makes a failing case as small as it can be while it fails in the same way.

use pulkdb_testkit::Result;
use pulkdb_value::{Array, Document, Path, Value};

use crate::case::Case;

/// Fields without which the answer, or the order of its rows, would be left open.
const NEEDED: [&str; 6] = ["_id", "sort", "$sort", "sortBy", "cursor", "name"];

pub fn shrink(mut case: Case, mut fails: impl FnMut(&Case) -> Result<bool>) -> Result<Case> {
    // After a success the search goes on from the same place, and it ends after a whole fruitless lap.
    let (mut next, mut fruitless) = (0, 0);
    let mut candidates = smaller_cases(&case);
    while fruitless < candidates.len() {
        next %= candidates.len();
        if fails(&candidates[next])? {
            case = candidates.swap_remove(next);
            (candidates, fruitless) = (smaller_cases(&case), 0);
        } else {
            (next, fruitless) = (next + 1, fruitless + 1);
        }
    }
    Ok(case)
}

/// The boldest and cheapest steps come first.
fn smaller_cases(case: &Case) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |change: &dyn Fn(&mut Case)| {
        let mut smaller = case.clone();
        change(&mut smaller);
        cases.push(smaller);
    };
    let collection = &case.collection;
    for at in 0..collection.indexes.len() {
        add(&|case| _ = case.collection.indexes.remove(at));
    }
    for at in 0..collection.documents.len() {
        add(&|case| _ = case.collection.documents.remove(at));
    }
    for command in
        smaller_documents(&case.command).into_iter().filter(|it| it.names().next() == Some(case.name()))
    {
        add(&|case| case.command = command.clone());
    }
    for (at, document) in collection.documents.iter().enumerate() {
        for smaller in smaller_documents(document) {
            add(&|case| case.collection.documents[at] = smaller.clone());
        }
    }
    for options in smaller_documents(&collection.options) {
        add(&|case| case.collection.options = options.clone());
    }
    cases
}

fn smaller_documents(document: &Document) -> Vec<Document> {
    let removable = document.iter().filter(|(name, _)| !NEEDED.contains(name));
    let without = removable.clone().map(|(name, _)| document.without(&[name]));
    let simpler = removable
        .flat_map(|(name, value)| smaller_values(&value).into_iter().map(|it| document.with(name, it)));
    without.chain(simpler).collect()
}

/// A value's own parts, then the value with a part left out or made smaller.
fn smaller_values(value: &Value) -> Vec<Value> {
    match value {
        Value::Document(fields) if fields.contains("_id") => {
            smaller_documents(fields).into_iter().map(Value::from).collect()
        }
        Value::Document(fields) => {
            let parts =
                fields.iter().flat_map(|(_, part)| part.as_array().map_or(vec![part.clone()], Array::to_vec));
            parts.chain(smaller_documents(fields).into_iter().map(Value::from)).collect()
        }
        Value::Array(array) => {
            let items = array.to_vec();
            let replaced = |at: usize, with: Option<Value>| -> Value {
                items[..at].iter().chain(&with).chain(&items[at + 1..]).collect::<Array>().into()
            };
            let is_needed = |at: &usize| fixes_order(&items[*at]);
            let mut smaller = items.clone();
            smaller.extend((0..items.len()).filter(|at| !is_needed(at)).map(|at| replaced(at, None)));
            for at in (0..items.len()).filter(|at| !is_needed(at)) {
                smaller.extend(smaller_values(&items[at]).into_iter().map(|item| replaced(at, Some(item))));
            }
            smaller
        }
        _ => Vec::new(),
    }
}

/// Whether a stage sorts, or makes the `_id` that a later one breaks ties by.
fn fixes_order(stage: &Value) -> bool {
    stage.as_document().is_some_and(|stage| {
        stage.contains("$sort") || !Path::new("$set._id").get(stage.as_ref()).is_missing()
    })
}

#[cfg(test)]
mod tests {
    use pulkdb_testkit::{format, parse};

    use super::*;
    use crate::case::Collection;

    #[test]
    fn only_what_the_failure_needs_is_left() {
        let documents = vec![parse("{_id: 0, a: 1}"), parse("{_id: 1, a: [2, {b: NaN}], c: 3}")];
        let collection =
            Collection { documents, indexes: vec![parse("{key: {a: 1}}")], ..Collection::default() };
        let command = parse("{find: 'c', filter: {$or: [{c: 1}, {a: {$size: 2}}]}, limit: 5}");
        let fails = |case: &Case| {
            let is_filter = case
                .command
                .get("filter")
                .as_document()
                .is_some_and(|filter| filter.contains("a") || filter.contains("$or"));
            Ok(is_filter && format(&case.command).contains("$size") && case.to_string().contains("NaN"))
        };
        let small = shrink(Case::new(collection, &command), fails).unwrap();
        assert_eq!(small.to_string(), "insert c {_id: 1, a: NaN}\n{find: 'c', filter: {a: {$size: 2}}}");
    }
}
