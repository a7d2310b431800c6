//! The kinds of message. A worker starts with [`reply::DONE`], and then answers each request.

/// Set in a worker's environment.
pub(crate) const WORKER_VARIABLE: &str = "PULKDB_JAVASCRIPT_WORKER";
/// What an engine may allocate before it asks for more.
pub(crate) const FIRST_GRANT: usize = 1 << 20;

/// From the server. A body is an array of inputs, to be taken in order. Where a function is meant, the message's
/// number counts those compiled before it.
pub(crate) mod request {
    /// Each field of an input becomes a global variable.
    pub const GLOBALS: u8 = 0;
    /// An input is a function's source.
    pub const COMPILE: u8 = 1;
    /// An input is an array of arguments.
    pub const CALL: u8 = 2;
    /// An input is a document for `$where`.
    pub const MATCH: u8 = 3;
    /// An input is a document for `mapReduce`.
    pub const MAP: u8 = 4;
    /// The first input is a state. Each other holds the arguments that follow it in a call, which gives the next state.
    /// Only the last state becomes BSON again, and is the one result.
    pub const FOLD: u8 = 5;
    /// Replaces the engine by a new one.
    pub const RESET: u8 = 6;
    /// The answer to [`super::reply::GROW`] and [`super::reply::BUSY`].
    pub const GO_ON: u8 = 7;
}

/// From the worker.
pub(crate) mod reply {
    /// The body is an array of results. The worker leaves the other inputs once it has taken long, or has made much.
    pub const DONE: u8 = 0;
    /// The last of the results is the message of an error, and the number is its code.
    pub const FAILED: u8 = 1;
    /// Asks to hold this number of bytes in all. The server ends a worker that may not.
    pub const GROW: u8 = 2;
    /// The heap is at its limit, and the worker cannot go on.
    pub const EXHAUSTED: u8 = 3;
    /// A long fold is between two calls, each of which has its own time limit.
    pub const BUSY: u8 = 4;
}
