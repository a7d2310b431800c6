//! Stages that pick and order rows without changing them.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression, SortPattern, SortSource};
use pulkdb_query::{Features, Filter, Node};
use pulkdb_value::{Meta, Path, Result, Row, Value, arguments, bail, doc, ensure, error};

use crate::Trait::{InChangeStream, Selects};
use crate::edit::Carried;
use crate::pipeline::Written;
use crate::{Cursor, Memory, Operation, ParseContext, Run, Sort, Stage, StageKind, cursors, sorter};

pub(super) static STAGES: &[StageKind] = &[
    StageKind::new("$match", parse_match, &[Selects, InChangeStream]),
    StageKind::new("$sort", parse_sort, &[Selects]),
    StageKind::new("$skip", parse_skip, &[Selects]),
    StageKind::new("$limit", parse_limit, &[Selects]),
    StageKind::new("$sample", parse_sample, &[Selects]),
];

pub(crate) struct Match(pub Filter);

fn parse_match(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(filter) = argument.as_document() else {
        bail!(15959, "the match filter must be an expression in an object")
    };
    let filter = Filter::parse(filter, &context.environment, Features::MATCH_STAGE);
    let filter = filter.map_err(|error| match context.environment.folding_error() {
        Some(_) => error.context("Failed to optimize pipeline"),
        None => error,
    })?;
    Ok(vec![Match::stage(filter)])
}

impl Match {
    pub fn stage(filter: Filter) -> Stage {
        Stage::new("$match", Self(filter))
    }

    /// Only the scan of a collection can answer `$text`.
    pub fn refuse_text(&self) -> Result<()> {
        ensure!(
            !self.searches_text(),
            17313,
            "$match with $text is only allowed as the first pipeline stage"
        );
        Ok(())
    }

    /// The stage as if the user had written it.
    pub fn written(filter: Filter) -> Written {
        Written { kind: &STAGES[0], argument: filter.to_document().into(), stages: vec![Self::stage(filter)] }
    }

    pub fn searches_text(&self) -> bool {
        self.0.root.any(&Node::is_text)
    }
}

impl Operation for Match {
    fn evaluated_once(&self) -> Vec<&Expression> {
        if let Node::Expr(expression) = &self.0.root { vec![expression] } else { Vec::new() }
    }

    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        self.refuse_text()?;
        Ok(cursors::map(input, move |row, run| Ok(self.0.matches_row(&row, run.cx)?.then_some(row))))
    }

    fn explain(&self) -> Value {
        self.0.to_document().into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.0.dependencies(needs);
        Some(())
    }

    fn update_meta(&self, available: &mut Vec<Meta>) {
        if self.searches_text() {
            available.extend([Meta::TextScore, Meta::Score]);
        }
    }
}

#[derive(Clone)]
pub(crate) struct SortStage {
    pub sort: Sort,
    carried: Carried,
    /// Whether a later stage reads `{$meta: "sortKey"}`.
    with_keys: bool,
}

fn parse_sort(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(pattern) = argument.as_document() else {
        bail!(15973, "the $sort key specification must be an object")
    };
    ensure!(!pattern.is_empty(), 15976, "$sort stage must have at least one sort key");
    Ok(vec![SortStage::stage(SortPattern::parse(pattern)?, context)])
}

impl SortStage {
    pub fn stage(pattern: SortPattern, context: &ParseContext) -> Stage {
        let collation = context.environment.collation.clone();
        let sort = Sort { pattern, collation, limit: None, memory: context.memory };
        Stage::new("$sort", Self { sort, carried: Carried::default(), with_keys: false })
    }

    pub fn tuned(&self, limit: Option<u64>, carried: Carried, with_keys: bool) -> Self {
        // A top-k sort drops most rows at once, so trimming them would be wasted.
        let carried = if limit.is_some() { Carried::default() } else { carried };
        Self { sort: Sort { limit, ..self.sort.clone() }, carried, with_keys }
    }

