//! Logging in, and what can be done before it.

use pulkdb::dispatch::{Access, commands};
use pulkdb_testkit::Request;
use pulkdb_value::doc;
use pulkdb_wire::scram::Mechanism;

use super::{PASSWORD, UNAUTHORIZED, add_user, log_in, prove, sasl_start, secured, shop, text_of};
use crate::support::{Commands, code_of, connect, is_closed, start};

const FAILED: i32 = 18;

#[test]
fn a_stranger_can_run_nothing_beyond_the_handshake() {
    const HANDSHAKE: &[&str] = &[
        "authenticate",
        "connectionStatus",
        "getnonce",
        "hello",
        "isMaster",
        "listCommands",
        "ping",
        "saslContinue",
        "saslStart",
    ];
    let (server, _root) = shop();
    let mut stranger = connect(&server);
    for command in commands().filter(|command| !HANDSHAKE.contains(&command.name)) {
        assert!(!matches!(command.access, Access::Denied), "{} does not say who may run it", command.name);
        for (name, database) in
            command.aliases.iter().chain([&command.name]).flat_map(|name| [(name, "admin"), (name, "shop")])
        {
            let reply = stranger.reply(database, &doc! { name: "orders" }).unwrap();
            let refusal = format!("Command {} requires authentication", command.name);
            assert_eq!(reply.get("errmsg").as_str(), Some(&*refusal));
        }
    }
}

#[test]
fn both_mechanisms_take_only_the_right_password() {
    let (server, mut root) = shop();
    add_user(&mut root, "shop", "a,b=c", "roles: ['read']");
    for mechanism in Mechanism::ALL {
        let mut client = connect(&server);
        assert_eq!(log_in(&mut client, mechanism, "shop", "a,b=c", "wrong"), FAILED);
        assert_eq!(log_in(&mut client, mechanism, "admin", "a,b=c", PASSWORD), FAILED);
        assert_eq!(client.code("shop", "{find: 'orders'}"), UNAUTHORIZED);
        assert_eq!(log_in(&mut client, mechanism, "shop", "a,b=c", PASSWORD), 0);
        assert_eq!(log_in(&mut client, mechanism, "admin", "root", PASSWORD), FAILED, "one user at a time");
        client.ok("shop", "{find: 'orders'}");
        client.ok("shop", "{logout: 1}");
        assert_eq!(client.code("shop", "{find: 'orders'}"), UNAUTHORIZED);
    }
}

#[test]
fn hello_names_the_mechanisms_and_starts_the_exchange() {
    let (server, mut root) = shop();
    add_user(&mut root, "shop", "old", "roles: ['read'], mechanisms: ['SCRAM-SHA-1']");
    let mut client = connect(&server);
    let mut hello = |mechanism| {
        let start = sasl_start(mechanism, "old").with("db", "shop");
        client
            .run(
                "admin",
                &doc! { "hello": 1, "saslSupportedMechs": "shop.old", "speculativeAuthenticate": start },
            )
            .unwrap()
    };
    assert!(!hello(Mechanism::Sha256).contains("speculativeAuthenticate"));
    let reply = hello(Mechanism::Sha1);
    assert_eq!(reply.get("saslSupportedMechs").to_string(), r#"[ "SCRAM-SHA-1" ]"#);
    let challenge = text_of(&reply.get("speculativeAuthenticate").into_document().unwrap());
    assert_eq!(prove(&mut client, Mechanism::Sha1, ("shop", "old"), PASSWORD, &challenge), 0);
    client.ok("shop", "{find: 'orders'}");
}

#[test]
fn the_localhost_exception_creates_one_user_and_nothing_else() {
    let first_user = "{createUser: 'root', pwd: 'x', roles: ['root']}";
    let (_server, mut client) = start(secured().with_parameter("enableLocalhostAuthBypass", false));
    assert_eq!(client.code("admin", first_user), UNAUTHORIZED);

    let (_server, mut client) = start(secured());
    assert_eq!(client.code("shop", "{insert: 'orders', documents: [{}]}"), UNAUTHORIZED);
    assert_eq!(client.code("admin", "{shutdown: 1}"), UNAUTHORIZED);
    client.ok("admin", first_user);
    assert_eq!(client.code("admin", "{createUser: 'second', pwd: 'x', roles: []}"), UNAUTHORIZED);
}

#[test]
fn restrictions_of_users_and_their_roles_all_apply() {
    let (server, mut root) = shop();
    root.ok("shop", "{createRole: 'far', roles: [], privileges: [], authenticationRestrictions: [{serverAddress: ['10.0.0.0/8']}]}");
    for (name, roles, alternatives, code) in [
        ("a", "[]", "[{clientSource: ['::1', '10.1.2.3']}]", FAILED),
        (
            "b",
            "[]",
            "[{clientSource: ['10.1.2.3']}, {clientSource: ['127.0.0.0/8'], serverAddress: ['127.0.0.1']}]",
            0,
        ),
        ("c", "['far']", "[{clientSource: ['127.0.0.1']}]", FAILED),
    ] {
        add_user(
            &mut root,
            "shop",
            name,
            &format!("roles: {roles}, authenticationRestrictions: {alternatives}"),
        );
        assert_eq!(log_in(&mut connect(&server), Mechanism::Sha256, "shop", name, PASSWORD), code, "{name}");
    }
}

#[test]
fn only_users_may_send_large_messages() {
    let (server, mut root) = shop();
    let large = Request::new("admin", &doc! { "ping": 1, "comment": "x".repeat(20_000) });
    assert_eq!(code_of(&root.exchange(&large).unwrap()), 0);
    let mut stranger = connect(&server);
    stranger.send(&large).unwrap();
    assert!(is_closed(stranger.socket()));
}
