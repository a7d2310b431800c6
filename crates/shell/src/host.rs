//! What the shell's JavaScript can do that the server's cannot: connect, print, read and exit.
//! `js/host.d.ts` gives the types.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::Duration;

use pulkdb_script::{from_js, throw, to_js};
use pulkdb_value::{Code, error};
use rquickjs::context::EvalOptions;
use rquickjs::function::Func;
use rquickjs::promise::MaybePromise;
use rquickjs::{Coerced, Ctx, Exception, Object, Result, Value as JsValue};

use crate::address::Address;
use crate::authenticate::Login;
use crate::connection::Connection;

pub fn install<'js>(host: &Object<'js>, address: Address) -> Result<()> {
    host.set(
        "connect",
        Func::from(move |ctx: Ctx<'js>, text: Option<String>| connect(&ctx, &address, text)),
    )?;
    host.set("evaluate", Func::from(evaluate))?;
    host.set("settle", Func::from(|value: MaybePromise<'js>| value.finish::<JsValue>()))?;
    host.set("print", Func::from(|ctx: Ctx, text: rquickjs::String| write(&ctx, io::stdout(), &text)))?;
    host.set("printError", Func::from(|ctx: Ctx, text: rquickjs::String| write(&ctx, io::stderr(), &text)))?;
    host.set(
        "readFile",
        Func::from(|ctx: Ctx, path: String| {
            std::fs::read_to_string(&path).map_err(|fault| failed(&ctx, &format!("read {path}"), fault))
        }),
    )?;
    host.set(
        "readLine",
        Func::from(|ctx: Ctx| {
            io::stdin().lines().next().transpose().map_err(|fault| failed(&ctx, "read the input", fault))
        }),
    )?;
    host.set(
        "absolute",
        Func::from(|path: String| std::path::absolute(&path).map_or(path, |path| path.display().to_string())),
    )?;
    host.set(
        "sleep",
        Func::from(|millis: Coerced<f64>| std::thread::sleep(Duration::from_millis(millis.0 as u64))),
    )?;
    host.set("exit", Func::from(|code: Coerced<i32>| -> () { std::process::exit(code.0) }))?;
    host.set("version", env!("CARGO_PKG_VERSION"))?;
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    host.set("environment", variables.collect::<BTreeMap<String, String>>())
}

fn failed(ctx: &Ctx, attempt: &str, fault: io::Error) -> rquickjs::Error {
    Exception::throw_message(ctx, &format!("cannot {attempt}: {fault}"))
}

fn write(ctx: &Ctx, mut output: impl Write, text: &rquickjs::String) -> Result<()> {
    output
        .write_all(text.to_string_lossy()?.as_bytes())
        .and_then(|()| output.flush())
        .map_err(|fault| failed(ctx, "print", fault))
}

/// Runs a script to the end of its promises, and gives its last value.
fn evaluate<'js>(ctx: Ctx<'js>, source: String, name: String) -> Result<JsValue<'js>> {
    let mut options = EvalOptions::default();
    (options.strict, options.promise, options.filename) = (false, true, Some(name));
    let completion: Object = ctx.eval_with_options::<rquickjs::Promise, _>(source, options)?.finish()?;
    let value = completion.get::<_, MaybePromise>("value")?.finish()?;
    ctx.drain_jobs().map_err(|_| rquickjs::Error::Exception)?;
    Ok(value)
}

/// Connects to the address in `text`, or else to the command line's.
fn connect<'js>(ctx: &Ctx<'js>, address: &Address, text: Option<String>) -> Result<Object<'js>> {
    let address = text
        .map_or_else(|| Ok(address.clone()), |text| address.resolve(&text))
        .map_err(|error| throw(ctx, error))?;
    let connection = Connection::open(&address).map_err(|error| throw(ctx, error))?;
    let link = Object::new(ctx.clone())?;
    link.set("host", connection.host.to_string())?;
    link.set("database", address.database)?;
    let sending = Rc::new(RefCell::new(connection));
    let authenticating = sending.clone();
    let send = move |ctx: Ctx<'js>, database: String, command: JsValue<'js>| {
        let command = from_js(&command)?
            .into_document()
            .ok_or_else(|| error!(Code::BadValue, "a command must be a document"));
        let reply = command.and_then(|command| sending.borrow_mut().send(&database, &command));
        to_js(&ctx, &reply.map_err(|error| throw(&ctx, error))?.into())
    };
    let authenticate = move |ctx: Ctx, database: String, user, password, mechanism| {
        let login = Login { user, password, mechanism, source: None };
        login.authenticate(&mut authenticating.borrow_mut(), &database).map_err(|error| throw(&ctx, error))
    };
    link.set("send", Func::from(send))?;
    link.set("authenticate", Func::from(authenticate))?;
    Ok(link)
}
