//! An index specification as `listIndexes` shows it: in a fixed order and with fixed types, whatever was sent.

use pulkdb_value::{Document, Value};

use super::{Index, kind};
use crate::Collection;

type Convert = fn(Value) -> Value;

const SAME: Convert = |value| value;
const FLAG: Convert = |value| value.is_truthy().into();
const INTEGER: Convert = |value| value.as_clamped_i64().map_or(value, Value::integer);
const DOUBLE: Convert = |value| value.as_f64().into();

/// Each option, and the only type of index that shows it.
const SHOWN: &[(&str, Convert, Option<&str>)] = &[
    ("v", INTEGER, None),
    ("key", SAME, None),
    ("name", SAME, None),
    ("background", FLAG, None),
    ("unique", FLAG, None),
    ("hidden", FLAG, None),
    ("partialFilterExpression", SAME, None),
    ("sparse", FLAG, None),
    ("expireAfterSeconds", INTEGER, None),
    ("storageEngine", SAME, None),
    ("weights", SAME, None),
    ("default_language", SAME, None),
    ("language_override", SAME, None),
    ("textIndexVersion", INTEGER, Some("text")),
    ("2dsphereIndexVersion", INTEGER, Some("2dsphere")),
    ("bits", INTEGER, Some("2d")),
    ("min", DOUBLE, Some("2d")),
    ("max", DOUBLE, Some("2d")),
    ("bucketSize", DOUBLE, None),
    ("collation", SAME, None),
    ("wildcardProjection", SAME, None),
    ("coarsestIndexedLevel", INTEGER, Some("2dsphere")),
    ("finestIndexedLevel", INTEGER, Some("2dsphere")),
    ("clustered", FLAG, None),
    ("prepareUnique", FLAG, None),
];

impl Index {
    pub fn listed(&self, collection: &Collection) -> Document {
        let spec = match self.is_clustered() {
            true => self.spec.with("expireAfterSeconds", collection.options.get("expireAfterSeconds")),
            false => self.spec.clone(),
        };
        let plugin = kind::plugin(&self.pattern);
        let shown =
            SHOWN.iter().filter(|(name, _, only)| spec.contains(name) && (only.is_none() || *only == plugin));
        shown.map(|(name, convert, _)| (*name, convert(spec.get(name)))).collect()
    }
}
