//! JavaScript over BSON values, on QuickJS.
//!
//! A [`Sandbox`] runs the functions of one command (`$where`, `$function`, `$accumulator`, `mapReduce`).
//! The shell builds on the [`Engine`] underneath. The engine has no access to files or the network unless
//! its owner adds functions for that.
//!
//! ```text
//! let sum = Sandbox::default().call(&"function (a, b) { return a + b }".into(), &[1.into(), 2.into()], cx)?;
//! assert_eq!(sum, Value::Double(3.0));
//! ```

mod allocator;
mod compiler;
mod convert;
mod engine;
mod natives;
mod pace;
mod sandbox;

pub use convert::{from_js, to_js};
pub use engine::{Dialect, Engine, throw};
pub use sandbox::Sandbox;
