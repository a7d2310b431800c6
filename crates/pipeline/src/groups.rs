//! The hash table behind `$group`.
//!
//! Groups come out in the order of their first rows. Each thread fills a table from its part of the
//! input, and the tables are merged in that order. A table that outgrows its memory is written out
//! sorted by key; the groups then come out in key order, merged from their partial states.

use std::hash::BuildHasher;
use std::mem::take;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use indexmap::IndexMap;
use pulkdb_expression::{Accumulator, AccumulatorSpec, Dependencies, Environment, check_nesting};
use pulkdb_value::{Charge, Code, Context, Document, DocumentBuilder, Result, Row, Value, bail, ensure};

use crate::parallel::in_parts;
use crate::runs::{Merge, Runs};
use crate::sorter::Batch;
use crate::spill::Holding;
use crate::stages::Group;
use crate::{Cursor, Run, cursors};

/// Merging their states rounds differently, or runs the user's code.
const SEQUENTIAL: &[&str] =
    &["$stdDevPop", "$stdDevSamp", "$accumulator", "$_internalJsReduce", "$median", "$percentile"];
const GROUP_OVERHEAD: usize = 64;

type States = [Box<dyn Accumulator>];

/// The accumulated fields of a `$group` or a bucket.
#[derive(Clone, Default)]
pub(crate) struct Outputs(IndexMap<Box<str>, AccumulatorSpec, RandomState>);

impl Outputs {
    /// Parses a field such as `total: {$sum: "$qty"}`.
    pub fn push(&mut self, name: &str, value: &Value, environment: &Environment) -> Result<()> {
        let first = value.as_document().and_then(|spec| Some((spec, spec.first()?)));
        let Some((spec, (operator, argument))) = first.filter(|(_, (operator, _))| operator.starts_with('$'))
        else {
            bail!(40234, "The field '{name}' must be an accumulator object")
        };
        ensure!(!name.is_empty(), 40352, "FieldPath cannot be constructed with empty string");
        ensure!(!name.contains('.'), 40235, "The field name '{name}' cannot contain '.'");
        ensure!(!name.starts_with('$'), 40236, "The field name '{name}' cannot be an operator name");
        ensure!(spec.len() == 1, 40238, "The field '{name}' must specify one accumulator: {name}: {spec}");
        self.0.insert(name.into(), AccumulatorSpec::parse(operator, &argument, environment)?);
        Ok(())
    }

    pub fn explain(&self) -> Document {
        self.0.iter().map(|(name, spec)| (name, spec.to_value())).collect()
    }

    pub fn dependencies(&self, needs: &mut Dependencies) {
        self.specs().for_each(|spec| spec.dependencies(needs));
    }

    pub fn specs(&self) -> impl Iterator<Item = &AccumulatorSpec> {
        self.0.values()
    }

    pub fn specs_mut(&mut self) -> impl Iterator<Item = &mut AccumulatorSpec> {
        self.0.values_mut()
    }

    /// What the accumulators take from a row, after a field of the caller's.
    pub fn inputs(&self, name: &str, value: &Value, row: &Row, cx: &Context) -> Result<Document> {
        let mut inputs = DocumentBuilder::new();
        inputs.push(name, value);
        for (name, spec) in &self.0 {
            push(&mut inputs, name, spec.input(row, cx)?)?;
        }
        Ok(inputs.finish())
    }

    /// Adds what [`Outputs::inputs`] returned.
    pub fn add_inputs(&self, inputs: &Document, states: &mut States, cx: &Context) -> Result<()> {
        self.feed(states, cx, |name, state| state.add(inputs.get_ref(name), cx))
    }

    /// Has `give` add to each of a group's states.
    fn feed(
        &self,
        states: &mut States,
        cx: &Context,
        give: impl Fn(&str, &mut dyn Accumulator) -> Result<()>,
    ) -> Result<()> {
        let mut bytes = 0;
        for (name, state) in self.0.keys().zip(states) {
            cx.check()?;
            give(name, &mut **state)?;
            bytes += state.size();
            check_group_size(bytes)?;
        }
        Ok(())
    }

    pub fn start(&self, id: &Value, cx: &Context) -> Result<Vec<Box<dyn Accumulator>>> {
        self.specs().map(|spec| spec.start(id, cx)).collect()
    }

    /// The document of a finished group.
    pub fn finish(&self, id: &Value, states: &States, cx: &Context) -> Result<Row> {
        let mut out = DocumentBuilder::new();
        out.push("_id", id);
        for (name, state) in self.0.keys().zip(states) {
            push(&mut out, name, state.finish(cx)?.or_null())?;
        }
        Ok(out.finish().into())
    }
}

