//! Read and write concerns. With one copy of the data, most of what they ask for already holds.

use pulkdb_value::arguments::{Field, Flag, FromArgument, bad_enumeration};
use pulkdb_value::{Code, Document, Error, Result, Str, Value, arguments, bail, doc, ensure, error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Local,
    Available,
    Majority,
    Linearizable,
    Snapshot,
}

impl Level {
    const ALL: [Self; 5] = [Self::Local, Self::Available, Self::Majority, Self::Linearizable, Self::Snapshot];

    pub fn name(self) -> &'static str {
        ["local", "available", "majority", "linearizable", "snapshot"][self as usize]
    }
}

impl FromArgument for Level {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        let name = Str::from_argument(value, field)?;
        Self::ALL.into_iter().find(|level| name == level.name()).ok_or_else(|| bad_enumeration(field, name))
    }
}

/// Where a concern came from. Drivers echo it.
struct Provenance;

impl FromArgument for Provenance {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        match Str::from_argument(value, field)?.as_str() {
            "clientSupplied"
            | "implicitDefault"
            | "customDefault"
            | "getLastErrorDefaults"
            | "internalWriteDefault" => Ok(Self),
            other => Err(bad_enumeration(field, other)),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct ReadConcern {
    pub level: Option<Level>,
    pub after_cluster_time: Option<u64>,
    pub at_cluster_time: Option<u64>,
}

impl FromArgument for ReadConcern {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        arguments! {
            struct Fields {
                level: Option<Level>,
                after_cluster_time: Option<Value>,
                at_cluster_time: Option<Value>,
                _after_op_time: Option<Document>,
                _provenance: Option<Provenance>,
            }
        }
        let Fields { level, after_cluster_time, at_cluster_time, .. } =
            arguments::parse(&Document::from_argument(value, field)?, "readConcern")?;
        let timestamp = |name, value| match value {
            None => Ok(None),
            Some(Value::Timestamp(time)) => Ok(Some(time)),
            Some(other) => bail!(
                Code::TypeMismatch,
                "\"{name}\" had the wrong type. Expected 17, found {}",
                other.kind()
            ),
        };
        let after = timestamp("afterClusterTime", after_cluster_time)?;
        let at = timestamp("atClusterTime", at_cluster_time)?;
        let complaint = match (level, after, at) {
            (_, Some(_), Some(_)) => {
                "Specifying a timestamp for readConcern snapshot in a causally consistent session is not allowed. See \
                 https://docs.mongodb.com/manual/core/read-isolation-consistency-recency/#causal-consistency"
            }
            (Some(Level::Available | Level::Linearizable), Some(_), _) => {
                "afterClusterTime field can be set only if level is equal to majority, local, or snapshot"
            }
            (_, _, Some(_)) if level != Some(Level::Snapshot) => {
                "atClusterTime field can be set only if level is equal to snapshot"
            }
            (_, Some(0), _) => "afterClusterTime cannot be a null timestamp",
            (_, _, Some(0)) => "atClusterTime cannot be a null timestamp",
            _ => return Ok(Self { level, after_cluster_time: after, at_cluster_time: at }),
        };
        bail!(Code::InvalidOptions, "{complaint}")
    }
}

impl ReadConcern {
    /// As mongod's messages show it.
    pub fn shown(&self) -> Document {
        let concern = doc! {
            "level": self.level.map(Level::name),
            "afterClusterTime": self.after_cluster_time.map(Value::Timestamp),
            "atClusterTime": self.at_cluster_time.map(Value::Timestamp),
            "provenance": "clientSupplied",
        };
        doc! { "readConcern": concern }
    }
}

#[derive(Clone)]
pub struct WriteConcern {
    /// An int, a string, a document of tags, or missing.
    pub w: Value,
    pub journal: Option<bool>,
    pub fsync: Option<bool>,
    pub timeout: i32,
}

impl FromArgument for WriteConcern {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        arguments! {
            struct Fields {
                w: Option<Value>,
                j: Option<Flag>,
                fsync: Option<Flag>,
                wtimeout: Option<Value>,
                _provenance: Option<Provenance>,
                _get_last_error: Option<Value>,
                _getlasterror: Option<Value>,
                _w_op_time: Option<Value>,
                _w_election_id: Option<Value>,
            }
        }
        let Fields { w, j, fsync, wtimeout, .. } =
            arguments::parse(&Document::from_argument(value, field)?, "WriteConcernOptions")?;
        let w = w.map(members).transpose()?.unwrap_or_default();
        let (journal, fsync) = (j.map(|flag| flag.0), fsync.map(|flag| flag.0));
        let Ok(timeout) = wtimeout
            .and_then(|timeout| timeout.as_clamped_i64())
            .unwrap_or(0)
            .max(i32::MIN.into())
            .try_into()
        else {
            bail!(Code::FailedToParse, "wtimeout must be a 32-bit integer");
        };
        ensure!(
            journal != Some(true) || fsync != journal,
            Code::FailedToParse,
            "fsync and j options cannot be used together"
        );
        Ok(Self { w, journal, fsync, timeout })
    }
}

