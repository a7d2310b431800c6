//! Geometry on the plane and on the sphere.
//!
//! A stored value parses to a [`Geometry`]. A [`GeoQuery`] (`$geoWithin`, `$geoIntersects`) tests it, and a
//! [`NearQuery`] measures it. Both give a [`Covering`]: the cells of an index that can hold a match.

mod cell;
mod chain;
mod covering;
mod geojson;
mod geometry;
mod legacy;
mod near;
mod plane;
mod polygon;
mod query;
mod ring;
mod shape;
mod vector;

pub use cell::CellId;
pub use covering::{Covering, Surface};
pub use geometry::Geometry;
pub use legacy::members;
pub use near::NearQuery;
pub use plane::{Grid, Point};
pub use query::GeoQuery;
