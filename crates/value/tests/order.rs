//! Comparison and key encoding agree, and validation stops whatever the readers could trip on.

use fastrand::Rng;
use pulkdb_value::{
    Array, Binary, Code, CodeWithScope, Collation, Decimal, Document, ObjectId, Regex, Str, Value, compare,
    doc, key,
};

fn number(rng: &mut Rng) -> Value {
    let bases = [0, 1, -1, 1 << 31, 1 << 53, -(1 << 53), i64::MAX - 2, i64::MIN + 2];
    let n = bases[rng.usize(..bases.len())] + rng.i64(-2..=2);
    let doubles = [0.1, -0.0, 5e-324, f64::MAX, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -2.5];
    let double = doubles[rng.usize(..doubles.len())];
    let decimals =
        ["0.1", "1E+400", "-1E+400", "1E-400", "-1E-400", "-2.50", "1.000000000000000000000000000000001"];
    match rng.u8(..8) {
        0 => Value::Int(n as i32),
        1 | 2 => Value::Long(n),
        3 => Value::Double(n as f64),
        4 => Value::Double(double),
        5 => Value::Decimal(Decimal::new(i128::from(n) * 10 + rng.i128(0..2), -1)),
        6 => Value::Decimal(Decimal::from_f64_precise(double)),
        _ => Value::Decimal(Decimal::parse(decimals[rng.usize(..decimals.len())]).unwrap()),
    }
}

fn text(rng: &mut Rng, alphabet: &str) -> String {
    let letters: Vec<_> = alphabet.chars().collect();
    (0..rng.u8(..3)).map(|_| letters[rng.usize(..letters.len())]).collect()
}

fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..22) {
        0..=2 => text(rng, "\0\u{1}\u{2}aAé").into(),
        3 => Value::Symbol(Str::from(text(rng, "aA"))),
        4 | 5 if depth > 0 => {
            (0..rng.u8(..3)).map(|_| (text(rng, "ab"), value(rng, depth - 1))).collect::<Document>().into()
        }
        6 | 7 if depth > 0 => (0..rng.u8(..3)).map(|_| value(rng, depth - 1)).collect::<Array>().into(),
        8 => Binary::new(rng.u8(..2), text(rng, "\0a").as_bytes()).into(),
        9 => ObjectId([rng.u8(..) | 0xFE; 12]).into(),
        10 => Value::Date(rng.i64(-2..2)),
        11 => Value::Timestamp(rng.u64(..2) << 63),
        12 => Regex::new(&text(rng, "ab"), &text(rng, "im")).unwrap().into(),
        13 => Value::CodeWithScope(CodeWithScope::new(&text(rng, "ab"), &doc! { "n": number(rng) })),
        14 => [Value::MinKey, Value::Undefined, Value::Null, Value::MaxKey, true.into(), false.into()]
            [rng.usize(..6)]
        .clone(),
        _ => number(rng),
    }
}

#[test]
fn keys_order_as_values_do() {
    let mut rng = Rng::with_seed(1);
    for collation in [None, Collation::parse(&doc! { "locale": "en", "strength": 2 }).unwrap()] {
        let values: Vec<_> = (0..400).map(|_| value(&mut rng, 2)).collect();
        let keys: Vec<_> = values.iter().map(|value| key::to_vec(value, collation.as_ref())).collect();
        for (a, a_key) in values.iter().zip(&keys) {
            for (b, b_key) in values.iter().zip(&keys) {
                assert_eq!(a_key.cmp(b_key), compare(a, b, collation.as_ref()), "{a:?} against {b:?}");
            }
        }
    }
}

#[test]
fn keys_delimit_themselves_and_decode() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..5000 {
        let (value, descending) = (value(&mut rng, 2), rng.bool());
        let mut encoded = Vec::new();
        key::encode_directed(&value, descending, None, &mut encoded);
        assert_eq!(key::size(&[&encoded[..], &[7; 40]].concat(), descending), encoded.len(), "{value:?}");
        if key::is_decodable(value.as_ref()) {
            assert_eq!(key::decode(&key::to_vec(&value, None)), value);
        }
    }
}

#[test]
fn damaged_bytes_are_refused_or_readable() {
    let mut rng = Rng::with_seed(3);
    let mut refused = 0;
    for _ in 0..20_000 {
        let document = doc! { "a": value(&mut rng, 2), "b": value(&mut rng, 2) };
        assert_eq!(Document::parse(document.clone().into_bytes()).unwrap(), document);
        let mut bytes = document.as_bytes().to_vec();
        let at = rng.usize(..bytes.len());
        bytes[at] = if rng.bool() { rng.u8(..20) } else { rng.u8(..) };
        match Document::parse(bytes.into()) {
            Ok(damaged) => {
                assert_eq!(damaged.iter().collect::<Document>(), damaged, "{damaged:?}");
                assert!(compare(&damaged, &damaged, None).is_eq());
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000);
}

#[test]
fn nesting_is_limited() {
    let nested = |levels| (0..levels).fold(doc! {}, |inner, _| doc! { "a": inner }).into_bytes();
    assert!(Document::parse(nested(200)).is_ok());
    assert_eq!(Document::parse(nested(201)).unwrap_err().code(), Code::Overflow);
}
