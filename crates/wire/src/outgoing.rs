//! Writes messages. A large document goes from its own buffer to the socket, uncopied.

use bytes::{Buf, BufMut, Bytes};
use pulkdb_value::Document;

use crate::{
    BODY, CHECKSUM_PRESENT, Compressor, EXHAUST_ALLOWED, HEADER_SIZE, MORE_TO_COME, OP_COMPRESSED, OP_MSG,
    OP_REPLY,
};

/// Up to this size, a copy is cheaper than a vectored write.
const COPY_LIMIT: usize = 8 << 10;

/// Everything about a message but its document.
#[derive(Clone, Copy, Debug, Default)]
pub struct Envelope {
    pub request_id: i32,
    pub response_to: i32,
    pub format: Format,
    pub compressor: Option<Compressor>,
}

#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// OP_MSG.
    Message { checksum: bool, more_to_come: bool, exhaust_allowed: bool },
    /// OP_REPLY, the answer to the legacy opcodes.
    Reply { cursor_id: i64, cursor_not_found: bool, query_failure: bool },
}

impl Default for Format {
    fn default() -> Self {
        Self::Message { checksum: false, more_to_come: false, exhaust_allowed: false }
    }
}

/// The bytes of one message, in up to three pieces.
pub struct Frame {
    head: Vec<u8>,
    shared: Bytes,
    tail: Vec<u8>,
}

impl Envelope {
    /// Frames one document that has the fields of `document` and then those of `trailer`.
    pub fn frame(&self, document: &Document, trailer: &Document) -> Frame {
        let (own, added) = (document.as_bytes(), &trailer.as_bytes()[4..]);
        let fields = 4..own.len() - 1;
        let copied = fields.len() <= COPY_LIMIT || self.compressor.is_some();
        let mut frame = self.begin(1, if copied { own.len() + added.len() } else { 4 });
        frame.head.put_u32_le((fields.end + added.len()) as u32);
        if copied {
            frame.head.put_slice(&own[fields]);
            frame.head.put_slice(added);
        } else {
            frame.shared = document.clone().into_bytes().slice(fields);
            frame.tail.put_slice(added);
        }
        self.finish(frame)
    }

    /// Frames a batch of a cursor, which only [`Format::Reply`] can carry.
    pub fn frame_batch(&self, documents: &[Document]) -> Frame {
        let mut frame = self.begin(documents.len(), documents.iter().map(Document::size).sum());
        documents.iter().for_each(|document| frame.head.put_slice(document.as_bytes()));
        self.finish(frame)
    }

    fn opcode(&self) -> i32 {
        match self.format {
            Format::Message { .. } => OP_MSG,
            Format::Reply { .. } => OP_REPLY,
        }
    }

    /// The header, with its length left open, and what comes before the documents.
    fn begin(&self, count: usize, room: usize) -> Frame {
        let mut head = Vec::with_capacity(HEADER_SIZE + 20 + room);
        for field in [0, self.request_id, self.response_to, self.opcode()] {
            head.put_i32_le(field);
        }
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        match self.format {
            Format::Message { checksum, more_to_come, exhaust_allowed } => {
                head.put_u32_le(
                    flag(checksum, CHECKSUM_PRESENT)
                        | flag(more_to_come, MORE_TO_COME)
                        | flag(exhaust_allowed, EXHAUST_ALLOWED),
                );
                head.put_u8(BODY);
            }
            Format::Reply { cursor_id, cursor_not_found, query_failure } => {
                const AWAIT_CAPABLE: u32 = 8;
                head.put_u32_le(flag(cursor_not_found, 1) | flag(query_failure, 2) | AWAIT_CAPABLE);
                head.put_i64_le(cursor_id);
                head.put_u32_le(0);
                head.put_u32_le(count as u32);
            }
        }
        Frame { head, shared: Bytes::new(), tail: Vec::new() }
    }

    fn finish(&self, mut frame: Frame) -> Frame {
        let checksum = matches!(self.format, Format::Message { checksum: true, .. });
        frame.set_length(if checksum { 4 } else { 0 });
        if checksum {
            let sum =
                [&frame.head[..], &frame.shared, &frame.tail].into_iter().fold(0, crc32c::crc32c_append);
            if frame.shared.is_empty() { &mut frame.head } else { &mut frame.tail }.put_u32_le(sum);
        }
        let Some(compressor) = self.compressor else { return frame };
        // Compression is a favour: any peer also takes the plain message.
        let Ok(compressed) = compressor.compress(&frame.head[HEADER_SIZE..]) else { return frame };
        let size = frame.head.len() - HEADER_SIZE;
        frame.head.truncate(HEADER_SIZE - 4);
        for field in [OP_COMPRESSED, self.opcode(), size as i32] {
            frame.head.put_i32_le(field);
        }
        frame.head.put_u8(compressor as u8);
        frame.shared = compressed.into();
        frame.set_length(0);
        frame
    }
}

impl Frame {
    fn set_length(&mut self, still_to_come: usize) {
        let length = self.head.len() + self.shared.len() + self.tail.len() + still_to_come;
        self.head[..4].copy_from_slice(&(length as u32).to_le_bytes());
    }

    /// The message, if it is in one piece.
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.shared.is_empty().then_some(&self.head)
    }

    pub fn pieces(&self) -> impl Buf + '_ {
        self.head.as_slice().chain(&self.shared[..]).chain(self.tail.as_slice())
    }

    pub fn to_vec(&self) -> Vec<u8> {
        [&self.head[..], &self.shared, &self.tail].concat()
    }
}
