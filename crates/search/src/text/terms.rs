//! Turns text into terms: split into words, drop stop words, fold case, stem and strip diacritics.

use std::borrow::Cow;

use pulkdb_value::{Context, Result};
use rust_stemmers::Stemmer;

use super::language::Language;
use super::unicode::{fold_case, is_delimiter, strip_diacritics};

/// Stemming can take time in the square of a word's length, and cannot be stopped.
const LONG_WORD: usize = 16 << 10;

/// Which differences count. An index ignores both.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sensitivity {
    pub case: bool,
    pub diacritics: bool,
}

impl Language {
    pub(super) fn for_each_term(
        &self,
        text: &str,
        sensitivity: Sensitivity,
        visit: impl FnMut(&str),
    ) -> Result<()> {
        self.for_each_stem(text, sensitivity, false, visit)
    }

    /// Can keep stop words: a query in another language may negate one.
    pub(super) fn for_each_stem(
        &self,
        text: &str,
        sensitivity: Sensitivity,
        stop_words: bool,
        mut visit: impl FnMut(&str),
    ) -> Result<()> {
        let (keeps_apostrophes, turkish) = (self.name == "english", self.name == "turkish");
        let stemmer = self.stemmer.map(Stemmer::create);
        // mongod reads text up to its first NUL.
        let text = text.split('\0').next().unwrap_or_default();
        let words =
            text.split(|character| is_delimiter(character) && !(keeps_apostrophes && character == '\''));
        let mut folded = String::new();
        for word in words.filter(|word| !word.is_empty()) {
            Context::check_current()?;
            folded.clear();
            folded.extend(word.chars().map(|character| fold_case(character, turkish)));
            if !stop_words && self.is_stop_word(&folded) {
                continue;
            }
            let word = if sensitivity.case { word } else { &folded };
            let stem = match (&stemmer, self.stemmer) {
                (_, Some(algorithm)) if word.len() > LONG_WORD => {
                    let (language, word) = (self.name, word.to_owned());
                    let work = move || stem(language, &Stemmer::create(algorithm), &word).into_owned();
                    Context::with_current(|cx| cx.await_thread(work))?.into()
                }
                (Some(stemmer), _) => stem(self.name, stemmer, word),
                (None, _) => word.into(),
            };
            if sensitivity.diacritics || stem.is_ascii() {
                visit(&stem);
            } else {
                visit(&stem.chars().filter_map(strip_diacritics).collect::<String>());
            }
        }
        Ok(())
    }

    /// The text as phrases are compared: folded, but neither split nor stemmed.
    pub(super) fn fold(&self, text: &str, sensitivity: Sensitivity) -> String {
        let turkish = self.name == "turkish";
        text.chars()
            .map(|character| if sensitivity.case { character } else { fold_case(character, turkish) })
            .filter_map(
                |character| {
                    if sensitivity.diacritics { Some(character) } else { strip_diacritics(character) }
                },
            )
            .collect()
    }
}

/// mongod's stemmers are an older Snowball release, which differs for two languages.
fn stem<'a>(language: &str, stemmer: &Stemmer, word: &'a str) -> Cow<'a, str> {
    match language {
        // Its rules spell ő and ű as Latin-1 had to.
        "hungarian" => {
            let swap = |character| match character {
                'ő' => 'õ',
                'õ' => 'ő',
                'ű' => 'û',
                'û' => 'ű',
                other => other,
            };
            stemmer.stem(&word.chars().map(swap).collect::<String>()).chars().map(swap).collect()
        }
        // It lacks the rule for these suffixes, and removes only their last letters.
        "portuguese" if word.ends_with("ução") => word[..word.len() - 1].into(),
        "portuguese" if word.ends_with("uções") => word[..word.len() - 2].into(),
        _ => stemmer.stem(word),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use pulkdb_value::Code;

    use super::*;

    #[test]
    fn a_huge_word_is_stemmed_unless_time_runs_out() {
        let terms = |word: &str| {
            let mut terms = String::new();
            Language::named("english")
                .unwrap()
                .for_each_term(word, Sensitivity::default(), |term| terms += term)?;
            Ok::<_, pulkdb_value::Error>(terms)
        };
        let start = "ab".repeat(LONG_WORD);
        assert_eq!(terms(&format!("{start}ings")).unwrap(), start);
        let mut cx = Context::default();
        cx.set_deadline(Some(cx.started() + Duration::from_millis(20)));
        let _current = cx.enter();
        assert_eq!(terms(&"ay".repeat(200_000)).unwrap_err().code(), Code::MaxTimeMSExpired);
    }
}
