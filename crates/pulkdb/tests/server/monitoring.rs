//! The plan report and the metrics endpoint, which mongod lacks, and counters of known work.

use std::io::{Read, Write};
use std::net::TcpStream;

use pulkdb::Config;
use pulkdb_testkit::{Client, free_port, parse_value};
use pulkdb_value::{Document, Path, Value};

use crate::support::{Commands, start};

#[test]
fn the_plan_report_names_the_index_that_ends_a_scan() {
    let (_server, client) = &mut start(Config::in_memory());
    client.ok("shop", "{insert: 'orders', documents: [{_id: 1, user: 1, at: 5, total: 7}]}");
    let workload = |client: &mut Client| {
        for user in 0..3 {
            client.ok(
                "shop",
                &format!("{{find: 'orders', filter: {{user: {user}, total: {{$gt: 1}}}}, sort: {{at: -1}}}}"),
            );
        }
        client.ok("shop", "{delete: 'orders', deletes: [{q: {$or: [{a: 1}, {b: {$lt: 1}}]}, limit: 0}]}");
        client.ok("shop", "{find: 'orders', filter: {_id: 1}}");
        client.ok("shop", "{find: 'orders'}");
        client.ok("admin", "{queryPlanReport: 1, reset: true}").get("shapes").into_array().unwrap()
    };
    let shapes = workload(client).iter().filter_map(Value::into_document).collect::<Vec<_>>();
    let summary = |shape: &Document| shape.without(&["ns", "filter", "sort"]).to_string();
    assert_eq!(
        shapes.iter().map(summary).collect::<Vec<_>>(),
        [
            "{ collectionScans: 3, memorySorts: 3, suggestedIndexes: [ { user: 1, at: -1, total: 1 } ] }",
            "{ collectionScans: 1, memorySorts: 0, suggestedIndexes: [ { a: 1 }, { b: 1 } ] }",
        ]
    );
    assert_eq!(shapes[0].get("filter"), parse_value("{$and: [{user: {$eq: '?'}}, {total: {$gt: '?'}}]}"));

    for key in shapes.iter().flat_map(|shape| shape.get("suggestedIndexes").into_array().unwrap().to_vec()) {
        client.ok("shop", &format!("{{createIndexes: 'orders', indexes: [{{key: {key}, name: '{key}'}}]}}"));
    }
    assert!(workload(client).is_empty());
}

#[test]
fn counters_show_the_work_that_was_done() {
    let metrics_port = free_port().unwrap();
    let mut config = Config::in_memory();
    config.metrics_port = Some(metrics_port);
    let (_server, client) = &mut start(config);
    client.ok("shop", "{insert: 'orders', documents: [{}, {}, {}]}");
    client.ok("shop", "{find: 'orders', filter: {a: 1}}");

    let status = client.ok("admin", "{serverStatus: 1}");
    let figures = [
        "opcounters.insert",
        "opcounters.query",
        "metrics.queryExecutor.scannedObjects",
        "connections.current",
    ];
    assert_eq!(
        figures.map(|path| Path::new(path).get(status.as_ref()).as_exact_i64().unwrap()),
        [3, 1, 3, 1]
    );
    let orders = client.ok("admin", "{top: 1}").get("totals").into_document().unwrap().get("shop.orders");
    assert_eq!(Path::new("total.count").get(orders.as_document().unwrap().as_ref()).as_exact_i64(), Some(2));

    let (mut scraper, mut page) = (TcpStream::connect(("127.0.0.1", metrics_port)).unwrap(), String::new());
    scraper.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    scraper.read_to_string(&mut page).unwrap();
    assert!(page.contains("\npulkdb_opcounters_insert 3\n"), "{page}");
    assert!(page.contains("\npulkdb_commands_total{command=\"find\"} 1\n"), "{page}");
}

#[test]
fn the_profiler_pauses_while_writes_are_locked() {
    let (_server, mut client) = start(Config::in_memory());
    for database in ["admin", "shop"] {
        client.ok(database, "{profile: 2}");
    }
    client.ok("admin", "{fsync: 1, lock: true}");
    client.ok("shop", "{find: 'during'}");
    client.ok("admin", "{fsyncUnlock: 1}");
    client.ok("shop", "{find: 'after'}");
    let finds = client.ok("shop", "{distinct: 'system.profile', key: 'command.find'}");
    assert_eq!(finds.get("values"), parse_value("['after']"));
}

#[test]
fn filters_on_users_and_on_the_profile_obey_noscripting() {
    let filter = "filter: {$expr: {$function: {body: 'function() { return true }', args: [], lang: 'js'}}}";
    for scripting in [true, false] {
        let mut config = Config::in_memory();
        config.scripting = scripting;
        let (_server, mut client) = start(config);
        client.ok("shop", "{createUser: 'ann', pwd: 'x', roles: []}");
        client.ok("shop", &format!("{{profile: 1, {filter}}}"));
        let code = client.code("shop", &format!("{{usersInfo: 1, {filter}}}"));
        assert_eq!(code, if scripting { 0 } else { 31264 });
        assert_eq!(client.ok("shop", "{count: 'system.profile'}").get("n").is_truthy(), scripting);
    }
}
