//! The log: `tracing` events as mongod's JSON lines, or as plain text on a terminal.
//!
//! The binary installs it. A program that embeds a server gets the events in its own subscriber.

use std::collections::VecDeque;
use std::fmt::{Debug, Write as _};
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write as _};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};

/// How many lines `getLog` can show.
const RECENT_LINES: usize = 1024;

pub struct LogFile {
    pub path: PathBuf,
    /// Add to an existing file, instead of renaming it first.
    pub append: bool,
    /// Otherwise rotation only reopens the path, which another program has renamed.
    pub rename_on_rotation: bool,
}

struct Log {
    file: Option<(LogFile, File)>,
    recent: VecDeque<String>,
    total: u64,
}

static LOG: Mutex<Log> = Mutex::new(Log { file: None, recent: VecDeque::new(), total: 0 });

/// Sends this process's events to a file, or to standard output.
pub fn install(file: Option<LogFile>) -> io::Result<()> {
    let readable = file.is_none() && io::stdout().is_terminal();
    if let Some(options) = file {
        let file = open(&options.path, !options.append)?;
        LOG.lock().file = Some((options, file));
    }
    tracing::subscriber::set_global_default(Logger { readable }).map_err(io::Error::other)
}

pub fn is_file() -> bool {
    LOG.lock().file.is_some()
}

/// Starts a new log file. Standard output needs no rotation.
pub fn rotate() -> io::Result<()> {
    if let Some((options, file)) = &mut LOG.lock().file {
        *file = open(&options.path, options.rename_on_rotation)?;
    }
    Ok(())
}

/// The latest lines, and how many there have been.
pub(crate) fn recent() -> (Vec<String>, u64) {
    let log = LOG.lock();
    (log.recent.iter().cloned().collect(), log.total)
}

fn open(path: &Path, set_aside: bool) -> io::Result<File> {
    // Never rename a link or a device: containers log to /dev/stdout and /proc/1/fd/1.
    if set_aside && path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        fs::rename(
            path,
            path.with_added_extension(Timestamp::now().strftime("%Y-%m-%dT%H-%M-%S%.3f").to_string()),
        )?;
    }
    let file = File::options().append(true).create(true).open(path);
    file.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// One line of mongod's structured log.
pub(crate) fn json_line(
    level: Level,
    component: &str,
    message: &str,
    attributes: Map<String, Value>,
) -> String {
    let time = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.3f+00:00").to_string();
    let severity = if level > Level::INFO { "D1" } else { &level.as_str()[..1] };
    let thread = std::thread::current();
    let mut line = json!({
        "t": { "$date": time },
        "s": severity,
        "c": component.to_uppercase(),
        "id": 0,
        "ctx": thread.name().unwrap_or("-"),
        "msg": message,
    });
    if !attributes.is_empty() {
        line["attr"] = attributes.into();
    }
    line.to_string()
}

fn readable_line(level: Level, message: &str, attributes: &Map<String, Value>) -> String {
    let mut line = format!("{} {level:<5} {message}", Timestamp::now().strftime("%H:%M:%S%.3fZ"));
    for (name, value) in attributes {
        let _ = match value.as_str() {
            // Text from a client must not be able to fake a line or drive the terminal.
            Some(text) if !text.contains(char::is_control) => write!(line, "  {name}={text}"),
            Some(text) => write!(line, "  {name}={text:?}"),
            None => write!(line, "  {name}={value}"),
        };
    }
    line
}

struct Logger {
    readable: bool,
}

impl Subscriber for Logger {
    /// A server decides by its `logLevel` whether to emit debug events. Those of libraries are left out.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let ours = metadata.module_path().is_some_and(|module| module.starts_with("pulkdb"));
        metadata.is_event() && *metadata.level() <= if ours { Level::DEBUG } else { Level::WARN }
    }

    fn event(&self, event: &Event<'_>) {
        let mut attributes = Attributes::default();
        event.record(&mut attributes);
        let Attributes(mut attributes) = attributes;
        let message = attributes.shift_remove("message").unwrap_or_default();
        let message = message.as_str().unwrap_or_default();
        let level = *event.metadata().level();
        let target = event.metadata().target();
        let component = target.split("::").next().unwrap_or(target).trim_start_matches("pulkdb_");

        let readable = self.readable.then(|| readable_line(level, message, &attributes));
        let json = json_line(level, component, message, attributes);
        let shown = format!("{}\n", readable.as_ref().unwrap_or(&json));
        let mut log = LOG.lock();
        // A full disk or a closed pipe must not stop the server, and there is nowhere to report it.
        let _ = match &mut log.file {
            Some((_, file)) => file.write_all(shown.as_bytes()),
            None => io::stdout().write_all(shown.as_bytes()),
        };
        if log.recent.len() == RECENT_LINES {
            log.recent.pop_front();
        }
        log.recent.push_back(json);
        log.total += 1;
    }

    // Spans are never enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[derive(Default)]
struct Attributes(Map<String, Value>);

impl Visit for Attributes {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.insert(field.name().into(), value.into());
    }
}
