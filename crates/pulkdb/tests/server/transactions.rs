//! Transactions, retryable writes and change streams under concurrency and crashes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use pulkdb::Config;
use pulkdb_testkit::{Client, ServerProcess, batch_of, parse};
use pulkdb_value::{Array, Binary, Document, Value, array, doc};

use crate::support::{BINARY, eventually, operation, start};

const DB: &str = "bank";

struct Session {
    client: Client,
    lsid: Document,
    number: i64,
    started: bool,
}

impl Session {
    fn new(port: u16) -> Self {
        Self {
            client: Client::connect(port).unwrap(),
            lsid: doc! { "id": Binary::random_uuid() },
            number: 0,
            started: false,
        }
    }

    fn send(&mut self, database: &str, command: Document) -> Document {
        let first = !std::mem::replace(&mut self.started, true);
        self.number += i64::from(first);
        let command =
            command.with("lsid", &self.lsid).with("txnNumber", self.number).with("autocommit", false);
        let reply =
            self.client.reply(database, &command.with("startTransaction", first.then_some(true))).unwrap();
        self.started &= reply.get("ok").is_truthy();
        reply
    }

    fn commit(&mut self) -> Document {
        let reply = self.send("admin", parse("{commitTransaction: 1}"));
        self.started = false;
        reply
    }
}

fn increment(id: i32, amount: i32) -> Document {
    doc! { "update": "accounts", "updates": array![doc! { "q": doc! { "_id": id }, "u": doc! { "$inc": doc! { "balance": amount } } }] }
}

fn open_accounts(client: &mut Client, count: i32) {
    let accounts: Vec<_> = (0..count).map(|id| doc! { "_id": id, "balance": 100 }).collect();
    client.insert(DB, "accounts", &accounts).unwrap();
}

fn balances(accounts: &[Document]) -> Vec<i64> {
    accounts.iter().map(|account| account.get("balance").as_exact_i64().unwrap()).collect()
}

#[test]
fn transfers_keep_their_total_in_every_snapshot() {
    let (server, mut client) = start(Config::in_memory());
    open_accounts(&mut client, 5);
    let done = AtomicBool::new(false);
    let transfer = |seed: u64| {
        let (mut rng, mut session, mut moved) =
            (fastrand::Rng::with_seed(seed), Session::new(server.port()), [0; 5]);
        for _ in 0..200 {
            let (from, to, amount) = (rng.i32(0..5), rng.i32(0..5), rng.i32(1..20));
            let steps: [&dyn Fn(&mut Session) -> Document; 3] = [
                &|it| it.send(DB, increment(from, -amount)),
                &|it| it.send(DB, increment(to, amount)),
                &Session::commit,
            ];
            match steps.iter().map(|step| step(&mut session)).find(|reply| !reply.get("ok").is_truthy()) {
                Some(failure) => assert_eq!(
                    failure.get("errorLabels"),
                    array!["TransientTransactionError"].into(),
                    "{failure}"
                ),
                None => {
                    moved[from as usize] -= i64::from(amount);
                    moved[to as usize] += i64::from(amount);
                }
            }
        }
        moved
    };
    let moved = thread::scope(|scope| {
        scope.spawn(|| {
            let mut auditor = Session::new(server.port());
            while !done.load(Relaxed) {
                let mut read = |id: i32| {
                    batch_of(&auditor.send(DB, doc! { "find": "accounts", "filter": doc! { "_id": id } }))
                };
                assert_eq!(
                    balances(&(0..5).flat_map(&mut read).collect::<Vec<_>>()).iter().sum::<i64>(),
                    500
                );
                auditor.commit();
            }
        });
        let tellers: Vec<_> = (0..4).map(|seed| scope.spawn(move || transfer(seed))).collect();
        let moved: Vec<_> = tellers.into_iter().map(|teller| teller.join()).collect();
        done.store(true, Relaxed);
        moved.into_iter().map(Result::unwrap).collect::<Vec<_>>()
    });
    let expected: Vec<i64> =
        (0..5).map(|id| 100 + moved.iter().map(|teller| teller[id]).sum::<i64>()).collect();
    assert_ne!(expected, [100; 5]);
    assert_eq!(balances(&client.query(DB, &parse("{find: 'accounts'}")).unwrap()), expected);
}

#[test]
fn a_plain_write_waits_for_an_open_transaction() {
    let (server, mut client) = start(Config::in_memory());
    open_accounts(&mut client, 2);
    let mut session = Session::new(server.port());
    session.send(DB, increment(0, 1));
    client.run(DB, &increment(1, 5)).unwrap();
    assert_eq!(
        client.reply(DB, &increment(0, 10).with("maxTimeMS", 30)).unwrap().get("code"),
        Value::Int(50)
    );
    thread::scope(|scope| {
        scope.spawn(|| client.run(DB, &increment(0, 10).with("comment", "waiting")).unwrap());
        eventually("the write to start", || operation(&mut session.client, "waiting").is_some());
        assert!(session.commit().get("ok").is_truthy());
    });
    assert_eq!(balances(&client.query(DB, &parse("{find: 'accounts'}")).unwrap()), [111, 105]);
}

