//! Reading a collection through an ordered index: a batch of entries, then their documents together.

use std::collections::VecDeque;
use std::ops::{Bound, Range};
use std::sync::Arc;

use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink};
use pulkdb_query::{Branch, Filter};
use pulkdb_search::geo::GeoQuery;
use pulkdb_storage::{Direction, Space};
use pulkdb_value::{Document, Meta, Path, Result, Row, key};
use smallvec::SmallVec;

use super::seen::Seen;
use super::{Target, covered};
use crate::index::decode_point;
use crate::plan::{IndexPlan, Intervals, KeySpan, Query};
use crate::{Index, Txn};

const FIRST_BATCH: u64 = 32;
const MAX_BATCH: usize = 512;
const MAX_BATCH_BYTES: usize = 1 << 20;

pub(super) struct IndexScan {
    target: Target,
    index: Arc<Index>,
    direction: Direction,
    /// What is left to read, in the order of the scan.
    spans: VecDeque<KeySpan>,
    /// The bounds that the spans do not express, by field.
    checks: Vec<Option<Intervals>>,
    regions: Vec<Arc<GeoQuery>>,
    /// What the bounds leave unchecked.
    filter: Option<Arc<Filter>>,
    route: Vec<Branch>,
    filters_entries: bool,
    fetches: bool,
    /// The fields to rebuild from an entry, for the filter or in place of the document.
    rebuilt: Option<Vec<bool>>,
    /// The records met so far, when one can have several entries.
    seen: Option<Seen>,
    skips_repeats: bool,
    with_keys: bool,
    batch: usize,
}

/// What the scans of an `$or` work out once, since the filter grows with their number.
#[derive(Default)]
struct Shared {
    filter: Option<Arc<Filter>>,
    /// Whether the entries of an index decide the filter.
    decided: SmallVec<(Space, bool), 2>,
}

impl Shared {
    fn decides(&mut self, plan: &IndexPlan, query: &Query) -> bool {
        if let Some((_, decides)) = self.decided.iter().find(|(space, _)| *space == plan.index.space) {
            return *decides;
        }
        let decides = plan.decides(&query.filter.root);
        self.decided.push((plan.index.space, decides));
        decides
    }
}

/// An entry within bounds.
struct Hit {
    /// In the batch's buffer of keys.
    key: Range<usize>,
    record: u64,
    /// How many entries were read for this one.
    examined: u64,
    /// The answer, if the entry holds all of it.
    covered: Option<Document>,
    matched: bool,
}

impl IndexScan {
    pub fn new(target: Target, plan: IndexPlan, query: &Query, fields: Option<&[Path]>) -> Self {
        Self::sharing(&mut Shared::default(), target, plan, query, fields)
    }

    pub fn several(
        target: &Target,
        plans: impl Iterator<Item = IndexPlan>,
        query: &Query,
        fields: Option<&[Path]>,
    ) -> impl Iterator<Item = Self> {
        let mut shared = Shared::default();
        plans.map(move |plan| Self::sharing(&mut shared, target.clone(), plan, query, fields))
    }

    fn sharing(
        shared: &mut Shared,
        target: Target,
        plan: IndexPlan,
        query: &Query,
        fields: Option<&[Path]>,
    ) -> Self {
        let mut spans = plan.spans();
        if plan.direction == Direction::Backward {
            spans.reverse();
        }
        let filters_entries = !plan.exact && shared.decides(&plan, query);
        let fetches = query.with_keys || !(plan.provides_all(fields) && (plan.exact || filters_entries));
        let needs_values = filters_entries || !fetches && fields.is_some_and(|fields| !fields.is_empty());
        let rebuilt =
            needs_values.then(|| plan.index.fields.iter().map(|field| plan.provides(&field.path)).collect());
        let (checks, skips_repeats) = (plan.checks(), plan.skips_repeats(query));
        Self {
            target,
            direction: plan.direction,
            spans: spans.into(),
            checks,
            regions: plan.regions,
            filter: (!plan.exact)
                .then(|| shared.filter.get_or_insert_with(|| Arc::new(query.filter.clone())).clone()),
            route: plan.route,
            filters_entries,
            fetches,
            rebuilt,
            seen: plan.index.is_multikey().then(Seen::default),
            skips_repeats,
            with_keys: query.with_keys,
            batch: query.limit.unwrap_or(FIRST_BATCH).clamp(1, MAX_BATCH as u64) as usize,
            index: plan.index,
        }
    }

    /// Sets how many entries the next pull starts by reading.
    pub fn set_batch(&mut self, entries: usize) {
        self.batch = entries;
    }

