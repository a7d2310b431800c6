//! Cuts a byte stream into frames, with one read and one write for a small request.
//!
//! Reads land on the stack and are copied into a buffer of their own size. So an idle connection holds
//! no buffer, and a document kept from a request keeps only that request alive.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use pulkdb_wire::{Frame, frame_length};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::intake::Seat;

const READ_SIZE: usize = 16 << 10;
/// Memory is set aside for all of a message only once this much of it has arrived.
const FIRST_RESERVATION: usize = 1 << 20;
/// A client that moves no byte for this long, in the middle of a message, is dropped.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket for S {}

pub struct Stream<S> {
    socket: S,
    /// Bytes that have arrived and are not part of a frame yet.
    pending: BytesMut,
    pub seat: Seat,
}

impl<S: Socket> Stream<S> {
    pub fn new(socket: S, seat: Seat) -> Self {
        Self { socket, pending: BytesMut::new(), seat }
    }

    /// The next frame, of at most `limit()` bytes. A closed connection is `UnexpectedEof`.
    pub async fn read(&mut self, limit: impl Fn() -> usize) -> io::Result<Bytes> {
        self.seat.leave();
        let prefix = loop {
            match self.pending.first_chunk() {
                Some(prefix) => break *prefix,
                None => self.fill().await?,
            }
        };
        let length = frame_length(prefix, limit()).map_err(io::Error::other)?;
        while self.pending.len() < length {
            let missing = length - self.pending.len();
            if self.pending.len() == self.pending.capacity() {
                let room = if self.pending.len() < FIRST_RESERVATION {
                    length.min(FIRST_RESERVATION)
                } else {
                    length
                };
                self.seat.admit(room).await;
                let mut larger = BytesMut::with_capacity(room);
                larger.put_slice(&self.pending);
                self.pending = larger;
            }
            progress(self.socket.read_buf(&mut (&mut self.pending).limit(missing))).await?;
        }
        let frame = match self.pending.len() == length {
            true => std::mem::take(&mut self.pending),
            false => self.pending.split_to(length),
        };
        Ok(frame.freeze())
    }

    /// Keeps this thread awake until bytes arrive, or at most until `end`. Other tasks run meanwhile.
    pub async fn watch(&mut self, end: Instant) -> io::Result<()> {
        while self.pending.is_empty() && Instant::now() < end {
            tokio::select! {
                biased;
                filled = self.fill() => filled?,
                () = tokio::task::yield_now() => {}
            }
        }
        Ok(())
    }

    /// Finishes if the client leaves. One that has sent its next request is taken to be there.
    pub async fn closed(&mut self) {
        if !self.pending.is_empty() || self.fill().await.is_ok() {
            std::future::pending().await
        }
    }

    fn fill(&mut self) -> impl Future<Output = io::Result<()>> {
        poll_fn(|task| {
            let mut space = [MaybeUninit::uninit(); READ_SIZE];
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.socket).poll_read(task, &mut buffer))?;
            self.pending.extend_from_slice(buffer.filled());
            Poll::Ready(if buffer.filled().is_empty() {
                Err(ErrorKind::UnexpectedEof.into())
            } else {
                Ok(())
            })
        })
    }

    pub async fn write(&mut self, frame: &Frame) -> io::Result<()> {
        let mut pieces = frame.pieces();
        self.seat.note_reply(pieces.remaining());
        if let Some(whole) = frame.contiguous() {
            // Nearly always this takes all of it at once, and no timer is needed.
            let attempt =
                poll_fn(|task| Poll::Ready(Pin::new(&mut self.socket).poll_write(task, whole))).await;
            if let Poll::Ready(written) = attempt {
                pieces.advance(written?);
            }
        }
        while pieces.has_remaining() {
            progress(self.socket.write_buf(&mut pieces)).await?;
        }
        self.socket.flush().await
    }
}

/// Waits for a read or write that has to move at least one byte.
async fn progress(transfer: impl Future<Output = io::Result<usize>>) -> io::Result<()> {
    match tokio::time::timeout(STALL_TIMEOUT, transfer).await?? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use pulkdb_value::{Pool, doc};
    use pulkdb_wire::Envelope;

    use super::*;
    use crate::net::Intake;

    #[tokio::test(start_paused = true)]
    async fn a_client_may_idle_between_messages_but_not_stall_within_one() {
        let (mut client, socket) = tokio::io::duplex(64);
        let mut stream = Stream::new(socket, Intake::new(&Pool::new(0), 0).seat());
        let day = Duration::from_hours(24);
        assert!(tokio::time::timeout(day, stream.read(|| 1000)).await.is_err());

        client.write_all(&100_i32.to_le_bytes()).await.unwrap();
        let read = tokio::time::timeout(day, stream.read(|| 1000)).await.unwrap();
        let unread = Envelope::default().frame(&doc! { "text": "x".repeat(100) }, &doc! {});
        let written = tokio::time::timeout(day, stream.write(&unread)).await.unwrap();
        assert_eq!([read.unwrap_err().kind(), written.unwrap_err().kind()], [ErrorKind::TimedOut; 2]);
    }
}
