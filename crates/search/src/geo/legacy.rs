//! Parses legacy coordinates: pairs, and the shapes of `$box`, `$center`, `$centerSphere` and `$polygon`.

use pulkdb_value::display::general;
use pulkdb_value::{Code, DocumentRef, Result, ValueRef, bail, ensure};

use super::plane::{FlatShape, Point};
use super::shape::Cap;

/// The fields of a document or an array, which geometry treats alike.
pub fn members(value: ValueRef<'_>) -> Option<DocumentRef<'_>> {
    match value {
        ValueRef::Document(document) => Some(document),
        ValueRef::Array(array) => Some(array.as_document()),
        _ => None,
    }
}

pub(super) fn values(fields: DocumentRef<'_>) -> impl Iterator<Item = ValueRef<'_>> {
    fields.elements().map(|element| element.value())
}

pub(super) fn starts_with_number(fields: DocumentRef) -> bool {
    values(fields).next().is_some_and(ValueRef::is_number)
}

/// The first two members as a point, and whether more follow.
fn leading_point(value: ValueRef) -> Result<(Point, bool)> {
    let Some(fields) = members(value) else {
        bail!(Code::BadValue, "Point must be an array or object, instead got type {}", value.kind())
    };
    let mut values = values(fields);
    let mut coordinate = || {
        let value = values.next().unwrap_or_default();
        match value.as_f64() {
            Some(number) => Ok(number),
            None => bail!(
                Code::BadValue,
                "Point must only contain numeric elements, instead got type {}",
                value.kind()
            ),
        }
    };
    Ok((Point { x: coordinate()?, y: coordinate()? }, values.next().is_some()))
}

fn finite(point: Point) -> Result<Point> {
    ensure!(
        point.x.is_finite() && point.y.is_finite(),
        Code::BadValue,
        "Point coordinates must be finite numbers"
    );
    Ok(point)
}

/// A point that may be followed by other members, such as an altitude.
pub(super) fn position(value: ValueRef) -> Result<Point> {
    finite(leading_point(value)?.0)
}

pub(super) fn pair(value: ValueRef) -> Result<Point> {
    let (point, more) = leading_point(value)?;
    ensure!(!more, Code::BadValue, "Point must only contain two numeric elements");
    finite(point)
}

pub(super) fn on_earth(point: Point) -> Result<Point> {
    ensure!(
        point.is_on_earth(),
        Code::BadValue,
        "Longitude/latitude is out of bounds, lng: {} lat: {}",
        general(point.x, 6),
        general(point.y, 6)
    );
    Ok(point)
}

pub(super) fn rectangle(corners: DocumentRef) -> Result<FlatShape> {
    let mut corners = values(corners);
    let mut corner = || pair(corners.next().unwrap_or_default());
    let (low, high) = FlatShape::box_around(&[corner()?, corner()?]);
    Ok(FlatShape::Box { low, high })
}

pub(super) fn polygon(vertices: DocumentRef) -> Result<FlatShape> {
    let vertices = values(vertices).map(pair).collect::<Result<Vec<_>>>()?;
    let count = vertices.len();
    ensure!(count >= 3, Code::BadValue, "Polygon must have at least 3 points, instead got {count} vertices");
    Ok(FlatShape::Polygon(vertices))
}

pub(super) fn circle(arguments: DocumentRef) -> Result<FlatShape> {
    let (center, radius) = center_and_radius(arguments, Ok)?;
    Ok(FlatShape::Circle { center, radius })
}

pub(super) fn cap(arguments: DocumentRef) -> Result<Cap> {
    let (center, radius) = center_and_radius(arguments, on_earth)?;
    Ok(Cap::new(center.into(), radius))
}

fn center_and_radius(arguments: DocumentRef, check: fn(Point) -> Result<Point>) -> Result<(Point, f64)> {
    let mut arguments = values(arguments);
    let center = check(pair(arguments.next().unwrap_or_default())?)?;
    let given = arguments.next().unwrap_or_default();
    let Some(radius) = given.as_f64().filter(|&radius| radius >= 0.0) else {
        bail!(Code::BadValue, "Radius must be a non-negative number: {given}")
    };
    ensure!(
        arguments.next().is_none(),
        Code::BadValue,
        "Only 2 fields allowed for circular region, but more were provided"
    );
    Ok((center, radius))
}
