//! Calls a stage's JavaScript for many rows at once, since each trip to its process costs more than a simple call.
//!
//! The calls keep their order, and an error waits for its row.

use std::collections::VecDeque;
use std::sync::Arc;

use pulkdb_expression::{Expression, ScriptCall};
use pulkdb_value::{Result, Row, Value};

use crate::{Cursor, Flow, Operation, Progress, Run, Sink, Stage};

/// Puts a stage that reads ahead before the one whose call can be made early.
pub(crate) fn insert(stages: &mut Vec<Stage>) {
    let call = |stage: &Stage| stage.operation.evaluated_once().into_iter().find_map(Expression::script_call);
    let found = stages.iter().enumerate().find_map(|(at, stage)| Some((at, call(stage)?)));
    // Rows past a limit must not be run at all.
    if let Some((at, call)) = found
        && call.is_independent()
        && stages[at..].iter().all(|stage| stage.name != "$limit")
    {
        stages.insert(at, Stage::new(stages[at].name, call));
    }
}

impl Operation for ScriptCall {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        let (rows, inputs, answers) = Default::default();
        Ok(Box::new(Ahead { call: self, input, rows, inputs, answers, end: None }))
    }

    fn explain(&self) -> Value {
        Value::Missing
    }
}

struct Ahead {
    call: Arc<ScriptCall>,
    input: Box<dyn Cursor>,
    rows: VecDeque<Row>,
    /// For the first of the rows.
    answers: VecDeque<Result<Value>>,
    /// For the others.
    inputs: VecDeque<Result<Value>>,
    /// How the last pull of the input ended.
    end: Option<Result<Progress>>,
}

impl Ahead {
    fn gather(&mut self, run: Run) -> Result<Progress> {
        let mut bytes = 0;
        self.input.pull(run, &mut |row| {
            let input = self.call.input(&row, run.cx);
            bytes +=
                input.as_ref().map_or(ScriptCall::MOST_BYTES, |input| input.size() + row.document.size());
            self.inputs.push_back(input);
            self.rows.push_back(row);
            Ok(if bytes < ScriptCall::MOST_BYTES && self.rows.len() < ScriptCall::MOST_ROWS {
                Flow::Continue
            } else {
                Flow::Stop
            })
        })
    }

    fn answer(&mut self, run: Run) -> Result<()> {
        match self.inputs.pop_front_if(|input| input.is_err()) {
            Some(failure) => self.answers.push_back(failure),
            None => {
                self.answers = self.call.run(self.inputs.iter().flatten(), run.cx)?.into();
                self.inputs.drain(..self.answers.len());
            }
        }
        Ok(())
    }
}

impl Cursor for Ahead {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        loop {
            while let Some(row) = self.rows.pop_front() {
                run.cx.check()?;
                if self.answers.is_empty() {
                    self.answer(run)?;
                }
                self.call.provide(self.answers.pop_front());
                if sink(row)? == Flow::Stop {
                    return Ok(Progress::Paused);
                }
            }
            match self.end.take() {
                None | Some(Ok(Progress::Paused)) => match self.gather(run) {
                    Err(error) if error.is_interruption() => return Err(error),
                    end => self.end = Some(end),
                },
                Some(end) => return end,
            }
        }
    }
}
