//! Creating, changing and dropping roles.

use pulkdb_value::{Array, Code, Document, Error, Result, Value, arguments, doc, ensure, error};

use super::{
    Change, check_roles_exist, require_for_roles, restrictions, role_not_found, subject, with_fields,
};
use crate::auth::directory::{Directory, Grants};
use crate::auth::name::{parse_roles, role_array};
use crate::auth::{Action, Kind, Name, Privileges, Resource, Restrictions, builtin};
use crate::dispatch::{Command, Operation};

pub const COMMANDS: &[Command] = &[
    Command::new("createRole", create_role).needs_on_database(&[Action::CreateRole]).writes(),
    // The roles and privileges being replaced could be of any database.
    Command::new("updateRole", update_role)
        .authorized_by(|op| op.require(Action::RevokeRole, Resource::EveryDatabase))
        .writes(),
    Command::new("grantRolesToRole", |op| change_roles(op, Change::Grant)).for_any_user().writes(),
    Command::new("revokeRolesFromRole", |op| change_roles(op, Change::Revoke)).for_any_user().writes(),
    Command::new("grantPrivilegesToRole", |op| change_privileges(op, Change::Grant)).for_any_user().writes(),
    Command::new("revokePrivilegesFromRole", |op| change_privileges(op, Change::Revoke))
        .for_any_user()
        .writes(),
    Command::new("dropRole", drop_role).needs_on_database(&[Action::DropRole]).writes(),
    Command::new("dropAllRolesFromDatabase", |op| super::drop_all(op, Kind::Role))
        .needs_on_database(&[Action::DropRole])
        .writes(),
];

fn create_role(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct CreateRole { privileges: Privileges, roles: Array, authentication_restrictions: Option<Restrictions> }
    }
    let (name, CreateRole { privileges, roles, authentication_restrictions }) =
        (subject(op)?, op.arguments()?);
    let roles = parse_roles(&roles, op.database)?;
    require_for_roles(op, Change::Grant, &roles)?;
    check_privileges(op, Change::Grant, &privileges)?;
    ensure!(!name.name.is_empty(), Code::BadValue, "Role name must be non-empty");
    ensure!(name.database != "$external", Code::BadValue, "Cannot create roles in the $external database");
    ensure!(
        !builtin::is_builtin(&name),
        Code::BadValue,
        "Cannot create roles with the same name as a built-in role"
    );
    let role = doc! {
        "role": name.name,
        "db": name.database,
        "privileges": privileges.to_array(),
        "roles": role_array(&roles),
        "authenticationRestrictions": restrictions(op, authentication_restrictions)?,
    };
    super::create(op, Kind::Role, &name, &role, |directory| check_inheritable(directory, &name, &roles))
}

fn update_role(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct UpdateRole {
            privileges: Option<Privileges>,
            roles: Option<Array>,
            authentication_restrictions: Option<Restrictions>,
        }
    }
    let (name, UpdateRole { privileges, roles, authentication_restrictions }) =
        (subject(op)?, op.arguments()?);
    let roles = roles.map(|roles| parse_roles(&roles, op.database)).transpose()?;
    let granted = roles.as_deref().unwrap_or_default();
    require_for_roles(op, Change::Grant, granted)?;
    privileges.iter().try_for_each(|privileges| check_privileges(op, Change::Grant, privileges))?;
    let changes = [
        ("privileges", privileges.map(|privileges| Value::from(privileges.to_array()))),
        ("roles", roles.as_ref().map(|roles| role_array(roles).into())),
        ("authenticationRestrictions", restrictions(op, authentication_restrictions)?),
    ];
    ensure!(
        changes.iter().any(|(_, value)| value.is_some()),
        Code::BadValue,
        "Must specify at least one field to update in updateRole"
    );
    let not_found = if builtin::is_builtin(&name) { not_stored(&name) } else { role_not_found(&name) };
    super::modify(op, Kind::Role, &name, &not_found, |directory, stored| {
        check_inheritable(directory, &name, granted)?;
        Ok(with_fields(stored, &changes))
    })
}

fn change_roles(op: &mut Operation, change: Change) -> Result<Document> {
    let roles = super::changed_roles(op, change)?;
    let name = custom_role(op)?;
    super::modify(op, Kind::Role, &name, &role_not_found(&name), |directory, stored| {
        if change == Change::Grant {
            check_inheritable(directory, &name, &roles)?;
        }
        super::with_roles(stored, change, &roles)
    })
}

fn change_privileges(op: &mut Operation, change: Change) -> Result<Document> {
    arguments! { struct Changed { privileges: Privileges } }
    let Changed { privileges: changed } = op.arguments()?;
    check_privileges(op, change, &changed)?;
    ensure!(
        !changed.is_empty(),
        Code::BadValue,
        "{} command requires a non-empty \"privileges\" array",
        op.command.name
    );
    let name = custom_role(op)?;
    super::modify(op, Kind::Role, &name, &not_stored(&name), |_, stored| {
        let mut privileges = Grants::of(stored)?.privileges;
        match change {
            Change::Grant => privileges.add(&changed),
            Change::Revoke => privileges.remove(&changed),
        }
        Ok(stored.with("privileges", privileges.to_array()))
    })
}

fn drop_role(op: &mut Operation) -> Result<Document> {
    let name = custom_role(op)?;
    match super::drop_matching(op, Kind::Role, Some(&name))? {
        0 => Err(role_not_found(&name)),
        _ => Ok(doc! {}),
    }
}

fn custom_role(op: &Operation) -> Result<Name> {
    let name = subject(op)?;
    ensure!(!builtin::is_builtin(&name), Code::BadValue, "{name} is a built-in role and cannot be modified");
    Ok(name)
}

fn not_stored(name: &Name) -> Error {
    error!(Code::RoleNotFound, "Role {name} not found")
}

/// Privileges beyond one database are handed out from `admin`, and only its roles may hold them.
fn check_privileges(op: &Operation, change: Change, privileges: &Privileges) -> Result<()> {
    for pattern in privileges.patterns() {
        op.require(change.action(), Resource::Database(pattern.database().unwrap_or("admin")))?;
    }
    let database = op.database;
    ensure!(
        change == Change::Revoke
            || database == "admin"
            || privileges.patterns().all(|pattern| pattern.database() == Some(database)),
        Code::InvalidRoleModification,
        "Roles on the '{database}' database cannot be granted privileges that target other databases or the cluster"
    );
    Ok(())
}

fn check_inheritable(directory: Directory, name: &Name, roles: &[Name]) -> Result<()> {
    let database = &name.database;
    ensure!(!roles.contains(name), Code::InvalidRoleModification, "Cannot grant role {name} to itself.");
    ensure!(
        database == "admin" || roles.iter().all(|role| role.database == *database),
        Code::InvalidRoleModification,
        "Roles on the '{database}' database cannot be granted roles from other databases"
    );
    if let Err(error) = check_roles_exist(directory, roles) {
        return Err(error!(error.code(), "Cannot grant roles to '{name}': {error}"));
    }
    ensure!(
        !directory.inherit(roles)?.roles.contains(name),
        Code::InvalidRoleModification,
        "Granting roles to {name} would introduce a cycle in the role graph"
    );
    Ok(())
}
