//! Carrying out `$text`.
//!
//! Without scores, the terms are read one after another and the search stops when its reader does. With
//! them, the entries of all the terms are added up first, and documents are fetched best first.

use std::sync::Arc;

use foldhash::HashMap;
use pulkdb_pipeline::{Cursor, Flow, Progress, Run, Sink, cursors};
use pulkdb_storage::Position;
use pulkdb_value::{Document, Meta, Reservation, Result, Row, key, table_bytes};

use super::index::IndexScan;
use super::ranked::{Candidate, Queue, for_each_entry};
use super::union::Concatenation;
use super::{Target, covered};
use crate::Txn;
use crate::plan::{Query, TextPlan};

pub(super) fn open(target: Target, mut plan: TextPlan, query: &Query) -> Box<dyn Cursor> {
    let otherwise = plan.otherwise.take();
    let within = |filter| Query { collation: query.collation, limit: query.limit, ..Query::new(filter) };
    let found: Box<dyn Cursor> = if plan.scored {
        let queue = Queue::new(query.limit).keeping_best(query.by_score.and(query.limit));
        Box::new(ScoredScan { target: target.clone(), plan, queue, scored_at: None })
    } else {
        let decided = plan.text.is_decided_by_index();
        let fields = query.fields.as_deref().filter(|_| decided);
        let found = Box::new(Concatenation::new(IndexScan::several(
            &target,
            plan.term_scans(),
            &within(&plan.filter),
            fields,
        )));
        match decided {
            true => found,
            false => cursors::map(found, move |row, _| {
                Ok(plan.text.matches(&plan.fields, row.document.as_ref())?.then_some(row))
            }),
        }
    };
    let Some((filter, scans)) = otherwise else { return found };
    let query = Query { collation: query.collation, ..Query::new(&filter) };
    let others = IndexScan::several(&target, scans.into_iter(), &query, None);
    Box::new(Concatenation::new(others).after(found))
}

struct ScoredScan {
    target: Target,
    plan: TextPlan,
    /// Ranked by negated score.
    queue: Queue,
    scored_at: Option<Position>,
}

impl ScoredScan {
    fn add_up_scores(&mut self, txn: &Txn, run: Run) -> Result<()> {
        let (index, mut scores) = (&self.plan.scan.index, HashMap::<u64, f64>::default());
        let at = index.derived_field() + 1;
        let mut reservation = Reservation::default();
        for scan in self.plan.term_scans() {
            for_each_entry(txn, run, &scan, |fields, record, _| {
                let score = key::decode(covered::field(index, fields, at));
                *scores.entry(record).or_default() += score.as_f64().unwrap_or_default();
                reservation.set(table_bytes(&scores)).map(|()| true)
            })?;
        }
        self.queue.extend(scores.into_iter().map(|(record, score)| Candidate { rank: -score, record }))
    }
}

impl Cursor for ScoredScan {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        let txn = self.target.enter(run, self.plan.scan.index.space)?;
        if self.scored_at.is_none() {
            self.add_up_scores(txn, run)?;
        }
        let stale = *self.scored_at.get_or_insert(txn.position()) != txn.position();
        let TextPlan { scan, text, fields, filter, .. } = &self.plan;
        let admit = |Candidate { rank, record }, document: Document| {
            run.cx.check()?;
            let matches = (scan.exact && !stale || filter.matches(&document, run.cx)?)
                && (!stale
                    || fields.scores(document.as_ref())?.keys().any(|term| text.index_terms.contains(term)))
                && (text.is_decided_by_index() || text.matches(fields, document.as_ref())?);
            let meta = || Arc::new(vec![(Meta::TextScore, (-rank).into()), (Meta::Score, (-rank).into())]);
            Ok(matches.then(|| Row { document, record, meta: Some(meta()) }))
        };
        let flow = self.queue.deliver(txn, &self.target, f64::INFINITY, admit, sink)?;
        Ok(if flow == Flow::Stop { Progress::Paused } else { Progress::Exhausted })
    }
}
