//! Locale-aware string comparison (ICU).

use std::cmp::Ordering;
use std::sync::Arc;

use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, MaxVariable, Strength};
use icu_collator::preferences::{CollationCaseFirst, CollationNumericOrdering};
use icu_collator::{CollatorBorrowed, CollatorPreferences};
use icu_locale_core::Locale;

use crate::{Code, Document, Result, Str, arguments, bail, doc, ensure, error};

/// The ICU version that mongod names in collation documents.
const VERSION: &str = "57.1";

const LOCALES: &str = "af am ar as az be bg bn bo bs bs_Cyrl ca chr cs cy da de de_AT dsb dz ee el en en_US \
    en_US_POSIX eo es et fa fa_AF fi fil fo fr fr_CA ga gl gu ha haw he hi hr hsb hu hy id ig is it ja ka kk kl km \
    kn ko kok ky lb lkt ln lo lt lv mk ml mn mr ms mt my nb ne nl nn om or pa pl ps pt ro ru se si sk sl smn sq sr \
    sr_Latn sv sw ta te th to tr ug uk ur vi wae yi yo zh zh_Hant zu";
const NORMALIZING_LOCALES: &str =
    "as bn el fa fa_AF gu he hi ig km kn kok mr my or pa ps si ta te th vi yi yo";
/// MongoDB's `@collation=` names and their Unicode keywords.
const VARIANTS: &[(&str, &str)] = &[
    ("big5han", "big5han"),
    ("compat", "compat"),
    ("dictionary", "dict"),
    ("eor", "eor"),
    ("gb2312han", "gb2312"),
    ("phonebook", "phonebk"),
    ("phonetic", "phonetic"),
    ("search", "search"),
    ("searchjl", "searchjl"),
    ("standard", "standard"),
    ("stroke", "stroke"),
    ("traditional", "trad"),
    ("unihan", "unihan"),
    ("zhuyin", "zhuyin"),
];

arguments! {
    struct Spec {
        locale: Str,
        case_level: bool = false,
        case_first: Option<Str>,
        strength: i32 = 3,
        numeric_ordering: bool = false,
        alternate: Option<Str>,
        max_variable: Option<Str>,
        normalization: Option<bool>,
        backwards: Option<bool>,
        version: Option<Str>,
    }
}

impl Spec {
    fn check_names(&self, parent: &str) -> Result<()> {
        let options = [
            ("caseFirst", &self.case_first, "upper lower off"),
            ("alternate", &self.alternate, "shifted non-ignorable"),
            ("maxVariable", &self.max_variable, "punct space"),
        ];
        options.into_iter().try_for_each(|(option, given, names)| match given {
            Some(name) if !listed(names, name) => {
                Err(arguments::bad_enumeration(format_args!("{parent}.{option}"), name))
            }
            _ => Ok(()),
        })
    }
}

