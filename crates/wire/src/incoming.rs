//! Reads messages. Every document is validated here, once, and stays a slice of the bytes that arrived.

use bytes::{Buf, Bytes};
use pulkdb_value::{Code, Document, Error, Result, bail, error};

use crate::{
    BODY, CHECKSUM_PRESENT, Compressor, DOCUMENT_SEQUENCE, EXHAUST_ALLOWED, HEADER_SIZE, MORE_TO_COME,
    OP_COMPRESSED, OP_GET_MORE, OP_KILL_CURSORS, OP_MSG, OP_QUERY, REQUIRED_FLAGS,
};

/// No command takes more: `bulkWrite` has `ops` and `nsInfo`.
const MAX_SEQUENCES: usize = 2;

/// The length of the message that starts with `prefix`.
pub fn frame_length(prefix: [u8; 4], limit: usize) -> Result<usize> {
    let length = i32::from_le_bytes(prefix);
    match usize::try_from(length) {
        Ok(length) if (HEADER_SIZE..=limit).contains(&length) => Ok(length),
        _ => bail!(
            Code::ProtocolError,
            "recv(): message msgLen {length} is invalid. Min {HEADER_SIZE} Max: {limit}"
        ),
    }
}

/// A message whose compression is undone and whose flags and checksum are sound.
pub struct Packet {
    pub request_id: i32,
    pub response_to: i32,
    pub compressor: Option<Compressor>,
    opcode: i32,
    /// Those of OP_MSG; zero for the other opcodes.
    flags: u32,
    payload: Bytes,
}

pub enum Incoming {
    Message(Message),
    Legacy(Legacy),
}

/// The opcodes from before OP_MSG.
pub enum Legacy {
    /// OP_QUERY. Drivers open with it, and old ones send every command in it.
    Query {
        namespace: String,
        query: Document,
    },
    GetMore {
        namespace: String,
        batch_size: i32,
        cursor_id: i64,
    },
    KillCursors(Vec<i64>),
}

/// The contents of OP_MSG.
#[derive(Clone)]
pub struct Message {
    pub body: Document,
    pub sequences: Vec<Sequence>,
}

/// An array field of the body that was sent beside it.
#[derive(Clone)]
pub struct Sequence {
    pub name: String,
    pub documents: Vec<Document>,
}

impl Packet {
    /// Takes one whole frame. `limit` bounds its size after decompression.
    pub fn open(frame: Bytes, limit: usize) -> Result<Self> {
        let mut header = Reader(&frame[..]);
        let [_, request_id, response_to, opcode] =
            [header.int()?, header.int()?, header.int()?, header.int()?];
        let mut packet = Self { request_id, response_to, compressor: None, opcode, flags: 0, payload: frame };
        if opcode == OP_COMPRESSED {
            packet.decompress(limit)?;
        }
        match packet.opcode {
            OP_MSG => packet.check_flags()?,
            OP_QUERY | OP_GET_MORE | OP_KILL_CURSORS => packet.payload.advance(HEADER_SIZE),
            other => bail!(Code::ProtocolError, "Unsupported opcode {other}"),
        }
        Ok(packet)
    }

    /// About what a frame says that it takes once it is opened.
    pub fn size_of(frame: &[u8]) -> usize {
        let int = |at: usize| Reader(frame.get(at..)?).int().ok();
        let original = int(HEADER_SIZE + 4).filter(|_| int(HEADER_SIZE - 4) == Some(OP_COMPRESSED));
        original.and_then(|size| size.try_into().ok()).unwrap_or(frame.len())
    }

    /// Rebuilds the original message, header and all, since its checksum covers that.
    fn decompress(&mut self, limit: usize) -> Result<()> {
        let mut reader = Reader(&self.payload[HEADER_SIZE..]);
        self.opcode = reader.int()?;
        let length = frame_length(reader.int()?.saturating_add(HEADER_SIZE as i32).to_le_bytes(), limit)?;
        let [id] = reader.array()?;
        let Some(compressor) = Compressor::with_id(id) else {
            bail!(Code::ProtocolError, "Compression algorithm specified in message is not available");
        };
        let mut original =
            [length as i32, self.request_id, self.response_to, self.opcode].map(i32::to_le_bytes).concat();
        if let Err(error) = compressor.decompress(reader.0, length - HEADER_SIZE, &mut original) {
            bail!(Code::BadValue, "Compressed message was invalid or corrupted: {error}");
        }
        self.compressor = Some(compressor);
        self.payload = original.into();
        Ok(())
    }

