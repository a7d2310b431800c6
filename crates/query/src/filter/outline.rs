//! A filter as mongod's messages draw it: a condition to a line, indented under its operator.

use std::fmt::Write;

use super::{Comparison, Node, Predicate};

impl Node {
    pub fn outline(&self) -> String {
        let mut text = String::new();
        self.draw(0, &mut text);
        text
    }

    fn draw(&self, depth: usize, text: &mut String) {
        let mut line = |depth: usize, content: &str| _ = writeln!(text, "{}{content}", "    ".repeat(depth));
        line(depth, &self.heading());
        let (children, depth) = match self {
            Self::Field(_, Predicate::ElemMatchObject(inner)) => (std::slice::from_ref(&**inner), depth + 1),
            // `$not` holds a list of conditions; `$ne`, `$nin` and `$exists: false` negate just one.
            Self::Not(inner) if !inner.has_negating_operator() => {
                line(depth + 1, "$and");
                (inner.conjuncts(), depth + 2)
            }
            _ => (self.children(), depth + 1),
        };
        children.iter().for_each(|child| child.draw(depth, text));
    }

    fn has_negating_operator(&self) -> bool {
        matches!(
            self,
            Self::Field(_, Predicate::Compare(Comparison::Eq, _) | Predicate::In(_) | Predicate::Exists)
        )
    }

    fn heading(&self) -> String {
        let (path, predicate) = match self {
            Self::And(_) | Self::Always(true) => return "$and".into(),
            Self::Or(_) => return "$or".into(),
            Self::Nor(_) => return "$nor".into(),
            Self::Not(_) => return "$not".into(),
            Self::Field(path, predicate) => (path.as_str(), predicate),
            other => return other.to_document().to_string(),
        };
        let written = self.to_document().get(path).into_document().unwrap_or_default();
        let (operator, operand) = written.first().unwrap_or_default();
        match predicate {
            Predicate::Exists => format!("{path} exists"),
            Predicate::Size(size) => format!("{path} $size : {size}"),
            Predicate::Mod { divisor, remainder } => format!("{path} mod {divisor} % x == {remainder}"),
            Predicate::ElemMatchObject(_) => format!("{path} $elemMatch (obj)"),
            Predicate::Regex(_) => {
                let part = |name| written.get_ref(name).as_str().unwrap_or_default();
                format!("{path} regex /{}/{}", part("$regex"), part("$options"))
            }
            Predicate::In(_) => {
                let items = operand.into_array().unwrap_or_default();
                format!("{path} $in [{}]", items.iter().map(|item| format!(" {item}")).collect::<String>())
            }
            _ => format!("{path} {operator} {operand}"),
        }
    }
}
