//! One connection, driven by the thread that waits for its answers.
//!
//! Statements go out in batches, and a batch is one round trip.

use std::error::Error as _;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use super::Url;
use super::tls::Tls;
use crate::Error;

/// A connection that makes no progress for this long is given up.
const PATIENCE: Duration = Duration::from_secs(120);

/// None is needed for right answers, so an engine may refuse any. Every statement is written for one
/// plan, a walk along an index, which must not depend on statistics.
const TUNING: [&str; 7] = [
    "SET idle_in_transaction_session_timeout = '30s'",
    "SET plan_cache_mode = force_generic_plan",
    "SET enable_seqscan = off",
    "SET enable_bitmapscan = off",
    "SET enable_hashjoin = off",
    "SET enable_mergejoin = off",
    "SET jit = off",
];

pub struct Step<'a> {
    pub sql: &'static str,
    pub parameters: Vec<Box<dyn ToSql + Sync + 'a>>,
}

/// A statement and the values of its parameters.
macro_rules! step {
    ($sql:expr $(, $parameter:expr)* $(,)?) => {
        $crate::postgres::connection::Step { sql: $sql, parameters: vec![$(Box::new($parameter)),*] }
    };
}
pub(super) use step;

pub enum Fault {
    /// The connection is of no more use. What was sent on it may or may not have run.
    Lost(String),
    /// The statement lost a race with another transaction, and may succeed if tried again.
    Raced,
    Failed(Error),
}

pub type Outcome<T> = Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        const RACES: [SqlState; 5] = [
            SqlState::T_R_SERIALIZATION_FAILURE,
            SqlState::T_R_DEADLOCK_DETECTED,
            SqlState::LOCK_NOT_AVAILABLE,
            SqlState::UNIQUE_VIOLATION,
            SqlState::NOT_NULL_VIOLATION,
        ];
        let Some(refusal) = error.as_db_error() else {
            return Self::Lost(error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}")));
        };
        let (code, message) = (refusal.code(), refusal.message());
        match code {
            _ if RACES.contains(code) => Self::Raced,
            &SqlState::DISK_FULL => Error::DiskFull(format!("PostgreSQL: {message}")).into(),
            &SqlState::READ_ONLY_SQL_TRANSACTION | &SqlState::QUERY_CANCELED => Self::Lost(message.into()),
            _ if refusal.parsed_severity() != Some(Severity::Error) => Self::Lost(message.into()),
            _ => Error::Io(format!("PostgreSQL: {message}")).into(),
        }
    }
}

type Task<'a, T> = Pin<Box<dyn Future<Output = Result<T, tokio_postgres::Error>> + 'a>>;
type Socket = Pin<Box<dyn Future<Output = Result<(), tokio_postgres::Error>> + Send>>;

pub struct Connection {
    client: Client,
    socket: Socket,
    prepared: HashMap<&'static str, Statement>,
    /// The pool's epoch when this was opened.
    pub epoch: u64,
}

impl Connection {
    /// Connects to the first host that takes writes. This runs on the runtime that watches the socket.
    pub async fn open(url: Url, tls: Tls, epoch: u64) -> Outcome<Self> {
        let attempt = tokio::time::timeout(PATIENCE / 4, url.config.connect(tls)).await;
        let (client, socket) = attempt.map_err(|_| silent())??;
        // The thread that polls it may be inside a task of another runtime, whose budget never comes back.
        let socket = Box::pin(tokio::task::unconstrained(socket));
        Ok(Self { client, socket, prepared: HashMap::default(), epoch })
    }

    pub fn configure(&mut self, schema: &str) -> Outcome<()> {
        let required =
            format!("SET search_path = \"{schema}\"; SET default_transaction_isolation = 'read committed'");
        let scripts = std::iter::once(required.as_str()).chain(TUNING);
        let tasks = scripts.map(|script| Box::pin(self.client.batch_execute(script)) as Task<_>).collect();
        Ok(drive(&mut self.socket, tasks)?.swap_remove(0)?)
    }

    /// Runs statements without parameters as one transaction.
    pub fn script(&mut self, script: &str) -> Outcome<()> {
        drive_one(&mut self.socket, Box::pin(self.client.batch_execute(script)))
    }

    pub fn query(&mut self, step: Step) -> Outcome<Vec<Row>> {
        Ok(self.batch(&[step])?.swap_remove(0))
    }

    /// The rows of each step, or the first failure.
    pub fn batch(&mut self, steps: &[Step]) -> Outcome<Vec<Vec<Row>>> {
        self.try_each(steps)?.into_iter().collect()
    }

    /// Sends all the steps before it reads any answer.
    pub fn try_each(&mut self, steps: &[Step]) -> Outcome<Vec<Outcome<Vec<Row>>>> {
        for step in steps {
            if !self.prepared.contains_key(step.sql) {
                let statement = drive_one(&mut self.socket, Box::pin(self.client.prepare(step.sql)))?;
                self.prepared.insert(step.sql, statement);
            }
        }
        let (client, prepared) = (&self.client, &self.prepared);
        let tasks = steps.iter().map(|step| {
            Box::pin(async move {
                let parameters: Vec<&(dyn ToSql + Sync)> =
                    step.parameters.iter().map(|it| &**it as _).collect();
                client.query(&prepared[step.sql], &parameters).await
            }) as Task<_>
        });
        let answers = drive(&mut self.socket, tasks.collect())?;
        Ok(answers.into_iter().map(|answer| answer.map_err(Fault::from)).collect())
    }
}

fn silent() -> Fault {
    Fault::Lost("no answer in time".into())
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn drive_one<T>(socket: &mut Socket, task: Task<T>) -> Outcome<T> {
    Ok(drive(socket, vec![task])?.swap_remove(0)?)
}

/// Polls the tasks and the socket until every task has ended. The first poll of each sends its request.
fn drive<T>(socket: &mut Socket, mut tasks: Vec<Task<T>>) -> Outcome<Vec<Result<T, tokio_postgres::Error>>> {
    let waker = Waker::from(Arc::new(Unparker(thread::current())));
    let cx = &mut Context::from_waker(&waker);
    let mut answers: Vec<_> = tasks.iter().map(|_| None).collect();
    loop {
        for (task, answer) in tasks.iter_mut().zip(&mut answers).filter(|(_, answer)| answer.is_none()) {
            if let Poll::Ready(ready) = task.as_mut().poll(cx) {
                *answer = Some(ready);
            }
        }
        if answers.iter().all(Option::is_some) {
            return Ok(answers.into_iter().flatten().collect());
        }
        if let Poll::Ready(end) = socket.as_mut().poll(cx) {
            return Err(Fault::Lost(
                end.map_or_else(|error| error.to_string(), |()| "connection closed".into()),
            ));
        }
        let parked = Instant::now();
        thread::park_timeout(PATIENCE);
        if parked.elapsed() >= PATIENCE {
            return Err(silent());
        }
    }
}
