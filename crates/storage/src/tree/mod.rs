//! A copy-on-write B+tree of byte strings.
//!
//! Cloning a tree clones its root. A write copies the nodes on its path that another tree shares, and
//! changes the others in place, so a batch of writes copies each node at most once.

mod cursor;
mod leaf;

use std::sync::Arc;

use bytes::Bytes;

pub(crate) use cursor::Cursor;
pub(crate) use leaf::{Leaf, Value, Values, compare};

const MAX_LEAF_ENTRIES: usize = 128;
const MAX_LEAF_BYTES: usize = 8 << 10;
/// Kept low, because copying a branch touches the reference count of each child.
const MAX_CHILDREN: usize = 16;

#[derive(Clone, Default)]
pub(crate) struct Tree {
    root: Option<Node>,
    bytes: usize,
}

/// No node is ever empty.
#[derive(Clone)]
enum Node {
    Leaf(Arc<Leaf>),
    Branch(Arc<Branch>),
}

#[derive(Clone)]
struct Branch {
    /// Key `i` is above every key of child `i`, and at most any key of child `i + 1`.
    separators: Arc<Leaf>,
    children: Vec<Node>,
}

/// The upper part of a node that grew too large.
struct Split {
    separator: Vec<u8>,
    upper: Node,
}

impl Tree {
    pub fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    /// The memory taken by the entries.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn find(&self, key: &[u8]) -> Option<(&Arc<Leaf>, usize)> {
        let mut node = self.root.as_ref()?;
        let mut last = true;
        loop {
            match node {
                Node::Leaf(leaf) => return Some((leaf, search(leaf, key, last).ok()?)),
                Node::Branch(branch) => node = &branch.children[branch.child_for(key, &mut last)],
            }
        }
    }

    /// The entry for a key, which is `Some(None)` if it is a tombstone.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.find(key).map(|(leaf, at)| Values::of(leaf).get(at))
    }

    pub fn insert(&mut self, key: &[u8], value: Value) {
        let root = self.root.get_or_insert_with(|| Node::Leaf(Arc::default()));
        if let Some(split) = root.insert(key, value, true, &mut self.bytes) {
            let mut branch = Branch { separators: Arc::default(), children: vec![root.clone()] };
            branch.adopt(0, split);
            *root = Node::Branch(Arc::new(branch));
        }
    }

    /// Takes a key out, leaving no tombstone. Nodes are freed when they empty, and never merged.
    pub fn remove(&mut self, key: &[u8]) {
        if self.root.as_mut().is_some_and(|root| root.remove(key, &mut self.bytes)) {
            self.root = None;
        }
        while let Some(Node::Branch(branch)) = &self.root
            && let [only] = &branch.children[..]
        {
            self.root = Some(only.clone());
        }
    }

    /// Writes the entries of `newer` over these. Its tombstones are kept only if there is a layer
    /// below for them to hide.
    pub fn absorb(&mut self, newer: &Tree, keep_tombstones: bool) {
        for (key, value) in newer.entries() {
            match value {
                Value::Tombstone if !keep_tombstones => self.remove(key),
                _ => self.insert(key, value),
            }
        }
    }
}

/// `last` says that the leaf is on the right edge of the tree, where ascending keys arrive.
#[inline]
fn search(leaf: &Leaf, key: &[u8], last: bool) -> Result<usize, usize> {
    if last { leaf.search_from_end(key) } else { leaf.search(key) }
}

/// The shortest prefix of `upper` that is above `lower`.
pub(crate) fn separator<'a>(lower: &[u8], upper: &'a [u8]) -> &'a [u8] {
    &upper[..=shared_prefix(lower, upper)]
}

pub(crate) fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Node {
    fn insert(&mut self, key: &[u8], value: Value, mut last: bool, bytes: &mut usize) -> Option<Split> {
        match self {
            Node::Leaf(leaf) => {
                let leaf = Arc::make_mut(leaf);
                let found = search(leaf, key, last);
                if let Ok(at) = found {
                    *bytes -= leaf.entry_bytes(at);
                    leaf.remove(at);
                }
                let (Ok(at) | Err(at)) = found;
                leaf.insert(at, key, value);
                *bytes += leaf.entry_bytes(at);
                let full = leaf.len() > MAX_LEAF_ENTRIES || leaf.packed_bytes() > MAX_LEAF_BYTES;
                (full && leaf.len() > 1).then(|| {
                    // Ascending keys leave full leaves behind them.
                    let cut = if last && at + 1 == leaf.len() { at } else { leaf.len() / 2 };
                    let separator = separator(leaf.key(cut - 1), leaf.key(cut)).to_vec();
                    let upper = Node::Leaf(Arc::new(leaf.part(cut..leaf.len())));
                    *leaf = leaf.part(0..cut);
                    Split { separator, upper }
                })
            }
            Node::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                let at = branch.child_for(key, &mut last);
                let split = branch.children[at].insert(key, value, last, bytes)?;
                branch.adopt(at, split);
                (branch.children.len() > MAX_CHILDREN).then(|| branch.split(last))
            }
        }
    }

    /// Returns whether the node is now empty.
    fn remove(&mut self, key: &[u8], bytes: &mut usize) -> bool {
        match self {
            Node::Leaf(leaf) => {
                if let Ok(at) = leaf.search(key) {
                    *bytes -= leaf.entry_bytes(at);
                    Arc::make_mut(leaf).remove(at);
                }
                leaf.len() == 0
            }
            Node::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                let at = branch.separators.count_through(key);
                if branch.children[at].remove(key, bytes) {
                    branch.children.remove(at);
                    if !branch.children.is_empty() {
                        Arc::make_mut(&mut branch.separators).remove(at.saturating_sub(1));
                    }
                }
                branch.children.is_empty()
            }
        }
    }
}

impl Branch {
    /// The child that a key belongs in. Clears `last` on leaving the right edge.
    #[inline]
    fn child_for(&self, key: &[u8], last: &mut bool) -> usize {
        let at = search(&self.separators, key, *last).map_or_else(|at| at, |at| at + 1);
        *last &= at + 1 == self.children.len();
        at
    }

    fn adopt(&mut self, after: usize, split: Split) {
        Arc::make_mut(&mut self.separators).insert(after, &split.separator, Value::Borrowed(&[]));
        self.children.insert(after + 1, split.upper);
    }

    fn split(&mut self, last: bool) -> Split {
        let cut = if last { self.children.len() - 2 } else { self.children.len() / 2 };
        let keys = std::mem::take(&mut self.separators);
        self.separators = Arc::new(keys.part(0..cut - 1));
        let upper = Branch {
            separators: Arc::new(keys.part(cut..keys.len())),
            children: self.children.split_off(cut),
        };
        Split { separator: keys.key(cut - 1).to_vec(), upper: Node::Branch(Arc::new(upper)) }
    }
}
