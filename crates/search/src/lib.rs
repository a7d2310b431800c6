//! Geometry and text search: what the geospatial and `$text` operators mean, and the keys their indexes
//! hold. This crate knows neither filters nor storage.

pub mod geo;
pub mod text;
