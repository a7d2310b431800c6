//! BSON values, their order and their key encoding.
