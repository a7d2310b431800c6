//! Accumulators that call JavaScript: `$accumulator`, and `$_internalJsReduce`, which is `mapReduce`'s
//! reduce step.

use std::sync::Arc;

use parking_lot::Mutex;
use pulkdb_script::{Sandbox, Usage};
use pulkdb_value::display::Computed;
use pulkdb_value::{
    Array, ArrayBuilder, Context, MAX_DOCUMENT_SIZE, Reservation, Result, Str, Value, ValueRef, array, bail,
    doc, ensure, error,
};

use super::{Accumulator, AccumulatorOperands, AccumulatorSpec, Kind};
use crate::operator::{Named, optional, required};
use crate::{Environment, Expression};

pub(super) static ACCUMULATORS: &[Kind] = &[
    Kind::new("$accumulator", parse_custom, Custom::start),
    Kind::new("$_internalJsReduce", parse_reduce, Reduce::start),
];

/// How many bytes of arguments may wait in all groups together.
const ALL_PENDING: usize = 8 << 20;
/// How many may still wait in one group after that.
const GROUP_PENDING: usize = 256;

const MISSING: &str = "{op} missing required argument '{name}'";

static CUSTOM: Named = Named {
    not_object: (4544703, "{op} expects an object as an argument; found: {type}"),
    unknown: (4544706, "{op} got an unexpected field: {name}"),
    fields: &[
        required("init", 4544707, MISSING),
        required("accumulate", 4544708, MISSING),
        required("merge", 4544709, MISSING),
        optional("finalize"),
        required("accumulateArgs", 4544710, MISSING),
        optional("initArgs"),
        optional("lang"),
    ],
};

struct Functions {
    sandbox: Result<Sandbox>,
    init: Str,
    accumulate: Str,
    merge: Str,
    finalize: Option<Str>,
    backlog: Mutex<Backlog>,
}

/// The bytes of all groups' [`Custom::pending`].
#[derive(Default)]
struct Backlog {
    bytes: usize,
    reservation: Reservation,
}

impl Backlog {
    /// Takes in a change of one group's bytes, and says whether that group should make its calls.
    fn change(&mut self, before: usize, after: usize) -> bool {
        self.bytes = self.bytes - before + after;
        // Buffers grow by doubling.
        self.reservation.note(2 * self.bytes);
        after > GROUP_PENDING && self.bytes > ALL_PENDING.min(self.reservation.share())
    }
}

fn parse_custom(
    name: &'static str,
    argument: &Value,
    environment: &Environment,
) -> Result<AccumulatorOperands> {
    let given = CUSTOM.gather(name, argument)?;
    let source = |index: usize| {
        let field = CUSTOM.fields[index].name;
        match Expression::parse(&given[index], environment)?.as_constant() {
            Some(Value::String(source) | Value::Code(source)) => Ok(source.clone()),
            Some(_) => bail!(4544702, "{name} '{field}' must be a String or Code"),
            None => bail!(4544701, "{name} '{field}' must be a constant expression"),
        }
    };
    let (init, accumulate, merge) = (source(0)?, source(1)?, source(2)?);
    let finalize = if given[3].is_missing() { None } else { Some(source(3)?) };
    match &given[6] {
        Value::Missing => {}
        Value::String(lang) => ensure!(*lang == "js", 4544705, "{name} only supports lang: 'js'"),
        other => bail!(4544704, "{name} lang must be a string; found: {}", other.kind()),
    }
    let initial = if given[5].is_missing() { &Array::new().into() } else { &given[5] };
    let functions = Functions {
        sandbox: environment.javascript(),
        init,
        accumulate,
        merge,
        finalize,
        backlog: Mutex::default(),
    };
    Ok(AccumulatorOperands {
        initializer: Some(Expression::parse(initial, environment)?),
        prepared: Some(Arc::new(Arc::new(functions))),
        ..Expression::parse(&given[4], environment)?.into()
    })
}

/// As in mongod, the calls of `accumulate` are put off and made together, and the state stays JavaScript between them.
struct Custom {
    functions: Arc<Functions>,
    state: Value,
    /// The arguments of those calls.
    pending: Option<ArrayBuilder>,
}

impl Custom {
    fn start(spec: &AccumulatorSpec, initial: Value, cx: &Context) -> Result<Box<dyn Accumulator>> {
        let functions = spec.prepared::<Arc<Functions>>().expect("parsing prepares the functions").clone();
        let Value::Array(arguments) = initial else {
            bail!(4544711, "$accumulator initArgs must evaluate to an array: {}", Computed(initial))
        };
        let state = functions.call(&functions.init, arguments, cx)?;
        Ok(Box::new(Self { functions, state, pending: None }))
    }

    fn pending_bytes(&self) -> usize {
        self.pending.as_ref().map_or(0, ArrayBuilder::size)
    }

