//! The `timeseries` option of `create` and `collMod`. Its bucketing is checked and kept as mongod does,
//! though pulkdb makes no buckets.

use pulkdb_value::arguments::{Field, FromArgument, bad_enumeration, check_range};
use pulkdb_value::{Code, Document, Namespace, Result, Str, Value, arguments, bail, doc, ensure};

const CODE: Code = Code::InvalidOptions;

#[derive(Clone, Copy)]
pub struct Granularity {
    name: &'static str,
    span: i32,
    rounding: i32,
}

const GRANULARITIES: [Granularity; 3] = [
    Granularity { name: "seconds", span: 3600, rounding: 60 },
    Granularity { name: "minutes", span: 86_400, rounding: 3600 },
    Granularity { name: "hours", span: 2_592_000, rounding: 86_400 },
];

impl FromArgument for Granularity {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        let name = Str::from_argument(value, field)?;
        GRANULARITIES.into_iter().find(|known| name == known.name).ok_or_else(|| bad_enumeration(field, name))
    }
}

/// From a second to a year.
#[derive(Clone, Copy, PartialEq)]
pub struct Seconds(i32);

impl FromArgument for Seconds {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        Ok(Self(check_range(field.name, i32::from_argument(value, field)?.into(), 1, 31_536_000)? as i32))
    }
}

arguments! {
    pub struct SeriesOptions {
        time_field: Str,
        meta_field: Option<Str>,
        granularity: Option<Granularity>,
        bucket_max_span_seconds: Option<Seconds>,
        bucket_rounding_seconds: Option<Seconds>,
    }

    pub struct SeriesChange {
        granularity: Option<Granularity>,
        bucket_rounding_seconds: Option<Seconds>,
        bucket_max_span_seconds: Option<Seconds>,
    }
}

impl SeriesOptions {
    /// The option as it is stored.
    pub fn normalize(&self, namespace: &Namespace) -> Result<Document> {
        for (option, name) in [("timeField", Some(&self.time_field)), ("metaField", self.meta_field.as_ref())]
        {
            let Some(name) = name else { continue };
            ensure!(
                !name.contains('\0'),
                Code::BadValue,
                "The 'timeField' or the 'metaField' cannot contain embedded null bytes"
            );
            ensure!(
                !name.starts_with('$'),
                Code::BadValue,
                "The 'timeField' or 'metaField' cannot start with '$'"
            );
            ensure!(
                !name.contains('.'),
                CODE,
                "{namespace}: '{option}' must be a top-level field and not contain a '.'"
            );
        }
        let meta = self.meta_field.as_deref();
        ensure!(meta != Some("_id"), CODE, "'metaField' cannot be \"_id\"");
        ensure!(meta != Some(&self.time_field), CODE, "'metaField' cannot be the same as 'timeField'");
        self.with_default_bucketing()
    }

    /// The option as it is stored, whatever its fields are called. `$out` checks no more.
    pub(crate) fn with_default_bucketing(&self) -> Result<Document> {
        let (span, rounding) = (self.bucket_max_span_seconds, self.bucket_rounding_seconds);
        match self.granularity {
            Some(granularity) => {
                ensure!(
                    span.is_none_or(|span| span.0 == granularity.span),
                    CODE,
                    "Time-series 'bucketMaxSpanSeconds' cannot be set to a value other than the default of {} for the provided granularity",
                    granularity.span
                );
                ensure!(
                    rounding.is_none(),
                    CODE,
                    "Time-series 'bucketRoundingSeconds' cannot be set alongside the granularity parameter"
                );
            }
            None => ensure!(
                span == rounding,
                CODE,
                "Time-series 'bucketRoundingSeconds' must be equal to 'bucketMaxSpanSeconds'"
            ),
        }
        Ok(self.with_bucketing(self.granularity.or(span.is_none().then_some(GRANULARITIES[0])), span))
    }

    fn with_bucketing(&self, granularity: Option<Granularity>, span: Option<Seconds>) -> Document {
        let fixed = span.filter(|_| granularity.is_none()).map(|span| span.0);
        doc! {
            "timeField": self.time_field,
            "metaField": self.meta_field,
            "granularity": granularity.map(|granularity| granularity.name),
            "bucketRoundingSeconds": fixed,
            "bucketMaxSpanSeconds": fixed.or(granularity.map(|granularity| granularity.span)),
        }
    }
}

impl SeriesChange {
    /// The stored option after this change. Buckets may only grow.
    pub fn apply(&self, stored: &Document) -> Result<Document> {
        let old: SeriesOptions = arguments::parse(stored, "timeseries")?;
        let (span, rounding) = (self.bucket_max_span_seconds, self.bucket_rounding_seconds);
        let (new_span, new_rounding) = match (self.granularity, span, rounding) {
            (None, None, None) => return Ok(stored.clone()),
            (Some(new), ..) => {
                ensure!(
                    span.is_none_or(|span| span.0 == new.span),
                    CODE,
                    "Timeseries 'bucketMaxSpanSeconds' is not configurable to a value other than the default for the provided granularity"
                );
                ensure!(
                    rounding.is_none_or(|rounding| rounding.0 == new.rounding),
                    CODE,
                    "Timeseries 'bucketRoundingSeconds' is not configurable to a value other than the default for the provided granularity"
                );
                ensure!(
                    old.granularity.is_none_or(|old| old.span <= new.span),
                    CODE,
                    "Invalid transition for timeseries.granularity. Can only transition from 'seconds' to 'minutes' or 'minutes' to 'hours'."
                );
                (new.span, new.rounding)
            }
            (None, Some(span), Some(rounding)) => {
                ensure!(
                    span == rounding,
                    CODE,
                    "Timeseries 'bucketRoundingSeconds' needs to be equal to 'bucketMaxSpanSeconds'"
                );
                (span.0, rounding.0)
            }
            _ => bail!(
                CODE,
                "Timeseries 'bucketMaxSpanSeconds' and 'bucketRoundingSeconds' need to be set alongside each other"
            ),
        };
        for (option, old, new) in [
            ("bucketMaxSpanSeconds", old.bucket_max_span_seconds, new_span),
            ("bucketRoundingSeconds", old.bucket_rounding_seconds, new_rounding),
        ] {
            ensure!(
                old.is_none_or(|old| old.0 <= new),
                CODE,
                "Timeseries '{option}' needs to be equal or greater to transition"
            );
        }
        Ok(old.with_bucketing(self.granularity, span))
    }
}
