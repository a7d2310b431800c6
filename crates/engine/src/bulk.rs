//! The statements of one update or delete command, in order.
//!
//! A commit to a remote store is dear, so there neighbouring statements share one. A group in which anything
//! goes wrong writes nothing, and its statements then run one by one, as they do on a local store.

use std::collections::VecDeque;

use pulkdb_value::{Code, Context, Result};

use crate::{Access, Outcome, Statement};

const GROUP_STATEMENTS: usize = 256;

pub struct Bulk<'a, I> {
    statements: I,
    /// Statements taken from `statements` that have not run.
    waiting: VecDeque<Statement<'a>>,
    /// The outcomes of a group that have not been asked for.
    done: std::vec::IntoIter<Outcome>,
}

impl<'a, I: Iterator<Item = Statement<'a>>> Bulk<'a, I> {
    /// The statements are all on one namespace.
    pub fn new(statements: I) -> Self {
        Self { statements, waiting: VecDeque::new(), done: Vec::new().into_iter() }
    }

    /// The outcome of the next statement. None after a failed one has run yet.
    pub fn next(&mut self, access: &mut Access, cx: &Context) -> Option<Result<Outcome>> {
        let is_idle = self.waiting.is_empty() && self.done.len() == 0;
        if is_idle && access.transaction.is_none() && access.engine().store().is_remote() {
            match self.run_group(access, cx) {
                Ok(outcomes) => self.done = outcomes.into_iter(),
                // The group may have been committed, so it must not run again.
                Err(fault) if fault.code() == Code::HostUnreachable => {
                    self.waiting.clear();
                    return Some(Err(fault));
                }
                Err(_) => {}
            }
        }
        if let Some(outcome) = self.done.next() {
            return Some(Ok(outcome));
        }
        let statement = self.waiting.pop_front().or_else(|| self.statements.next())?;
        Some(cx.check().and_then(|()| statement.execute(access, cx)))
    }

    fn run_group(&mut self, access: &mut Access, cx: &Context) -> Result<Vec<Outcome>> {
        self.waiting.extend(self.statements.by_ref().take(GROUP_STATEMENTS));
        let count = self.waiting.iter().take_while(|statement| !statement.multi).count();
        if count < 2 {
            return Ok(Vec::new());
        }
        let group = &self.waiting;
        let outcomes = access.write_together(cx, count, |txn, at| {
            cx.check()?;
            if at == 0
                && let Some(collection) = txn.collection(group[0].namespace)?
            {
                txn.prefetch_by_id(&collection, group.iter().take(count).map(|statement| statement.filter))?;
            }
            (!txn.is_full()).then(|| group[at].change_one(txn, cx)).transpose()
        })?;
        self.waiting.drain(..outcomes.len());
        Ok(outcomes)
    }
}
