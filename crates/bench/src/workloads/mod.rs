//! The workloads. Each is a table row and a function, which prepares its data untimed, does a fixed
//! amount of work, and leaves answers that every server must agree on.

mod bulk;
mod features;
mod indexes;
mod javascript;
mod large;
mod process;
mod scans;
mod sessions;
mod small;
mod tools;
mod ycsb;

use pulkdb_testkit::Result;

use crate::trial::{Measurement, Trial};

pub static FAMILIES: &[(&str, &[Workload])] = &[
    ("process", process::WORKLOADS),
    ("small", small::WORKLOADS),
    ("sessions", sessions::WORKLOADS),
    ("bulk", bulk::WORKLOADS),
    ("scans", scans::WORKLOADS),
    ("features", features::WORKLOADS),
    ("javascript", javascript::WORKLOADS),
    ("indexes", indexes::WORKLOADS),
    ("ycsb", ycsb::WORKLOADS),
    ("large", large::WORKLOADS),
    ("tools", tools::WORKLOADS),
];

type Run = fn(&mut Trial) -> Result<Measurement>;

pub struct Workload {
    pub name: &'static str,
    pub run: Run,
    /// The ratio to reach.
    pub target: f64,
    pub unit: Unit,
    pub deployment: Deployment,
    /// Counts towards the geometric mean.
    pub is_core: bool,
    pub runs_once: bool,
    /// Runs only when asked for.
    pub is_slow: bool,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Time,
    TimePer(&'static str),
    Bytes,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Deployment {
    /// A standalone server that workloads share.
    Shared,
    /// mongod needs one for transactions and change streams, and is slower as one.
    ReplicaSet,
    /// A new standalone server for each round.
    Fresh,
}

impl Workload {
    const fn new(name: &'static str, run: Run) -> Self {
        let (unit, deployment) = (Unit::Time, Deployment::Shared);
        Self { name, run, target: 2.0, unit, deployment, is_core: false, runs_once: false, is_slow: false }
    }

    const fn target(self, target: f64) -> Self {
        Self { target, ..self }
    }

    const fn per(self, unit: &'static str) -> Self {
        Self { unit: Unit::TimePer(unit), ..self }
    }

    /// Sizes hardly vary, so one round is enough.
    const fn in_bytes(self) -> Self {
        Self { unit: Unit::Bytes, runs_once: true, ..self }
    }

    const fn on(self, deployment: Deployment) -> Self {
        Self { deployment, ..self }
    }

    const fn core(self) -> Self {
        Self { is_core: true, ..self }
    }

    const fn slow(self) -> Self {
        Self { is_slow: true, runs_once: true, ..self }
    }
}
