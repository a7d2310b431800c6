//! `$score`, and the ways of bringing scores to a common scale.

use std::sync::Arc;

use pulkdb_expression::{Dependencies, Expression};
use pulkdb_value::arguments::{self, Field, FromArgument};
use pulkdb_value::{Code, Meta, Reservation, Result, Row, Str, Value, array, bail, doc, ensure};

use super::expect_spec;
use crate::row_store::RowStore;
use crate::{Cursor, Memory, Operation, ParseContext, Run, Stage, StageKind, Trait, cursors};

pub(super) static STAGES: &[StageKind] =
    &[StageKind::new("$score", parse, &[Trait::Selects, Trait::NotStrict])];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Normalization {
    None,
    Sigmoid,
    MinMaxScaler,
}

impl FromArgument for Normalization {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        let name = Str::from_argument(value, field)?;
        let known =
            [Self::None, Self::Sigmoid, Self::MinMaxScaler].into_iter().find(|known| name == known.name());
        known.ok_or_else(|| arguments::bad_enumeration(field, name))
    }
}

impl Normalization {
    pub fn name(self) -> &'static str {
        ["none", "sigmoid", "minMaxScaler"][self as usize]
    }

    /// The function that scales each of `scores`.
    pub fn over(self, scores: &mut dyn Iterator<Item = f64>) -> impl Fn(f64) -> f64 + Send + use<> {
        let (least, greatest) = scores
            .fold((f64::INFINITY, f64::NEG_INFINITY), |(least, greatest), score| {
                (score.min(least), score.max(greatest))
            });
        move |score| match self {
            Self::None => score,
            Self::Sigmoid => 1.0 / (1.0 + (-score).exp()),
            Self::MinMaxScaler if least == greatest => 0.0,
            Self::MinMaxScaler => (score - least) / (greatest - least),
        }
    }
}

pulkdb_value::arguments! {
    struct Options { score: Value, normalization: Normalization = Normalization::None, weight: f64 = 1.0, score_details: bool = false }
}

struct Score {
    score: Expression,
    options: Options,
    memory: Memory,
}

fn parse(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let options: Options = arguments::parse(expect_spec("The $score", argument)?, "$score")?;
    let weight = options.weight;
    ensure!(weight >= 0.0, Code::BadValue, "BSON field 'weight' value must be >= 0, actual value '{weight}'");
    ensure!(weight <= 1.0, Code::BadValue, "BSON field 'weight' value must be <= 1, actual value '{weight}'");
    Stage::only(
        "$score",
        Score {
            score: Expression::parse(&options.score, &context.environment)?,
            options,
            memory: context.memory,
        },
    )
}

/// The number that a score must be.
pub(super) fn expect_score(value: Value) -> Result<f64> {
    match value.as_f64() {
        Some(score) => Ok(score),
        None => bail!(Code::TypeMismatch, "Meta field 'score' requires numeric type, found {}", value.kind()),
    }
}

/// An expression as score details quote it.
pub(super) fn quote(expression: &Value) -> String {
    doc! { "string": expression }.to_string().replace('"', "'")
}

impl Score {
    fn finish(&self, mut row: Row, raw: f64, scaled: f64) -> Row {
        let score = scaled * self.options.weight;
        row.set_meta(Meta::Score, score.into());
        if self.options.score_details {
            let details = doc! {
                "value": score,
                "description": "the score calculated from multiplying a weight in the range [0,1] with either a normalized or nonnormalized value:",
                "rawScore": raw,
                "normalization": self.options.normalization.name(),
                "weight": self.options.weight,
                "expression": quote(&self.options.score),
                "details": array![],
            };
            row.set_meta(Meta::ScoreDetails, details.into());
        }
        row
    }
}

impl Operation for Score {
    fn open(self: Arc<Self>, mut input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        Ok(cursors::deferred(move |run| {
            let (mut rows, mut raw) = (RowStore::new(self.memory, run), Vec::new());
            let mut reservation = Reservation::default();
            cursors::for_each(&mut *input, run, |row| {
                raw.push(expect_score(self.score.evaluate(&row, run.cx)?)?);
                reservation.set(raw.capacity() * size_of::<f64>())?;
                rows.push(row, run)
            })?;
            rows.flush()?;
            let scale = self.options.normalization.over(&mut raw.iter().copied());
            let mut raw = raw.into_iter().enumerate();
            Ok(cursors::produce(move |_| {
                let _held = &reservation;
                raw.next().map(|(at, raw)| Ok(self.finish(rows.get(at)?, raw, scale(raw)))).transpose()
            }))
        }))
    }

    fn explain(&self) -> Value {
        doc! { "score": self.score.to_value(), "normalization": self.options.normalization.name(), "weight": self.options.weight }.into()
    }

    fn dependencies(&self, needs: &mut Dependencies) -> Option<()> {
        self.score.dependencies(needs);
        Some(())
    }

    fn update_meta(&self, available: &mut Vec<Meta>) {
        available.push(Meta::Score);
        available.extend(self.options.score_details.then_some(Meta::ScoreDetails));
    }
}
