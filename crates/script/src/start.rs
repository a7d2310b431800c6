//! How a process becomes a worker.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::thread;

use rustix::event::{PollFd, PollFlags};

use crate::channel::{Channel, Side};
use crate::link::{Link, exit};
use crate::protocol::WORKER_VARIABLE;
use crate::session::serve;

/// The server can be a library in any program, a test for one, so a worker cannot count on `main`.
// SAFETY: the loader calls each function in this section before `main`, and this one needs nothing else set up.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = take_over;

extern "C" fn take_over() {
    if std::env::var_os(WORKER_VARIABLE).is_some() {
        if let Ok(link) = connect().map(Rc::new) {
            while serve(&link).is_ok() {
                link.reset();
            }
        }
        exit()
    }
}

/// The socket is standard input, and the shared memory standard output.
fn connect() -> io::Result<Link> {
    let bell = io::stdin().as_fd().try_clone_to_owned()?;
    let memory = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // A script must not outlive a server that is killed.
    thread::Builder::new().spawn(|| {
        _ = rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut [PollFd::new(&io::stdin(), PollFlags::HUP)], None)
        });
        exit()
    })?;
    Ok(Link::new(Channel::new(Side::Worker, &memory, bell.into())?))
}
