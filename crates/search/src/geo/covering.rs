//! Approximates a region from the outside by a few cells.

use pulkdb_value::Context;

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

/// When to settle for the cells so far. They still cover the region, but are not those that an index stores.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hurry {
    Never,
    OnInterruption,
}

/// Splits the cells on the region's border, starting from `cells`, until there are more than `enough`.
pub(super) fn cover(
    mut cells: Vec<Cell>,
    enough: usize,
    hurry: Hurry,
    overlap: impl Fn(Cell) -> Overlap,
) -> Covering {
    let mut covering = Covering::new();
    let is_called_off =
        || hurry == Hurry::OnInterruption && Context::with_current(Context::check_now).is_err();
    loop {
        cells.retain(|&cell| {
            let overlap = if is_called_off() { Overlap::Border } else { overlap(cell) };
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
