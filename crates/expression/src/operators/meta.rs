//! `$meta`: what a query knows about a row besides its document.

use pulkdb_value::{Meta, Result, Value, bail};

use crate::call::Args;
use crate::operator::{Operands, Operator};
use crate::parse::Parser;

pub(super) static OPERATORS: &[Operator] = &[Operator::custom("$meta", parse, meta).unfolded()];

#[derive(Debug)]
pub(crate) struct MetaField {
    pub name: &'static str,
    /// `None` for the record id, and for what only Atlas Search provides.
    pub kind: Option<Meta>,
    /// What the error calls it, if asking for it in vain is an error.
    pub required: Option<&'static str>,
    pub sortable: bool,
}

const fn field(
    name: &'static str,
    kind: Option<Meta>,
    required: Option<&'static str>,
    sortable: bool,
) -> MetaField {
    MetaField { name, kind, required, sortable }
}

static FIELDS: &[MetaField] = &[
    field("textScore", Some(Meta::TextScore), Some("text score"), true),
    field("score", Some(Meta::Score), Some("score"), true),
    field("scoreDetails", Some(Meta::ScoreDetails), Some("scoreDetails"), false),
    field("geoNearDistance", Some(Meta::GeoNearDistance), Some("$geoNear distance"), true),
    field("geoNearPoint", Some(Meta::GeoNearPoint), Some("$geoNear point"), false),
    field("indexKey", Some(Meta::IndexKey), None, false),
    field("sortKey", Some(Meta::SortKey), None, false),
    field("randVal", Some(Meta::RandVal), None, true),
    field("recordId", None, None, false),
    field("searchScore", None, Some("$search score"), true),
    field("vectorSearchScore", None, Some("$vectorSearch score"), true),
    field("searchRootDocumentId", None, Some("$search root document id"), false),
    field("searchHighlights", None, None, false),
    field("searchScoreDetails", None, None, false),
    field("searchSequenceToken", None, None, false),
];

impl MetaField {
    pub fn find(name: &str) -> Option<&'static Self> {
        FIELDS.iter().find(|field| field.name == name)
    }
}

fn parse(_: &Parser, _: &str, argument: &Value) -> Result<Operands> {
    let Some(name) = argument.as_str() else { bail!(17307, "$meta only supports string arguments") };
    let Some(field) = MetaField::find(name) else { bail!(17308, "Unsupported $meta field: {name}") };
    Ok(Operands::default().with_prepared(field))
}

fn meta(args: &Args) -> Result<Value> {
    let row = args.row();
    Ok(match args.prepared::<&MetaField>() {
        Some(MetaField { kind: Some(kind), .. }) => row.meta(*kind),
        Some(MetaField { name: "recordId", .. }) if row.record != 0 => Value::Long(row.record as i64),
        _ => Value::Missing,
    })
}
