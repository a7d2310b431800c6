//! The languages of text search: their names, stemmers and stop words.

use std::sync::OnceLock;

use foldhash::HashSet;
use rust_stemmers::Algorithm;

#[derive(Debug)]
pub struct Language {
    pub(super) name: &'static str,
    code: &'static str,
    pub(super) stemmer: Option<Algorithm>,
    stop_word_list: &'static str,
    stop_words: OnceLock<HashSet<&'static str>>,
}

macro_rules! language {
    ($name:literal, $code:literal, $stemmer:ident) => {
        Language::new(
            $name,
            $code,
            Some(Algorithm::$stemmer),
            include_str!(concat!("stop_words/", $name, ".txt")),
        )
    };
}

static LANGUAGES: [Language; 16] = [
    Language::new("none", "none", None, ""),
    language!("danish", "da", Danish),
    language!("dutch", "nl", Dutch),
    language!("english", "en", English),
    language!("finnish", "fi", Finnish),
    language!("french", "fr", French),
    language!("german", "de", German),
    language!("hungarian", "hu", Hungarian),
    language!("italian", "it", Italian),
    language!("norwegian", "nb", Norwegian),
    language!("portuguese", "pt", Portuguese),
    language!("romanian", "ro", Romanian),
    language!("russian", "ru", Russian),
    language!("spanish", "es", Spanish),
    language!("swedish", "sv", Swedish),
    language!("turkish", "tr", Turkish),
];

impl Language {
    const fn new(
        name: &'static str,
        code: &'static str,
        stemmer: Option<Algorithm>,
        stop_word_list: &'static str,
    ) -> Self {
        Self { name, code, stemmer, stop_word_list, stop_words: OnceLock::new() }
    }

    /// Finds a language by its name or two-letter code, in either case.
    pub fn named(name: &str) -> Option<&'static Self> {
        LANGUAGES.iter().find(|language| {
            name.eq_ignore_ascii_case(language.name) || name.eq_ignore_ascii_case(language.code)
        })
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn is_stop_word(&self, word: &str) -> bool {
        self.stop_words.get_or_init(|| self.stop_word_list.split_ascii_whitespace().collect()).contains(word)
    }
}
