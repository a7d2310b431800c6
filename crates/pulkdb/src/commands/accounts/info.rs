//! `usersInfo` and `rolesInfo`.

use pulkdb_query::{Features, Filter};
use pulkdb_value::arguments::{Field, Flag, FromArgument};
use pulkdb_value::{Array, ArrayBuilder, Code, Document, Result, Value, arguments, array, doc, ensure};
use pulkdb_wire::scram::Mechanism;

use crate::auth::directory::{Directory, Grants, Inherited};
use crate::auth::name::role_array;
use crate::auth::{Action, Kind, Name, Resource, builtin, sasl};
use crate::dispatch::{Command, Operation};

pub const COMMANDS: &[Command] = &[
    Command::new("rolesInfo", roles_info).for_any_user(),
    Command::new("usersInfo", users_info).for_any_user(),
];

enum Selection {
    Named(Vec<Name>),
    Database,
    Everywhere,
}

/// What the command asks for, if the client may see it. Anyone may see their own user and roles.
fn selection(op: &Operation, kind: Kind) -> Result<Selection> {
    let action = if kind == Kind::User { Action::ViewUser } else { Action::ViewRole };
    let names = match op.subject() {
        subject if subject.is_number() => {
            return op.require(action, Resource::Database(op.database)).map(|()| Selection::Database);
        }
        Value::Document(subject) if kind == Kind::User && subject.contains("forAllDBs") => {
            return op.require(action, Resource::Cluster).map(|()| Selection::Everywhere);
        }
        Value::Array(names) => names,
        name => array![name],
    };
    let is_own = |name: &Name| match kind {
        Kind::User => op.user() == Some(name),
        Kind::Role => op.rights.as_ref().is_some_and(|rights| rights.inherited.roles.contains(name)),
    };
    let names = names.iter().map(|name| Name::parse(kind, &name, op.database)).collect::<Result<Vec<_>>>()?;
    for name in names.iter().filter(|name| !is_own(name)) {
        op.require(action, Resource::Database(&name.database))?;
    }
    Ok(Selection::Named(names))
}

/// The selected documents, by name.
fn stored(directory: Directory, kind: Kind, selection: &Selection, database: &str) -> Result<Vec<Document>> {
    let rows = match selection {
        Selection::Named(names) => {
            names.iter().filter_map(|name| directory.find(kind, name).transpose()).collect()
        }
        Selection::Database => directory.select(kind, &doc! { "db": database }),
        Selection::Everywhere => directory.select(kind, &doc! {}),
    };
    let mut documents = Vec::from_iter(rows?.into_iter().map(|row| row.document));
    documents
        .sort_by_cached_key(|document| Name::of(kind, document).ok().map(|name| (name.name, name.database)));
    Ok(documents)
}

/// One array of alternatives for each user or role that has any.
fn all_restrictions(own: &Grants, inherited: &Inherited) -> Array {
    let sources =
        inherited.restrictions.iter().chain([&own.restrictions]).map(|restrictions| &restrictions.source);
    sources.filter(|source| !source.is_empty()).collect()
}

fn users_info(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct UsersInfo {
            show_credentials: Flag,
            show_privileges: Flag,
            show_authentication_restrictions: Flag,
            show_custom_data: Flag = Flag(true),
            filter: Document = doc! {},
        }
    }
    let (options, selection) = (op.arguments::<UsersInfo>()?, selection(op, Kind::User)?);
    let detailed = options.show_privileges.0 || options.show_authentication_restrictions.0;
    ensure!(
        !detailed || (matches!(selection, Selection::Named(_)) && options.filter.is_empty()),
        Code::IllegalOperation,
        "Privilege or restriction details require exact-match usersInfo queries"
    );
    let directory = Directory { txn: &op.access.read()?, cx: &op.cx };
    let filter = Filter::parse(&options.filter, &op.environment(directory.txn), Features::MATCH_STAGE)?;
    let mut users = ArrayBuilder::new();
    for user in stored(directory, Kind::User, &selection, op.database)? {
        let mechanisms = Array::from_iter(sasl::mechanisms(&user).map(Mechanism::name));
        let mut shown = doc! {
            "_id": user.get_ref("_id"),
            "userId": user.get_ref("userId"),
            "user": user.get_ref("user"),
            "db": user.get_ref("db"),
            "mechanisms": detailed.then_some(&mechanisms),
            "credentials": options.show_credentials.0.then(|| user.get_ref("credentials")),
            "customData": options.show_custom_data.0.then(|| user.get_ref("customData")),
            "roles": user.get_ref("roles"),
            "mechanisms": (!detailed).then_some(&mechanisms),
        };
        if detailed {
            let own = Grants::of(&user)?;
            let inherited = directory.inherit(&own.roles)?;
            shown = shown
                .with(
                    "authenticationRestrictions",
                    options.show_authentication_restrictions.0.then_some(&own.restrictions.source),
                )
                .with("inheritedRoles", role_array(&inherited.roles))
                .with("inheritedPrivileges", inherited.privileges.to_array())
                .with("inheritedAuthenticationRestrictions", all_restrictions(&own, &inherited));
        }
        if filter.matches(&shown, &op.cx)? {
            users.push(shown);
        }
    }
    Ok(doc! { "users": users.finish() })
}

