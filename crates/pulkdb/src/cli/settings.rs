//! Reads the command line and the `--config` file into one set of values, keyed by YAML path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::{Map, Value};

use super::options::{Kind, SETTINGS, Setting, Treatment};

#[derive(Default)]
pub struct Settings {
    values: BTreeMap<&'static str, Value>,
    pub parameters: BTreeMap<String, String>,
    /// The options that were accepted and have no effect, as the user spelled them.
    pub ignored: Vec<String>,
    file: Option<String>,
}

/// The grammar of the command line.
pub fn command() -> Command {
    let switch = |name, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    Command::new("pulkdb")
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help("Flags that only tune WiredTiger are accepted and ignored.\n`pulkdb shell --help` describes the script runner.")
        // As in mongod, and it lets a wrapper script override the flags it was given.
        .args_override_self(true)
        .arg(
            Arg::new("config")
                .short('f')
                .long("config")
                .value_name("FILE")
                .help("Read options from a YAML file; flags override it"),
        )
        .args(SETTINGS.iter().filter_map(argument))
        .arg(
            Arg::new("setParameter")
                .long("setParameter")
                .value_name("NAME=VALUE")
                .action(ArgAction::Append)
                .help("Set a server parameter"),
        )
        .arg(
            Arg::new("verbose")
                .short('v')
                .long("verbose")
                .action(ArgAction::Count)
                .help("Log every connection and command"),
        )
        .arg(switch("shutdown", "Stop the server that uses this data directory or pid file"))
        .arg(switch("outputConfig", "Print the options in effect, as a configuration file"))
        .arg(switch("version", "Print the version"))
        .subcommand(super::check::command())
        .subcommand(super::copy::command())
        .args_conflicts_with_subcommands(true)
        .disable_help_subcommand(true)
}

fn argument(setting: &Setting) -> Option<Arg> {
    let (flag, aliases) = setting.flags.split_first()?;
    let argument = Arg::new(flag).long(flag).aliases(aliases);
    let argument = match (setting.implied, setting.kind) {
        (Some(value), _) => argument.num_args(0).default_missing_value(value).action(ArgAction::Set),
        (None, Kind::Integer(..)) => argument.value_name("N").allow_negative_numbers(true),
        (None, _) => argument.value_name("VALUE"),
    };
    Some(match setting.treatment {
        Treatment::Used(help) => argument.help(help),
        Treatment::Ignored | Treatment::Refused(_) => argument.hide(true),
    })
}

impl Settings {
    pub fn read(matches: &ArgMatches) -> Result<Self, String> {
        let mut settings = Self { file: matches.get_one("config").cloned(), ..Self::default() };
        if let Some(path) = settings.file.clone() {
            settings.read_file(Path::new(&path)).map_err(|problem| format!("{path}: {problem}"))?;
        }
        let mut given = BTreeMap::new();
        for setting in SETTINGS {
            let Some(flag) = setting.flags.first() else { continue };
            let Some(text) = matches.get_one::<String>(flag) else { continue };
            if let Some(other) = given.insert(setting.key, flag) {
                return Err(format!("--{other} and --{flag} cannot be used together"));
            }
            settings.set(setting, &format!("--{flag}"), text)?;
        }
        // A flag overrides the file even where the two spell one choice with different options.
        for (one, other) in
            [("net.bindIp", "net.bindIpAll"), ("replication.replSet", "replication.replSetName")]
        {
            match (given.get(one), given.get(other)) {
                (Some(one), Some(other)) => {
                    return Err(format!("--{one} and --{other} cannot be used together"));
                }
                (Some(_), None) => settings.values.remove(other),
                (None, Some(_)) => settings.values.remove(one),
                (None, None) => None,
            };
        }
        for assignment in matches.get_many::<String>("setParameter").into_iter().flatten() {
            let (name, value) = assignment
                .split_once('=')
                .ok_or_else(|| format!("--setParameter: expected NAME=VALUE, found {assignment:?}"))?;
            settings.parameters.insert(name.into(), value.into());
        }
        if let verbosity @ 1.. = matches.get_count("verbose") {
            settings.values.insert("systemLog.verbosity", verbosity.into());
        }
        Ok(settings)
    }

    fn read_file(&mut self, path: &Path) -> Result<(), String> {
        let file = File::open(path).map_err(|error| error.to_string())?;
        // The lines after the first quote the file, which may hold a password.
        let first_line = |error: serde_saphyr::Error| error.to_string().lines().take(1).collect::<String>();
        match serde_saphyr::from_reader(file).map_err(first_line)? {
            Value::Null => Ok(()),
            Value::Object(section) => self.read_section("", &section),
            _ => {
                Err("expected YAML sections such as `net:`; the old `name = value` format is not read".into())
            }
        }
    }

