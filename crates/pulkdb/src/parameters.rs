//! Server parameters: the table behind `--setParameter`, `getParameter` and `setParameter`.
//!
//! Every value is one atomic number, so reading it on the path of each request costs nothing.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use pulkdb_value::{Code, Result, Value, bail, doc, ensure, error};
use pulkdb_wire::scram::Mechanism;

use Kind::{Bool, Fixed, Int, Long, Mechanisms};
use SetAt::{Anytime, Never, Startup};

#[derive(Clone, Copy)]
enum Kind {
    Bool(bool),
    /// The default and the least value.
    Int(i32, i32),
    Long(i64, i64),
    /// A set of SCRAM mechanisms, a bit each.
    Mechanisms,
    Fixed(fn() -> Value),
}

#[derive(Clone, Copy, PartialEq)]
pub enum SetAt {
    Never,
    Startup,
    Anytime,
}

macro_rules! parameters {
    ($($variant:ident: $name:literal, $kind:expr, $set_at:expr;)*) => {
        #[derive(Clone, Copy)]
        pub enum Parameter { $($variant,)* }

        impl Parameter {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            fn row(self) -> (&'static str, Kind, SetAt) {
                match self { $(Self::$variant => ($name, $kind, $set_at),)* }
            }
        }
    };
}

parameters! {
    AllowDiskUseByDefault: "allowDiskUseByDefault", Bool(true), Anytime;
    AuthenticationMechanisms: "authenticationMechanisms", Mechanisms, Startup;
    AuthSchemaVersion: "authSchemaVersion", Fixed(|| 5.into()), Never;
    CursorTimeoutMillis: "cursorTimeoutMillis", Long(600_000, 1), Anytime;
    EnableLocalhostAuthBypass: "enableLocalhostAuthBypass", Bool(true), Startup;
    EnableTestCommands: "enableTestCommands", Bool(false), Startup;
    FeatureCompatibilityVersion: "featureCompatibilityVersion", Fixed(|| doc! { "version": "8.3" }.into()), Never;
    LocalLogicalSessionTimeoutMinutes: "localLogicalSessionTimeoutMinutes", Int(30, 1), Startup;
    LogLevel: "logLevel", Int(0, 0), Anytime;
    MaxBsonDepth: "maxBSONDepth", Fixed(|| Value::count(pulkdb_value::MAX_DEPTH)), Never;
    MaxSessions: "maxSessions", Int(1_000_000, 1), Startup;
    MaxTransactionLockRequestTimeoutMillis: "maxTransactionLockRequestTimeoutMillis", Int(5, -1), Anytime;
    MinSnapshotHistoryWindowInSeconds: "minSnapshotHistoryWindowInSeconds", Int(300, 0), Anytime;
    NoTableScan: "notablescan", Bool(false), Anytime;
    PreAuthMaximumMessageSizeBytes: "preAuthMaximumMessageSizeBytes", Int(16_384, 1024), Anytime;
    Quiet: "quiet", Bool(false), Anytime;
    RequireApiVersion: "requireApiVersion", Bool(false), Anytime;
    ScramIterationCount: "scramIterationCount", Int(10_000, 5000), Anytime;
    ScramSha256IterationCount: "scramSHA256IterationCount", Int(15_000, 5000), Anytime;
    TransactionLifetimeLimitSeconds: "transactionLifetimeLimitSeconds", Int(60, 1), Anytime;
    TtlMonitorEnabled: "ttlMonitorEnabled", Bool(true), Anytime;
    TtlMonitorSleepSecs: "ttlMonitorSleepSecs", Int(60, 1), Anytime;

    // Test set-ups change these to quieten background work that pulkdb does not do.
    DiagnosticDataCollectionEnabled: "diagnosticDataCollectionEnabled", Bool(false), Anytime;
    DisableLogicalSessionCacheRefresh: "disableLogicalSessionCacheRefresh", Bool(false), Startup;
    EnableFlowControl: "enableFlowControl", Bool(false), Anytime;
    PeriodicNoopIntervalSecs: "periodicNoopIntervalSecs", Int(10, 1), Anytime;
    ShutdownTimeoutMillisForSignaledShutdown: "shutdownTimeoutMillisForSignaledShutdown", Int(15_000, 0), Anytime;
    WritePeriodicNoops: "writePeriodicNoops", Bool(false), Anytime;
}

