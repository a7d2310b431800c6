//! The codecs of OP_COMPRESSED.

use std::io::{self, Read, Write};

/// The numbers are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compressor {
    Noop = 0,
    Snappy = 1,
    Zlib = 2,
    Zstd = 3,
}

impl Compressor {
    const ALL: [Self; 4] = [Self::Noop, Self::Snappy, Self::Zlib, Self::Zstd];

    pub fn name(self) -> &'static str {
        ["noop", "snappy", "zlib", "zstd"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|compressor| compressor.name() == name)
    }

    pub(crate) fn with_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    /// Uses each codec's fastest level: a client is waiting.
    pub(crate) fn compress(self, input: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Noop => Ok(input.to_vec()),
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(input)?),
            Self::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(input)?;
                encoder.finish()
            }
            Self::Zstd => zstd::bulk::compress(input, 1),
        }
    }

    /// Appends exactly `size` bytes to `output`. Input that expands further is never expanded.
    pub(crate) fn decompress(self, input: &[u8], size: usize, output: &mut Vec<u8>) -> io::Result<()> {
        let start = output.len();
        output.resize(start + size, 0);
        let room = &mut output[start..];
        let exact = match self {
            Self::Noop => fills(input, room)?,
            Self::Snappy => snap::raw::Decoder::new().decompress(input, room)? == size,
            Self::Zlib => fills(flate2::bufread::ZlibDecoder::new(input), room)?,
            Self::Zstd => zstd::bulk::decompress_to_buffer(input, room)? == size,
        };
        if exact { Ok(()) } else { Err(io::Error::other("the size is not the one declared")) }
    }
}

fn fills(mut source: impl Read, room: &mut [u8]) -> io::Result<bool> {
    source.read_exact(room)?;
    Ok(source.read(&mut [0])? == 0)
}
