//! `$near`, `$nearSphere` and the query behind `$geoNear`: a centre and a range of distances.

use std::f64::consts::PI;

use pulkdb_value::{Code, Document, DocumentRef, Result, ValueRef, bail, ensure, error};

use super::covering::{Covering, Hurry, Surface};
use super::geojson;
use super::geometry::Geometry;
use super::legacy::{members, position, starts_with_number, values};
use super::plane::{FlatShape, Point};
use super::shape::Cap;
use super::vector::Vector;

/// In metres.
const EARTH_RADIUS: f64 = 6_378_100.0;

/// A disc is covered by somewhat more cells than this.
const DISC_CELLS: usize = 6;

/// Distances are in the units of the coordinates on the plane, and in metres on the sphere.
#[derive(Clone, Debug)]
pub struct NearQuery {
    /// The operators and their operands, as given.
    pub source: Document,
    pub center: Point,
    pub min_distance: f64,
    pub max_distance: f64,
    measure: Measure,
    center_vector: Vector,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Measure {
    Flat,
    /// A legacy centre on the sphere: the user speaks in radians.
    Radians,
    Metres,
}

impl NearQuery {
    /// Parses a field's whole operator document, which starts with `$near`, `$nearSphere` or `$geoNear`.
    pub fn parse(source: &Document) -> Result<Self> {
        let mut query = Self {
            source: source.detach(),
            center: Point { x: 0.0, y: 0.0 },
            min_distance: 0.0,
            max_distance: f64::INFINITY,
            measure: Measure::Flat,
            center_vector: Vector([0.0; 3]),
        };
        if !query.read_beside(source.as_ref())? {
            query.read_inside(source.as_ref())?;
        }
        if query.measure == Measure::Radians {
            ensure!(
                query.center.is_on_earth(),
                Code::BadValue,
                "Legacy point is out of bounds for spherical query"
            );
            query.min_distance *= EARTH_RADIUS;
            query.max_distance *= EARTH_RADIUS;
        }
        query.center_vector = query.center.into();
        Ok(query)
    }

    /// Reads `{$near: point, $maxDistance: d}`, and tells whether it found a point.
    fn read_beside(&mut self, source: DocumentRef) -> Result<bool> {
        let mut found = false;
        for (name, value) in source.iter() {
            match name {
                "$near" | "$nearSphere" | "$geoNear" => {
                    let Some(fields) = members(value) else { return Ok(false) };
                    let legacy = if name == "$nearSphere" { Measure::Radians } else { Measure::Flat };
                    if let Ok((center, is_geojson)) = parse_center(value, fields) {
                        (self.center, self.measure) =
                            (center, if is_geojson { Measure::Metres } else { legacy });
                        found = true;
                    } else if let Some([x, y, max_distance]) = three_numbers(fields) {
                        ensure!(max_distance >= 0.0, 18522, "max distance must be non-negative");
                        (self.center, self.measure, self.max_distance) =
                            (Point { x, y }, legacy, max_distance);
                        found = true;
                    }
                }
                "$minDistance" => self.min_distance = distance(name, value, [16893, 16894], f64::INFINITY)?,
                "$maxDistance" => self.max_distance = distance(name, value, [16895, 16896], f64::INFINITY)?,
                "$uniqueDocs" => {}
                _ => bail!(34413, "invalid argument in geo near query: {name}"),
            }
        }
        Ok(found)
    }

    /// Reads `{$near: {$geometry: point, $maxDistance: d}}`.
    fn read_inside(&mut self, source: DocumentRef) -> Result<()> {
        let mut operators = source.iter();
        let operand = operators.next().and_then(|(_, operand)| members(operand));
        let Some(operand) = operand else { bail!(Code::BadValue, "near must be first in: {source}") };
        ensure!(
            !operand.get("$geometry").is_missing(),
            Code::BadValue,
            "invalid point provided to geo near query: {operand}"
        );
        if let Some((name, value)) = operators.next() {
            bail!(
                Code::BadValue,
                "geo near accepts just one argument when querying for a GeoJSON point. Extra field found: {name}: {value}"
            );
        }
        for (name, value) in operand.iter() {
            match (name, members(value)) {
                ("$geometry", Some(fields)) => {
                    let (center, is_geojson) = parse_center(value, fields).map_err(|cause| {
                        let cause = cause.message();
                        error!(
                            Code::BadValue,
                            "invalid point in geo near query $geometry argument: {fields}  {cause}"
                        )
                    })?;
                    ensure!(is_geojson, Code::BadValue, "$near requires geojson point, given {fields}");
                    (self.center, self.measure) = (center, Measure::Metres);
                }
                ("$geometry", None) => {}
                ("$minDistance", _) => self.min_distance = distance(name, value, [2, 2], f64::MAX)?,
                ("$maxDistance", _) => self.max_distance = distance(name, value, [2, 2], f64::MAX)?,
                _ => bail!(Code::BadValue, "invalid argument in geo near query: {name}"),
            }
        }
        ensure!(self.measure == Measure::Metres, Code::BadValue, "$geometry is required for geo near query");
        Ok(())
    }

