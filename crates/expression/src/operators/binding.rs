//! Operators that bind variables: `$let`, and the loops `$map`, `$filter` and `$reduce`.

use pulkdb_value::display::Computed;
use pulkdb_value::{ArrayBuilder, Charge, Result, Value, bail, ensure};
use smallvec::SmallVec;

use crate::call::{Args, Call, or_null};
use crate::expression::Node;
use crate::fold::{Folder, Folding};
use crate::operator::{Named, Operands, Operator, optional, required};
use crate::parse::Parser;
use crate::{Dependencies, Expression, Variable, limits};

pub(super) static OPERATORS: &[Operator] = &[
    Operator::custom("$let", parse_let, let_in).folding(Folding::Custom(fold_let)),
    Operator::custom("$map", parse_map, map).unfolded(),
    Operator::custom("$filter", parse_filter, filter).unfolded(),
    Operator::custom("$reduce", parse_reduce, reduce).unfolded(),
];

const NOT_OBJECT: &str = "{op} only supports an object as its argument";
const UNKNOWN: &str = "Unrecognized parameter to {op}: {name}";
const MISSING: &str = "Missing '{name}' parameter to {op}";

/// The operands are the value of each variable, then the body.
fn parse_let(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    const LET: Named = Named {
        not_object: (16874, NOT_OBJECT),
        unknown: (16875, UNKNOWN),
        fields: &[required("vars", 16876, MISSING), required("in", 16877, MISSING)],
    };
    let given = LET.gather(name, argument)?;
    let definitions = match &given[0] {
        Value::Document(definitions) => definitions,
        Value::Array(definitions) => definitions.as_document(),
        _ => bail!(10065, "invalid parameter: expected an object (vars)"),
    };
    let (mut environment, mut operands) = (parser.environment.clone(), Operands::default());
    for (name, value) in definitions.iter() {
        let variable;
        (environment, variable) = environment.declare(name)?;
        operands.variables.push(variable);
        operands.expressions.push(parser.parse(&value)?);
    }
    operands.expressions.push(Parser { environment }.parse(&given[1])?);
    Ok(operands)
}

fn let_in(args: &Args) -> Result<Value> {
    let mut bound = SmallVec::<(Variable, Value), 4>::new();
    let (mut charge, mut bytes) = (Charge::default(), 0);
    for (variable, value) in args.variables().iter().zip(args.values()) {
        let value = value?;
        // Large values carry their own charges, but enough small ones are as much.
        if bound.spilled() && value.size() < Charge::LARGE {
            bytes += value.size();
            charge.set(bytes)?;
        }
        bound.push((*variable, value));
    }
    args.get_with(bound.len(), &bound)
}

/// Puts constants into the body, and drops the variables that it then has no use for.
fn fold_let(folder: &Folder, call: &Call) -> Result<Expression> {
    let (definitions, body) = call.operands.split_at(call.variables.len());
    let definitions = call.variables.iter().copied().zip(folder.fold_each(definitions)?);
    let mut constants = folder.variables.to_vec();
    constants.extend(
        definitions.clone().filter_map(|(variable, value)| Some((variable, value.as_constant()?.clone()))),
    );
    let body = Folder { variables: &constants, ..*folder }.fold(&body[0])?;
    let mut needs = Dependencies::default();
    body.dependencies(&mut needs);
    let (variables, mut operands): (Vec<_>, Vec<_>) =
        definitions.filter(|(variable, _)| needs.variables.contains(variable)).unzip();
    if variables.is_empty() {
        return Ok(body);
    }
    operands.push(body);
    let mut folded = call.with_operands(operands);
    folded.variables = variables;
    Ok(Node::Call(folded).into())
}

/// Parses a loop's body, as the first operand, with its variables in scope. Each is named by an
/// argument or else by default; `clash` judges a name that is used twice.
fn parse_loop(
    parser: &Parser,
    body: &Value,
    variables: &[(&Value, &str)],
    clash: impl Fn(&str) -> Result<()>,
) -> Result<Operands> {
    let (mut environment, mut operands, mut names) =
        (parser.environment.clone(), Operands::default(), Vec::new());
    for &(given, default) in variables {
        let name = if given.is_missing() { default } else { given.as_str().unwrap_or_default() };
        let variable;
        (environment, variable) =
            if given.is_missing() { environment.declare_system(name) } else { environment.declare(name)? };
        if names.contains(&name) {
            clash(name)?;
        }
        names.push(name);
        operands.variables.push(variable);
    }
    operands.expressions.push(Parser { environment }.parse(body)?);
    Ok(operands)
}

