//! Commands that describe the program and the machine.

use std::env::consts::{ARCH, OS};

use pulkdb_value::{Array, Document, DocumentBuilder, MAX_DOCUMENT_SIZE, Result, Value, array, doc, time};

use crate::auth::Action;
use crate::dispatch::{Access, Command, Operation, ReadConcerns};
use crate::{MONGODB_VERSION, VERSION, host};

pub const COMMANDS: &[Command] = &[
    Command::new("buildInfo", build_info).aliases(&["buildinfo"]).for_any_user(),
    Command::new("getCmdLineOpts", get_cmd_line_opts)
        .needs_on_cluster(&[Action::GetCmdLineOpts])
        .admin_only(),
    Command::new("hostInfo", host_info).needs_on_cluster(&[Action::HostInfo]),
    Command::new("listCommands", list_commands).for_anyone(),
    Command::new("whatsmyuri", whatsmyuri).for_any_user(),
];

fn build_info(op: &mut Operation) -> Result<Document> {
    op.no_arguments()?;
    let version: Array =
        MONGODB_VERSION.split('.').filter_map(|part| part.parse::<i32>().ok()).chain([0]).collect();
    Ok(doc! {
        "version": MONGODB_VERSION,
        "versionArray": version,
        "pulkdb": doc! { "version": VERSION },
        "gitVersion": "nogitversion",
        "modules": array![],
        "allocator": "mimalloc",
        "javascriptEngine": if op.server.config.scripting { "quickjs" } else { "none" },
        "sysinfo": "deprecated",
        "openssl": doc! { "running": "rustls", "compiled": "rustls" },
        "buildEnvironment": doc! { "distmod": "", "distarch": ARCH, "target_arch": ARCH, "target_os": OS },
        "bits": usize::BITS as i32,
        "debug": cfg!(debug_assertions),
        "maxBsonObjectSize": MAX_DOCUMENT_SIZE as i64,
        "storageEngines": array![op.server.store.name()],
    })
}

fn get_cmd_line_opts(op: &mut Operation) -> Result<Document> {
    op.no_arguments()?;
    let command_line = &op.server.config.command_line;
    Ok(doc! { "argv": Array::from_iter(&command_line.arguments), "parsed": from_json(&command_line.parsed) })
}

fn from_json(value: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::integer),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::Array(items.iter().map(from_json).collect()),
        Json::Object(fields) => {
            Value::Document(fields.iter().map(|(name, value)| (name, from_json(value))).collect())
        }
    }
}

fn host_info(op: &mut Operation) -> Result<Document> {
    op.no_arguments()?;
    let (kernel, cores, memory) = (host::kernel(), Value::count(host::cores()), host::physical_memory());
    let megabytes = |bytes: u64| (bytes >> 20) as i64;
    Ok(doc! {
        "system": doc! {
            "currentTime": Value::Date(time::now()),
            "hostname": op.server.host_name(),
            "cpuAddrSize": usize::BITS as i32,
            "memSizeMB": megabytes(memory),
            "memLimitMB": megabytes(host::container_memory().unwrap_or(memory)),
            "numCores": cores,
            "numCoresAvailableToProcess": cores,
            "cpuArch": ARCH,
            "numaEnabled": false,
        },
        "os": doc! { "type": kernel.name, "name": host::distribution(), "version": format!("Kernel {}", kernel.release) },
        "extra": doc! {
            "kernelVersion": kernel.release,
            "pageSize": host::page_size() as i64,
            "numPages": (memory / host::page_size()) as i64,
        },
    })
}

fn list_commands(op: &mut Operation) -> Result<Document> {
    let mut available =
        Vec::from_iter(super::all().filter_map(|command| super::find(op.server, command.name)));
    available.sort_by_key(|command| command.name);
    let mut commands = DocumentBuilder::new();
    for command in available {
        let reads = command.read_concerns != ReadConcerns::Local;
        let description = doc! {
            "help": "no help defined",
            "requiresAuth": !matches!(command.access, Access::Anyone),
            "secondaryOk": !(reads || command.writes),
            "adminOnly": command.admin_only,
            "secondaryOverrideOk": reads.then_some(true),
            "apiVersions": Array::from_iter(command.stable.then_some("1")),
            "deprecatedApiVersions": array![],
        };
        commands.push(command.name, description);
    }
    Ok(doc! { "commands": commands.finish() })
}

fn whatsmyuri(op: &mut Operation) -> Result<Document> {
    Ok(doc! { "you": op.client.remote() })
}
