//! The stage table. Each file holds a family of stages and their rows.

use pulkdb_value::{Code, Document, Result, Value, ensure, error};

use crate::pipeline::Written;
use crate::{Pipeline, Stage, StageKind};

mod attach;
mod bucket;
mod combine;
mod densify;
mod fusion;
mod geo_near;
mod granularity;
mod graph_lookup;
mod group;
mod lookup;
mod output;
mod redact;
mod reshape;
mod score;
mod select;
mod unwind;
mod window;

pub(crate) use attach::Attach;
pub(crate) use combine::UnionWith;
pub(crate) use fusion::is_fusion;
pub(crate) use geo_near::GeoNear;
pub(crate) use group::Group;
pub use output::{Merge, Output, OutputMode, WhenMatched, WhenNotMatched};
pub(crate) use reshape::Reshape;
pub(crate) use select::{Limit, Match, Sample, Skip, SortStage};
pub(crate) use unwind::Unwind;
pub use window::window_function_names;

static FAMILIES: &[&[StageKind]] = &[
    select::STAGES,
    reshape::STAGES,
    group::STAGES,
    unwind::STAGES,
    lookup::STAGES,
    combine::STAGES,
    bucket::STAGES,
    window::STAGES,
    graph_lookup::STAGES,
    redact::STAGES,
    densify::STAGES,
    output::STAGES,
    geo_near::STAGES,
    score::STAGES,
    fusion::STAGES,
];

pub(crate) fn kinds() -> impl Iterator<Item = &'static StageKind> {
    FAMILIES.iter().copied().flatten()
}

/// Every stage that this crate implements, in no order.
pub fn stage_names() -> impl Iterator<Item = &'static str> {
    kinds().map(|kind| kind.name)
}

/// The complaints that some stages have, in place of the usual one, about not being first.
pub(crate) fn check_not_first(written: &Written, earlier: &[Written]) -> Result<()> {
    let is_empty_match = |stage: &Stage| stage.get().is_some_and(|Match(filter)| filter.matches_everything());
    match written.kind.name {
        name if is_fusion(name) => return Err(fusion::misplaced()),
        "$geoNear" if !earlier.iter().flat_map(|it| &it.stages).all(is_empty_match) => {
            return Err(geo_near::misplaced());
        }
        _ => {}
    }
    written.stages.iter().filter_map(Stage::get).try_for_each(Match::refuse_text)
}

pub(crate) fn check_first(pipeline: &Pipeline) -> Result<()> {
    ensure!(
        pipeline.context.is_collectionless()
            || pipeline.kinds().next().is_none_or(|kind| kind.name != "$documents"),
        Code::InvalidNamespace,
        "'$documents' can only be run with database or cluster-level aggregation {{aggregate: 1}}"
    );
    Ok(())
}

/// The object that a stage's argument must be. `subject` is how mongod starts its complaint.
fn expect_spec<'a>(subject: &str, argument: &'a Value) -> Result<&'a Document> {
    let found = argument.kind();
    argument.as_document().ok_or_else(|| {
        error!(Code::FailedToParse, "{subject} stage specification must be an object, found {found}")
    })
}

/// [`expect_spec`] in the words of the joins.
fn expect_options<'a>(stage: &str, argument: &'a Value) -> Result<&'a Document> {
    let found = argument.kind();
    argument.as_document().ok_or_else(|| {
        error!(Code::FailedToParse, "the {stage} stage specification must be an object, but found {found}")
    })
}
