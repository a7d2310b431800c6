//! What a user may do.

use pulkdb::dispatch::commands;
use pulkdb_testkit::{Client, batch_of, parse};
use pulkdb_value::{array, doc};

use super::{UNAUTHORIZED, add_user, new_user, shop, user};
use crate::support::{Commands, code_of, cursor_id};

/// Writes whose privileges depend on their arguments. Any other write has to be refused by its name alone.
const WRITES: &[&str] = &[
    "{aggregate: 'orders', pipeline: [{$out: 'copy'}], cursor: {}}",
    "{aggregate: 'orders', pipeline: [{$set: {n: 1}}, {$merge: 'orders'}], cursor: {}}",
    "{bulkWrite: 1, ops: [{insert: 0, document: {}}], nsInfo: [{ns: 'shop.orders'}]}",
    "{bulkWrite: 1, ops: [{update: 0, filter: {}, updateMods: {n: 1}}], nsInfo: [{ns: 'shop.orders'}]}",
    "{bulkWrite: 1, ops: [{delete: 0, filter: {}}], nsInfo: [{ns: 'shop.orders'}]}",
    "{cloneCollectionAsCapped: 'orders', toCollection: 'copy', size: 1000}",
    "{findAndModify: 'orders', remove: true}",
    "{findAndModify: 'orders', update: {n: 1}}",
    "{grantPrivilegesToRole: 'clerk', privileges: [{resource: {db: 'shop', collection: ''}, actions: ['insert']}]}",
    "{grantRolesToRole: 'clerk', roles: ['dbOwner']}",
    "{grantRolesToUser: 'reader', roles: ['dbOwner']}",
    "{mapReduce: 'orders', map: 'emit(1, 1)', reduce: '1', out: 'copy'}",
    "{mapReduce: 'orders', map: 'emit(1, 1)', reduce: '1', out: {reduce: 'orders'}}",
    "{renameCollection: 'shop.orders', to: 'shop.copy'}",
    "{revokePrivilegesFromRole: 'clerk', privileges: [{resource: {db: 'shop', collection: ''}, actions: ['find']}]}",
    "{revokeRolesFromRole: 'clerk', roles: ['read']}",
    "{revokeRolesFromUser: 'reader', roles: ['read']}",
    "{updateUser: 'reader', pwd: 'other'}",
    "{updateUser: 'reader', mechanisms: ['SCRAM-SHA-1']}",
    "{updateUser: 'reader', customData: {}}",
    "{updateUser: 'reader', roles: []}",
    "{updateUser: 'reader', authenticationRestrictions: []}",
];
/// These take a write concern only for the sake of writes that were authorized on their own.
const ENDS_OF_TRANSACTIONS: &[&str] = &["abortTransaction", "commitTransaction"];

#[test]
fn a_read_only_user_can_change_nothing() {
    let (server, mut root) = shop();
    root.ok("shop", "{createRole: 'clerk', roles: ['read'], privileges: []}");
    add_user(&mut root, "shop", "reader", "roles: ['read']");
    let mut contents = || {
        let collections = [("shop", "orders"), ("admin", "system.users"), ("admin", "system.roles")];
        let mut all = collections
            .map(|(database, name)| root.query(database, &doc! { "find": name }).unwrap())
            .concat();
        all.extend(root.query("shop", &doc! { "listCollections": 1 }).unwrap());
        all.extend(root.query("shop", &doc! { "listIndexes": "orders" }).unwrap());
        all
    };
    let before = contents();
    let mut reader = user(&server, "reader");
    for command in commands().filter(|command| command.name != "logout") {
        let (name, database) = (command.name, if command.admin_only { "admin" } else { "shop" });
        let mut attempts = Vec::from_iter(
            WRITES.iter().map(|text| parse(text)).filter(|body| body.names().next() == Some(name)),
        );
        if attempts.is_empty() {
            attempts.push(doc! { name: "orders" });
        }
        for body in attempts {
            let code = code_of(&reader.reply(database, &body).unwrap());
            assert!(
                code == UNAUTHORIZED || !command.writes || ENDS_OF_TRANSACTIONS.contains(&name),
                "{body} gave {code}"
            );
        }
    }
    assert_eq!(batch_of(&reader.ok("shop", "{find: 'orders'}")).len(), 3);
    assert!(contents() == before);
}

