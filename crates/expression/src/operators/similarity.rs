//! Similarity of two vectors, each an array or a BinData vector.

use pulkdb_value::{Charge, Result, Value, ValueRef, bail, ensure, error};

use super::convert::vector;
use crate::call::Args;
use crate::operator::{Named, Operands, Operator, complain, optional};
use crate::parse::Parser;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::custom("$similarityDotProduct", parse, |args| similarity(args, dot_product, centered))
        .unfolded(),
    Operator::custom("$similarityCosine", parse, |args| similarity(args, cosine, centered)).unfolded(),
    Operator::custom("$similarityEuclidean", parse, |args| similarity(args, distance, |n| 1.0 / (1.0 + n)))
        .unfolded(),
];

/// Whether to scale the answer into a score that grows with similarity.
struct Score(bool);

fn parse(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    const SIMILARITY: Named = Named {
        not_object: (10413208, "{op} only supports an object or array as an argument, but found{type}"),
        unknown: (10413207, "{op} found an unknown argument: {name}"),
        fields: &[optional("vectors"), optional("score")],
    };
    let (mut vectors, mut score) = (Vec::new(), false);
    let mut take = |index, value| {
        match (index, value) {
            (0, Value::Array(items)) => vectors = parser.parse_each(&items)?,
            (0, other) => {
                return Err(complain(
                    (10413205, "vectors must be an array of expressions, but found {type}"),
                    name,
                    other,
                ));
            }
            (_, Value::Bool(flag)) => score = flag,
            _ => bail!(10413206, "score must be a boolean, but found object"),
        }
        Ok(())
    };
    match argument {
        Value::Array(_) => take(0, argument.clone())?,
        _ => SIMILARITY.visit(name, argument, take)?,
    }
    ensure!(vectors.len() == 2, 10413209, "{name} requires exactly two vectors");
    Ok(Operands::from(vectors).with_prepared(Score(score)))
}

fn similarity(args: &Args, measure: fn(&[f64], &[f64]) -> f64, to_score: fn(f64) -> f64) -> Result<Value> {
    let (name, first, second) = (args.name(), args.get(0)?, args.get(1)?);
    if first.is_nullish() || second.is_nullish() {
        return Ok(Value::Null);
    }
    let (first, second) = (components(args, &first)?, components(args, &second)?);
    ensure!(
        first.len() == second.len(),
        10413202,
        "Arguments to {name} must be the same size, but the first is of size {} and the second is of size {}",
        first.len(),
        second.len()
    );
    let numbers = |components: Vec<Option<f64>>, code: i32, which: &str| {
        let numbers = components.into_iter().collect::<Option<Vec<f64>>>();
        numbers.ok_or_else(|| {
            error!(code, "All elements in the {which} argument to {name} must be numeric or boolean")
        })
    };
    let answer = measure(&numbers(first, 10413203, "first")?, &numbers(second, 10413204, "second")?);
    Ok(if let Some(Score(true)) = args.prepared() { to_score(answer) } else { answer }.into())
}

/// `None` stands for an item that is neither a number nor a boolean.
fn components(args: &Args, operand: &Value) -> Result<Vec<Option<f64>>> {
    let component = |item: ValueRef| item.as_f64().or(item.as_bool().map(f64::from));
    match operand {
        Value::Array(items) => Ok(items.refs().map(component).collect()),
        Value::Binary(binary) if binary.subtype() == vector::VECTOR => {
            // A bit grows to 16 bytes, and both operands are held.
            let capacity = vector::capacity(binary.data());
            Charge::check(2 * capacity * size_of::<Option<f64>>())?;
            let mut components = Vec::with_capacity(capacity);
            vector::for_each(binary.data(), false, |item| {
                components.push(component(item));
                Ok(())
            })?;
            Ok(components)
        }
        other => Err(args.complain(
            (10413200, "Arguments to {op} must be arrays or binData vectors, but found type: {type}"),
            other,
        )),
    }
}

fn dot_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
}

fn cosine(a: &[f64], b: &[f64]) -> f64 {
    let lengths = dot_product(a, a).sqrt() * dot_product(b, b).sqrt();
    if lengths == 0.0 { 0.0 } else { dot_product(a, b) / lengths }
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + (a - b) * (a - b)).sqrt()
}

fn centered(similarity: f64) -> f64 {
    (1.0 + similarity) / 2.0
}
