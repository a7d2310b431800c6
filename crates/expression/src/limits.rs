//! Bounds on computed values, checked before the memory is spent.

use pulkdb_value::{
    ArrayBuilder, Code, Error, MAX_DEPTH, Reservation, Result, ValueRef, check_depth, ensure, error,
};

/// The most that one value or one accumulator may hold.
pub(crate) const MAX_BYTES: usize = 100 * 1024 * 1024;

/// A growing value asks the server for room at each multiple of this.
const STEP: usize = 1 << 20;

/// A command can have so many constants that all but the smallest are charged.
pub(crate) const LARGE_CONSTANT: usize = 256;

/// A value may pass the depth of a reply for a while, as in mongod, but not so far that code which
/// recurses over it runs out of stack.
const MAX_COMPUTED_DEPTH: usize = 2 * MAX_DEPTH + 16;
/// A type, an empty name, a length and a terminator.
const BYTES_PER_LEVEL: usize = 7;

const TOO_LARGE: &str = "would use too much memory and cannot spill";
const TOO_DEEP: &str =
    "cannot convert document to BSON because it exceeds the limit of 200 levels of nesting";

#[inline]
pub(crate) fn check_size(operator: &str, bytes: usize) -> Result<()> {
    if bytes < STEP { Ok(()) } else { check_large(operator, bytes) }
}

#[cold]
fn check_large(operator: &str, bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, Code::ExceededMemoryLimit, "{operator} {TOO_LARGE}");
    // A buffer is copied as it grows.
    Reservation::check(2 * bytes)
}

/// Whether `value` may go inside a container that already takes `used` bytes.
#[inline]
pub fn check_nesting(operator: &str, used: usize, value: ValueRef) -> Result<()> {
    let size = value.size();
    if (used + size) / STEP > used / STEP || used + size > MAX_BYTES {
        check_large(operator, used + size)?;
    }
    ensure!(
        size < MAX_COMPUTED_DEPTH * BYTES_PER_LEVEL || check_depth(value, MAX_COMPUTED_DEPTH),
        Code::Overflow,
        "{TOO_DEEP}"
    );
    Ok(())
}

#[inline]
pub(crate) fn push(operator: &str, array: &mut ArrayBuilder, value: ValueRef) -> Result<()> {
    check_nesting(operator, array.size(), value)?;
    array.push(value);
    Ok(())
}

/// mongod notices a value that outgrows the limits in the `$reduce` that feeds it, not in the
/// operator that builds it.
pub(crate) fn blame_reduce(error: Error) -> Error {
    match error.message() {
        TOO_DEEP => error!(Code::Overflow, "$reduce accumulated value exceeded max allowable BSON depth"),
        message if message.ends_with(TOO_LARGE) => error!(error.code(), "$reduce {TOO_LARGE}"),
        _ => error,
    }
}
