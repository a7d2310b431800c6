//! Reading and changing server parameters.

use pulkdb_value::arguments::{Flag, bad_enumeration};
use pulkdb_value::{Code, Document, DocumentBuilder, Result, Str, Value, arguments, bail, doc, ensure};

use crate::auth::Action;
use crate::dispatch::{Command, Operation, is_generic};
use crate::parameters::{Parameter, SetAt};

pub const COMMANDS: &[Command] = &[
    Command::new("getParameter", get_parameter).needs_on_cluster(&[Action::GetParameter]).admin_only(),
    Command::new("setParameter", set_parameter).needs_on_cluster(&[Action::SetParameter]).admin_only(),
    Command::new("setFeatureCompatibilityVersion", set_feature_compatibility_version)
        .needs_on_cluster(&[Action::SetFeatureCompatibilityVersion])
        .admin_only()
        .writes(),
];

fn get_parameter(op: &mut Operation) -> Result<Document> {
    arguments! {
        #[derive(Default)]
        struct Options { show_details: Flag, all_parameters: Flag, set_at: Option<Str> }
    }
    let Options { show_details, all_parameters, set_at } = match op.subject() {
        Value::Document(options) => arguments::parse(&options, "getParameter")?,
        other => Options { all_parameters: Flag(other.as_str() == Some("*")), ..Options::default() },
    };
    let settable: &[SetAt] = match set_at.as_deref() {
        None => &[SetAt::Never, SetAt::Startup, SetAt::Anytime],
        Some("startup") => &[SetAt::Startup, SetAt::Anytime],
        Some("runtime") => &[SetAt::Anytime],
        Some(other) => return Err(bad_enumeration("getParameter.setAt", other)),
    };
    let mut reply = DocumentBuilder::new();
    for &parameter in Parameter::ALL {
        let (name, set_at) = (parameter.name(), parameter.set_at());
        if !(settable.contains(&set_at) && (all_parameters.0 || op.body.contains(name))) {
            continue;
        }
        let value = op.server.parameters.value(parameter);
        match show_details.0 {
            false => reply.push(name, value),
            true => reply.push(
                name,
                doc! { "value": value, "settableAtRuntime": set_at == SetAt::Anytime, "settableAtStartup": set_at != SetAt::Never },
            ),
        };
    }
    ensure!(!reply.is_empty(), Code::InvalidOptions, "no option found to get");
    Ok(reply.finish())
}

fn set_parameter(op: &mut Operation) -> Result<Document> {
    let mut changes = Vec::new();
    for (name, value) in op.body.iter().skip(1).filter(|(name, _)| !is_generic(name)) {
        let Some(parameter) = Parameter::named(name) else {
            bail!(
                Code::InvalidOptions,
                "attempted to set unrecognized parameter [{name}], use help:true to see options "
            );
        };
        ensure!(
            parameter.set_at() == SetAt::Anytime,
            Code::IllegalOperation,
            "not allowed to change [{name}] at runtime"
        );
        changes.push((parameter, parameter.encode(&value)?));
    }
    // mongod reports the old value of the first by name.
    let Some((first, _)) = changes.iter().min_by_key(|(parameter, _)| parameter.name()) else {
        bail!(Code::InvalidOptions, "no option found to set, use help:true to see options ");
    };
    let was = op.server.parameters.value(*first);
    changes.into_iter().for_each(|(parameter, number)| op.server.parameters.set(parameter, number));
    op.server.apply_parameters();
    Ok(doc! { "was": was })
}

/// Set-up scripts pin the version that they run. pulkdb cannot act as an older one.
fn set_feature_compatibility_version(op: &mut Operation) -> Result<Document> {
    arguments! { struct SetVersion { set_feature_compatibility_version: Str, confirm: bool = false } }
    let SetVersion { set_feature_compatibility_version: version, confirm } = op.arguments()?;
    let current = op.server.parameters.value(Parameter::FeatureCompatibilityVersion);
    ensure!(
        current == doc! { "version": version }.into(),
        4926900,
        "Invalid feature compatibility version value '{version}'. pulkdb has only {current}."
    );
    ensure!(confirm, 7369100, "Please re-run this command with 'confirm: true'.");
    Ok(doc! {})
}
