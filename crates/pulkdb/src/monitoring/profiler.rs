//! The `profile` command, and the entries that it has written to `system.profile`.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use pulkdb_engine::Writer;
use pulkdb_query::{Features, Filter, finish_insert};
use pulkdb_value::{
    Code, Context, Document, DocumentBuilder, Namespace, Result, Value, arguments, bail, doc, ensure, time,
};
use tracing::warn;

use crate::auth::{Action, Resource};
use crate::dispatch::{Command, Operation, redacted};

// Reading the settings takes less than changing them, so the handler asks.
pub const COMMANDS: &[Command] = &[Command::new("profile", profile).authorized_by(|_| Ok(()))];

const COLLECTION: &str = "system.profile";
const COLLECTION_BYTES: i32 = 1 << 20;

#[derive(Clone, Default)]
struct Setting {
    /// 0 is off, 1 the slow operations and 2 all.
    level: i32,
    /// Chooses the operations for level 1, in place of the threshold.
    filter: Option<Filter>,
}

pub struct Profiler {
    databases: RwLock<HashMap<String, Setting>>,
    any: AtomicBool,
    slow_millis: AtomicI32,
    /// The bits of the share of slow operations that are noted.
    sample_rate: AtomicU64,
}

impl Profiler {
    pub fn new(slow_threshold: Duration) -> Self {
        let slow_millis = AtomicI32::new(slow_threshold.as_millis().try_into().unwrap_or(i32::MAX));
        Self {
            databases: RwLock::default(),
            any: AtomicBool::new(false),
            slow_millis,
            sample_rate: AtomicU64::new(1_f64.to_bits()),
        }
    }

    pub fn slow_threshold(&self) -> Duration {
        Duration::from_millis(self.slow_millis.load(Relaxed).max(0) as u64)
    }

    fn sample_rate(&self) -> f64 {
        f64::from_bits(self.sample_rate.load(Relaxed))
    }

    pub fn samples(&self) -> bool {
        fastrand::f64() < self.sample_rate()
    }

    fn setting(&self, database: &str) -> Setting {
        self.databases.read().get(database).cloned().unwrap_or_default()
    }

    fn set(&self, database: &str, setting: Setting) {
        let mut databases = self.databases.write();
        match setting {
            Setting { level: 0, filter: None } => databases.remove(database),
            setting => databases.insert(database.into(), setting),
        };
        self.any.store(databases.values().any(|setting| setting.level > 0), Relaxed);
    }

    pub fn is_on(&self, database: &str) -> bool {
        self.setting(database).level > 0
    }

    pub fn forget_database(&self, database: &str) {
        self.set(database, Setting::default());
    }

    pub fn record(&self, op: &Operation, result: &Result<Document>, elapsed: Duration, slow: bool) {
        // An entry would wait for `fsyncUnlock`, and hold up the reply to a read or to `fsync` itself.
        if !self.any.load(Relaxed) || op.server.engine.are_writes_locked() {
            return;
        }
        let (Setting { level, filter }, cx) = (self.setting(op.database), Context::default());
        if level == 0 || level == 1 && filter.is_none() && !slow {
            return;
        }
        let entry = describe(op, result, elapsed);
        if level == 1 && filter.is_some_and(|filter| !filter.matches(&entry, &cx).unwrap_or(false)) {
            return;
        }
        let written = op.server.engine.access().write(&cx, |txn| {
            let collection = open_collection(txn, op.database)?;
            Writer::new(txn, collection).insert(&finish_insert(&entry, false)?)
        });
        if let Err(error) = written {
            warn!(target: "command", %error, db = op.database, "Failed to write to system.profile");
        }
    }
}

fn open_collection(
    txn: &mut pulkdb_engine::Txn,
    database: &str,
) -> Result<std::sync::Arc<pulkdb_engine::Collection>> {
    let namespace = Namespace::new(database, COLLECTION);
    match txn.writable(&namespace)? {
        Some(collection) => Ok(collection),
        None => txn.create(&namespace, doc! { "capped": true, "size": COLLECTION_BYTES }),
    }
}

