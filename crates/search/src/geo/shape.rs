//! The shapes on the sphere and the relations between them.

use std::f64::consts::PI;

use pulkdb_value::{Context, Result};

use super::cell::{Cell, LEAF_DIAMETER};
use super::chain::{Ball, Chain};
use super::covering::{Covering, Hurry, Overlap, Surface, cover};
use super::plane::{FlatShape, Point};
use super::polygon::Polygon;
use super::ring::Ring;
use super::vector::Vector;

impl From<Point> for Vector {
    fn from(point: Point) -> Self {
        Vector::from_degrees(point.x, point.y)
    }
}

/// One part of a GeoJSON geometry. A point stands for the leaf cell that holds it, as it does in mongod.
#[derive(Debug)]
pub(super) enum Shape {
    Point(Vector),
    Line(Chain),
    Polygon(Polygon),
}

impl Shape {
    /// Whether the shape meets the point's leaf cell.
    pub fn meets(&self, point: Vector) -> bool {
        match self {
            Self::Point(own) => {
                (*own - point).length() <= LEAF_DIAMETER && Cell::leaf_at(*own).id == Cell::leaf_at(point).id
            }
            Self::Line(line) => {
                line.is_within(LEAF_DIAMETER, point) && {
                    let cell = Cell::leaf_at(point);
                    line.vertices.iter().any(|&vertex| cell.contains(vertex))
                        || briefly(|| line.touches(&Chain::new(cell.outline())))
                }
            }
            // This is how mongod comes to count the border, and about a centimetre beyond it, as inside.
            Self::Polygon(polygon) => {
                polygon.contains_point(point)
                    || polygon.border_is_within(LEAF_DIAMETER, point)
                        && briefly(|| {
                            polygon.intersects(&Polygon::new(Ring::new(Cell::leaf_at(point).outline())))
                        })
            }
        }
    }

    pub fn intersects(&self, other: &Shape) -> Result<bool> {
        match (self, other) {
            (_, Self::Point(point)) => Ok(self.meets(*point)),
            (Self::Line(a), Self::Line(b)) => a.touches(b),
            (Self::Polygon(polygon), Self::Line(line)) => polygon.intersects_line(line),
            (Self::Polygon(a), Self::Polygon(b)) => a.intersects(b),
            _ => other.intersects(self),
        }
    }

    pub fn contains(&self, other: &Shape) -> Result<bool> {
        let Self::Polygon(polygon) = self else { return Ok(false) };
        match other {
            Self::Point(point) => Ok(self.meets(*point)),
            Self::Line(line) => polygon.contains_line(line),
            Self::Polygon(other) => polygon.contains(other),
        }
    }

    /// The angle between the point and the nearest part of the shape.
    pub fn distance(&self, point: Vector) -> f64 {
        match self {
            Self::Point(own) => point.angle(*own),
            Self::Line(line) => line.distance(point),
            Self::Polygon(polygon) => polygon.distance(point),
        }
    }

    fn ball(&self) -> Ball {
        match self {
            Self::Point(point) => Ball { center: *point, radius: 0.0 },
            Self::Line(line) => line.ball(),
            Self::Polygon(polygon) => {
                let ball = polygon.shell.border.ball();
                let surrounds_its_border = polygon.shell.contains_point(-ball.center.normalized());
                if surrounds_its_border { Ball { radius: 2.0, ..ball } } else { ball }
            }
        }
    }

    fn overlap(&self, center: Vector, radius: f64) -> Overlap {
        match self {
            Self::Point(point) if (*point - center).length() <= radius => Overlap::Border,
            Self::Line(line) if line.is_within(radius, center) => Overlap::Border,
            Self::Polygon(polygon) if polygon.border_is_within(radius, center) => Overlap::Border,
            Self::Polygon(polygon) if polygon.contains_point(center) => Overlap::Inside,
            _ => Overlap::Outside,
        }
    }
}

/// Runs a comparison with one cell to its end, which is a few passes over the shape away.
fn briefly(compare: impl FnOnce() -> Result<bool>) -> bool {
    let _unlimited = Context::default().enter();
    compare().unwrap_or(false)
}

/// Covers the shapes and the leaf cells that they touch.
pub(super) fn cover_shapes(shapes: &[Shape], enough: usize, hurry: Hurry) -> Covering {
    let Some(ball) = shapes.iter().map(Shape::ball).reduce(Ball::union) else { return Covering::new() };
    let radius = if ball.radius < 0.5 { (ball.radius / ball.center.length()).asin() } else { PI };
    cover(Cell::around_point(ball.center.normalized(), radius + LEAF_DIAMETER), enough, hurry, |cell| {
        let (center, radius) = (cell.center(), cell.radius() + LEAF_DIAMETER);
        shapes.iter().map(|shape| shape.overlap(center, radius)).max().unwrap_or(Overlap::Outside)
    })
}

/// Everything within an angle of a point: the region of `$centerSphere`.
#[derive(Debug)]
pub(super) struct Cap {
    center: Vector,
    radius: f64,
    /// The radius as a straight line through the sphere.
    chord: f64,
}

impl Cap {
    pub fn new(center: Vector, radius: f64) -> Self {
        let radius = radius.min(PI);
        Self { center, radius, chord: 2.0 * (radius / 2.0).sin() }
    }

    pub fn contains(&self, shape: &Shape) -> bool {
        let &Shape::Point(point) = shape else {
            // The radius of the rest of the sphere, rounded as mongod rounds it.
            let rest = 2.0 * (0.5 * (2.0 - self.chord * self.chord / 2.0)).sqrt().asin();
            return shape.distance(-self.center) >= rest;
        };
        let beyond = (point - self.center).length() - self.chord;
        beyond <= 0.0
            || beyond <= LEAF_DIAMETER && {
                let cell = Cell::leaf_at(point);
                cell.contains(self.center) || Chain::new(cell.outline()).distance(self.center) <= self.radius
            }
    }

    pub fn cover(&self, surface: Surface, enough: usize) -> Covering {
        if let Surface::Plane(grid) = surface {
            return grid.cover(&self.boxes(), enough, Hurry::Never);
        }
        cover(Cell::around_point(self.center, self.radius + LEAF_DIAMETER), enough, Hurry::Never, |cell| {
            // A chord never changes by more than its angle does.
            let beyond = (cell.center() - self.center).length() - self.chord;
            match cell.radius() + LEAF_DIAMETER {
                radius if beyond > radius => Overlap::Outside,
                radius if beyond < -radius => Overlap::Inside,
                _ => Overlap::Border,
            }
        })
    }

    /// Boxes of longitude and latitude that hold the cap: two if it spans the antimeridian.
    fn boxes(&self) -> Vec<FlatShape> {
        let (x, y) = (self.center.longitude().to_degrees(), self.center.latitude().to_degrees());
        let radius = self.radius + 2.0 * LEAF_DIAMETER;
        let height = radius.to_degrees();
        let span = |west: f64, east: f64| FlatShape::Box {
            low: Point { x: west, y: y - height },
            high: Point { x: east, y: y + height },
        };
        if y.abs() + height >= 90.0 {
            return vec![span(-180.0, 180.0)];
        }
        let width = (radius.sin() / y.to_radians().cos()).min(1.0).asin().to_degrees();
        let mut boxes = vec![span(x - width, x + width)];
        if x.abs() + width >= 180.0 {
            let wrapped = x - 360f64.copysign(x);
            boxes.push(span(wrapped - width, wrapped + width));
        }
        boxes
    }
}
