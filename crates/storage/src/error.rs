//! What can go wrong in a store.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// A written or guarded key changed after the transaction's snapshot. Nothing was written.
    Conflict,
    /// The store no longer keeps what this snapshot needs.
    SnapshotExpired,
    /// The change log no longer reaches back to the position asked for.
    HistoryLost,
    /// Long work was given up, since it was no longer wanted.
    Stopped,
    /// The store is closed or out of reach. Trying again later may work.
    Unavailable(String),
    /// There is no room on the disk. Nothing was written.
    DiskFull(String),
    /// The operating system failed a read or a write.
    Io(String),
    /// Stored bytes are not what was written. The text names them.
    Corrupt(String),
    /// The store cannot be used as asked. The text is one line that says what to do.
    Open(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflict => f.write_str("another write changed the same data"),
            Self::SnapshotExpired => f.write_str("the snapshot is too old"),
            Self::HistoryLost => f.write_str("the change log no longer reaches back that far"),
            Self::Stopped => f.write_str("the work was stopped"),
            Self::Corrupt(what) => write!(f, "data is corrupt: {what}"),
            Self::Unavailable(text) | Self::DiskFull(text) | Self::Io(text) | Self::Open(text) => {
                f.write_str(text)
            }
        }
    }
}

impl std::error::Error for Error {}
