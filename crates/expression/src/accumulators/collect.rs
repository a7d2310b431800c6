//! Accumulators that gather all their inputs into an array, a set or a document.

use foldhash::HashSet;
use pulkdb_value::display::Computed;
use pulkdb_value::{
    ArrayBuilder, ArrayRef, Code, Collation, Context, Document, Result, Value, ValueRef, bail, ensure, key,
};
use smallvec::SmallVec;

use super::{Accumulator, AccumulatorSpec, Kind, items};
use crate::limits::{self, MAX_BYTES};
use crate::operators::last_value_wins;

pub(super) static ACCUMULATORS: &[Kind] = &[
    Kind::unary("$push", start::<false, false>),
    Kind::unary("$concatArrays", start::<true, false>),
    Kind::unary("$addToSet", start::<false, true>),
    Kind::unary("$setUnion", start::<true, true>),
    Kind::unary("$mergeObjects", |spec, _, _| {
        Ok(Box::new(MergeObjects { slot_based: spec.slot_based, ..Default::default() }))
    }),
];

fn start<const FLATTEN: bool, const DISTINCT: bool>(
    spec: &AccumulatorSpec,
    _: Value,
    _: &Context,
) -> Result<Box<dyn Accumulator>> {
    Ok(Box::new(Collect {
        name: spec.name(),
        flatten: FLATTEN,
        slot_based: spec.slot_based,
        items: ArrayBuilder::with_capacity(64),
        seen: DISTINCT.then(|| Box::new(Seen { collation: spec.collation.clone(), ..Seen::default() })),
    }))
}

/// The keys of a set's items.
#[derive(Default)]
struct Seen {
    keys: HashSet<SmallVec<u8, 24>>,
    key: Vec<u8>,
    bytes: usize,
    collation: Option<Collation>,
}

impl Seen {
    /// Whether the value is new.
    fn insert(&mut self, value: ValueRef) -> bool {
        self.key.clear();
        key::encode(value, self.collation.as_ref(), &mut self.key);
        let new = !self.keys.contains(&self.key[..]);
        if new {
            self.keys.insert(self.key[..].into());
            self.bytes += size_of::<Vec<u8>>() + self.key.len();
        }
        new
    }
}

/// Items in the order of their arrival.
struct Collect {
    name: &'static str,
    /// Whether each input is an array of items.
    flatten: bool,
    slot_based: bool,
    items: ArrayBuilder,
    /// Present for a set.
    seen: Option<Box<Seen>>,
}

impl Collect {
    fn push(&mut self, item: ValueRef) -> Result<()> {
        if self.seen.as_mut().is_some_and(|seen| !seen.insert(item)) {
            return Ok(());
        }
        let used = self.items.size() + item.size();
        if used >= MAX_BYTES {
            let limit = format!("Memory limit: {MAX_BYTES} bytes");
            let reason = match self.name {
                "$push" => format!("cannot spill to disk. {limit}"),
                "$addToSet" => format!("cannot spill to disk. Used: {used} bytes. {limit}"),
                "$setUnion" => {
                    format!("spilling to disk will not reduce memory usage. Used: {used}bytes. {limit}")
                }
                _ => format!("spilling to disk will not reduce memory usage. Used: {MAX_BYTES} bytes"),
            };
            bail!(Code::ExceededMemoryLimit, "{} used too much memory and {reason}", self.name);
        }
        limits::push(self.name, &mut self.items, item)
    }

    fn expect_array<'a>(&self, input: ValueRef<'a>) -> Result<ArrayRef<'a>> {
        let name = self.name;
        match input {
            ValueRef::Array(array) => Ok(array),
            _ if self.slot_based => bail!(Code::TypeMismatch, "Expected new value for {name} to be an array"),
            _ => bail!(
                Code::TypeMismatch,
                "{name} requires array inputs, but input {} is of type {}",
                Computed(input),
                input.kind()
            ),
        }
    }
}

impl Accumulator for Collect {
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        match input {
            ValueRef::Missing => Ok(()),
            _ if self.flatten => self.expect_array(input)?.iter().try_for_each(|item| self.push(item)),
            _ => self.push(input),
        }
    }

    fn merge(&mut self, partial: ValueRef, _: &Context) -> Result<()> {
        items(partial).try_for_each(|item| self.push(item))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.items.size() + self.seen.as_ref().map_or(0, |seen| seen.bytes)
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        Ok(self.items.clone().finish().into())
    }
}

/// Documents are set aside and merged in batches, so that the cost stays linear in their size.
#[derive(Default)]
pub(super) struct MergeObjects {
    documents: SmallVec<Document, 3>,
    bytes: usize,
    slot_based: bool,
}

impl MergeObjects {
    fn merged(&self) -> Document {
        last_value_wins(self.documents.iter().flat_map(|document| document.as_ref().iter()))
    }
}

impl Accumulator for MergeObjects {
    fn add(&mut self, input: ValueRef, _: &Context) -> Result<()> {
        const BATCH: usize = 8;
        let ValueRef::Document(document) = input else {
            ensure!(input.is_nullish() || !self.slot_based, 5911200, "$mergeObjects only supports objects");
            ensure!(
                input.is_nullish(),
                40400,
                "$mergeObjects requires object inputs, but input {} is of type {}",
                Computed(input),
                input.kind()
            );
            return Ok(());
        };
        if self.documents.len() >= BATCH && self.bytes > 2 * self.documents[0].size()
            || self.bytes > MAX_BYTES
        {
            let merged = self.merged();
            self.bytes = merged.size();
            self.documents = [merged].into_iter().collect();
            limits::check_size("$mergeObjects", self.bytes + input.size())?;
        }
        self.bytes += input.size();
        self.documents.push(document.to_document());
        Ok(())
    }

    fn merge(&mut self, partial: ValueRef, cx: &Context) -> Result<()> {
        self.add(partial, cx)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes
    }

    fn finish(&self, _: &Context) -> Result<Value> {
        let merged = self.merged();
        limits::check_size("$mergeObjects", merged.size())?;
        Ok(merged.into())
    }
}
