//! The stage table. Each file holds a family of stages and their rows.

use pulkdb_expression::Dependencies;
use pulkdb_value::{Code, Meta, Result, bail, ensure};

use crate::pipeline::Written;
use crate::{Pipeline, Stage, StageKind};

mod geo_near;
mod group;
mod reshape;
mod select;
mod unwind;

pub(crate) use geo_near::GeoNear;
pub(crate) use group::Group;
pub(crate) use reshape::Reshape;
pub(crate) use select::{Limit, Match, Skip, SortStage};
pub(crate) use unwind::Unwind;

static FAMILIES: &[&[StageKind]] =
    &[select::STAGES, reshape::STAGES, unwind::STAGES, group::STAGES, geo_near::STAGES];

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
        "$rankFusion" | "$scoreFusion" => {
            bail!(
                10170100,
                "$rankFusion/$scoreFusion can only be the first stage of an aggregation pipeline."
            )
        }
        "$geoNear" if !earlier.iter().flat_map(|it| &it.stages).all(is_empty_match) => {
            return Err(geo_near::misplaced());
        }
        _ => {}
    }
    let searches = written.stages.iter().filter_map(Stage::get).any(Match::searches_text);
    ensure!(!searches, 17313, "$match with $text is only allowed as the first pipeline stage");
    Ok(())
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

/// Refuses a stage that reads metadata which no earlier stage provides.
pub(crate) fn check_meta(_stage: &Stage, needs: &Dependencies, available: &[Meta]) -> Result<()> {
    needs.check_meta(available)
}
