//! Framing of the MongoDB wire protocol.
