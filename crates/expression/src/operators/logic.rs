//! Comparisons, booleans and conditionals. The last two evaluate no more than they need.

use std::cmp::Ordering;

use pulkdb_value::{Result, Value, bail, compare, ensure, equal};

use crate::Expression;
use crate::call::{Args, Call};
use crate::expression::Node;
use crate::fold::{Folder, Folding};
use crate::operator::Arity::{Any, AtLeast, Exactly};
use crate::operator::{Named, Operands, Operator, complain, optional, required};
use crate::parse::Parser;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::new("$cmp", Exactly(2), |args| Ok(Value::Int(cmp(args)? as i32))),
    Operator::new("$eq", Exactly(2), |args| Ok(eq(args)?.into())),
    Operator::new("$ne", Exactly(2), |args| Ok((!eq(args)?).into())),
    Operator::new("$gt", Exactly(2), |args| Ok(cmp(args)?.is_gt().into())),
    Operator::new("$gte", Exactly(2), |args| Ok(cmp(args)?.is_ge().into())),
    Operator::new("$lt", Exactly(2), |args| Ok(cmp(args)?.is_lt().into())),
    Operator::new("$lte", Exactly(2), |args| Ok(cmp(args)?.is_le().into())),
    Operator::new("$and", Any, junction::<false>).folding(Folding::Custom(fold_junction::<false>)),
    Operator::new("$or", Any, junction::<true>).folding(Folding::Custom(fold_junction::<true>)),
    Operator::new("$not", Exactly(1), |args| Ok((!args.is_truthy(0)?).into())),
    Operator::custom("$cond", parse_cond, cond).folding(Folding::Custom(fold_cond)),
    Operator::new(
        "$ifNull",
        AtLeast(2, (1257300, "$ifNull needs at least two arguments, had: {value}")),
        if_null,
    )
    .folding(Folding::Custom(fold_if_null)),
    Operator::custom("$switch", parse_switch, switch).folding(Folding::Custom(fold_switch)),
];

#[inline]
fn cmp(args: &Args) -> Result<Ordering> {
    Ok(compare(args.borrow(0, &mut Value::Missing)?, args.borrow(1, &mut Value::Missing)?, args.collation()))
}

#[inline]
fn eq(args: &Args) -> Result<bool> {
    Ok(equal(args.borrow(0, &mut Value::Missing)?, args.borrow(1, &mut Value::Missing)?, args.collation()))
}

/// `DECISIVE` is the truth value that settles the answer: false for `$and`, true for `$or`.
fn junction<const DECISIVE: bool>(args: &Args) -> Result<Value> {
    for index in 0..args.len() {
        if args.is_truthy(index)? == DECISIVE {
            return Ok(DECISIVE.into());
        }
    }
    Ok((!DECISIVE).into())
}

fn fold_junction<const DECISIVE: bool>(folder: &Folder, call: &Call) -> Result<Expression> {
    let folded = folder.fold_as(call, Folding::Commutative)?;
    let decided = folded.children().filter_map(Expression::as_constant).any(|it| it.is_truthy() == DECISIVE);
    Ok(if decided { Expression::constant(DECISIVE) } else { folded })
}

fn parse_cond(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    const MISSING: &str = "Missing '{name}' parameter to $cond";
    const COND: Named = Named {
        not_object: (16020, "$cond takes an object or three arguments"),
        unknown: (17083, "Unrecognized parameter to $cond: {name}"),
        fields: &[
            required("if", 17080, MISSING),
            required("then", 17081, MISSING),
            required("else", 17082, MISSING),
        ],
    };
    match argument {
        Value::Document(_) => COND.parse(parser, name, argument).map(Operands::from),
        _ => Exactly(3).parse(parser, name, argument).map(Operands::from),
    }
}

fn cond(args: &Args) -> Result<Value> {
    args.get(if args.is_truthy(0)? { 1 } else { 2 })
}

