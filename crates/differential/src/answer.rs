//! What a server said to a command, and whether two servers said the same.

use std::fmt;

use pulkdb_testkit::format;
use pulkdb_value::{Array, Document, DocumentRef, Value, ValueRef, compare, doc, equal};

use crate::case::Open;

/// The last digits of a double depend on the maths library and on the order of a sum.
const TOLERANCE: f64 = 1e-11;
const REPLY_FIELDS: [&str; 6] = ["n", "nModified", "upserted", "lastErrorObject", "value", "numIndexesAfter"];

pub struct Answer {
    /// The command's error, or each write error: a code, a message and perhaps `errInfo`.
    errors: Vec<Document>,
    /// A cursor's documents, or the values of `distinct`.
    rows: Array,
    /// Counts and the like.
    reply: Document,
    /// After a write, all the documents in their natural order.
    pub stored: Option<Vec<Document>>,
}

/// How two answers differ. Shrinking keeps it, so that it does not drift to another fault.
#[derive(Debug, PartialEq)]
pub enum Disagreement {
    /// Only mongod accepts the collection.
    Setup,
    Codes(Option<i32>, Option<i32>),
    Messages,
    ErrorDetails,
    Reply,
    Rows,
    RowOrder,
    Stored,
}

impl Answer {
    pub fn new(rows: Vec<Document>, reply: &Document, stored: Option<Vec<Document>>) -> Self {
        let errors = match reply.get("writeErrors") {
            Value::Array(errors) => errors.iter().filter_map(Value::into_document).collect(),
            _ if reply.contains("code") => vec![reply.clone()],
            _ => Vec::new(),
        };
        // mongod can cut a character in two when it quotes one.
        let message = |error: &Document| {
            if let Value::String(text) = error.get("errmsg") { text.to_string() } else { String::new() }
        };
        let essence = |error: &Document| {
            doc! { "code": error.get("code"), "errmsg": message(error), "errInfo": error.get("errInfo") }
        };
        Self {
            rows: if errors.is_empty() {
                reply.get("values").into_array().unwrap_or(rows.iter().collect())
            } else {
                Array::new()
            },
            errors: errors.iter().map(essence).collect(),
            reply: REPLY_FIELDS.into_iter().map(|name| (name, reply.get(name))).collect(),
            stored,
        }
    }

    pub fn failed(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && !self.reply.get("n").is_truthy() && self.reply.get("value").is_nullish()
    }

    fn code(&self, at: usize) -> Option<i32> {
        self.errors.get(at).and_then(|error| error.get("code").as_exact_i32())
    }

    pub fn disagreement(&self, other: &Self, open: Open, messages: bool) -> Option<Disagreement> {
        if open.error && self.failed() && other.failed() {
            return None;
        }
        let errors = 0..self.errors.len().max(other.errors.len());
        if let Some(at) = errors.into_iter().find(|at| self.code(*at) != other.code(*at)) {
            return Some(Disagreement::Codes(self.code(at), other.code(at)));
        }
        let errors_differ_in =
            |name| self.errors.iter().zip(&other.errors).any(|(a, b)| a.get(name) != b.get(name));
        let differ = |a: Value, b: Value| !same(a.as_ref(), b.as_ref(), open);
        let stored = |answer: &Self| answer.stored.iter().flatten().collect::<Array>().into();
        let rows_differ = differ(self.rows.clone().into(), other.rows.clone().into());
        [
            (rows_differ && differ(sorted(&self.rows), sorted(&other.rows)), Disagreement::Rows),
            (rows_differ && !open.order, Disagreement::RowOrder),
            (differ(self.reply.clone().into(), other.reply.clone().into()), Disagreement::Reply),
            (differ(stored(self), stored(other)), Disagreement::Stored),
            (errors_differ_in("errInfo"), Disagreement::ErrorDetails),
            (messages && errors_differ_in("errmsg"), Disagreement::Messages),
        ]
        .into_iter()
        .find_map(|(differs, disagreement)| differs.then_some(disagreement))
    }
}

fn sorted(rows: &Array) -> Value {
    let mut rows = rows.to_vec();
    rows.sort_by(|a, b| compare(a, b, None).then_with(|| format(a).cmp(&format(b))));
    rows.iter().collect::<Array>().into()
}

fn same(a: ValueRef, b: ValueRef, open: Open) -> bool {
    match (a, b) {
        _ if a == b => true,
        (ValueRef::Document(a), ValueRef::Document(b)) => same_fields(a, b, open),
        (ValueRef::Array(a), ValueRef::Array(b)) => same_fields(a.as_document(), b.as_document(), open),
        (ValueRef::ObjectId(_), ValueRef::ObjectId(_)) => open.ids,
        _ if open.number_types => equal(a, b, None),
        (ValueRef::Double(a), ValueRef::Double(b)) => {
            a.is_nan() && b.is_nan() || (a - b).abs() < TOLERANCE * a.abs().min(b.abs())
        }
        // A NaN has a sign and a payload that mean nothing.
        (ValueRef::Decimal(a), ValueRef::Decimal(b)) => a.is_nan() && b.is_nan(),
        _ => false,
    }
}

fn same_fields(a: DocumentRef, b: DocumentRef, open: Open) -> bool {
    let [a, b] = [a, b].map(|fields| {
        let mut fields: Vec<_> = fields.iter().collect();
        if open.field_order {
            fields.sort_by_key(|(name, _)| *name);
        }
        fields
    });
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && same(a.1, b.1, open))
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.failed(), self.reply.is_empty()) {
            (true, _) => f.write_str(&self.errors.iter().map(format).collect::<Vec<_>>().join(" "))?,
            (false, true) => f.write_str(&format(&self.rows))?,
            (false, false) => f.write_str(&format(&self.reply))?,
        }
        self.stored
            .iter()
            .try_for_each(|stored| write!(f, ", leaving {}", format(stored.iter().collect::<Array>())))
    }
}

#[cfg(test)]
mod tests {
    use pulkdb_testkit::parse;

    use super::*;

    fn between(a: &[&str], b: &[&str], open: Open) -> Option<Disagreement> {
        let [a, b] =
            [a, b].map(|rows| Answer::new(rows.iter().map(|row| parse(row)).collect(), &doc! {}, None));
        a.disagreement(&b, open, true)
    }

    #[test]
    fn types_signs_and_order_count_unless_left_open() {
        let (strict, unordered) = (Open::default(), Open { order: true, ..Open::default() });
        assert_eq!(between(&["{a: 1}"], &["{a: 1.0}"], unordered), Some(Disagreement::Rows));
        assert_eq!(between(&["{a: 0.0}"], &["{a: -0.0}"], strict), Some(Disagreement::Rows));
        assert_eq!(between(&["{a: 1, b: 1}"], &["{b: 1, a: 1}"], unordered), Some(Disagreement::Rows));
        assert_eq!(
            between(&["{a: 1}", "{a: 2}"], &["{a: 2}", "{a: 1}"], strict),
            Some(Disagreement::RowOrder)
        );
        assert_eq!(between(&["{a: 1}", "{a: 2}"], &["{a: 2}", "{a: 1}"], unordered), None);
        assert_eq!(between(&["{a: 0.3}"], &["{a: 0.30000000000000004}"], strict), None);
    }
}
