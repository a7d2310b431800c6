//! Users and roles as stored: documents of mongod's format in `admin.system.users` and `admin.system.roles`.

use std::collections::{BTreeSet, VecDeque};

use pulkdb_engine::{Plan, Query, Txn, Writer};
use pulkdb_expression::Environment;
use pulkdb_pipeline::{Run, cursors};
use pulkdb_query::{Features, Filter};
use pulkdb_value::arguments::Arguments;
use pulkdb_value::{Array, Context, Document, Namespace, Result, Row, arguments, doc};

use super::name::parse_roles;
use super::{Kind, Name, Privileges, Restrictions, builtin};

/// The stored users and roles, as one transaction sees them.
#[derive(Clone, Copy)]
pub struct Directory<'a> {
    pub txn: &'a Txn,
    pub cx: &'a Context,
}

/// What a user or role is given directly.
#[derive(Default)]
pub struct Grants {
    pub roles: Vec<Name>,
    pub privileges: Privileges,
    pub restrictions: Restrictions,
}

/// What some roles come to, with all that they inherit.
#[derive(Default)]
pub struct Inherited {
    pub roles: Vec<Name>,
    pub privileges: Privileges,
    /// A login has to meet each of these.
    pub restrictions: Vec<Restrictions>,
    /// The stored roles that this was worked out from.
    pub sources: Vec<Row>,
    /// Whether some role is named and does not exist.
    pub incomplete: bool,
}

impl Grants {
    pub fn of(stored: &Document) -> Result<Self> {
        arguments! {
            struct Stored {
                roles: Array = Array::new(),
                privileges: Privileges = Privileges::default(),
                authentication_restrictions: Restrictions = Restrictions::default(),
            }
        }
        let Stored { roles, privileges, authentication_restrictions: restrictions } =
            Stored::parse_with(stored, &"stored", &|_| Ok(true))?;
        let database = stored.get_ref("db").as_str().unwrap_or_default();
        Ok(Self { roles: parse_roles(&roles, database)?, privileges, restrictions })
    }
}

impl Directory<'_> {
    pub fn select(self, kind: Kind, filter: &Document) -> Result<Vec<Row>> {
        self.scan(&kind.namespace(), filter)
    }

    pub fn scan(self, namespace: &Namespace, filter: &Document) -> Result<Vec<Row>> {
        let filter = Filter::parse(filter, &Environment::default(), Features::NONE)?;
        let mut cursor =
            Plan::new(self.txn, self.txn.collection(namespace)?, Query::new(&filter))?.open(self.txn);
        let mut rows = Vec::new();
        cursors::for_each(&mut *cursor, Run { cx: self.cx, source: self.txn }, |mut row| {
            row.document = row.document.detach();
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn find(self, kind: Kind, name: &Name) -> Result<Option<Row>> {
        let found = self.select(kind, &doc! { "_id": name.id() })?.pop();
        // Dots in the names can make two ids alike.
        Ok(found.filter(|row| Name::of(kind, &row.document).is_ok_and(|stored| stored == *name)))
    }

    /// Whether a row read earlier is still there, unchanged.
    pub fn still_holds(self, kind: Kind, row: &Row) -> Result<bool> {
        let Some(collection) = self.txn.collection(&kind.namespace())? else { return Ok(false) };
        Ok(self.txn.record(&collection, row.record)?.is_some_and(|current| current == row.document))
    }

    pub fn is_empty(self) -> Result<bool> {
        for kind in [Kind::User, Kind::Role] {
            if let Some(collection) = self.txn.collection(&kind.namespace())?
                && self.txn.collection_totals(&collection)?.entries > 0
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn has_role(self, name: &Name) -> Result<bool> {
        Ok(builtin::is_builtin(name) || self.find(Kind::Role, name)?.is_some())
    }

    pub fn inherit(self, roles: &[Name]) -> Result<Inherited> {
        let mut all = Inherited::default();
        let mut seen = BTreeSet::new();
        let mut pending = VecDeque::from_iter(roles.iter().cloned());
        while let Some(name) = pending.pop_front() {
            self.cx.check()?;
            if !seen.insert(name.clone()) {
                continue;
            }
            if let Some(privileges) = builtin::privileges(&name) {
                all.privileges.add(&privileges);
            } else if let Some(row) = self.find(Kind::Role, &name)? {
                let Grants { roles, privileges, restrictions } = Grants::of(&row.document)?;
                pending.extend(roles);
                all.privileges.add(&privileges);
                all.restrictions.extend((!restrictions.source.is_empty()).then_some(restrictions));
                all.sources.push(row);
            } else {
                all.incomplete = true;
                continue;
            }
            all.roles.push(name);
        }
        Ok(all)
    }
}

pub fn writer(txn: &mut Txn, kind: Kind) -> Result<Writer<'_>> {
    let collection = txn.writable_or_create(&kind.namespace())?;
    Ok(Writer::new(txn, collection))
}
