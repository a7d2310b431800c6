//! What the outputs of a window stage take from each row of a partition: a column each, and one of `sortBy` fields.

use pulkdb_value::{Charge, Context, Document, Result, Value};

use crate::Run;
use crate::row_store::Tape;
use crate::spill::Holding;

pub(super) struct Columns {
    width: usize,
    /// The values of the first rows, row after row.
    values: Vec<Value>,
    rows: usize,
    bytes: usize,
    holding: Holding,
    /// The later rows, each as a document whose names are the places of the columns.
    overflow: Option<Tape>,
}

#[derive(Clone, Copy)]
pub(super) struct Column<'a>(&'a Columns, usize);

impl Columns {
    pub fn new(width: usize, room: usize) -> Self {
        Self {
            width,
            values: Vec::new(),
            rows: 0,
            bytes: 0,
            holding: Holding::spilling(room),
            overflow: None,
        }
    }

    /// Adds a row, which has a value for each column.
    pub fn push(&mut self, row: &[Value], run: Run) -> Result<()> {
        let bytes = size_of_val(row) + row.iter().map(Value::size).sum::<usize>();
        Charge::check(2 * bytes)?;
        self.bytes += bytes;
        let tape = match &mut self.overflow {
            Some(tape) => tape,
            none if self.holding.is_full(self.bytes)? => none.insert(Tape::create(run)?),
            None => {
                self.values.extend(row.iter().map(Value::detach));
                self.rows += 1;
                return Ok(());
            }
        };
        tape.push(
            &Document::from_iter(row.iter().enumerate().map(|(at, value)| (at.to_string(), value))).into(),
        )
    }

    /// Must come between pushing and reading.
    pub fn flush(&mut self) -> Result<()> {
        self.overflow.as_mut().map_or(Ok(()), Tape::flush)
    }

    pub fn column(&self, at: usize) -> Column<'_> {
        Column(self, at)
    }
}

impl Column<'_> {
    #[inline]
    pub fn len(self) -> usize {
        self.0.rows + self.0.overflow.as_ref().map_or(0, Tape::len)
    }

    #[inline]
    pub fn get(self, row: usize) -> Result<Value> {
        let Self(columns, at) = self;
        match (&columns.overflow, row.checked_sub(columns.rows)) {
            (Some(tape), Some(row)) => Ok(tape.get(row)?.document.get(&at.to_string()).detach()),
            _ => Ok(columns.values[row * columns.width + at].clone()),
        }
    }

    /// The first row from `start` on whose value passes `test`, or else the number of rows.
    #[inline]
    pub fn find(self, start: usize, test: impl Fn(&Value) -> bool) -> Result<usize> {
        for row in start..self.len() {
            Context::check_current()?;
            if test(&self.get(row)?) {
                return Ok(row);
            }
        }
        Ok(self.len())
    }
}
