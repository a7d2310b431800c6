//! Messages between the server and one worker, which take turns.
//!
//! A function is called once for each document, and waking a process costs ten times as much as a simple call. So
//! messages go through shared memory, and a side polls for its turn before it sleeps. A socket wakes the sleeper, and
//! tells each side when the other has ended.

use std::cell::UnsafeCell;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use pulkdb_value::{Code, Error, Result, error};

/// A longer body crosses in pieces.
const PIECE: usize = 128 << 10;
/// Long enough for the other side to wake up and answer.
const POLLING: Duration = Duration::from_micros(100);
/// Polling is in vain when calls are slow, or no core is free for the other side. It is then tried only this rarely.
const MOST_SKIPS: u32 = 1023;

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Worker,
    Server,
}

/// What `kind` and `number` mean is up to [`crate::protocol`].
#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub kind: u8,
    pub number: u32,
}

/// Any bytes are a valid one, and zeros give the worker the first turn.
#[repr(C)]
struct Mailbox {
    turn: AtomicU8,
    is_asleep: [AtomicU8; 2],
    kind: AtomicU8,
    number: AtomicU32,
    /// The bytes of the body from this piece on.
    left: AtomicU32,
    piece: UnsafeCell<[u8; PIECE]>,
}

pub(crate) struct Channel {
    side: Side,
    memory: MmapRaw,
    bell: UnixStream,
    /// How many waits go without polling after the next one that polls in vain, and how many are yet to.
    penalty: u32,
    skips: u32,
}

/// The memory for one channel.
pub(crate) fn new_memory() -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let file = File::from(rustix::fs::memfd_create("pulkdb", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let file = tempfile::tempfile()?;
    file.set_len(size_of::<Mailbox>() as u64)?;
    Ok(file)
}

impl Channel {
    pub fn new(side: Side, memory: &File, bell: UnixStream) -> io::Result<Self> {
        let memory = memmap2::MmapOptions::new().len(size_of::<Mailbox>()).map_raw(memory)?;
        Ok(Self { side, memory, bell, penalty: 0, skips: 0 })
    }

    /// Gives the turn away. `check` is called before each sleep, and so at each timeout of the socket.
    pub fn send(
        &mut self,
        head: Head,
        mut body: &[u8],
        check: &mut impl FnMut() -> Result<()>,
    ) -> Result<()> {
        loop {
            let (mailbox, (piece, rest)) = (self.mailbox(), body.split_at(body.len().min(PIECE)));
            // SAFETY: it fits, and the other side leaves the mailbox alone until its turn.
            unsafe { mailbox.piece.get().cast::<u8>().copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
            mailbox.kind.store(head.kind, Relaxed);
            mailbox.number.store(head.number, Relaxed);
            mailbox.left.store(body.len() as u32, Relaxed);
            self.pass()?;
            if rest.is_empty() {
                return Ok(());
            }
            self.await_turn(check)?;
            body = rest;
        }
    }

    /// Waits for the turn, and the message that comes with it.
    pub fn receive(&mut self, check: &mut impl FnMut() -> Result<()>) -> Result<(Head, Vec<u8>)> {
        let mut body = Vec::<u8>::new();
        loop {
            self.await_turn(check)?;
            let mailbox = self.mailbox();
            let left = mailbox.left.load(Relaxed) as usize;
            let length = left.min(PIECE);
            body.reserve_exact(left);
            // SAFETY: there is room on both sides. A broken worker could change the bytes meanwhile, so they are
            // looked at only in the copy.
            unsafe {
                body.as_mut_ptr()
                    .add(body.len())
                    .copy_from_nonoverlapping(mailbox.piece.get().cast(), length);
                body.set_len(body.len() + length);
            }
            if left == length {
                return Ok((
                    Head { kind: mailbox.kind.load(Relaxed), number: mailbox.number.load(Relaxed) },
                    body,
                ));
            }
            self.pass()?;
        }
    }

    fn mailbox(&self) -> &Mailbox {
        // SAFETY: the mapping is a mailbox long and starts at a page, and all fields allow for changes from outside.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    fn is_my_turn(&self) -> bool {
        self.mailbox().turn.load(SeqCst) == self.side as u8
    }

    fn pass(&self) -> Result<()> {
        let other = 1 - self.side as u8;
        self.mailbox().turn.store(other, SeqCst);
        if self.mailbox().is_asleep[usize::from(other)].load(SeqCst) != 0 {
            (&self.bell).write_all(&[0]).map_err(|_| broken())?;
        }
        Ok(())
    }

    fn await_turn(&mut self, check: &mut impl FnMut() -> Result<()>) -> Result<()> {
        self.poll();
        while !self.is_my_turn() {
            check()?;
            self.sleep()?;
        }
        Ok(())
    }

    fn poll(&mut self) {
        if self.skips > 0 {
            self.skips -= 1;
            return;
        }
        let start = Instant::now();
        while !self.is_my_turn() {
            if start.elapsed() > POLLING {
                (self.skips, self.penalty) = (self.penalty, MOST_SKIPS.min(2 * self.penalty + 1));
                return;
            }
            std::hint::spin_loop();
        }
        self.penalty /= 2;
    }

    /// It may return early, for a ring that came too late for the last sleep.
    fn sleep(&self) -> Result<()> {
        let is_asleep = &self.mailbox().is_asleep[self.side as usize];
        is_asleep.store(1, SeqCst);
        let rings = if self.is_my_turn() { Ok(1) } else { (&self.bell).read(&mut [0; 16]) };
        is_asleep.store(0, Relaxed);
        match rings.map_err(|fault| fault.kind()) {
            Ok(1..) | Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(()),
            _ => Err(broken()),
        }
    }
}

/// For when the other side has ended, or talks nonsense.
pub(crate) fn broken() -> Error {
    error!(Code::JSInterpreterFailure, "The process that ran this JavaScript has failed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_cross_whole_and_an_end_is_noticed() {
        let (memory, (near, far)) = (new_memory().unwrap(), UnixStream::pair().unwrap());
        let mut first = Channel::new(Side::Worker, &memory, near).unwrap();
        let mut second = Channel::new(Side::Server, &memory, far).unwrap();
        let lengths = [0, 1, PIECE - 1, PIECE, PIECE + 1, 2 * PIECE, 5 * PIECE + 7, 3];
        std::thread::spawn(move || {
            for length in lengths {
                let (head, body) = second.receive(&mut || Ok(())).unwrap();
                std::thread::sleep(POLLING * (length % 2 * 3) as u32);
                second.send(Head { number: head.number + 1, ..head }, &body, &mut || Ok(())).unwrap();
            }
        });
        for length in lengths {
            let body = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
            first.send(Head { kind: 7, number: length as u32 }, &body, &mut || Ok(())).unwrap();
            let (head, echo) = first.receive(&mut || Ok(())).unwrap();
            assert!(head.kind == 7 && head.number == length as u32 + 1 && echo == body, "{length}");
        }
        first.pass().ok();
        assert!(first.receive(&mut || Ok(())).is_err());
    }
}
