//! `2d` and `2dsphere` indexes.
//!
//! A point has one entry, under its leaf cell, and any other shape has one for each cell that covers it.
//! While every document holds just one point the field is not multikey, every entry carries its
//! coordinates, and a query can be answered from the entries alone.

use pulkdb_search::geo::{Geometry, Grid, Point, Surface, members};
use pulkdb_value::display::general;
use pulkdb_value::{
    Code, Context, Document, DocumentRef, Path, Result, ValueRef, arguments, bail, ensure, error,
};
use smallvec::SmallVec;

use super::kind::Emit;
use super::{ArrayDepths, Field, Index, Kind, Role, keys};

const VERSION: &str = "2dsphereIndexVersion";
const LATEST_VERSION: i32 = 4;
const MAX_ENTRIES: usize = 100_000;

pub(super) fn complete(spec: &Document) -> Result<Document> {
    let version = spec.get_ref(VERSION);
    if version.is_missing() {
        return Ok(spec.with(VERSION, LATEST_VERSION));
    }
    let fault = match version.as_f64() {
        Some(number) if (1.0..5.0).contains(&number) => return Ok(spec.clone()),
        Some(number) if number.is_finite() => "unsupported",
        _ => "Invalid value for",
    };
    bail!(
        Code::CannotCreateIndex,
        "{fault} geo index version {{ {VERSION} : {VERSION}: {version} }}, only versions: [1,2,3,4] are supported"
    )
}

pub(super) fn compile(spec: &Document, pattern: &Document, fields: &mut [Field]) -> Result<Kind> {
    let mut planes = 0;
    for (at, (field, (_, value))) in fields.iter_mut().zip(pattern.iter()).enumerate() {
        match value.as_str() {
            Some("2d") => {
                planes += 1;
                ensure!(planes == 1, 16800, "can't have 2 geo fields");
                ensure!(at == 0, 16801, "2d has to be first in index");
                field.role = Role::Cell(Surface::Plane(grid(spec)?));
            }
            Some(_) => field.role = Role::Cell(Surface::Sphere),
            None => {}
        }
    }
    if planes > 0 {
        return Ok(Kind::Geo { version: LATEST_VERSION.into() });
    }
    let option = |name: &str, default: i64| match spec.get_ref(name) {
        ValueRef::Missing => Ok(default),
        value => arguments::exact_integer(name, value).map_err(|fault| fault.with_code(Code::BadValue)),
    };
    // The levels tune mongod's coverings. Ours need no tuning.
    let (coarsest, finest) = (option("coarsestIndexedLevel", 0)?, option("finestIndexedLevel", 30)?);
    ensure!(coarsest >= 0, 16747, "coarsestIndexedLevel must be >= 0");
    ensure!(finest <= 30, 16748, "finestIndexedLevel must be <= 30");
    ensure!(finest >= coarsest, 16749, "finestIndexedLevel must be >= coarsestIndexedLevel");
    Ok(Kind::Geo { version: option(VERSION, LATEST_VERSION.into())? })
}

fn grid(spec: &Document) -> Result<Grid> {
    let bits = spec.get_ref("bits").as_clamped_i64().unwrap_or(26);
    ensure!(
        (1..=32).contains(&bits),
        Code::InvalidOptions,
        "bits for hash must be > 0 and <= 32, but {bits} bits were specified"
    );
    let (min, max) =
        (spec.get_ref("min").as_f64().unwrap_or(-180.0), spec.get_ref("max").as_f64().unwrap_or(180.0));
    ensure!(
        min < max && (max - min).is_finite(),
        Code::InvalidOptions,
        "region for hash must be valid and have positive area, but [{}, {}] was specified",
        general(min, 6),
        general(max, 6)
    );
    Ok(Grid { min, max })
}

/// The complaint about a point of `holder` that is off the grid.
pub(crate) fn off_grid(code: i32, grid: Grid, holder: impl std::fmt::Display) -> pulkdb_value::Error {
    let (min, max) = (general(grid.min, 6), general(grid.max, 6));
    error!(code, "point not in interval of [ {min}, {max} ] :: caused by :: {holder}")
}

/// The coordinates in an entry's value.
pub(crate) fn decode_point(value: &[u8]) -> Option<Point> {
    let (x, y) = value.split_first_chunk()?;
    Some(Point { x: f64::from_le_bytes(*x), y: f64::from_le_bytes(*y.first_chunk()?) })
}

pub(super) fn encode_point(point: Point) -> impl Iterator<Item = u8> {
    point.x.to_le_bytes().into_iter().chain(point.y.to_le_bytes())
}

/// Calls `visit` with each value at the path. An array at its end is one value, as it may be a point.
pub(crate) fn for_each_location<'a>(
    value: ValueRef<'a>,
    path: &Path,
    depth: usize,
    arrays: &mut ArrayDepths,
    visit: &mut impl FnMut(ValueRef<'a>),
) {
    match value {
        ValueRef::Missing => {}
        _ if depth == path.depth() => visit(value),
        ValueRef::Document(fields) => {
            for_each_location(fields.get(path.part(depth)), path, depth + 1, arrays, visit)
        }
        ValueRef::Array(array) => {
            arrays.insert(depth);
            for item in array.iter().filter(|item| item.as_document().is_some()) {
                for_each_location(item, path, depth, arrays, visit);
            }
            if let Some(position) = Path::position(path.part(depth)) {
                for_each_location(array.get(position), path, depth + 1, arrays, visit);
            }
        }
        _ => {}
    }
}