#[test]
fn changes_to_roles_and_users_reach_open_connections() {
    let (server, mut root) = shop();
    let orders = "[{resource: {db: 'shop', collection: 'orders'}, actions: ['find']}]";
    root.ok("shop", "{createRole: 'inner', roles: [], privileges: []}");
    root.ok("shop", "{createRole: 'outer', roles: ['inner'], privileges: []}");
    let mut clerk = new_user(&server, &mut root, "clerk", "roles: ['outer']");
    for (database, change, code) in [
        ("shop", format!("{{grantPrivilegesToRole: 'inner', privileges: {orders}}}"), 0),
        ("shop", format!("{{revokePrivilegesFromRole: 'inner', privileges: {orders}}}"), UNAUTHORIZED),
        ("shop", "{updateRole: 'inner', roles: ['read']}".into(), 0),
        ("shop", "{dropRole: 'inner'}".into(), UNAUTHORIZED),
        ("shop", "{createRole: 'inner', roles: ['read'], privileges: []}".into(), UNAUTHORIZED),
        ("shop", "{grantRolesToUser: 'clerk', roles: ['read']}".into(), 0),
        (
            "admin",
            "{update: 'system.users', updates: [{q: {user: 'clerk'}, u: {$set: {roles: []}}}]}".into(),
            UNAUTHORIZED,
        ),
        ("shop", "{dropUser: 'clerk'}".into(), UNAUTHORIZED),
        ("shop", "{createUser: 'clerk', pwd: 'x', roles: ['read']}".into(), UNAUTHORIZED),
    ] {
        root.ok(database, &change);
        assert_eq!(clerk.code("shop", "{find: 'orders'}"), code, "after {change}");
    }
}

#[test]
fn privileges_stop_at_their_collection() {
    let (server, mut root) = shop();
    let privileges = "[{resource: {db: 'shop', collection: 'orders'}, actions: ['find', 'update']}]";
    root.ok("shop", &format!("{{createRole: 'clerk', roles: [], privileges: {privileges}}}"));
    let mut clerk = new_user(&server, &mut root, "clerk", "roles: ['clerk']");
    let names =
        batch_of(&clerk.ok("shop", "{listCollections: 1, nameOnly: true, authorizedCollections: true}"));
    assert!(names == [parse("{name: 'orders', type: 'collection'}")]);
    assert_eq!(
        clerk.ok("admin", "{listDatabases: 1, nameOnly: true}").get("databases").to_string(),
        r#"[ { name: "shop" } ]"#
    );
    clerk.ok("shop", "{update: 'orders', updates: [{q: {}, u: {n: 1}}]}");
    for command in [
        "{find: 'secrets'}",
        "{explain: {find: 'secrets'}}",
        "{listCollections: 1}",
        "{usersInfo: 1}",
        "{aggregate: 'orders', pipeline: [{$changeStream: {}}], cursor: {}}",
        "{aggregate: 1, pipeline: [{$changeStream: {}}], cursor: {}}",
        "{update: 'orders', updates: [{q: {_id: 9}, u: {}, upsert: true}]}",
        "{update: 'orders', updates: [{q: {}, u: {}}], bypassDocumentValidation: true}",
    ] {
        assert_eq!(clerk.code("shop", command), UNAUTHORIZED, "{command}");
    }
    for stage in [
        "{$lookup: {from: 'secrets', localField: '_id', foreignField: '_id', as: 'x'}}",
        "{$lookup: {from: 'orders', pipeline: [{$unionWith: 'secrets'}], as: 'x'}}",
        "{$graphLookup: {from: 'secrets', startWith: 1, connectFromField: 'a', connectToField: '_id', as: 'x'}}",
        "{$facet: {a: [{$unionWith: {coll: 'secrets', pipeline: []}}]}}",
    ] {
        let aggregate = format!("{{aggregate: 'orders', pipeline: [{stage}], cursor: {{}}}}");
        assert_eq!(clerk.code("shop", &aggregate), UNAUTHORIZED, "{stage}");
        assert_eq!(clerk.code("shop", &format!("{{explain: {aggregate}}}")), UNAUTHORIZED, "{stage}");
    }
}

