//! The commands that manage users and roles, and what the two kinds share.
//!
//! What these commands need depends on their arguments: granting a role takes `grantRole` on that role's
//! database. So most rows let any user in, and the handler checks before it reads anything.

pub mod info;
pub mod restore;
pub mod roles;
pub mod users;

use pulkdb_engine::Txn;
use pulkdb_query::finish_insert;
use pulkdb_value::arguments::{Field, FromArgument};
use pulkdb_value::{
    Array, Code, Context, Document, Error, Result, Row, Str, Value, arguments, doc, ensure, error,
};

use crate::auth::directory::{Directory, Grants, writer};
use crate::auth::name::{parse_roles, role_array};
use crate::auth::{Action, Kind, Name, Resource, Restrictions};
use crate::dispatch::Operation;

/// Whether a command adds to a list or takes from it.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Grant,
    Revoke,
}

impl Change {
    fn action(self) -> Action {
        if self == Self::Grant { Action::GrantRole } else { Action::RevokeRole }
    }
}

/// The user or role that the command's first field names.
fn subject(op: &Operation) -> Result<Name> {
    let field = Field { parent: &op.command.name, name: &op.command.name };
    Ok(Name::new(&Str::from_argument(op.subject(), field)?, op.database))
}

fn require_for_roles(op: &Operation, change: Change, roles: &[Name]) -> Result<()> {
    roles.iter().try_for_each(|role| op.require(change.action(), Resource::Database(&role.database)))
}

/// The new `authenticationRestrictions` of a stored document, if the command gives any.
fn restrictions(op: &Operation, given: Option<Restrictions>) -> Result<Option<Value>> {
    let Some(given) = given else { return Ok(None) };
    op.require(Action::SetAuthenticationRestriction, Resource::Database(op.database))?;
    Ok(Some((!given.source.is_empty()).then_some(given.source).into()))
}

/// The `roles` of a command that grants or revokes them, which the client may do.
fn changed_roles(op: &Operation, change: Change) -> Result<Vec<Name>> {
    arguments! { struct Roles { roles: Array } }
    let roles = parse_roles(&op.arguments::<Roles>()?.roles, op.database)?;
    require_for_roles(op, change, &roles)?;
    ensure!(
        !roles.is_empty(),
        Code::BadValue,
        "{} command requires a non-empty \"roles\" array",
        op.command.name
    );
    Ok(roles)
}

fn with_roles(stored: &Document, change: Change, changed: &[Name]) -> Result<Document> {
    let mut roles = Grants::of(stored)?.roles;
    match change {
        Change::Revoke => roles.retain(|role| !changed.contains(role)),
        Change::Grant => {
            let added = Vec::from_iter(changed.iter().filter(|role| !roles.contains(role)).cloned());
            roles.extend(added);
        }
    }
    Ok(stored.with("roles", role_array(&roles)))
}

/// Applies the fields that an update gives. A missing value removes its field.
fn with_fields(stored: &Document, fields: &[(&str, Option<Value>)]) -> Document {
    let given = fields.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    given.fold(stored.clone(), |document, (name, value)| document.with(name, value))
}

fn role_not_found(name: &Name) -> Error {
    error!(Code::RoleNotFound, "Could not find role: {name}")
}

fn check_roles_exist(directory: Directory, roles: &[Name]) -> Result<()> {
    roles
        .iter()
        .try_for_each(|role| if directory.has_role(role)? { Ok(()) } else { Err(role_not_found(role)) })
}

/// Stores a new user or role, if `check` agrees.
fn create(
    op: &mut Operation,
    kind: Kind,
    name: &Name,
    fields: &Document,
    check: impl Fn(Directory) -> Result<()>,
) -> Result<Document> {
    let (title, cx) = (kind.title(), &op.cx);
    ensure!(
        name.database != "local",
        Code::BadValue,
        "Cannot create {}s in the local database",
        kind.field()
    );
    ensure!(!name.name.contains('\0'), Code::BadValue, "{title}name cannot contain NULL characters");
    let document = finish_insert(&fields.with("_id", name.id()), false)?;
    op.access.write(cx, |txn| {
        let directory = Directory { txn, cx };
        check(directory)?;
        let code = if kind == Kind::User { 51003 } else { 51002 };
        ensure!(directory.find(kind, name)?.is_none(), code, "{title} \"{name}\" already exists");
        writer(txn, kind)?.insert(&document)
    })?;
    Ok(doc! {})
}

/// Replaces a stored user or role by what `change` makes of it.
fn modify(
    op: &mut Operation,
    kind: Kind,
    name: &Name,
    not_found: &Error,
    change: impl Fn(Directory, &Document) -> Result<Document>,
) -> Result<Document> {
    let cx = &op.cx;
    op.access.write(cx, |txn| {
        let directory = Directory { txn, cx };
        let row = directory.find(kind, name)?.ok_or_else(|| not_found.clone())?;
        let changed = finish_insert(&change(directory, &row.document)?, false)?;
        writer(txn, kind)?.replace(&row, &changed)
    })?;
    Ok(doc! {})
}

fn delete(txn: &mut Txn, kind: Kind, rows: &[Row]) -> Result<()> {
    rows.iter().try_for_each(|row| writer(txn, kind)?.delete(row))
}

/// Takes roles from every user and role that holds them. `matching` picks them, as in `$elemMatch`.
fn revoke_everywhere(txn: &mut Txn, cx: &Context, matching: &Document, roles: &[Name]) -> Result<()> {
    for kind in [Kind::User, Kind::Role] {
        for row in (Directory { txn, cx }).select(kind, &doc! { "roles": doc! { "$elemMatch": matching } })? {
            writer(txn, kind)?.replace(&row, &with_roles(&row.document, Change::Revoke, roles)?)?;
        }
    }
    Ok(())
}

/// Drops the users or roles of the command's database, or only the one named, and counts them.
fn drop_matching(op: &mut Operation, kind: Kind, name: Option<&Name>) -> Result<usize> {
    op.no_arguments()?;
    let (filter, cx) =
        (name.map_or_else(|| doc! { "db": op.database }, |name| name.to_document(kind)), &op.cx);
    op.access.write(cx, |txn| {
        let rows = Directory { txn, cx }.select(kind, &filter)?;
        delete(txn, kind, &rows)?;
        if kind == Kind::Role {
            let names = rows.iter().map(|row| Name::of(kind, &row.document)).collect::<Result<Vec<_>>>()?;
            revoke_everywhere(txn, cx, &filter, &names)?;
        }
        Ok(rows.len())
    })
}

fn drop_all(op: &mut Operation, kind: Kind) -> Result<Document> {
    Ok(doc! { "n": Value::count(drop_matching(op, kind, None)?) })
}
