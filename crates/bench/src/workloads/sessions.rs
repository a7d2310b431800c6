//! Transactions, change streams and authentication.

use std::num::NonZeroU32;
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use pulkdb_testkit::{Client, Request, Result, batch_of, check_reply, parse};
use pulkdb_value::{Binary, Document, Value, doc};
use ring::{digest, hmac, pbkdf2};

use super::Deployment::ReplicaSet;
use super::Workload;
use crate::trial::{DATABASE, Measurement, Trial, aggregate, find, insert, request, update_one};

pub static WORKLOADS: &[Workload] = &[
    Workload::new("Transaction of two updates", transaction).on(ReplicaSet).core(),
    Workload::new("Delay from a write to its change event", change_event).on(ReplicaSet),
    Workload::new("New authenticated connection", authenticate),
];

fn transaction(trial: &mut Trial) -> Result<Measurement> {
    const ACCOUNTS: i32 = 1000;
    trial.recreate("accounts", &[])?;
    trial.load("accounts", ACCOUNTS, |n| doc! { "_id": n, "balance": 100 })?;
    let (session, transactions) = (doc! { "id": Binary::random_uuid() }, trial.scaled(500));
    let mut requests = Vec::new();
    for number in 0..i64::from(transactions) {
        let inside = |command: Document| {
            command.with("lsid", &session).with("txnNumber", number).with("autocommit", false)
        };
        let mut add = |amount: i32| {
            let account = doc! { "_id": trial.random.i32(0..ACCOUNTS) };
            inside(update_one("accounts", account, doc! { "$inc": doc! { "balance": amount } }))
        };
        requests.push(request(&add(-5).with("startTransaction", true)));
        requests.push(request(&add(5)));
        requests.push(Request::new("admin", &inside(doc! { "commitTransaction": 1 })));
    }
    let measurement = trial.time_requests(1, &requests)?.per(transactions);
    trial.compare(&find("accounts", doc! {}))?;
    Ok(measurement)
}

fn change_event(trial: &mut Trial) -> Result<Measurement> {
    trial.recreate("watched", &[])?;
    let mut watcher = trial.server.process.connect()?;
    let opened = watcher.run(DATABASE, &aggregate("watched", "[{$changeStream: {}}]"))?;
    let cursor = opened.get("cursor").into_document().unwrap_or_default().get("id");
    let get_more = request(&doc! { "getMore": cursor, "collection": "watched", "maxTimeMS": 10_000 });
    let (events, mut delay) = (trial.scaled(200), Duration::ZERO);
    let measurement = trial.time(|trial| {
        for n in 0..events {
            let write = request(&insert("watched", doc! { "_id": n }));
            watcher.send(&get_more)?;
            // The reader is already waiting when the write comes.
            thread::sleep(Duration::from_millis(1));
            let start = Instant::now();
            trial.client.send(&write)?;
            let reply = watcher.receive()?;
            delay += start.elapsed();
            check_reply(trial.client.receive()?)?;
            let event = batch_of(&check_reply(reply)?).pop().ok_or("no event came")?;
            trial.answers.extend(event.get("fullDocument").into_document());
        }
        Ok(())
    })?;
    Ok(Measurement { value: delay.as_secs_f64(), ..measurement }.per(events))
}

fn authenticate(trial: &mut Trial) -> Result<Measurement> {
    let user = parse("{createUser: 'user', pwd: 'password', roles: ['read']}");
    trial.prepare("user", |trial| trial.run(&user).map(drop))?;
    // Drivers too derive the key once, and keep it.
    let mut key = None;
    log_in(&mut trial.server.process.connect()?, &mut key)?;
    let connections = trial.scaled(500);
    let connect = |trial: &mut Trial| {
        (0..connections).try_for_each(|_| log_in(&mut trial.server.process.connect()?, &mut key))
    };
    Ok(trial.time(connect)?.per(connections))
}

/// SCRAM-SHA-256 as drivers do it: the first step rides on the handshake.
fn log_in(client: &mut Client, client_key: &mut Option<hmac::Tag>) -> Result<()> {
    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
    let payload = |text: String| Binary::new(0, text.as_bytes());
    let first = format!("n=user,r={:032x}", fastrand::u128(..));
    let start = doc! {
        "saslStart": 1,
        "mechanism": "SCRAM-SHA-256",
        "payload": payload(format!("n,,{first}")),
        "db": DATABASE,
        "options": doc! { "skipEmptyExchange": true },
    };
    let hello = client.run("admin", &doc! { "hello": 1, "speculativeAuthenticate": start })?;
    let started = hello.get("speculativeAuthenticate").into_document().unwrap_or_default();
    let Value::Binary(challenge) = started.get("payload") else {
        return Err("no SCRAM challenge came".into());
    };
    let challenge = str::from_utf8(challenge.data())?;
    let part =
        |name| challenge.split(',').find_map(|part| part.strip_prefix(name)).ok_or("a bad SCRAM challenge");

    let key = match *client_key {
        Some(key) => key,
        None => {
            let (salt, rounds) = (BASE64_STANDARD.decode(part("s=")?)?, part("i=")?.parse::<NonZeroU32>()?);
            let mut salted = [0; 32];
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &salt, b"password", &mut salted);
            *client_key.insert(sign(&salted, "Client Key"))
        }
    };
    let last = format!("c=biws,r={}", part("r=")?);
    let signature =
        sign(digest::digest(&digest::SHA256, key.as_ref()).as_ref(), &format!("{first},{challenge},{last}"));
    let proof: Vec<_> = key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
    let proven = payload(format!("{last},p={}", BASE64_STANDARD.encode(proof)));
    let finish =
        doc! { "saslContinue": 1, "conversationId": started.get("conversationId"), "payload": proven };
    client.run(DATABASE, &finish).map(drop)
}
