//! What a worker does for one command, in an engine of its own.

use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use pulkdb_value::{Array, ArrayBuilder, Document, Result, Value};
use rquickjs::function::{Args, Func, Rest, This};
use rquickjs::{Coerced, Ctx, Function, Object, Value as JsValue};

use crate::channel::Head;
use crate::convert::{export, from_emitted, import};
use crate::emitter::Emitter;
use crate::engine::{Hooks, Prelude, explain};
use crate::link::Link;
use crate::protocol::{reply, request};
use crate::{Dialect, Engine, throw};

static PRELUDE: Prelude = Prelude::new(include_str!("../js/server.js"));

/// After this long, or with this many bytes of results, the rest of a request is left.
const MOST_TIME: Duration = Duration::from_millis(2);
const MOST_BYTES: usize = 256 << 10;
const HEARTBEAT: Duration = Duration::from_millis(100);

/// Answers requests until it is told to reset.
pub(crate) fn serve(link: &Rc<Link>) -> Result<()> {
    let emitter = Rc::new(Emitter::new(link.clone()));
    start_engine(link, emitter.clone())?.run(|ctx| {
        let mut session =
            Session { ctx, hooks: &*Hooks::of(ctx)?, functions: Vec::new(), emitter: &emitter, link };
        let (mut reply, mut results) = (Head { kind: reply::DONE, number: 0 }, ArrayBuilder::new());
        loop {
            link.send(reply, results.finish().as_document().as_bytes());
            let (request, inputs) = link.receive();
            if request.kind == request::RESET {
                return Ok(());
            }
            let size = inputs.len();
            link.take(size);
            results = ArrayBuilder::new();
            reply = match session.answer(request, &Document::from_stored(inputs.into()), &mut results) {
                Ok(()) => Head { kind: reply::DONE, number: 0 },
                Err(fault) => {
                    let error = explain(ctx, fault);
                    results.push(error.message());
                    Head { kind: reply::FAILED, number: error.code().0 as u32 }
                }
            };
            link.give_back(size);
        }
    })
}

fn start_engine(link: &Rc<Link>, emitter: Rc<Emitter>) -> Result<Engine> {
    Engine::start_in(Some(link.clone()), Dialect::Server, &PRELUDE, |host| {
        host.set("sleep", Func::from(|millis: f64| thread::sleep(Duration::from_millis(millis as u64))))?;
        host.set(
            "emit",
            Func::from(move |ctx: Ctx, arguments: Rest<JsValue>| {
                let arguments = arguments.iter().map(from_emitted).collect::<rquickjs::Result<_>>()?;
                emitter.emit(arguments).map_err(|error| throw(&ctx, error))
            }),
        )
    })
}

struct Session<'a, 'js> {
    ctx: &'a Ctx<'js>,
    hooks: &'a Hooks<'js>,
    functions: Vec<Function<'js>>,
    emitter: &'a Emitter,
    link: &'a Link,
}

impl<'js> Session<'_, 'js> {
    fn answer(
        &mut self,
        request: Head,
        inputs: &Document,
        results: &mut ArrayBuilder,
    ) -> rquickjs::Result<()> {
        let inputs = inputs.iter().map(|(_, input)| input);
        if request.kind == request::FOLD {
            return self.fold(request, inputs).map(|state| _ = results.push(state));
        }
        let start = Instant::now();
        for input in inputs {
            results.push(self.take(request, &input)?);
            if results.size() > MOST_BYTES || start.elapsed() > MOST_TIME {
                break;
            }
        }
        Ok(())
    }

    fn fold(&self, request: Head, mut inputs: impl Iterator<Item = Value>) -> rquickjs::Result<Value> {
        let (mut state, mut heard) = (self.export(&inputs.next().unwrap_or_default())?, Instant::now());
        for arguments in inputs {
            state = self.call(request, Some(state), &arguments)?;
            if heard.elapsed() > HEARTBEAT {
                self.link.ask(reply::BUSY, 0);
                heard = Instant::now();
            }
        }
        self.result(&state)
    }

    fn take(&mut self, request: Head, input: &Value) -> rquickjs::Result<Value> {
        match request.kind {
            request::CALL => return self.result(&self.call(request, None, input)?),
            request::MATCH => {
                let this = self.export(input)?;
                self.ctx.globals().set("obj", this.clone())?;
                return Ok(self.function(request).call::<_, Coerced<bool>>((This(this),))?.0.into());
            }
            request::MAP => {
                let this = self.export(input)?;
                return self.emitter.gather(|| self.function(request).call((This(this),)));
            }
            request::COMPILE => self.functions.push(self.export(input)?.get()?),
            _ => {
                for (name, value) in input.as_document().into_iter().flat_map(Document::iter) {
                    self.ctx.globals().set(name, self.export(&value)?)?;
                }
            }
        }
        Ok(Value::Null)
    }

    /// `rest` is an array of the other arguments.
    fn call(
        &self,
        request: Head,
        first: Option<JsValue<'js>>,
        rest: &Value,
    ) -> rquickjs::Result<JsValue<'js>> {
        let mut arguments = Args::new_unsized(self.ctx.clone());
        if request.kind == request::CALL {
            arguments.this(Object::new(self.ctx.clone())?)?;
        }
        arguments.push_args(first)?;
        for argument in rest.as_array().into_iter().flat_map(Array::iter) {
            arguments.push_arg(self.export(&argument)?)?;
        }
        arguments.apply(self.function(request))
    }

    fn result(&self, value: &JsValue<'js>) -> rquickjs::Result<Value> {
        import(self.hooks, value).map(|result| if result.is_nullish() { Value::Null } else { result })
    }

    fn function(&self, request: Head) -> &Function<'js> {
        &self.functions[request.number as usize]
    }

    fn export(&self, value: &Value) -> rquickjs::Result<JsValue<'js>> {
        export(self.ctx, self.hooks, value)
    }
}
