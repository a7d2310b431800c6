//! What a worker does: it runs the functions of one command after another, each command in a new engine.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use pulkdb_value::{ArrayBuilder, Document, Result, Value, doc, ensure, error};
use rquickjs::function::{Args, Func, Rest, This};
use rquickjs::{Coerced, Ctx, Function, Object, Runtime, Value as JsValue};
use rustix::event::{PollFd, PollFlags};

use crate::allocator::Metered;
use crate::channel::{Channel, Head, Side};
use crate::convert::{export, import};
use crate::engine::{Hooks, explain};
use crate::link::{Link, exit};
use crate::protocol::{WORKER_VARIABLE, reply, request};
use crate::{Dialect, Engine, from_js, throw};

/// For what one document emits.
const EMIT_LIMIT: usize = 100 * 1024 * 1024;

/// The server can be a library in any program, a test for one, so a worker cannot count on `main`.
// SAFETY: the loader calls each function in this section before `main`, and this one needs nothing else set up.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = take_over;

extern "C" fn take_over() {
    if std::env::var_os(WORKER_VARIABLE).is_some() {
        if let Ok(link) = connect().map(Rc::new) {
            while serve(&link).is_ok() {
                link.reset();
            }
        }
        exit()
    }
}

/// The socket is standard input, and the shared memory standard output.
fn connect() -> io::Result<Link> {
    let bell = io::stdin().as_fd().try_clone_to_owned()?;
    let memory = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // A script must not outlive a server that is killed.
    thread::Builder::new().spawn(|| {
        _ = rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut [PollFd::new(&io::stdin(), PollFlags::HUP)], None)
        });
        exit()
    })?;
    Ok(Link::new(Channel::new(Side::Worker, &memory, bell.into())?))
}

/// Answers the requests of one command.
fn serve(link: &Rc<Link>) -> Result<()> {
    let emitter = Rc::new(Emitter { link: link.clone(), emitted: RefCell::default() });
    start_engine(link, emitter.clone())?.run(|ctx| {
        let mut session = Session { hooks: Hooks::of(ctx)?, functions: Vec::new(), emitter: &emitter };
        let mut outcome = Ok(Value::Null);
        loop {
            let (head, body) = match outcome.map_err(|fault| explain(ctx, fault)) {
                Ok(result) => {
                    let body = doc! { "": result }.into_bytes();
                    drop(result);
                    link.exchange(Head { kind: reply::DONE, number: 0 }, body)
                }
                Err(error) => link
                    .exchange(Head { kind: reply::FAILED, number: error.code().0 as u32 }, error.message()),
            };
            if head.kind == request::RESET {
                return Ok(());
            }
            outcome = session.answer(ctx, head, body);
        }
    })
}

fn start_engine(link: &Rc<Link>, emitter: Rc<Emitter>) -> Result<Engine> {
    let runtime = Runtime::new_with_alloc(Metered::new(link.clone()));
    Engine::start_in(runtime, Dialect::Server, include_str!("../js/server.js"), |host| {
        host.set("sleep", Func::from(|millis: f64| thread::sleep(Duration::from_millis(millis as u64))))?;
        host.set(
            "emit",
            Func::from(move |ctx: Ctx, arguments: Rest<JsValue>| {
                let arguments = arguments.iter().map(from_js).collect::<rquickjs::Result<_>>()?;
                emitter.emit(arguments).map_err(|error| throw(&ctx, error))
            }),
        )
    })
}

struct Session<'a, 'js> {
    hooks: Hooks<'js>,
    functions: Vec<Function<'js>>,
    emitter: &'a Emitter,
}

impl<'js> Session<'_, 'js> {
    fn answer(&mut self, ctx: &Ctx<'js>, head: Head, body: Vec<u8>) -> rquickjs::Result<Value> {
        let to_js = |value: &Value| export(ctx, &self.hooks, value);
        if head.kind == request::COMPILE {
            let function = to_js(&Value::Code(String::from_utf8_lossy(&body).as_ref().into()))?.get()?;
            self.functions.push(function);
            return Ok(Value::Null);
        }
        let document = Document::from_stored(body.into());
        let function = || &self.functions[head.number as usize];
        match head.kind {
            request::CALL => {
                let mut arguments = Args::new_unsized(ctx.clone());
                arguments.this(Object::new(ctx.clone())?)?;
                document.iter().try_for_each(|(_, argument)| arguments.push_arg(to_js(&argument)?))?;
                import(&self.hooks, &arguments.apply(function())?)
            }
            request::MATCH => {
                let this = to_js(&document.into())?;
                ctx.globals().set("obj", this.clone())?;
                Ok(function().call::<_, Coerced<bool>>((This(this),))?.0.into())
            }
            request::MAP => {
                let this = to_js(&document.into())?;
                self.emitter.gather(|| function().call((This(this),)))
            }
            _ => {
                document.iter().try_for_each(|(name, value)| ctx.globals().set(name, to_js(&value)?))?;
                Ok(Value::Null)
            }
        }
    }
}

struct Emitter {
    link: Rc<Link>,
    /// `None` unless a map function is running.
    emitted: RefCell<Option<ArrayBuilder>>,
}

impl Emitter {
    /// An array of `{k, v}`.
    fn gather(&self, map: impl FnOnce() -> rquickjs::Result<()>) -> rquickjs::Result<Value> {
        let empty = self.emitted.borrow_mut().insert(ArrayBuilder::new()).size();
        let outcome = map();
        let pairs = self.emitted.take().unwrap_or_default();
        self.link.give_back(pairs.size() - empty);
        outcome.map(|()| pairs.finish().into())
    }

    fn emit(&self, arguments: Vec<Value>) -> Result<()> {
        let mut emitted = self.emitted.borrow_mut();
        let pairs = emitted.as_mut().ok_or_else(|| error!(9712400, "Misplaced call to 'emit'"))?;
        let [key, value]: [Value; 2] =
            arguments.try_into().map_err(|_| error!(31220, "emit takes 2 args"))?;
        let before = pairs.size();
        ensure!(
            before + key.size() + value.size() < EMIT_LIMIT,
            31292,
            "Size of emitted values exceeds the set size limit of {EMIT_LIMIT} bytes"
        );
        pairs.push_document(|pair| {
            _ = pair.push("k", if key.is_nullish() { Value::Null } else { key }).push("v", value)
        });
        self.link.take(pairs.size() - before);
        Ok(())
    }
}
