//! The `hint`, `min` and `max` that override the planner.

use std::sync::Arc;

use pulkdb_storage::Direction;
use pulkdb_value::{Code, Document, Result, Value, bail, compare_documents, ensure, error};

use super::index_plan::KeySpan;
use crate::{Collection, Index};

pub enum Hint {
    Natural(Direction),
    Index(Arc<Index>),
}

impl Hint {
    /// `None` for an empty hint.
    pub fn resolve(hint: &Value, collection: &Collection) -> Result<Option<Self>> {
        let mut visible = collection.ready_indexes().filter(|index| !index.hidden && !index.internal);
        let index = match hint {
            Value::String(name) => visible.find(|index| index.name == *name),
            Value::Document(pattern) if pattern.is_empty() => return Ok(None),
            Value::Document(pattern) if pattern.contains("$natural") => {
                return Ok(Some(Self::Natural(natural(pattern, "hint")?)));
            }
            Value::Document(pattern) => {
                let mut same = visible.filter(|index| {
                    compare_documents(index.pattern.as_ref(), pattern.as_ref(), None).is_eq()
                });
                let first = same.next();
                if let Some((first, second)) = first.zip(same.next()) {
                    bail!(
                        Code::IndexNotFound,
                        "Hint matched multiple indexes, must hint by index name. Matched: {} and {}",
                        first.spec,
                        second.spec
                    );
                }
                first
            }
            _ => bail!(Code::FailedToParse, "Hint must be a string or an object"),
        };
        let unknown = || error!(Code::BadValue, "hint provided does not correspond to an existing index");
        Ok(Some(Self::Index(index.ok_or_else(unknown)?.clone())))
    }
}

/// The direction of `{$natural: ±1}`.
pub fn natural(pattern: &Document, role: &str) -> Result<Direction> {
    match pattern.get_ref("$natural").as_exact_i64().filter(|_| pattern.len() == 1) {
        Some(1) => Ok(Direction::Forward),
        Some(-1) => Ok(Direction::Backward),
        _ => bail!(Code::BadValue, "$natural {role} cannot be set to a value other than -1 or 1."),
    }
}

/// The entries from `min` up to `max`. An empty document leaves its end open.
pub fn span(index: &Index, min: &Document, max: &Document) -> Result<KeySpan> {
    let encode = |bound: &Document| {
        ensure!(
            bound.is_empty() || bound.names().eq(index.pattern.names()),
            51174,
            "The index chosen is not compatible with min/max"
        );
        let mut bytes = Vec::new();
        for ((_, value), field) in bound.iter().zip(&index.fields) {
            field.encode(value.as_ref(), index.collation.as_ref(), &mut bytes);
        }
        Ok(bytes)
    };
    let (start, end) = (encode(min)?, if max.is_empty() { vec![0xFF] } else { encode(max)? });
    ensure!(
        start < end,
        51175,
        "The value provided for min() does not come before the value provided for max() in the hinted index"
    );
    Ok((start, end))
}
