//! Change streams: writers leave a note of each change in the store's log, and streams turn notes
//! into events.

mod note;
mod oplog;
mod stream;
mod token;

pub use note::EventKind;
pub(crate) use note::Notes;
pub(crate) use oplog::OplogScan;
pub use oplog::is_oplog;
pub use stream::{ChangeStream, Image, Scope, StreamOptions};
pub use token::{Bookmark, Token};
