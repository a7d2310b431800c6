//! The arguments that every command takes, parsed in one pass over the body.

use std::fmt::Display;
use std::time::Duration;

use pulkdb_value::arguments::{self, Exact, Field, FromArgument, bad_enumeration, missing, wrong_type};
use pulkdb_value::{Binary, Code, Document, DocumentRef, Result, Type, ValueRef, bail, ensure, error};

use super::concern::{ReadConcern, WriteConcern};

/// The id of a logical session.
pub type SessionId = [u8; 16];

#[derive(Default)]
pub struct Generic<'a> {
    pub database: &'a str,
    pub comment: ValueRef<'a>,
    /// `maxTimeMS`, unless it is zero. It is already the context's deadline.
    pub max_time: Option<Duration>,
    pub session: Option<SessionId>,
    pub txn_number: Option<i64>,
    /// `autocommit: false`.
    pub in_transaction: bool,
    pub start_transaction: bool,
    pub read_concern: Option<ReadConcern>,
    pub write_concern: Option<Box<WriteConcern>>,
    /// Whether `$readPreference` allows a member that is not primary.
    pub secondary_ok: bool,
    pub api: Api,
    pub raw_data: bool,
}

/// The Stable API's arguments, as given.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Api {
    /// `apiVersion: "1"`; there is no other.
    pub versioned: bool,
    pub strict: Option<bool>,
    pub deprecation_errors: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Argument {
    Database,
    Comment,
    MaxTime,
    Session,
    TxnNumber,
    Autocommit,
    StartTransaction,
    ReadConcern,
    WriteConcern,
    ReadPreference,
    ClusterTime,
    ApiVersion,
    ApiStrict,
    ApiDeprecationErrors,
    RawData,
    /// Passed between the members of a cluster, and of no effect here.
    Internal,
}

fn argument(name: &str) -> Option<Argument> {
    Some(match name {
        "$db" => Argument::Database,
        "comment" => Argument::Comment,
        "maxTimeMS" => Argument::MaxTime,
        "lsid" => Argument::Session,
        "txnNumber" => Argument::TxnNumber,
        "autocommit" => Argument::Autocommit,
        "startTransaction" => Argument::StartTransaction,
        "readConcern" => Argument::ReadConcern,
        "writeConcern" => Argument::WriteConcern,
        "$readPreference" => Argument::ReadPreference,
        "$clusterTime" => Argument::ClusterTime,
        "apiVersion" => Argument::ApiVersion,
        "apiStrict" => Argument::ApiStrict,
        "apiDeprecationErrors" => Argument::ApiDeprecationErrors,
        "rawData" => Argument::RawData,
        "$client"
        | "$audit"
        | "$queryOptions"
        | "$configTime"
        | "$topologyTime"
        | "databaseVersion"
        | "shardVersion"
        | "clientOperationKey"
        | "txnRetryCounter"
        | "stmtId"
        | "maxTimeMSOpOnly"
        | "mayBypassWriteBlocking" => Argument::Internal,
        _ => return None,
    })
}

pub fn is_generic(name: &str) -> bool {
    argument(name).is_some()
}

impl<'a> Generic<'a> {
    pub fn parse(body: &'a Document, parent: &'static str) -> Result<Self> {
        let mut generic = Self::default();
        let (mut database, mut autocommit, mut start_transaction) = (None, None, None);
        let mut seen = 0_u32;
        for element in body.elements().skip(1) {
            let name = element.name();
            let Some(argument) = argument(name) else { continue };
            let (value, field) = (element.value(), Field { parent: &parent, name: &name });
            let bit = u32::from(argument != Argument::Internal) << argument as u8;
            ensure!(seen & bit == 0, Code::IDLDuplicateField, "BSON field '{field}' is a duplicate field");
            seen |= bit;
            let flag = || bool::from_argument(value.to_value(), field).map(Some);
            match argument {
                Argument::Comment => generic.comment = value,
                Argument::RawData => {
                    generic.raw_data = arguments::Switch::from_argument(value.to_value(), field)?.0
                }
                _ if value.is_nullish() => {}
                Argument::Database => database = Some(text(value, field)?),
                Argument::MaxTime => {
                    let Exact(millis) = Exact::from_argument(value.to_value(), field)?;
                    let millis = arguments::check_range(name, millis, 0, i32::MAX.into())?;
                    generic.max_time = (millis > 0).then(|| Duration::from_millis(millis as u64));
                }
                Argument::Session => generic.session = Some(session_id(document(value, field)?, field)?),
                Argument::TxnNumber => match value {
                    ValueRef::Long(number) => generic.txn_number = Some(number),
                    _ => return Err(wrong_type(field, value, &[Type::Long])),
                },
                Argument::Autocommit => autocommit = flag()?,
                Argument::StartTransaction => start_transaction = flag()?,
                Argument::ReadConcern => {
                    generic.read_concern = Some(ReadConcern::from_argument(body.share(value), field)?);
                }
                Argument::WriteConcern => {
                    generic.write_concern =
                        Some(WriteConcern::from_argument(body.share(value), field)?.into());
                }
                Argument::ReadPreference => generic.secondary_ok = allows_secondary(document(value, field)?)?,
                Argument::ClusterTime => {
                    let time = Field { parent: &field, name: &"clusterTime" };
                    expect(document(value, field)?.get("clusterTime"), time, Type::Timestamp)?;
                }
                Argument::ApiVersion => match text(value, field)? {
                    "1" => generic.api.versioned = true,
                    "2" => bail!(Code::APIVersionError, "Cannot accept API version 2"),
                    _ => bail!(Code::APIVersionError, "API version must be \"1\""),
                },
                Argument::ApiStrict => generic.api.strict = flag()?,
                Argument::ApiDeprecationErrors => generic.api.deprecation_errors = flag()?,
                Argument::Internal => {}
            }
        }
        generic.database = database.ok_or_else(|| missing(format_args!("{parent}.$db")))?;
        check_database_name(generic.database)?;
        ensure!(
            generic.api.versioned || generic.api == Api::default(),
            4886600,
            "Provided apiStrict and/or apiDeprecationErrors without passing apiVersion"
        );
        generic.set_transaction(autocommit, start_transaction)?;
        Ok(generic)
    }

