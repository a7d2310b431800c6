//! A server with access control, and a client's side of SCRAM.

mod logins;
mod privileges;

use std::num::NonZeroU32;

use pulkdb::{Config, Server};
use pulkdb_testkit::Client;
use pulkdb_value::{Binary, Document, Value, doc};
use pulkdb_wire::scram::{self, Mechanism};

use crate::support::{Commands, code_of, connect, start};

const UNAUTHORIZED: i32 = 13;
const PASSWORD: &str = "pässword";

fn secured() -> Config {
    let mut config = Config::in_memory().with_parameter("enableTestCommands", 1);
    config.auth = true;
    config.with_parameter("scramIterationCount", 5000).with_parameter("scramSHA256IterationCount", 5000)
}

/// A server with some orders in `shop`, and a client that is root.
fn shop() -> (Server, Client) {
    let (server, mut root) = start(secured());
    add_user(&mut root, "admin", "root", "roles: ['root']");
    assert_eq!(log_in(&mut root, Mechanism::Sha256, "admin", "root", PASSWORD), 0);
    root.ok("shop", "{insert: 'orders', documents: [{_id: 1}, {_id: 2}, {_id: 3}]}");
    root.ok("shop", "{insert: 'secrets', documents: [{_id: 1}]}");
    (server, root)
}

fn add_user(client: &mut Client, database: &str, name: &str, fields: &str) {
    client.ok(database, &format!("{{createUser: '{name}', pwd: '{PASSWORD}', {fields}}}"));
}

fn user(server: &Server, name: &str) -> Client {
    let mut client = connect(server);
    assert_eq!(log_in(&mut client, Mechanism::Sha256, "shop", name, PASSWORD), 0);
    client
}

/// Creates a user of `shop`, and logs in as it.
fn new_user(server: &Server, root: &mut Client, name: &str, fields: &str) -> Client {
    add_user(root, "shop", name, fields);
    user(server, name)
}

fn payload(text: &str) -> Binary {
    Binary::new(0, text.as_bytes())
}

fn text_of(reply: &Document) -> String {
    let Value::Binary(payload) = reply.get("payload") else { panic!("no payload in {reply}") };
    String::from_utf8(payload.data().to_vec()).unwrap()
}

fn sasl_start(mechanism: Mechanism, name: &str) -> Document {
    let first = format!("n,,n={},r=abcd", scram::escape_name(name));
    doc! { "saslStart": 1, "mechanism": mechanism.name(), "payload": payload(&first) }
}

/// The error code, or zero.
fn log_in(client: &mut Client, mechanism: Mechanism, database: &str, name: &str, password: &str) -> i32 {
    let challenge = client.reply(database, &sasl_start(mechanism, name)).unwrap();
    match code_of(&challenge) {
        0 => prove(client, mechanism, (database, name), password, &text_of(&challenge)),
        code => code,
    }
}

fn prove(
    client: &mut Client,
    mechanism: Mechanism,
    (database, name): (&str, &str),
    password: &str,
    challenge: &str,
) -> i32 {
    let attribute = |name| scram::attribute(challenge, name).unwrap();
    let iterations: NonZeroU32 = attribute('i').parse().unwrap();
    let password = mechanism.prepare_password(name, password).unwrap();
    let keys = mechanism.derive_keys(&password, &scram::decode(attribute('s')).unwrap(), iterations);
    let head = format!("c=biws,r={}", attribute('r'));
    let transcript = format!("n={},r=abcd,{challenge},{head}", scram::escape_name(name));
    let proof = scram::encode(&mechanism.client_proof(&keys.client, &transcript));
    let step = |text: &str| doc! { "saslContinue": 1, "conversationId": 1, "payload": payload(text) };
    let reply = client.reply(database, &step(&format!("{head},p={proof}"))).unwrap();
    if code_of(&reply) == 0 {
        assert_eq!(
            text_of(&reply),
            format!("v={}", scram::encode(&mechanism.sign(&keys.server, &transcript)))
        );
        assert!(client.run(database, &step("")).unwrap().get("done").is_truthy());
    }
    code_of(&reply)
}
