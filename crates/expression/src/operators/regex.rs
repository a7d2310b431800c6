//! `$regexMatch`, `$regexFind` and `$regexFindAll`, and the matching that other string operators share.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use pulkdb_value::{
    ArrayBuilder, Code, Document, DocumentBuilder, Error, Pattern, Result, Str, Value, ValueRef, bail,
    ensure, error,
};

use super::string::{code_point_offset, count_code_points};
use crate::call::Args;
use crate::limits::check_size;
use crate::operator::{Constants, Named, Operator, Prepared, optional, required};

pub(super) static OPERATORS: &[Operator] = &[
    Operator::named("$regexMatch", &SEARCH, regex_match).prepare(prepare).unfolded(),
    Operator::named("$regexFind", &SEARCH, regex_find).prepare(prepare).unfolded(),
    Operator::named("$regexFindAll", &SEARCH, regex_find_all).prepare(prepare).unfolded(),
];

static SEARCH: Named = Named {
    not_object: (51103, "{op} expects an object of named arguments but found: {type}"),
    unknown: (31024, "{op} found an unknown argument: {name}"),
    fields: &[
        required("input", 31022, "{op} requires 'input' parameter"),
        required("regex", 31023, "{op} requires 'regex' parameter"),
        optional("options"),
    ],
};

/// What one use of an operator has compiled.
#[derive(Default)]
pub(super) struct Patterns {
    constant: Option<Pattern>,
    /// A pattern that comes from the rows is often the same from one to the next.
    latest: Mutex<Option<Pattern>>,
}

impl Patterns {
    pub fn prepare_empty(_: &Constants) -> Result<Option<Prepared>> {
        Ok(Some(Arc::new(Self::default())))
    }

    pub fn compile(args: &Args, pattern: &str, flags: &str) -> Result<Pattern> {
        let Some(patterns) = args.prepared::<Self>() else { return compile(args.name(), pattern, flags) };
        let mut latest = patterns.latest.lock();
        match &*latest {
            Some(known) if known.source().pattern() == pattern && known.source().flags() == flags => {
                Ok(known.clone())
            }
            _ => Ok(latest.insert(compile(args.name(), pattern, flags)?).clone()),
        }
    }
}

fn compile(operator: &str, pattern: &str, flags: &str) -> Result<Pattern> {
    Pattern::new(pattern, flags).map_err(|error| match error.code().0 {
        _ if error.is_interruption() || error.code() == Code::ExceededMemoryLimit => error,
        51108 => error!(51108, "{operator} {error}"),
        // The wording of the older PCRE2 in mongod.
        51091 if reason(&error) == "length of lookbehind assertion is not limited" => {
            error!(51111, "Invalid Regex in {operator}: lookbehind assertion is not fixed length")
        }
        51091 => error!(51111, "Invalid Regex in {operator}: {}", reason(&error)),
        _ => error!(
            51111,
            "Invalid Regex in {operator}: pattern string is longer than the limit set by the application"
        ),
    })
}

/// PCRE2's own words, which end the message.
fn reason(error: &Error) -> &str {
    error.message().rsplit_once(": ").map_or(error.message(), |(_, reason)| reason)
}

fn search_failed(args: &Args, error: Error) -> Error {
    if error.is_interruption() {
        return error;
    }
    error!(
        51156,
        "Error occurred while executing the regular expression in {}. Result code: {}",
        args.name(),
        reason(&error)
    )
}

/// The pattern and its flags; `None` for a nullish regex.
fn source<'a>(operator: &str, regex: &'a Value, options: &'a Value) -> Result<Option<(&'a str, &'a str)>> {
    let (pattern, flags) = match regex {
        Value::Regex(regex) => (Some(regex.pattern()), regex.flags()),
        Value::String(pattern) => (Some(pattern.as_str()), ""),
        other if other.is_nullish() => (None, ""),
        _ => bail!(51105, "{operator} needs 'regex' to be of type string or regex"),
    };
    ensure!(
        options.is_nullish() || options.as_str().is_some(),
        51106,
        "{operator} needs 'options' to be of type string"
    );
    ensure!(
        flags.is_empty() || options.is_nullish(),
        51107,
        "{operator}: found regex option(s) specified in both 'regex' and 'option' fields"
    );
    let flags = options.as_str().unwrap_or(flags);
    ensure!(
        !pattern.is_some_and(|pattern| pattern.contains('\0')),
        51109,
        "{operator}: regular expression cannot contain an embedded null byte"
    );
    ensure!(
        !flags.contains('\0'),
        51110,
        "{operator}: regular expression options cannot contain an embedded null byte"
    );
    Ok(pattern.map(|pattern| (pattern, flags)))
}