    fn read_section(&mut self, prefix: &str, section: &Map<String, Value>) -> Result<(), String> {
        for (name, value) in section {
            let key = format!("{prefix}{name}");
            let nested = format!("{key}.");
            if let Some(setting) = SETTINGS.iter().find(|setting| setting.key == key) {
                self.set(setting, &key, &text_of(&key, value)?)?;
            } else if let Some(parameter) = key.strip_prefix("setParameter.") {
                self.parameters.insert(parameter.into(), text_of(&key, value)?);
            } else if key != "setParameter"
                && !SETTINGS.iter().any(|setting| setting.key.starts_with(&nested))
            {
                return Err(format!("unrecognized option {key:?}"));
            } else if let Value::Object(section) = value {
                self.read_section(&nested, section)?;
            } else if !value.is_null() {
                return Err(format!("{key}: expected a section of options, found {value}"));
            }
        }
        Ok(())
    }

    fn set(&mut self, setting: &Setting, spelling: &str, text: &str) -> Result<(), String> {
        let value = setting.kind.parse(text).map_err(|problem| format!("{spelling}: {problem}"))?;
        match setting.treatment {
            Treatment::Used(_) => {}
            Treatment::Ignored => self.ignored.push(spelling.into()),
            Treatment::Refused(_) if value == false => {}
            Treatment::Refused(advice) => return Err(format!("{spelling} is not supported: {advice}")),
        }
        self.values.insert(setting.key, value);
        Ok(())
    }

    fn get(&self, key: &str) -> Option<&Value> {
        debug_assert!(SETTINGS.iter().any(|setting| setting.key == key), "{key} is not in the table");
        self.values.get(key)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    /// The items of a value that is separated by commas.
    pub fn list(&self, key: &str) -> Option<impl Iterator<Item = &str>> {
        Some(self.text(key)?.split(',').map(str::trim).filter(|item| !item.is_empty()))
    }

    pub fn integer(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64()
    }

    pub fn is(&self, key: &str, wanted: bool) -> bool {
        self.get(key).is_some_and(|value| *value == wanted)
    }

    /// Every value, secrets too, as a line of a configuration file: `net.port: 27017`.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let parameters = self
            .parameters
            .iter()
            .map(|(name, text)| format!("setParameter.{name}: {}", Value::from(&**text)));
        self.values.iter().map(|(key, value)| format!("{key}: {value}")).chain(parameters)
    }

    /// Every value, nested as in the file, for `getCmdLineOpts`.
    pub fn nested(&self) -> Value {
        let mut root = Value::Object(Map::new());
        if let Some(file) = &self.file {
            root["config"] = file.as_str().into();
        }
        for (key, value) in &self.values {
            let secret = SETTINGS.iter().any(|row| row.key == *key && matches!(row.kind, Kind::Secret));
            *key.split('.').fold(&mut root, |section, name| &mut section[name]) =
                if secret { HIDDEN.into() } else { value.clone() };
        }
        for (name, value) in &self.parameters {
            root["setParameter"][name] = value.as_str().into();
        }
        root
    }
}

const HIDDEN: &str = "<password>";

/// The arguments as typed, without secrets.
pub fn shown_arguments(arguments: &[OsString]) -> Vec<String> {
    let is_secret = |argument: &str| {
        let flag = argument.strip_prefix("--").unwrap_or_default();
        SETTINGS.iter().any(|setting| matches!(setting.kind, Kind::Secret) && setting.flags.contains(&flag))
    };
    let mut shown: Vec<String> = Vec::new();
    for argument in arguments.iter().map(|argument| argument.to_string_lossy()) {
        shown.push(match argument.split_once('=') {
            _ if shown.last().is_some_and(|flag| is_secret(flag)) => HIDDEN.into(),
            Some((flag, _)) if is_secret(flag) => format!("{flag}={HIDDEN}"),
            _ => argument.into(),
        });
    }
    shown
}

/// A YAML value as it would be typed after the flag.
fn text_of(key: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::Null => Err(format!("{key} has no value")),
        Value::String(text) => Ok(text.clone()),
        Value::Array(items) => {
            Ok(items.iter().map(|item| text_of(key, item)).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        Value::Object(_) if !key.starts_with("setParameter.") => {
            Err(format!("{key} takes a value, not a section"))
        }
        other => Ok(other.to_string()),
    }
}