impl Parameter {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|parameter| parameter.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn set_at(self) -> SetAt {
        self.row().2
    }

    /// The number that stands for `value`.
    pub fn encode(self, value: &Value) -> Result<i64> {
        let (name, kind, _) = self.row();
        let (least, most) = match kind {
            Bool(_) => return Ok(value.is_truthy().into()),
            Mechanisms => {
                return encode_mechanisms(&value.as_str().map_or_else(|| value.to_string(), Into::into));
            }
            Fixed(_) => bail!(Code::IllegalOperation, "not allowed to change [{name}]"),
            Int(_, least) => (least.into(), i32::MAX.into()),
            Long(_, least) => (least, i64::MAX),
        };
        let number = value.as_clamped_i64().filter(|number| *number <= most);
        if let Self::LogLevel = self {
            let level = number.filter(|level| *level >= least);
            return level.ok_or_else(|| error!(Code::BadValue, "Invalid value for {name}: {name}: {value}"));
        }
        let Some(number) = number else {
            bail!(Code::BadValue, "Failed validating {name}: Unable to coerce value to integral type");
        };
        ensure!(
            number >= least,
            Code::BadValue,
            "Invalid value for parameter {name}: {number} is not greater than or equal to {least}"
        );
        Ok(number)
    }

    fn encode_text(self, text: &str) -> Result<i64> {
        let value = match (self.row().1, text) {
            (Bool(_), "1" | "true") => true.into(),
            (Bool(_), "0" | "false") => false.into(),
            (Bool(_), _) => bail!(Code::BadValue, "expected true or false, found {text:?}"),
            _ => text.parse::<i64>().map_or_else(|_| text.into(), Value::Long),
        };
        self.encode(&value)
    }
}

fn encode_mechanisms(names: &str) -> Result<i64> {
    names.split(',').try_fold(0, |set, name| match Mechanism::named(name.trim()) {
        Some(mechanism) => Ok(set | 1 << mechanism as u8),
        None => bail!(Code::BadValue, "pulkdb has only SCRAM-SHA-1 and SCRAM-SHA-256, not {name:?}"),
    })
}

pub struct Parameters([AtomicI64; Parameter::ALL.len()]);

impl Parameters {
    pub(crate) fn new(assignments: &[(String, String)]) -> Result<Self, String> {
        let parameters = Self(std::array::from_fn(|at| match Parameter::ALL[at].row().1 {
            Bool(default) => i64::from(default).into(),
            Int(default, _) => i64::from(default).into(),
            Long(default, _) => default.into(),
            Mechanisms | Fixed(_) => (-1).into(),
        }));
        for (name, text) in assignments {
            let parameter =
                Parameter::named(name).ok_or_else(|| format!("Unknown --setParameter '{name}'"))?;
            let number =
                parameter.encode_text(text).map_err(|error| format!("--setParameter {name}: {error}"))?;
            parameters.set(parameter, number);
        }
        Ok(parameters)
    }

    pub fn get(&self, parameter: Parameter) -> i64 {
        self.0[parameter as usize].load(Relaxed)
    }

    pub fn is_on(&self, parameter: Parameter) -> bool {
        self.get(parameter) != 0
    }

    /// Takes what [`Parameter::encode`] gave.
    pub fn set(&self, parameter: Parameter, number: i64) {
        self.0[parameter as usize].store(number, Relaxed);
    }

    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> + use<> {
        let set = self.get(Parameter::AuthenticationMechanisms);
        Mechanism::ALL.into_iter().filter(move |mechanism| set & 1 << *mechanism as u8 != 0)
    }

    pub fn value(&self, parameter: Parameter) -> Value {
        match parameter.row().1 {
            Bool(_) => self.is_on(parameter).into(),
            Int(..) => Value::integer(self.get(parameter)),
            Long(..) => self.get(parameter).into(),
            Mechanisms => Value::Array(self.mechanisms().map(Mechanism::name).collect()),
            Fixed(value) => value(),
        }
    }
}
