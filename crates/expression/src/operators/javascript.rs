//! Operators that call JavaScript: `$function`, and `$_internalJsEmit`, which is `mapReduce`'s map step.

use pulkdb_script::Sandbox;
use pulkdb_value::{Result, Str, Value, bail, ensure, error};

use crate::call::Args;
use crate::operator::{Operands, Operator};
use crate::parse::Parser;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::custom("$function", parse_function, function).volatile(),
    Operator::custom("$_internalJsEmit", parse_emit, emit).volatile(),
];

/// A function's source and where to run it. With scripting off, running it is what fails.
struct Function {
    source: Str,
    sandbox: Result<Sandbox>,
}

impl Function {
    fn operands(parser: &Parser, name: &str, source: &Str, operand: &Value) -> Result<Operands> {
        ensure!(!parser.environment.in_validator, 4660800, "{name} cannot be used inside a validator.");
        let function = Self { source: source.clone(), sandbox: parser.environment.javascript() };
        Ok(Operands::from(vec![parser.parse(operand)?]).with_prepared(function))
    }

    fn of<'a>(args: &Args<'a>) -> Result<(&'a Sandbox, &'a Str)> {
        let function = args.prepared::<Self>().expect("parsing prepares the function");
        Ok((function.sandbox.as_ref().map_err(Clone::clone)?, &function.source))
    }
}

fn parse_function(parser: &Parser, name: &'static str, argument: &Value) -> Result<Operands> {
    let Value::Document(given) = argument else {
        bail!(31260, "{name} requires an object as an argument, found: {}", argument.kind())
    };
    ensure!(given.contains("body"), 31261, "The body function must be specified.");
    let body = parser.parse(&given.get("body"))?;
    let source = match body.as_constant() {
        Some(Value::String(source) | Value::Code(source)) => source,
        Some(_) => bail!(31262, "The body function must evaluate to type string or code"),
        None => bail!(31432, "The body function must be a constant expression"),
    };
    ensure!(given.contains("args"), 31263, "The args field must be specified.");
    let operands = Function::operands(parser, name, source, &given.get("args"))?;
    ensure!(given.contains("lang"), 31418, "The lang field must be specified.");
    ensure!(
        given.get_ref("lang").as_str() == Some("js"),
        31419,
        "Currently the only supported language specifier is 'js'."
    );
    Ok(operands)
}

fn function(args: &Args) -> Result<Value> {
    let (sandbox, source) = Function::of(args)?;
    let arguments =
        args.get(0)?.into_array().ok_or_else(|| error!(31266, "The args field must be of type array"))?;
    sandbox.call(source, &arguments, args.cx)
}

/// `{this, eval}`.
fn parse_emit(parser: &Parser, name: &'static str, argument: &Value) -> Result<Operands> {
    let Value::Document(given) = argument else {
        bail!(31221, "{name} requires an object as an argument, found: {}", argument.kind())
    };
    let source = match given.get("eval") {
        Value::String(source) | Value::Code(source) => source,
        Value::Missing => bail!(31222, "The map function must be specified."),
        _ => bail!(31224, "The map function must be of type string or code"),
    };
    ensure!(given.contains("this"), 31223, "{name} requires 'this' to be specified");
    Function::operands(parser, name, &source, &given.get("this"))
}

/// An array of `{k, v}`.
fn emit(args: &Args) -> Result<Value> {
    let (sandbox, source) = Function::of(args)?;
    let this = args.get(0)?.into_document().ok_or_else(|| error!(31225, "'this' must be an object."))?;
    sandbox.map(source, &this, args.cx)
}
