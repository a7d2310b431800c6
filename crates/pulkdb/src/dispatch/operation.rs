//! One run of one command: all that a handler is given.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use pulkdb_storage::Position;
use pulkdb_value::arguments::{Arguments, Field, FromArgument};
use pulkdb_value::{Context, Document, Result, Value};
use pulkdb_wire::Sequence;

use super::Command;
use super::generic::{self, Generic};
use crate::auth::Rights;
use crate::client::Client;
use crate::state::State;

pub struct Operation<'a> {
    pub server: &'a Arc<State>,
    pub client: &'a Arc<Client>,
    pub command: &'static Command,
    /// From `$db`. It is short enough and has no dot or NUL; the rest is for `Namespace` to check.
    pub database: &'a str,
    pub body: &'a Document,
    pub sequences: &'a [Sequence],
    pub generic: Generic<'a>,
    pub cx: Context,
    pub access: pulkdb_engine::Access,
    /// Set when the command stands inside an `explain`.
    pub explain: Option<pulkdb_engine::Verbosity>,
    /// Who the client is. Ask [`Operation::require`] what it may do.
    pub rights: Option<Arc<Rights>>,
    /// Fields for the end of the reply, whether or not the command succeeds.
    pub trailer: Document,
    /// Set by a handler that has written. The reply waits for it to be durable if the write concern asks.
    pub committed: Option<Position>,
    pub before_reply: BeforeReply,
    /// The data of the `failCommand` fail point, if it struck this command.
    pub injected: Document,
    pub reads_change_stream: bool,
}

/// What the connection does, without holding a thread, between the handler and the reply.
#[derive(Clone, Copy)]
pub enum BeforeReply {
    Nothing,
    Durable(Position),
    /// Waits for the topology to move past `counter`, and then answers `hello` afresh.
    TopologyChange {
        counter: i64,
        patience: Duration,
        primary_field: &'static str,
    },
    /// Closes the connection instead of replying.
    Disconnect,
}

impl<'a> Operation<'a> {
    /// The command's name as the client spelled it.
    pub fn spelling(&self) -> &'a str {
        self.body.names().next().unwrap_or_default()
    }

    /// The value of the first field, which names the command.
    pub fn subject(&self) -> Value {
        self.body.first().map_or_default(|(_, value)| value)
    }

    /// Parses the body. The first field and the generic arguments need not be declared.
    pub fn arguments<T: Arguments>(&self) -> Result<T> {
        self.arguments_besides(&[])
    }

    /// Also lets `others` pass, such as the fields read with [`Operation::documents`].
    pub fn arguments_besides<T: Arguments>(&self, others: &[&str]) -> Result<T> {
        let spelling = self.spelling();
        let known = |name: &str| Ok(name == spelling || generic::is_generic(name) || others.contains(&name));
        T::parse_with(self.body, &self.command.parsed_as, &known)
    }

    /// For commands that ignore fields they do not know.
    pub fn lenient_arguments<T: Arguments>(&self) -> Result<T> {
        T::parse_with(self.body, &self.command.parsed_as, &|_| Ok(true))
    }

    /// For commands that have no arguments of their own.
    pub fn no_arguments(&self) -> Result<()> {
        pulkdb_value::arguments! { struct Nothing { _comment: Option<Value> } }
        self.arguments::<Nothing>().map(drop)
    }

    /// A required array of documents, whether it came in the body or as a document sequence.
    pub fn documents(&self, name: &str) -> Result<Cow<'a, [Document]>> {
        if let Some(sequence) = self.sequences.iter().find(|sequence| sequence.name == name) {
            return Ok(Cow::Borrowed(&sequence.documents));
        }
        let field = Field { parent: &self.command.parsed_as, name: &name };
        match self.body.get(name) {
            value if value.is_nullish() => Vec::absent(field),
            value => Vec::from_argument(value, field),
        }
        .map(Cow::Owned)
    }
}
