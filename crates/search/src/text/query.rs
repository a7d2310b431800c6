//! The `$search` string of `$text`: words, `"phrases"`, and either of them `-negated`.

use std::collections::BTreeSet;

use pulkdb_value::{Array, Context, Document, DocumentRef, Result, any, doc};

use super::fields::TextFields;
use super::language::Language;
use super::terms::Sensitivity;

#[derive(Debug)]
pub struct TextQuery {
    /// What to look up in the index: the wanted terms, blind to case and diacritics.
    pub index_terms: BTreeSet<String>,
    wanted: Criteria,
    negated: Criteria,
    sensitivity: Sensitivity,
}

#[derive(Debug, Default)]
struct Criteria {
    terms: BTreeSet<String>,
    phrases: Vec<String>,
}

impl TextQuery {
    /// Fails only if the thread's context stops it.
    pub fn read(search: &str, language: &Language, sensitivity: Sensitivity) -> Result<Self> {
        let (mut index_terms, mut wanted, mut negated) =
            (BTreeSet::new(), Criteria::default(), Criteria::default());
        // A minus after a space negates everything up to the next space that is outside a phrase.
        let (mut negating, mut after_space) = (false, true);
        let mut phrase_start = None;
        let mut position = 0;
        while position < search.len() {
            let rest = &search[position..];
            let token = &rest[..rest.find([' ', '-', '"']).map_or(rest.len(), |end| end.max(1))];
            if after_space && token != " " && phrase_start.is_none() {
                negating = token == "-";
            }
            let criteria = if negating { &mut negated } else { &mut wanted };
            match token {
                " " | "-" => {}
                "\"" => match phrase_start.take() {
                    Some(start) => criteria.phrases.push(search[start..position].to_owned()),
                    None => phrase_start = Some(position + 1),
                },
                _ if negating && phrase_start.is_some() => {}
                _ => {
                    language
                        .for_each_term(token, sensitivity, |term| criteria.terms.extend([term.to_owned()]))?;
                    if !negating {
                        language.for_each_term(token, Sensitivity::default(), |term| {
                            index_terms.extend([term.to_owned()])
                        })?;
                    }
                }
            }
            after_space = token == " ";
            position += token.len();
        }
        Ok(Self { index_terms, wanted, negated, sensitivity })
    }

    /// Whether holding one of the [index terms](Self::index_terms) is all that a document has to do.
    pub fn is_decided_by_index(&self) -> bool {
        !self.reads_terms() && self.wanted.phrases.is_empty() && self.negated.phrases.is_empty()
    }

    fn is_sensitive(&self) -> bool {
        self.sensitivity != Sensitivity::default()
    }

    fn reads_terms(&self) -> bool {
        self.is_sensitive() || !self.negated.terms.is_empty()
    }

    /// Whether a document that holds one of the index terms matches.
    pub fn matches(&self, fields: &TextFields, document: DocumentRef) -> Result<bool> {
        let (mut has_term, mut excluded) = (!self.is_sensitive(), false);
        let mut lacking = self.wanted.phrases.iter().collect::<Vec<_>>();
        fields.for_each_string(document, &mut |text, language, _| {
            if self.reads_terms() {
                language.for_each_stem(text, self.sensitivity, true, |term| {
                    has_term = has_term || self.wanted.terms.contains(term);
                    excluded = excluded || self.negated.terms.contains(term);
                })?;
            }
            if !(lacking.is_empty() && self.negated.phrases.is_empty()) {
                let text = language.fold(text, self.sensitivity);
                let occurs = |phrase: &String| text.contains(&language.fold(phrase, self.sensitivity));
                for phrase in std::mem::take(&mut lacking) {
                    Context::check_current()?;
                    lacking.extend((!occurs(phrase)).then_some(phrase));
                }
                excluded = excluded || any(&self.negated.phrases, |phrase| Ok(occurs(phrase)))?;
            }
            Ok(())
        })?;
        Ok(has_term && !excluded && lacking.is_empty())
    }

    /// The `parsedTextQuery` of `explain`.
    pub fn to_document(&self) -> Document {
        doc! {
            "terms": self.wanted.terms.iter().collect::<Array>(),
            "negatedTerms": self.negated.terms.iter().collect::<Array>(),
            "phrases": self.wanted.phrases.iter().collect::<Array>(),
            "negatedPhrases": self.negated.phrases.iter().collect::<Array>(),
        }
    }
}
