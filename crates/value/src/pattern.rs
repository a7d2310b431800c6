//! Compiled regular expressions (PCRE2).

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use memchr::memmem::Finder;
use pcre2::bytes::{Regex as Pcre, RegexBuilder};

use crate::{Regex, Result, bail, ensure, error};

const JIT_STACK_EXHAUSTED: i32 = -46;
const INVALID_UTF8: std::ops::RangeInclusive<i32> = -23..=-3;
const MAX_PATTERN_SIZE: usize = 32_764;
const LONG_TEXT: usize = 4096;
const METACHARACTERS: &[char] = &['\\', '^', '$', '.', '[', '|', '(', ')', '?', '*', '+', '{'];

/// A compiled pattern. Cloning is cheap.
#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    source: Regex,
    shortcut: Shortcut,
    options: RegexBuilder,
    jit: OnceLock<Pcre>,
    resuming: OnceLock<Option<Pcre>>,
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
        let source = Regex::new(pattern, flags)?;
        ensure!(
            pattern.len() <= MAX_PATTERN_SIZE,
            51091,
            "Regular expression is invalid: pattern string is longer than the limit set by the application"
        );
        let mut options = RegexBuilder::new();
        options.utf(true);
        for flag in flags.chars() {
            match flag {
                'i' => options.caseless(true),
                'm' => options.multi_line(true),
                's' => options.dotall(true),
                'x' => options.extended(true),
                'u' => &mut options,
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
        let compiled = Self(Arc::new(Compiled {
            source,
            shortcut,
            options,
            jit: OnceLock::new(),
            resuming: OnceLock::new(),
        }));
        if matches!(compiled.0.shortcut, Shortcut::None) {
            compiled.jit()?;
        }
        Ok(compiled)
    }

    pub fn source(&self) -> &Regex {
        &self.0.source
    }

    #[inline]
    pub fn is_match(&self, text: &[u8]) -> Result<bool> {
        match &self.0.shortcut {
            Shortcut::StartsWith(prefix) => Ok(text.starts_with(prefix.as_bytes())),
            Shortcut::Contains(finder) => Ok(finder.find(text).is_some()),
            Shortcut::None => self.run(|regex| regex.is_match(text)),
        }
    }

    /// The first match at or after `start`: the whole match's byte range, then each group's.
    pub fn captures(&self, text: &[u8], start: usize) -> Result<Option<Vec<Option<Range<usize>>>>> {
        let search = |regex: &Pcre| {
            let mut groups = regex.capture_locations();
            let found = regex.captures_read_at(&mut groups, text, start)?;
            Ok(found.map(|_| (0..groups.len()).map(|at| groups.get(at).map(|(from, to)| from..to)).collect()))
        };
        let resuming = if start > 0 && text.len() > LONG_TEXT { self.resuming() } else { None };
        resuming.and_then(|regex| search(regex).ok()).map_or_else(|| self.run(search), Ok)
    }

    /// PCRE2 checks the rest of the text for UTF-8 on each search, which makes finding every match
    /// quadratic. The binding skips the check only in Unicode mode, whose classes `(?a)` keeps ASCII.
    fn resuming(&self) -> Option<&Pcre> {
        let ascii_classes = || format!("(?a){}", self.source().pattern());
        let compile = || self.0.options.clone().ucp(true).jit_if_available(true).build(&ascii_classes()).ok();
        self.0.resuming.get_or_init(compile).as_ref()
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

    fn compile(&self, jit: bool) -> Result<Pcre> {
        self.0.options.clone().jit_if_available(jit).build(self.source().pattern()).map_err(|fault| {
            let message = fault.to_string();
            error!(
                51091,
                "Regular expression is invalid: {}",
                message.splitn(3, ": ").last().unwrap_or_default()
            )
        })
    }

    fn jit(&self) -> Result<&Pcre> {
        match self.0.jit.get() {
            Some(regex) => Ok(regex),
            None => self.compile(true).map(|regex| self.0.jit.get_or_init(|| regex)),
        }
    }

    /// Text that is not UTF-8 matches nothing; runaway backtracking is an error.
    fn run<T: Default>(&self, search: impl Fn(&Pcre) -> Result<T, pcre2::Error>) -> Result<T> {
        let outcome = match search(self.jit()?) {
            Err(fault) if fault.code() == JIT_STACK_EXHAUSTED => search(&self.compile(false)?),
            outcome => outcome,
        };
        match outcome {
            Err(fault) if INVALID_UTF8.contains(&fault.code()) => Ok(T::default()),
            other => other.map_err(|fault| {
                error!(51156, "Error occurred while executing the regular expression: {fault}")
            }),
        }
    }
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.source().fmt(f)
    }
}
