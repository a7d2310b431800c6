//! A row of the command table.
//!
//! ```text
//! Command::new("distinct", distinct).needs(&[Action::Find]).reads().in_transactions(),
//! ```

use pulkdb_value::{Document, Result};

use super::Operation;
use crate::auth::Action;

/// Returns the reply without `ok`.
pub type Handler = fn(&mut Operation) -> Result<Document>;

#[derive(Clone, Copy)]
pub struct Command {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// What messages about its arguments call it.
    pub parsed_as: &'static str,
    pub handler: Handler,
    pub access: Access,
    pub admin_only: bool,
    pub test_only: bool,
    pub read_concerns: ReadConcerns,
    pub writes: bool,
    pub retryable: bool,
    pub in_transactions: bool,
    pub stable: bool,
    pub explainable: bool,
}

/// Who may run a command under `--auth`.
#[derive(Clone, Copy)]
pub enum Access {
    /// Nobody: the row has not said.
    Denied,
    /// Also clients that have not authenticated.
    Anyone,
    AnyUser,
    /// On the collection that the command's first field names.
    Collection(&'static [Action]),
    Database(&'static [Action]),
    Cluster(&'static [Action]),
    /// Any user for whom this function, by calling [`Operation::require`], returns no error.
    Checked(fn(&Operation) -> Result<()>),
}

/// The levels of read concern that a command takes outside a transaction.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadConcerns {
    Local,
    AllButSnapshot,
    All,
}

/// Declares builder methods that each set one field.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $kind:ty)?) => $field:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const fn $name(mut self $(, $argument: $kind)?) -> Self {
            self.$field = $value;
            self
        })*
    };
}

impl Command {
    pub const fn new(name: &'static str, handler: Handler) -> Self {
        Self {
            name,
            aliases: &[],
            parsed_as: name,
            handler,
            access: Access::Denied,
            admin_only: false,
            test_only: false,
            read_concerns: ReadConcerns::Local,
            writes: false,
            retryable: false,
            in_transactions: false,
            stable: false,
            explainable: false,
        }
    }

    setters! {
        aliases(names: &'static [&'static str]) => aliases = names;
        /// For commands whose errors name another parser, such as `FindCommandRequest`.
        parsed_as(name: &'static str) => parsed_as = name;

        for_anyone() => access = Access::Anyone;
        for_any_user() => access = Access::AnyUser;
        /// On the collection that the command's first field names.
        needs(actions: &'static [Action]) => access = Access::Collection(actions);
        needs_on_database(actions: &'static [Action]) => access = Access::Database(actions);
        needs_on_cluster(actions: &'static [Action]) => access = Access::Cluster(actions);
        /// `check` runs before the handler, and only under `--auth`.
        authorized_by(check: fn(&Operation) -> Result<()>) => access = Access::Checked(check);

        admin_only() => admin_only = true;
        /// Exists only under `enableTestCommands`.
        test_only() => test_only = true;
        /// Takes every read concern, and needs a primary.
        reads() => read_concerns = ReadConcerns::All;
        reads_without_snapshot() => read_concerns = ReadConcerns::AllButSnapshot;
        /// Takes a write concern, and needs a primary.
        writes() => writes = true;
        /// Takes a `txnNumber` outside a transaction.
        retryable() => retryable = true;
        in_transactions() => in_transactions = true;
        /// Is part of Stable API version 1.
        stable() => stable = true;
        /// Its handler describes its plan, and changes nothing, when [`Operation::explain`] is set.
        explainable() => explainable = true;
    }
}
