//! Reading values out of shared leaves.

use std::borrow::Borrow;
use std::sync::Arc;

use bytes::Bytes;

use super::{Leaf, Value};

/// Hands out the values of one leaf without copying them.
pub(crate) struct Values<'a> {
    pub leaf: &'a Arc<Leaf>,
    /// The leaf's buffer, made on first need: most index entries have empty values.
    buffer: Option<Bytes>,
}

struct Owner(Arc<Leaf>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        self.0.buffer()
    }
}

impl<'a> Values<'a> {
    pub fn of(leaf: &'a Arc<Leaf>) -> Self {
        Self { leaf, buffer: None }
    }

    /// The value of an entry, or `None` for a tombstone.
    #[inline(always)]
    pub fn get(&mut self, at: usize) -> Option<Bytes> {
        match self.leaf.value(at) {
            Value::Borrowed([]) => Some(Bytes::new()),
            Value::Borrowed(bytes) => Some(
                self.buffer
                    .get_or_insert_with(|| Bytes::from_owner(Owner(self.leaf.clone())))
                    .slice_ref(bytes),
            ),
            Value::Shared(bytes) => Some(bytes.clone()),
            Value::Tombstone => None,
        }
    }
}

/// Looks up the keys that have no answer yet in one layer, whose `leaf_for` gives the leaf where a key
/// belongs. Neighbouring keys share one descent. It stops once the leaves take over `room` bytes, and returns how
/// many of the first keys are done.
pub(crate) fn look_up_each<L: Borrow<Arc<Leaf>>>(
    keys: &[&[u8]],
    answers: &mut [Option<Option<Bytes>>],
    mut room: Option<usize>,
    mut leaf_for: impl FnMut(&[u8]) -> crate::Result<L>,
) -> crate::Result<usize> {
    let mut open =
        keys.iter().zip(answers).enumerate().filter(|(_, (_, answer))| answer.is_none()).peekable();
    while let Some((at, (key, answer))) = open.next() {
        if room == Some(0) {
            return Ok(at);
        }
        let leaf = leaf_for(key)?;
        room = room.map(|room| room.saturating_sub(leaf.borrow().memory()));
        let mut values = Values::of(leaf.borrow());
        *answer = values.leaf.search(key).ok().map(|at| values.get(at));
        let mut neighbours = 0;
        while let Some((_, (key, answer))) = open.peek_mut() {
            neighbours += 1;
            if neighbours == 3 {
                values.leaf.warm();
            }
            match values.leaf.search(key) {
                Ok(at) => **answer = Some(values.get(at)),
                Err(at) if at == 0 || at == values.leaf.len() => break,
                Err(_) => {}
            }
            open.next();
        }
    }
    Ok(keys.len())
}