fn prepare(constants: &Constants) -> Result<Option<Prepared>> {
    let options = if constants.has(2) { constants.get(2) } else { Some(&Value::Missing) };
    let mut patterns = Patterns::default();
    if let Some((regex, options)) = constants.get(1).zip(options)
        && let Some((pattern, flags)) = source(constants.name(), regex, options)?
    {
        patterns.constant = Some(compile(constants.name(), pattern, flags)?);
    }
    Ok(Some(Arc::new(patterns)))
}

/// Runs `search` unless the input or the regex is nullish.
fn with_operands<T>(args: &Args, search: impl FnOnce(&Pattern, &[u8]) -> Result<T>) -> Result<Option<T>> {
    let mut slot = Value::Missing;
    let input = match args.borrow(0, &mut slot)? {
        ValueRef::String(input) => Some(input),
        other if other.is_nullish() => None,
        _ => bail!(51104, "{} needs 'input' to be of type string", args.name()),
    };
    let pattern = match args.prepared::<Patterns>().and_then(|patterns| patterns.constant.as_ref()) {
        Some(pattern) => pattern,
        None => match source(args.name(), &args.get(1)?, &args.get(2)?)? {
            Some((pattern, flags)) => &Patterns::compile(args, pattern, flags)?,
            None => return Ok(None),
        },
    };
    input.map(|input| search(pattern, input)).transpose()
}

/// The byte ranges of a match and of its groups.
pub(super) struct Found(Vec<Option<Range<usize>>>);

impl Found {
    pub fn range(&self) -> Range<usize> {
        self.0[0].clone().unwrap_or_default()
    }

    pub fn groups(&self) -> &[Option<Range<usize>>] {
        &self.0[1..]
    }

    fn to_document(&self, input: &[u8], index: usize) -> Document {
        let mut document = DocumentBuilder::new();
        document.push("match", Str::from_bytes(&input[self.range()])).push("idx", Value::count(index));
        document.push_array("captures", |captures| {
            captures.extend(
                self.groups().iter().map(|group| {
                    group.clone().map_or(ValueRef::Null, |range| ValueRef::String(&input[range]))
                }),
            );
        });
        document.finish()
    }
}

/// Every match in turn. After an empty one the search moves on by a character. Input that is not UTF-8 has none.
pub(super) fn matches<'a>(
    args: &'a Args,
    pattern: &'a Pattern,
    input: &'a [u8],
) -> impl Iterator<Item = Result<Found>> {
    let (text, mut from) = (str::from_utf8(input).ok(), Some(0));
    let mut next = move || {
        let Some((text, start)) = text.zip(from.take()) else { return Ok(None) };
        args.cx.check()?;
        let found = pattern.captures(text, start).map_err(|error| search_failed(args, error))?.map(Found);
        from = found.as_ref().map(Found::range).and_then(|range| match range.is_empty() {
            true => (range.end < input.len())
                .then(|| range.end + 1 + code_point_offset(&input[range.end + 1..], 0)),
            false => Some(range.end),
        });
        Ok(found)
    };
    std::iter::from_fn(move || next().transpose())
}

fn regex_match(args: &Args) -> Result<Value> {
    let matched = with_operands(args, |pattern, input| {
        pattern.is_match(input).map_err(|error| search_failed(args, error))
    })?;
    Ok(matched.unwrap_or(false).into())
}

fn regex_find(args: &Args) -> Result<Value> {
    let first = with_operands(args, |pattern, input| {
        let found = matches(args, pattern, input).next().transpose()?;
        Ok(found.map(|found| found.to_document(input, count_code_points(&input[..found.range().start]))))
    })?;
    Ok(first.flatten().map_or(Value::Null, Value::Document))
}

fn regex_find_all(args: &Args) -> Result<Value> {
    let mut all = ArrayBuilder::new();
    with_operands(args, |pattern, input| {
        let (mut counted, mut index) = (0, 0);
        for found in matches(args, pattern, input) {
            let found = found?;
            let range = found.range();
            index += count_code_points(&input[counted..range.start]);
            counted = range.start;
            all.push(found.to_document(input, index));
            check_size(args.name(), all.size())?;
            // No search starts at the very end, except in the empty string.
            if range.end == input.len()
                || range.is_empty()
                    && count_code_points(&input[range.end..(range.end + 5).min(input.len())]) == 1
            {
                break;
            }
        }
        Ok(())
    })?;
    Ok(all.finish().into())
}
