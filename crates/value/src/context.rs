//! What lets an operation be stopped, and lets it get out of the way of others.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::charge::Account;
use crate::{Code, Pool, Result, bail, ensure, error};

/// How long an operation may hold an event-loop thread.
const INLINE_TIME: Duration = Duration::from_millis(1);
/// A prime, so that no loop that calls `check` on two contexts in turn always checks the same one.
const CALLS_PER_CHECK: u32 = 61;

thread_local! {
    static CALLS_LEFT: Cell<u32> = const { Cell::new(CALLS_PER_CHECK) };
    static CURRENT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

#[inline]
fn is_due() -> bool {
    let left = CALLS_LEFT.get() - 1;
    CALLS_LEFT.set(if left == 0 { CALLS_PER_CHECK } else { left });
    left == 0
}

/// Whether `test` accepts an item. It checks the context of the thread between them.
#[inline]
pub fn any<T>(items: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
        Context::check_current()?;
    }
    Ok(false)
}

/// The converse of [`any`].
#[inline]
pub fn all<T>(items: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    Ok(!any(items, |item| Ok(!test(item)?))?)
}

/// Gives its thread back the context that it had before [`Context::enter`].
#[must_use]
pub struct Entered(Option<Context>, PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// Stops an operation from another thread, with the code that it then fails with.
#[derive(Default)]
pub struct KillSwitch(AtomicI32);

impl KillSwitch {
    pub fn kill(&self, code: Code) {
        self.0.store(code.0, Relaxed);
    }

    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

/// One operation's deadline, kill switch and pool of memory. The default has none of them.
pub struct Context {
    /// How many milliseconds the server's clock is ahead of the machine's.
    pub clock_offset: i64,
    started: Instant,
    deadline: Option<Instant>,
    kill: Option<Arc<KillSwitch>>,
    leave_event_loop: fn(),
    left: AtomicBool,
    pub(crate) account: Arc<Account>,
}

impl Default for Context {
    fn default() -> Self {
        Self::new(None, || {})
    }
}

impl Context {
    /// `leave_event_loop` is called at most once, when the operation runs long or is about to wait.
    pub fn new(kill: Option<Arc<KillSwitch>>, leave_event_loop: fn()) -> Self {
        Self {
            clock_offset: 0,
            started: Instant::now(),
            deadline: None,
            kill,
            leave_event_loop,
            left: AtomicBool::new(false),
            account: Arc::default(),
        }
    }

    /// Has its [reservations](crate::Reservation) made in this pool.
    pub fn drawing_on(mut self, pool: &Arc<Pool>) -> Self {
        Arc::get_mut(&mut self.account).map(|account| account.pool.insert(pool.clone()));
        self
    }

    pub fn started(&self) -> Instant {
        self.started
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    /// Call once per turn of any loop that input can make long. Most calls only count.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if is_due() { self.check_now() } else { Ok(()) }
    }

    /// Makes this the context of the thread for as long as the guard lives. A later change of its deadline is
    /// not seen.
    pub fn enter(&self) -> Entered {
        let copy = Self {
            kill: self.kill.clone(),
            left: self.left.load(Relaxed).into(),
            account: self.account.clone(),
            ..*self
        };
        Entered(CURRENT.replace(Some(copy)), PhantomData)
    }

    /// The context of the thread, for what has none at hand: parsers, and callbacks from C.
    pub fn with_current<T>(work: impl FnOnce(&Self) -> T) -> T {
        CURRENT.with_borrow(|current| match current {
            Some(current) => work(current),
            None => work(&Self::default()),
        })
    }

    /// [`Context::check`] on the context of the thread.
    #[inline]
    pub fn check_current() -> Result<()> {
        if is_due() { Self::with_current(Self::check_now) } else { Ok(()) }
    }

    /// [`Context::check`] for loops with slow turns.
    pub fn check_now(&self) -> Result<()> {
        match self.kill.as_ref().map_or(Code(0), |kill| Code(kill.0.load(Relaxed))) {
            Code(0) => {}
            Code::InterruptedAtShutdown => bail!(Code::InterruptedAtShutdown, "interrupted at shutdown"),
            code => bail!(code, "operation was interrupted"),
        }
        let now = Instant::now();
        ensure!(
            self.deadline.is_none_or(|end| now < end),
            Code::MaxTimeMSExpired,
            "operation exceeded time limit"
        );
        if now - self.started > INLINE_TIME {
            self.blocking(|| ());
        }
        Ok(())
    }

    /// Waits for work that is slow to stop, for as long as the operation may go on. The work has a thread of its
    /// own, whose context is killed when the wait is given up.
    pub fn await_thread<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let ((done, outcome), kill) = (mpsc::channel(), Arc::<KillSwitch>::default());
        self.check_now()?;
        let own = Self::new(Some(kill.clone()), || {});
        let started = thread::Builder::new().spawn(move || {
            let _current = own.enter();
            _ = done.send(work());
        });
        started.map_err(|cause| error!(Code::InternalError, "cannot start a thread: {cause}"))?;
        loop {
            match self.blocking(|| outcome.recv_timeout(Duration::from_millis(10))) {
                Ok(output) => return Ok(output),
                Err(RecvTimeoutError::Timeout) => {
                    self.check_now().inspect_err(|error| kill.kill(error.code()))?
                }
                Err(_) => bail!(Code::InternalError, "This is a bug in pulkdb: a thread panicked"),
            }
        }
    }

    /// Runs work that waits, or that runs long without calling `check`.
    pub fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        if !self.left.load(Relaxed) && !self.left.swap(true, Relaxed) {
            (self.leave_event_loop)();
        }
        work()
    }
}
