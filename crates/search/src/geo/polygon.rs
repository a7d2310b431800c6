//! A polygon on the sphere: an outer ring and its holes.

use pulkdb_value::{Context, Result, all, any};

use super::chain::Chain;
use super::ring::Ring;
use super::vector::{Crossing, Edge, Vector};

/// A line counts as inside a polygon if no longer stretch of it, in radians, is outside.
const LINE_TOLERANCE: f64 = 1e-10;

#[derive(Debug)]
pub(super) struct Polygon {
    pub shell: Ring,
    pub holes: Vec<Ring>,
    /// Given with strict winding order, so it may exceed a hemisphere. Only a query may use one.
    pub big: bool,
}

impl Polygon {
    pub fn new(shell: Ring) -> Self {
        Self { shell, holes: Vec::new(), big: false }
    }

    pub fn rings(&self) -> impl Iterator<Item = &Ring> {
        std::iter::once(&self.shell).chain(&self.holes)
    }

    pub fn contains_point(&self, point: Vector) -> bool {
        self.shell.contains_point(point) && !self.holes.iter().any(|hole| hole.contains_point(point))
    }

    pub fn border_is_within(&self, distance: f64, point: Vector) -> bool {
        self.rings().any(|ring| ring.border.is_within(distance, point))
    }

    pub fn distance(&self, point: Vector) -> f64 {
        if self.contains_point(point) {
            return 0.0;
        }
        self.rings().map(|ring| ring.border.distance(point)).fold(f64::INFINITY, f64::min)
    }

    fn has_hole_around(&self, ring: &Ring) -> Result<bool> {
        any(&self.holes, |hole| hole.contains(ring))
    }

    pub fn contains(&self, other: &Polygon) -> Result<bool> {
        Ok(self.shell.contains(&other.shell)?
            && all(&self.holes, |hole| Ok(!hole.intersects(&other.shell)? || other.has_hole_around(hole)?))?)
    }

    pub fn intersects(&self, other: &Polygon) -> Result<bool> {
        Ok(self.shell.intersects(&other.shell)?
            && !self.has_hole_around(&other.shell)?
            && !other.has_hole_around(&self.shell)?)
    }

    pub fn contains_line(&self, line: &Chain) -> Result<bool> {
        let mut enters = false;
        let leaves = self.any_stretch(line, |inside, Edge(from, to)| {
            enters |= inside;
            !inside && from.angle(to) > LINE_TOLERANCE
        })?;
        Ok(enters && !leaves)
    }

    pub fn intersects_line(&self, line: &Chain) -> Result<bool> {
        // A line that only touches the border intersects a big polygon, but not an ordinary one.
        Ok((self.big && self.shell.border.touches(line)?) || self.any_stretch(line, |inside, _| inside)?)
    }

    /// Cuts the line where it passes the border, and asks `test` about each piece and whether it is inside.
    fn any_stretch(&self, line: &Chain, mut test: impl FnMut(bool, Edge) -> bool) -> Result<bool> {
        let mut inside = self.contains_point(line.vertices[0]);
        let mut cuts = Vec::new();
        for edge in line.edges() {
            Context::check_current()?;
            cuts.clear();
            self.find_cuts(edge, &mut cuts);
            cuts.sort_by(|a, b| edge.0.angle(*a).total_cmp(&edge.0.angle(*b)));
            let mut from = edge.0;
            for &cut in &cuts {
                if cut != from && test(inside, Edge(from, cut)) {
                    return Ok(true);
                }
                (from, inside) = (cut, !inside);
            }
            if from != edge.1 && test(inside, Edge(from, edge.1)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn find_cuts(&self, edge: Edge, cuts: &mut Vec<Vector>) {
        for (index, ring) in self.rings().enumerate() {
            ring.border.any_near(edge, |k| {
                let Edge(from, to) = ring.border.edge(k);
                // Walked this way, the polygon is on the left of a hole's border too.
                let side = if index == 0 { Edge(from, to) } else { Edge(to, from) };
                match edge.crossing(side) {
                    Crossing::Proper => cuts.push(edge.intersection(side)),
                    Crossing::SharedVertex if edge.counts_as_crossing(side) => {
                        cuts.push(if edge.0 == from || edge.0 == to { edge.0 } else { edge.1 });
                    }
                    _ => {}
                }
                false
            });
        }
    }
}
