//! The labels that tell a driver what to do about an error.

use pulkdb_value::Code;

use crate::dispatch::Operation;

/// The server, or the way to it, is at fault, so another try may succeed.
const UNAVAILABLE: &[Code] = &[
    Code::HostUnreachable,
    Code::HostNotFound,
    Code::NetworkTimeout,
    Code::ShutdownInProgress,
    Code::ReadConcernMajorityNotAvailableYet,
    Code::PrimarySteppedDown,
    Code::ExceededTimeLimit,
    Code::SocketException,
    Code::NotWritablePrimary,
    Code::InterruptedAtShutdown,
    Code::InterruptedDueToReplStateChange,
    Code::NotPrimaryNoSecondaryOk,
    Code::NotPrimaryOrSecondary,
];

/// The transaction is over and wrote nothing.
const TRANSIENT: &[Code] = &[
    Code::WriteConflict,
    Code::LockTimeout,
    Code::PreparedTransactionInProgress,
    Code::SnapshotTooOld,
    Code::SnapshotUnavailable,
    Code::NoSuchTransaction,
];

const RESUMABLE: &[Code] =
    &[Code(63), Code::StaleEpoch, Code::RetryChangeStream, Code::FailedToSatisfyReadPreference, Code(13388)];

/// The labels for a command's error, or for its write concern's.
pub fn error_labels(op: &Operation, error: Option<Code>, concern: Option<Code>) -> Vec<&'static str> {
    let among = |code: Option<Code>, codes: &[Code]| code.is_some_and(|code| codes.contains(&code));
    let ends = matches!(op.command.name, "commitTransaction" | "abortTransaction");
    let in_transaction = op.generic.in_transaction;
    // If the write concern failed too, the transaction may have been committed after all.
    let transient = among(error, TRANSIENT) && (error != Some(Code::NoSuchTransaction) || concern.is_none());
    let mut labels = Vec::new();
    if in_transaction && (transient || !ends && among(error, UNAVAILABLE)) {
        labels.push("TransientTransactionError");
    } else if op.generic.txn_number.is_some()
        && (ends || !in_transaction)
        && (among(error, UNAVAILABLE) || among(concern, UNAVAILABLE))
    {
        labels.push("RetryableWriteError");
    }
    let first_stage = op.body.get_ref("pipeline").as_array().and_then(|stages| stages.get(0).as_document());
    let opens_change_stream = first_stage.is_some_and(|stage| !stage.get("$changeStream").is_missing());
    if (op.reads_change_stream || opens_change_stream)
        && (among(error, UNAVAILABLE) || among(error, RESUMABLE))
    {
        labels.push("ResumableChangeStreamError");
    }
    labels
}
