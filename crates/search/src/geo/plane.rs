//! Flat geometry: the shapes of `$box`, `$center` and `$polygon`, and the grid of a `2d` index.

use super::cell::{Cell, CellId, LEAF_LEVEL, PLANE};
use super::covering::{Covering, Hurry, Overlap, cover};

/// A coordinate pair. On the sphere, `x` is the longitude and `y` the latitude, in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

impl Point {
    pub fn is_on_earth(self) -> bool {
        self.x.abs() <= 180.0 && self.y.abs() <= 90.0
    }

    pub(super) fn distance(self, other: Point) -> f64 {
        let (dx, dy) = (other.x - self.x, other.y - self.y);
        if dx == 0.0 || dy == 0.0 { (dx + dy).abs() } else { (dx * dx + dy * dy).sqrt() }
    }

    fn distance_to_segment(self, from: Point, to: Point) -> f64 {
        let (dx, dy) = (to.x - from.x, to.y - from.y);
        let along = ((self.x - from.x) * dx + (self.y - from.y) * dy) / (dx * dx + dy * dy);
        let along = if along > 0.0 { along.min(1.0) } else { 0.0 };
        self.distance(Point { x: from.x + along * dx, y: from.y + along * dy })
    }
}

#[derive(Debug)]
pub(super) enum FlatShape {
    Box { low: Point, high: Point },
    Circle { center: Point, radius: f64 },
    Polygon(Vec<Point>),
}

impl FlatShape {
    pub fn box_around(points: &[Point]) -> (Point, Point) {
        points.iter().fold((points[0], points[0]), |(low, high), point| {
            (
                Point { x: low.x.min(point.x), y: low.y.min(point.y) },
                Point { x: high.x.max(point.x), y: high.y.max(point.y) },
            )
        })
    }

    pub fn contains(&self, point: Point) -> bool {
        match *self {
            Self::Box { low, high } => {
                (low.x..=high.x).contains(&point.x) && (low.y..=high.y).contains(&point.y)
            }
            // Along an axis mongod adds where it would otherwise subtract, which rounds differently.
            Self::Circle { center, radius } if point.x == center.x => {
                point.y.min(center.y) + radius >= point.y.max(center.y)
            }
            Self::Circle { center, radius } if point.y == center.y => {
                point.x.min(center.x) + radius >= point.x.max(center.x)
            }
            Self::Circle { center, radius } => center.distance(point) <= radius,
            Self::Polygon(ref vertices) => polygon_contains(vertices, point),
        }
    }

    /// How the square within `reach` of `center` on both axes lies to the shape.
    fn overlap(&self, center: Point, reach: f64) -> Overlap {
        let radius = reach * std::f64::consts::SQRT_2;
        let (outside, inside) = match *self {
            Self::Box { low, high } => {
                let margin =
                    (center.x - low.x).min(high.x - center.x).min(center.y - low.y).min(high.y - center.y);
                (margin < -reach, margin > reach)
            }
            Self::Circle { center: middle, radius: limit } => {
                let distance = middle.distance(center);
                (distance - radius > limit && distance.is_finite(), distance + radius < limit)
            }
            Self::Polygon(ref vertices) => {
                let clear = sides(vertices).all(|(from, to)| {
                    let distance = center.distance_to_segment(from, to);
                    distance > radius && distance.is_finite()
                });
                let inside = clear && self.contains(center);
                (clear && !inside, inside)
            }
        };
        match (outside, inside) {
            (true, _) => Overlap::Outside,
            (_, true) => Overlap::Inside,
            _ => Overlap::Border,
        }
    }

    pub fn bounds(&self) -> (Point, Point) {
        match *self {
            Self::Box { low, high } => (low, high),
            Self::Circle { center: Point { x, y }, radius } => {
                (Point { x: x - radius, y: y - radius }, Point { x: x + radius, y: y + radius })
            }
            Self::Polygon(ref vertices) => Self::box_around(vertices),
        }
    }
}

fn sides(vertices: &[Point]) -> impl Iterator<Item = (Point, Point)> {
    vertices.iter().copied().zip(vertices.iter().copied().cycle().skip(1))
}

/// Counts the sides to the right of the point. Vertices and sides parallel to an axis are inside.
fn polygon_contains(vertices: &[Point], point: Point) -> bool {
    let between = |value: f64, a: f64, b: f64| a.min(b) <= value && value <= a.max(b);
    let mut inside = false;
    for (from, to) in sides(vertices).filter(|(from, to)| between(point.y, from.y, to.y)) {
        if point == from || ((from.y == to.y || from.x == to.x) && between(point.x, from.x, to.x)) {
            return true;
        }
        inside ^= point.y > from.y.min(to.y)
            && point.x <= from.x.max(to.x)
            && point.x <= (point.y - from.y) * (to.x - from.x) / (to.y - from.y) + from.x;
    }
    inside
}

/// The square that a `2d` index divides into cells. Both axes run from `min` to `max`.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub min: f64,
    pub max: f64,
}

impl Grid {
    pub fn contains(self, point: Point) -> bool {
        (self.min..=self.max).contains(&point.x) && (self.min..=self.max).contains(&point.y)
    }

    fn width(self) -> f64 {
        self.max - self.min
    }

    fn place(self, point: Point) -> [f64; 2] {
        [point.x, point.y].map(|value| ((value - self.min) / self.width()).clamp(0.0, 1.0))
    }

    /// The leaf that holds the point.
    pub(super) fn cell(self, point: Point) -> CellId {
        Cell::at(PLANE, self.place(point), LEAF_LEVEL).id
    }

    /// Covers the shapes, which together are one region.
    pub(super) fn cover(self, shapes: &[FlatShape], enough: usize, hurry: Hurry) -> Covering {
        let corners = shapes.iter().flat_map(|shape| <[Point; 2]>::from(shape.bounds())).collect::<Vec<_>>();
        let (low, high) = FlatShape::box_around(&corners);
        let (low, high) = (self.place(low), self.place(high));
        // Rounding can put a point in the leaf next to its own, so every cell is taken to be a bit wider.
        let slack = 1e-9 + 4.0 * f64::EPSILON * self.max.abs().max(self.min.abs()) / self.width();
        let reach = (high[0] - low[0]).max(high[1] - low[1]) / 2.0 + slack;
        let start = Cell::around(PLANE, [0, 1].map(|axis| (low[axis] + high[axis]) / 2.0), reach);
        cover(start, enough, hurry, |cell| {
            let [x, y] = cell.place([0.5, 0.5]).map(|s| self.min + s * self.width());
            let reach = (0.5f64.powi(i32::from(cell.level) + 1) + slack) * self.width();
            shapes.iter().map(|shape| shape.overlap(Point { x, y }, reach)).max().unwrap_or(Overlap::Outside)
        })
    }
}