    /// Whether reading in the order of an index can take the place of this stage.
    pub fn suits_index(&self) -> bool {
        !self.with_keys
            && self
                .sort
                .pattern
                .keys
                .iter()
                .all(|key| key.path().is_some() || key.source == SortSource::Meta(Meta::TextScore))
    }
}

impl Operation for SortStage {
    fn open(self: Arc<Self>, mut input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        let (sort, with_keys) = (self.sort.clone(), self.with_keys);
        if self.carried.0.is_some() {
            input = cursors::map(input, move |row, _| {
                Ok(Some(Row { document: self.carried.trim(row.document), ..row }))
            });
        }
        let sorted = sort.clone().open(input);
        Ok(if with_keys { sort.add_sort_keys(sorted) } else { sorted })
    }

    fn explain(&self) -> Value {
        doc! { "sortKey": self.sort.pattern.to_document(), "limit": self.sort.limit.map(|limit| limit as i64) }.into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.sort.pattern.dependencies(needs);
        Some(())
    }

    fn commutes_with_filter(&self, _: &Path) -> bool {
        true
    }
}

pub(crate) struct Skip(pub u64);
pub(crate) struct Limit(pub u64);

fn row_count(name: &str, code: i32, argument: &Value) -> Result<u64> {
    let count = arguments::exact_integer(name, argument).and_then(|count| {
        u64::try_from(count)
            .map_err(|_| error!(code, "Expected a non-negative number in: {name}: {argument}"))
    });
    count.map_err(|fault| error!(code, "invalid argument to {name} stage: {fault}"))
}

fn parse_skip(argument: &Value, _: &ParseContext) -> Result<Vec<Stage>> {
    Stage::only("$skip", Skip(row_count("$skip", 5107200, argument)?))
}

fn parse_limit(argument: &Value, _: &ParseContext) -> Result<Vec<Stage>> {
    let limit = row_count("$limit", 5107201, argument)?;
    ensure!(limit > 0, 15958, "the limit must be positive");
    Stage::only("$limit", Limit(limit))
}

macro_rules! counting_stage {
    ($($stage:ty => $cursor:path,)*) => {$(
        impl Operation for $stage {
            fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
                Ok($cursor(input, self.0))
            }

            fn explain(&self) -> Value {
                Value::Long(self.0 as i64)
            }

            fn dependencies(&self, _: &mut Dependencies) -> Option<()> {
                Some(())
            }
        }
    )*};
}

counting_stage! { Skip => cursors::skip, Limit => cursors::limit, }

pub(crate) struct Sample {
    pub size: u64,
    memory: Memory,
}

fn parse_sample(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Some(options) = argument.as_document() else {
        bail!(28745, "the $sample stage specification must be an object")
    };
    let mut size = None;
    for (name, value) in options.iter() {
        ensure!(name == "size", 28748, "unrecognized option to $sample: {name}");
        ensure!(value.is_number(), 28746, "size argument to $sample must be a number");
        size = value.as_clamped_i64();
    }
    let Some(size) = size else { bail!(28749, "$sample stage must specify a size") };
    ensure!(size > 0, 28747, "size argument to $sample must be a positive integer");
    Stage::only("$sample", Sample { size: size as u64, memory: context.memory })
}

impl Operation for Sample {
    /// Takes the rows with the lowest random keys.
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        let encode = |_: &mut Row, key: &mut Vec<u8>| {
            key.extend_from_slice(&fastrand::u64(..).to_be_bytes());
            Ok(())
        };
        let size = Some(self.size);
        Ok(cursors::deferred(move |run| {
            Ok(sorter::sort(input, run, size, self.memory, encode)?.into_cursor(size))
        }))
    }

    fn explain(&self) -> Value {
        doc! { "size": self.size as i64 }.into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        needs.random = true;
        Some(())
    }
}
