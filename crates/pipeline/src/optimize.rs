//! Rewrites stages into cheaper ones that give the same rows, and gives the scan what it can use.
//!
//! 1. Conditions of a `$match` move ahead of the stages that do not affect them or only rename
//!    their field, and into both sides of a `$unionWith`.
//! 2. `$skip` and `$limit` move ahead of stages that turn one row into one, and a `$sort` before
//!    them keeps only the rows they let through.
//! 3. Stages that copy or hold rows learn which fields are read later, and carry only those.
//!    A `$lookup` and the `$unwind` of its output become one stage.
//! 4. A leading `$match`, `$sort` and `$limit` go to the scan, which may have an index for them.
//!    So does a `$group` that needs one row of each key, and a `$sample`.

use std::collections::BTreeSet;

use pulkdb_expression::{Dependencies, SortKey};
use pulkdb_query::{Filter, Node, Predicate};
use pulkdb_value::{Context, Meta, Path, Result};

use crate::edit::Carried;
use crate::stages::{
    Attach, GeoNear, Group, Limit, Match, Reshape, Sample, Skip, SortStage, UnionWith, Unwind,
};
use crate::{Cursor, Pipeline, Run, ScanRequest, Stage, cursors};

/// Past this, looking a name up costs more than copying its field.
const MAX_CARRIED_FIELDS: usize = 16;
/// Bounds the work of planning a huge filter.
const MAX_MOVED_CONDITIONS: usize = 64;

/// An optimized pipeline.
#[derive(Clone)]
pub struct Plan {
    /// `None` if the first stage makes its own rows.
    pub scan: Option<ScanRequest>,
    /// If the scan is asked for an order, the first stage is the `$sort` to fall back on.
    pub stages: Vec<Stage>,
}

impl Plan {
    /// Plans `stages` in the place of the pipeline's own.
    pub(crate) fn new(pipeline: &Pipeline, stages: Vec<Stage>) -> Result<Self> {
        let mut stages = optimize(stages);
        Context::with_current(Context::check_now)?;
        if pipeline.generates() {
            return Ok(Self { scan: None, stages });
        }
        imitate_slot_based_engine(&mut stages)?;
        let mut filter = match stages.first().and_then(Stage::get::<Match>) {
            Some(Match(filter)) if !filter_needs(filter).reads_any_meta() => Some(filter.clone()),
            _ => None,
        };
        stages.drain(..usize::from(filter.is_some()));
        let mut near = None;
        if let Some(search) =
            stages.first().and_then(Stage::get::<GeoNear>).filter(|search| search.request.is_some())
            && filter.as_ref().is_none_or(Filter::matches_everything)
        {
            (filter, near) = (Some(search.filter.clone()), search.request.clone());
            stages.remove(0);
        }
        let reads_meta = |stage: &Stage| stage.needs().is_none_or(|needs| needs.reads_any_meta());
        let sort = stages.first().and_then(Stage::get::<SortStage>).filter(|sort| sort.suits_index());
        let scan = ScanRequest {
            namespace: pipeline.namespace().clone(),
            filter: filter.unwrap_or_default(),
            sort: sort.map(|sort| sort.sort.pattern.clone()),
            fields: needed(&stages).0.map(|fields| fields.into_iter().collect()),
            hint: pipeline.hint.clone(),
            with_scores: near.is_some() || stages.iter().any(reads_meta),
            with_keys: stages.iter().filter_map(Stage::needs).any(|needs| needs.reads_meta(Meta::IndexKey)),
            first_of_each: first_of_each(&stages, sort),
            near,
            limit: sort.map_or_else(|| rows_wanted(&stages), |sort| sort.sort.limit),
            environment: pipeline.context.environment.clone(),
        };
        Ok(Self { scan: Some(scan), stages })
    }

