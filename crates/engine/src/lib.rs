//! Catalog, indexes, planner, transactions and change streams.
