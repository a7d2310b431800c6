//! `pulkdb shell`: runs the scripts that test harnesses, health checks and init directories give to `mongosh`.
//!
//! Rust parses the command line and speaks the wire protocol. `db`, its collections and cursors, and
//! printing are JavaScript, in `js/`.

mod address;
mod authenticate;
mod connection;
mod host;
mod options;
mod tls;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use pulkdb_script::{Dialect, Engine, Prelude, to_js};
use pulkdb_value::Result;
use rquickjs::Function;

use options::Options;

static PRELUDE: Prelude = Prelude::new(concat!(
    include_str!("../js/bson.js"),
    include_str!("../js/ejson.js"),
    include_str!("../js/inspect.js"),
    include_str!("../js/cursor.js"),
    include_str!("../js/collection.js"),
    include_str!("../js/database.js"),
    include_str!("../js/mongo.js"),
    include_str!("../js/main.js"),
));

/// The shell's own arguments, if the program was started as `pulkdb shell`, `mongosh` or `mongo`.
pub fn arguments(program_arguments: &[OsString]) -> Option<&[OsString]> {
    match program_arguments {
        [program, rest @ ..]
            if Path::new(program).file_stem().is_some_and(|name| name == "mongosh" || name == "mongo") =>
        {
            Some(rest)
        }
        [_, command, rest @ ..] if command == "shell" => Some(rest),
        _ => None,
    }
}

/// Exits with 1 after an uncaught error or a failure to connect, and with whatever a script gives to `quit`.
pub fn run(arguments: &[OsString]) -> ExitCode {
    match try_run(Options::parse_from(arguments)) {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            eprintln!("pulkdb shell: {error}");
            ExitCode::FAILURE
        }
    }
}

fn try_run(options: Options) -> Result<u8> {
    let (address, plan) = options.resolve()?;
    let engine = Engine::start(Dialect::Client, &PRELUDE, |host| host::install(host, address))?;
    engine.runtime().set_host_promise_rejection_tracker(Some(Box::new(|ctx, promise, reason, handled| {
        // The function only updates a map, so it fails only if a script has replaced it.
        let _ = ctx
            .globals()
            .get::<_, Function>("_trackRejection")
            .and_then(|track| track.call::<_, ()>((promise, reason, handled)));
    })));
    engine.run(|ctx| {
        let main: Function = ctx.globals().get("main")?;
        ctx.globals().remove("main")?;
        main.call((to_js(ctx, &plan.into())?,))
    })
}