    pub fn open(self, run: Run) -> Result<Box<dyn Cursor>> {
        let Some(request) = self.scan else { return chain(cursors::empty(), &self.stages, run) };
        if let Some(sample) = self.stages.first().and_then(Stage::get::<Sample>)
            && request.filter.matches_everything()
            && request.near.is_none()
            && request.hint.is_none()
            && let Some(rows) = run.source.sample(&request.namespace, sample.size, run.cx)?
        {
            return chain(cursors::rows(rows), &self.stages[1..], run);
        }
        let (ordered, has_scripts) = (request.sort.is_some(), request.environment.script_count() > 0);
        let scan = run.source.scan(request, run.cx)?;
        // A script can tell the order of its calls by its globals.
        let rows = if has_scripts { cursors::undivided(scan.cursor) } else { scan.cursor };
        chain(rows, &self.stages[usize::from(ordered && scan.sorted)..], run)
    }
}

/// The path of a leading `$group` that looks only at the first row of each group.
fn first_of_each(stages: &[Stage], sort: Option<&SortStage>) -> Option<Path> {
    let path = stages.get(usize::from(sort.is_some()))?.get::<Group>()?.first_of_each()?;
    sort.is_none_or(|sort| sort.sort.pattern.keys.first().and_then(SortKey::path) == Some(path))
        .then(|| path.clone())
}

/// Puts `stages` on top of `input`.
pub(crate) fn chain(input: Box<dyn Cursor>, stages: &[Stage], run: Run) -> Result<Box<dyn Cursor>> {
    stages.iter().try_fold(input, |input, stage| stage.operation.clone().open(input, run))
}

pub(crate) fn optimize(stages: Vec<Stage>) -> Vec<Stage> {
    let mut ordered = Vec::with_capacity(stages.len());
    for stage in stages {
        if let Some(Match(filter)) = stage.get() {
            place_filter(&mut ordered, filter.clone());
        } else if stage.get::<Limit>().is_some() || stage.get::<Skip>().is_some() {
            let passed = ordered.iter().rev().take_while(|earlier| earlier.operation.is_one_to_one()).count();
            ordered.insert(ordered.len() - passed, stage);
        } else if let Some((earlier, unwind)) = ordered.last_mut().zip(stage.get())
            && let Some(fused) = earlier.get::<Attach>().and_then(|attach| attach.absorb(unwind))
        {
            *earlier = Stage::new(earlier.name, fused);
        } else {
            ordered.push(stage);
        }
    }
    let mut later = Needed::default();
    for at in (0..ordered.len()).rev() {
        if let Some(tuned) = tune(&ordered[at], &ordered[at + 1..], &later) {
            ordered[at] = tuned;
        }
        later = later.before(&ordered[at]);
    }
    ordered
}

/// mongod runs the groups that read straight from a collection in an engine with errors of its own.
fn imitate_slot_based_engine(stages: &mut [Stage]) -> Result<()> {
    for stage in stages {
        if let Some(group) = stage.get::<Group>() {
            let Some(group) = group.slot_based()? else { break };
            *stage = Stage::new(stage.name, group);
        } else if !["$match", "$sort", "$skip", "$limit"].contains(&stage.name)
            && !matches!(stage.get(), Some(Reshape::Project(projection)) if projection.is_inclusion())
        {
            break;
        }
    }
    Ok(())
}

fn filter_needs(filter: &Filter) -> Dependencies {
    let mut needs = Dependencies::default();
    filter.dependencies(&mut needs);
    needs
}

