//! Which rows are in a window.

use std::ops::Range;

use pulkdb_expression::{TimeUnit, Zone, date_add};
use pulkdb_value::display::Computed;
use pulkdb_value::{Code, Result, Value, bail, compare, ensure};

use super::Frame;
use super::functions::Site;
use crate::numbers::add;

#[derive(Clone)]
pub(super) struct Bounds {
    pub lower: Bound,
    pub upper: Bound,
    pub scale: Scale,
}

#[derive(Clone)]
pub(super) enum Bound {
    Unbounded,
    /// The row itself, also in a range: rows that tie with it count only on their own side.
    Current,
    Offset(Value),
}

/// What offsets count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scale {
    Documents,
    /// The `sortBy` field.
    Numbers,
    Time(TimeUnit),
}

const PARSE: Code = Code::FailedToParse;

impl Bounds {
    pub const WHOLE: Self =
        Self { lower: Bound::Unbounded, upper: Bound::Unbounded, scale: Scale::Documents };
    /// From the start of the partition to the current row.
    pub const SO_FAR: Self = Self { lower: Bound::Unbounded, upper: Bound::Current, scale: Scale::Documents };

    pub fn parse(site: &Site) -> Result<Self> {
        let window = match site.spec.get("window") {
            Value::Missing => return Ok(Self::WHOLE),
            Value::Document(window) => window,
            _ => bail!(PARSE, "'window' field must be an object"),
        };
        let [documents, range, unit] = ["documents", "range", "unit"].map(|name| window.get(name));
        ensure!(
            documents.is_missing() || range.is_missing(),
            PARSE,
            "Window bounds can specify either 'documents' or 'unit', not both."
        );
        ensure!(
            !range.is_missing() || unit.is_missing(),
            PARSE,
            "Window bounds can only specify 'unit' with range-based bounds."
        );
        const ONLY: &str = "'window' field can only contain 'documents' as the only argument or 'range' with an optional 'unit' field";
        if !documents.is_missing() {
            ensure!(
                window.len() == 1,
                PARSE,
                "'window' field that specifies documents cannot have other fields"
            );
            let bounds = Self::parse_pair("documents", &documents, Scale::Documents, site)?;
            ensure!(
                bounds.is_whole() || site.sort_by.is_some(),
                5339901,
                "Document-based bounds require a sortBy"
            );
            return Ok(bounds);
        } else if range.is_missing() {
            ensure!(window.is_empty(), PARSE, "{ONLY}");
            return Ok(Self::WHOLE);
        }
        let scale = match &unit {
            Value::Missing => Scale::Numbers,
            Value::String(unit) => Scale::Time(TimeUnit::parse(unit)?),
            _ => bail!(PARSE, "'unit' must be a string"),
        };
        ensure!(
            window.without(&["range", "unit"]).is_empty(),
            PARSE,
            "'window' field that specifies range cannot have other fields besides 'unit'"
        );
        let bounds = Self::parse_pair("range", &range, scale, site)?;
        let Some(key) = site.only_sort_key() else {
            bail!(5339902, "Range-based bounds require sortBy a single field")
        };
        ensure!(key.path().is_some(), 8947400, "Range-based bounds require a non-expression sortBy");
        ensure!(!key.descending, 8947401, "Range-based bounds require an ascending sortBy");
        Ok(bounds)
    }

    fn parse_pair(name: &str, pair: &Value, scale: Scale, site: &Site) -> Result<Self> {
        let Some(Ok([lower, upper])) = pair.as_array().map(|pair| <[Value; 2]>::try_from(pair.to_vec()))
        else {
            bail!(PARSE, "Window bounds must be a 2-element array: {name}: {pair}")
        };
        let bounds = Self {
            lower: Bound::parse(&lower, scale, site)?,
            upper: Bound::parse(&upper, scale, site)?,
            scale,
        };
        if let (Some(lower), Some(upper)) = (bounds.lower.offset(), bounds.upper.offset()) {
            ensure!(
                compare(&lower, &upper, None).is_le(),
                5339900,
                "Lower bound must not exceed upper bound: [{}, {}]",
                Computed(&lower),
                Computed(&upper)
            );
        }
        Ok(bounds)
    }

