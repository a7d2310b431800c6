//! Parses and validates GeoJSON, with mongod's messages.

use std::collections::HashMap;

use pulkdb_value::{ArrayRef, Code, Context, DocumentRef, Result, ValueRef, bail, ensure, error};

use super::chain::Chain;
use super::geometry::{Geometry, Shapes};
use super::legacy::{members, on_earth, position};
use super::plane::Point;
use super::polygon::Polygon;
use super::ring::Ring;
use super::shape::Shape;
use super::vector::{Edge, Vector};

const TYPES: [&str; 7] =
    ["Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection"];

/// Every two holes of a polygon are compared, so their number is bounded.
const MAX_RINGS: usize = 20_000;

pub(super) fn type_of(object: DocumentRef<'_>) -> Option<&str> {
    object.get("type").as_str().filter(|name| TYPES.contains(name))
}

/// Validating a shape takes long, and stops with the context of the thread, which `enter` may set first.
pub(super) fn parse<G>(object: DocumentRef, enter: impl FnOnce() -> G) -> Result<Geometry> {
    let Some(kind) = type_of(object) else { bail!(Code::BadValue, "unknown GeoJSON type: {object}") };
    if kind == "Point" {
        return point(object).map(Geometry::Point);
    }
    let (_current, mut parts) = (enter(), Vec::new());
    match kind {
        "GeometryCollection" => add_collection(object.get("geometries"), &mut parts)?,
        "Polygon" if has_strict_winding(object)? => parts.push(big_polygon(object.get("coordinates"))?),
        _ => add_shapes(kind, object, &mut parts)?,
    }
    Ok(Geometry::Shapes(Shapes { parts, multiple: !matches!(kind, "LineString" | "Polygon") }))
}

/// The coordinates of a point, whose `type` the caller has checked.
pub(super) fn point(object: DocumentRef) -> Result<Point> {
    refuse_strict_winding(object)?;
    on_earth(position(object.get("coordinates"))?)
}

/// Whether the `crs` says that a polygon lies to the left of its ring, however large that makes it.
fn has_strict_winding(object: DocumentRef) -> Result<bool> {
    let crs = object.get("crs");
    if crs.is_missing() {
        return Ok(false);
    }
    let Some(crs) = members(crs) else {
        bail!(Code::BadValue, "GeoJSON CRS must be an object, instead got type {}", crs.kind())
    };
    ensure!(
        crs.get("type").as_str() == Some("name"),
        Code::BadValue,
        r#"GeoJSON CRS must have field "type": "name""#
    );
    let Some(properties) = members(crs.get("properties")) else {
        let kind = crs.get("properties").kind();
        bail!(
            Code::BadValue,
            r#"CRS must have field "properties" which is an object, instead got type {kind}"#
        )
    };
    let name = properties.get("name");
    match name.as_str() {
        Some("urn:ogc:def:crs:OGC:1.3:CRS84" | "EPSG:4326") => Ok(false),
        Some("urn:x-mongodb:crs:strictwinding:EPSG:4326") => Ok(true),
        Some(name) => bail!(Code::BadValue, "Unknown CRS name: {name}"),
        None => bail!(
            Code::BadValue,
            r#"In CRS, "properties.name" must be a string, instead got type {}"#,
            name.kind()
        ),
    }
}

fn refuse_strict_winding(object: DocumentRef) -> Result<()> {
    ensure!(
        !has_strict_winding(object)?,
        Code::BadValue,
        "Strict winding order CRS is only supported by polygon"
    );
    Ok(())
}

fn array<'a>(value: ValueRef<'a>, requirement: &str) -> Result<ArrayRef<'a>> {
    value.as_array().ok_or_else(|| error!(Code::BadValue, "{requirement}, instead got type {}", value.kind()))
}

fn add_shapes(kind: &str, object: DocumentRef, parts: &mut Vec<Shape>) -> Result<()> {
    refuse_strict_winding(object)?;
    let (coordinates, before) = (object.get("coordinates"), parts.len());
    match kind {
        "Point" => parts.push(Shape::Point(point(object)?.into())),
        "LineString" => parts.push(line(coordinates)?),
        "Polygon" => parts.push(polygon(coordinates)?),
        "MultiPoint" => parts.extend(positions(coordinates)?.into_iter().map(Shape::Point)),
        _ => {
            let part = if kind == "MultiPolygon" { polygon } else { line };
            for member in array(coordinates, &format!("{kind} coordinates must be an array"))?.iter() {
                Context::check_current()?;
                parts.push(part(member)?);
            }
        }
    }
    ensure!(parts.len() > before, Code::BadValue, "{kind} coordinates must have at least 1 element");
    Ok(())
}

fn add_collection(geometries: ValueRef, parts: &mut Vec<Shape>) -> Result<()> {
    let geometries = array(geometries, "GeometryCollection geometries must be an array")?;
    ensure!(
        !geometries.is_empty(),
        Code::BadValue,
        "GeometryCollection geometries must have at least 1 element"
    );
    for (index, member) in geometries.iter().enumerate() {
        let Some(object) = member.as_document() else {
            let kind = member.kind();
            bail!(
                Code::BadValue,
                r#"Element {index} of "geometries" must be an object, instead got type {kind}: {member}"#
            )
        };
        match type_of(object) {
            None => bail!(Code::BadValue, "Unknown GeoJSON type: {member}"),
            Some("GeometryCollection") => {
                bail!(Code::BadValue, "GeometryCollections cannot be nested: {member}")
            }
            Some("Polygon") if has_strict_winding(object)? => {
                bail!(
                    Code::BadValue,
                    "strict winding order CRS is only supported for a standalone Polygon query geometry"
                )
            }
            Some(kind) => add_shapes(kind, object, parts)?,
        }
    }
    Ok(())
}

