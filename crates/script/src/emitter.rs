//! `mapReduce`'s `emit`.

use std::cell::RefCell;
use std::rc::Rc;

use pulkdb_value::{ArrayBuilder, Result, Value, ensure, error};

use crate::link::Link;

/// For what one document emits.
const EMIT_LIMIT: usize = 100 * 1024 * 1024;

pub(crate) struct Emitter {
    link: Rc<Link>,
    /// `None` unless a map function is running.
    emitted: RefCell<Option<ArrayBuilder>>,
}

impl Emitter {
    pub fn new(link: Rc<Link>) -> Self {
        Self { link, emitted: RefCell::default() }
    }

    /// An array of `{k, v}`.
    pub fn gather(&self, map: impl FnOnce() -> rquickjs::Result<()>) -> rquickjs::Result<Value> {
        let empty = self.emitted.borrow_mut().insert(ArrayBuilder::new()).size();
        let outcome = map();
        let pairs = self.emitted.take().unwrap_or_default();
        self.link.give_back(pairs.size() - empty);
        self.link.expect(pairs.size());
        outcome.map(|()| pairs.finish().into())
    }

    pub fn emit(&self, arguments: Vec<Value>) -> Result<()> {
        let mut emitted = self.emitted.borrow_mut();
        let pairs = emitted.as_mut().ok_or_else(|| error!(9712400, "Misplaced call to 'emit'"))?;
        let [key, value]: [Value; 2] =
            arguments.try_into().map_err(|_| error!(31220, "emit takes 2 args"))?;
        let before = pairs.size();
        ensure!(
            before + key.size() + value.size() < EMIT_LIMIT,
            31292,
            "Size of emitted values exceeds the set size limit of {EMIT_LIMIT} bytes"
        );
        pairs.push_document(|pair| {
            _ = pair.push("k", if key.is_nullish() { Value::Null } else { key }).push("v", value)
        });
        self.link.take(pairs.size() - before);
        Ok(())
    }
}
