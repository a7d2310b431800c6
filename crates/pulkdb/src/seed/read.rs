//! The documents of one file of a seed, read as a stream: BSON, or Extended JSON.

use std::error::Error;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use pulkdb_value::{Document, MAX_COMMAND_SIZE, Result};
use serde::Deserialize;

use super::fault;
use super::layout::{FileName, Format};

type Attempt<T> = std::result::Result<T, Box<dyn Error>>;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Extended JSON with indentation takes several times the room of its BSON.
const MAX_JSON_BYTES: u64 = 16 * MAX_COMMAND_SIZE as u64;
const SHELL_ADVICE: &str = r#"in JSON, ObjectId(..) is {"$oid": ".."}, ISODate(..) is {"$date": ".."} and NaN is {"$numberDouble": "NaN"}"#;

/// Where in a file a document starts, or an error is. Both count from one.
#[derive(Clone, Copy)]
pub enum Place {
    Line(usize),
    Document(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Document(number) => write!(f, "document {number}"),
        }
    }
}

/// The one document of a metadata file.
pub fn metadata(path: &Path) -> Result<Document> {
    let mut file = Documents::open(path)?;
    let first = file.next_document()?;
    match (first, file.next_document()?) {
        (Some((_, document)), None) => Ok(document),
        (_, second) => Err(fault(path, second.map(|(place, _)| place), "expected exactly one document")),
    }
}

pub struct Documents<'a> {
    path: &'a Path,
    input: BufReader<Box<dyn Read>>,
    /// Of the document being read.
    place: Place,
    /// Of the next byte.
    line: usize,
    in_array: bool,
}

impl<'a> Documents<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let name = FileName::of(path).expect("the layout has only known files");
        let file = File::open(path).map_err(|error| fault(path, None, error))?;
        let mut input: BufReader<Box<dyn Read>> =
            BufReader::new(if name.gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) });
        let place = if name.format == Format::Bson { Place::Document(0) } else { Place::Line(1) };
        let start = input.fill_buf().map_err(|error| fault(path, None, error))?;
        if name.format != Format::Bson && start.starts_with(BYTE_ORDER_MARK) {
            input.consume(BYTE_ORDER_MARK.len());
        }
        Ok(Self { path, input, place, line: 1, in_array: false })
    }

    pub fn is_dump(&self) -> bool {
        matches!(self.place, Place::Document(_))
    }

    /// The next document, and where it starts.
    pub fn next_document(&mut self) -> Result<Option<(Place, Document)>> {
        let bytes = match &mut self.place {
            Place::Document(number) => {
                *number += 1;
                self.bson()
            }
            Place::Line(_) => self.json(),
        };
        let refuse = |problem: &dyn fmt::Display| fault(self.path, Some(self.place), problem);
        let Some(bytes) = bytes.map_err(|error| refuse(&error))? else { return Ok(None) };
        Ok(Some((self.place, Document::parse(bytes.into()).map_err(|error| refuse(&error.message()))?)))
    }

    fn bson(&mut self) -> Attempt<Option<Vec<u8>>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let cut_short = |error| format!("the document is cut short: {error}");
        let mut header = [0; 4];
        self.input.read_exact(&mut header).map_err(cut_short)?;
        let size = u32::from_le_bytes(header) as usize;
        if !(5..=MAX_COMMAND_SIZE).contains(&size) {
            return Err(format!("this is not BSON: no document has {size} bytes").into());
        }
        let mut bytes = header.to_vec();
        bytes.resize(size, 0);
        self.input.read_exact(&mut bytes[4..]).map_err(cut_short)?;
        Ok(Some(bytes))
    }

    fn json(&mut self) -> Attempt<Option<Vec<u8>>> {
        if !self.seek_document()? {
            return Ok(None);
        }
        let start = self.line;
        let mut text = self.take(MAX_JSON_BYTES);
        let parsed = serde_json::Value::deserialize(&mut serde_json::Deserializer::from_reader(&mut text));
        if text.limit() == 0 {
            return Err("the document is too large".into());
        }
        let mut json = parsed.map_err(|error| {
            // An unclosed document is best found by its start.
            if !error.is_eof() {
                self.place = Place::Line(start + error.line().saturating_sub(1));
            }
            // The parser counts lines from the document's start.
            let place = format!(" at line {} column {}", error.line(), error.column());
            match error.to_string().replace(&place, "") {
                problem if problem == "expected value" => format!("{problem}; {SHELL_ADVICE}"),
                problem => problem,
            }
        })?;
        convert_dates(&mut json)?;
        match bson::Bson::try_from(json).map_err(|error| format!("invalid Extended JSON: {error}"))? {
            bson::Bson::Document(document) => Ok(Some(document.to_vec()?)),
            other => Err(format!("expected a document, found {other}").into()),
        }
    }

    /// Passes the space, commas and brackets around documents. False at the end of the file.
    fn seek_document(&mut self) -> Attempt<bool> {
        loop {
            self.place = Place::Line(self.line);
            match (self.input.fill_buf()?.first(), self.in_array) {
                (Some(b'{'), _) => return Ok(true),
                (None, false) => return Ok(false),
                (None, true) => return Err("the file ends before its array does".into()),
                (Some(b'['), false) | (Some(b']'), true) => self.in_array = !self.in_array,
                (Some(b'\n'), _) => self.line += 1,
                (Some(b' ' | b'\t' | b'\r' | b','), _) => {}
                (Some(byte), _) => {
                    let found = byte.escape_ascii();
                    return Err(format!("expected a JSON document in UTF-8, found '{found}'").into());
                }
            }
            self.input.consume(1);
        }
    }
}

/// Rewrites the dates that `bson` refuses: those with an offset such as `+0100`, which Python and
/// older versions of mongoexport write.
fn convert_dates(json: &mut serde_json::Value) -> Attempt<()> {
    if let Some(date) = json.get_mut("$date")
        && let Some(text) = date.as_str().filter(|text| bson::DateTime::parse_rfc3339_str(text).is_err())
    {
        let advice = |_| format!("expected a date such as \"2025-03-01T08:00:00Z\", found {date}");
        let moment: jiff::Timestamp = text.parse().map_err(advice)?;
        *date =
            serde_json::json!({ "$numberLong": moment.as_nanosecond().div_euclid(1_000_000).to_string() });
    }
    match json {
        serde_json::Value::Array(items) => items.iter_mut().try_for_each(convert_dates),
        serde_json::Value::Object(fields) => fields.values_mut().try_for_each(convert_dates),
        _ => Ok(()),
    }
}

/// Counts the lines that the JSON parser takes.
impl Read for Documents<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.line += buffer[..length].iter().filter(|byte| **byte == b'\n').count();
        Ok(length)
    }
}
