//! A sequence of edges, with a tree of bounding balls that finds the few edges near a point or an arc.

use pulkdb_value::{Result, any};

use super::vector::{Crossing, Edge, Vector};

/// The number of edges under one leaf of the tree.
const LEAF_EDGES: usize = 8;

/// Absorbs the rounding errors of the balls.
const SLACK: f64 = 1e-14;

#[derive(Clone, Copy, Debug)]
pub(super) struct Ball {
    pub center: Vector,
    pub radius: f64,
}

impl Ball {
    /// The ball on the chord of an arc holds the arc.
    fn around(Edge(a, b): Edge) -> Self {
        Self { center: (a + b) * 0.5, radius: (a - b).length() * 0.5 + SLACK }
    }

    pub fn union(self, other: Self) -> Self {
        let apart = (other.center - self.center).length();
        if apart + other.radius <= self.radius {
            return self;
        }
        if apart + self.radius <= other.radius {
            return other;
        }
        let radius = (apart + self.radius + other.radius) * 0.5;
        let center = self.center + (other.center - self.center) * ((radius - self.radius) / apart);
        Self { center, radius: radius + SLACK }
    }

    pub fn meets(self, other: Self) -> bool {
        self.is_within(other.radius, other.center)
    }

    fn is_within(&self, distance: f64, point: Vector) -> bool {
        (self.center - point).length_squared() <= (self.radius + distance).powi(2)
    }
}

#[derive(Debug)]
pub(super) struct Chain {
    /// At least two. A ring repeats its first vertex at the end.
    pub vertices: Vec<Vector>,
    /// The leaves first; each further level has a ball for every two of the level below.
    levels: Vec<Vec<Ball>>,
}

impl Chain {
    pub fn new(vertices: Vec<Vector>) -> Self {
        let balls =
            vertices.array_windows().map(|&[from, to]| Ball::around(Edge(from, to))).collect::<Vec<_>>();
        let merge = |balls: &[Ball], group: usize| -> Vec<Ball> {
            balls.chunks(group).filter_map(|group| group.iter().copied().reduce(Ball::union)).collect()
        };
        let mut levels = vec![merge(&balls, LEAF_EDGES)];
        while let Some(top) = levels.last().filter(|top| top.len() > 1) {
            levels.push(merge(top, 2));
        }
        Self { vertices, levels }
    }

    pub fn edge_count(&self) -> usize {
        self.vertices.len() - 1
    }

    pub fn edge(&self, index: usize) -> Edge {
        Edge(self.vertices[index], self.vertices[index + 1])
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        (0..self.edge_count()).map(|index| self.edge(index))
    }

    pub fn ball(&self) -> Ball {
        self.levels[self.levels.len() - 1][0]
    }

    /// Whether `test` accepts an edge, tried in order among those whose balls `wanted` accepts.
    fn any(&self, wanted: &impl Fn(&Ball) -> bool, test: &mut impl FnMut(usize) -> bool) -> bool {
        self.any_below(self.levels.len() - 1, 0, wanted, test)
    }

    fn any_below(
        &self,
        level: usize,
        node: usize,
        wanted: &impl Fn(&Ball) -> bool,
        test: &mut impl FnMut(usize) -> bool,
    ) -> bool {
        if !self.levels[level].get(node).is_some_and(wanted) {
            false
        } else if level == 0 {
            (node * LEAF_EDGES..self.edge_count().min((node + 1) * LEAF_EDGES)).any(test)
        } else {
            (2 * node..2 * node + 2).any(|child| self.any_below(level - 1, child, wanted, test))
        }
    }

    /// Whether `test` accepts one of the edges that may touch `edge`.
    pub fn any_near(&self, edge: Edge, mut test: impl FnMut(usize) -> bool) -> bool {
        if self.levels.len() == 1 {
            return (0..self.edge_count()).any(test);
        }
        let (reach, normal) = (Ball::around(edge), edge.0.normal(edge.1).normalized());
        let wanted = |ball: &Ball| ball.center.dot(normal).abs() <= ball.radius + SLACK && ball.meets(reach);
        self.any(&wanted, &mut test)
    }

    /// Whether the chains cross or share a vertex.
    pub fn touches(&self, other: &Chain) -> Result<bool> {
        let touches =
            |edge: Edge| Ok(self.any_near(edge, |k| edge.crossing(self.edge(k)) != Crossing::Apart));
        Ok(self.ball().meets(other.ball()) && any(other.edges(), touches)?)
    }

    pub fn has_vertex(&self, vertex: Vector) -> bool {
        self.any(&|ball| ball.is_within(0.0, vertex), &mut |k| self.vertices[k..k + 2].contains(&vertex))
    }

    /// Whether the chain comes within a straight-line `distance` of the point.
    pub fn is_within(&self, distance: f64, point: Vector) -> bool {
        self.any(&|ball| ball.is_within(distance, point), &mut |k| {
            let edge = self.edge(k);
            let normal = edge.0.normal(edge.1);
            normal.dot(point).powi(2) <= distance * distance * normal.length_squared()
                && (edge.closest_point(point) - point).length_squared() <= distance * distance
        })
    }

    /// The angle between the point and the nearest point of the chain.
    pub fn distance(&self, point: Vector) -> f64 {
        let nearest = std::cell::Cell::new((f64::INFINITY, point));
        self.any(&|ball| ball.is_within(nearest.get().0, point), &mut |k| {
            let candidate = self.edge(k).closest_point(point);
            let chord = (candidate - point).length();
            if chord < nearest.get().0 {
                nearest.set((chord, candidate));
            }
            false
        });
        point.angle(nearest.get().1)
    }
}