    /// Whether an index of this surface can serve the query.
    pub fn suits(&self, surface: Surface) -> bool {
        match surface {
            Surface::Plane(_) => self.measure != Measure::Metres,
            Surface::Sphere => self.is_spherical(),
        }
    }

    pub fn is_spherical(&self) -> bool {
        self.measure != Measure::Flat
    }

    /// A distance in the units that the user asked for.
    pub fn reported(&self, distance: f64) -> f64 {
        if self.measure == Measure::Radians { distance * (1.0 / EARTH_RADIUS) } else { distance }
    }

    /// No distance on the surface is longer.
    pub fn horizon(&self, surface: Surface) -> f64 {
        match surface {
            Surface::Plane(grid) if !self.is_spherical() => (grid.max - grid.min) * 2.0,
            _ => PI * EARTH_RADIUS * 1.001,
        }
    }

    pub fn distance_to_point(&self, point: Point) -> Option<f64> {
        if self.is_spherical() {
            point.is_on_earth().then(|| self.center_vector.angle(point.into()) * EARTH_RADIUS)
        } else {
            Some(self.center.distance(point))
        }
    }

    /// On the plane only points can be measured, and on the sphere only what is within its bounds.
    pub fn distance_to(&self, geometry: &Geometry) -> Option<f64> {
        match geometry {
            Geometry::Point(point) => self.distance_to_point(*point),
            Geometry::Shapes(shapes) if self.is_spherical() => shapes
                .parts
                .iter()
                .map(|part| part.distance(self.center_vector) * EARTH_RADIUS)
                .reduce(f64::min),
            Geometry::Shapes(_) => None,
        }
    }

    /// The cells that hold everything within `radius` of the centre.
    pub fn covering(&self, surface: Surface, radius: f64) -> Covering {
        match surface {
            Surface::Plane(grid) if !self.is_spherical() => {
                grid.cover(&[FlatShape::Circle { center: self.center, radius }], DISC_CELLS, Hurry::Never)
            }
            _ => Cap::new(self.center_vector, radius / EARTH_RADIUS).cover(surface, DISC_CELLS),
        }
    }
}

/// The point, and whether it was GeoJSON. Its `type` may be left out.
fn parse_center(value: ValueRef, fields: DocumentRef) -> Result<(Point, bool)> {
    if value.as_array().is_some() || starts_with_number(fields) {
        return Ok((super::legacy::pair(value)?, false));
    }
    let kind = geojson::type_of(fields).unwrap_or("unknown");
    ensure!(
        kind == "Point" || fields.get("type").is_missing(),
        Code::BadValue,
        "Expected geojson geometry with type Point, but got type {kind}"
    );
    Ok((geojson::point(fields)?, true))
}

/// The oldest form, `[x, y, maxDistance]`.
fn three_numbers(fields: DocumentRef) -> Option<[f64; 3]> {
    let Point { x, y } = position(ValueRef::Document(fields)).ok()?;
    let mut rest = values(fields).skip(2);
    let distance = rest.next()?.as_f64()?;
    rest.next().is_none().then_some([x, y, distance])
}

fn distance(name: &str, value: ValueRef, [not_number, negative]: [i32; 2], limit: f64) -> Result<f64> {
    let Some(distance) = value.as_f64() else { bail!(not_number, "{name} must be a number") };
    ensure!((0.0..=limit).contains(&distance), negative, "{name} must be non-negative");
    Ok(distance)
}
