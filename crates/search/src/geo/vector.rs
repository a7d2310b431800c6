//! Points on the unit sphere and the predicates on arcs between them.
//!
//! The model is that of the S2 geometry library, which mongod uses: three distinct points are never
//! collinear, so that a point on the border of two neighbouring polygons belongs to exactly one. Ties are
//! broken as mongod breaks them, because shapes typed by hand often run along a meridian or the equator.

use std::ops::{Add, Mul, Neg, Sub};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Vector(pub [f64; 3]);

impl Vector {
    pub fn from_degrees(longitude: f64, latitude: f64) -> Self {
        let (sin_lng, cos_lng) = longitude.to_radians().sin_cos();
        let (sin_lat, cos_lat) = latitude.to_radians().sin_cos();
        Self([cos_lng * cos_lat, sin_lng * cos_lat, sin_lat])
    }

    pub fn latitude(self) -> f64 {
        let [x, y, z] = self.0;
        z.atan2((x * x + y * y).sqrt())
    }

    pub fn longitude(self) -> f64 {
        self.0[1].atan2(self.0[0])
    }

    pub fn dot(self, other: Self) -> f64 {
        self.0[0] * other.0[0] + self.0[1] * other.0[1] + self.0[2] * other.0[2]
    }

    pub fn cross(self, other: Self) -> Self {
        let ([a, b, c], [x, y, z]) = (self.0, other.0);
        Self([b * z - c * y, c * x - a * z, a * y - b * x])
    }

    pub fn length_squared(self) -> f64 {
        self.dot(self)
    }

    pub fn length(self) -> f64 {
        self.length_squared().sqrt()
    }

    pub fn normalized(self) -> Self {
        let length = self.length();
        if length == 0.0 { self } else { self * (1.0 / length) }
    }

    /// The angle between two vectors, in radians.
    pub fn angle(self, other: Self) -> f64 {
        self.cross(other).length().atan2(self.dot(other))
    }

    pub fn largest_axis(self) -> usize {
        let [x, y, z] = self.0.map(f64::abs);
        match (x > y, x > z, y > z) {
            (true, true, _) => 0,
            (false, _, true) => 1,
            _ => 2,
        }
    }

    /// A perpendicular direction that no ordinary edge runs along.
    pub fn perpendicular(self) -> Self {
        let mut skewed = [0.012, 0.0053, 0.00457];
        skewed[(self.largest_axis() + 2) % 3] = 1.0;
        self.cross(Self(skewed)).normalized()
    }

    /// A normal of the great circle through both points: accurate when they are close, and never zero.
    pub fn normal(self, other: Self) -> Self {
        let normal = (other + self).cross(other - self);
        if normal.0 == [0.0; 3] { self.perpendicular() } else { normal }
    }

    /// Equal for equal vectors, for use as a key.
    pub fn bits(self) -> [u64; 3] {
        self.0.map(|coordinate| (coordinate + 0.0).to_bits())
    }
}

impl Add for Vector {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self([self.0[0] + other.0[0], self.0[1] + other.0[1], self.0[2] + other.0[2]])
    }
}

impl Sub for Vector {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self([self.0[0] - other.0[0], self.0[1] - other.0[1], self.0[2] - other.0[2]])
    }
}

impl Mul<f64> for Vector {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self([self.0[0] * factor, self.0[1] * factor, self.0[2] * factor])
    }
}

impl Neg for Vector {
    type Output = Self;
    fn neg(self) -> Self {
        self * -1.0
    }
}

fn sign(value: f64) -> i32 {
    i32::from(value > 0.0) - i32::from(value < 0.0)
}

/// 1 if the points turn counterclockwise, -1 if clockwise, and 0 only if two of them are equal.
pub(super) fn orientation(a: Vector, b: Vector, c: Vector) -> i32 {
    const ROUNDING: f64 = 0.8e-15;
    let determinant = a.cross(b).dot(c);
    if determinant.abs() > ROUNDING {
        sign(determinant)
    } else if a == b || b == c || c == a {
        0
    } else {
        nearly_collinear_orientation([a, b, c])
    }
}

