//! A closed chain on the sphere and the area to its left.

use std::collections::HashMap;

use pulkdb_value::{Context, Result, any};

use super::chain::Chain;
use super::vector::{Crossing, Edge, Vector, in_order, orientation};

/// Where the rays that decide containment start: a place that no ordinary edge passes.
fn ray_origin() -> Vector {
    Vector([0.00457, 1.0, 0.0321]).normalized()
}

/// Real outlines test a few dozen pairs of edges per edge. Past this allowance a ring is refused, because
/// the search for self-crossings would take quadratic time.
const CROSSING_TESTS_PER_EDGE: usize = 200;
const FREE_CROSSING_TESTS: usize = 50_000_000;

#[derive(Debug)]
pub(super) struct Ring {
    pub border: Chain,
    holds_origin: bool,
}

impl Ring {
    /// The ring through `vertices`, of which there are at least four and the last repeats the first.
    pub fn new(vertices: Vec<Vector>) -> Self {
        let [before, corner, after] = [vertices[0], vertices[1], vertices[2]];
        let mut ring = Self { border: Chain::new(vertices), holds_origin: false };
        ring.holds_origin =
            in_order(corner.perpendicular(), before, after, corner) != ring.contains_point(corner);
        ring
    }

    /// The same border around the smaller of the two areas that it separates.
    pub fn smaller_side(self) -> Self {
        let turning = (0..self.border.edge_count()).map(|k| {
            let (before, corner, after) = self.corner(k);
            f64::from(orientation(before, corner, after)) * corner.normal(before).angle(after.normal(corner))
        });
        if turning.sum::<f64>() >= -1e-14 {
            return self;
        }
        let mut vertices = self.border.vertices;
        vertices.reverse();
        Self::new(vertices)
    }

    /// The vertex at the end of edge `k`, between its neighbours.
    fn corner(&self, k: usize) -> (Vector, Vector, Vector) {
        let Edge(before, corner) = self.border.edge(k);
        (before, corner, self.border.edge((k + 1) % self.border.edge_count()).1)
    }

    /// Why the ring is not simple, in mongod's words.
    pub fn fault(&self) -> Result<Option<String>> {
        let count = self.border.edge_count();
        let mut seen = HashMap::with_capacity(count);
        for (index, vertex) in self.border.vertices[..count].iter().enumerate() {
            if let Some(first) = seen.insert(vertex.bits(), index) {
                return Ok(Some(format!("Duplicate vertices: {first} and {index}")));
            }
        }
        let mut allowance = FREE_CROSSING_TESTS + CROSSING_TESTS_PER_EDGE * count;
        for (first, edge) in self.border.edges().enumerate() {
            Context::check_current()?;
            let mut second = 0;
            let crosses = self.border.any_near(edge, |k| {
                second = k;
                allowance = allowance.saturating_sub(1);
                k > first + 1 && edge.crossing(self.border.edge(k)) == Crossing::Proper
            });
            if crosses {
                let (one, other) = (in_degrees(edge), in_degrees(self.border.edge(second)));
                return Ok(Some(format!(
                    "Edges {first} and {second} cross. Edge locations in degrees: {one} and {other}"
                )));
            }
            if allowance == 0 {
                return Ok(Some("Too many edges run close to each other to check that none cross".into()));
            }
        }
        Ok(None)
    }

    pub fn contains_point(&self, point: Vector) -> bool {
        let ray = Edge(ray_origin(), point);
        let mut inside = self.holds_origin;
        self.border.any_near(ray, |k| {
            inside ^= ray.counts_as_crossing(self.border.edge(k));
            false
        });
        inside
    }

    /// Whether a vertex of `other` is inside this ring and not one of its own.
    fn encloses_start_of(&self, other: &Ring) -> bool {
        let start = other.border.vertices[0];
        self.contains_point(start) && !self.border.has_vertex(start)
    }

    /// Whether the borders cross, or meet at a vertex where `conflict` holds for the two corners.
    fn borders_clash(&self, other: &Ring, conflict: impl Fn(Wedge, Wedge) -> bool) -> Result<bool> {
        any(other.border.edges().enumerate(), |(theirs, edge)| {
            Ok(self.border.any_near(edge, |ours| match edge.crossing(self.border.edge(ours)) {
                Crossing::Apart => false,
                Crossing::Proper => true,
                Crossing::SharedVertex => {
                    edge.1 == self.border.edge(ours).1 && conflict(self.corner(ours), other.corner(theirs))
                }
            }))
        })
    }

    pub fn contains(&self, other: &Ring) -> Result<bool> {
        let start = other.border.vertices[0];
        Ok((self.contains_point(start) || self.border.has_vertex(start))
            && !self.borders_clash(other, |ours, theirs| !wedge_contains(ours, theirs))?
            // Two rings that together cover the sphere each hold the other's border.
            && !other.encloses_start_of(self))
    }

    pub fn intersects(&self, other: &Ring) -> Result<bool> {
        Ok(self.encloses_start_of(other)
            || other.encloses_start_of(self)
            || self.borders_clash(other, wedges_overlap)?)
    }
}

/// The inside of a ring at a vertex: the vertex before, the vertex itself and the one after.
type Wedge = (Vector, Vector, Vector);

fn wedge_contains((before, pivot, after): Wedge, (other_before, _, other_after): Wedge) -> bool {
    in_order(after, other_after, other_before, pivot) && in_order(other_before, before, after, pivot)
}

fn wedges_overlap((before, pivot, after): Wedge, other: Wedge) -> bool {
    !wedge_contains((after, pivot, before), other)
}

fn in_degrees(Edge(from, to): Edge) -> String {
    let show = |v: Vector| format!("[{:.7}, {:.7}]", v.latitude().to_degrees(), v.longitude().to_degrees());
    format!("{}-{}", show(from), show(to))
}
