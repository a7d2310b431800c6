//! Where to put callouts in a regular expression that is too large to have one before every item.
//!
//! One goes first, where every attempt at a match passes it. The others follow the repeats, since only a repeat can
//! run far in one step. The pattern is read only roughly, so PCRE2 has to confirm that it sees each of them.

const CALLOUT: &str = "(?C)";

/// The offsets in a valid pattern at which a callout should fit, in order. The first is the one at its start.
pub fn places(pattern: &str) -> Vec<usize> {
    let mut rest = pattern;
    while let Some((name, after)) = rest.strip_prefix("(*").and_then(|rest| rest.split_once(')'))
        && is_setting(name)
    {
        rest = after;
    }
    let mut places = vec![pattern.len() - rest.len()];
    let mut in_class = false;
    while let Some(next) = rest.chars().next() {
        let past = |end: &str| rest.split_once(end).map_or("", |(_, after)| after);
        let after = &rest[next.len_utf8()..];
        rest = match next {
            '\\' if after.starts_with('Q') => past("\\E"),
            '\\' => &after[after.chars().next().map_or(0, char::len_utf8)..],
            '[' if in_class && after.starts_with(':') => past("]"),
            '[' if !in_class => {
                in_class = true;
                let members = after.strip_prefix('^').unwrap_or(after);
                members.strip_prefix(']').unwrap_or(members)
            }
            '(' if !in_class && after.starts_with("?#") => past(")"),
            '(' if !in_class => {
                after.strip_prefix(['?', '*']).map_or(after, |it| it.trim_start_matches(['*', '+']))
            }
            _ => {
                let ends_repeat = matches!(next, '*' | '+' | '?' | '}')
                    && !after.trim_start().starts_with(['*', '+', '?', '{']);
                places.extend((ends_repeat && !in_class).then_some(pattern.len() - after.len()));
                in_class &= next != ']';
                after
            }
        };
    }
    places
}

/// Whether `(*name)` is one of the settings that must lead a pattern, rather than a verb or an assertion.
fn is_setting(name: &str) -> bool {
    !name.contains(':') && !matches!(name, "ACCEPT" | "F" | "FAIL" | "COMMIT" | "PRUNE" | "SKIP" | "THEN")
}

/// The pattern with callouts at these places, and the offset in it just past each.
pub fn insert(pattern: &str, places: impl Iterator<Item = usize>) -> (String, Vec<usize>) {
    let (mut marked, mut ends, mut copied) = (String::new(), Vec::new(), 0);
    for place in places {
        marked.extend([&pattern[copied..place], CALLOUT]);
        ends.push(marked.len());
        copied = place;
    }
    (marked + &pattern[copied..], ends)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callouts_lead_the_pattern_and_follow_its_repeats() {
        for marked in [
            "@a|b",
            "(*UTF)(*LIMIT_MATCH=9)@(*COMMIT)é+@",
            "@(?:a*+@|b{2,}?@)+@c?@",
            r"@\*\Q+\E[]*[:alpha:]+\]]*@(?#*)(?+1)(\p{L}+@)",
        ] {
            let pattern = marked.replace('@', "");
            assert_eq!(insert(&pattern, places(&pattern).into_iter()).0, marked.replace('@', CALLOUT));
        }
    }
}
