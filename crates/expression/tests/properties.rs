//! Ways of reaching an answer that must not change it.

use pulkdb_expression::{
    Accumulator, AccumulatorSpec, Dependencies, Environment, Expression, accumulator_names,
};
use pulkdb_testkit::parse_value;
use pulkdb_value::{Context, Decimal, Document, Row, Value, array, doc};

/// The numbers are small and have short binary fractions, so that no order of adding rounds them.
fn random_value(rng: &mut fastrand::Rng) -> Value {
    match rng.u8(..9) {
        0 => Value::Missing,
        1 => Value::Null,
        2 => rng.alphabetic().to_string().into(),
        3 => rng.i64(-4..4).into(),
        4 => (f64::from(rng.i32(-16..16)) / 4.0).into(),
        5 => array![rng.i32(0..3), rng.i32(0..3)].into(),
        6 => Decimal::from(rng.i32(-4..4)).into(),
        _ => rng.i32(-4..4).into(),
    }
}

fn random_row(rng: &mut fastrand::Rng) -> Row {
    let (a, b) = (random_value(rng), random_value(rng));
    doc! { "a": a, "b": b, "list": array![a, b], "fields": doc! { (&rng.digit(4).to_string()): a } }.into()
}

fn accumulator(name: &str) -> AccumulatorSpec {
    let argument = match name {
        "$count" => "{}",
        "$concatArrays" | "$setUnion" => "'$list'",
        "$mergeObjects" => "'$fields'",
        "$firstN" | "$lastN" | "$minN" | "$maxN" => "{n: 3, input: '$a'}",
        "$top" | "$bottom" => "{output: '$b', sortBy: {a: 1}}",
        "$topN" | "$bottomN" => "{n: 3, output: '$b', sortBy: {a: -1}}",
        "$percentile" => "{input: '$a', p: [0, 0.3, 1], method: 'approximate'}",
        "$median" => "{input: '$a', method: 'approximate'}",
        _ => "'$a'",
    };
    AccumulatorSpec::parse(name, &parse_value(argument), &Environment::default()).unwrap()
}

/// All but those that run JavaScript.
fn accumulators() -> impl Iterator<Item = AccumulatorSpec> {
    accumulator_names()
        .filter(|name| !matches!(*name, "$accumulator" | "$_internalJsReduce"))
        .map(accumulator)
}

fn feed(spec: &AccumulatorSpec, rows: &[Row], cx: &Context) -> Box<dyn Accumulator> {
    let mut state = spec.start(&Value::Null, cx).unwrap();
    rows.iter().for_each(|row| state.add_row(spec, row, cx).unwrap());
    state
}

#[test]
fn merging_partial_states_gives_the_same_answer() {
    let (mut rng, cx) = (fastrand::Rng::with_seed(1), Context::default());
    for spec in accumulators() {
        for _ in 0..100 {
            let rows: Vec<Row> = (0..rng.usize(..24)).map(|_| random_row(&mut rng)).collect();
            let mut merged = feed(&spec, &[], &cx);
            for part in rows.chunks(rng.usize(1..12)).chain([&[][..]]) {
                merged.merge(feed(&spec, part, &cx).partial(&cx).unwrap().as_ref(), &cx).unwrap();
            }
            let (merged, whole) = (merged.finish(&cx).unwrap(), feed(&spec, &rows, &cx).finish(&cx).unwrap());
            let agree = match (spec.name(), &merged, &whole) {
                ("$stdDevPop" | "$stdDevSamp", Value::Double(a), Value::Double(b)) => (a - b).abs() < 1e-12,
                _ => merged == whole,
            };
            assert!(agree, "{} gave {merged}, not {whole}, for {rows:?}", spec.name());
        }
    }
}

#[test]
fn adding_evaluated_inputs_is_like_adding_rows() {
    let (mut rng, cx) = (fastrand::Rng::with_seed(2), Context::default());
    for spec in accumulators() {
        let rows: Vec<Row> = (0..50).map(|_| random_row(&mut rng)).collect();
        let mut state = feed(&spec, &[], &cx);
        rows.iter().for_each(|row| state.add(spec.input(row, &cx).unwrap().as_ref(), &cx).unwrap());
        assert_eq!(
            state.finish(&cx).unwrap(),
            feed(&spec, &rows, &cx).finish(&cx).unwrap(),
            "{}",
            spec.name()
        );
    }
}

const EXPRESSIONS: [&str; 5] = [
    "{$cond: ['$$v', {$max: ['$a', '$$v']}, ['$$v', '$b']]}",
    "{$let: {vars: {v: '$a', w: '$$v'}, in: {x: '$$v', y: '$$w'}}}",
    "{$filter: {input: '$list', cond: {$gte: ['$$this', '$$v']}}}",
    "{$switch: {branches: [{case: '$a', then: 1}, {case: '$$v', then: '$fields.1'}], default: '$$v'}}",
    "{$or: [{$in: ['$$v', '$list']}, {$and: ['$$v', '$b']}]}",
];

#[test]
fn binding_a_variable_and_dropping_unread_fields_change_no_answer() {
    let (mut rng, cx) = (fastrand::Rng::with_seed(3), Context::default());
    let (environment, variable) = Environment::default().declare("v").unwrap();
    for source in EXPRESSIONS {
        let expression = Expression::parse(&parse_value(source), &environment).unwrap();
        for _ in 0..200 {
            let (row, variables) = (random_row(&mut rng), [(variable, random_value(&mut rng))]);
            let (bound, mut needs) = (expression.bind(&variables).unwrap(), Dependencies::default());
            bound.dependencies(&mut needs);
            assert!(needs.variables.is_empty());
            let read: Document =
                row.document.elements().filter(|field| needs.reads(&field.name().into())).collect();
            let expected = expression.evaluate_with(&row, &variables, &cx).unwrap();
            let answer = bound.evaluate(&read.into(), &cx).unwrap();
            assert!(pulkdb_value::equal(&answer, &expected, None), "{source} gave {answer}, not {expected}");
        }
    }
}
