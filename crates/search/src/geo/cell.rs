//! Hierarchical cells, whose numbers are the keys of geospatial indexes.
//!
//! The sphere is projected onto the six faces of a cube, and each face is a quadtree 30 levels deep, laid
//! along a Hilbert curve. The plane of a `2d` index is a seventh face in Z order. These are the curves that
//! mongod's indexes follow, so unsorted results come in the same order. A cell's number is its face, two
//! bits a level and a final 1, which puts its descendants in one range around it.

use std::ops::RangeInclusive;

use super::vector::Vector;

pub(super) const LEAF_LEVEL: u8 = 30;

/// The number of leaves along the side of a face.
const SIDE: u32 = 1 << LEAF_LEVEL;

/// No two points of a cell at level 0 are further apart, in radians. Each level halves it.
const FACE_DIAMETER: f64 = 2.44;

pub(super) const LEAF_DIAMETER: f64 = FACE_DIAMETER / SIDE as f64;

pub(super) const PLANE: u8 = 6;

/// For each way the curve can run through a cell, its children in order: the quadrant (`2 * i + j`) and
/// the way the curve runs through that child. The last row is Z order.
const CURVE: [[(u8, u8); 4]; 5] = [
    [(0, 1), (1, 0), (3, 0), (2, 3)],
    [(0, 0), (2, 1), (3, 1), (1, 2)],
    [(3, 3), (2, 2), (0, 2), (1, 1)],
    [(3, 2), (1, 3), (0, 3), (2, 0)],
    [(0, 4), (1, 4), (2, 4), (3, 4)],
];

/// The inverse of `CURVE`: the position of each quadrant.
const POSITION: [[u8; 4]; 5] = [[0, 1, 3, 2], [0, 3, 1, 2], [2, 3, 1, 0], [2, 1, 3, 0], [0, 1, 2, 3]];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CellId(u64);

impl CellId {
    fn final_bit(self) -> u64 {
        self.0.isolate_lowest_one()
    }

    /// The cell's number as an index holds it. No cell's descendants straddle the sign.
    pub fn key(self) -> i64 {
        self.0.cast_signed()
    }

    /// The keys of this cell and all that it contains.
    pub fn descendants(self) -> RangeInclusive<i64> {
        let reach = self.final_bit() - 1;
        Self(self.0 - reach).key()..=Self(self.0 + reach).key()
    }

