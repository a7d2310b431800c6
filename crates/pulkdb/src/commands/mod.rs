//! The commands. Each file holds one family: its rows, as `COMMANDS`, and their handlers.

mod accounts;
mod administration;
pub mod aggregate;
mod authentication;
mod bulk_write;
mod clock;
pub mod collections;
mod cursors;
mod default_concerns;
mod distinct;
mod explain;
mod find_and_modify;
mod fixtures;
pub mod hello;
mod indexes;
mod information;
mod integrity;
mod map_reduce;
mod parameters;
mod read;
mod replica_set;
pub mod sessions;
mod storage;
mod write;

use std::sync::LazyLock;

use foldhash::HashMap;
use pulkdb_value::Result;

use crate::dispatch::Command;
use crate::parameters::Parameter;
use crate::state::State;

static FAMILIES: &[&[Command]] = &[
    accounts::info::COMMANDS,
    accounts::restore::COMMANDS,
    accounts::roles::COMMANDS,
    accounts::users::COMMANDS,
    administration::COMMANDS,
    aggregate::COMMANDS,
    authentication::COMMANDS,
    bulk_write::COMMANDS,
    clock::COMMANDS,
    collections::COMMANDS,
    cursors::COMMANDS,
    default_concerns::COMMANDS,
    explain::COMMANDS,
    find_and_modify::COMMANDS,
    fixtures::COMMANDS,
    hello::COMMANDS,
    indexes::COMMANDS,
    information::COMMANDS,
    integrity::COMMANDS,
    map_reduce::COMMANDS,
    parameters::COMMANDS,
    distinct::COMMANDS,
    read::COMMANDS,
    replica_set::COMMANDS,
    sessions::COMMANDS,
    storage::COMMANDS,
    crate::monitoring::profiler::COMMANDS,
    crate::monitoring::sizes::COMMANDS,
    crate::monitoring::status::COMMANDS,
    crate::stages::statistics::COMMANDS,
    crate::stages::operations::COMMANDS,
    write::COMMANDS,
];

/// The command table.
pub fn all() -> impl Iterator<Item = &'static Command> {
    FAMILIES.iter().copied().flatten()
}

/// The command of this name or alias, if this server has it.
pub fn find(server: &State, name: &str) -> Option<&'static Command> {
    static BY_NAME: LazyLock<HashMap<&str, &Command>> = LazyLock::new(|| {
        all()
            .flat_map(|command| {
                command.aliases.iter().chain([&command.name]).map(move |name| (*name, command))
            })
            .collect()
    });
    BY_NAME
        .get(name)
        .copied()
        .filter(|command| !command.test_only || server.parameters.is_on(Parameter::EnableTestCommands))
}

/// Brings back what commands stored before the last shutdown.
pub fn restore_settings(server: &State) -> Result<()> {
    replica_set::restore(server)?;
    default_concerns::restore(server)
}