/// Appends a filter to `stages`, with each of its conditions as early as it can be.
fn place_filter(stages: &mut Vec<Stage>, filter: Filter) {
    let mut passed = Vec::new();
    let mut moving = Some(filter);
    while let Some(filter) = moving.take() {
        let Some(earlier) = stages.pop() else {
            stages.push(Match::stage(filter));
            break;
        };
        if let Some(Match(other)) = earlier.get() {
            // A condition on metadata cannot share a filter with the search that provides it.
            if filter_needs(&filter).reads_any_meta() {
                stages.extend([earlier, Match::stage(filter)]);
            } else {
                moving = Some(other.clone().and(filter));
            }
            continue;
        }
        let (mut ahead, mut behind) = (Vec::new(), Vec::new());
        for (at, condition) in filter.root.conjuncts().iter().enumerate() {
            match (at < MAX_MOVED_CONDITIONS).then(|| move_ahead(condition, &earlier)).flatten() {
                Some(moved) => ahead.push(moved),
                None => behind.push(condition.clone()),
            }
        }
        let join = |nodes: Vec<Node>| {
            (!nodes.is_empty()).then(|| Filter::new(Node::And(nodes), filter.collation.clone()))
        };
        passed.extend(join(behind).map(Match::stage));
        moving = join(ahead);
        passed.push(match (earlier.get::<UnionWith>(), &moving) {
            (Some(union), Some(filter)) => Stage::new(earlier.name, union.filtered(filter.clone())),
            _ => earlier,
        });
    }
    stages.extend(passed.into_iter().rev());
}

/// The condition that does before `stage` what `condition` does after it. Nothing moves once the operation
/// is to stop.
fn move_ahead(condition: &Node, stage: &Stage) -> Option<Node> {
    Context::with_current(Context::check_now).ok()?;
    let mut needs = Dependencies::default();
    condition.dependencies(&mut needs);
    if needs.whole_document || needs.random || needs.reads_any_meta() || needs.fields.is_empty() {
        return None;
    } else if needs.fields.iter().all(|path| stage.operation.commutes_with_filter(path)) {
        return Some(condition.clone());
    }
    // These hold alike for missing and null and for all equal values, as a group's rows may differ.
    match condition {
        Node::Field(_, Predicate::In(set)) if !set.patterns().is_empty() => None,
        Node::Field(path, predicate @ (Predicate::Compare(..) | Predicate::In(_))) => {
            Some(Node::Field(stage.operation.renamed_from(path)?, predicate.clone()))
        }
        _ => None,
    }
}

/// How many rows the `$skip`s and `$limit`s at the start of `stages` read at most.
fn rows_wanted(stages: &[Stage]) -> Option<u64> {
    let mut skipped: u64 = 0;
    for stage in stages {
        if let Some(Limit(limit)) = stage.get() {
            return skipped.checked_add(*limit);
        }
        skipped = skipped.checked_add(stage.get::<Skip>()?.0)?;
    }
    None
}

/// A better form of `stage`, given the stages after it.
fn tune(stage: &Stage, after: &[Stage], later: &Needed) -> Option<Stage> {
    let carried = || later.clone().before(stage).carried();
    let tuned = if let Some(sort) = stage.get::<SortStage>() {
        let wants_keys = after.iter().filter_map(Stage::needs).any(|needs| needs.reads_meta(Meta::SortKey));
        Stage::new(stage.name, sort.tuned(rows_wanted(after), carried(), wants_keys))
    } else if let Some(attach) = stage.get::<Attach>() {
        Stage::new(stage.name, attach.carrying(carried()))
    } else {
        Stage::new(stage.name, Unwind { carried: carried(), ..stage.get::<Unwind>()?.clone() })
    };
    Some(tuned)
}

/// The paths that are read from some point of a pipeline on; `None` for the whole document.
#[derive(Clone, Default)]
struct Needed(Option<BTreeSet<Path>>);

fn needed(stages: &[Stage]) -> Needed {
    stages.iter().rev().fold(Needed::default(), Needed::before)
}

impl Needed {
    fn before(self, stage: &Stage) -> Self {
        let Some(needs) = stage.needs().filter(|needs| !needs.whole_document) else { return Self(None) };
        match stage.operation.replaces_document() {
            true => Self(Some(needs.fields)),
            false => Self(self.0.map(|later| later.into_iter().chain(needs.fields).collect())),
        }
    }

    fn carried(self) -> Carried {
        let mut names: Option<Vec<Box<str>>> =
            self.0.map(|paths| paths.iter().map(|path| path.part(0).into()).collect());
        names.iter_mut().for_each(|names| {
            names.sort();
            names.dedup();
        });
        Carried(names.filter(|names| names.len() <= MAX_CARRIED_FIELDS))
    }
}
