//! JavaScript over BSON values, on QuickJS.
//!
//! A [`Sandbox`] runs the functions of one command (`$where`, `$function`, `$accumulator`, `mapReduce`), in a child process.
//! The shell builds on the [`Engine`] underneath. The engine has no access to files or the network unless
//! its owner adds functions for that.
//!
//! ```text
//! let sum = Sandbox::default().call(&"function (a, b) { return a + b }".into(), &array![1, 2], cx)?;
//! assert_eq!(sum, Value::Double(3.0));
//! ```

mod allocator;
mod channel;
mod convert;
mod engine;
mod interpreter;
mod link;
mod natives;
mod protocol;
mod sandbox;
mod worker;

pub use convert::{from_js, to_js};
pub use engine::{Dialect, Engine, throw};
pub use sandbox::Sandbox;