fn nearly_collinear_orientation(corners: [Vector; 3]) -> i32 {
    // The determinant of the two shortest sides has the least rounding error. Side `k` leaves corner `k`.
    let sides = [0, 1, 2].map(|k| {
        let (from, to) = (corners[k], corners[(k + 1) % 3]);
        let flip = if from.dot(to) > 0.0 { -1.0 } else { 1.0 };
        (from + to * flip, flip)
    });
    let rank = |k: usize| (-sides[(k + 1) % 3].0.length_squared(), corners[k]);
    let apex = (1..3).fold(0, |best, k| if rank(k) < rank(best) { k } else { best });
    let (leaving, flip) = sides[apex];
    let turn = sign(leaving.cross(sides[(apex + 2) % 3].0).dot(corners[apex]) * flip);
    if turn != 0 {
        return turn;
    }
    // Exactly collinear: their order around the great circle decides, seen along each axis in turn.
    let seen_along = |[p, q]: [usize; 2]| {
        let flat = corners.map(|corner| Vector([corner.0[p], corner.0[q], 0.0]));
        (0..3).map(|k| planar_turn(flat[k], flat[(k + 1) % 3])).sum::<i32>().signum()
    };
    [[1, 2], [2, 0], [0, 1]].into_iter().map(seen_along).find(|&turn| turn != 0).unwrap_or(0)
}

/// Which way the segment turns around the origin of the plane z = 0.
fn planar_turn(a: Vector, b: Vector) -> i32 {
    let flip = if a.dot(b) > 0.0 { -1.0 } else { 1.0 };
    let side = a + b * flip;
    let a_is_shorter = (a.length_squared(), a) < (b.length_squared(), b);
    sign(if a_is_shorter { a.cross(side).0[2] * flip } else { side.cross(b).0[2] })
}

/// Whether a counterclockwise sweep around `pivot` meets `a`, `b` and `c` in that order.
pub(super) fn in_order(a: Vector, b: Vector, c: Vector, pivot: Vector) -> bool {
    let steps = [orientation(b, pivot, a) >= 0, orientation(c, pivot, b) >= 0, orientation(a, pivot, c) > 0];
    steps.into_iter().filter(|&forward| forward).count() >= 2
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Crossing {
    Apart,
    SharedVertex,
    Proper,
}

/// The shorter arc of the great circle between two points.
#[derive(Clone, Copy)]
pub(super) struct Edge(pub Vector, pub Vector);

impl Edge {
    pub fn crossing(self, other: Edge) -> Crossing {
        let (Edge(a, b), Edge(c, d)) = (self, other);
        let (side_c, side_d) = (orientation(a, b, c), orientation(a, b, d));
        if side_c == 0 || side_d == 0 {
            Crossing::SharedVertex
        } else if side_c != side_d && orientation(c, d, b) == side_c && orientation(c, d, a) == side_d {
            Crossing::Proper
        } else {
            Crossing::Apart
        }
    }

    /// Like `crossing`, but settles shared vertices so that counting crossings tells inside from outside.
    pub fn counts_as_crossing(self, other: Edge) -> bool {
        let (Edge(a, b), Edge(c, d)) = (self, other);
        match self.crossing(other) {
            Crossing::Apart => false,
            Crossing::Proper => true,
            Crossing::SharedVertex if a == b || c == d => false,
            Crossing::SharedVertex => [(a, b, d, c), (b, a, c, d), (a, b, c, d), (b, a, d, c)]
                .into_iter()
                .find(|(ours, _, theirs, _)| ours == theirs)
                .is_some_and(|(shared, our_end, _, their_end)| {
                    in_order(shared.perpendicular(), their_end, our_end, shared)
                }),
        }
    }

    /// Where two properly crossing edges meet.
    pub fn intersection(self, other: Edge) -> Vector {
        let (Edge(a, b), Edge(c, d)) = (self, other);
        let (ours, theirs) = (a.normal(b).normalized(), c.normal(d).normalized());
        let mut point = ours.normal(theirs).normalized();
        if point.dot(a + b + c + d) < 0.0 {
            point = -point;
        }
        let on_both = |point| in_order(a, point, b, ours) && in_order(c, point, d, theirs);
        if on_both(point) {
            return point;
        }
        // The edges are almost parallel or barely reach each other: take an end that lies along the other.
        let ends = [(a, c, d, theirs), (b, c, d, theirs), (c, a, b, ours), (d, a, b, ours)];
        ends.into_iter()
            .filter(|&(end, from, to, normal)| in_order(from, end, to, normal))
            .map(|(end, ..)| end)
            .min_by(|x, y| (*x - point).length_squared().total_cmp(&(*y - point).length_squared()))
            .unwrap_or(point)
    }

    pub fn closest_point(self, target: Vector) -> Vector {
        let Edge(a, b) = self;
        let normal = a.normal(b);
        let projected = target - normal * (target.dot(normal) / normal.length_squared());
        if projected.cross(normal).dot(a) > 0.0 && normal.cross(projected).dot(b) > 0.0 {
            projected.normalized()
        } else if (target - a).length_squared() <= (target - b).length_squared() {
            a
        } else {
            b
        }
    }
}
