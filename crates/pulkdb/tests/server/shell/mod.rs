//! `pulkdb shell`, with the command lines that Testcontainers, compose files and the `mongo` image give to mongosh.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use pulkdb_testkit::ServerProcess;

use crate::support::BINARY;

const WAIT_FOR_PRIMARY: &str = "try { rs.status(); } catch (e) { rs.initiate(); } while (db.runCommand({isMaster: 1}).ismaster==false) { sleep(100); }";

/// The exit code, the output and the errors.
type Outcome = (i32, String, String);

fn start(flags: &[&str]) -> ServerProcess {
    ServerProcess::start(BINARY, &[&["--storageEngine", "inMemory"], flags].concat()).unwrap()
}

fn run(command: &mut Command, input: &str) -> Outcome {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, errors)
}

fn offline(arguments: &[&str]) -> Outcome {
    run(Command::new(BINARY).args(["shell", "--nodb"]).args(arguments).env("DRINK", "thé"), "")
}

fn piped(server: &ServerProcess, arguments: &[&str], input: &str) -> Outcome {
    run(Command::new(BINARY).args(["shell", "--port", &server.port().to_string()]).args(arguments), input)
}

fn shell(server: &ServerProcess, arguments: &[&str]) -> Outcome {
    piped(server, arguments, "")
}

fn printed(text: &str) -> Outcome {
    (0, text.into(), String::new())
}

fn failed(message: &str) -> Outcome {
    (1, String::new(), format!("{message}\n"))
}

fn write(directory: &Path, name: &str, contents: impl AsRef<[u8]>) -> String {
    let path = directory.join(name);
    fs::write(&path, contents).unwrap();
    path.to_str().unwrap().into()
}

#[test]
fn everyday_methods_print_what_mongosh_prints() {
    let server = ServerProcess::start_replica_set(BINARY, &["--storageEngine", "inMemory"]).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/shell/everyday.js");
    assert_eq!(shell(&server, &[script]), printed(include_str!("everyday.out")));
}

/// mongosh prints the same after a warning, which keeps this out of `everyday.js`.
#[test]
fn a_decimal_made_from_a_number_has_only_its_digits() {
    assert_eq!(offline(&["--eval", "NumberDecimal(0.1)"]), printed("Decimal128('0.1')\n"));
}

#[test]
fn health_checks_pass_until_the_server_stops() {
    let mut server = start(&[]);
    for check in ["db.runCommand({ ping: 1 })", "db.adminCommand(\"ping\")", "db.serverStatus()"] {
        let (code, out, _) = shell(&server, &["--eval", check]);
        assert!(code == 0 && out.contains("ok: 1"), "{check}: {out}");
    }
    let address = format!("localhost:{}/test", server.port());
    assert_eq!(piped(&server, &[&address, "--quiet"], "db.runCommand(\"ping\").ok\n"), printed("1\n"));
    server.stop().unwrap();
    let refused = format!("MongoNetworkError: connect ECONNREFUSED 127.0.0.1:{}", server.port());
    assert_eq!(shell(&server, &["--eval", "1"]), failed(&refused));
}

#[test]
fn each_harness_initiates_a_replica_set() {
    let directory = tempfile::tempdir().unwrap();
    let config =
        |host| format!("rs.initiate({{ _id: 'rs0', members: [ {{ _id: 0, host: '{host}:27017' }} ] }})");
    let dotnet = write(
        directory.path(),
        "init.js",
        format!("var r = {}; quit(r.ok===1 ? 0 : 1);", config("127.0.0.1")),
    );
    let compose = format!("try {{ rs.status() }} catch (err) {{ {} }}\n", config("host.docker.internal"));
    let java_wait = "var attempt = 0; while(db.runCommand( { isMaster: 1 } ).ismaster==false) \
        { if (attempt > 60) {quit(1);} print('waiting ' + attempt); sleep(100);  attempt++; }";
    for (arguments, input) in [
        (&["mongo", "--eval", "rs.initiate();"][..], ""),
        (&["admin", "--quiet", "--eval", WAIT_FOR_PRIMARY], ""),
        (&["--quiet", "--eval", &config("172.17.0.2")], ""),
        (&["--quiet", "--eval", &format!("load('{dotnet}')")], ""),
        (&["--quiet"], &compose),
    ] {
        let server = start(&["--replSet", "rs0"]);
        assert_eq!(shell(&server, &["--eval", "rs.status().ok"]).0, 1);
        let (code, _, errors) = piped(&server, arguments, input);
        assert_eq!((code, errors.as_str()), (0, ""), "{arguments:?}");
        assert_eq!(shell(&server, &["--eval", java_wait]), printed(""));
        assert_eq!(
            shell(
                &server,
                &["--eval", "[rs.status().ok, rs.status().myState, db.hello().isWritablePrimary]"]
            ),
            printed("[ 1, 1, true ]\n")
        );
        assert_eq!(
            shell(&server, &["--eval", "rs.initiate()"]),
            failed("MongoServerError: already initialized")
        );
    }
}

