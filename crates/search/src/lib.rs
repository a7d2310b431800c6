//! Geometry and text search algorithms.
