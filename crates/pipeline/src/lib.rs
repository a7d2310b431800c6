//! Aggregation stages and their optimizer.