fn push(out: &mut DocumentBuilder, name: &str, value: Value) -> Result<()> {
    check_nesting("$group", out.size(), value.as_ref())?;
    out.push(name, value);
    Ok(())
}

/// One group cannot be spilled in parts, and its states are copied when it is spilled or finished.
#[inline]
fn check_group_size(bytes: usize) -> Result<()> {
    Charge::check(2 * bytes)
}

struct Table {
    stage: Arc<Group>,
    hasher: RandomState,
    places: HashTable<(Tag, usize)>,
    keys: Vec<u8>,
    /// Where each group's key starts, and where the last one ends.
    key_bounds: Vec<usize>,
    ids: Vec<Value>,
    /// The states of each group in turn.
    states: Vec<Box<dyn Accumulator>>,
    /// Their size, while the table is being filled.
    state_bytes: usize,
}

/// A short key itself, or else a long key's hash. Most lookups then touch nothing but the table.
#[derive(Clone, Copy, PartialEq, Hash)]
struct Tag([u64; 2]);

impl Tag {
    const SIZE: usize = size_of::<Self>();

    /// No key starts with a zero or is a prefix of another, so zeros can both pad and mark a hash.
    #[inline]
    fn of(key: &[u8], hasher: &RandomState) -> Self {
        if key.len() > Self::SIZE {
            return Self([0, hasher.hash_one(key)]);
        }
        let word = |bytes: &[u8]| match bytes.first_chunk() {
            Some(whole) => u64::from_le_bytes(*whole),
            None => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        };
        Self([word(key), word(key.get(8..).unwrap_or_default())])
    }
}

impl Table {
    fn new(stage: &Arc<Group>) -> Self {
        Self {
            stage: stage.clone(),
            hasher: RandomState::default(),
            places: HashTable::new(),
            keys: Vec::new(),
            key_bounds: vec![0],
            ids: Vec::new(),
            states: Vec::new(),
            state_bytes: 0,
        }
    }

    #[inline]
    fn key(&self, place: usize) -> &[u8] {
        &self.keys[self.key_bounds[place]..self.key_bounds[place + 1]]
    }

    #[inline]
    fn states(&mut self, place: usize) -> &mut States {
        let width = self.stage.outputs.0.len();
        &mut self.states[place * width..][..width]
    }

    /// The place of a group, or the tag to insert it with.
    #[inline]
    fn find(&self, key: &[u8]) -> Result<usize, Tag> {
        let tag = Tag::of(key, &self.hasher);
        let is_group = |&(other, place): &(Tag, usize)| {
            other == tag && (key.len() <= Tag::SIZE || self.key(place) == key)
        };
        self.places.find(self.hasher.hash_one(tag), is_group).map(|&(_, place)| place).ok_or(tag)
    }

    /// Adds a group, whose states the caller appends.
    fn insert(&mut self, tag: Tag, key: &[u8], id: Value) -> usize {
        let place = self.ids.len();
        self.places
            .insert_unique(self.hasher.hash_one(tag), (tag, place), |(tag, _)| self.hasher.hash_one(tag));
        self.keys.extend_from_slice(key);
        self.key_bounds.push(self.keys.len());
        self.ids.push(id);
        place
    }

    #[inline]
    fn add(&mut self, stage: &Group, row: &Row, key: &mut Vec<u8>, cx: &Context) -> Result<()> {
        let place = match stage.is_constant && !self.ids.is_empty() {
            true => 0,
            false => stage.with_key(row, cx, key, |key, id| {
                self.find(key).or_else(|tag| {
                    let id = id();
                    let before = self.state_bytes;
                    for spec in stage.outputs.specs() {
                        self.state_bytes += self.states.push_mut(spec.start(&id, cx)?).size();
                        check_group_size(self.state_bytes - before)?;
                    }
                    Ok(self.insert(tag, key, id))
                })
            })?,
        };
        let mut growth = 0;
        for (state, spec) in self.states(place).iter_mut().zip(stage.outputs.specs()) {
            growth += state.grow(spec, row, cx)?;
            check_group_size(growth.max(0).cast_unsigned())?;
        }
        self.state_bytes = self.state_bytes.saturating_add_signed(growth);
        Ok(())
    }

