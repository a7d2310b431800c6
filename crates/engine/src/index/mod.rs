//! Indexes: what a specification means, and how entries are laid out.
//!
//! An entry's key is the encoded key fields, followed by the record id unless the index is unique.
//! A unique index holds the record id in the value, so two writers of one key conflict. When a
//! field's type cannot be told from its key, the value ends with each field's BSON type.

mod build;
mod change;
mod entries;
mod geo;
mod hashed;
mod keys;
mod kind;
mod listing;
mod partial;
mod spec;
mod text;
mod wildcard;

use pulkdb_query::Filter;
use pulkdb_storage::Space;
use pulkdb_value::{
    Array, Code, Collation, Context, Document, Error, Namespace, Path, Result, Str, Value, arguments, doc,
    error,
};

pub(crate) use build::drop_orphans;
pub use build::{Created, create_indexes, rebuild_indexes};
pub(crate) use entries::Entries;
pub(crate) use geo::{decode_point, for_each_location, off_grid};
pub(crate) use hashed::hash;
pub use kind::{Kind, Role};
pub use spec::{id_index_spec, is_index_option};
pub(crate) use wildcard::{Marker, Wildcard};

use crate::collection::collation_of;
use crate::records::record_id;

#[derive(Clone)]
pub struct Index {
    /// As messages show it. See also [`Index::listed`].
    pub spec: Document,
    pub name: Str,
    pub pattern: Document,
    pub kind: Kind,
    pub fields: Vec<Field>,
    pub unique: bool,
    pub sparse: bool,
    pub hidden: bool,
    /// Refuses new duplicates, though old ones may remain.
    pub prepares_unique: bool,
    /// A time series' index on time, which clients neither see nor drop.
    pub internal: bool,
    pub partial: Option<Filter>,
    pub collation: Option<Collation>,
    pub space: Space,
    /// False while it is being built: writers keep it up, and readers leave it alone.
    pub ready: bool,
}

#[derive(Clone)]
pub struct Field {
    pub path: Path,
    pub descending: bool,
    pub role: Role,
    /// Where along the path some document has held an array.
    pub arrays: ArrayDepths,
}

/// A set of path lengths, as bits: bit 0 is the first part. Lengths past 64 share the last bit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ArrayDepths(u64);

impl ArrayDepths {
    pub(crate) fn insert(&mut self, depth: usize) {
        self.0 |= 1 << (depth - 1).min(63);
    }

