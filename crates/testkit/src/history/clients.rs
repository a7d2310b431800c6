//! The clients of a history check.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use pulkdb_value::{Binary, Code, Document, Value, array, doc};

use super::{ACCOUNTS, COUNTERS, DATABASE, Fact, Operation, Run};
use crate::{Client, Result, batch_of, check_reply};

const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(20);

pub fn number(document: &Document, name: &str) -> Result<i32> {
    document.get(name).as_exact_i32().ok_or_else(|| format!("no number {name} in {document}").into())
}

fn has_label(reply: &Document, label: &str) -> bool {
    reply
        .get("errorLabels")
        .into_array()
        .is_some_and(|labels| labels.iter().any(|it| it.as_str() == Some(label)))
}

/// A logical session, with a connection to each server.
pub struct Session<'a> {
    ports: &'a [u16],
    connections: Vec<Option<Client>>,
    server: usize,
    id: Binary,
    txn_number: i64,
    rng: Rng,
}

impl<'a> Session<'a> {
    pub fn new(ports: &'a [u16], seed: u64) -> Self {
        let connections = ports.iter().map(|_| None).collect();
        Self {
            ports,
            connections,
            server: 0,
            id: Binary::random_uuid(),
            txn_number: 0,
            rng: Rng::with_seed(seed),
        }
    }

    pub fn work(mut self, run: &Run) -> Result<Vec<Operation>> {
        let mut operations = Vec::new();
        while !run.over.load(Relaxed) {
            self.server = self.rng.usize(..self.ports.len());
            let (start, counter) = (Instant::now(), self.rng.i32(0..COUNTERS));
            let fact = match self.rng.u32(..6) {
                0 | 1 => Fact::Incremented { counter, value: self.increment(counter)? },
                2 | 3 => {
                    let found = self.find("counters", doc! { "_id": counter })?.pop().unwrap_or_default();
                    Fact::Read { counter, value: number(&found, "n")? }
                }
                4 => self.transfer()?,
                _ => self.claim(run.completed.load(Relaxed) as i32 / 16)?,
            };
            operations.push(Operation { fact, start, end: Instant::now() });
            run.completed.fetch_add(1, Relaxed);
        }
        Ok(operations)
    }

    /// The reply of the present server. If it or its store is out of reach, the session moves to the next.
    fn send(&mut self, database: &str, command: &Document) -> Option<Document> {
        let command = command.with("lsid", doc! { "id": self.id });
        let connection = &mut self.connections[self.server];
        *connection = connection.take().or_else(|| Client::connect(self.ports[self.server]).ok());
        let reply = connection.as_mut().and_then(|client| client.reply(database, &command).ok());
        let reply = reply.filter(|reply| reply.get("code").as_exact_i32() != Some(Code::HostUnreachable.0));
        if reply.is_none() {
            *connection = None;
            self.server = (self.server + 1) % self.ports.len();
            thread::sleep(PAUSE);
        }
        reply
    }

