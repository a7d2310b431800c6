//! The geospatial operators and `$text`. `$near` and `$text` are answered by an index, so the matcher lets
//! every document pass them.

use std::sync::Arc;

use pulkdb_search::geo::{GeoQuery, NearQuery};
use pulkdb_search::text::{Language, Sensitivity};
use pulkdb_value::{Code, Document, Result, Str, Type, Value, bail, doc, ensure};

use super::operators::Clause;
use super::{Node, Parser, Predicate};

/// The operand of `$text`.
#[derive(Clone)]
pub struct TextSearch {
    pub search: Str,
    /// `None` stands for the default language of the index.
    pub language: Option<&'static Language>,
    pub sensitivity: Sensitivity,
}

impl TextSearch {
    pub(super) fn to_document(&self) -> Document {
        doc! {
            "$search": self.search.as_str(),
            "$language": self.language.map(Language::name),
            "$caseSensitive": self.sensitivity.case,
            "$diacriticSensitive": self.sensitivity.diacritics,
        }
    }
}

pub(super) fn geo(clause: &Clause) -> Result<Node> {
    Ok(clause.field(Predicate::Geo(Arc::new(GeoQuery::parse(clause.siblings)?))))
}

/// Takes its siblings, such as `$maxDistance`, with it.
pub(super) fn near(clause: &Clause) -> Result<Node> {
    let is_first = clause.siblings.names().next() == Some(clause.name);
    let is_container = matches!(clause.operand, Value::Document(_) | Value::Array(_));
    ensure!(is_first && is_container, Code::BadValue, "near must be first in: {}", clause.siblings);
    ensure!(
        clause.parser.features.near,
        5626500,
        "$geoNear, $near, and $nearSphere are not allowed in this context, as these operators require sorting \
         geospatial data. If you do not need sort, consider using $geoWithin instead. Check out \
         https://dochub.mongodb.org/core/near-sort-operation and \
         https://dochub.mongodb.org/core/nearSphere-sort-operationfor more details."
    );
    Ok(clause.field(Predicate::Near(Arc::new(NearQuery::parse(clause.siblings)?))))
}

pub(super) fn text(parser: Parser, operand: &Value) -> Result<Option<Node>> {
    parser.require_top_level("$text")?;
    let Value::Document(options) = operand else { bail!(Code::BadValue, "$text expects an object") };
    ensure!(parser.features.text, Code::BadValue, "$text is not allowed in this context");
    let option = |name: &str, expected: Type| {
        let value = options.get(name);
        let found = value.kind();
        ensure!(
            value.is_missing() || found == expected,
            Code::TypeMismatch,
            "\"{name}\" had the wrong type. Expected {expected}, found {found}"
        );
        Ok(value)
    };
    let Value::String(search) = option("$search", Type::String)? else {
        bail!(Code::NoSuchKey, "Missing expected field \"$search\"")
    };
    let name = option("$language", Type::String)?;
    let language = match name.as_str().filter(|name| !name.is_empty()) {
        Some(name) if let Some(language) = Language::named(name) => Some(language),
        Some(name) => bail!(Code::BadValue, "unsupported language: \"{name}\" for text index version 3"),
        None => None,
    };
    let (case, diacritics) =
        (option("$caseSensitive", Type::Bool)?, option("$diacriticSensitive", Type::Bool)?);
    let known = 1 + [&name, &case, &diacritics].into_iter().filter(|value| !value.is_missing()).count();
    ensure!(options.len() == known, Code::BadValue, "extra fields in $text");
    let sensitivity = Sensitivity { case: case.is_truthy(), diacritics: diacritics.is_truthy() };
    Ok(Some(Node::Text(TextSearch { search, language, sensitivity })))
}

impl Node {
    pub fn is_text(&self) -> bool {
        matches!(self, Node::Text(_))
    }

    pub fn is_near(&self) -> bool {
        matches!(self, Node::Field(_, Predicate::Near(_)))
    }

    fn count(&self, test: fn(&Node) -> bool) -> usize {
        match self {
            Node::Field(_, Predicate::ElemMatchObject(inner) | Predicate::ElemMatchValue(inner)) => {
                inner.count(test)
            }
            _ => {
                usize::from(test(self)) + self.children().iter().map(|child| child.count(test)).sum::<usize>()
            }
        }
    }
}

/// Refuses a normalized filter whose `$text` or `$near` no index scan could answer.
pub(super) fn check_placement(root: &Node) -> Result<()> {
    let (texts, nears) = (root.count(Node::is_text), root.count(Node::is_near));
    ensure!(texts <= 1, Code::BadValue, "Too many text expressions");
    let negates_text = |node: &Node| matches!(node, Node::Nor(_) | Node::Not(_)) && node.any(&Node::is_text);
    ensure!(texts == 0 || !root.any(&negates_text), Code::BadValue, "text expression not allowed in nor");
    ensure!(nears <= 1, Code::BadValue, "Too many geoNear expressions");
    ensure!(
        nears == 0 || root.conjuncts().iter().any(Node::is_near),
        Code::BadValue,
        "geo $near must be top-level expr"
    );
    ensure!(texts + nears <= 1, Code::BadValue, "text and geoNear not allowed in same query");
    Ok(())
}