    /// Takes in the groups of rows that came later.
    fn absorb(&mut self, mut later: Self, cx: &Context) -> Result<()> {
        let width = self.stage.outputs.0.len();
        let mut states = take(&mut later.states).into_iter();
        for (at, id) in take(&mut later.ids).into_iter().enumerate() {
            cx.check()?;
            let theirs = states.by_ref().take(width);
            match self.find(later.key(at)) {
                Ok(place) => {
                    for (state, other) in self.states(place).iter_mut().zip(theirs) {
                        state.merge(other.partial(cx)?.as_ref(), cx)?;
                    }
                }
                Err(tag) => {
                    self.insert(tag, later.key(at), id);
                    self.states.extend(theirs);
                }
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.state_bytes + 2 * self.keys.len() + GROUP_OVERHEAD * self.ids.len()
    }

    /// Each group as a row of its `_id` and its partial states.
    fn into_batch(mut self, cx: &Context) -> Result<Batch> {
        let (mut batch, stage) = (Batch::default(), self.stage.clone());
        // The calls that an `$accumulator` has put off can make its state any size.
        let (expected, mut bytes, mut excess) = (4 * self.size(), 0, Charge::default());
        for place in 0..self.ids.len() {
            cx.check()?;
            let mut saved = DocumentBuilder::new();
            saved.push("_id", &self.ids[place]);
            for (name, state) in stage.outputs.0.keys().zip(self.states(place)) {
                saved.push(name, state.partial(cx)?);
            }
            bytes += saved.size();
            excess.set(bytes.saturating_sub(expected))?;
            batch.push(self.key(place), saved.finish().into());
        }
        Ok(batch)
    }

    fn into_cursor(mut self, holdings: Vec<Holding>) -> Box<dyn Cursor> {
        let (mut ids, stage) = (take(&mut self.ids).into_iter().enumerate(), self.stage.clone());
        cursors::produce(move |run| {
            let _held = &holdings;
            ids.next().map(|(place, id)| stage.outputs.finish(&id, self.states(place), run.cx)).transpose()
        })
    }
}

/// Groups one of `parts` parts of the input.
fn fill(
    stage: &Arc<Group>,
    input: &mut dyn Cursor,
    parts: usize,
    run: Run,
) -> Result<(Runs, Table, Holding)> {
    let mut holding = stage.memory.holding(run, parts);
    let (mut runs, mut table, mut key) = (Runs::default(), Table::new(stage), Vec::new());
    cursors::for_each(input, run, |row| {
        table.add(stage, &row, &mut key, run.cx)?;
        if holding.is_full(table.size())? {
            ensure!(
                stage.memory.allow_disk_use,
                Code::QueryExceededMemoryLimitNoDiskUseAllowed,
                "Exceeded memory limit for $group, but didn't allow external sort. Pass allowDiskUse:true to opt in."
            );
            runs.spill(std::mem::replace(&mut table, Table::new(stage)).into_batch(run.cx)?, run)?;
        }
        Ok(())
    })?;
    Ok((runs, table, holding))
}

pub(crate) fn group(stage: Arc<Group>, mut input: Box<dyn Cursor>, run: Run) -> Result<Box<dyn Cursor>> {
    let parallel =
        stage.memory.allow_disk_use && stage.outputs.specs().all(|spec| !SEQUENTIAL.contains(&spec.name()));
    let parts = match parallel {
        true => in_parts(input, run, |part, parts| fill(&stage, part, parts, run))?,
        false => vec![fill(&stage, &mut *input, 1, run)?],
    };
    if parts.iter().all(|(runs, _, holding)| runs.is_empty() && !holding.is_crowded()) {
        let (tables, holdings): (Vec<_>, _) =
            parts.into_iter().map(|(_, table, holding)| (table, holding)).unzip();
        let mut tables = tables.into_iter();
        let mut whole = tables.next().unwrap_or_else(|| Table::new(&stage));
        tables.try_for_each(|later| whole.absorb(later, run.cx))?;
        return Ok(whole.into_cursor(holdings));
    }
    let mut sorted = Vec::new();
    for (runs, table, holding) in parts {
        sorted.extend(runs.finish(table.into_batch(run.cx)?, holding, run)?);
    }
    let mut merge = Merge::new(sorted, stage.memory, run)?;
    Ok(cursors::produce(move |run| next_spilled(&stage.outputs, &mut merge, run.cx)))
}

/// Merges the partial states of the next group.
fn next_spilled(outputs: &Outputs, merge: &mut Merge, cx: &Context) -> Result<Option<Row>> {
    let Some(key) = merge.peek().map(<[u8]>::to_vec) else { return Ok(None) };
    let mut group = None;
    while merge.peek() == Some(&key)
        && let Some(saved) = merge.next()?
    {
        let (_, states) = match &mut group {
            Some(group) => group,
            none => {
                let id = saved.document.get("_id");
                let states = outputs.start(&id, cx)?;
                none.insert((id, states))
            }
        };
        outputs.feed(states, cx, |name, state| state.merge(saved.document.get_ref(name), cx))?;
    }
    group.map(|(id, states)| outputs.finish(&id, &states, cx)).transpose()
}