fn fold_cond(folder: &Folder, call: &Call) -> Result<Expression> {
    let operands = folder.fold_each(&call.operands)?;
    Ok(match operands[0].as_constant() {
        Some(condition) => operands[if condition.is_truthy() { 1 } else { 2 }].clone(),
        None => Node::Call(call.with_operands(operands)).into(),
    })
}

fn if_null(args: &Args) -> Result<Value> {
    let last = args.len() - 1;
    for index in 0..last {
        let value = args.get(index)?;
        if !value.is_nullish() {
            return Ok(value);
        }
    }
    args.get(last)
}

/// Constants at the front settle the answer, or are passed over if they are nullish.
fn fold_if_null(folder: &Folder, call: &Call) -> Result<Expression> {
    let mut operands = folder.fold_each(&call.operands)?;
    let nullish = |operand: &&Expression| operand.as_constant().is_some_and(Value::is_nullish);
    operands.drain(..operands[..operands.len() - 1].iter().take_while(nullish).count());
    Ok(match &operands[..] {
        [first, rest @ ..] if rest.is_empty() || first.as_constant().is_some() => first.clone(),
        _ => Node::Call(call.with_operands(operands)).into(),
    })
}

/// The operands are the default, then each case followed by its result.
fn parse_switch(parser: &Parser, name: &str, argument: &Value) -> Result<Operands> {
    const SWITCH: Named = Named {
        not_object: (40060, "$switch requires an object as an argument, found: {type}"),
        unknown: (40067, "$switch found an unknown argument: {name}"),
        fields: &[optional("default"), optional("branches")],
    };
    const BRANCH: Named = Named {
        not_object: (40062, "$switch expected each branch to be an object, found: {type}"),
        unknown: (40063, "$switch found an unknown argument to a branch: {name}"),
        fields: &[
            required("case", 40064, "$switch requires each branch have a 'case' expression"),
            required("then", 40065, "$switch requires each branch have a 'then' expression."),
        ],
    };
    let mut operands = vec![Expression::absent()];
    SWITCH.visit(name, argument, |index, value| {
        match (index, value) {
            (0, default) => operands[0] = parser.parse(&default)?,
            (_, Value::Array(branches)) => {
                for branch in branches.iter() {
                    operands.extend(BRANCH.parse(parser, name, &branch)?);
                }
            }
            (_, other) => {
                return Err(complain(
                    (40061, "{op} expected an array for 'branches', found: {type}"),
                    name,
                    other,
                ));
            }
        }
        Ok(())
    })?;
    ensure!(operands.len() > 1, 40068, "$switch requires at least one branch");
    Ok(operands.into())
}

fn switch(args: &Args) -> Result<Value> {
    for case in (1..args.len()).step_by(2) {
        if args.is_truthy(case)? {
            return args.get(case + 1);
        }
    }
    ensure!(
        args.has(0),
        40066,
        "$switch could not find a matching branch for an input, and no default was specified."
    );
    args.get(0)
}

/// Branches that cannot be reached are dropped unfolded, so their errors never show.
fn fold_switch(folder: &Folder, call: &Call) -> Result<Expression> {
    let mut operands = vec![folder.fold(&call.operands[0])?];
    for branch in call.operands[1..].as_chunks::<2>().0 {
        let case = folder.fold(&branch[0])?;
        match case.as_constant().map(Value::is_truthy) {
            None => operands.extend([case, folder.fold(&branch[1])?]),
            Some(false) => {}
            Some(true) => {
                operands[0] = folder.fold(&branch[1])?;
                break;
            }
        }
    }
    match &operands[..] {
        [default] if default.is_absent() => {
            bail!(
                40069,
                "Cannot execute a switch statement where all the cases evaluate to false without a default"
            )
        }
        [default] => Ok(default.clone()),
        _ => Ok(Node::Call(call.with_operands(operands)).into()),
    }
}
