//! One command, and the collection that it runs on.

use std::fmt;

use pulkdb_testkit::format;
use pulkdb_value::{Array, Document, DocumentBuilder, Value, doc};

pub const COLLECTION: &str = "c";

#[derive(Clone, Default, PartialEq)]
pub struct Collection {
    /// The fields of its `create` command.
    pub options: Document,
    pub indexes: Vec<Document>,
    pub documents: Vec<Document>,
}

/// What MongoDB leaves open about a command's answer. A grammar lists these in the field `open`.
#[derive(Clone, Copy, Default)]
pub struct Open {
    /// The order of the documents or values.
    pub order: bool,
    /// Where a field stands that an upsert takes from its filter, or that a pipeline removes and sets again.
    pub field_order: bool,
    /// The ObjectId that an upsert may generate.
    pub ids: bool,
    /// Which of several equal numbers stands for them all.
    pub number_types: bool,
    /// Which of several faulty documents or operands raises its error, and what was written before it.
    pub error: bool,
}

#[derive(Clone)]
pub struct Case {
    pub collection: Collection,
    pub command: Document,
    pub open: Open,
}

impl Collection {
    pub fn create(&self) -> Document {
        let mut command = DocumentBuilder::new();
        command.push("create", COLLECTION).append(&self.options);
        command.finish()
    }
}

pub fn create_indexes(indexes: &[Document]) -> Document {
    doc! { "createIndexes": COLLECTION, "indexes": indexes.iter().collect::<Array>() }
}

impl Case {
    pub fn new(collection: Collection, command: &Document) -> Self {
        let listed = command.get("open").into_array().unwrap_or_default();
        let has = |name| listed.refs().any(|item| item.as_str() == Some(name));
        let open = Open {
            order: has("order"),
            field_order: has("field order"),
            ids: has("ids"),
            number_types: has("number types"),
            error: has("error"),
        };
        Self { collection, command: command.without(&["open"]), open }
    }

    /// The same question with no index to use, and with a pipeline kept off mongod's second engine.
    pub fn unoptimized(&self) -> Self {
        let barrier = Value::from(doc! { "$_internalInhibitOptimization": doc! {} });
        let stages = self.command.get("pipeline").into_array();
        let stages = stages.map(|stages| std::iter::once(barrier).chain(stages.iter()).collect::<Array>());
        Self {
            collection: Collection { indexes: Vec::new(), ..self.collection.clone() },
            command: self.command.without(&["hint"]).with("pipeline", stages),
            open: self.open,
        }
    }

    pub fn name(&self) -> &str {
        self.command.names().next().unwrap_or_default()
    }

    pub fn writes(&self) -> bool {
        matches!(self.name(), "insert" | "update" | "delete" | "findAndModify")
    }
}

/// The steps of a test script.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Collection { options, indexes, documents } = &self.collection;
        if !options.is_empty() {
            writeln!(f, "{}", format(self.collection.create()))?;
        }
        if !indexes.is_empty() {
            writeln!(f, "{}", format(create_indexes(indexes)))?;
        }
        if !documents.is_empty() {
            writeln!(
                f,
                "insert {COLLECTION} {}",
                documents.iter().map(format).collect::<Vec<_>>().join(" ")
            )?;
        }
        write!(f, "{}{}", if self.open.order { "@unordered " } else { "" }, format(&self.command))?;
        if self.writes() { write!(f, "\nfind {COLLECTION}") } else { Ok(()) }
    }
}