enum ShowPrivileges {
    No,
    Yes,
    /// As one user holding all the roles would have them.
    AsUserFragment,
}

impl FromArgument for ShowPrivileges {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        if value.as_str() == Some("asUserFragment") {
            return Ok(Self::AsUserFragment);
        }
        Ok(if Flag::from_argument(value, field)?.0 { Self::Yes } else { Self::No })
    }
}

fn roles_info(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct RolesInfo {
            show_privileges: ShowPrivileges = ShowPrivileges::No,
            show_builtin_roles: Flag,
            show_authentication_restrictions: Flag,
        }
    }
    let (options, selection) = (op.arguments::<RolesInfo>()?, selection(op, Kind::Role)?);
    let directory = Directory { txn: &op.access.read()?, cx: &op.cx };
    let names = match selection {
        Selection::Named(names) => names,
        _ => {
            let builtin = builtin::names(op.database).filter(|_| options.show_builtin_roles.0).map(Ok);
            let stored = stored(directory, Kind::Role, &selection, op.database)?;
            builtin.chain(stored.iter().map(|role| Name::of(Kind::Role, role))).collect::<Result<_>>()?
        }
    };
    let show_privileges = match options.show_privileges {
        ShowPrivileges::No => false,
        ShowPrivileges::Yes => true,
        ShowPrivileges::AsUserFragment => {
            let all = directory.inherit(&names)?;
            let fragment = doc! {
                "roles": role_array(&names),
                "inheritedRoles": role_array(&all.roles),
                "inheritedPrivileges": all.privileges.to_array(),
            };
            return Ok(doc! { "userFragment": fragment });
        }
    };
    let show_restrictions = options.show_authentication_restrictions.0;
    let roles = names
        .iter()
        .filter_map(|name| describe_role(directory, name, show_privileges, show_restrictions).transpose());
    Ok(doc! { "roles": roles.collect::<Result<Array>>()? })
}

fn describe_role(
    directory: Directory,
    name: &Name,
    privileges: bool,
    restrictions: bool,
) -> Result<Option<Document>> {
    let (own, is_builtin) = match (builtin::privileges(name), directory.find(Kind::Role, name)?) {
        (Some(privileges), _) => (Grants { privileges, ..Grants::default() }, true),
        (None, Some(row)) => (Grants::of(&row.document)?, false),
        (None, None) => return Ok(None),
    };
    let mut inherited = directory.inherit(&own.roles)?;
    inherited.privileges.add(&own.privileges);
    // mongod orders the fields differently for the two kinds of role.
    Ok(Some(doc! {
        "_id": (!is_builtin).then(|| name.id()),
        "db": is_builtin.then_some(&name.database),
        "role": name.name,
        "db": (!is_builtin).then_some(&name.database),
        "privileges": privileges.then(|| own.privileges.to_array()),
        "roles": role_array(&own.roles),
        "authenticationRestrictions": restrictions.then_some(&own.restrictions.source),
        "isBuiltin": (!is_builtin && !restrictions).then_some(false),
        "inheritedRoles": role_array(&inherited.roles),
        "inheritedPrivileges": privileges.then(|| inherited.privileges.to_array()),
        "inheritedAuthenticationRestrictions": restrictions.then(|| all_restrictions(&own, &inherited)),
        "isBuiltin": (is_builtin || restrictions).then_some(is_builtin),
    }))
}