    pub fn is_whole(&self) -> bool {
        matches!((&self.lower, &self.upper), (Bound::Unbounded, Bound::Unbounded))
    }

    /// Whether rows ever leave the window.
    pub fn slides(&self) -> bool {
        !matches!(self.lower, Bound::Unbounded)
    }

    /// The window of the row `current`, given that of the row before it. Neither end moves back.
    #[inline]
    pub fn around(&self, frame: &Frame, current: usize, before: Range<usize>) -> Result<Range<usize>> {
        let position = (self.scale != Scale::Documents).then(|| frame.positions.get(current)).transpose()?;
        self.check_position(position.as_ref())?;
        let current = (current, position.as_ref());
        let start = self.edge(&self.lower, false, frame, current, before.start)?;
        Ok(start..self.edge(&self.upper, true, frame, current, before.end)?.max(start))
    }

    fn check_position(&self, position: Option<&Value>) -> Result<()> {
        const EXPECTED: &str = "Invalid range: Expected the sortBy field to be a";
        match (self.scale, position) {
            (_, None) | (Scale::Time(_), Some(Value::Date(_))) => Ok(()),
            (Scale::Time(_), Some(other)) => bail!(5429513, "{EXPECTED} Date, but it was {}", other.kind()),
            (_, Some(Value::Date(_))) => {
                bail!(
                    5429413,
                    "Invalid range: For windows that involve date or time ranges, a unit must be provided."
                )
            }
            (_, Some(other)) if !other.is_number() => {
                bail!(5429414, "{EXPECTED} number, but it was {}", other.kind())
            }
            _ => Ok(()),
        }
    }

    /// The first row in the window or, for the upper bound, past it.
    #[inline]
    fn edge(
        &self,
        bound: &Bound,
        upper: bool,
        frame: &Frame,
        (current, position): (usize, Option<&Value>),
        from: usize,
    ) -> Result<usize> {
        let count = frame.inputs.len();
        let offset = match bound {
            Bound::Unbounded => return Ok(if upper { count } else { 0 }),
            Bound::Current => return Ok((current + usize::from(upper)).max(from)),
            Bound::Offset(offset) => offset,
        };
        let steps = offset.as_exact_i64().unwrap_or(0);
        let limit = match (self.scale, position) {
            (Scale::Time(unit), Some(Value::Date(date))) => {
                Value::Date(date_add(*date, unit, steps, &Zone::UTC)?)
            }
            (Scale::Numbers, Some(position)) => add(position, offset)?,
            _ => return Ok((current as i64 + steps + i64::from(upper)).clamp(0, count as i64) as usize),
        };
        frame.positions.find(from, |position| {
            let order = compare(position, &limit, None);
            order.is_gt() || (!upper && order.is_eq())
        })
    }
}

impl Bound {
    fn parse(value: &Value, scale: Scale, site: &Site) -> Result<Self> {
        match value.as_str() {
            Some("unbounded") => return Ok(Self::Unbounded),
            Some("current") => return Ok(Self::Current),
            Some(_) => bail!(PARSE, "Window bounds must be 'unbounded', 'current', or a number."),
            None => {}
        }
        let Some(offset) = site.constant(value)? else {
            bail!(PARSE, "Window bounds expression must be a constant.")
        };
        Ok(Self::Offset(match (scale, offset.as_exact_i32()) {
            (Scale::Numbers, _) if offset.is_number() => offset,
            (Scale::Numbers, _) => bail!(PARSE, "Range-based bounds expression must be a number"),
            (_, Some(steps)) => steps.into(),
            (Scale::Documents, None) => bail!(PARSE, "Numeric document-based bounds must be an integer"),
            (Scale::Time(_), None) => bail!(PARSE, "With 'unit', range-based bounds must be an integer"),
        }))
    }

    pub fn offset(&self) -> Option<Value> {
        match self {
            Self::Unbounded => None,
            Self::Current => Some(0.into()),
            Self::Offset(offset) => Some(offset.clone()),
        }
    }
}
