//! The options that `create` and `collMod` share, each with its range or its list of values.

use pulkdb_expression::Environment;
use pulkdb_query::Validator;
use pulkdb_value::arguments::{Field, FromArgument, bad_enumeration, check_range};
use pulkdb_value::{Binary, Code, Document, Namespace, Result, Str, Value, arguments, display, doc, ensure};

use crate::dispatch::uuid;

pub const MAX_CAPPED_SIZE: i64 = 1 << 50;

pub struct Uuid(pub Binary);

impl FromArgument for Uuid {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        Ok(Self(Binary::new(Binary::UUID, &uuid(value.as_ref(), field)?)))
    }
}

pub struct CappedSize(pub Value);

impl FromArgument for CappedSize {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        Ok(Self(Value::integer(check_range(
            field.name,
            i64::from_argument(value, field)?,
            1,
            MAX_CAPPED_SIZE,
        )?)))
    }
}

pub struct CappedMax(pub i32);

impl FromArgument for CappedMax {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        let max = i64::from_argument(value, field)?;
        ensure!(
            max < 1 << 31,
            Code::BadValue,
            "BSON field '{}' value must be < 2147483648, actual value '{max}'",
            field.name
        );
        Ok(Self(if max > 0 { max as i32 } else { i32::MAX }))
    }
}

fn one_of(names: &[&str], value: Value, field: Field) -> Result<Str> {
    let name = Str::from_argument(value, field)?;
    if names.contains(&&*name) { Ok(name) } else { Err(bad_enumeration(field, name)) }
}

pub struct ValidationLevel(pub Str);

impl FromArgument for ValidationLevel {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        ensure!(
            value.as_str() != Some("constraint"),
            Code::InvalidOptions,
            "Validation level 'constraint' is not supported with current FCV"
        );
        one_of(&["off", "strict", "moderate"], value, field).map(Self)
    }
}

pub struct ValidationAction(pub Str);

impl FromArgument for ValidationAction {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        one_of(&["error", "warn", "errorAndLog"], value, field).map(Self)
    }
}

arguments! {
    pub struct Images { enabled: bool }
}

impl Images {
    /// The option as it is stored: not at all, when it is off.
    pub fn stored(&self) -> Value {
        if self.enabled { doc! { "enabled": true }.into() } else { Value::Null }
    }
}

/// Checks that a validator may stand on this collection, and that it parses. `prefix` wraps its parse errors.
pub fn check_validator(
    validator: &Document,
    namespace: &Namespace,
    uuid: &Binary,
    environment: &Environment,
    prefix: Option<&str>,
) -> Result<()> {
    if validator.is_empty() {
        return Ok(());
    }
    let (database, uuid) = (namespace.database(), display::uuid(&uuid.as_uuid().unwrap_or_default()));
    ensure!(
        !namespace.is_system(),
        Code::InvalidOptions,
        "Document validators not allowed on system collection {namespace} with UUID {uuid}"
    );
    ensure!(
        !matches!(database, "admin" | "config" | "local"),
        Code::InvalidOptions,
        "Document validators are not allowed on collection {namespace} with UUID {uuid} in the {database} internal database"
    );
    Validator::parse(validator, environment)
        .map(drop)
        .map_err(|fault| prefix.into_iter().fold(fault, |fault, prefix| fault.context(prefix)))
}
