//! Operators that call JavaScript: `$function`, and `$_internalJsEmit`, which is `mapReduce`'s map step.

use parking_lot::Mutex;
use pulkdb_script::{Sandbox, Usage, fields_of_this};
use pulkdb_value::{Document, Result, Str, Value, bail, ensure};

use crate::Environment;
use crate::call::{Args, Call};
use crate::operator::{Operands, Operator};
use crate::parse::Parser;

pub(super) static OPERATORS: &[Operator] = &[
    Operator::custom("$function", parse_function, run).volatile(),
    Operator::custom("$_internalJsEmit", parse_emit, run).volatile(),
];

/// A function's source and where to run it. With scripting off, running it is what fails.
pub(crate) struct Function {
    pub usage: Usage,
    pub source: Str,
    pub environment: Environment,
    sandbox: Result<Sandbox>,
    /// The result for the row at hand, if it was [worked out ahead](crate::ScriptCall).
    pub ready: Mutex<Option<Result<Value>>>,
}

impl Function {
    fn operands(
        parser: &Parser,
        name: &str,
        usage: Usage,
        source: &Str,
        operand: &Value,
    ) -> Result<Operands> {
        ensure!(!parser.environment.in_validator, 4660800, "{name} cannot be used inside a validator.");
        let (environment, sandbox) = (parser.environment.clone(), parser.environment.javascript());
        let function = Self { usage, source: source.clone(), environment, sandbox, ready: Mutex::default() };
        Ok(Operands::from(vec![parser.parse(operand)?]).with_prepared(function))
    }

    pub fn of(call: &Call) -> Option<&Self> {
        call.prepared.as_deref()?.downcast_ref()
    }

    pub fn sandbox(&self) -> Result<&Sandbox> {
        self.sandbox.as_ref().map_err(Clone::clone)
    }

    /// Checks the value of the operand.
    pub fn input(&self, value: Value) -> Result<Value> {
        match self.usage {
            Usage::Call => ensure!(value.as_array().is_some(), 31266, "The args field must be of type array"),
            _ => ensure!(value.as_document().is_some(), 31225, "'this' must be an object."),
        }
        Ok(value)
    }
}

fn run(args: &Args) -> Result<Value> {
    let function = args.prepared::<Function>().expect("parsing prepares the function");
    let ready = function.ready.lock().take();
    ready.unwrap_or_else(|| {
        function.sandbox()?.run(function.usage, &function.source, function.input(args.get(0)?)?, args.cx)
    })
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
    let operands = Function::operands(parser, name, Usage::Call, source, &given.get("args"))?;
    ensure!(given.contains("lang"), 31418, "The lang field must be specified.");
    ensure!(
        given.get_ref("lang").as_str() == Some("js"),
        31419,
        "Currently the only supported language specifier is 'js'."
    );
    Ok(operands)
}

/// `{this, eval}`, which gives an array of `{k, v}`.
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
    let this = match fields_of_this(&source) {
        Some(names) if given.get_ref("this").as_str() == Some("$$ROOT") => {
            names.into_iter().map(|name| (name, format!("$$ROOT.{name}"))).collect::<Document>().into()
        }
        _ => given.get("this"),
    };
    Function::operands(parser, name, Usage::Map, &source, &this)
}
