//! Starting and stopping: the library, the command line, signals and the log.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use pulkdb::{Config, Server};
use pulkdb_testkit::{Client, ServerProcess, parse};
use serde_json::Value as Json;

use crate::support::{BINARY, Commands, connect, start};

/// The exit code, and what the program printed on both streams.
fn run(directory: &Path, arguments: &[&str]) -> (i32, String) {
    let output = Command::new(BINARY).current_dir(directory).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn entries(log: &str, message: &str) -> Vec<Json> {
    log.lines()
        .map(|line| serde_json::from_str::<Json>(line).unwrap())
        .filter(|entry| entry["msg"] == message)
        .collect()
}

#[tokio::test]
async fn a_server_starts_and_stops_inside_a_runtime() {
    let (server, mut client) = start(Config::in_memory());
    let port = server.port();
    assert_eq!(server.uri(), format!("mongodb://127.0.0.1:{port}"));
    client.ok("admin", "{ping: 1}");
    drop(server);
    assert!(client.reply("admin", &parse("{ping: 1}")).is_err());
}

#[test]
fn a_replica_set_serves_once_initiated_and_remembers_it() {
    let directory = tempfile::tempdir().unwrap();
    let mut config = Config::in_directory(directory.path());
    config.replica_set = Some("rs".into());
    let (server, mut client) = start(config.clone());
    assert_eq!(client.code("admin", "{replSetGetStatus: 1}"), 94);
    assert_eq!(client.code("test", "{insert: 'c', documents: [{}]}"), 10107);
    assert_eq!(client.code("test", "{find: 'c'}"), 13435);
    let initiate = |members| format!("{{replSetInitiate: {{_id: 'rs', members: [{members}]}}}}");
    assert_eq!(client.code("admin", &initiate("{_id: 0, host: 'a:1'}, {_id: 1, host: 'b:1'}")), 93);
    client.ok("admin", &initiate("{_id: 0, host: 'host.docker.internal'}"));
    client.ok("test", "{insert: 'c', documents: [{}], writeConcern: {w: 'majority'}}");
    server.shutdown().unwrap();

    let (_server, mut client) = start(config);
    assert_eq!(client.ok("admin", "{hello: 1}").get("primary").as_str(), Some("host.docker.internal:27017"));
    assert_eq!(client.code("admin", "{replSetInitiate: {}}"), 23);
    assert_eq!(client.ok("test", "{count: 'c'}").get("n").as_exact_i32(), Some(1));
}

#[test]
fn notablescan_fails_the_filters_that_no_index_serves() {
    let (_server, mut client) = start(Config::in_memory().with_parameter("notablescan", true));
    client.ok("test", "{insert: 'c', documents: [{_id: 1, a: 1}]}");
    let codes = ["{}", "{_id: 1}", "{a: 1}"]
        .map(|filter| client.code("test", &format!("{{find: 'c', filter: {filter}}}")));
    assert_eq!(codes, [0, 0, 291]);
    client.ok("admin", "{setParameter: 1, notablescan: false}");
    client.ok("test", "{find: 'c', filter: {a: 1}}");
}

#[test]
fn a_unix_socket_is_served_and_removed() {
    let directory = tempfile::tempdir().unwrap();
    let mut config = Config::in_memory();
    config.socket_directory = Some(directory.path().into());
    let server = Server::start(config).unwrap();
    let path = directory.path().join(format!("mongodb-{}.sock", server.port()));
    UnixStream::connect(&path).unwrap();
    connect(&server).ok("admin", "{ping: 1}");
    drop(server);
    assert!(!path.exists());
}

#[test]
fn what_stops_a_start_gets_one_line_that_says_why() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy_port = busy.local_addr().unwrap().port().to_string();
    let _running = Server::start(Config::in_directory(path.join("locked"))).unwrap();
    fs::create_dir(path.join("theirs")).unwrap();
    fs::write(path.join("theirs/WiredTiger"), "").unwrap();
    fs::write(path.join("typo.yaml"), "net:\n  prot: 1\n").unwrap();
    fs::write(path.join("old.conf"), "port = 1\n").unwrap();
    let cases: &[(&[&str], i32, &str)] = &[
        (&["--port", &busy_port], 48, "Address already in use"),
        (&["--dbpath", "locked"], 100, "locked"),
        (&["--dbpath", "theirs"], 100, "mongod"),
        (&["--port", "70000"], 2, "--port: expected a whole number from 0 to 65535"),
        (&["--auth", "--noauth"], 2, "--auth and --noauth cannot be used together"),
        (&["--enableEncryption"], 2, "--enableEncryption is not supported"),
        (&["--tlsMode", "requireTLS"], 2, "--tlsCertificateKeyFile"),
        (&["--keyFile", "absent"], 2, "key file absent"),
        (&["--setParameter", "nonsense=1"], 2, "Unknown --setParameter 'nonsense'"),
        (&["--fork"], 2, "--logpath"),
        (&["--config", "typo.yaml"], 2, "unrecognized option \"net.prot\""),
        (&["--config", "old.conf"], 2, "YAML"),
        (&["--shutdown"], 1, "cannot find a server"),
    ];
    for (arguments, code, cause) in cases {
        let (actual, output) = run(path, &[&["--port", "0"], *arguments].concat());
        assert!(
            actual == *code && output.contains(cause) && output.lines().count() == 1,
            "{arguments:?}: {actual} {output}"
        );
    }
    assert!(!path.join("pulkdb-data").exists());
    assert_eq!(run(path, &["--nonsense"]).0, 2);
    assert_eq!(run(path, &["--version"]).1.lines().next(), Some("db version v8.3.7"));
}

