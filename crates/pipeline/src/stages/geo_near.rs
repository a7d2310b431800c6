//! `$geoNear`: a scan in order of distance, and a stage that writes the distance into each document.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression, parse_field_path};
use pulkdb_query::{Features, Filter};
use pulkdb_search::geo::NearQuery;
use pulkdb_value::{
    Code, Document, MAX_DEPTH, MAX_STORED_DEPTH, Meta, Path, Result, Value, bail, doc, ensure, error,
};

use crate::Trait::{NotInFacet, Selects};
use crate::edit::set_path;
use crate::{Cursor, NearRequest, Operation, ParseContext, Run, Stage, StageKind, cursors};

pub(super) static STAGES: &[StageKind] = &[StageKind::new("$geoNear", parse, &[NotInFacet, Selects])];

const OPTIONS: [&str; 10] = [
    "near",
    "distanceField",
    "includeLocs",
    "distanceMultiplier",
    "minDistance",
    "maxDistance",
    "query",
    "spherical",
    "key",
    "uniqueDocs",
];

/// The search, which the scan takes over.
pub(crate) struct GeoNear {
    argument: Document,
    pub filter: Filter,
    /// `None` while it depends on a variable of an enclosing `$lookup`.
    pub request: Option<NearRequest>,
    needs: Dependencies,
}

/// What is done to each row.
struct Annotate {
    distance_field: Option<Path>,
    location_field: Option<Path>,
    multiplier: Option<f64>,
}

fn parse(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Value::Document(options) = argument else {
        bail!(10065, "invalid parameter: expected an object ($geoNear)")
    };
    check_names(options)?;
    let mut operands = Operands { options, context, needs: Dependencies::default() };
    let near = operands.constant("near", 5860402, "$geoNear requires a constant near argument")?;
    ensure!(
        matches!(near, None | Some(Value::Document(_) | Value::Array(_))),
        5860401,
        "$geoNear requires near argument to be a GeoJSON object or a legacy point(array)"
    );
    let distance_field = output_path(options.get("distanceField"), 16606, "the 'distanceField'")?;
    let (max, min) = (operands.distance("maxDistance", 7555702)?, operands.distance("minDistance", 7555701)?);
    let multiplier = match options.get("distanceMultiplier") {
        Value::Missing => None,
        value => {
            ensure!(value.is_number(), Code::TypeMismatch, "distanceMultiplier must be a number");
            Some(nonnegative("distanceMultiplier", &value)?)
        }
    };
    let filter = match options.get("query") {
        Value::Missing => Filter::default(),
        Value::Document(query) => Filter::parse(&query, &context.environment, Features::VALIDATOR)?,
        _ => bail!(Code::TypeMismatch, "query must be an object"),
    };
    let location_field = output_path(options.get("includeLocs"), 16607, "'includeLocs'")?;
    let key = key_path(options.get("key"))?;

    let operator = if options.get_ref("spherical").is_truthy() { "$nearSphere" } else { "$near" };
    let query =
        near.map(|near| NearQuery::parse(&doc! { operator: near, "$maxDistance": max, "$minDistance": min }));
    let request = query.transpose()?.filter(|_| operands.needs.variables.is_empty());
    let request = request.map(|query| NearRequest { key, query: Arc::new(query) });
    let mut needs = operands.needs;
    filter.dependencies(&mut needs);
    Ok(vec![
        Stage::new("$geoNear", GeoNear { argument: options.clone(), filter, request, needs }),
        Stage::new("$geoNear", Annotate { distance_field, location_field, multiplier }),
    ])
}

fn check_names(options: &Document) -> Result<()> {
    for (name, code) in [("limit", 50858), ("num", 50857)] {
        ensure!(
            !options.contains(name),
            code,
            "$geoNear no longer supports the '{name}' parameter. Use a $limit stage instead."
        );
    }
    ensure!(!options.contains("start"), 50856, "$geoNear no longer supports the 'start' argument.");
    ensure!(
        !options.contains("collation"),
        40227,
        "$geoNear does not accept the 'collation' parameter. Instead, specify a collation for the entire aggregation command."
    );
    ensure!(options.contains("near"), 5860400, "$geoNear requires a 'near' argument");
    match options.names().find(|name| !OPTIONS.contains(name)) {
        Some(name) => bail!(Code::BadValue, "Unknown argument to $geoNear: {name}"),
        None => Ok(()),
    }
}