fn describe(op: &Operation, result: &Result<Document>, elapsed: Duration) -> Document {
    let ((kind, collection), examined) = (super::classify(op.body), op.access.examined());
    // An update or a delete shows its statement, and an insert leaves out its documents.
    let statement = |field| op.documents(field).ok().and_then(|all| all.first().cloned());
    let command = match kind {
        "update" => statement("updates"),
        "remove" => statement("deletes"),
        _ => None,
    };
    let mut entry = DocumentBuilder::new();
    entry.push("op", kind).push("ns", format!("{}.{}", op.database, collection.unwrap_or("$cmd")));
    entry.push("command", redacted(&command.unwrap_or_else(|| op.body.without(&["documents"]))));
    entry
        .push("keysExamined", Value::integer(examined.keys() as i64))
        .push("docsExamined", Value::integer(examined.documents() as i64));
    match result {
        Ok(reply) => {
            let counted = [("insert", "ninserted"), ("update", "nMatched"), ("remove", "ndeleted")]
                .into_iter()
                .find(|(own, _)| *own == kind);
            counted.map(|(_, name)| entry.push(name, reply.get_ref("n")));
            entry
                .push("nModified", reply.get_ref("nModified"))
                .push("nreturned", super::returned(reply).map(Value::count));
            entry.push("responseLength", Value::count(reply.size()))
        }
        Err(error) => entry
            .push("ok", 0.0)
            .push("errMsg", error.message())
            .push("errName", error.code().name())
            .push("errCode", error.code().0),
    };
    entry
        .push("protocol", "op_msg")
        .push("millis", Value::integer(elapsed.as_millis() as i64))
        .push("planSummary", examined.plan_summary());
    entry
        .push("ts", Value::Date(time::now()))
        .push("client", op.client.addresses.map(|addresses| addresses.client.ip().to_string()));
    entry.push("appName", op.client.application_name());
    entry.push("user", op.user().map_or_default(|user| user.to_string()));
    entry.finish()
}

fn profile(op: &mut Operation) -> Result<Document> {
    arguments! { struct Profile { profile: i64, slowms: Option<i32>, sample_rate: Option<f64>, filter: Option<Value>, _slowinprogms: Option<i32> } }
    let Profile { profile: level, slowms, sample_rate, filter, .. } = op.arguments()?;
    let level = (0..=2).contains(&level).then_some(level as i32);
    let only_reads = level.is_none() && slowms.is_none() && sample_rate.is_none() && filter.is_none();
    if !(only_reads && op.may(Action::Find, Resource::Collection(op.database, COLLECTION))) {
        op.require(Action::EnableProfiler, Resource::Database(op.database))?;
    }
    ensure!(
        sample_rate.is_none_or(|rate| (0.0..=1.0).contains(&rate)),
        Code::BadValue,
        "'sampleRate' must be between 0.0 and 1.0 inclusive"
    );
    let profiler = &op.server.profiler;
    let before = profiler.setting(op.database);
    let filter = match filter {
        None => before.filter.clone(),
        Some(Value::Document(filter)) => {
            Some(Filter::parse(&filter.detach(), &op.environment(&op.access.read()?), Features::VALIDATOR)?)
        }
        Some(Value::String(word)) if word == "unset" => None,
        Some(_) => bail!(Code::BadValue, "Expected an object, or the string 'unset'."),
    };
    let reply = doc! {
        "was": before.level,
        "slowms": profiler.slow_millis.load(Relaxed),
        "sampleRate": profiler.sample_rate(),
        "filter": before.filter.as_ref().map(Filter::to_document),
    };
    if level.is_some_and(|level| level > 0) {
        op.access.write(&op.cx, |txn| open_collection(txn, op.database))?;
    }
    profiler.set(op.database, Setting { level: level.unwrap_or(before.level), filter });
    slowms.inspect(|millis| profiler.slow_millis.store(*millis, Relaxed));
    sample_rate.inspect(|rate| profiler.sample_rate.store(rate.to_bits(), Relaxed));
    Ok(reply)
}
