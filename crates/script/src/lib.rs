//! Sandboxed JavaScript over BSON values.
