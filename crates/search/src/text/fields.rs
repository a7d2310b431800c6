//! The part of a document that a text index reads, and the scores of its terms.

use foldhash::HashMap;
use pulkdb_value::{Context, DocumentRef, Result, ValueRef, bail};

use super::language::Language;
use super::terms::Sensitivity;

#[derive(Debug)]
pub struct TextFields {
    /// Dotted paths and their weights.
    pub weights: Vec<(String, f64)>,
    /// Whether every other string counts too, with weight 1.
    pub wildcard: bool,
    pub default_language: &'static Language,
    /// The field in which a document or subdocument names its own language.
    pub language_override: String,
}

/// Receives a string, its language and its weight.
type Visitor<'a> = dyn FnMut(&str, &'static Language, f64) -> Result<()> + 'a;

impl TextFields {
    /// The top-level fields that decide a document's terms, unless all do.
    pub fn inputs(&self) -> Option<impl Iterator<Item = &str>> {
        let named = self
            .weights
            .iter()
            .flat_map(|(path, _)| [path.as_str(), path.split('.').next().unwrap_or_default()]);
        (!self.wildcard).then(|| named.chain([self.language_override.as_str()]))
    }

    pub(super) fn for_each_string(&self, document: DocumentRef, visit: &mut Visitor) -> Result<()> {
        self.visit_fields(document, &mut String::new(), self.default_language, visit)
    }

    fn visit_fields(
        &self,
        document: DocumentRef,
        path: &mut String,
        inherited: &'static Language,
        visit: &mut Visitor,
    ) -> Result<()> {
        let language = match document.get(&self.language_override) {
            ValueRef::Missing => inherited,
            value => match value.as_str().map(|name| (name, Language::named(name))) {
                Some((_, Some(language))) => language,
                Some((name, None)) => bail!(17262, "language override unsupported: {name}"),
                None => bail!(17261, "found language override field in document with non-string type"),
            },
        };
        let parent = path.len();
        for (name, value) in document.iter() {
            let holds_text =
                matches!(value, ValueRef::String(_) | ValueRef::Document(_) | ValueRef::Array(_));
            if !holds_text || (self.wildcard && name == self.language_override) {
                continue;
            }
            if parent > 0 {
                path.push('.');
            }
            path.push_str(name);
            self.visit_value(value, path, language, visit)?;
            path.truncate(parent);
        }
        Ok(())
    }

    fn visit_value(
        &self,
        value: ValueRef,
        path: &mut String,
        language: &'static Language,
        visit: &mut Visitor,
    ) -> Result<()> {
        Context::check_current()?;
        let mut rests =
            self.weights.iter().filter_map(|(field, weight)| Some((field.strip_prefix(&**path)?, *weight)));
        let weight = rests.clone().find(|(rest, _)| rest.is_empty()).map(|(_, weight)| weight);
        if !self.wildcard && weight.is_none() && !rests.any(|(rest, _)| rest.starts_with('.')) {
            return Ok(());
        }
        match value {
            ValueRef::String(text) if self.wildcard || weight.is_some() => {
                visit(&String::from_utf8_lossy(text), language, weight.unwrap_or(1.0))?;
            }
            ValueRef::Document(document) if self.wildcard || weight.is_none() => {
                self.visit_fields(document, path, language, visit)?;
            }
            ValueRef::Array(array) => {
                for item in array.iter().filter(|item| self.wildcard || item.as_array().is_none()) {
                    self.visit_value(item, path, language, visit)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Each term of the document and its score.
    ///
    /// Within one string, every repeat of a term counts half as much as the one before, a term gains with
    /// its share of the string, and a term that is the whole string gains another tenth.
    pub fn scores(&self, document: DocumentRef) -> Result<HashMap<String, f64>> {
        let mut scores = HashMap::<String, f64>::default();
        let mut counts = HashMap::<String, i32>::default();
        self.for_each_string(document, &mut |text, language, weight| {
            let mut total = 0.0;
            language.for_each_term(text, Sensitivity::default(), |term| {
                total += 1.0;
                match counts.get_mut(term) {
                    Some(count) => *count += 1,
                    None => drop(counts.insert(term.to_owned(), 1)),
                }
            })?;
            for (term, count) in counts.drain() {
                Context::check_current()?;
                let frequency = 2.0 - 0.5f64.powi(count - 1);
                let share = 0.5 * f64::from(count) / total + 0.5;
                let bonus = if text.eq_ignore_ascii_case(&term) { 1.1 } else { 1.0 };
                *scores.entry(term).or_default() += weight * frequency * share * bonus;
            }
            Ok(())
        })?;
        Ok(scores)
    }
}
