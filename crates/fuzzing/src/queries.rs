//! Filters and updates, run on the `documents` of their input with no server around them.

use pulkdb_expression::{Dependencies, Environment};
use pulkdb_query::{Features, Filter, Projection, Update, Validator, describe_difference};
use pulkdb_value::{Collation, Context, Document, Row};

use crate::{PATIENCE, assert_valid, documents, parse};

struct Query {
    input: Document,
    environment: Environment,
    filter: Filter,
}

impl Query {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let input = parse(bytes)?;
        let collation =
            input.get("collation").into_document().and_then(|spec| Collation::parse(&spec).ok()?);
        let environment = Environment::default().with_collation(collation);
        let filter = Filter::parse(&part(&input, "filter"), &environment, Features::ALL).ok()?;
        Some(Self { input, environment, filter })
    }
}

fn limited() -> Context {
    let mut cx = Context::default();
    cx.set_deadline(Some(cx.started() + PATIENCE));
    cx
}

fn part(input: &Document, name: &str) -> Document {
    input.get(name).into_document().unwrap_or_default()
}

/// `{filter, projection, collation, documents}`. The filter also serves as a validator.
pub fn filter(bytes: &[u8]) -> bool {
    let cx = limited();
    let _current = cx.enter();
    let Some(Query { input, environment, filter }) = Query::parse(bytes) else { return false };
    assert_valid(&filter.to_document());
    filter.dependencies(&mut Dependencies::default());
    let validator = Validator::parse(&part(&input, "filter"), &environment);
    let projection = Projection::for_find(&part(&input, "projection"), &part(&input, "filter"), &environment);
    for document in documents(&input, "documents") {
        if let Ok(Err(refusal)) = validator.as_ref().map(|validator| validator.check(&document, &cx)) {
            assert!(!refusal.message().is_empty());
        }
        if let (Ok(true), Ok(projection)) = (filter.matches(&document, &cx), &projection) {
            projection.apply(&Row::from(document), &cx).iter().for_each(assert_valid);
        }
    }
    true
}

/// `{update, filter, arrayFilters, collation, documents}`.
pub fn update(bytes: &[u8]) -> bool {
    let cx = limited();
    let _current = cx.enter();
    let Some(Query { input, environment, filter }) = Query::parse(bytes) else { return false };
    let array_filters = documents(&input, "arrayFilters");
    let Ok(update) = Update::parse(&part(&input, "update"), &array_filters, &environment) else {
        return false;
    };
    update.upsert(&filter, &cx).iter().for_each(assert_valid);
    for document in documents(&input, "documents") {
        if let Ok(Some(updated)) = update.apply(&document, &filter, &cx) {
            assert_valid(&updated.document);
            updated.description().iter().for_each(assert_valid);
            _ = describe_difference(&document, &updated.document);
        }
    }
    true
}