/// The options that are expressions.
struct Operands<'a> {
    options: &'a Document,
    context: &'a ParseContext,
    needs: Dependencies,
}

impl Operands<'_> {
    /// `None` if the option is absent, or waits for a variable.
    fn constant(&mut self, name: &str, code: i32, complaint: &str) -> Result<Option<Value>> {
        if !self.options.contains(name) {
            return Ok(None);
        }
        let expression = Expression::parse(&self.options.get(name), &self.context.environment)?;
        expression.check_folding()?;
        if let Some(constant) = expression.as_constant() {
            return Ok(Some(constant.clone()));
        }
        expression.dependencies(&mut self.needs);
        let waits = !self.needs.variables.is_empty() && !self.needs.reads_document() && !self.needs.random;
        ensure!(waits, code, "{complaint}");
        Ok(None)
    }

    fn distance(&mut self, name: &str, code: i32) -> Result<Option<f64>> {
        let complaint = format!("$geoNear requires ${name} to evaluate to a constant number");
        let Some(value) = self.constant(name, code, &complaint)? else { return Ok(None) };
        ensure!(value.is_number(), Code::TypeMismatch, "$geoNear requires ${name} to evaluate to a number");
        nonnegative(name, &value).map(Some)
    }
}

fn nonnegative(name: &str, value: &Value) -> Result<f64> {
    value
        .as_f64()
        .filter(|&number| number >= 0.0)
        .ok_or_else(|| error!(Code::BadValue, "{name} must be nonnegative"))
}

fn output_path(value: Value, code: i32, option: &str) -> Result<Option<Path>> {
    match value {
        Value::Missing => Ok(None),
        Value::String(path) => parse_field_path(&path).map(Some),
        _ => bail!(code, "$geoNear requires that {option} option is a String"),
    }
}

fn key_path(value: Value) -> Result<Option<Path>> {
    let path = match value {
        Value::Missing => return Ok(None),
        Value::String(path) => path,
        _ => bail!(
            Code::TypeMismatch,
            "$geoNear parameter 'key' must be of type string but found type: {}",
            value.kind()
        ),
    };
    ensure!(!path.is_empty(), Code::BadValue, "$geoNear parameter 'key' cannot be the empty string");
    let path = parse_field_path(&path)?;
    ensure!(path.depth() <= MAX_STORED_DEPTH, 5729100, "FieldPath is too long");
    Ok(Some(path))
}

impl Operation for GeoNear {
    /// Reached only if the scan could not take the search over.
    fn open(self: Arc<Self>, _: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Err(misplaced())
    }

    fn explain(&self) -> Value {
        self.argument.clone().into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        needs.whole_document = true;
        needs.random |= self.needs.random;
        needs.variables.extend(&self.needs.variables);
        Some(())
    }

    fn update_meta(&self, available: &mut Vec<Meta>) {
        available.extend([Meta::GeoNearDistance, Meta::GeoNearPoint]);
    }
}

pub(super) fn misplaced() -> pulkdb_value::Error {
    error!(
        40603,
        "$geoNear was not the first stage in the pipeline after optimization. Is optimization disabled or inhibited?"
    )
}

impl Operation for Annotate {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(cursors::map(input, move |mut row, _| {
            if let Some((multiplier, distance)) =
                self.multiplier.zip(row.meta(Meta::GeoNearDistance).as_f64())
            {
                row.set_meta(Meta::GeoNearDistance, (distance * multiplier).into());
            }
            for (path, kind) in
                [(&self.distance_field, Meta::GeoNearDistance), (&self.location_field, Meta::GeoNearPoint)]
            {
                if let Some(path) = path {
                    ensure!(path.depth() < MAX_DEPTH, 5984700, "Field path exceeds path length limit");
                    row.document = set_path(&row.document, path, row.meta(kind));
                }
            }
            Ok(Some(row))
        }))
    }

    fn explain(&self) -> Value {
        let (distance, location) = (self.distance_field.as_ref(), self.location_field.as_ref());
        doc! {
            "distanceField": distance.map(Path::as_str),
            "includeLocs": location.map(Path::as_str),
            "distanceMultiplier": self.multiplier,
        }
        .into()
    }

    fn dependencies(&self, _: &mut Dependencies) -> Option<()> {
        Some(())
    }

    fn is_one_to_one(&self) -> bool {
        true
    }
}
