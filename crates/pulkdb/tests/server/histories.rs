//! Concurrent clients see one order of events, whatever is killed meanwhile.

use pulkdb_testkit::{Postgres, ServerProcess, history};

use crate::support::BINARY;

/// The operations before and after each fault.
const STRETCH: usize = 150;

fn three_servers(url: &str) -> ([ServerProcess; 3], [u16; 3]) {
    let servers = [(); 3].map(|()| ServerProcess::start(BINARY, &["--storageUrl", url]).unwrap());
    let ports = servers.each_ref().map(ServerProcess::port);
    (servers, ports)
}

#[test]
fn one_server_on_disk_is_killed() {
    let mut server = ServerProcess::start(BINARY, &[]).unwrap();
    let outcome = history::check(&[server.port()], |run| {
        run.advance(STRETCH * 2)?;
        server.restart()?;
        run.advance(STRETCH * 2)
    });
    assert!(outcome.unwrap() >= STRETCH * 4);
}

#[test]
fn each_of_three_servers_is_killed() {
    let Some(cluster) = Postgres::is_available().then(|| Postgres::shared().unwrap()) else { return };
    let (mut servers, ports) = three_servers(&cluster.new_store());
    let outcome = history::check(&ports, |run| {
        for server in &mut servers {
            run.advance(STRETCH)?;
            server.kill()?;
            run.advance(STRETCH / 3)?;
            server.restart()?;
        }
        run.advance(STRETCH)
    });
    assert!(outcome.unwrap() >= STRETCH * 5);
}

#[test]
fn postgres_fails_over_to_a_synchronous_standby() {
    let Some(mut primary) = Postgres::is_available().then(|| Postgres::start(None).unwrap()) else { return };
    let standby = primary.add_standby().unwrap();
    let (_servers, ports) = three_servers(&Postgres::url(&[&primary, &standby]));
    let outcome = history::check(&ports, |run| {
        run.advance(STRETCH * 2)?;
        primary.crash()?;
        standby.promote()?;
        run.advance(STRETCH * 2)
    });
    assert!(outcome.unwrap() >= STRETCH * 4);
}
