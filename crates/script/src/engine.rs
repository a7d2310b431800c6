//! A QuickJS runtime that knows the BSON types.

use std::rc::Rc;
use std::sync::OnceLock;

use pulkdb_value::{Code, Error, Result, error};
use rquickjs::module::WriteOptions;
use rquickjs::object::Property;
use rquickjs::runtime::UserDataGuard;
use rquickjs::{Atom, Coerced, Ctx, Exception, Function, JsLifetime, Module, Object, Runtime};

use crate::allocator::Metered;
use crate::link::Link;
use crate::natives;

/// Half of a thread's usual stack. The conversion of deep values counts against it too.
const STACK_SIZE: usize = 1024 * 1024;
/// The property that holds the MongoDB code of an error raised by the engine's own functions.
const CODE: &str = "_mongoCode";

/// Whose rules turn JavaScript values into BSON.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// mongod's: every number is a double, and a document that comes back keeps the ints of its fields.
    Server,
    /// A driver's: whole numbers that fit are ints.
    Client,
}

/// What the prelude hands back for [`crate::convert`] to use. See `js/types.js`.
pub(crate) struct Hooks<'js> {
    pub dialect: Dialect,
    pub wrap: Function<'js>,
    pub unwrap: Function<'js>,
    pub document_prototype: Object<'js>,
    pub object_prototype: Object<'js>,
    pub id_prototype: Object<'js>,
    pub parts_key: Atom<'js>,
    /// In a worker, where results count towards its memory.
    pub link: Option<Rc<Link>>,
}

// SAFETY: `Changed` is this type with only its lifetime replaced, as the trait requires.
unsafe impl<'js> JsLifetime<'js> for Hooks<'js> {
    type Changed<'to> = Hooks<'to>;
}

impl<'js> Hooks<'js> {
    fn new(dialect: Dialect, host: &Object<'js>, link: Option<Rc<Link>>) -> rquickjs::Result<Self> {
        let prototype = |name: &str| host.ctx().globals().get::<_, Object>(name)?.get("prototype");
        Ok(Self {
            dialect,
            link,
            wrap: host.get("wrap")?,
            unwrap: host.get("unwrap")?,
            document_prototype: host.get("documentPrototype")?,
            object_prototype: prototype("Object")?,
            id_prototype: prototype("ObjectId")?,
            parts_key: Atom::from_value(host.ctx().clone(), &host.get("partsKey")?)?,
        })
    }

    pub fn of<'a>(ctx: &'a Ctx<'js>) -> rquickjs::Result<UserDataGuard<'a, Self>> {
        ctx.userdata().ok_or(rquickjs::Error::Unknown)
    }
}

/// JavaScript that follows `js/types.js` in one scope. It is compiled once for all the engines of a process.
pub struct Prelude {
    source: &'static str,
    bytecode: OnceLock<Vec<u8>>,
}

impl Prelude {
    pub const fn new(source: &'static str) -> Self {
        Self { source, bytecode: OnceLock::new() }
    }

    /// As a function of `host`.
    fn load<'js>(&self, ctx: &Ctx<'js>) -> rquickjs::Result<Function<'js>> {
        let module = match self.bytecode.get() {
            // SAFETY: this program's own QuickJS wrote it.
            Some(bytecode) => unsafe { Module::load(ctx.clone(), bytecode)? },
            None => {
                let source =
                    ["export default function (host) {", include_str!("../js/types.js"), self.source, "}"];
                let module = Module::declare(ctx.clone(), "prelude", source.concat())?;
                _ = self.bytecode.set(module.write(WriteOptions::default())?);
                module
            }
        };
        module.eval()?.0.get("default")
    }
}

pub struct Engine(rquickjs::Context);

impl Engine {
    /// Runs the prelude, for which `host` holds the common native functions and those that `install` adds.
    /// Scripts see only what the prelude puts on `globalThis`.
    pub fn start(
        dialect: Dialect,
        prelude: &Prelude,
        install: impl for<'js> FnOnce(&Object<'js>) -> rquickjs::Result<()>,
    ) -> Result<Self> {
        Self::start_in(None, dialect, prelude, install)
    }

    pub(crate) fn start_in(
        link: Option<Rc<Link>>,
        dialect: Dialect,
        prelude: &Prelude,
        install: impl for<'js> FnOnce(&Object<'js>) -> rquickjs::Result<()>,
    ) -> Result<Self> {
        let failed = |fault| error!(Code::JSInterpreterFailure, "cannot start JavaScript: {fault}");
        let runtime = link
            .clone()
            .map(Metered::new)
            .map_or_else(Runtime::new, Runtime::new_with_alloc)
            .map_err(failed)?;
        runtime.set_max_stack_size(STACK_SIZE);
        let engine = Self(rquickjs::Context::full(&runtime).map_err(failed)?);
        engine.run(|ctx| {
            let host = Object::new(ctx.clone())?;
            natives::install(&host)?;
            install(&host)?;
            prelude.load(ctx)?.call::<_, ()>((host.clone(),))?;
            ctx.store_userdata(Hooks::new(dialect, &host, link)?)
                .map(drop)
                .map_err(|_| rquickjs::Error::Unknown)
        })?;
        Ok(engine)
    }

    pub fn runtime(&self) -> &Runtime {
        self.0.runtime()
    }

    /// Does `work` in the engine. An exception becomes the error that mongod would report for it.
    pub fn run<T>(&self, work: impl for<'js> FnOnce(&Ctx<'js>) -> rquickjs::Result<T>) -> Result<T> {
        self.0.with(|ctx| work(&ctx).map_err(|fault| explain(&ctx, fault)))
    }
}

pub(crate) fn explain(ctx: &Ctx, fault: rquickjs::Error) -> Error {
    match fault {
        rquickjs::Error::Exception => describe(&ctx.catch()),
        other => error!(Code::JSInterpreterFailure, "{other}"),
    }
}

/// Raises `error` as an exception that keeps its code if nothing catches it.
pub fn throw(ctx: &Ctx, error: Error) -> rquickjs::Error {
    let raised = Exception::from_message(ctx.clone(), error.message()).and_then(|exception| {
        exception.prop(CODE, Property::from(error.code().0)).map(|()| exception.throw())
    });
    raised.unwrap_or_else(|fault| fault)
}

fn describe(thrown: &rquickjs::Value) -> Error {
    let text = || thrown.get::<Coerced<String>>().map_or_else(|_| "unknown".into(), |text| text.0);
    let Some(exception) = thrown.as_exception() else {
        return match thrown.is_object() {
            true => error!(Code::JSInterpreterFailure, "uncaught exception: {} :\nundefined", text()),
            false => error!(Code::UnknownError, "uncaught exception: {}", text()),
        };
    };
    let stack = frames(&exception.stack().unwrap_or_default());
    match exception.get::<_, i32>(CODE) {
        Ok(code) => error!(code, "{}{stack}", exception.message().unwrap_or_default()),
        Err(_) => error!(Code::JSInterpreterFailure, "{}{stack}", text()),
    }
}

/// The script's own frames, each rewritten from `at f (<input>:1:9)` to mongod's `f@:1:9`.
fn frames(stack: &str) -> String {
    let frame = |line: &str| {
        let (name, position) = line.trim().strip_prefix("at ")?.split_once("<input>")?;
        let name = name.trim_end_matches([' ', '(']).replace("<anonymous>", "");
        Some(format!("{name}@{}\n", position.trim_end_matches(')')))
    };
    let frames: String = stack.lines().filter_map(frame).collect();
    if frames.is_empty() { frames } else { format!(" :\n{frames}") }
}
