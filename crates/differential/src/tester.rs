//! Draws collections and commands, and compares the two servers on each.

use std::collections::BTreeMap;

use fastrand::Rng;
use pulkdb_testkit::Result;
use pulkdb_value::{Array, Document, DocumentBuilder, Value, doc};

use crate::answer::{Answer, Disagreement};
use crate::case::{COLLECTION, Case, Collection, create_indexes};
use crate::grammar::Grammar;
use crate::server::Server;
use crate::shrink::shrink;

/// The grammar's filters on `_id` count on this many.
const DOCUMENTS: i32 = 12;
const COMMANDS_PER_ROUND: usize = 250;
/// Writes wear the documents down, so they are restored this often.
const WRITES_PER_LOAD: usize = 12;

#[derive(Default)]
pub struct Tally {
    pub cases: usize,
    /// Cases in which both servers refused the command.
    pub refused: usize,
    /// Cases in which both found nothing.
    pub empty: usize,
    /// Cases that mongod answers in one way when optimized and, as pulkdb does, in another when not.
    pub unstable: usize,
    pub disagreements: usize,
}

pub struct Tester {
    pub grammar: Grammar,
    pub mongod: Server,
    /// The same mongod, for a copy of the collection without indexes.
    pub unindexed: Server,
    pub pulkdb: Server,
    pub messages: bool,
    pub tallies: BTreeMap<&'static str, Tally>,
}

enum Verdict {
    Agreed(Answer),
    Unstable,
    Disagreed(Disagreement, String),
    /// mongod refuses the collection.
    Void,
}

impl Tester {
    /// One collection and many commands on it, all decided by the suite and the seed.
    pub fn round(&mut self, suite: &'static str, seed: u64) -> Result<()> {
        let random = &mut Rng::with_seed(seed);
        let options = self.draw(suite, "options", random).into_document().unwrap_or_default();
        let mut collection = Collection { options, ..Collection::default() };
        let indexes = self.draw(suite, "indexes", random).into_array().unwrap_or_default();
        for (at, index) in indexes.iter().filter_map(Value::into_document).enumerate() {
            let index = [index.with("name", format!("i{at}"))];
            let answer = self.check(suite, seed, Case::new(collection.clone(), &create_indexes(&index)))?;
            if answer.is_some_and(|answer| !answer.failed()) {
                collection.indexes.extend(index);
            }
        }
        let documents: Array = (0..DOCUMENTS).map(|id| self.document(suite, id, random)).collect();
        let insert = doc! { "insert": COLLECTION, "documents": documents, "ordered": false };
        let loaded = self.check(suite, seed, Case::new(collection.clone(), &insert))?;
        let Some(original) = loaded.and_then(|answer| answer.stored) else { return Ok(()) };
        collection.documents.clone_from(&original);
        let mut writes = 0;
        for _ in 0..COMMANDS_PER_ROUND {
            let command = self.draw(suite, "command", random).into_document().unwrap_or_default();
            let stored =
                self.check(suite, seed, Case::new(collection.clone(), &command))?.and_then(|it| it.stored);
            if let Some(stored) = stored {
                writes += 1;
                collection.documents = if writes % WRITES_PER_LOAD == 0 { original.clone() } else { stored };
            }
        }
        Ok(())
    }

    fn draw(&self, suite: &str, part: &str, random: &mut Rng) -> Value {
        self.grammar.draw(&format!("{suite}.{part}"), random)
    }

    fn document(&self, suite: &str, id: i32, random: &mut Rng) -> Document {
        let mut document = DocumentBuilder::new();
        document
            .push("_id", id)
            .append(&self.draw(suite, "document", random).into_document().unwrap_or_default());
        document.finish()
    }

    /// Counts the case and reports a disagreement. Returns the answer if the servers agree.
    fn check(&mut self, suite: &'static str, seed: u64, case: Case) -> Result<Option<Answer>> {
        let verdict = self.judge(&case)?;
        let tally = self.tallies.entry(suite).or_default();
        tally.cases += usize::from(!matches!(verdict, Verdict::Void));
        match verdict {
            Verdict::Agreed(answer) => {
                tally.refused += usize::from(answer.failed());
                tally.empty += usize::from(!answer.failed() && answer.is_empty());
                return Ok(Some(answer));
            }
            Verdict::Unstable => tally.unstable += 1,
            Verdict::Void => {}
            Verdict::Disagreed(how, mut answers) => {
                tally.disagreements += 1;
                let small = shrink(case, |smaller| match self.judge(smaller)? {
                    Verdict::Disagreed(same, shorter) if same == how => {
                        answers = shorter;
                        Ok(true)
                    }
                    _ => Ok(false),
                })?;
                println!("# --suite {suite} --seed {seed}: {how:?}\n{small}\n{answers}\n");
            }
        }
        Ok(None)
    }

    fn judge(&mut self, case: &Case) -> Result<Verdict> {
        let Some(expected) = self.mongod.answer(case)? else { return Ok(Verdict::Void) };
        let Some(actual) = self.pulkdb.answer(case)? else {
            return Ok(Verdict::Disagreed(Disagreement::Setup, "# pulkdb refuses the collection".to_owned()));
        };
        let Some(how) = expected.disagreement(&actual, case.open, self.messages) else {
            return Ok(Verdict::Agreed(expected));
        };
        let plain = case.unoptimized();
        if !expected.failed() && (plain.collection != case.collection || plain.command != case.command) {
            let second_opinion = self.unindexed.answer(&plain)?.filter(|answer| !answer.failed());
            if second_opinion.is_some_and(|it| it.disagreement(&actual, case.open, false).is_none()) {
                return Ok(Verdict::Unstable);
            }
        }
        Ok(Verdict::Disagreed(how, format!("# mongod: {expected}\n# pulkdb: {actual}")))
    }
}
