//! Text search. [`TextFields`] finds the text of a document and scores its terms for an index;
//! a [`TextQuery`] names the terms to look up and checks what the index cannot: phrases and negations.

mod fields;
mod language;
mod query;
mod terms;
mod unicode;

pub use fields::TextFields;
pub use language::Language;
pub use query::TextQuery;
pub use terms::Sensitivity;
