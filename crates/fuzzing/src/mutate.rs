//! Changes a document and leaves it valid BSON. Changes to its bytes would seldom get past the validator.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use pulkdb_testkit::parse_value;
use pulkdb_value::{Array, Document, Value, array};

use crate::seeds::SAMPLES;

type Fields = Vec<(String, Value)>;

/// The values that the scripts give to each field name.
static VOCABULARY: LazyLock<Vec<(String, Vec<Value>)>> = LazyLock::new(|| {
    let mut names = BTreeMap::<String, Vec<Value>>::new();
    let mut pending = Vec::from_iter(SAMPLES.iter().map(|sample| Value::from(sample.command.clone())));
    while let Some(container) = pending.pop() {
        for (name, value) in fields(&container).unwrap_or_default() {
            pending.push(value.clone());
            if container.as_document().is_some() && value.as_ref().size() < 400 {
                names.entry(name).or_default().push(value);
            }
        }
    }
    names.into_iter().collect()
});

static EXTREMES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let list = parse_value(
        "[0, -1, 1, 2, 64, 65536, 2147483647, -2147483648, NumberLong(0), NumberLong(-1), 4294967296,
          9223372036854775807, -9223372036854775808, -0.0, 0.5, 1e18, 1e308, -1e308, 5e-324, NaN, Infinity, -Infinity,
          NumberDecimal('NaN'), NumberDecimal('-Infinity'), NumberDecimal('9.999999999999999999999999999999999E6144'),
          NumberDecimal('1E-6176'), NumberDecimal('-0'), Date(9223372036854775807), Date(-9223372036854775808), Date(0),
          Timestamp(0, 0), Timestamp(4294967295, 4294967295), '', '$', '$$', '.', 'é😀', '$a', '$a.b', '$$ROOT',
          '$$REMOVE', null, undefined, true, MinKey, MaxKey, {}, [], [[]], {'': {}}, /a*/, BinData(0, ''), Symbol('')]",
    );
    list.into_array().expect("it is an array").to_vec()
});

/// `scramble` changes a few bytes, for the insides of names and strings.
pub fn mutate(document: &Document, rng: &mut Rng, scramble: &mut dyn FnMut(&mut Vec<u8>)) -> Document {
    let mut mutator = Mutator { rng, scramble };
    let mut value = Value::from(document.clone());
    for _ in 0..mutator.rng.u8(1..4) {
        value = mutator.somewhere_in(&value, 0);
    }
    value.into_document().unwrap_or_default()
}

fn fields(container: &Value) -> Option<Fields> {
    let document = container.as_document().or(container.as_array().map(Array::as_document))?;
    Some(document.iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

struct Mutator<'a> {
    rng: &'a mut Rng,
    scramble: &'a mut dyn FnMut(&mut Vec<u8>),
}

impl Mutator<'_> {
    fn somewhere_in(&mut self, container: &Value, depth: usize) -> Value {
        let Some(mut fields) = fields(container) else { return self.scalar(container) };
        match self.rng.choice(0..fields.len()) {
            Some(at) if depth == 0 || self.rng.u8(..5) > 0 => {
                fields[at].1 = self.somewhere_in(&fields[at].1, depth + 1)
            }
            Some(at) => self.edit(&mut fields, at),
            None => fields.push(self.field()),
        }
        match container {
            Value::Array(_) => Value::Array(fields.into_iter().map(|(_, value)| value).collect()),
            _ => Value::Document(fields.into_iter().collect()),
        }
    }

    fn edit(&mut self, fields: &mut Fields, at: usize) {
        let (name, value) = fields[at].clone();
        match self.rng.u8(..12) {
            0 => drop(fields.remove(at)),
            1 => fields.insert(self.rng.usize(..=fields.len()), (name, value)),
            2 => fields.push(self.field()),
            3 => fields[at].0 = self.field().0,
            4 => fields[at].0 = String::from_utf8_lossy(&self.text(name.as_bytes())).replace('\0', ""),
            5 => fields[at].1 = self.scalar(&value),
            6 => fields[at].1 = array![value].into(),
            7 => fields[at].1 = Document::from_iter([(self.field().0, value)]).into(),
            8 => fields[at].1 = Document::from_iter([self.field()]).into(),
            9 => fields.insert(at, (name, Document::from_iter([self.field()]).into())),
            _ => {
                let known = VOCABULARY.binary_search_by(|(known, _)| known.cmp(&name));
                fields[at].1 = self.field_at(known.unwrap_or_else(|next| next % VOCABULARY.len())).1;
            }
        }
    }

    fn scalar(&mut self, value: &Value) -> Value {
        match (self.rng.u8(..4), value) {
            (0, _) => self.field().1,
            (1 | 2, Value::String(text)) => {
                pulkdb_value::ValueRef::String(&self.text(text.as_bytes())).to_value()
            }
            (1, Value::Int(_) | Value::Long(_)) => Value::integer(self.rng.i64(..) >> self.rng.u32(..64)),
            (1, Value::Double(_)) => Value::Double(self.rng.f64() * 400.0 - 200.0),
            (1, Value::Date(_)) => Value::Date(self.rng.i64(..) >> self.rng.u32(..32)),
            _ => EXTREMES[self.rng.usize(..EXTREMES.len())].clone(),
        }
    }

    fn text(&mut self, text: &[u8]) -> Vec<u8> {
        const PATH_ENDINGS: [&str; 8] = [".a", ".0", ".1", ".$", ".$[]", ".$**", ".", ".4000000000"];
        let mut text = text.to_vec();
        match self.rng.u8(..4) {
            0 => text.extend(PATH_ENDINGS[self.rng.usize(..PATH_ENDINGS.len())].bytes()),
            _ => (self.scramble)(&mut text),
        }
        text
    }

    fn field(&mut self) -> (String, Value) {
        let at = self.rng.usize(..VOCABULARY.len());
        self.field_at(at)
    }

    fn field_at(&mut self, at: usize) -> (String, Value) {
        let (name, values) = &VOCABULARY[at];
        (name.clone(), values[self.rng.usize(..values.len())].clone())
    }
}
