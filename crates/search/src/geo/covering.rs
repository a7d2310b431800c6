//! Approximates a region from the outside by a few cells.

use super::cell::{Cell, CellId, LEAF_LEVEL};
use super::plane::{Grid, Point};

/// How a cell lies to a region. `Border` is always a safe answer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Overlap {
    Outside,
    Border,
    Inside,
}

/// Disjoint cells.
pub type Covering = Vec<CellId>;

/// Splits the cells on the region's border, starting from `cells`, until there are more than `enough`.
pub(super) fn cover(mut cells: Vec<Cell>, enough: usize, overlap: impl Fn(Cell) -> Overlap) -> Covering {
    let mut covering = Covering::new();
    loop {
        cells.retain(|&cell| {
            let overlap = overlap(cell);
            if overlap == Overlap::Inside {
                covering.push(cell.id);
            }
            overlap == Overlap::Border
        });
        if covering.len() + cells.len() > enough || cells.first().is_none_or(|cell| cell.level == LEAF_LEVEL)
        {
            break;
        }
        cells = cells.iter().flat_map(|cell| (0..4).map(|position| cell.child(position))).collect();
    }
    covering.extend(cells.iter().map(|cell| cell.id));
    covering
}

/// What an index divides into cells.
#[derive(Clone, Copy, Debug)]
pub enum Surface {
    Plane(Grid),
    Sphere,
}

impl Surface {
    /// The leaf that holds the point.
    pub fn cell(self, point: Point) -> CellId {
        match self {
            Self::Plane(grid) => grid.cell(point),
            Self::Sphere => Cell::leaf_at(point.into()).id,
        }
    }
}
