//! A location as a document stores it.

use pulkdb_value::{Code, Context, Result, ValueRef, bail, ensure};

use super::covering::{Covering, Hurry};
use super::geojson;
use super::legacy::{members, position, starts_with_number};
use super::plane::Point;
use super::shape::{Shape, cover_shapes};

/// A stored shape is indexed under about this many cells.
const STORED_CELLS: usize = 4;

#[derive(Debug)]
pub enum Geometry {
    /// A legacy pair or a GeoJSON point. Either serves on the plane and, within bounds, on the sphere.
    Point(Point),
    Shapes(Shapes),
}

/// Any other GeoJSON geometry, flattened.
#[derive(Debug)]
pub struct Shapes {
    pub(super) parts: Vec<Shape>,
    /// A `Multi` type or a collection.
    pub(super) multiple: bool,
}

impl Geometry {
    /// It stops with `cx`, or else with the thread's context.
    fn parse(name: &str, value: ValueRef, cx: Option<&Context>) -> Result<Self> {
        let enter = || cx.map(Context::enter);
        match value {
            ValueRef::Array(_) => position(value).map(Self::Point),
            ValueRef::Document(object) if starts_with_number(object) => {
                match geojson::type_of(object).map(|_| geojson::parse(object, enter)) {
                    Some(Ok(geometry)) => Ok(geometry),
                    Some(Err(error)) if error.is_interruption() => Err(error),
                    _ => position(value).map(Self::Point),
                }
            }
            ValueRef::Document(object) => geojson::parse(object, enter),
            _ => bail!(Code::BadValue, "geo element must be an array or object: {name}: {value}"),
        }
    }

    /// The geometry that a value holds, if it holds a valid one. It stops with `cx`, or else with the thread's context.
    pub fn read(value: ValueRef, cx: Option<&Context>) -> Result<Option<Self>> {
        // Spares most other values the cost of an error message.
        if !members(value)
            .is_some_and(|fields| starts_with_number(fields) || !fields.get("type").is_missing())
        {
            return Ok(None);
        }
        match Self::parse("", value, cx) {
            Ok(Self::Shapes(shapes)) if shapes.is_big() => Ok(None),
            Err(fault) if !fault.is_interruption() => Ok(None),
            parsed => parsed.map(Some),
        }
    }

    /// Parses the value of the field `name` for a `2dsphere` index of the given version.
    pub fn for_sphere_index(name: &str, value: ValueRef, version: i64) -> Result<Self> {
        let geometry = Self::parse(name, value, None)?;
        match &geometry {
            Self::Point(point) => {
                ensure!(
                    point.is_on_earth(),
                    Code::BadValue,
                    "can't project geometry into spherical CRS: {value}"
                );
            }
            Self::Shapes(shapes) => {
                ensure!(!shapes.is_big(), Code::BadValue, "can't index geometry with strict winding order");
                ensure!(
                    version > 1 || !shapes.multiple,
                    Code::BadValue,
                    "given geometry can't be indexed in the old index format"
                );
            }
        }
        Ok(geometry)
    }
}

impl Shapes {
    fn is_big(&self) -> bool {
        matches!(&self.parts[..], [Shape::Polygon(polygon)] if polygon.big)
    }

    /// The cells that an index files the shapes under.
    pub fn cells(&self) -> Result<Covering> {
        let cells = cover_shapes(&self.parts, STORED_CELLS, Hurry::OnInterruption);
        // An interruption lasts, so cells that were settled for in a hurry never get past this.
        Context::with_current(Context::check_now).map(|()| cells)
    }
}
