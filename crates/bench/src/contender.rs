//! A server binary in the benchmark, and its running processes.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use pulkdb_testkit::{Postgres, Result, ServerProcess};
use pulkdb_value::Document;

use crate::Options;
use crate::trial::{Measurement, Trial};
use crate::workloads::{Deployment, Workload};

pub struct Contender {
    pub name: String,
    binary: PathBuf,
    flags: Vec<String>,
    storage_url: Option<String>,
    instances: HashMap<Deployment, Instance>,
}

pub struct Instance {
    pub process: ServerProcess,
    /// The names of what [`Trial::prepare`] has set up here.
    pub prepared: HashSet<&'static str>,
}

impl Contender {
    pub fn new(binary: &Path, cache_megabytes: Option<u32>) -> Result<Self> {
        let output = Command::new(binary).arg("--version").output();
        let output = output.map_err(|error| format!("cannot run {}: {error}", binary.display()))?;
        let version = String::from_utf8(output.stdout)?;
        let is_pulkdb = version.contains("pulkdb");
        let name = match version.lines().find_map(|line| line.strip_prefix("db version v")) {
            _ if is_pulkdb => "pulkdb".to_owned(),
            Some(number) => format!("mongod {number}"),
            None => return Err(format!("{} is neither pulkdb nor mongod", binary.display()).into()),
        };
        let cache = |megabytes| format!("--wiredTigerCacheSizeGB={}", f64::from(megabytes) / 1024.0);
        let flags = Vec::from_iter(cache_megabytes.map(cache));
        Ok(Self { name, binary: binary.to_owned(), flags, storage_url: None, instances: HashMap::new() })
    }

    pub fn in_postgres(self, url: &str) -> Self {
        Self { name: "pulkdb on PostgreSQL".into(), storage_url: Some(url.into()), ..self }
    }

    /// Runs one round, and returns the answers too. After a failure the next workload gets a new process.
    pub fn run(
        &mut self,
        workload: &Workload,
        options: &Options,
        round: i32,
    ) -> Result<(Measurement, Vec<Document>)> {
        let mut instance = match self.instances.remove(&workload.deployment) {
            Some(instance) => instance,
            None => self.start(workload.deployment)?,
        };
        let mut trial = Trial::new(&mut instance, options, round)?;
        let outcome = ((workload.run)(&mut trial)?, trial.answers);
        if workload.deployment != Deployment::Fresh {
            self.instances.insert(workload.deployment, instance);
        }
        Ok(outcome)
    }

    fn start(&self, deployment: Deployment) -> Result<Instance> {
        let store = self.storage_url.as_ref().map(|url| Postgres::in_new_schema(url, "bench"));
        let mut flags: Vec<_> = self.flags.iter().map(String::as_str).collect();
        flags.extend(store.iter().flat_map(|url| ["--storageUrl", url]));
        let process = match deployment {
            Deployment::ReplicaSet => ServerProcess::start_replica_set(&self.binary, &flags)?,
            Deployment::Shared | Deployment::Fresh => ServerProcess::start(&self.binary, &flags)?,
        };
        Ok(Instance { process, prepared: HashSet::new() })
    }
}
