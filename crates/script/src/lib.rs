//! JavaScript over BSON values, on QuickJS.
//!
//! A [`Sandbox`] runs the functions of one command (`$where`, `$function`, `$accumulator`, `mapReduce`), in a child process.
//! The shell builds on the [`Engine`] underneath. The engine has no access to files or the network unless
//! its owner adds functions for that.
//!
//! ```text
//! let sum = Sandbox::default().run(Usage::Call, &"function (a, b) { return a + b }".into(), array![1, 2], cx)?;
//! assert_eq!(sum, Value::Double(3.0));
//! ```

mod allocator;
mod channel;
mod convert;
mod emitter;
mod engine;
mod link;
mod natives;
mod protocol;
mod reads;
mod sandbox;
mod session;
mod start;
mod worker;

pub use convert::{from_js, to_js};
pub use engine::{Dialect, Engine, Prelude, throw};
pub use reads::fields_of_this;
pub use sandbox::{Sandbox, Usage};
