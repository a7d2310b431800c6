//! A copy-on-write B+tree of byte strings.
//!
//! Cloning a tree clones its root. A write copies the nodes on its path that another tree shares, and
//! changes the others in place, so a batch of writes copies each node at most once.

mod cursor;
mod leaf;
mod slices;
mod values;

use std::sync::Arc;

use bytes::Bytes;

pub(crate) use cursor::Cursor;
pub(crate) use leaf::{Leaf, Value};
pub(crate) use slices::{compare, shared_prefix, warm};
pub(crate) use values::{Values, look_up_each};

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

    /// The leaf where a key belongs, and whether that is the last one.
    #[inline]
    fn leaf_for<'a>(mut node: &'a Node, key: &[u8]) -> (&'a Arc<Leaf>, bool) {
        let mut last = true;
        loop {
            match node {
                Node::Leaf(leaf) => return (leaf, last),
                Node::Branch(branch) => node = &branch.children[branch.child_for(key, &mut last)],
            }
        }
    }

    pub fn find(&self, key: &[u8]) -> Option<(&Arc<Leaf>, usize)> {
        let (leaf, last) = Self::leaf_for(self.root.as_ref()?, key);
        Some((leaf, search(leaf, key, last).ok()?))
    }

    /// [`Tree::get`] for each key that has no answer yet.
    pub fn get_each(&self, keys: &[&[u8]], answers: &mut [Option<Option<Bytes>>]) -> crate::Result<()> {
        self.root.as_ref().map_or(Ok(()), |root| {
            look_up_each(keys, answers, None, |key| Ok(Self::leaf_for(root, key).0)).map(drop)
        })
    }

    /// The entry for a key, which is `Some(None)` if it is a tombstone.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.find(key).map(|(leaf, at)| Values::of(leaf).get(at))
    }

    pub fn insert(&mut self, key: &[u8], value: Value) {
        let root = self.root.get_or_insert_with(|| Node::Leaf(Arc::default()));
        if let Some(split) = root.insert(key, value, true, &mut self.bytes) {
            root.grow(split);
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
        if let Some(root) = &newer.root {
            self.absorb_node(root, keep_tombstones, matches!(root, Node::Branch(_)));
        }
    }

    fn absorb_node(&mut self, node: &Node, keep_tombstones: bool, in_bulk: bool) {
        let leaf = match node {
            Node::Leaf(leaf) => leaf,
            Node::Branch(branch) => {
                return branch
                    .children
                    .iter()
                    .for_each(|child| self.absorb_node(child, keep_tombstones, in_bulk));
            }
        };
        let unwanted = |at| !keep_tombstones && matches!(leaf.value(at), Value::Tombstone);
        // Bulk inserts and index builds bring whole leaves that go at the end, and need no copying.
        if in_bulk && self.last_key().is_none_or(|last| last < leaf.key(0)) && !(0..leaf.len()).any(unwanted)
        {
            return self.append(leaf);
        }
        for at in 0..leaf.len() {
            if unwanted(at) { self.remove(leaf.key(at)) } else { self.insert(leaf.key(at), leaf.value(at)) }
        }
    }

    fn last_key(&self) -> Option<&[u8]> {
        let mut node = self.root.as_ref()?;
        loop {
            match node {
                Node::Leaf(leaf) => return Some(leaf.key(leaf.len() - 1)),
                Node::Branch(branch) => node = branch.children.last()?,
            }
        }
    }

    fn append(&mut self, leaf: &Arc<Leaf>) {
        self.bytes += (0..leaf.len()).map(|at| leaf.entry_bytes(at)).sum::<usize>();
        let upper = Node::Leaf(leaf.clone());
        let separator = self.last_key().map(|last| separator(last, leaf.key(0)).to_vec());
        let (Some(root), Some(separator)) = (&mut self.root, separator) else {
            return self.root = Some(upper);
        };
        if let Some(split) = root.append(Split { separator, upper }) {
            root.grow(split);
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

impl Node {
    fn insert(&mut self, key: &[u8], value: Value, mut last: bool, bytes: &mut usize) -> Option<Split> {
        match self {
            Node::Leaf(leaf) => {
                let leaf = Arc::make_mut(leaf);
                let found = search(leaf, key, last);
                let (Ok(at) | Err(at)) = found;
                if found.is_ok() {
                    *bytes -= leaf.entry_bytes(at);
                    leaf.replace(at, key, value);
                } else {
                    leaf.insert(at, key, value);
                }
                *bytes += leaf.entry_bytes(at);
                let full = leaf.len() > MAX_LEAF_ENTRIES || leaf.copy_cost() > MAX_LEAF_BYTES;
                (full && leaf.len() > 1).then(|| {
                    // Ascending keys leave full leaves behind them.
                    let upper =
                        if last && at + 1 == leaf.len() { leaf.split_last() } else { leaf.split_half() };
                    let separator = separator(leaf.key(leaf.len() - 1), upper.key(0)).to_vec();
                    Split { separator, upper: Node::Leaf(Arc::new(upper)) }
                })
            }
            Node::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                let at = branch.child_for(key, &mut last);
                let split = branch.children[at].insert(key, value, last, bytes)?;
                branch.adopt(at, split, last)
            }
        }
    }

    /// Adds a leaf to the right of all the others.
    fn append(&mut self, leaf: Split) -> Option<Split> {
        let Node::Branch(branch) = self else { return Some(leaf) };
        let branch = Arc::make_mut(branch);
        let at = branch.children.len() - 1;
        let split = branch.children[at].append(leaf)?;
        branch.adopt(at, split, true)
    }

    /// Turns a root that has split into a branch above its two parts.
    fn grow(&mut self, split: Split) {
        let mut branch = Branch { separators: Arc::default(), children: vec![self.clone()] };
        branch.adopt(0, split, true);
        *self = Node::Branch(Arc::new(branch));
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

    /// Takes in the upper part of a child, and splits in turn if that is one too many.
    fn adopt(&mut self, after: usize, split: Split, last: bool) -> Option<Split> {
        Arc::make_mut(&mut self.separators).insert(after, &split.separator, Value::Borrowed(&[]));
        self.children.insert(after + 1, split.upper);
        (self.children.len() > MAX_CHILDREN).then(|| self.split(last))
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