    /// Reads the next entries within bounds. Says how many others followed them, if it reached the end.
    fn gather(&self, txn: &Txn, run: Run, keys: &mut Vec<u8>, hits: &mut Vec<Hit>) -> Result<Option<u64>> {
        let wanted = if self.skips_repeats { 1 } else { self.batch };
        let mut examined = 0;
        for (at, (start, end)) in self.spans.iter().enumerate() {
            run.cx.check()?;
            txn.prefetch_spans(self.index.space, at, self.spans.range(at..))?;
            let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
            let ended = txn.visit(self.index.space, range, self.direction, |key, value| {
                run.cx.check()?;
                examined += 1;
                let (fields, record, types) = self.index.split(key, &value);
                if !covered::passes(&self.index, &self.checks, fields) || !self.is_in_regions(types) {
                    return Ok(true);
                }
                let partial = match &self.rebuilt {
                    Some(wanted) => covered::rebuild(&self.index, wanted, fields, types),
                    None => (!self.fetches).then(Document::new),
                };
                let matched = match (&self.filter, &partial) {
                    (Some(filter), Some(partial))
                        if self.filters_entries
                            && !filter.matches_through(&self.route, partial, run.cx)? =>
                    {
                        return Ok(true);
                    }
                    (Some(_), partial) => self.filters_entries && partial.is_some(),
                    (None, _) => true,
                };
                keys.extend_from_slice(key);
                let (key, covered) = (keys.len() - key.len()..keys.len(), partial.filter(|_| !self.fetches));
                hits.push(Hit { key, record, examined: std::mem::take(&mut examined), covered, matched });
                Ok(hits.len() < wanted && keys.len() < MAX_BATCH_BYTES)
            })?;
            if !ended {
                return Ok(None);
            }
        }
        Ok(Some(examined))
    }

    /// Tests the point in a geospatial entry. An entry without one is left to the filter; if there is no
    /// filter, it is newer than the plan and can be left out.
    fn is_in_regions(&self, value: &[u8]) -> bool {
        self.regions.iter().all(|region| {
            decode_point(value).map_or(self.filter.is_some(), |point| region.matches_point(point))
        })
    }

    /// Drops everything up to and including the entries that start with `prefix`.
    fn pass(&mut self, prefix: &[u8]) {
        while let Some((start, end)) = self.spans.front_mut() {
            match self.direction {
                Direction::Forward if [prefix, &[0xFF]].concat() < *end => {
                    *start = [prefix, &[0xFF]].concat().max(std::mem::take(start));
                    return;
                }
                Direction::Backward if prefix > start.as_slice() => {
                    *end = prefix.to_vec().min(std::mem::take(end));
                    return;
                }
                _ => self.spans.pop_front(),
            };
        }
    }

    /// Hands on the documents of a batch. Gives the part of a key to go on after, and whether to stop.
    fn deliver<'k>(
        &mut self,
        txn: &Txn,
        run: Run,
        keys: &'k [u8],
        hits: &mut Vec<Hit>,
        sink: Sink,
    ) -> Result<(&'k [u8], Flow)> {
        let is_new = |hit: &Hit| self.seen.as_ref().is_none_or(|seen| !seen.contains(hit.record));
        let fetched: SmallVec<bool, 32> =
            hits.iter().map(|hit| hit.covered.is_none() && is_new(hit)).collect();
        let records = hits.iter().zip(&fetched).filter(|(_, fetched)| **fetched).map(|(hit, _)| hit.record);
        let mut documents = txn.each_record(&self.target.collection, records);

        let (mut keys_examined, mut documents_examined) = (0, 0);
        let (mut passed, mut flow): (&[u8], _) = (&[], Flow::Continue);
        for (hit, fetched) in hits.drain(..).zip(fetched) {
            passed = &keys[hit.key];
            keys_examined += hit.examined;
            let Some(document) = (if fetched { documents.next()? } else { hit.covered }) else { continue };
            if let Some(seen) = &mut self.seen
                && !seen.insert(hit.record)?
            {
                continue;
            }
            documents_examined += u64::from(fetched);
            if let Some(filter) = self.filter.as_ref().filter(|_| !hit.matched)
                && !filter.matches_through(&self.route, &document, run.cx)?
            {
                continue;
            }
            let mut row = Row { document, record: hit.record, meta: None };
            if self.with_keys {
                let fields = if self.index.unique { passed } else { &passed[..passed.len() - 8] };
                row.set_meta(Meta::IndexKey, self.index.find_key(&row.document, fields)?.into());
            }
            // Null and missing share a key, and only null is a value.
            if self.skips_repeats && !self.index.fields[0].path.get(row.document.as_ref()).is_missing() {
                passed = &passed[..key::size(passed, self.index.fields[0].descending)];
            }
            flow = sink(row)?;
            if flow == Flow::Stop {
                break;
            }
        }
        txn.examined.add(keys_examined, documents_examined);
        Ok((passed, flow))
    }
}

impl Cursor for IndexScan {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        let txn = self.target.enter(run, self.index.space)?;
        let (mut keys, mut hits) = (Vec::new(), Vec::new());
        loop {
            keys.clear();
            let trailing = self.gather(txn, run, &mut keys, &mut hits)?;
            let (passed, flow) = self.deliver(txn, run, &keys, &mut hits, sink)?;
            if let Some(examined) = trailing.filter(|_| flow == Flow::Continue) {
                txn.examined.add(examined, 0);
                self.spans.clear();
                return Ok(Progress::Exhausted);
            }
            self.pass(passed);
            if flow == Flow::Stop {
                return Ok(Progress::Paused);
            }
            self.batch = (self.batch * 4).min(MAX_BATCH);
        }
    }
}