fn positions(coordinates: ValueRef) -> Result<Vec<Vector>> {
    let vertex = |value| {
        array(value, "GeoJSON coordinates must be an array")?;
        Ok(on_earth(position(value)?)?.into())
    };
    array(coordinates, "GeoJSON coordinates must be an array of coordinates")?.iter().map(vertex).collect()
}

fn line(coordinates: ValueRef) -> Result<Shape> {
    let mut vertices = positions(coordinates)?;
    vertices.dedup();
    let count = vertices.len();
    ensure!(
        count >= 2,
        Code::BadValue,
        "GeoJSON LineString must have at least 2 vertices, instead got {count} vertices: {coordinates}"
    );
    Ok(Shape::Line(Chain::new(vertices)))
}

/// Messages quote `shown`.
fn ring(coordinates: ValueRef, shown: ValueRef) -> Result<Ring> {
    let mut vertices = positions(coordinates)?;
    ensure!(!vertices.is_empty(), Code::BadValue, "Loop has no vertices: {coordinates}");
    ensure!(
        vertices.first() == vertices.last(),
        Code::BadValue,
        "Loop is not closed, first vertex does not equal last vertex: {coordinates}"
    );
    vertices.dedup();
    let count = vertices.len() - 1;
    ensure!(
        count >= 3,
        Code::BadValue,
        "Loop must have at least 3 different vertices, {count} unique vertices were provided: {shown}"
    );
    let ring = Ring::new(vertices);
    match ring.fault()? {
        Some(fault) => bail!(Code::BadValue, "Loop is not valid: {shown} {fault}"),
        None => Ok(ring),
    }
}

fn big_polygon(coordinates: ValueRef) -> Result<Shape> {
    let rings = array(coordinates, "Coordinates of polygon must be an array")?;
    let count = rings.len();
    ensure!(
        count == 1,
        Code::BadValue,
        "Only one simple loop is allowed in a big polygon, instead provided {count} loops: {coordinates}"
    );
    Ok(Shape::Polygon(Polygon { big: true, ..Polygon::new(ring(rings.get(0), coordinates)?) }))
}

fn polygon(coordinates: ValueRef) -> Result<Shape> {
    let rings = array(coordinates, "Polygon coordinates must be an array")?;
    ensure!(rings.len() <= MAX_RINGS, Code::BadValue, "Polygon has more than {MAX_RINGS} loops");
    let mut members = rings.iter();
    let Some(first) = members.next() else { bail!(Code::BadValue, "Polygon has no loops.") };
    let mut polygon = Polygon::new(ring(first, first)?.smaller_side());
    for member in members {
        let hole = ring(member, member)?.smaller_side();
        ensure!(
            polygon.shell.contains(&hole)?,
            Code::BadValue,
            "Secondary loops not contained by first exterior loop - secondary loops must be holes: {member} \
             first loop: {first}"
        );
        polygon.holes.push(hole);
    }
    if !polygon.holes.is_empty() {
        check_holes(&polygon, coordinates)?;
    }
    Ok(Shape::Polygon(polygon))
}

fn check_holes(polygon: &Polygon, coordinates: ValueRef) -> Result<()> {
    let mut edges = HashMap::new();
    for (number, ring) in polygon.rings().enumerate() {
        for (index, Edge(from, to)) in ring.border.edges().enumerate() {
            let ends = (from.bits().min(to.bits()), from.bits().max(to.bits()));
            if let Some((earlier, earlier_index)) = edges.insert(ends, (number, index)) {
                bail!(
                    Code::BadValue,
                    "Polygon isn't valid: Duplicate edge: loop {number}, edge {index} and loop {earlier}, edge \
                     {earlier_index} {coordinates}"
                );
            }
        }
    }
    let mut nested = false;
    for (first, hole) in (1..).zip(&polygon.holes) {
        for (second, other) in (1..).zip(&polygon.holes).skip(first) {
            Context::check_current()?;
            if hole.border.ball().meets(other.border.ball()) && hole.intersects(other)? {
                nested = hole.contains(other)? || other.contains(hole)?;
                ensure!(
                    nested,
                    Code::BadValue,
                    "Polygon isn't valid: Loop {first} crosses loop {second} {coordinates}"
                );
            }
        }
    }
    for (number, hole) in (1..).zip(&polygon.holes) {
        Context::check_current()?;
        let shared =
            hole.border.vertices[1..].iter().filter(|&&vertex| polygon.shell.border.has_vertex(vertex));
        ensure!(
            shared.count() <= 1,
            Code::BadValue,
            "Loop {number} shares more than one vertex with its parent loop 0: {coordinates}"
        );
    }
    ensure!(!nested, Code::BadValue, "Polygon interior loops cannot be nested: {coordinates}");
    Ok(())
}
