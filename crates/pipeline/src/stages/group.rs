//! `$group`, and the stages that are shorthand for one.

use std::sync::Arc;

use pulkdb_expression::{AccumulatorSpec, Dependencies, Expression, check_nesting, use_slot_based_habits};
use pulkdb_value::{
    Collation, Context, Document, DocumentBuilder, Meta, Path, Result, Row, ToValueRef, Value, ValueRef,
    bail, doc, ensure, key,
};
use smallvec::SmallVec;

use crate::groups::{self, Outputs};
use crate::{Cursor, Memory, Operation, ParseContext, Run, Stage, StageKind, cursors};

pub(super) static STAGES: &[StageKind] = &[
    StageKind::new("$group", group, &[]),
    StageKind::new("$count", count, &[]),
    StageKind::new("$sortByCount", sort_by_count, &[]),
];

#[derive(Clone)]
pub(crate) struct Group {
    /// The parts of the `_id`: the fields of an object, or else the whole of it.
    parts: Vec<Expression>,
    names: Option<Vec<Box<str>>>,
    pub is_constant: bool,
    pub outputs: Outputs,
    pub collation: Option<Collation>,
    pub memory: Memory,
}

fn group(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(spec) = argument.as_document() else {
        bail!(15947, "a group's fields must be specified in an object")
    };
    let (mut id, mut outputs) = (None, Outputs::default());
    for (name, value) in spec.iter() {
        if name == "_id" {
            ensure!(id.is_none(), 15948, "a group's _id may only be specified once");
            id = Some(parse_id(&value, context)?);
        } else {
            outputs.push(name, &value, &context.environment)?;
        }
    }
    let Some(id) = id else { bail!(15955, "a group specification must include an _id") };
    Ok(vec![Group::stage(id, outputs, context)])
}

fn parse_id(id: &Value, context: &ParseContext) -> Result<Expression> {
    if let Some(fields) = id.as_document().filter(|_| !is_operator(id)) {
        ensure!(
            !fields.iter().any(|(_, value)| value.is_number() || value.as_bool().is_some()),
            17390,
            "$group does not support inclusion-style expressions"
        );
    }
    Expression::parse(id, &context.environment)
}

/// Whether a value is an object such as `{$add: ...}`.
pub(super) fn is_operator(value: &Value) -> bool {
    value.as_document().and_then(|fields| fields.names().next()).is_some_and(|name| name.starts_with('$'))
}

pub(super) fn is_path_or_operator(value: &Value) -> bool {
    is_operator(value) || value.as_str().is_some_and(|text| text.starts_with('$'))
}

fn count(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(name) = argument.as_str() else { bail!(40156, "the count field must be a non-empty string") };
    ensure!(!name.is_empty(), 40157, "the count field must be a non-empty string");
    ensure!(!name.starts_with('$'), 40158, "the count field cannot be a $-prefixed path");
    ensure!(!name.contains('\0'), 40159, "the count field cannot contain a null byte");
    ensure!(!name.contains('.'), 40160, "the count field cannot contain '.'");
    ensure!(name != "_id", 9039800, "the count field cannot be '_id'");
    let counted = context.parse_stage("$group", doc! { "_id": Value::Null, name: doc! { "$sum": 1 } })?;
    Ok([counted, context.parse_stage("$project", doc! { "_id": 0, name: 1 })?].concat())
}

fn sort_by_count(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let code = match argument {
        Value::Document(_) => 40147,
        Value::String(_) => 40148,
        _ => bail!(40149, "the sortByCount field must be specified as a string or as an object"),
    };
    ensure!(
        is_path_or_operator(argument),
        code,
        "the sortByCount field must be defined as a $-prefixed path or an expression inside an object"
    );
    let counted = context.parse_stage("$group", doc! { "_id": argument, "count": doc! { "$sum": 1 } })?;
    Ok([counted, context.parse_stage("$sort", doc! { "count": -1 })?].concat())
}