#[test]
fn a_view_shows_its_author_nothing_new() {
    let (server, mut root) = shop();
    let on =
        |name, actions| format!("{{resource: {{db: 'shop', collection: '{name}'}}, actions: [{actions}]}}");
    let privileges = [on("orders", "'find'"), on("view", "'find', 'createCollection', 'collMod'")].join(", ");
    root.ok("shop", &format!("{{createRole: 'analyst', roles: [], privileges: [{privileges}]}}"));
    let mut analyst = new_user(&server, &mut root, "analyst", "roles: ['analyst']");
    for definition in ["viewOn: 'secrets'", "viewOn: 'orders', pipeline: [{$unionWith: 'secrets'}]"] {
        assert_eq!(
            analyst.code("shop", &format!("{{create: 'view', {definition}}}")),
            UNAUTHORIZED,
            "{definition}"
        );
    }
    analyst.ok("shop", "{create: 'view', viewOn: 'orders'}");
    assert_eq!(analyst.code("shop", "{collMod: 'view', viewOn: 'secrets', pipeline: []}"), UNAUTHORIZED);
    assert_eq!(analyst.code("shop", "{collMod: 'view', pipeline: [{$unionWith: 'secrets'}]}"), 72);
    // Reading takes no privilege on the source.
    root.ok("shop", "{collMod: 'view', viewOn: 'secrets', pipeline: []}");
    assert_eq!(batch_of(&analyst.ok("shop", "{find: 'view'}")).len(), 1);
    assert_eq!(batch_of(&analyst.ok("shop", "{aggregate: 'view', pipeline: [], cursor: {}}")).len(), 1);
}

#[test]
fn a_database_owner_gains_nothing_outside_its_database() {
    let (server, mut root) = shop();
    let mut owner = new_user(&server, &mut root, "owner", "roles: ['dbOwner']");
    for (database, command) in [
        ("shop", "{createUser: 'x', pwd: 'x', roles: [{role: 'root', db: 'admin'}]}"),
        ("shop", "{grantRolesToUser: 'owner', roles: [{role: 'read', db: 'other'}]}"),
        ("shop", "{grantRolesToUser: 'owner', roles: [{role: 'read', db: ''}]}"),
        (
            "shop",
            "{createRole: 'x', roles: [], privileges: [{resource: {anyResource: true}, actions: ['anyAction']}]}",
        ),
        (
            "shop",
            "{createRole: 'x', roles: [], privileges: [{resource: {db: '', collection: 'c'}, actions: ['find']}]}",
        ),
        ("shop", "{usersInfo: {user: 'root', db: 'admin'}, showCredentials: true}"),
        ("admin", "{updateUser: 'root', pwd: 'x'}"),
        ("admin", "{find: 'system.users'}"),
    ] {
        assert_eq!(owner.code(database, command), UNAUTHORIZED, "{command}");
    }
}

#[test]
fn a_cursor_serves_only_its_user_and_only_while_allowed() {
    let (server, mut root) = shop();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| new_user(&server, &mut root, name, "roles: ['read']"));
    let id = cursor_id(&ann.ok("shop", "{find: 'orders', batchSize: 1}"));
    let get_more = format!("{{getMore: NumberLong({id}), collection: 'orders', batchSize: 1}}");
    let kill = format!("{{killCursors: 'orders', cursors: [NumberLong({id})]}}");
    assert_eq!([bob.code("shop", &get_more), bob.code("shop", &kill)], [UNAUTHORIZED; 2]);
    user(&server, "ann").ok("shop", &get_more);
    root.ok("shop", "{revokeRolesFromUser: 'ann', roles: ['read']}");
    assert_eq!(ann.code("shop", &get_more), UNAUTHORIZED);
    assert_eq!(root.ok("shop", &kill).get("cursorsKilled").into_array().unwrap().len(), 1);
}