type Values<'a> = SmallVec<ValueRef<'a>, 2>;

/// Unlike in an ordered index, the fields' values are combined every way.
pub(super) fn visit(
    index: &Index,
    version: i64,
    document: &Document,
    arrays: &mut [ArrayDepths],
    emit: Emit,
) -> Result<()> {
    let mut columns = SmallVec::<Values, 4>::new();
    let (mut located, mut point) = (false, None);
    for (at, (field, arrays)) in index.fields.iter().zip(arrays).enumerate() {
        let mut values = Values::new();
        if let Role::Cell(surface) = field.role {
            let mut locations = Values::new();
            for_each_location(ValueRef::Document(document.as_ref()), &field.path, 0, arrays, &mut |found| {
                locations.push(found)
            });
            match surface {
                Surface::Plane(grid) => add_plane_cells(grid, &locations, document, &mut values)?,
                Surface::Sphere => {
                    add_sphere_cells(&field.path, version, &locations, &mut values).map_err(|fault| {
                        if fault.is_interruption() {
                            return fault;
                        }
                        error!(16755, "Can't extract geo keys: {document}  {}", fault.message())
                    })?
                }
            }
            let only_point = match (&locations[..], &values[..]) {
                (&[location], &[ValueRef::Long(cell)])
                    if let Some(Geometry::Point(point)) = Geometry::read(location, None)? =>
                {
                    // A `2d` index and a query read `{x: 1, y: 2, type: "Point", ...}` differently.
                    (matches!(surface, Surface::Sphere) || surface.cell(point).key() == cell).then_some(point)
                }
                _ => None,
            };
            if only_point.is_none() && !values.is_empty() {
                arrays.insert(field.path.depth());
            }
            point = if index.located_field() == Some(at) { only_point } else { point };
            located |= !values.is_empty();
        } else {
            let (field, arrays) = (std::slice::from_ref(field), std::slice::from_mut(arrays));
            keys::visit(field, document, arrays, &mut |found| {
                values.push(found[0]);
                Ok(())
            })?;
        }
        if values.is_empty() {
            values.push(ValueRef::Missing);
        }
        columns.push(values);
    }
    if !located && version > 1 {
        return Ok(());
    }
    let count = columns.iter().fold(1usize, |count, values| count.saturating_mul(values.len()));
    ensure!(
        count <= MAX_ENTRIES,
        Code::CannotBuildIndexKeys,
        "Insert of geo object generated too many index keys: {count}"
    );
    for combination in 0..count {
        let mut rest = combination;
        let pick = |values: &Values<'_>| {
            let at = rest % values.len();
            rest /= values.len();
            at
        };
        let picks = columns.iter().map(pick).zip(&columns).map(|(at, values)| values[at]);
        emit(&picks.collect::<SmallVec<_, 4>>(), point)?;
    }
    Ok(())
}

fn add_sphere_cells(path: &Path, version: i64, locations: &[ValueRef], cells: &mut Values) -> Result<()> {
    let is_blank =
        |value: &ValueRef| value.is_nullish() || members(*value).is_some_and(DocumentRef::is_empty);
    if version > 1 && locations.iter().all(is_blank) {
        return Ok(());
    }
    for &location in locations {
        Context::check_current()?;
        match Geometry::for_sphere_index(path.part(path.depth() - 1), location, version)? {
            Geometry::Point(point) => cells.push(ValueRef::Long(Surface::Sphere.cell(point).key())),
            Geometry::Shapes(shapes) => {
                cells.extend(shapes.cells()?.into_iter().map(|cell| ValueRef::Long(cell.key())))
            }
        }
    }
    Ok(())
}

/// A location is a pair or a list of pairs. Scalars are ignored.
fn add_plane_cells(
    grid: Grid,
    locations: &[ValueRef],
    document: &Document,
    cells: &mut Values,
) -> Result<()> {
    let mut add = |pair: DocumentRef| {
        Context::check_current()?;
        let mut coordinates = pair.iter().map(|(_, value)| value.as_f64());
        let point = match (coordinates.next(), coordinates.next()) {
            (None, _) => return Ok(()),
            (_, None) => bail!(13068, "geo field only has 1 element :: caused by :: {document}"),
            (Some(Some(x)), Some(Some(y))) => Point { x, y },
            _ => bail!(
                13026,
                "geo values must be 'legacy coordinate pairs' for 2d indexes :: caused by :: {document}"
            ),
        };
        if !grid.contains(point) {
            return Err(off_grid(13027, grid, document));
        }
        cells.push(ValueRef::Long(Surface::Plane(grid).cell(point).key()));
        Ok(())
    };
    for location in locations.iter().copied().filter_map(members) {
        if location.iter().next().is_some_and(|(_, first)| first.is_number()) {
            add(location)?;
            continue;
        }
        for (_, pair) in location.iter() {
            add(members(pair).ok_or_else(|| {
                error!(16804, "location object expected, location array not in correct format")
            })?)?;
        }
    }
    Ok(())
}

impl Index {
    /// The field whose coordinates the entries carry: the first geospatial one.
    pub(crate) fn located_field(&self) -> Option<usize> {
        self.fields.iter().position(|field| matches!(field.role, Role::Cell(_)))
    }
}