impl Group {
    fn stage(id: Expression, outputs: Outputs, context: &ParseContext) -> Stage {
        let collation = context.environment.collation.clone();
        let (names, parts) = id.as_object().map(|fields| fields.iter().cloned().unzip()).unzip();
        let (is_constant, memory) = (id.as_constant().is_some(), context.memory);
        Stage::new(
            "$group",
            Self { parts: parts.unwrap_or(vec![id]), names, is_constant, outputs, collation, memory },
        )
    }

    /// The group with the habits of mongod's slot-based engine, if that can run it.
    pub fn slot_based(&self) -> Result<Option<Self>> {
        let mut group = self.clone();
        Ok(use_slot_based_habits(&mut group.parts, group.outputs.specs_mut())?.then_some(group))
    }

    /// The path that it groups by, if later rows of a group change nothing.
    pub fn first_of_each(&self) -> Option<&Path> {
        let [only] = &self.parts[..] else { return None };
        only.as_field_path().filter(|_| self.outputs.specs().all(|spec| spec.name() == "$first"))
    }

    fn id<T: ToValueRef>(&self, mut parts: impl Iterator<Item = T>) -> Value {
        match &self.names {
            Some(names) => names.iter().zip(parts).collect::<Document>().into(),
            None => parts.next().to_value_ref().to_value(),
        }
    }

    /// Writes the key of a row's `_id`. `then` is also given a way to build the `_id`, which few rows need.
    /// A lone part that is missing counts as null; one of several is left out.
    #[inline]
    pub fn with_key<T>(
        &self,
        row: &Row,
        cx: &Context,
        key: &mut Vec<u8>,
        then: impl FnOnce(&[u8], &dyn Fn() -> Value) -> Result<T>,
    ) -> Result<T> {
        key.clear();
        if let [only] = &self.parts[..] {
            let mut slot = Value::Missing;
            let value = only.evaluate_ref(row, cx, &mut slot)?;
            let value = if value.is_missing() { ValueRef::Null } else { value };
            key::encode(value, self.collation.as_ref(), key);
            return then(key, &|| self.id([value].into_iter()));
        }
        let mut slots: SmallVec<Value, 4> = SmallVec::from_elem(Value::Missing, self.parts.len());
        let mut values = SmallVec::<ValueRef, 4>::new();
        for (part, slot) in self.parts.iter().zip(&mut slots) {
            let value = part.evaluate_ref(row, cx, slot)?;
            check_nesting("$group", key.len(), value)?;
            key::encode(value, self.collation.as_ref(), key);
            values.push(value);
        }
        then(key, &|| self.id(values.iter()))
    }
}

impl Operation for Group {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(cursors::deferred(move |run| groups::group(self, input, run)))
    }

    fn explain(&self) -> Value {
        let mut shown = DocumentBuilder::new();
        shown
            .push("_id", self.id(self.parts.iter().map(Expression::to_value)))
            .append(&self.outputs.explain());
        shown.finish().into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.parts.iter().for_each(|part| part.dependencies(needs));
        self.outputs.dependencies(needs);
        Some(())
    }

    fn replaces_document(&self) -> bool {
        true
    }

    fn renamed_from(&self, path: &Path) -> Option<Path> {
        let place = match (&self.names, path.as_str().strip_prefix("_id")?) {
            (None, "") => 0,
            (Some(names), rest) => names.iter().position(|name| rest.strip_prefix('.') == Some(name))?,
            _ => return None,
        };
        self.parts[place].as_field_path().filter(|source| source.depth() == 1).cloned()
    }

    fn evaluated_once(&self) -> Vec<&Expression> {
        let takes_all = |spec: &&AccumulatorSpec| spec.name() != "$first" && spec.sort_by().is_none();
        self.parts
            .iter()
            .chain(self.outputs.specs().filter(takes_all).map(AccumulatorSpec::expression))
            .collect()
    }

    fn update_meta(&self, available: &mut Vec<Meta>) {
        available.clear();
    }
}