#[test]
fn buckets_take_a_privilege_of_their_own() {
    let (server, mut root) = shop();
    for name in ["visits", "sales"] {
        root.ok("shop", &format!("{{create: '{name}', timeseries: {{timeField: 't'}}}}"));
        root.ok("shop", &format!("{{insert: '{name}', documents: [{{t: ISODate('2025-03-01')}}]}}"));
    }
    let bucket = batch_of(&root.ok("shop", "{find: 'system.buckets.visits'}")).remove(0);
    let privileges = "[{resource: {db: 'shop', system_buckets: 'visits'}, actions: ['find']}]";
    root.ok("admin", &format!("{{createRole: 'visitor', roles: [], privileges: {privileges}}}"));
    let attempts = [
        parse("{find: 'system.buckets.visits'}"),
        parse("{find: 'system.buckets.sales'}"),
        parse("{find: 'visits'}"),
        doc! { "insert": "system.buckets.visits", "documents": array![bucket] },
    ];
    for (role, database, allowed) in [
        ("backup", "admin", [true, true, true, false]),
        ("restore", "admin", [false, false, false, true]),
        ("readWrite", "shop", [false, false, true, false]),
        ("visitor", "admin", [true, false, false, false]),
    ] {
        let mut client =
            new_user(&server, &mut root, role, &format!("roles: [{{role: '{role}', db: '{database}'}}]"));
        let codes = attempts.each_ref().map(|body| code_of(&client.reply("shop", body).unwrap()));
        assert_eq!(codes, allowed.map(|allowed| if allowed { 0 } else { UNAUTHORIZED }), "{role}");
    }
}

#[test]
fn a_stage_needs_more_when_its_options_reach_further() {
    let (server, mut root) = shop();
    let mut ann = new_user(&server, &mut root, "ann", "roles: ['read']");
    for (database, stages, anns, roots) in [
        ("shop", "{$changeStream: {}}", 0, 0),
        ("shop", "{$changeStream: {showSystemEvents: true}}", UNAUTHORIZED, UNAUTHORIZED),
        ("other", "{$changeStream: {}}", UNAUTHORIZED, 0),
        ("admin", "{$changeStream: {allChangesForCluster: true}}", UNAUTHORIZED, 0),
        ("admin", "{$currentOp: {}}", 0, 0),
        ("admin", "{$currentOp: {allUsers: true}}", UNAUTHORIZED, 0),
        ("admin", "{$documents: []}, {$currentOp: {allUsers: true}}", 40602, 40602),
        (
            "admin",
            "{$documents: []}, {$unionWith: {pipeline: [{$currentOp: {allUsers: true}}]}}",
            UNAUTHORIZED,
            0,
        ),
        ("admin", "{$listLocalSessions: {}}", 0, 0),
        ("admin", "{$listLocalSessions: {users: [{user: 'ann', db: 'shop'}]}}", 0, 0),
        ("admin", "{$listLocalSessions: {users: [{user: 'root', db: 'admin'}]}}", UNAUTHORIZED, 0),
        ("admin", "{$listLocalSessions: {allUsers: true}}", UNAUTHORIZED, 0),
    ] {
        let aggregate = format!("{{aggregate: 1, pipeline: [{stages}], cursor: {{}}}}");
        assert_eq!(
            [ann.code(database, &aggregate), root.code(database, &aggregate)],
            [anns, roots],
            "{stages}"
        );
    }
}

#[test]
fn users_who_pick_one_session_id_keep_their_own_cursors() {
    let (server, mut root) = shop();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| new_user(&server, &mut root, name, "roles: ['read']"));
    let session = "{id: UUID('00000000000040008000000000000001')}";
    let find = format!("{{find: 'orders', batchSize: 1, lsid: {session}}}");
    let cursors = |client: &mut Client| {
        let stages = "{$currentOp: {idleCursors: true}}, {$match: {type: 'idleCursor'}}";
        batch_of(&client.ok("admin", &format!("{{aggregate: 1, pipeline: [{stages}], cursor: {{}}}}"))).len()
    };
    ann.ok("shop", &find);
    for ending in ["killSessions", "endSessions"] {
        bob.ok("shop", &find);
        assert_eq!([cursors(&mut ann), cursors(&mut bob)], [1, 1]);
        bob.ok("admin", &format!("{{{ending}: [{session}]}}"));
        assert_eq!([cursors(&mut ann), cursors(&mut bob)], [1, 0], "{ending}");
    }
}
