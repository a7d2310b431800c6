//! The processes that run JavaScript come and go without harm to the server, and never outlive their work.

use std::{fs, thread};

use pulkdb_testkit::{Client, Request, ServerProcess, batch_of, children};
use pulkdb_value::{Code, Document, doc};

use crate::support::{BINARY, Commands, code_of, eventually};

const DB: &str = "test";
/// QuickJS never looks up from this one.
const ENDLESS: &str = "[].reverse.call({ length: 2 ** 53 - 1 })";

fn start(binary: &str, flags: &[&str]) -> (ServerProcess, Client) {
    let server = ServerProcess::start(binary, flags).unwrap();
    let mut client = server.connect().unwrap();
    client.ok(DB, "{insert: 'c', documents: [{_id: 1}]}");
    (server, client)
}

fn find(source: &str) -> Document {
    doc! { "find": "c", "filter": doc! { "$where": source } }
}

#[track_caller]
fn assert_runs_scripts(client: &mut Client) {
    assert_eq!(batch_of(&client.run(DB, &find("this._id == 1")).unwrap()).len(), 1);
}

/// The first word after `name` in a process's status.
fn status(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.split_whitespace().skip_while(|word| *word != name).nth(1).map(String::from)
}

fn has_ended(pid: u32) -> bool {
    status(pid, "State:").is_none_or(|state| state == "Z")
}

fn kill(pid: u32) {
    // SAFETY: takes only numbers, and the process is a child of this test's server.
    assert_eq!(unsafe { libc::kill(pid as i32, libc::SIGKILL) }, 0);
    eventually("the worker to end", || has_ended(pid));
}

/// Starts an endless script on a server that has no worker yet.
fn busy_worker(server: &ServerProcess, client: &mut Client) -> u32 {
    client.send(&Request::new(DB, &find(&format!("kept = new Uint8Array(5e7).fill(1); {ENDLESS}")))).unwrap();
    let mut worker = None;
    eventually("the script to start", || {
        worker = children(server.pid()).into_iter().find(|pid| megabytes(*pid, "RssAnon:") > 40);
        worker.is_some()
    });
    worker.unwrap()
}

fn megabytes(pid: u32, name: &str) -> u64 {
    status(pid, name).map_or(0, |kilobytes| kilobytes.parse::<u64>().unwrap() >> 10)
}

#[test]
fn a_worker_that_dies_costs_only_the_command_that_it_was_running() {
    let (server, mut client) = start(BINARY, &[]);
    kill(busy_worker(&server, &mut client));
    assert_eq!(Code(code_of(&client.receive().unwrap())), Code::JSInterpreterFailure);
    assert_runs_scripts(&mut client);
    let [idle] = children(server.pid())[..] else { panic!("one worker should wait for the next command") };
    assert_runs_scripts(&mut client);
    assert_eq!(children(server.pid()), [idle]);
    kill(idle);
    assert_runs_scripts(&mut client);
}

#[test]
fn a_stopped_script_leaves_no_process() {
    let (server, mut client) = start(BINARY, &[]);
    let worker = busy_worker(&server, &mut client);
    drop(client);
    eventually("the script of a client that has left to end", || has_ended(worker));
    let reply = server.connect().unwrap().reply(DB, &find(ENDLESS).with("maxTimeMS", 200)).unwrap();
    assert_eq!(Code(code_of(&reply)), Code::MaxTimeMSExpired);
    assert!(children(server.pid()).is_empty());
}

#[test]
fn workers_end_with_their_server() {
    for is_killed in [true, false] {
        let (mut server, mut client) = start(BINARY, &[]);
        busy_worker(&server, &mut client);
        assert_runs_scripts(&mut server.connect().unwrap());
        let workers = children(server.pid());
        assert_eq!(workers.len(), 2);
        if is_killed { server.kill() } else { server.stop() }.unwrap();
        eventually("the workers to end", || workers.iter().copied().all(has_ended));
    }
}

#[test]
fn scripts_run_after_the_program_has_been_removed() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let link = directory.path().join("pulkdb");
    fs::hard_link(BINARY, &link).unwrap();
    let (_server, mut client) = start(link.to_str().unwrap(), &[]);
    fs::remove_file(link).unwrap();
    assert_runs_scripts(&mut client);
}

#[test]
fn a_server_and_its_workers_keep_to_one_budget() {
    let (server, mut client) = start(BINARY, &["--memoryBudgetMB", "256"]);
    for source in [
        "for (var all = []; ; ) all.push(new Uint8Array(1e6).fill(1))",
        "Function('_=>_;'.repeat(2e6))",
        "Object.bsonsize({ a: [Array(60).fill('x'.repeat(1e6))] })",
    ] {
        let mut most = 0;
        let reply = thread::scope(|scope| {
            let asking = scope.spawn(|| client.reply(DB, &find(source)).unwrap());
            while !asking.is_finished() {
                let workers = children(server.pid()).into_iter().map(|pid| megabytes(pid, "RssAnon:"));
                most = most.max(workers.sum::<u64>() + megabytes(server.pid(), "VmRSS:"));
            }
            asking.join().unwrap()
        });
        assert_eq!(Code(code_of(&reply)), Code::ExceededMemoryLimit, "{source}: {reply}");
        assert!(most < 256, "{source}: {most} MB");
    }
    assert_runs_scripts(&mut client);
}
