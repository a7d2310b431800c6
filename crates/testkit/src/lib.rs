//! A small client and the script runner that tests and tools share.
