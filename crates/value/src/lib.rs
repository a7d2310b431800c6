//! BSON values, their order and their key encoding, and the few types every layer shares.
//!
//! A [`Document`] or [`Array`] is always shared raw BSON, validated once on arrival. Reading
//! scans the bytes; editing builds new ones.
//!
//! ```text
//! let order = doc! { "status": "new", "items": array![doc! { "qty": 2 }] };
//! assert_eq!(order.get_ref("status").as_str(), Some("new"));
//! ```

pub mod arguments;
mod builder;
mod callouts;
mod charge;
mod code;
mod collation;
mod compare;
mod context;
mod decimal;
pub mod display;
mod document;
mod error;
pub mod key;
mod namespace;
pub mod number;
mod path;
mod pattern;
mod pcre;
mod pool;
mod row;
mod scalars;
pub mod sort;
mod stencil;
mod text;
pub mod time;
mod validate;
mod value;

pub use builder::{ArrayBuilder, DocumentBuilder, ToValueRef};
pub use charge::Charge;
pub use code::Code;
pub use collation::Collation;
pub use compare::{compare, compare_documents, equal};
pub use context::{Context, KillSwitch, all, any};
pub use decimal::{Decimal, Rounding};
pub use document::{Array, ArrayRef, Document, DocumentRef, Element, Elements};
pub use error::{Error, Result};
pub use namespace::Namespace;
pub use path::Path;
pub use pattern::Pattern;
pub use pool::{Pool, Reservation, table_bytes};
pub use row::{Meta, Row};
pub use scalars::{Binary, CodeWithScope, DbPointer, ObjectId, Regex};
pub use stencil::Stencil;
pub use text::Str;
pub use validate::check_depth;
pub use value::{Type, Value, ValueRef};

/// The largest document a user may store.
pub const MAX_DOCUMENT_SIZE: usize = 16 * 1024 * 1024;
/// The largest command or reply: a document and room for its envelope.
pub const MAX_COMMAND_SIZE: usize = MAX_DOCUMENT_SIZE + 16 * 1024;
/// The deepest nesting of any command or computed value.
pub const MAX_DEPTH: usize = 200;
/// The deepest nesting of a stored document.
pub const MAX_STORED_DEPTH: usize = 180;
