//! Which fields of its document a map function can read. Converting the others would take most of its time.

use std::collections::BTreeSet;

/// `None` unless the text shows that `this` only ever serves to name a field. Strings and comments count as code,
/// which can only add fields.
pub fn fields_of_this(source: &str) -> Option<BTreeSet<&str>> {
    if ["eval", "super", "\\u"].iter().any(|word| source.contains(word)) {
        return None;
    }
    source.split_inclusive("this").skip(1).map(field).collect()
}

/// Takes what follows a `this`, up to and with the next one.
fn field(text: &str) -> Option<&str> {
    let text = text.strip_prefix('.')?;
    let (name, rest) = text.split_at(text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_')?);
    // A method is handed the whole document.
    let next = rest.trim_start_matches(|it: char| it.is_ascii_whitespace() || it == ')');
    let may_call = ["(", "`", "?.", "/*", "//", "<!", "--"].iter().any(|start| next.starts_with(start));
    let is_clear = next.starts_with(|it: char| it.is_ascii_graphic() && it != '$') || next.is_empty();
    (!name.is_empty() && is_clear && !may_call).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_reads_are_trusted() {
        for (source, fields) in [
            ("function () { emit(1, 1) }", &[][..]),
            ("function () { emit(this.b_1, { n: this.a.n / this.b_1 }) }", &["a", "b_1"]),
            ("function () { if (this.a) this.tags.forEach(tag => emit(tag, this.a[0])) }", &["a", "tags"]),
        ] {
            assert_eq!(Vec::from_iter(fields_of_this(source).unwrap()), fields);
        }
        for code in [
            "this",
            "this['a']",
            "this . a",
            "this.a$",
            "this.é",
            "this.aé",
            "this.a_this.b",
            "this.hasOwnProperty('a')",
            "(this.valueOf) ()",
            "this.valueOf /**/ ()",
            "this.valueOf\u{a0}()",
            "this.valueOf?.()",
            "this.valueOf``",
            "eval('th' + 'is')",
            r"ev\u0061l('th' + 'is')",
        ] {
            assert_eq!(fields_of_this(&format!("function () {{ emit(this.k, {code}) }}")), None, "{code}");
        }
    }
}
