//! What is known about a command before it reads a document.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use pulkdb_script::Sandbox;
use pulkdb_value::{
    Array, Code, Collation, Context, Document, Error, Result, Row, Value, bail, ensure, time,
};

use crate::limits::LARGE_CONSTANT;
use crate::{Dependencies, Expression};

/// The facts of one command and the variables in scope. Cloning is cheap.
#[derive(Clone, Default)]
pub struct Environment {
    pub collation: Option<Collation>,
    /// `$$CLUSTER_TIME`, which is an error to read when absent.
    pub cluster_time: Option<u64>,
    /// `$$USER_ROLES`.
    pub user_roles: Array,
    /// Refuses JavaScript, as `--noscripting` asks.
    pub no_scripting: bool,
    /// Refuses `$function` while parsing, as the expression is a validator's and outlives its command.
    pub in_validator: bool,
    pub(crate) no_clock: bool,
    /// How many milliseconds the server's clock is ahead of the machine's.
    pub clock_offset: i64,
    /// Keeps the clock from the command's `let` alone, as `find` and `aggregate` do.
    pub let_precedes_clock: bool,
    scope: Option<Arc<Declaration>>,
    command: Arc<Command>,
    folding_error: Arc<OnceLock<Error>>,
}

/// Shared by every scope of a command.
#[derive(Default)]
struct Command {
    now: OnceLock<i64>,
    sandbox: OnceLock<Sandbox>,
    scripts: AtomicUsize,
}

/// A variable whose value comes later. Shadowing makes a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variable(u64);

#[derive(Clone)]
pub(crate) enum Meaning {
    Known(Value),
    Declared(Variable),
}

struct Declaration {
    name: Box<str>,
    meaning: Meaning,
    outer: Option<Arc<Declaration>>,
}

impl Drop for Declaration {
    /// A `let` can hold more variables than the stack has room to drop recursively.
    fn drop(&mut self) {
        let mut outer = self.outer.take();
        while let Some(mut next) = outer.and_then(Arc::into_inner) {
            outer = next.outer.take();
        }
    }
}

impl Environment {
    pub fn with_collation(mut self, collation: Option<Collation>) -> Self {
        self.collation = collation;
        self
    }

    /// Makes `$$NOW` and `$$CLUSTER_TIME` errors to read, as they are in `count` and `distinct`.
    pub fn without_clock(self) -> Self {
        Self { no_clock: true, ..self }
    }

    pub fn collation(&self) -> Option<&Collation> {
        self.collation.as_ref()
    }

    /// `$$NOW`: the clock when the command first asked for it.
    pub fn now(&self) -> i64 {
        *self.command.now.get_or_init(|| time::now() + self.clock_offset)
    }

    /// Where the command's JavaScript runs.
    pub fn javascript(&self) -> Result<Sandbox> {
        ensure!(
            !self.no_scripting,
            31264,
            "Cannot run server-side javascript without the javascript engine enabled"
        );
        self.command.scripts.fetch_add(1, Relaxed);
        Ok(self.command.sandbox.get_or_init(Sandbox::default).clone())
    }

    /// How many operators and accumulators of the command have asked for [`Environment::javascript`].
    pub fn script_count(&self) -> usize {
        self.command.scripts.load(Relaxed)
    }

    /// Gives the command's JavaScript global variables, as `mapReduce`'s `scope` does. It must come
    /// before anything is parsed.
    pub fn with_javascript_globals(self, globals: Document) -> Self {
        self.command.sandbox.get_or_init(|| Sandbox::with_globals(globals));
        self
    }

    /// Adds a command's `let`. Each variable sees those before it.
    pub fn with_let(mut self, variables: &Document, cx: &Context) -> Result<Self> {
        for (name, value) in variables.iter() {
            cx.check()?;
            let is_constant = ["NOW", "CLUSTER_TIME", "USER_ROLES"].contains(&name);
            ensure!(!is_constant, 4738901, "Attempt to set internal constant: {name}");
            check_declared_name(name).map_err(|error| error.context("Invalid 'let' parameter"))?;
            let no_clock = self.no_clock || self.let_precedes_clock;
            let expression = Expression::parse(&value, &Self { no_clock, ..self.clone() })?;
            let mut needs = Dependencies::default();
            expression.dependencies(&mut needs);
            ensure!(
                !needs.reads_document(),
                4890500,
                "Command let Expression tried to access a field, but this is not allowed becauseCommand let \
                 Expressions run before the query examines any documents."
            );
            let mut value = expression.evaluate(&Row::default(), cx)?;
            value.charge(LARGE_CONSTANT)?;
            self = self.define(name, value);
        }
        Ok(self)
    }

    /// A scope with one more constant, whose name is not checked: `$$KEEP` is one.
    pub fn define(&self, name: &str, value: Value) -> Self {
        self.with(name, Meaning::Known(value))
    }

    /// A scope with one more user variable, to be given to [`Expression::bind`] or
    /// [`Expression::evaluate_with`].
    pub fn declare(&self, name: &str) -> Result<(Self, Variable)> {
        check_declared_name(name)?;
        Ok(self.declare_system(name))
    }

    pub(crate) fn declare_system(&self, name: &str) -> (Self, Variable) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let variable = Variable(NEXT.fetch_add(1, Relaxed));
        (self.with(name, Meaning::Declared(variable)), variable)
    }

    fn with(&self, name: &str, meaning: Meaning) -> Self {
        let declaration = Declaration { name: name.into(), meaning, outer: self.scope.clone() };
        Self { scope: Some(Arc::new(declaration)), ..self.clone() }
    }

    pub(crate) fn lookup(&self, name: &str) -> Option<&Meaning> {
        std::iter::successors(self.scope.as_deref(), |declaration| declaration.outer.as_deref())
            .find(|declaration| &*declaration.name == name)
            .map(|declaration| &declaration.meaning)
    }

    /// The first error met while folding the constants of any expression of this command. mongod
    /// reports it only once the whole command has parsed.
    pub fn folding_error(&self) -> Option<Error> {
        self.folding_error.get().cloned()
    }

    /// The same scope with a [`Environment::folding_error`] of its own, for expressions whose faults
    /// mongod reports at another time than the command's.
    pub fn apart(&self) -> Self {
        Self { folding_error: Arc::default(), ..self.clone() }
    }

    pub(crate) fn note_folding_error(&self, error: &Error) {
        self.folding_error.get_or_init(|| error.clone());
    }
}

/// Capitals are for system variables, of which only `CURRENT` can be rebound.
fn check_declared_name(name: &str) -> Result<()> {
    if name == "CURRENT" { Ok(()) } else { check_name(name, char::is_ascii_lowercase) }
}

pub(crate) fn check_name(name: &str, may_start: fn(&char) -> bool) -> Result<()> {
    let Some(first) = name.chars().next() else {
        bail!(Code::FailedToParse, "empty variable names are not allowed")
    };
    ensure!(
        may_start(&first) || !first.is_ascii(),
        Code::FailedToParse,
        "'{name}' starts with an invalid character for a user variable name"
    );
    match name.chars().find(|c| c.is_ascii() && !c.is_ascii_alphanumeric() && *c != '_') {
        Some(c) => {
            bail!(Code::FailedToParse, "'{name}' contains an invalid character for a variable name: '{c}'")
        }
        None => Ok(()),
    }
}
