//! Draws random documents from the rules in `grammar/`.
//!
//! ```text
//! filter = 3: {<path>: <value>} | + {$or: [<filter*1-3>]}
//!     {}
//! ```
//!
//! Alternatives are parted by ` | ` or a new line, and are written in the scripts' notation.
//! `<name>` expands a rule, and `<name*1-3>` lists it one to three times. `3:` is a weight, `_` is
//! nothing, and `+` marks an alternative that nests, which grows rarer with depth. Below one
//! marked `-`, nothing nests.

use std::collections::HashMap;

use fastrand::Rng;
use pulkdb_testkit::notation::Reader;
use pulkdb_value::{Array, Document, Value};

const SOURCES: [&str; 8] = [
    include_str!("../grammar/suites.txt"),
    include_str!("../grammar/values.txt"),
    include_str!("../grammar/filters.txt"),
    include_str!("../grammar/updates.txt"),
    include_str!("../grammar/expressions.txt"),
    include_str!("../grammar/pipelines.txt"),
    include_str!("../grammar/schemas.txt"),
    include_str!("../grammar/search.txt"),
];
const MAX_NESTING: u32 = 3;

pub struct Grammar(HashMap<&'static str, Vec<Alternative>>);

struct Alternative {
    weight: u32,
    nests: bool,
    flat: bool,
    text: &'static str,
}

impl Alternative {
    fn parse(text: &'static str) -> Self {
        let weighted = text.split_once(": ").and_then(|(weight, rest)| Some((weight.parse().ok()?, rest)));
        let (weight, text) = weighted.unwrap_or((1, text));
        let (nests, text) = text.strip_prefix("+ ").map_or((false, text), |rest| (true, rest));
        let (flat, text) = text.strip_prefix("- ").map_or((false, text), |rest| (true, rest));
        Self { weight, nests, flat, text: if text == "_" { "" } else { text } }
    }

    fn weight_at(&self, nesting: u32) -> u32 {
        self.weight * if self.nests { MAX_NESTING.saturating_sub(nesting) } else { MAX_NESTING }
    }
}

impl Grammar {
    pub fn load() -> Self {
        let mut rules: HashMap<_, Vec<_>> = HashMap::new();
        let mut name = "";
        for mut line in
            SOURCES.into_iter().flat_map(str::lines).filter(|line| !line.trim_start().starts_with('#'))
        {
            if let Some((defined, rest)) = line.split_once(" =").filter(|_| !line.starts_with(' ')) {
                (name, line) = (defined, rest);
            }
            let alternatives = line.split(" | ").map(str::trim).filter(|text| !text.is_empty());
            rules.entry(name).or_default().extend(alternatives.map(Alternative::parse));
        }
        Self(rules)
    }

    /// The names of the suites, in order.
    pub fn suites(&self) -> Vec<&'static str> {
        let mut suites: Vec<_> = self.0.keys().filter_map(|name| name.strip_suffix(".command")).collect();
        suites.sort_unstable();
        suites
    }

    /// Panics on a faulty rule: the grammar is part of the program.
    pub fn draw(&self, rule: &str, random: &mut Rng) -> Value {
        let mut text = String::new();
        self.expand(rule, 0, random, &mut text);
        let value = Reader::new(&text).value().unwrap_or_else(|fault| panic!("{fault} in {rule}: {text}"));
        without_repeated_names(value)
    }

    fn expand(&self, rule: &str, nesting: u32, random: &mut Rng, out: &mut String) {
        let alternatives = self.0.get(rule).unwrap_or_else(|| panic!("the grammar has no rule <{rule}>"));
        let total: u32 = alternatives.iter().map(|alternative| alternative.weight_at(nesting)).sum();
        let mut ticket = random.u32(..total);
        let wins = |alternative: &&Alternative| {
            let rest = ticket.checked_sub(alternative.weight_at(nesting));
            ticket = rest.unwrap_or(0);
            rest.is_none()
        };
        let chosen = alternatives.iter().find(wins).expect("the ticket is below the total");
        let nesting = if chosen.flat { MAX_NESTING } else { nesting + u32::from(chosen.nests) };
        let mut rest = chosen.text;
        while let Some((literal, reference, after)) = next_reference(rest) {
            out.push_str(literal);
            let (name, least, most) = repetition(reference).unwrap_or((reference, 1, 1));
            for at in 0..random.u32(least..=most) {
                out.push_str(if at == 0 { "" } else { ", " });
                self.expand(name, nesting, random, out);
            }
            rest = after;
        }
        out.push_str(rest);
    }
}

fn next_reference(text: &str) -> Option<(&str, &str, &str)> {
    let (literal, rest) = text.split_once('<')?;
    rest.split_once('>').map(|(reference, after)| (literal, reference, after))
}

fn repetition(reference: &str) -> Option<(&str, u32, u32)> {
    let (name, range) = reference.split_once('*')?;
    let (least, most) = range.split_once('-')?;
    Some((name, least.parse().ok()?, most.parse().ok()?))
}

/// MongoDB does not say what a repeated field name means, so only the first stays.
fn without_repeated_names(value: Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_repeated_names).collect::<Array>().into(),
        Value::Document(fields) => {
            let is_first =
                |(at, (name, _)): &(usize, (&str, Value))| !fields.names().take(*at).any(|it| it == *name);
            let firsts = fields.iter().enumerate().filter(is_first);
            firsts
                .map(|(_, (name, value))| (name, without_repeated_names(value)))
                .collect::<Document>()
                .into()
        }
        scalar => scalar,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reference_names_a_rule() {
        let grammar = Grammar::load();
        for alternative in grammar.0.values().flatten() {
            let mut rest = alternative.text;
            while let Some((_, reference, after)) = next_reference(rest) {
                let name = repetition(reference).map_or(reference, |(name, ..)| name);
                assert!(grammar.0.contains_key(name), "<{name}> in {}", alternative.text);
                rest = after;
            }
        }
    }

    #[test]
    fn a_seed_draws_the_same_commands_again() {
        let grammar = Grammar::load();
        for suite in grammar.suites() {
            let draw = |seed| grammar.draw(&format!("{suite}.command"), &mut Rng::with_seed(seed));
            assert!((0..200).all(|seed| draw(seed) == draw(seed) && draw(seed).as_document().is_some()));
            assert!((1..200).any(|seed| draw(seed) != draw(0)));
        }
    }
}
