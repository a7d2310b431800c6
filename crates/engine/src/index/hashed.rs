//! Hashed indexes.

use pulkdb_expression::hashed_index_key;
use pulkdb_value::{Collation, Document, Result, ValueRef, bail, ensure, key};
use smallvec::SmallVec;

use super::kind::{Emit, scalar_at};
use super::{Field, Index, Kind, Role};

pub(super) fn compile(spec: &Document, pattern: &Document, fields: &mut [Field]) -> Result<Kind> {
    let mut count = 0;
    for (field, _) in fields.iter_mut().zip(pattern.iter()).filter(|(_, (_, value))| !value.is_number()) {
        field.role = Role::Hash;
        count += 1;
    }
    ensure!(
        count == 1,
        31303,
        "A maximum of one index field is allowed to be hashed but found {count} for 'key' {pattern}"
    );
    ensure!(
        !spec.get_ref("unique").is_truthy(),
        16764,
        "Currently hashed indexes cannot guarantee uniqueness. Use a regular index."
    );
    Ok(Kind::Hashed)
}

/// Values that are equal under the collation have the same hash.
pub(crate) fn hash(value: ValueRef, collation: Option<&Collation>) -> i64 {
    match value {
        ValueRef::Missing => hashed_index_key(ValueRef::Null),
        ValueRef::String(_) | ValueRef::Symbol(_) | ValueRef::Document(_) if collation.is_some() => {
            hashed_index_key(ValueRef::String(&key::to_vec(value, collation)))
        }
        _ => hashed_index_key(value),
    }
}

pub(super) fn visit(index: &Index, document: &Document, emit: Emit) -> Result<()> {
    let mut values = SmallVec::<ValueRef, 4>::new();
    for field in &index.fields {
        match scalar_at(document.as_ref(), &field.path) {
            Ok(value) => values.push(value),
            Err(depth) => bail!(
                16766,
                "Error: hashed indexes do not currently support array values. Found array at path: {}",
                field.path.prefix(depth)
            ),
        }
    }
    if index.sparse && values.iter().all(|value| value.is_missing()) {
        return Ok(());
    }
    for (value, _) in
        values.iter_mut().zip(&index.fields).filter(|(_, field)| matches!(field.role, Role::Hash))
    {
        *value = ValueRef::Long(hash(*value, index.collation.as_ref()));
    }
    emit(&values, None)
}
