//! Calls the `$function` of a long scan's filter for many documents at once, since each trip to its process costs
//! more than a simple call.
//!
//! The scan still reads and tests each document. It uses an answer only if the document has not changed since.

use std::collections::VecDeque;
use std::ops::Bound;

use pulkdb_expression::{Dependencies, ScriptCall};
use pulkdb_query::{Filter, Node};
use pulkdb_storage::{Direction, Space};
use pulkdb_value::{Context, Document, Result, Row, Value};

use crate::Txn;
use crate::records::{record_id, record_key};

/// Record ids below this are left alone, so that a reader that stops early makes no call too many.
const FIRST_RECORD: u64 = 1000;

#[derive(Clone)]
pub(super) struct Foresight {
    call: ScriptCall,
    /// What a document has to pass before the call is made.
    before: Filter,
    /// The first record that it has not looked at.
    pub end: u64,
    /// How many documents to look at next. It follows how many calls fit in one trip.
    length: usize,
    answers: VecDeque<(u64, Document, Result<Value>)>,
}

impl Foresight {
    pub fn of(filter: &Filter) -> Option<Self> {
        let conjuncts = filter.root.conjuncts();
        let (at, call) = conjuncts.iter().enumerate().find_map(|(at, node)| match node {
            Node::Expr(expression) => Some((at, expression.script_call()?)),
            _ => None,
        })?;
        let (before, mut needs) = (Node::And(conjuncts[..at].to_vec()), Dependencies::default());
        before.dependencies(&mut needs);
        let before = Filter { root: before, collation: filter.collation.clone() };
        (call.is_independent() && !needs.random).then(|| Self {
            call,
            before,
            end: FIRST_RECORD,
            length: 1,
            answers: VecDeque::new(),
        })
    }

    /// Moves [`Foresight::end`] on.
    pub fn extend(&mut self, txn: &Txn, records: Space, cx: &Context) -> Result<()> {
        let (start, mut seen, mut bytes) = (record_key(self.end), 0, 0);
        let (mut documents, mut inputs) = (Vec::new(), Vec::new());
        let range = (Bound::Included(&start[..]), Bound::Unbounded);
        let ended = txn.visit(records, range, Direction::Forward, |key, value| {
            let (record, row) = (record_id(key), Row::from(Document::from_stored(value)));
            (self.end, seen, bytes) = (record + 1, seen + 1, bytes + row.document.size());
            // The scan meets an error for itself, if it gets that far.
            let Ok(is_called) = self.before.matches_row(&row, cx) else { return Ok(false) };
            if is_called {
                let Ok(input) = self.call.input(&row, cx) else { return Ok(false) };
                bytes += input.size();
                inputs.push(input);
                documents.push((record, row.document));
            }
            Ok(seen < self.length && bytes < ScriptCall::MOST_BYTES)
        })?;
        let answers = if inputs.is_empty() { Vec::new() } else { self.call.run(inputs.iter(), cx)? };
        (self.end, self.length) = match documents.get(answers.len()) {
            Some((unanswered, _)) => (*unanswered, seen.div_ceil(2)),
            None => (if ended { u64::MAX } else { self.end }, ScriptCall::MOST_ROWS.min(2 * seen)),
        };
        self.answers = documents
            .into_iter()
            .zip(answers)
            .map(|((record, document), answer)| (record, document, answer))
            .collect();
        Ok(())
    }

    /// Call it just before the filter tests a document.
    pub fn provide(&mut self, record: u64, document: &Document) {
        while self.answers.pop_front_if(|(earlier, ..)| *earlier < record).is_some() {}
        let known = self
            .answers
            .pop_front_if(|(own, seen, _)| *own == record && seen.as_bytes() == document.as_bytes());
        self.call.provide(known.map(|(.., answer)| answer));
    }
}