    /// The cells that contain this one, from its parent up to its face.
    pub fn ancestors(self) -> impl Iterator<Item = CellId> {
        let parent = |cell: &CellId| {
            let bit = (cell.final_bit() < 1 << (2 * LEAF_LEVEL)).then(|| cell.final_bit() << 2)?;
            Some(CellId(cell.0 & bit.wrapping_neg() | bit))
        };
        std::iter::successors(parent(&self), parent)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cell {
    pub id: CellId,
    pub level: u8,
    face: u8,
    curve: u8,
    /// The position of the cell's first leaf on each axis of the face.
    corner: [u32; 2],
}

impl Cell {
    fn face(face: u8) -> Self {
        let id = CellId((u64::from(face) * 2 + 1) << (2 * LEAF_LEVEL));
        Self { id, level: 0, face, curve: if face == PLANE { 4 } else { face & 1 }, corner: [0, 0] }
    }

    /// The cell at `level` that holds a place on a face, whose coordinates run from 0 to 1.
    pub fn at(face: u8, place: [f64; 2], level: u8) -> Self {
        let [i, j] = place.map(|s| ((f64::from(SIDE) * s - 0.5).round_ties_even() as u32).min(SIDE - 1));
        (0..level).fold(Self::face(face), |cell, depth| {
            let shift = LEAF_LEVEL - 1 - depth;
            let quadrant = (i >> shift & 1) * 2 + (j >> shift & 1);
            cell.child(POSITION[usize::from(cell.curve)][quadrant as usize])
        })
    }

    pub fn leaf_at(point: Vector) -> Self {
        let (face, place) = project(point);
        Self::at(face, place, LEAF_LEVEL)
    }

    /// At most four cells that hold the square within `reach` of a place.
    pub fn around(face: u8, [s, t]: [f64; 2], reach: f64) -> Vec<Self> {
        let level = (-(2.0 * reach).log2()).clamp(0.0, f64::from(LEAF_LEVEL)) as u8;
        let corners =
            [[s - reach, t - reach], [s - reach, t + reach], [s + reach, t - reach], [s + reach, t + reach]];
        let mut cells = corners.map(|corner| Self::at(face, corner, level)).to_vec();
        cells.sort_unstable_by_key(|cell| cell.id);
        cells.dedup_by_key(|cell| cell.id);
        cells
    }

    /// A few cells that hold everything within `radius` radians of a point of the sphere.
    pub fn around_point(center: Vector, radius: f64) -> Vec<Self> {
        // Crossing a whole face at its narrowest takes 0.94 radians.
        let reach = radius / 0.9;
        let (face, place) = project(center);
        if place.iter().all(|s| s - reach > 0.0 && s + reach < 1.0) {
            Self::around(face, place, reach)
        } else {
            (0..6).map(Self::face).collect()
        }
    }

    pub fn child(self, position: u8) -> Self {
        let (quadrant, curve) = CURVE[usize::from(self.curve)][usize::from(position)];
        let (half, bit) = (self.side() / 2, self.id.final_bit());
        Self {
            id: CellId(self.id.0 - bit + (2 * u64::from(position) + 1) * (bit >> 2)),
            level: self.level + 1,
            face: self.face,
            curve,
            corner: [
                self.corner[0] + u32::from(quadrant >> 1) * half,
                self.corner[1] + u32::from(quadrant & 1) * half,
            ],
        }
    }

    fn side(self) -> u32 {
        SIDE >> self.level
    }

    /// The place on the face that lies the given fractions of the way across the cell.
    pub fn place(self, across: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| {
            (f64::from(self.corner[axis]) + f64::from(self.side()) * across[axis]) / f64::from(SIDE)
        })
    }

    pub fn center(self) -> Vector {
        unproject(self.face, self.place([0.5, 0.5]))
    }

    /// No point of the cell is further from its centre, in radians.
    pub fn radius(self) -> f64 {
        LEAF_DIAMETER * f64::from(self.side()) / 2.0
    }

    /// The corners counterclockwise, with the first repeated.
    pub fn outline(self) -> Vec<Vector> {
        let corners = [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0], [0.0, 0.0]];
        corners.map(|across| unproject(self.face, self.place(across))).to_vec()
    }

    /// Whether the point is in the cell or on its border.
    pub fn contains(self, point: Vector) -> bool {
        let toward = point.0[usize::from(self.face % 3)];
        let (low, high) = (self.place([0.0, 0.0]).map(to_cube), self.place([1.0, 1.0]).map(to_cube));
        let [u, v] = on_cube_face(self.face, point);
        (if self.face < 3 { toward > 0.0 } else { toward < 0.0 })
            && (low[0]..=high[0]).contains(&u)
            && (low[1]..=high[1]).contains(&v)
    }
}

fn on_cube_face(face: u8, Vector([x, y, z]): Vector) -> [f64; 2] {
    match face {
        0 => [y / x, z / x],
        1 => [-x / y, z / y],
        2 => [-x / z, -y / z],
        3 => [z / x, y / x],
        4 => [z / y, -x / y],
        _ => [-y / z, -x / z],
    }
}

/// Stretches a face's coordinate quadratically, which makes the cells of a level similar in area.
fn to_cube(s: f64) -> f64 {
    (1.0 / 3.0) * if s >= 0.5 { 4.0 * s * s - 1.0 } else { 1.0 - 4.0 * (1.0 - s) * (1.0 - s) }
}

fn from_cube(u: f64) -> f64 {
    if u >= 0.0 { 0.5 * (1.0 + 3.0 * u).sqrt() } else { 1.0 - 0.5 * (1.0 - 3.0 * u).sqrt() }
}

fn project(point: Vector) -> (u8, [f64; 2]) {
    let axis = point.largest_axis();
    let face = axis as u8 + if point.0[axis] < 0.0 { 3 } else { 0 };
    (face, on_cube_face(face, point).map(from_cube))
}

fn unproject(face: u8, place: [f64; 2]) -> Vector {
    let [u, v] = place.map(to_cube);
    let direction = match face {
        0 => [1.0, u, v],
        1 => [-u, 1.0, v],
        2 => [-u, -v, 1.0],
        3 => [-1.0, -v, -u],
        4 => [v, -1.0, -u],
        _ => [v, u, -1.0],
    };
    Vector(direction).normalized()
}
