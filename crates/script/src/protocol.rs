//! The kinds of message. A worker starts with [`reply::DONE`], and then answers each request.

/// Set in a worker's environment.
pub(crate) const WORKER_VARIABLE: &str = "PULKDB_JAVASCRIPT_WORKER";
/// What an engine may allocate before it asks for more.
pub(crate) const FIRST_GRANT: usize = 1 << 20;

/// From the server. Where a function is meant, the message's number counts those compiled before it.
pub(crate) mod request {
    /// Each field of the body becomes a global variable.
    pub const GLOBALS: u8 = 0;
    /// The body is a function's source.
    pub const COMPILE: u8 = 1;
    /// The body is an array of arguments.
    pub const CALL: u8 = 2;
    /// The body is a document for `$where`.
    pub const MATCH: u8 = 3;
    /// The body is a document for `mapReduce`.
    pub const MAP: u8 = 4;
    /// Replaces the engine by a new one.
    pub const RESET: u8 = 5;
    /// The answer to [`super::reply::GROW`].
    pub const GRANTED: u8 = 6;
}

/// From the worker.
pub(crate) mod reply {
    /// The body is a document, whose one field is the result.
    pub const DONE: u8 = 0;
    /// The number is the error's code, and the body its message.
    pub const FAILED: u8 = 1;
    /// Asks to hold this number of bytes in all. The server ends a worker that may not.
    pub const GROW: u8 = 2;
    /// The heap is at its limit, and the worker cannot go on.
    pub const EXHAUSTED: u8 = 3;
}
