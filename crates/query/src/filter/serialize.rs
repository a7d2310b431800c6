//! Writes a filter's tree back as a document, the way `explain` shows it.

use pulkdb_value::{Array, Document, DocumentBuilder, Value, array, doc};

use super::{Comparison, Node, Predicate};

impl Node {
    pub fn to_document(&self) -> Document {
        let children = || self.children().iter().map(Node::to_document).collect::<Array>();
        match self {
            Node::And(_) => doc! { "$and": children() },
            Node::Or(_) => doc! { "$or": children() },
            Node::Not(child) if let Node::Field(path, _) = &**child => {
                doc! { (path.as_str()): operators(self) }
            }
            Node::Nor(_) | Node::Not(_) => doc! { "$nor": children() },
            Node::Field(path, _) => doc! { (path.as_str()): operators(self) },
            Node::Always(true) => doc! {},
            Node::Always(false) => doc! { "$alwaysFalse": 1 },
            Node::Expr(expression) => doc! { "$expr": expression.to_value() },
            Node::Text(text) => doc! { "$text": text.to_document() },
            Node::Schema(schema) => doc! { "$jsonSchema": schema.source },
            Node::Where(source, _) => doc! { "$where": Value::Code(source.clone()) },
        }
    }
}

/// The operators of a tree whose conditions are all on one path.
fn operators(node: &Node) -> Document {
    match node {
        Node::Field(_, predicate) => predicate.to_document(),
        Node::Not(child) => doc! { "$not": operators(child) },
        Node::Always(true) => doc! { "$nin": array![] },
        Node::Always(false) => doc! { "$in": array![] },
        conjunction => {
            let mut all = DocumentBuilder::new();
            for child in conjunction.children() {
                all.append(&operators(child));
            }
            all.finish()
        }
    }
}

impl Predicate {
    pub fn to_document(&self) -> Document {
        match self {
            Self::Compare(comparison, operand) => doc! { (comparison.name()): operand },
            Self::In(set) => {
                let patterns = set.patterns().iter().map(|pattern| Value::Regex(pattern.source().clone()));
                doc! { "$in": set.values().iter().cloned().chain(patterns).collect::<Array>() }
            }
            Self::Regex(pattern) => {
                let flags = Some(pattern.source().flags()).filter(|flags| !flags.is_empty());
                doc! { "$regex": pattern.source().pattern(), "$options": flags }
            }
            Self::Exists => doc! { "$exists": true },
            Self::Type(types) => doc! { "$type": types.to_array() },
            Self::Size(size) => doc! { "$size": Value::count(*size) },
            Self::Mod { divisor, remainder } => doc! { "$mod": array![divisor, remainder] },
            Self::Bits(test) => doc! { (test.kind.name()): test.positions() },
            Self::Geo(query) => query.source.clone(),
            Self::Near(query) => query.source.clone(),
            Self::ElemMatchObject(node) => doc! { "$elemMatch": node.to_document() },
            Self::ElemMatchValue(node) => doc! { "$elemMatch": operators(node) },
            Self::ExprCompare(comparison, operand) => {
                let name = match comparison {
                    Comparison::Eq => "$_internalExprEq",
                    Comparison::Lte => "$_internalExprLte",
                    Comparison::Lt => "$_internalExprLt",
                    Comparison::Gt => "$_internalExprGt",
                    Comparison::Gte => "$_internalExprGte",
                };
                doc! { name: operand }
            }
        }
    }
}