    fn check_flags(&mut self) -> Result<()> {
        let mut reader = Reader(&self.payload[HEADER_SIZE..]);
        self.flags = reader.int()? as u32;
        if self.flags & REQUIRED_FLAGS & !(CHECKSUM_PRESENT | MORE_TO_COME) != 0 {
            bail!(223, "Message contains illegal flags value: Ob{:032b}", self.flags);
        }
        if self.has_checksum() {
            let Some((_, sum)) = reader.0.split_last_chunk() else {
                bail!(51251, "Invalid message size for an OpMsg containing a checksum");
            };
            let end = self.payload.len() - sum.len();
            if crc32c::crc32c(&self.payload[..end]) != u32::from_le_bytes(*sum) {
                bail!(288, "OP_MSG checksum does not match contents");
            }
            self.payload.truncate(end);
        }
        self.payload.advance(HEADER_SIZE + 4);
        Ok(())
    }

    pub fn is_legacy(&self) -> bool {
        self.opcode != OP_MSG
    }

    pub fn has_checksum(&self) -> bool {
        self.flags & CHECKSUM_PRESENT != 0
    }

    /// Whether the sender goes on without waiting for an answer.
    pub fn more_to_come(&self) -> bool {
        self.flags & MORE_TO_COME != 0 || self.opcode == OP_KILL_CURSORS
    }

    pub fn exhaust_allowed(&self) -> bool {
        self.flags & EXHAUST_ALLOWED != 0
    }

    /// The size of the contents, after decompression.
    pub fn size(&self) -> usize {
        self.payload.len()
    }

    pub fn parse(&self) -> Result<Incoming> {
        match self.opcode {
            OP_MSG => self.parse_sections(Reader(&self.payload)).map(Incoming::Message),
            _ => self.parse_legacy(Reader(&self.payload)).map(Incoming::Legacy),
        }
    }

    fn parse_legacy(&self, mut reader: Reader) -> Result<Legacy> {
        let _flags_or_zero = reader.int()?;
        if self.opcode == OP_KILL_CURSORS {
            let count = reader.int()?;
            return (0..count).map(|_| reader.long()).collect::<Result<_>>().map(Legacy::KillCursors);
        }
        let namespace = reader.name()?;
        if self.opcode == OP_GET_MORE {
            return Ok(Legacy::GetMore { namespace, batch_size: reader.int()?, cursor_id: reader.long()? });
        }
        let _skip_and_limit = reader.long()?;
        Ok(Legacy::Query { namespace, query: self.document(&mut reader)? })
    }

    fn parse_sections(&self, mut reader: Reader) -> Result<Message> {
        let mut body = None;
        let mut sequences = Vec::<Sequence>::new();
        while !reader.0.is_empty() {
            match reader.array()? {
                [BODY] if body.is_some() => bail!(40430, "Multiple body sections in message"),
                [BODY] => body = Some(self.document(&mut reader)?),
                [DOCUMENT_SEQUENCE] if sequences.len() == MAX_SEQUENCES => {
                    bail!(264, "Too many document sequences in OP_MSG");
                }
                [DOCUMENT_SEQUENCE] => {
                    let size = reader.int()?.wrapping_sub(4) as u32;
                    let mut section = Reader(reader.take(size as usize)?);
                    let name = section.name()?;
                    if sequences.iter().any(|sequence| sequence.name == name) {
                        bail!(40431, "Duplicate document sequence: {name}");
                    }
                    let mut documents = Vec::new();
                    while !section.0.is_empty() {
                        documents.push(self.document(&mut section)?);
                    }
                    sequences.push(Sequence { name, documents });
                }
                [kind] => bail!(40432, "Unknown section kind {kind}"),
            }
        }
        let Some(body) = body else { bail!(40587, "OP_MSG messages must have a body") };
        if let Some(Sequence { name, .. }) = sequences.iter().find(|sequence| body.contains(&sequence.name)) {
            bail!(40433, "Duplicate field between body and document sequence {name}");
        }
        Ok(Message { body, sequences })
    }

    fn document(&self, reader: &mut Reader) -> Result<Document> {
        let (length, left) = (Reader(reader.0).int()?, reader.0.len());
        let Some(length) = usize::try_from(length).ok().filter(|length| *length <= left) else {
            bail!(
                Code::InvalidBSON,
                "Incorrect BSON length {length} should be less or equal to {left} in element with field name '?' in object with unknown _id"
            );
        };
        Document::parse(self.payload.slice_ref(reader.take(length)?))
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        let left = self.0.len();
        self.0.split_off(..size).ok_or_else(|| past_the_end(size, left))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(|| past_the_end(N, self.0.len()))?;
        self.0 = rest;
        Ok(*array)
    }

    fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_le_bytes)
    }

    fn long(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    fn name(&mut self) -> Result<String> {
        let length = self.0.iter().position(|byte| *byte == 0).unwrap_or(self.0.len());
        Ok(String::from_utf8_lossy(&self.take(length + 1)?[..length]).into_owned())
    }
}

fn past_the_end(size: usize, left: usize) -> Error {
    error!(Code::Overflow, "Invalid advance ({size}) past end of buffer[{left}] at offset: 0")
}