fn members(w: Value) -> Result<Value> {
    ensure!(!w.is_nan(), Code::FailedToParse, "w cannot be NaN");
    match (w.as_clamped_i64(), w) {
        (Some(count @ 0..=50), _) => Ok(Value::integer(count)),
        (Some(count), _) => {
            bail!(
                Code::FailedToParse,
                "w has to be a non-negative number and not greater than 50; found: {count}"
            )
        }
        (_, w @ Value::String(_)) => Ok(w),
        (_, Value::Null | Value::Undefined) => Ok("".into()),
        (_, Value::Document(tags)) => {
            ensure!(!tags.is_empty(), Code::FailedToParse, "tagged write concern requires tags");
            let counts = tags.iter().map(|(tag, count)| match count.as_clamped_i64() {
                Some(count) => Ok((tag, count)),
                None => bail!(
                    Code::FailedToParse,
                    "tags must be a single level document with only number values; found: {tag}: {count}"
                ),
            });
            counts.collect::<Result<Document>>().map(Value::Document)
        }
        (_, other) => {
            bail!(Code::FailedToParse, "w has to be a number, string, or object; found: {}", other.kind())
        }
    }
}

impl WriteConcern {
    /// Whether the reply waits for the disk, and not just for the operating system.
    pub fn is_durable(&self) -> bool {
        self.fsync == Some(true) || self.journal == Some(true) || self.w.as_str() == Some("majority")
    }

    pub fn to_document(&self) -> Document {
        doc! { "w": self.w, "j": self.journal, "fsync": self.fsync, "wtimeout": self.timeout }
    }

    /// Fails if one server cannot meet it. The write still happens.
    pub fn check_satisfiable(&self) -> Result<()> {
        let error = match &self.w {
            Value::Int(2..) => error!(Code::UnsatisfiableWriteConcern, "Not enough data-bearing nodes"),
            Value::String(mode) if *mode != "majority" => error!(
                Code::UnknownReplWriteConcern,
                "No write concern mode named '{mode}' found in replica set configuration"
            ),
            Value::Document(tags) => {
                error!(
                    Code::NoSuchKey,
                    "No replica set tag key {} in config",
                    tags.names().next().unwrap_or_default()
                )
            }
            _ => return Ok(()),
        };
        let concern = self.to_document().with("provenance", "clientSupplied");
        Err(error.with_details(doc! { "errInfo": doc! { "writeConcern": concern } }))
    }
}

/// The `writeConcernError` of a reply.
pub fn write_concern_error(error: &Error) -> Document {
    let code = error.code();
    doc! { "code": code.0, "codeName": code.name(), "errmsg": error.message(), "errInfo": error.details().get_ref("errInfo") }
}
