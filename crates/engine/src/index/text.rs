//! Text indexes. In the stored key pattern, `_fts` (the term) and `_ftsx` (its score) stand for all the
//! text fields, which are listed under `weights`.

use std::collections::BTreeMap;
use std::sync::Arc;

use pulkdb_search::text::{Language, TextFields};
use pulkdb_value::{Code, Document, DocumentBuilder, Result, ValueRef, bail, ensure, error};
use smallvec::SmallVec;

use super::kind::{Emit, scalar_at};
use super::{ArrayDepths, Field, Index, Kind, Role};

const CODE: Code = Code::CannotCreateIndex;
const EVERY_FIELD: &str = "$**";
const TERM: &str = "_fts";
const SCORE: &str = "_ftsx";

pub(super) fn complete(spec: &Document, pattern: &Document) -> Result<Document> {
    let mut weights = BTreeMap::new();
    let pattern = rewrite_pattern(pattern, &mut weights)?;
    match spec.get_ref("weights") {
        ValueRef::Missing => {}
        ValueRef::String(b"$**") => _ = weights.insert(EVERY_FIELD, 1),
        ValueRef::Document(given) => {
            for (path, weight) in given.iter() {
                let weight = weight
                    .as_f64()
                    .ok_or_else(|| error!(CODE, "weight for text index needs numeric type"))?;
                weights.insert(path, weight as i32);
            }
        }
        _ => bail!(CODE, "text index option 'weights' must be an object"),
    }
    ensure!(!weights.is_empty(), CODE, "text index option 'weights' must specify fields or the wildcard");
    weights.iter().try_for_each(|(path, weight)| check_weight(path, *weight))?;

    let language = spec.get_ref("default_language").as_str().unwrap_or("english");
    ensure!(Language::named(language).is_some(), CODE, "default_language is not valid");
    let field = spec.get_ref("language_override").as_str().unwrap_or("language");
    ensure!(
        !field.is_empty() && !field.starts_with('$') && !field.contains('.'),
        CODE,
        "language_override is not valid"
    );
    let version = spec.get_ref("textIndexVersion").as_f64().map_or(3, |version| version as i32);
    ensure!((1..=3).contains(&version), CODE, "bad textIndexVersion: {version}");
    Ok(spec
        .with("key", pattern)
        .with("weights", weights.into_iter().collect::<Document>())
        .with("default_language", language)
        .with("language_override", field)
        .with("textIndexVersion", version))
}

/// Moves the text fields from the pattern to `weights`.
fn rewrite_pattern<'a>(pattern: &'a Document, weights: &mut BTreeMap<&'a str, i32>) -> Result<Document> {
    let mut rewritten = DocumentBuilder::new();
    let (mut has_text, mut has_suffix) = (false, false);
    let mut fields = pattern.as_ref().iter();
    while let Some((path, value)) = fields.next() {
        ensure!(path != SCORE, CODE, "text index with reserved fields _fts/_ftsx not allowed");
        if value.is_number() {
            let direction = value.as_clamped_i64();
            ensure!(
                matches!(direction, Some(1 | -1)),
                CODE,
                "expected value 1 or -1 for non-text key in compound index"
            );
            has_suffix = has_text;
            rewritten.push(path, value);
            continue;
        }
        ensure!(!has_suffix, CODE, "'text' fields in index must all be adjacent");
        if path == TERM {
            let Some((next, direction)) = fields.next() else { bail!(CODE, "expected _ftsx after _fts") };
            ensure!(next == SCORE && direction.as_exact_i64() == Some(1), CODE, "expecting _ftsx:1");
        } else {
            weights.insert(path, 1);
        }
        if !std::mem::replace(&mut has_text, true) {
            rewritten.push(TERM, "text").push(SCORE, 1);
        }
    }
    Ok(rewritten.finish())
}

fn check_weight(path: &str, weight: i32) -> Result<()> {
    ensure!(
        (1..100_000).contains(&weight),
        CODE,
        "text index weight must be in the exclusive interval (0,100000) but found: {weight}"
    );
    ensure!(!path.is_empty(), CODE, "weight cannot be on an empty field");
    for part in path.split('.').filter(|_| path != EVERY_FIELD) {
        ensure!(!part.is_empty(), CODE, "weight cannot have empty path component");
        ensure!(!part.starts_with('$'), CODE, "weight cannot have path component with $ prefix");
    }
    Ok(())
}

pub(super) fn compile(spec: &Document, fields: &mut [Field]) -> Result<Kind> {
    for field in fields.iter_mut().filter(|field| matches!(field.path.as_str(), TERM | SCORE)) {
        field.role = Role::Derived;
    }
    let weights = spec.get("weights").into_document().unwrap_or_default();
    let named = weights.iter().filter(|(path, _)| *path != EVERY_FIELD);
    let language = spec.get_ref("default_language").as_str().and_then(Language::named);
    Ok(Kind::Text(Arc::new(TextFields {
        weights: named.filter_map(|(path, weight)| Some((path.to_owned(), weight.as_f64()?))).collect(),
        wildcard: weights.contains(EVERY_FIELD),
        default_language: language.ok_or_else(|| error!(CODE, "default_language is not valid"))?,
        language_override: spec.get_ref("language_override").as_str().unwrap_or_default().to_owned(),
    })))
}

pub(super) fn visit(
    index: &Index,
    text: &TextFields,
    document: &Document,
    arrays: &mut [ArrayDepths],
    emit: Emit,
) -> Result<()> {
    let value_of = |field: &Field| match field.role {
        Role::Derived => Ok(ValueRef::Missing),
        _ => scalar_at(document.as_ref(), &field.path).map_err(|_| {
            let path = &field.path;
            error!(
                Code::CannotBuildIndexKeys,
                "Field '{path}' of text index contains an array in document: {document}"
            )
        }),
    };
    let others = index.fields.iter().map(value_of).collect::<Result<Vec<_>>>()?;
    let (scores, at) = (text.scores(document.as_ref())?, index.derived_field());
    if scores.len() > 1 {
        arrays[at].insert(1);
    }
    let mut values = SmallVec::<ValueRef, 4>::from(&others[..]);
    for (term, score) in &scores {
        (values[at], values[at + 1]) = (ValueRef::String(term.as_bytes()), ValueRef::Double(*score));
        emit(&values, None)?;
    }
    Ok(())
}
