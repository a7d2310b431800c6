//! Creating, changing and dropping users.

use std::num::NonZeroU32;

use pulkdb_value::arguments::Flag;
use pulkdb_value::{Array, Binary, Code, Document, Result, Str, Value, arguments, bail, doc, ensure, error};
use pulkdb_wire::scram::Mechanism;

use super::{Change, check_roles_exist, require_for_roles, restrictions, subject, with_fields};
use crate::auth::name::{parse_roles, role_array};
use crate::auth::{Action, Kind, Name, Resource, Restrictions, sasl};
use crate::dispatch::{Command, Operation};
use crate::parameters::Parameter;

pub const COMMANDS: &[Command] = &[
    Command::new("createUser", create_user).needs_on_database(&[Action::CreateUser]).writes(),
    Command::new("updateUser", update_user).for_any_user().writes(),
    Command::new("grantRolesToUser", |op| change_roles(op, Change::Grant)).for_any_user().writes(),
    Command::new("revokeRolesFromUser", |op| change_roles(op, Change::Revoke)).for_any_user().writes(),
    Command::new("dropUser", drop_user).needs_on_database(&[Action::DropUser]).writes(),
    Command::new("dropAllUsersFromDatabase", |op| super::drop_all(op, Kind::User))
        .needs_on_database(&[Action::DropUser])
        .writes(),
    // Rights are checked against the store on every command, so there is never anything stale.
    Command::new("invalidateUserCache", |op| op.no_arguments().map(|()| doc! {}))
        .needs_on_cluster(&[Action::InvalidateUserCache]),
];

arguments! {
    struct UserFields {
        pwd: Option<Str>,
        custom_data: Option<Document>,
        roles: Option<Array>,
        digest_password: Flag = Flag(true),
        mechanisms: Option<Vec<Str>>,
        authentication_restrictions: Option<Restrictions>,
    }
}

fn create_user(op: &mut Operation) -> Result<Document> {
    let (name, fields) = (subject(op)?, op.arguments::<UserFields>()?);
    let roles = parse_roles(
        fields.roles.as_ref().ok_or_else(|| arguments::missing("createUser.roles"))?,
        op.database,
    )?;
    require_for_roles(op, Change::Grant, &roles)?;
    ensure!(!name.name.is_empty(), Code::BadValue, "User document needs 'user' field to be non-empty");
    ensure!(
        name.database != "$external",
        Code::BadValue,
        "pulkdb authenticates only by password, so it has no users on the '$external' database"
    );
    let Some(credentials) = credentials(op, &name, &fields)? else {
        bail!(
            Code::BadValue,
            "Must provide a 'pwd' field for all user documents, except those with '$external' as the user's source db"
        );
    };
    let user = doc! {
        "userId": Binary::random_uuid(),
        "user": name.name,
        "db": name.database,
        "credentials": credentials,
        "customData": fields.custom_data,
        "roles": role_array(&roles),
        "authenticationRestrictions": restrictions(op, fields.authentication_restrictions)?,
    };
    super::create(op, Kind::User, &name, &user, |directory| check_roles_exist(directory, &roles))
}

