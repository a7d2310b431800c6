//! The targets that take plain bytes.

use pulkdb_value::{Document, compare, doc, key};
use pulkdb_wire::{Envelope, Incoming, Packet, frame_length};

use crate::{assert_valid, parse};

/// Smaller than the server's, as a compressed message may claim all of it.
const MESSAGE_LIMIT: usize = 1 << 20;

/// A message that is accepted comes back the same from a reply in the same compression.
pub fn frame(bytes: &[u8]) -> bool {
    let Some((packet, incoming)) = read_frame(bytes) else { return false };
    if let Incoming::Message(message) = incoming {
        message.sequences.iter().flat_map(|sequence| &sequence.documents).for_each(assert_valid);
        let envelope = Envelope { compressor: packet.compressor, ..Envelope::default() };
        let echo = read_frame(&envelope.frame(&message.body, &doc! {}).to_vec());
        assert!(matches!(echo, Some((_, Incoming::Message(echo))) if echo.body == message.body));
    }
    true
}

fn read_frame(bytes: &[u8]) -> Option<(Packet, Incoming)> {
    // The length only has to be allowed. Were it to match too, few mutations would get any further.
    frame_length(*bytes.first_chunk()?, MESSAGE_LIMIT).ok()?;
    let packet = Packet::open(bytes.to_vec().into(), MESSAGE_LIMIT).ok()?;
    let incoming = packet.parse().ok()?;
    Some((packet, incoming))
}

/// A document that is accepted can be shown and copied, and its values sort as their keys do.
pub fn bson(bytes: &[u8]) -> bool {
    let Some(document) = parse(bytes) else { return false };
    assert!(!document.to_string().is_empty());
    assert_valid(&Document::from_iter(document.iter()));
    let values = Vec::from_iter(document.iter().map(|(_, value)| (key::to_vec(&value, None), value)));
    for ((key, value), (next_key, next)) in values.iter().zip(values.iter().cycle().skip(1)) {
        assert_eq!(compare(value, next, None), key.cmp(next_key), "{value} and {next}");
        assert_eq!(key::size(key, false), key.len(), "{value}");
    }
    true
}

/// Each input is read as a page, as a record of the journal and as a checkpoint.
pub fn stored(bytes: &[u8]) -> bool {
    pulkdb_storage::decode_unchecked(bytes).contains(&true)
}