    fn clear_pending(&mut self) {
        self.functions.backlog.lock().change(self.pending_bytes(), 0);
        self.pending = None;
    }
}

impl Drop for Custom {
    fn drop(&mut self) {
        self.clear_pending();
    }
}

impl Functions {
    fn sandbox(&self) -> Result<&Sandbox> {
        self.sandbox.as_ref().map_err(Clone::clone)
    }

    fn call(&self, source: &Str, arguments: Array, cx: &Context) -> Result<Value> {
        self.sandbox()?.run(Usage::Call, source, arguments, cx)
    }
}

impl Accumulator for Custom {
    fn add(&mut self, input: ValueRef, cx: &Context) -> Result<()> {
        ensure!(
            input.as_array().is_some(),
            4544712,
            "$accumulator accumulateArgs must evaluate to an array: {}",
            Computed(input)
        );
        let before = self.pending_bytes();
        let bytes = self.pending.get_or_insert_default().push(input).size();
        if self.functions.backlog.lock().change(before, bytes) {
            self.state = self.partial(cx)?;
            self.clear_pending();
        }
        Ok(())
    }

    fn partial(&self, cx: &Context) -> Result<Value> {
        let Some(calls) = self.pending.clone().map(ArrayBuilder::finish) else {
            return Ok(self.state.clone());
        };
        let items = [self.state.as_ref()].into_iter().chain(calls.refs()).collect();
        self.functions.sandbox()?.fold(&self.functions.accumulate, &items, cx)
    }

    fn merge(&mut self, partial: ValueRef, cx: &Context) -> Result<()> {
        self.state = self.functions.call(&self.functions.merge, array![self.partial(cx)?, partial], cx)?;
        self.clear_pending();
        Ok(())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.state.size() + self.pending_bytes().min(GROUP_PENDING)
    }

    fn finish(&self, cx: &Context) -> Result<Value> {
        let state = self.partial(cx)?;
        match &self.functions.finalize {
            Some(finalize) => self.functions.call(finalize, array![state], cx),
            None => Ok(state),
        }
    }
}

static REDUCE: Named = Named {
    not_object: (31326, "{op} requires a document argument, but found {type}"),
    unknown: (31243, "Invalid argument specified to {op}: {name}"),
    fields: &[
        required("eval", 31245, "{op} requires 'eval' argument"),
        required("data", 31349, "{op} requires 'data' argument"),
    ],
};

fn parse_reduce(
    name: &'static str,
    argument: &Value,
    environment: &Environment,
) -> Result<AccumulatorOperands> {
    let given = REDUCE.gather(name, argument)?;
    let (Value::String(source) | Value::Code(source)) = &given[0] else {
        bail!(
            31244,
            "{name} requires the 'eval' argument to be of type string, or code but found {}",
            given[0].kind()
        )
    };
    let prepared = Arc::new((environment.javascript(), source.clone()));
    Ok(AccumulatorOperands { prepared: Some(prepared), ..Expression::parse(&given[1], environment)?.into() })
}

/// Gathers the `v` of each `{k, v}` and calls the function with the key and all of them, last first.
struct Reduce {
    sandbox: Sandbox,
    source: Str,
    key: Value,
    values: Vec<Value>,
    bytes: usize,
}

impl Reduce {
    fn start(spec: &AccumulatorSpec, _: Value, _: &Context) -> Result<Box<dyn Accumulator>> {
        let (sandbox, source) =
            spec.prepared::<(Result<Sandbox>, Str)>().expect("parsing prepares the function").clone();
        Ok(Box::new(Self { sandbox: sandbox?, source, key: Value::Missing, values: Vec::new(), bytes: 0 }))
    }
}

impl Accumulator for Reduce {
    fn add(&mut self, input: ValueRef, cx: &Context) -> Result<()> {
        let pair = input.as_document().ok_or_else(|| {
            error!(31242, "$_internalJsReduce requires a document argument, but found {}", input.kind())
        })?;
        // A reduce function must accept its own results, which keeps each call's input small.
        if self.bytes > MAX_DOCUMENT_SIZE {
            self.values = vec![self.finish(cx)?];
            self.bytes = self.values[0].size();
        }
        if self.key.is_missing() {
            self.key = pair.get("k").to_value();
        }
        self.values.push(pair.get("v").to_value());
        self.bytes += pair.get("v").size() + size_of::<u64>();
        Ok(())
    }

    fn partial(&self, cx: &Context) -> Result<Value> {
        Ok(doc! { "k": self.key, "v": self.finish(cx)? }.into())
    }

    fn merge(&mut self, partial: ValueRef, cx: &Context) -> Result<()> {
        self.add(partial, cx)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes + self.values.len() * size_of::<Value>()
    }

    fn finish(&self, cx: &Context) -> Result<Value> {
        let values: Array = self.values.iter().rev().collect();
        self.sandbox.run(Usage::Call, &self.source, array![self.key, values], cx)
    }
}
