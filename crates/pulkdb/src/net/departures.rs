//! Stops reads whose client has gone. A thread that is running a command does not see its socket close.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use pulkdb_value::Document;

use crate::state::State;

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn watch(state: Arc<State>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        for client in state.clients.all() {
            // While an operation runs, its connection is open and the descriptor is still that socket's.
            client.kill_if(|running| only_reads(&running.body) && has_hung_up(client.socket));
        }
    }
}

/// A write goes on, since a client may send one and leave.
fn only_reads(body: &Document) -> bool {
    match body.names().next() {
        Some("find" | "count" | "distinct" | "explain" | "getMore" | "validate" | "dbHash") => true,
        Some("aggregate") => {
            let last =
                body.get_ref("pipeline").as_array().and_then(|stages| stages.iter().last()?.as_document());
            last.is_none_or(|stage| stage.iter().all(|(name, _)| !matches!(name, "$out" | "$merge")))
        }
        _ => false,
    }
}

fn has_hung_up(socket: RawFd) -> bool {
    #[cfg(target_os = "linux")]
    const HUNG_UP: libc::c_short = libc::POLLRDHUP;
    #[cfg(not(target_os = "linux"))]
    const HUNG_UP: libc::c_short = libc::POLLHUP;

    let mut request = libc::pollfd { fd: socket, events: HUNG_UP, revents: 0 };
    // SAFETY: the pointer is to one live `pollfd`, and the call does not wait.
    unsafe { libc::poll(&mut request, 1, 0) > 0 }
}
