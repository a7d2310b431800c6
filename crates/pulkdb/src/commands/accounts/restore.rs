//! How mongorestore brings back users and roles: it loads them into scratch collections and has them merged.

use pulkdb_value::arguments::Flag;
use pulkdb_value::{Document, Namespace, Result, Str, arguments, doc};

use crate::auth::directory::{Directory, Grants, writer};
use crate::auth::{Action, Kind, Name, Resource};
use crate::dispatch::{Command, Operation};

pub const COMMANDS: &[Command] =
    &[Command::new("_mergeAuthzCollections", merge).authorized_by(may_manage_everyone).admin_only().writes()];

fn may_manage_everyone(op: &Operation) -> Result<()> {
    use Action::{CreateRole, CreateUser, DropRole, DropUser, GrantRole, RevokeRole};
    [CreateUser, CreateRole, GrantRole, RevokeRole, DropUser, DropRole]
        .into_iter()
        .try_for_each(|action| op.require(action, Resource::EveryDatabase))
}

fn merge(op: &mut Operation) -> Result<Document> {
    arguments! {
        struct Merge {
            temp_users_collection: Str = Str::default(),
            temp_roles_collection: Str = Str::default(),
            // Empty for all databases.
            db: Str,
            drop: Flag,
        }
    }
    let Merge { temp_users_collection: users, temp_roles_collection: roles, db, drop } = op.arguments()?;
    let mut sources = Vec::new();
    for (kind, source) in
        [(Kind::User, users), (Kind::Role, roles)].into_iter().filter(|(_, source)| !source.is_empty())
    {
        let source = Namespace::parse(&source)?;
        op.require(Action::Find, &source)?;
        sources.push((kind, source));
    }
    let (filter, cx) = (doc! { "db": (!db.is_empty()).then_some(&db) }, &op.cx);
    op.access.write(cx, |txn| {
        for (kind, source) in &sources {
            let incoming = Directory { txn, cx }.scan(source, &filter)?;
            if drop.0 {
                let present = Directory { txn, cx }.select(*kind, &filter)?;
                super::delete(txn, *kind, &present)?;
            }
            for row in incoming {
                let name = Name::of(*kind, &row.document)?;
                Grants::of(&row.document)?;
                if (Directory { txn, cx }).find(*kind, &name)?.is_none() {
                    writer(txn, *kind)?.insert(&row.document.with("_id", name.id()))?;
                }
            }
        }
        Ok(doc! {})
    })
}