    pub fn contains(self, depth: usize) -> bool {
        self.0 >> (depth - 1).min(63) & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

arguments! {
    struct Stored { spec: Document, space: u64, ready: bool, arrays: Vec<i64> }
}

impl Index {
    /// Compiles a specification that has been through [`spec::normalize`].
    pub fn new(spec: Document, space: Space, ready: bool) -> Result<Self> {
        let pattern = spec.get("key").into_document().unwrap_or_default();
        let field = |(name, direction): (&str, Value)| Field {
            path: Path::new(name),
            descending: direction.as_f64().is_some_and(|direction| direction < 0.0),
            role: Role::Value,
            arrays: ArrayDepths::default(),
        };
        let mut fields = pattern.iter().map(field).collect();
        let name = Str::from(spec.get_ref("name").as_str().unwrap_or_default());
        let collation = collation_of(&spec)?;
        Ok(Self {
            kind: Kind::of(&spec, &pattern, &mut fields)?,
            fields,
            unique: name == "_id_" || spec.get_ref("unique").is_truthy(),
            sparse: spec.get_ref("sparse").is_truthy(),
            hidden: spec.get_ref("hidden").is_truthy(),
            prepares_unique: spec.get_ref("prepareUnique").is_truthy(),
            internal: spec.contains("internal"),
            partial: partial::filter_of(&spec, collation.as_ref())?,
            spec,
            name,
            pattern,
            collation,
            space,
            ready,
        })
    }

    pub(crate) fn decode(stored: &Document) -> Result<Self> {
        let Stored { spec, space, ready, arrays } = arguments::parse(stored, "catalog.indexes")?;
        let mut index = Self::new(spec, space, ready)?;
        index
            .fields
            .iter_mut()
            .zip(arrays)
            .for_each(|(field, depths)| field.arrays = ArrayDepths(depths as u64));
        Ok(index)
    }

    pub(crate) fn encode(&self) -> Document {
        let arrays: Array = self.fields.iter().map(|field| field.arrays.0 as i64).collect();
        doc! { "spec": self.spec, "space": self.space as i64, "ready": self.ready, "arrays": arrays }
    }

    pub fn is_id(&self) -> bool {
        self.name == "_id_" || self.is_clustered()
    }

    /// Whether this is the `_id` index of a clustered collection.
    pub fn is_clustered(&self) -> bool {
        self.unique && self.spec.contains("clustered")
    }

    pub fn is_multikey(&self) -> bool {
        self.fields.iter().any(|field| !field.arrays.is_empty())
    }

    /// This index knowing of more arrays, or `None` if it knows of them all.
    pub(crate) fn with_arrays(&self, arrays: &[ArrayDepths]) -> Option<Self> {
        self.fields.iter().zip(arrays).any(|(field, seen)| seen.0 & !field.arrays.0 != 0).then(|| {
            let mut index = self.clone();
            index.fields.iter_mut().zip(arrays).for_each(|(field, seen)| field.arrays.0 |= seen.0);
            index
        })
    }

    /// Whether two versions of a document surely have the same entries.
    pub(crate) fn is_unaffected(&self, old: &Document, new: &Document) -> bool {
        let same = |field: &Field| old.get_ref(field.path.part(0)) == new.get_ref(field.path.part(0));
        self.partial.is_none() && self.fields.iter().all(same) && !self.kind.differs_elsewhere(old, new)
    }

    /// Splits an entry into its key fields, its record id and its fields' types.
    pub(crate) fn split<'a>(&self, key: &'a [u8], value: &'a [u8]) -> (&'a [u8], u64, &'a [u8]) {
        match self.unique {
            true => (key, record_id(value), &value[8..]),
            false => (&key[..key.len() - 8], record_id(&key[key.len() - 8..]), value),
        }
    }

    /// The values in `document` that gave the entry with these key fields, named as in the pattern.
    pub(crate) fn find_key(&self, document: &Document, fields: &[u8]) -> Result<Document> {
        let mut found = Document::new();
        let outcome = self.visit_keys(
            document,
            &mut vec![ArrayDepths::default(); self.fields.len()],
            &mut |values, _| {
                let mut encoded = Vec::new();
                self.encode_fields(values, &mut encoded);
                if encoded == fields {
                    let values = values.iter().map(|value| value.to_value().or_null());
                    found = self.pattern.names().zip(values).collect();
                }
                Context::check_current()
            },
        );
        match outcome {
            Err(fault) if fault.is_interruption() => Err(fault),
            _ => Ok(found),
        }
    }

    /// Calls `emit` for each entry of the document, and notes in `arrays` where each field met arrays.
    fn visit_keys(&self, document: &Document, arrays: &mut [ArrayDepths], emit: kind::Emit) -> Result<()> {
        match &self.kind {
            Kind::Ordered => keys::visit(&self.fields, document, arrays, &mut |values| {
                let is_left_out = self.sparse && values.iter().all(|value| value.is_missing());
                if is_left_out { Ok(()) } else { emit(values, None) }
            }),
            Kind::Hashed => hashed::visit(self, document, emit),
            Kind::Geo { version } => geo::visit(self, *version, document, arrays, emit),
            Kind::Text(fields) => text::visit(self, fields, document, arrays, emit),
            Kind::Wildcard(wildcard) => wildcard.visit(self, document, arrays, emit),
        }
    }

    /// The place of a text index's term, or of a wildcard index's path.
    pub(crate) fn derived_field(&self) -> usize {
        self.fields.iter().take_while(|field| !matches!(field.role, Role::Derived)).count()
    }

    pub(crate) fn encode_fields(&self, values: &[pulkdb_value::ValueRef], out: &mut Vec<u8>) {
        for (field, &value) in self.fields.iter().zip(values) {
            field.encode(value, self.collation.as_ref(), out);
        }
    }

    pub(crate) fn duplicate_key(&self, namespace: &Namespace, document: &Document, fields: &[u8]) -> Error {
        let values = match self.find_key(document, fields) {
            Ok(values) => values,
            Err(interruption) => return interruption,
        };
        let plain = doc! { "keyPattern": self.pattern, "keyValue": values };
        let (shown, details) = match &self.collation {
            _ if self.is_clustered() => return clustered_duplicate(namespace, &values, &plain),
            None => (format!("dup key: {values}"), plain),
            Some(collation) => {
                let collated = |wrap: fn(String) -> String| -> Document {
                    let key = |value: Value| {
                        value.as_str().map_or(value.clone(), |text| wrap(collation.shown_key(text)).into())
                    };
                    values.iter().map(|(name, value)| (name, key(value))).collect()
                };
                let encoded: Array = values.iter().map(|(_, value)| value.as_str().is_some()).collect();
                let options = collation.to_document();
                let details = doc! {
                    "keyPattern": self.pattern,
                    "keyValue": collated(|key| key),
                    "hexEncoded": encoded.iter().any(|flag| flag.is_truthy()).then_some(&encoded),
                    "collation": options,
                };
                (
                    format!(
                        "collation: {options} dup key: {}",
                        collated(|key| format!("CollationKey(0x{key})"))
                    ),
                    details,
                )
            }
        };
        error!(
            Code::DuplicateKey,
            "E11000 duplicate key error collection: {namespace} index: {} {shown}", self.name
        )
        .with_details(details)
    }
}

/// mongod reads the duplicate back from a record id, which has lost its type, and fails on all but whole numbers.
fn clustered_duplicate(namespace: &Namespace, values: &Document, details: &Document) -> Error {
    match values.get_ref("_id").as_f64() {
        Some(id) if id.is_nan() => error!(50819, "KeyString format error: Invalid type bits for numeric NaN"),
        Some(id) if id.abs() > i64::MAX as f64 => {
            error!(50826, "KeyString format error: Unexpected type of large number.")
        }
        Some(id) if id.fract() != 0.0 => error!(50810, "KeyString format error: Expected type Decimal."),
        _ => error!(
            Code::DuplicateKey,
            "E11000 duplicate key error collection: {namespace} dup key: {values} found value: {{}}"
        )
        .with_details(details.with("foundValue", doc! {})),
    }
}
