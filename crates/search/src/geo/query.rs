//! `$geoWithin` and `$geoIntersects`.

use pulkdb_value::{Code, Context, Document, Result, ValueRef, all, any, bail, ensure};

use super::covering::{Covering, Hurry, Surface};
use super::geojson;
use super::geometry::Geometry;
use super::legacy::{self, members, starts_with_number};
use super::plane::{FlatShape, Point};
use super::shape::{Cap, Shape, cover_shapes};

/// A query is covered by somewhat more cells than this. More cells mean more seeks but fewer entries to test.
const QUERY_CELLS: usize = 24;
/// A query of fewer bytes is covered too soon to be worth a look at the clock.
const LARGE_QUERY: usize = 4096;

#[derive(Debug)]
pub struct GeoQuery {
    /// The operator and its operand, as given.
    pub source: Document,
    within: bool,
    region: Region,
}

#[derive(Debug)]
enum Region {
    Flat(FlatShape),
    Cap(Cap),
    Shapes(Vec<Shape>),
}

impl GeoQuery {
    /// Parses a field's whole operator document, such as `{$geoWithin: {$box: [[0, 0], [5, 5]]}}`.
    pub fn parse(source: &Document) -> Result<Self> {
        let mut operators = source.as_ref().iter();
        let (operator, operand) = operators.next().unwrap_or_default();
        if let Some((name, value)) = operators.next() {
            bail!(Code::BadValue, "can't parse extra field: {name}: {value}");
        }
        let Some(specifiers) = operand.as_document() else {
            bail!(Code::BadValue, "geometry must be an object")
        };
        let mut specifiers = specifiers.iter();
        let Some((specifier, shape)) = specifiers.next() else {
            bail!(Code::BadValue, "geo query doesn't have any geometry")
        };
        let (within, region) = (operator != "$geoIntersects", Region::parse(specifier, shape)?);
        ensure!(
            specifiers.next().is_none(),
            Code::BadValue,
            "$geoWithin doesn't accept multiple shapes {operator}: {operand}"
        );
        match &region {
            Region::Shapes(parts)
                if within && !parts.iter().any(|part| matches!(part, Shape::Polygon(_))) =>
            {
                bail!(Code::BadValue, "$within not supported with provided geometry: {source}")
            }
            Region::Shapes(parts) if !parts.is_empty() => {}
            Region::Cap(_) => {}
            _ => ensure!(
                within,
                Code::BadValue,
                "$geoIntersect not supported with provided geometry: {source}"
            ),
        }
        Ok(Self { source: source.detach(), within, region })
    }

    pub fn matches(&self, value: ValueRef, cx: &Context) -> Result<bool> {
        match Geometry::read(value, Some(cx))? {
            Some(Geometry::Point(point)) => Ok(self.matches_point(point)),
            Some(Geometry::Shapes(shapes)) => {
                let _current = cx.enter();
                self.matches_shapes(&shapes.parts)
            }
            None => Ok(false),
        }
    }

    pub fn matches_point(&self, point: Point) -> bool {
        match &self.region {
            Region::Flat(shape) => shape.contains(point),
            _ if !point.is_on_earth() => false,
            Region::Cap(cap) => self.within && cap.contains(&Shape::Point(point.into())),
            Region::Shapes(parts) => {
                let point = point.into();
                parts
                    .iter()
                    .any(|part| (!self.within || matches!(part, Shape::Polygon(_))) && part.meets(point))
            }
        }
    }

    /// It stops with the context of the thread.
    fn matches_shapes(&self, shapes: &[Shape]) -> Result<bool> {
        match &self.region {
            Region::Flat(_) => Ok(false),
            // mongod accepts `$centerSphere` in `$geoIntersects`, but nothing intersects it.
            Region::Cap(cap) => Ok(self.within && shapes.iter().all(|shape| cap.contains(shape))),
            Region::Shapes(parts) if self.within => {
                all(shapes, |shape| any(parts, |part| part.contains(shape)))
            }
            Region::Shapes(parts) => any(shapes, |shape| any(parts, |part| part.intersects(shape))),
        }
    }

    /// Whether all that matches this query surely matches `other`.
    pub fn implies(&self, other: &Self) -> bool {
        match (&self.region, &other.region) {
            (Region::Shapes(parts), Region::Shapes(_) | Region::Cap(_)) => {
                self.within && other.within && other.matches_shapes(parts).unwrap_or(false)
            }
            (Region::Flat(narrow), Region::Flat(wide @ FlatShape::Box { .. })) => {
                <[Point; 2]>::from(narrow.bounds()).into_iter().all(|corner| wide.contains(corner))
            }
            _ => false,
        }
    }

    /// Whether an index of this surface can serve the query.
    pub fn suits(&self, surface: Surface) -> bool {
        matches!(
            (&self.region, surface),
            (Region::Flat(_), Surface::Plane(_)) | (Region::Shapes(_), Surface::Sphere) | (Region::Cap(_), _)
        )
    }

    /// The cells of a surface that [suits](Self::suits) the query in which a match can lie.
    pub fn covering(&self, surface: Surface) -> Covering {
        let hurry = if self.source.size() > LARGE_QUERY { Hurry::OnInterruption } else { Hurry::Never };
        match (&self.region, surface) {
            (Region::Flat(shape), Surface::Plane(grid)) => {
                grid.cover(std::slice::from_ref(shape), QUERY_CELLS, hurry)
            }
            (Region::Cap(cap), _) if self.within => cap.cover(surface, QUERY_CELLS),
            (Region::Shapes(parts), _) => cover_shapes(parts, QUERY_CELLS, hurry),
            _ => Covering::new(),
        }
    }
}

impl Region {
    fn parse(specifier: &str, value: ValueRef) -> Result<Self> {
        let point = |point: Point| {
            Self::Shapes(point.is_on_earth().then(|| Shape::Point(point.into())).into_iter().collect())
        };
        Ok(match (specifier, members(value)) {
            ("$box", Some(corners)) => Self::Flat(legacy::rectangle(corners)?),
            ("$center", Some(arguments)) => Self::Flat(legacy::circle(arguments)?),
            ("$polygon", Some(vertices)) => Self::Flat(legacy::polygon(vertices)?),
            ("$centerSphere", Some(arguments)) => Self::Cap(legacy::cap(arguments)?),
            ("$geometry", Some(fields)) if value.as_array().is_some() || starts_with_number(fields) => {
                point(legacy::pair(value)?)
            }
            ("$geometry", Some(object)) => match geojson::parse(object, || ())? {
                Geometry::Point(parsed) => point(parsed),
                Geometry::Shapes(shapes) => Self::Shapes(shapes.parts),
            },
            _ => bail!(Code::BadValue, "unknown geo specifier: {specifier}: {value}"),
        })
    }
}
