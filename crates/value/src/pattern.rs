//! Compiled regular expressions (PCRE2).

use std::sync::{Arc, OnceLock};

use memchr::memmem::Finder;
use pcre2_sys::{PCRE2_CASELESS, PCRE2_DOTALL, PCRE2_EXTENDED, PCRE2_MULTILINE};

use crate::pcre::{GAVE_UP, Groups, Pcre};
use crate::{Charge, Context, Regex, Result, bail, ensure, error};

const MAX_PATTERN_SIZE: usize = 32_764;
const METACHARACTERS: &[char] = &['\\', '^', '$', '.', '[', '|', '(', ')', '?', '*', '+', '{'];

/// A compiled pattern. Cloning is cheap.
#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    source: Regex,
    shortcut: Shortcut,
    options: u32,
    pcre: OnceLock<Pcre>,
    charge: Charge,
}

/// Patterns that are plain text need no regex engine to say whether they match.
enum Shortcut {
    None,
    StartsWith(String),
    Contains(Box<Finder<'static>>),
}

impl Pattern {
    /// Compiles with MongoDB's flags (`imsxu`). A syntax error is 51091.
    pub fn new(pattern: &str, flags: &str) -> Result<Self> {
        Context::check_current()?;
        let source = Regex::new(pattern, flags)?;
        ensure!(
            pattern.len() <= MAX_PATTERN_SIZE,
            51091,
            "Regular expression is invalid: pattern string is longer than the limit set by the application"
        );
        let mut options = 0;
        for flag in flags.chars() {
            options |= match flag {
                'i' => PCRE2_CASELESS,
                'm' => PCRE2_MULTILINE,
                's' => PCRE2_DOTALL,
                'x' => PCRE2_EXTENDED,
                'u' => 0,
                _ => bail!(51108, "invalid flag in regex options: {flag}"),
            };
        }
        let shortcut = match pattern.strip_prefix('^') {
            _ if flags.contains(['i', 'm', 'x']) => Shortcut::None,
            Some(text) if !text.contains(METACHARACTERS) => Shortcut::StartsWith(text.to_owned()),
            _ if !pattern.contains(METACHARACTERS) => {
                Shortcut::Contains(Box::new(Finder::new(pattern).into_owned()))
            }
            _ => Shortcut::None,
        };
        let mut compiled =
            Compiled { source, shortcut, options, pcre: OnceLock::new(), charge: Charge::default() };
        if matches!(compiled.shortcut, Shortcut::None) {
            // A short pattern can make a large program.
            let size = compiled.pcre()?.size();
            compiled.charge.settle(size)?;
        }
        Ok(Self(Arc::new(compiled)))
    }

    pub fn source(&self) -> &Regex {
        &self.0.source
    }

    /// Text that is not UTF-8 matches only plain text. Runaway backtracking is an error.
    #[inline]
    pub fn is_match(&self, text: &[u8]) -> Result<bool> {
        match &self.0.shortcut {
            Shortcut::StartsWith(prefix) => Ok(text.starts_with(prefix.as_bytes())),
            Shortcut::Contains(finder) => Ok(finder.find(text).is_some()),
            Shortcut::None => str::from_utf8(text).map_or(Ok(false), |text| self.0.pcre()?.is_match(text)),
        }
    }

    /// [`Pattern::is_match`] for filters, where runaway backtracking is no match.
    #[inline]
    pub fn accepts(&self, text: &[u8]) -> Result<bool> {
        self.is_match(text).or_else(|error| if error.code() == GAVE_UP { Ok(false) } else { Err(error) })
    }

    /// The first match at or after `start`: the whole match's byte range, then each group's.
    pub fn captures(&self, text: &str, start: usize) -> Result<Option<Groups>> {
        self.0.pcre()?.captures(text, start)
    }

    /// The text that every match starts with, and whether starting with it is enough to match.
    pub fn prefix(&self) -> (String, bool) {
        let (pattern, flags) = (self.source().pattern(), self.source().flags());
        let anchored =
            pattern.strip_prefix("\\A").or(pattern.strip_prefix('^').filter(|_| !flags.contains('m')));
        let Some(rest) = anchored.filter(|rest| !flags.contains(['i', 'x']) && !rest.contains('|')) else {
            return (String::new(), false);
        };
        let mut prefix = String::new();
        let mut rest = rest.chars();
        while let Some(next) = rest.next() {
            match next {
                '\\' => match rest.next() {
                    Some(escaped) if escaped.is_ascii_punctuation() || escaped == ' ' => prefix.push(escaped),
                    // `\E` and `\Q` are empty, so a quantifier after one would reach back.
                    Some('E' | 'Q') => return (String::new(), false),
                    _ => return (prefix, false),
                },
                '*' | '?' | '{' => {
                    prefix.pop();
                    return (prefix, false);
                }
                '(' if rest.as_str().starts_with("?#") => return (String::new(), false),
                _ if METACHARACTERS.contains(&next) => return (prefix, false),
                _ => prefix.push(next),
            }
        }
        (prefix, true)
    }
}

impl Compiled {
    #[inline]
    fn pcre(&self) -> Result<&Pcre> {
        match self.pcre.get() {
            Some(pcre) => Ok(pcre),
            None => Pcre::new(self.source.pattern(), self.options)
                .map(|pcre| self.pcre.get_or_init(|| pcre))
                .map_err(|fault| error!(51091, "Regular expression is invalid: {fault}")),
        }
    }
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.source().fmt(f)
    }
}