#[test]
fn credentials_come_from_flags_a_uri_or_the_script() {
    let server = start(&["--auth"]);
    let create = "db.createUser({\n  user: 'r=t',\n  pwd: '-p@ß word',\n  roles: [ { role: 'root', db: 'admin' } ]\n}).ok\n";
    assert_eq!(piped(&server, &["--host", "127.0.0.1", "--quiet", "admin"], create), printed("1\n"));
    let uri = format!("mongodb://r%3Dt:-p%40%C3%9F%20word@127.0.0.1:{}/app?authSource=admin", server.port());
    for login in [
        &["-u", "r=t", "-p", "-p@ß word"][..],
        &["--username", "r=t", "--password", "-p@ß word", "--authenticationMechanism", "SCRAM-SHA-1"],
        &["app", "-u", "r=t", "-p", "-p@ß word", "--authenticationDatabase", "admin"],
        &[&uri],
        &["--eval", "db.getSiblingDB('admin').auth('r=t', '-p@ß word')"],
    ] {
        assert_eq!(
            shell(&server, &[login, &["--eval", "db.c.findOne()"]].concat()),
            printed("null\n"),
            "{login:?}"
        );
    }
    assert_eq!(
        shell(&server, &["-u", "r=t", "-p", "guess", "--eval", "1"]),
        failed("MongoServerError: Authentication failed.")
    );
    assert_eq!(shell(&server, &["--eval", "db.c.findOne()"]).0, 1);
}

#[test]
fn input_runs_statement_by_statement_and_outlives_errors() {
    let input = "use app\r\ndb.c.insertMany([\n  {_id: 1},\n]).acknowledged\n1 2\nbrew()\nshow collections\n`a\nb`\nawait db.c.find()\nexit\n5";
    let (code, out, errors) = piped(&start(&[]), &[], input);
    assert_eq!((code, out.as_str()), (0, "switched to db app\ntrue\nc\na\nb\n[ { _id: 1 } ]\n"));
    assert!(
        errors.starts_with("Uncaught SyntaxError")
            && errors.ends_with("ReferenceError: brew is not defined\n"),
        "{errors}"
    );
}

#[test]
fn exit_codes_follow_the_script() {
    assert_eq!(offline(&["--eval", "var a = process.env.DRINK", "--eval", "a"]), printed("thé\n"));
    assert_eq!(
        offline(&["--eval", "try { quit(7) } finally { print('late') }"]),
        (7, String::new(), String::new())
    );
    assert_eq!(offline(&["--eval", "throw new Error('stale')"]), failed("Error: stale"));
    assert_eq!(
        offline(&["--eval", "(async () => { await 1; throw new Error('stale') })()"]),
        failed("Error: stale")
    );
    assert_eq!(
        offline(&["--eval", "(async () => { throw new Error('stale') })(); undefined"]),
        failed("Error: stale")
    );
    assert_eq!(offline(&["--json=relaxed", "--eval", "[1]"]), printed("[\n  1\n]\n"));
    assert_eq!(offline(&["--brew"]).0, 2);
}

#[test]
fn files_share_globals_and_errors_name_their_place() {
    let directory = tempfile::tempdir().unwrap();
    write(directory.path(), "prices.js", "\u{feff}const tea = 2;\r\n");
    let main = write(
        directory.path(),
        "main.js",
        "#!/usr/bin/env mongosh\nload(__dirname + '/prices.js');\nprint(tea);\nbrew();",
    );
    let (code, out, errors) = offline(&[&main]);
    assert_eq!((code, out.as_str()), (1, "2\n"));
    assert!(errors.contains(&format!("brew is not defined\n    at {main}:4:")), "{errors}");
    let latin1 = write(directory.path(), "latin1.js", b"print('th\xe9')");
    assert_eq!(
        offline(&["--file", &latin1]),
        failed(&format!("Error: cannot read {latin1}: stream did not contain valid UTF-8"))
    );
}

#[cfg(unix)]
#[test]
fn a_link_named_mongosh_or_mongo_is_the_shell() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["mongosh", "mongo"] {
        let link = directory.path().join(name);
        std::os::unix::fs::symlink(BINARY, &link).unwrap();
        assert_eq!(run(Command::new(link).args(["--nodb", "--eval", "6 * 7"]), ""), printed("42\n"));
    }
}
