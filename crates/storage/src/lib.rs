//! Ordered bytes with snapshots, atomic commits and a change log.
