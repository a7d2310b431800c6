//! A worker's line to the server, and the memory that the server has granted it.

use std::cell::{Cell, RefCell};

use crate::channel::{Channel, Head};
use crate::protocol::{FIRST_GRANT, reply};

/// Without a server there is nothing left to do, so any failure ends the process.
pub(crate) struct Link {
    channel: RefCell<Channel>,
    held: Cell<usize>,
    granted: Cell<usize>,
}

impl Link {
    pub fn new(channel: Channel) -> Self {
        Self { channel: channel.into(), held: 0.into(), granted: FIRST_GRANT.into() }
    }

    pub fn send(&self, head: Head, body: &[u8]) {
        self.channel.borrow_mut().send(head, body, &mut || Ok(())).unwrap_or_else(|_| exit())
    }

    pub fn receive(&self) -> (Head, Vec<u8>) {
        self.channel.borrow_mut().receive(&mut || Ok(())).unwrap_or_else(|_| exit())
    }

    /// Returns only if the server lets the worker go on.
    pub fn ask(&self, kind: u8, number: u32) {
        self.send(Head { kind, number }, &[]);
        self.receive();
    }

    /// Returns only if there is room.
    #[inline]
    pub fn take(&self, bytes: usize) {
        self.held.update(|held| held + bytes);
        self.expect(0);
    }

    /// Returns only if there is room for a result of this size, and for its copies on the way to the server.
    #[inline]
    pub fn expect(&self, result: usize) {
        let wanted = self.held.get() + 3 * result;
        if wanted > self.granted.get() {
            self.grow(wanted);
        }
    }

    #[inline]
    pub fn give_back(&self, bytes: usize) {
        self.held.update(|held| held - bytes);
    }

    /// The server forgets its grant with each engine.
    pub fn reset(&self) {
        self.granted.set(FIRST_GRANT);
    }

    #[cold]
    fn grow(&self, wanted: usize) {
        self.granted.set(wanted.next_multiple_of(FIRST_GRANT));
        self.ask(reply::GROW, self.granted.get() as u32);
    }

    #[cold]
    pub fn give_up(&self) -> ! {
        self.ask(reply::EXHAUSTED, 0);
        exit()
    }
}

/// Skips the exit handlers of the program that the worker was started from.
pub(crate) fn exit() -> ! {
    // SAFETY: takes only a number.
    unsafe { libc::_exit(0) }
}