#[test]
fn a_transaction_ends_with_its_session_or_its_lifetime() {
    let (server, mut client) = start(Config::in_memory());
    open_accounts(&mut client, 2);
    let (mut ended, mut expired) = (Session::new(server.port()), Session::new(server.port()));
    ended.send(DB, increment(0, 1));
    expired.send(DB, increment(1, 1));
    client.run("admin", &doc! { "endSessions": array![ended.lsid] }).unwrap();
    client.run(DB, &increment(0, 10)).unwrap();
    client.run("admin", &parse("{setParameter: 1, transactionLifetimeLimitSeconds: 1}")).unwrap();
    client.run(DB, &increment(1, 10)).unwrap();
    assert_eq!([ended.commit().get("code"), expired.commit().get("code")], [251.into(), 251.into()]);
    assert_eq!(balances(&client.query(DB, &parse("{find: 'accounts'}")).unwrap()), [110, 110]);
}

#[test]
fn retries_apply_once_across_a_crash() {
    let mut server = ServerProcess::start(BINARY, &[]).unwrap();
    open_accounts(&mut server.connect().unwrap(), 2);
    let write = increment(0, 1).with("lsid", doc! { "id": Binary::random_uuid() }).with("txnNumber", 1_i64);
    let (mut committed, mut open) = (Session::new(server.port()), Session::new(server.port()));
    server.connect().unwrap().run(DB, &write).unwrap();
    committed.send(DB, increment(1, 2));
    committed.commit();
    open.send(DB, increment(1, 50));

    server.restart().unwrap();
    let mut client = server.connect().unwrap();
    assert_eq!(client.run(DB, &write).unwrap().get("nModified"), Value::Int(1));
    let commit_again =
        |session: Session| Session { client: server.connect().unwrap(), started: true, ..session }.commit();
    assert!(commit_again(committed).get("ok").is_truthy());
    assert_eq!(commit_again(open).get("code"), Value::Int(251));
    assert_eq!(balances(&client.query(DB, &parse("{find: 'accounts'}")).unwrap()), [101, 102]);
}

#[test]
fn an_insert_whose_keys_fill_many_commits_is_retried_once() {
    let (_server, mut client) = start(Config::in_memory());
    client.run(DB, &parse("{createIndexes: 'c', indexes: [{key: {text: 1, list: 1}, name: 'i'}]}")).unwrap();
    let document = |id| doc! { "_id": id, "text": "x".repeat(10_000), "list": Array::from_iter(0..100) };
    let documents = Array::from_iter((0..30).chain([7]).chain(30..40).map(document));
    let insert = doc! { "insert": "c", "documents": documents, "ordered": false };
    let insert = insert.with("lsid", doc! { "id": Binary::random_uuid() }).with("txnNumber", 1_i64);
    let [first, again] = [(); 2].map(|()| client.reply(DB, &insert).unwrap());
    let errors = first.get("writeErrors").into_array().unwrap();
    assert_eq!((first.get("n"), errors.len()), (Value::Int(40), 1));
    assert_eq!(errors.get(0).into_document().unwrap().get("index"), Value::Int(30));
    assert_eq!((again.get("n"), again.get("writeErrors")), (first.get("n"), errors.into()));
    assert!(client.run(DB, &doc! { "validate": "c" }).unwrap().get("valid").is_truthy());
}

#[test]
fn a_resumed_change_stream_sees_every_commit_once() {
    let mut server = ServerProcess::start(BINARY, &[]).unwrap();
    let (mut token, mut seen) = (Value::Missing, Vec::new());
    let mut ids = 0..;
    for round in 0..5 {
        let (mut watcher, mut writer) = (server.connect().unwrap(), server.connect().unwrap());
        let stage = doc! { "$changeStream": doc! { "resumeAfter": token } };
        let mut reply = watcher
            .reply(DB, &doc! { "aggregate": "log", "pipeline": array![stage], "cursor": doc! {} })
            .unwrap();
        let mut read_on = |reply: &Document| {
            let cursor = reply.get("cursor").into_document().unwrap_or_else(|| panic!("{reply}"));
            seen.extend(batch_of(reply).iter().map(|event| event.get("fullDocument")));
            token = cursor.get("postBatchResumeToken");
            doc! { "getMore": cursor.get("id"), "collection": "log", "batchSize": 7, "maxTimeMS": 200 }
        };
        if round == 4 {
            while !batch_of(&reply).is_empty() {
                reply = watcher.reply(DB, &read_on(&reply)).unwrap();
            }
            break;
        }
        thread::scope(|scope| {
            // The write that the crash cuts off may or may not have been committed.
            scope.spawn(|| ids.find(|id: &i32| writer.insert(DB, "log", &[doc! { "_id": id }]).is_err()));
            for _ in 0..10 {
                reply = watcher.reply(DB, &read_on(&reply)).unwrap();
            }
            server.kill().unwrap();
        });
        server.restart().unwrap();
    }
    let stored = server.connect().unwrap().query(DB, &parse("{find: 'log'}")).unwrap();
    assert!(stored.len() > 30);
    assert_eq!(seen, stored.into_iter().map(Value::from).collect::<Vec<_>>());
}
