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

    /// Sends a reply, and waits for the next request.
    pub fn exchange(&self, head: Head, body: impl AsRef<[u8]>) -> (Head, Vec<u8>) {
        let mut channel = self.channel.borrow_mut();
        let sent = channel.send(head, body.as_ref(), &mut || Ok(()));
        drop(body);
        sent.and_then(|()| channel.receive(&mut || Ok(()))).unwrap_or_else(|_| exit())
    }

    /// Returns only if there is room.
    #[inline]
    pub fn take(&self, bytes: usize) {
        self.held.update(|held| held + bytes);
        if self.held.get() > self.granted.get() {
            self.grow();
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
    fn grow(&self) {
        self.granted.set(self.held.get().next_multiple_of(FIRST_GRANT));
        self.exchange(Head { kind: reply::GROW, number: self.granted.get() as u32 }, []);
    }

    #[cold]
    pub fn give_up(&self) -> ! {
        self.exchange(Head { kind: reply::EXHAUSTED, number: 0 }, []);
        exit()
    }
}

/// Skips the exit handlers of the program that the worker was started from.
pub(crate) fn exit() -> ! {
    // SAFETY: takes only a number.
    unsafe { libc::_exit(0) }
}