/// `given` starts with `input`, the body, `as` and `arrayIndexAs`. The operands are the body, the
/// input, and whatever follows those four.
fn parse_item_loop(parser: &Parser, given: &[Value], clash_code: i32) -> Result<Operands> {
    let input = parser.parse(&given[0])?;
    let clash = |_: &str| bail!(clash_code, "'as' and 'arrayIndexAs' cannot have the same name");
    let mut operands = parse_loop(parser, &given[1], &[(&given[2], "this"), (&given[3], "IDX")], clash)?;
    operands.expressions.push(input);
    for other in &given[4..] {
        operands.expressions.push(parser.parse_optional(other)?);
    }
    Ok(operands)
}

fn parse_map(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    const MAP: Named = Named {
        not_object: (16878, NOT_OBJECT),
        unknown: (16879, UNKNOWN),
        fields: &[
            required("input", 16880, MISSING),
            required("in", 16882, MISSING),
            optional("as"),
            optional("arrayIndexAs"),
        ],
    };
    parse_item_loop(parser, &MAP.gather(name, argument)?, 9375801)
}

fn parse_filter(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    const FILTER: Named = Named {
        not_object: (28646, NOT_OBJECT),
        unknown: (28647, UNKNOWN),
        fields: &[
            required("input", 28648, MISSING),
            required("cond", 28650, MISSING),
            optional("as"),
            optional("arrayIndexAs"),
            optional("limit"),
        ],
    };
    parse_item_loop(parser, &FILTER.gather(name, argument)?, 9375802)
}

/// The operands are the body, the input and the initial value.
fn parse_reduce(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    const REQUIRED: &str = "$reduce requires '{name}' to be specified";
    const REDUCE: Named = Named {
        not_object: (40075, "$reduce requires an object as an argument, found: {type}"),
        unknown: (40076, "$reduce found an unknown argument: {name}"),
        fields: &[
            required("input", 40077, REQUIRED),
            required("initialValue", 40078, REQUIRED),
            required("in", 40079, REQUIRED),
            optional("as"),
            optional("arrayIndexAs"),
            optional("valueAs"),
        ],
    };
    let given = REDUCE.gather(name, argument)?;
    let others = [parser.parse(&given[0])?, parser.parse(&given[1])?];
    let variables = [(&given[3], "this"), (&given[4], "IDX"), (&given[5], "value")];
    // Only names that were given can clash: `valueAs: "this"` hides the default item.
    let clash = |name: &str| {
        let twice = given[3..].iter().filter(|given| given.as_str() == Some(name)).count() > 1;
        ensure!(!twice, 9298401, "Cannot define variables with the same name {name}");
        Ok(())
    };
    let mut operands = parse_loop(parser, &given[2], &variables, clash)?;
    operands.expressions.extend(others);
    Ok(operands)
}

/// A loop's item and index, and for `$reduce` the value so far.
fn loop_variables<const N: usize>(args: &Args) -> [(Variable, Value); N] {
    std::array::from_fn(|index| (args.variables()[index], Value::Missing))
}

/// Evaluates a loop's body on one item.
#[inline]
fn turn(args: &Args, bound: &mut [(Variable, Value)], (index, item): (usize, Value)) -> Result<Value> {
    args.cx.check()?;
    (bound[0].1, bound[1].1) = (item, Value::count(index));
    args.get_with(0, bound)
}

fn map(args: &Args) -> Result<Value> {
    let input = or_null!(args.array(1, (16883, "input to $map must be an array not {type}"))?);
    let (mut bound, mut output) = (loop_variables::<2>(args), ArrayBuilder::new());
    for item in input.iter().enumerate() {
        limits::push(args.name(), &mut output, turn(args, &mut bound, item)?.as_ref())?;
    }
    Ok(output.finish().into())
}

fn filter(args: &Args) -> Result<Value> {
    let input = or_null!(args.array(1, (28651, "input to $filter must be an array not {type}"))?);
    let limit = match if input.is_empty() { Value::Missing } else { args.get(2)? } {
        none if none.is_nullish() => usize::MAX,
        given => {
            let complaint =
                (327391, "$filter: limit must be represented as a 32-bit integral value: {value}");
            let limit = given.as_exact_i32().ok_or_else(|| args.complain(complaint, &given))?;
            ensure!(limit > 0, 327392, "$filter: limit must be greater than 0: {}", Computed(&given));
            limit as usize
        }
    };
    let (mut bound, mut output) = (loop_variables::<2>(args), ArrayBuilder::new());
    for item in input.iter().enumerate() {
        if turn(args, &mut bound, item)?.is_truthy() && output.push(&bound[0].1).len() == limit {
            break;
        }
    }
    Ok(output.finish().into())
}

fn reduce(args: &Args) -> Result<Value> {
    let input =
        or_null!(args.array(1, (40080, "$reduce requires that 'input' be an array, found: {value}"))?);
    let mut bound = loop_variables::<3>(args);
    bound[2].1 = args.get(2)?;
    for item in input.iter().enumerate() {
        bound[2].1 = turn(args, &mut bound, item).map_err(limits::blame_reduce)?;
        bound[2].1.charge(Charge::LARGE)?;
    }
    Ok(std::mem::take(&mut bound[2].1))
}
