//! Filters, projections, updates and JSON Schema.