#[test]
fn signals_and_the_shutdown_command_exit_with_zero() {
    for signal in [Some(libc::SIGTERM), Some(libc::SIGINT), None] {
        let mut server = ServerProcess::start(BINARY, &[]).unwrap();
        let mut client = server.connect().unwrap();
        client.ok("test", "{insert: 'c', documents: [{}]}");
        match signal {
            // SAFETY: takes only numbers, and the child has not been waited for.
            Some(signal) => assert_eq!(unsafe { libc::kill(server.pid() as libc::pid_t, signal) }, 0),
            None => {
                assert!(client.reply("admin", &parse("{shutdown: 1, force: true, timeoutSecs: 1}")).is_err())
            }
        }
        assert!(crate::support::is_closed(client.socket()));
        assert_eq!(server.stop().unwrap().code(), Some(0));
        server.restart().unwrap();
        assert_eq!(server.connect().unwrap().ok("test", "{count: 'c'}").get("n").as_exact_i32(), Some(1));
    }
}

#[test]
fn the_log_has_the_phrases_of_harnesses_and_no_password() {
    let flags = ["--storageEngine", "inMemory", "--slowms", "0", "--syncdelay", "30"];
    let server = ServerProcess::start_replica_set(BINARY, &flags).unwrap();
    let mut client = server.connect().unwrap();
    client.ok("admin", "{createUser: 'ann', pwd: 'hunter2', roles: []}");
    client.ok("test", "{find: 'line\\nbreak', filter: {$or: [{password: 'hunter2'}]}}");
    let log = server.log().unwrap();
    assert_eq!(log.to_lowercase().matches("waiting for connections").count(), 1);
    assert_eq!(entries(&log, "Transition to primary complete; database writes are now permitted").len(), 1);
    assert!(log.contains("--syncdelay") && !log.contains("hunter2"));
    let slow = entries(&log, "Slow query");
    assert!(slow.last().unwrap()["attr"]["command"].as_str().unwrap().contains("password: \"xxx\""));
    let recent = client.ok("admin", "{getLog: 'global'}").get("log").into_array().unwrap();
    assert_eq!(recent.get(0).as_str(), log.lines().next());
    assert_eq!(fs::read_dir(server.data_directory()).unwrap().count(), 0, "inMemory writes nothing");
}

/// Stops a forked server even if the test fails.
struct Daemon<'a>(&'a Path);

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        run(self.0, &["--shutdown", "--dbpath", "data"]);
    }
}

#[test]
fn a_forked_server_follows_its_file_and_stops_on_request() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    let yaml = "\u{feff}# As an editor on Windows saves it.\r\nstorage:\r\n  dbPath: data\r\nnet.port: 1\r\nsystemLog: \
        {destination: file, path: log}\r\nprocessManagement:\r\n  fork: true\r\nsecurity:\r\nsetParameter:\r\n  enableTestCommands: 1\r\n";
    fs::write(path.join("mongod.conf"), yaml).unwrap();
    let arguments = ["-f", "mongod.conf", "--port", "0", "--pidfilepath", "pid"];
    let _daemon = Daemon(path);
    let (code, output) = run(path, &arguments);
    assert!(code == 0 && output.contains("child process started successfully"), "{output}");
    assert!(output.contains(&format!("forked process: {}", fs::read_to_string(path.join("pid")).unwrap())));

    let log = fs::read_to_string(path.join("log")).unwrap();
    let port = entries(&log, "Waiting for connections")[0]["attr"]["port"].as_u64().unwrap();
    let mut client = Client::connect(port as u16).unwrap();
    let parsed = "{config: 'mongod.conf', net: {port: 0}, processManagement: {fork: true, pidFilePath: 'pid'}, storage: \
        {dbPath: 'data'}, systemLog: {destination: 'file', path: 'log'}, setParameter: {enableTestCommands: '1'}}";
    assert_eq!(
        client.ok("admin", "{getCmdLineOpts: 1}").get("parsed").to_string(),
        parse(parsed).to_string()
    );
    client.ok("admin", "{logRotate: 1}");
    assert_eq!(fs::read_to_string(path.join("log")).unwrap(), "");
    assert_eq!(run(path, &arguments).0, 100, "the parent exits as its child did");

    assert_eq!(run(path, &[&arguments[..], &["--shutdown"]].concat()).0, 0);
    Server::start(Config::in_directory(path.join("data"))).expect("the directory is free at once");
}