    fn set_transaction(&mut self, autocommit: Option<bool>, start: Option<bool>) -> Result<()> {
        let complaint = match (self.session, self.txn_number, autocommit, start) {
            (None, Some(_), ..) => "Transaction number requires a session ID to also be specified",
            (_, Some(..0), ..) => "Transaction number cannot be negative",
            (_, None, Some(_), _) => "'autocommit' field requires a transaction number to also be specified",
            (.., Some(true), _) => "Specifying autocommit=true is not allowed.",
            (.., None, Some(_)) => {
                "'startTransaction' field requires 'autocommit' field to also be specified"
            }
            (.., Some(false)) => "Specifying startTransaction=false is not allowed.",
            _ => {
                (self.in_transaction, self.start_transaction) = (autocommit.is_some(), start.is_some());
                return Ok(());
            }
        };
        bail!(Code::InvalidOptions, "{complaint}")
    }
}

/// The error for a required field that is not of this type.
fn not_a(kind: Type, value: ValueRef, field: impl Display) -> pulkdb_value::Error {
    if value.is_nullish() { missing(field) } else { wrong_type(field, value, &[kind]) }
}

fn expect(value: ValueRef, field: impl Display, kind: Type) -> Result<()> {
    if value.kind() == kind { Ok(()) } else { Err(not_a(kind, value, field)) }
}

fn text(value: ValueRef<'_>, field: impl Display + Copy) -> Result<&str> {
    expect(value, field, Type::String)?;
    value.as_str().ok_or_else(|| error!(Code::BadValue, "BSON field '{field}' is not valid UTF-8"))
}

fn document<'a>(value: ValueRef<'a>, field: Field) -> Result<DocumentRef<'a>> {
    value.as_document().ok_or_else(|| not_a(Type::Document, value, field))
}

/// Reads a document of the form `{id: UUID}`.
pub fn session_id(session: DocumentRef, parent: Field) -> Result<SessionId> {
    let mut id = ValueRef::Missing;
    for (name, value) in session.iter() {
        match name {
            "id" => id = value,
            "uid" => {}
            _ => bail!(Code::IDLUnknownField, "BSON field '{parent}.{name}' is an unknown field."),
        }
    }
    uuid(id, Field { parent: &parent, name: &"id" })
}

pub fn uuid(id: ValueRef, field: Field) -> Result<[u8; 16]> {
    let ValueRef::Binary(id) = id else { return Err(not_a(Type::Binary, id, field)) };
    const SUBTYPES: [&str; 7] =
        ["general", "function", "byte(deprecated)", "UUID(deprecated)", "UUID", "MD5", "encrypt"];
    ensure!(
        id.subtype() == Binary::UUID,
        Code::TypeMismatch,
        "BSON field '{field}' is the wrong binData type '{}', expected type 'UUID'",
        SUBTYPES.get(usize::from(id.subtype())).unwrap_or(&"Custom")
    );
    id.as_uuid()
        .ok_or_else(|| error!(Code::InvalidUUID, "uuid must be a 16-byte binary field with UUID (4) subtype"))
}

/// Every read goes to the one server, so a read preference only has to be well formed.
fn allows_secondary(preference: DocumentRef) -> Result<bool> {
    let mode = text(preference.get("mode"), "readPreference.mode")?;
    let primary = match mode {
        "primary" => true,
        "primaryPreferred" | "secondary" | "secondaryPreferred" | "nearest" => false,
        _ => return Err(bad_enumeration("readPreference.mode", mode)),
    };
    for (name, value) in preference.iter() {
        match (name, value) {
            ("tags", ValueRef::Array(sets)) if primary => ensure!(
                sets.iter().all(|tags| tags.as_document().is_some_and(DocumentRef::is_empty)),
                Code::BadValue,
                "Only empty tags are allowed with primary read preference"
            ),
            ("maxStalenessSeconds", _) => ensure!(
                !matches!(value.as_clamped_i64(), Some(1..90)),
                160,
                "maxStalenessSeconds value cannot be less than 90"
            ),
            _ => {}
        }
    }
    Ok(!primary)
}

fn check_database_name(name: &str) -> Result<()> {
    let length = name.len();
    ensure!(length <= 63, Code::InvalidNamespace, "db name must be at most 63 characters, found: {length}");
    match name.bytes().find(|byte| matches!(byte, 0 | b'.')) {
        None => Ok(()),
        Some(0) => bail!(Code::InvalidNamespace, "namespace cannot have embedded null characters"),
        Some(_) => bail!(Code::InvalidNamespace, "'.' is an invalid character in a db name: {name}"),
    }
}
