//! Aggregation expressions and accumulators.