    fn insist<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<T> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if let Some(output) = attempt(self)? {
                return Ok(output);
            }
        }
        Err("an operation did not succeed within two minutes".into())
    }

    fn retry(&mut self, database: &str, command: &Document) -> Result<Document> {
        self.insist(|session| Ok(session.send(database, command)))
    }

    pub fn find(&mut self, collection: &str, filter: Document) -> Result<Vec<Document>> {
        let command = doc! { "find": collection, "filter": filter, "batchSize": 1_000_000 };
        Ok(batch_of(&check_reply(self.retry(DATABASE, &command)?)?))
    }

    fn write(&mut self, command: Document) -> Result<pulkdb_value::Result<Document>> {
        self.txn_number += 1;
        self.retry(DATABASE, &command.with("txnNumber", self.txn_number)).map(check_reply)
    }

    fn increment(&mut self, counter: i32) -> Result<i32> {
        let (query, update) = (doc! { "_id": counter }, doc! { "$inc": doc! { "n": 1 } });
        let reply =
            self.write(doc! { "findAndModify": "counters", "query": query, "update": update, "new": true })??;
        number(&reply.get("value").into_document().unwrap_or_default(), "n")
    }

    fn claim(&mut self, key: i32) -> Result<Fact> {
        let id = self.rng.i64(..);
        match self.write(doc! { "insert": "claims", "documents": array![doc! { "_id": id, "key": key }] })? {
            Err(error) if error.code() != Code::DuplicateKey => Err(error.into()),
            outcome => Ok(Fact::Claimed { key, id, won: outcome.is_ok() }),
        }
    }

    /// Each attempt has an id of its own, so one that commits after it was reported as failed shows.
    fn transfer(&mut self) -> Result<Fact> {
        let (from, to) = (self.rng.i32(0..ACCOUNTS), self.rng.i32(0..ACCOUNTS));
        self.insist(|session| {
            let id = session.rng.i64(..);
            Ok(session.try_transfer(id, from, to)?.map(|()| Fact::Transferred { id, from, to }))
        })
    }

    fn try_transfer(&mut self, id: i64, from: i32, to: i32) -> Result<Option<()>> {
        self.txn_number += 1;
        let add = |account: i32, amount: i32| {
            let update = doc! { "q": doc! { "_id": account }, "u": doc! { "$inc": doc! { "n": amount } } };
            doc! { "update": "accounts", "updates": array![update] }
        };
        let commands = [
            add(from, -1).with("startTransaction", true),
            add(to, 1),
            doc! { "find": "accounts" },
            doc! { "insert": "ledger", "documents": array![doc! { "_id": id }] },
            doc! { "commitTransaction": 1 },
        ];
        for command in commands {
            let command = command.with("txnNumber", self.txn_number).with("autocommit", false);
            let reply = match command.contains("commitTransaction") {
                true => Some(self.retry("admin", &command)?),
                false => self.send(DATABASE, &command),
            };
            let Some(reply) = reply.filter(|reply| !has_label(reply, "TransientTransactionError")) else {
                thread::sleep(PAUSE.mul_f64(self.rng.f64()));
                return Ok(None);
            };
            let accounts = batch_of(&check_reply(reply)?);
            if accounts.iter().map(|account| number(account, "n")).sum::<Result<i32>>()? != 0 {
                return Err(format!("a transaction saw half a transfer: {accounts:?}").into());
            }
        }
        Ok(Some(()))
    }

    pub fn watch(self) -> Result<Watcher<'a>> {
        let mut watcher =
            Watcher { session: self, cursor: Value::Missing, token: Value::Missing, events: Vec::new() };
        watcher.read_batch()?;
        Ok(watcher)
    }
}

/// Reads the change stream of the counters, and now and then resumes it on another server.
pub struct Watcher<'a> {
    session: Session<'a>,
    cursor: Value,
    token: Value,
    /// Each counter and its new value, in the order of the stream.
    pub events: Vec<(i32, i32)>,
}

impl Watcher<'_> {
    /// `enough` is shown the number of events so far.
    pub fn read_until(&mut self, enough: impl Fn(usize) -> bool) -> Result<()> {
        let mut progressed = Instant::now();
        while !enough(self.events.len()) {
            if self.read_batch()? > 0 {
                progressed = Instant::now();
            } else if progressed.elapsed() > PATIENCE {
                return Err(format!("the change stream stalled after {} events", self.events.len()).into());
            }
        }
        Ok(())
    }

    fn read_batch(&mut self) -> Result<usize> {
        let session = &mut self.session;
        let command = if self.cursor.is_missing() || session.rng.u32(..8) == 0 {
            session.server = session.rng.usize(..session.ports.len());
            let stage = doc! { "$changeStream": doc! { "resumeAfter": self.token } };
            doc! { "aggregate": "counters", "pipeline": array![stage], "cursor": doc! {} }
        } else {
            doc! { "getMore": self.cursor, "collection": "counters", "maxTimeMS": 100 }
        };
        self.cursor = Value::Missing;
        let Some(reply) = session.send(DATABASE, &command) else { return Ok(0) };
        let inner = |document: &Document, name| document.get(name).into_document().unwrap_or_default();
        let (batch, cursor) = (batch_of(&reply), inner(&check_reply(reply)?, "cursor"));
        (self.cursor, self.token) = (cursor.get("id"), cursor.get("postBatchResumeToken"));
        for event in &batch {
            let fields = inner(&inner(event, "updateDescription"), "updatedFields");
            self.events.push((number(&inner(event, "documentKey"), "_id")?, number(&fields, "n")?));
        }
        Ok(batch.len())
    }
}