fn update_user(op: &mut Operation) -> Result<Document> {
    let (name, mut fields) = (subject(op)?, op.arguments::<UserFields>()?);
    let database = Resource::Database(op.database);
    let require = |any, own| match op.user() == Some(&name) && op.may(own, database) {
        true => Ok(()),
        false => op.require(any, database),
    };
    if fields.pwd.is_some() || fields.mechanisms.is_some() {
        require(Action::ChangePassword, Action::ChangeOwnPassword)?;
    }
    if fields.custom_data.is_some() {
        require(Action::ChangeCustomData, Action::ChangeOwnCustomData)?;
    }
    let roles = fields.roles.as_ref().map(|roles| parse_roles(roles, op.database)).transpose()?;
    if let Some(roles) = &roles {
        // The roles being replaced could be from any database.
        op.require(Action::RevokeRole, Resource::EveryDatabase)?;
        require_for_roles(op, Change::Grant, roles)?;
    }
    let changes = [
        ("authenticationRestrictions", restrictions(op, fields.authentication_restrictions.take())?),
        ("credentials", credentials(op, &name, &fields)?.map(Value::from)),
        ("customData", fields.custom_data.clone().map(Value::from)),
        ("roles", roles.as_ref().map(|roles| role_array(roles).into())),
    ];
    let kept_mechanisms = named_mechanisms(&fields)?.filter(|_| fields.pwd.is_none());
    ensure!(
        kept_mechanisms.is_some() || changes.iter().any(|(_, value)| value.is_some()),
        Code::BadValue,
        "Must specify at least one field to update in updateUser"
    );
    super::modify(
        op,
        Kind::User,
        &name,
        &error!(Code::UserNotFound, "User {name} not found"),
        |directory, stored| {
            check_roles_exist(directory, roles.as_deref().unwrap_or_default())?;
            let user = with_fields(stored, &changes);
            let Some(kept) = &kept_mechanisms else { return Ok(user) };
            let old = user.get("credentials").into_document().unwrap_or_default();
            ensure!(
                kept.iter().all(|mechanism| old.contains(mechanism.name())),
                Code::BadValue,
                "mechanisms field must be a subset of previously set mechanisms"
            );
            Ok(user.with(
                "credentials",
                Document::from_iter(kept.iter().map(|kept| (kept.name(), old.get(kept.name())))),
            ))
        },
    )
}

fn named_mechanisms(fields: &UserFields) -> Result<Option<Vec<Mechanism>>> {
    let Some(names) = &fields.mechanisms else { return Ok(None) };
    ensure!(!names.is_empty(), Code::BadValue, "mechanisms field must not be empty");
    if let Some(unknown) = names.iter().find(|name| Mechanism::named(name).is_none()) {
        bail!(Code::BadValue, "Unknown auth mechanism '{unknown}'");
    }
    Ok(Some(
        Mechanism::ALL
            .into_iter()
            .filter(|mechanism| names.iter().any(|name| *name == mechanism.name()))
            .collect(),
    ))
}

/// `None` if no password is given.
fn credentials(op: &Operation, name: &Name, fields: &UserFields) -> Result<Option<Document>> {
    let Some(password) = &fields.pwd else { return Ok(None) };
    ensure!(!password.is_empty(), Code::BadValue, "Password cannot be empty");
    let parameters = &op.server.parameters;
    let credential = |mechanism: Mechanism| {
        let (prepared, iterations) = match (mechanism, fields.digest_password.0) {
            (Mechanism::Sha256, false) => {
                bail!(Code::BadValue, "Use of SCRAM-SHA-256 requires undigested passwords")
            }
            (Mechanism::Sha256, true) => {
                (mechanism.prepare_password(&name.name, password)?, Parameter::ScramSha256IterationCount)
            }
            (Mechanism::Sha1, true) => {
                (mechanism.prepare_password(&name.name, password)?, Parameter::ScramIterationCount)
            }
            (Mechanism::Sha1, false) => (password.to_string(), Parameter::ScramIterationCount),
        };
        let iterations = NonZeroU32::new(parameters.get(iterations) as u32).unwrap_or(NonZeroU32::MIN);
        Ok((mechanism.name(), sasl::credential(mechanism, &prepared, iterations)?))
    };
    let mechanisms = named_mechanisms(fields)?.unwrap_or_else(|| parameters.mechanisms().collect());
    op.cx.blocking(|| mechanisms.into_iter().map(credential).collect::<Result<_>>().map(Some))
}

fn change_roles(op: &mut Operation, change: Change) -> Result<Document> {
    let (name, roles) = (subject(op)?, super::changed_roles(op, change)?);
    let not_found =
        error!(Code::UserNotFound, "Could not find user \"{}\" for db \"{}\"", name.name, name.database);
    super::modify(op, Kind::User, &name, &not_found, |directory, stored| {
        check_roles_exist(directory, &roles)?;
        super::with_roles(stored, change, &roles)
    })
}

fn drop_user(op: &mut Operation) -> Result<Document> {
    let name = subject(op)?;
    ensure!(
        super::drop_matching(op, Kind::User, Some(&name))? > 0,
        Code::UserNotFound,
        "User '{name}' not found"
    );
    Ok(doc! {})
}
