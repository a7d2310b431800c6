//! The aggregation stages that only the server can answer. Each file holds its rows, as `STAGES`.
//! The privileges that they need are in `auth/pipeline.rs`.

pub mod change_stream;
pub mod operations;
mod sessions;
pub mod statistics;

use std::sync::Arc;

use pulkdb_engine::Bookmark;
use pulkdb_pipeline::{ParseContext, StageKind};
use pulkdb_value::{Code, Result, error};

use crate::dispatch::Operation;
use crate::sessions::Owner;
use crate::state::State;

pub static ALL: &[&[StageKind]] =
    &[change_stream::STAGES, operations::STAGES, sessions::STAGES, statistics::STAGES];

pub fn names() -> impl Iterator<Item = &'static str> {
    ALL.iter().copied().flatten().map(|stage| stage.name)
}

/// What a stage knows of the command that it stands in.
pub struct Host {
    pub server: Arc<State>,
    /// Whose sessions and operations are the client's own.
    pub owner: Owner,
    pub bookmark: Bookmark,
}

impl Host {
    pub fn new(op: &Operation) -> Arc<Self> {
        Arc::new(Self { server: op.server.clone(), owner: op.owner(), bookmark: Bookmark::default() })
    }

    pub fn of(context: &ParseContext) -> Result<Arc<Self>> {
        let host = context.host.clone().and_then(|host| host.downcast().ok());
        host.ok_or_else(|| {
            error!(Code::OptionNotSupportedOnView, "this stage can only run in an aggregate command")
        })
    }
}