/// A collation other than `simple`, which is `None` wherever one is optional. Cloning is cheap.
#[derive(Clone)]
pub struct Collation(Arc<(Document, CollatorBorrowed<'static>)>);

impl Collation {
    /// `None` for an empty document and for the `simple` locale.
    pub fn parse(document: &Document) -> Result<Option<Self>> {
        if document.is_empty() {
            return Ok(None);
        }
        let spec: Spec = arguments::parse(document, "collation")?;
        arguments::check_range("strength", spec.strength.into(), 0, 5)?;
        spec.check_names("collation")?;
        if spec.locale == "simple" {
            return Ok(None);
        }
        let (language, locale) = parse_locale(&spec.locale, document)?;
        let case_first = spec.case_first.as_deref().unwrap_or(if matches!(language, "da" | "mt") {
            "upper"
        } else {
            "off"
        });
        let alternate =
            spec.alternate.as_deref().unwrap_or(if language == "th" { "shifted" } else { "non-ignorable" });
        let max_variable = spec.max_variable.as_deref().unwrap_or("punct");
        let backwards = spec.backwards.unwrap_or(language == "fr_CA");

        let mut preferences = CollatorPreferences::from(locale);
        let mut options = CollatorOptions::default();
        preferences.case_first = Some(match case_first {
            "upper" => CollationCaseFirst::Upper,
            "lower" => CollationCaseFirst::Lower,
            _ => CollationCaseFirst::False,
        });
        preferences.numeric_ordering = Some(if spec.numeric_ordering {
            CollationNumericOrdering::True
        } else {
            CollationNumericOrdering::False
        });
        options.case_level = Some(if spec.case_level { CaseLevel::On } else { CaseLevel::Off });
        options.alternate_handling = Some(match alternate {
            "shifted" => AlternateHandling::Shifted,
            _ => AlternateHandling::NonIgnorable,
        });
        options.max_variable = Some(match max_variable {
            "space" => MaxVariable::Space,
            _ => MaxVariable::Punctuation,
        });
        options.strength = Some(match spec.strength {
            1 => Strength::Primary,
            2 => Strength::Secondary,
            3 => Strength::Tertiary,
            4 => Strength::Quaternary,
            5 => Strength::Identical,
            other => return Err(arguments::bad_enumeration("collation.strength", other)),
        });
        if let Some(version) = spec.version.filter(|version| *version != VERSION) {
            bail!(
                161,
                "Requested collation version {version} but the only available collator version was {VERSION}. Requested collation spec: {document}"
            );
        }
        ensure!(
            !(backwards && spec.strength == 1),
            Code::BadValue,
            "'backwards' is invalid with 'strength' of 1 in: {document}"
        );
        ensure!(
            case_first == "off" || spec.case_level || spec.strength > 2,
            Code::BadValue,
            "'caseFirst' is invalid unless 'caseLevel' is on or 'strength' is greater than 2 in: {document}"
        );
        // ICU4X ties the backward accent order to Canadian French, which is otherwise the root order.
        if backwards != (language == "fr_CA") {
            let rooted = matches!(language, "en" | "en_US" | "fr" | "fr_CA" | "de" | "it" | "nl" | "pt");
            ensure!(
                rooted,
                Code::NotImplemented,
                "'backwards' is not supported for this locale in: {document}"
            );
            let (_, stand_in) = parse_locale(if backwards { "fr_CA" } else { "fr" }, document)?;
            preferences.locale_preferences = CollatorPreferences::from(stand_in).locale_preferences;
        }
        let collator = CollatorBorrowed::try_new(preferences, options)
            .map_err(|fault| error!(Code::OperationFailed, "Failed to create collator: {fault}"))?;
        let full = doc! {
            "locale": spec.locale,
            "caseLevel": spec.case_level,
            "caseFirst": case_first,
            "strength": spec.strength,
            "numericOrdering": spec.numeric_ordering,
            "alternate": alternate,
            "maxVariable": max_variable,
            "normalization": spec.normalization.unwrap_or_else(|| listed(NORMALIZING_LOCALES, language)),
            "backwards": backwards,
            "version": VERSION,
        };
        Ok(Some(Self(Arc::new((full, collator)))))
    }

    /// The `collation` of `create`, whose options default to the same values whatever the locale.
    pub fn parse_for_collection(document: &Document) -> Result<Option<Self>> {
        let spec: Spec = arguments::parse(document, "create.collation")?;
        spec.check_names("create.collation")?;
        if spec.locale == "simple" {
            return Ok(None);
        }
        Self::parse(&doc! {
            "locale": spec.locale,
            "caseLevel": spec.case_level,
            "caseFirst": spec.case_first.as_deref().unwrap_or("off"),
            "strength": spec.strength,
            "numericOrdering": spec.numeric_ordering,
            "alternate": spec.alternate.as_deref().unwrap_or("non-ignorable"),
            "maxVariable": spec.max_variable.as_deref().unwrap_or("punct"),
            "normalization": spec.normalization.unwrap_or(false),
            "backwards": spec.backwards,
            "version": spec.version,
        })
    }

    /// Every option, as `listIndexes` shows them.
    pub fn to_document(&self) -> &Document {
        &self.0.0
    }

    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        self.0.1.compare_utf8(a, b)
    }

    /// A sort key for messages. mongod's older ICU has the Latin letters two places earlier.
    pub fn shown_key(&self, text: &str) -> String {
        let mut key = self.sort_key(text.as_bytes());
        if text.chars().all(|letter| letter.is_alphanumeric() && letter < 'ƀ' || letter == ' ') {
            let letters = key.iter_mut().take_while(|weight| **weight != 1);
            letters.filter(|weight| (0x2B..=0x5D).contains(*weight)).for_each(|weight| *weight -= 2);
        }
        crate::display::hex(&key)
    }

    /// Bytes that order as [`Collation::compare`] orders the text.
    pub fn sort_key(&self, text: &[u8]) -> Vec<u8> {
        let mut key = Vec::with_capacity(text.len() * 2);
        let Ok(_) = self.0.1.write_sort_key_utf8_to(text, &mut key);
        key
    }
}

fn listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

/// Splits `de@collation=phonebook` into the language and its ICU locale.
fn parse_locale<'a>(name: &'a str, document: &Document) -> Result<(&'a str, Locale)> {
    ensure!(!name.is_empty(), Code::BadValue, "Field 'locale' cannot be the empty string in: {document}");
    ensure!(
        !name.contains('\0'),
        Code::BadValue,
        "Field 'locale' cannot contain null byte. Collation spec: {document}"
    );
    let (language, variant) = name.split_once("@collation=").unwrap_or((name, ""));
    let keyword = VARIANTS.iter().find(|(known, _)| *known == variant).map(|(_, keyword)| keyword);
    let tag = match keyword {
        Some(keyword) => format!("{language}-u-co-{keyword}"),
        None => language.to_owned(),
    };
    let known = listed(LOCALES, language) && (variant.is_empty() || keyword.is_some());
    match tag.replace('_', "-").parse() {
        Ok(locale) if known => Ok((language, locale)),
        _ => {
            let base = language.split(['_', '-']).next().filter(|base| listed(LOCALES, base));
            let advice = base.map(|base| format!(". Did you mean '{base}'?")).unwrap_or_default();
            bail!(Code::BadValue, "Field 'locale' is invalid in: {document}{advice}")
        }
    }
}

impl PartialEq for Collation {
    fn eq(&self, other: &Self) -> bool {
        self.to_document() == other.to_document()
    }
}

impl std::fmt::Debug for Collation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.to_document().fmt(f)
    }
}
