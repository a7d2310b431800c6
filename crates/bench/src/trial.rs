//! One round of one workload on one server: what a workload's function is given, and what it returns.

use std::time::{Duration, Instant};

use fastrand::Rng;
use pulkdb_testkit::{Client, Request, Result, parse, parse_value};
use pulkdb_value::{Array, Document, array, doc};

use crate::contender::Instance;
use crate::traffic::{Traffic, answers_in};
use crate::{Options, usage};

pub const DATABASE: &str = "bench";

pub struct Trial<'a> {
    pub server: &'a mut Instance,
    pub client: Client,
    pub options: &'a Options,
    pub round: i32,
    /// Gives every server the same numbers in the same round.
    pub random: Rng,
    /// What must agree between the servers.
    pub answers: Vec<Document>,
}

#[derive(Clone, Copy, Default)]
pub struct Measurement {
    /// Seconds for one of the workload's units, or bytes.
    pub value: f64,
    /// Seconds of server CPU for one unit, with the background work that follows.
    pub cpu: Option<f64>,
    /// In seconds, of one request.
    pub p99: Option<f64>,
}

impl Measurement {
    pub fn of(value: f64) -> Self {
        Self { value, ..Self::default() }
    }

    /// The share of one of `units`.
    pub fn per(self, units: i32) -> Self {
        let share = |total| total / f64::from(units);
        Self { value: share(self.value), cpu: self.cpu.map(share), ..self }
    }
}

impl<'a> Trial<'a> {
    pub fn new(server: &'a mut Instance, options: &'a Options, round: i32) -> Result<Self> {
        let client = server.process.connect()?;
        Ok(Self { server, client, options, round, random: Rng::with_seed(round as u64), answers: Vec::new() })
    }

    pub fn documents(&self) -> i32 {
        self.options.documents
    }

    /// A count that is meant for 200,000 documents or more, cut down for a smaller run.
    pub fn scaled(&self, count: i32) -> i32 {
        (i64::from(count) * i64::from(self.documents().min(200_000)) / 200_000).max(2) as i32
    }

    /// Sets something up, unless this server has it from an earlier round or workload.
    pub fn prepare(
        &mut self,
        name: &'static str,
        set_up: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.server.prepared.insert(name) { set_up(self) } else { Ok(()) }
    }

    pub fn run(&mut self, command: &Document) -> Result<Document> {
        self.client.run(DATABASE, command)
    }

    /// Replaces a collection with an empty one that has these indexes, each a key in the test notation.
    pub fn recreate(&mut self, collection: &str, indexes: &[&str]) -> Result<()> {
        self.run(&doc! { "drop": collection })?;
        match indexes {
            [] => self.run(&doc! { "create": collection })?,
            _ => self.run(&create_indexes(collection, indexes))?,
        };
        Ok(())
    }

    /// Inserts the documents numbered from 0 to `count`, untimed.
    pub fn load(&mut self, collection: &str, count: i32, document: impl Fn(i32) -> Document) -> Result<()> {
        batches(count, document).try_for_each(|batch| self.client.insert(DATABASE, collection, &batch))
    }

    /// Adds the reply to a command to the answers, untimed. It shows what writes have left behind.
    pub fn compare(&mut self, command: &Document) -> Result<()> {
        let reply = self.run(command)?;
        self.answers.extend(answers_in(&reply));
        Ok(())
    }

    pub fn time(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<Measurement> {
        let pid = self.server.process.pid();
        let cpu_before = usage::settled_cpu_time(pid)?;
        let start = Instant::now();
        work(self)?;
        let elapsed = start.elapsed();
        let cpu = usage::settled_cpu_time(pid)?.saturating_sub(cpu_before);
        Ok(Measurement { value: elapsed.as_secs_f64(), cpu: Some(cpu.as_secs_f64()), p99: None })
    }

    /// Times all of the requests together, and adds a sample of their replies to the answers.
    pub fn time_requests(&mut self, connections: usize, requests: &[Request]) -> Result<Measurement> {
        let mut traffic = Traffic::connect(self.server.process.port(), connections)?;
        let measurement = self.time(|_| traffic.send(requests))?;
        let p99 = traffic.p99().as_ref().map(Duration::as_secs_f64);
        self.answers.extend(traffic.into_answers()?);
        Ok(Measurement { p99, ..measurement })
    }

    /// The time for each of the documents that [`Self::load`] would insert.
    pub fn time_load(
        &mut self,
        collection: &str,
        count: i32,
        document: impl Fn(i32) -> Document,
    ) -> Result<Measurement> {
        let insert = |batch: Vec<_>| Request::insert(DATABASE, collection, &batch);
        let requests: Vec<_> = batches(count, document).map(insert).collect();
        Ok(self.time_requests(1, &requests)?.per(count))
    }

    /// The time for one of `count` commands, which are made beforehand from their numbers.
    pub fn time_each(
        &mut self,
        connections: usize,
        count: i32,
        mut command: impl FnMut(i32, &mut Rng) -> Document,
    ) -> Result<Measurement> {
        let requests: Vec<_> = (0..count).map(|n| request(&command(n, &mut self.random))).collect();
        Ok(self.time_requests(connections, &requests)?.per(count))
    }
}

pub fn request(command: &Document) -> Request {
    Request::new(DATABASE, command)
}

/// The documents numbered from 0 to `count`, a thousand at a time.
pub fn batches(count: i32, document: impl Fn(i32) -> Document) -> impl Iterator<Item = Vec<Document>> {
    (0..count).step_by(1000).map(move |first| (first..count.min(first + 1000)).map(&document).collect())
}

pub fn create_indexes(collection: &str, keys: &[&str]) -> Document {
    let index = |(n, key): (usize, &&str)| doc! { "key": parse(key), "name": format!("index_{n}") };
    doc! { "createIndexes": collection, "indexes": keys.iter().enumerate().map(index).collect::<Array>() }
}

/// A `find` whose whole result comes in the first reply.
pub fn find(collection: &str, filter: Document) -> Document {
    doc! { "find": collection, "filter": filter, "batchSize": 1_000_000 }
}

/// An `aggregate` whose whole result comes in the first reply. The pipeline is in the test notation.
pub fn aggregate(collection: &str, pipeline: &str) -> Document {
    doc! { "aggregate": collection, "pipeline": parse_value(pipeline), "cursor": doc! { "batchSize": 1_000_000 } }
}

pub fn count(collection: &str, filter: Document) -> Document {
    doc! { "count": collection, "query": filter }
}

pub fn insert(collection: &str, document: Document) -> Document {
    doc! { "insert": collection, "documents": array![document] }
}

pub fn update_one(collection: &str, filter: Document, update: Document) -> Document {
    doc! { "update": collection, "updates": array![doc! { "q": filter, "u": update }] }
}
