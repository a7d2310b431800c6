//! A MongoDB wire-protocol server that starts in milliseconds.
