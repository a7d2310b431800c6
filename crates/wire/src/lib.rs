//! Framing of the MongoDB wire protocol. It does no I/O and knows no commands.
//!
//! Reading takes three steps, because faults differ in what they cost. [`frame_length`] and
//! [`Packet::open`] fail when the stream can no longer be trusted, and the connection ends.
//! [`Packet::parse`] fails when only the contents are wrong, and the peer gets an error reply.
//! Writing is [`Envelope::frame`].

mod compression;
mod incoming;
mod outgoing;
pub mod scram;

pub use compression::Compressor;
pub use incoming::{Incoming, Legacy, Message, Packet, Sequence, frame_length};
pub use outgoing::{Envelope, Format, Frame};

pub const MAX_MESSAGE_SIZE: usize = 48_000_000;

const HEADER_SIZE: usize = 16;

const OP_REPLY: i32 = 1;
const OP_QUERY: i32 = 2004;
const OP_GET_MORE: i32 = 2005;
const OP_KILL_CURSORS: i32 = 2007;
const OP_COMPRESSED: i32 = 2012;
const OP_MSG: i32 = 2013;

// The flags of OP_MSG.
const CHECKSUM_PRESENT: u32 = 1;
const MORE_TO_COME: u32 = 1 << 1;
const EXHAUST_ALLOWED: u32 = 1 << 16;
/// A receiver has to understand each of these that is set.
const REQUIRED_FLAGS: u32 = 0xffff;

// The kinds of section in OP_MSG.
const BODY: u8 = 0;
const DOCUMENT_SEQUENCE: u8 = 1;
