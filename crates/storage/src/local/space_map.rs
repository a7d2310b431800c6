//! A copy-on-write hash trie from spaces to their contents, so that a commit costs about the same
//! among ten spaces as among a hundred thousand.

use std::sync::Arc;

use crate::Space;

const BITS: u32 = 3;
const MAX_BUCKET: usize = 10;

pub(crate) struct SpaceMap<T>(Arc<Node<T>>);

enum Node<T> {
    Bucket(Vec<(Space, Arc<T>)>),
    Branch([SpaceMap<T>; 1 << BITS]),
}

/// The child that holds a space at some depth. Multiplying by an odd number is a bijection, so any two
/// spaces part ways in the end.
fn child(space: Space, depth: u32) -> usize {
    (space.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(BITS * (depth + 1)) % (1 << BITS)) as usize
}

impl<T> SpaceMap<T> {
    pub fn get(&self, space: Space) -> Option<&T> {
        let (mut map, mut depth) = (self, 0);
        loop {
            match &*map.0 {
                Node::Bucket(entries) => {
                    return entries.iter().find(|entry| entry.0 == space).map(|entry| &*entry.1);
                }
                Node::Branch(children) => (map, depth) = (&children[child(space, depth)], depth + 1),
            }
        }
    }

    /// Sets a space, or removes it if `value` is `None`.
    pub fn set(&mut self, space: Space, value: Option<T>) {
        self.set_at(0, space, value.map(Arc::new));
    }

    fn set_at(&mut self, depth: u32, space: Space, value: Option<Arc<T>>) {
        let node = Arc::make_mut(&mut self.0);
        match node {
            Node::Branch(children) => children[child(space, depth)].set_at(depth + 1, space, value),
            Node::Bucket(entries) => {
                entries.retain(|entry| entry.0 != space);
                entries.extend(value.map(|value| (space, value)));
                if entries.len() > MAX_BUCKET {
                    let entries = std::mem::take(entries);
                    *node = Node::Branch(Default::default());
                    entries.into_iter().for_each(|(space, value)| self.set_at(depth, space, Some(value)));
                }
            }
        }
    }

    /// Every space, in no particular order.
    pub fn entries(&self) -> Vec<(Space, &T)> {
        let (mut entries, mut pending) = (Vec::new(), vec![self]);
        while let Some(map) = pending.pop() {
            match &*map.0 {
                Node::Bucket(bucket) => {
                    entries.extend(bucket.iter().map(|(space, value)| (*space, &**value)))
                }
                Node::Branch(children) => pending.extend(children),
            }
        }
        entries
    }
}

// Deriving these would demand the same of `T`.

impl<T> Default for SpaceMap<T> {
    fn default() -> Self {
        Self(Arc::new(Node::Bucket(Vec::new())))
    }
}

impl<T> Clone for SpaceMap<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Node<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Bucket(entries) => Self::Bucket(entries.clone()),
            Self::Branch(children) => Self::Branch(children.clone()),
        }
    }
}
