//! Writes in key order, which hide whatever is stored beneath them.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use basalt_proto::Result;
use bytes::Bytes;
use smallvec::SmallVec;

use crate::Visitor;

/// Most keys fit inline, so a search follows no pointer to compare them.
pub type Key = SmallVec<[u8; 32]>;
/// A new value, or a deletion.
pub type Write = Option<Bytes>;

const LEAF_KEYS: usize = 128;
/// What the maps and the allocator spend on a leaf, and on a write beyond its own bytes.
const LEAF_BYTES: usize = 1024;
const WRITE_BYTES: usize = 160;

/// A copy-on-write map. A clone costs nothing, and a change copies only the leaf that it touches,
/// and that only while a clone exists.
#[derive(Clone, Default)]
pub struct Layer {
    leaves: Arc<Vec<Leaf>>,
    bytes: usize,
}

#[derive(Clone, Default)]
struct Leaf {
    /// No key of this leaf is lower, unless it is the first leaf.
    from: Key,
    writes: Arc<BTreeMap<Key, Write>>,
}

impl Layer {
    pub fn is_empty(&self) -> bool {
        self.leaves.is_empty()
    }

    /// Roughly the memory that the layer takes.
    pub fn bytes(&self) -> usize {
        self.bytes + self.leaves.len() * LEAF_BYTES
    }

    pub fn get(&self, key: &[u8]) -> Option<&Write> {
        self.leaves.get(self.place_of(key))?.writes.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Write)> {
        self.leaves.iter().flat_map(|leaf| leaf.writes.iter())
    }

    /// The writes in `from..to`, which must not be empty.
    pub fn range<'a>(
        &'a self,
        from: &'a [u8],
        to: &'a [u8],
    ) -> impl Iterator<Item = (&'a Key, &'a Write)> {
        let leaves = self.leaves.get(self.place_of(from)..=self.place_of(to)).unwrap_or_default();
        leaves.iter().flat_map(move |leaf| range(&leaf.writes, from, to))
    }

    pub fn overlaps(&self, from: &[u8], to: &[u8]) -> bool {
        self.range(from, to).next().is_some()
    }

    pub fn insert(&mut self, key: Key, write: Write) {
        let (place, key_bytes) = (self.place_of(&key), key.len());
        let leaves = Arc::make_mut(&mut self.leaves);
        if leaves.is_empty() {
            leaves.push(Leaf::default());
        }
        let writes = Arc::make_mut(&mut leaves[place].writes);
        self.bytes += weight(key_bytes, &write);
        self.bytes -= writes.insert(key, write).map_or(0, |old| weight(key_bytes, &old));
        if writes.len() > LEAF_KEYS
            && let Some(from) = writes.keys().nth(LEAF_KEYS / 2).cloned()
        {
            let writes = Arc::new(writes.split_off(&from));
            leaves.insert(place + 1, Leaf { from, writes });
        }
    }

    /// Forgets any write of `key`, so that what is beneath shows again.
    pub fn remove(&mut self, key: &[u8]) {
        let Some(old) = self.get(key) else { return };
        self.bytes -= weight(key.len(), old);
        let place = self.place_of(key);
        let leaves = Arc::make_mut(&mut self.leaves);
        let writes = Arc::make_mut(&mut leaves[place].writes);
        writes.remove(key);
        if writes.is_empty() {
            leaves.remove(place);
        }
    }

    fn place_of(&self, key: &[u8]) -> usize {
        self.leaves.get(1..).map_or(0, |later| later.partition_point(|leaf| leaf.from[..] <= *key))
    }
}

fn weight(key_bytes: usize, write: &Write) -> usize {
    WRITE_BYTES + key_bytes + write.as_ref().map_or(0, Bytes::len)
}

pub fn range<'a>(
    writes: &'a BTreeMap<Key, Write>,
    from: &[u8],
    to: &[u8],
) -> impl Iterator<Item = (&'a Key, &'a Write)> + use<'a> {
    writes.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)))
}

/// Shows `visit` the keys that `scan_beneath` finds, as `writes` of the same range change them.
pub fn scan_through<'a>(
    writes: impl Iterator<Item = (&'a Key, &'a Write)>,
    scan_beneath: impl FnOnce(&mut Visitor) -> Result<()>,
    visit: &mut Visitor,
) -> Result<()> {
    let mut writes = writes.peekable();
    if writes.peek().is_none() {
        return scan_beneath(visit);
    }
    let mut flow = ControlFlow::Continue(());
    let mut show = |key: &[u8], value: Option<&[u8]>| {
        if let (ControlFlow::Continue(()), Some(value)) = (flow, value) {
            flow = visit(key, value)?;
        }
        Ok(flow)
    };
    scan_beneath(&mut |key, stored| {
        while let Some((earlier, write)) = writes.next_if(|(written, _)| written[..] < *key) {
            if show(earlier, write.as_deref())?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        match writes.next_if(|(written, _)| written[..] == *key) {
            Some((_, write)) => show(key, write.as_deref()),
            None => show(key, Some(stored)),
        }
    })?;
    for (key, write) in writes {
        if show(key, write.as_deref())?.is_break() {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_layer_and_its_clones_read_like_maps_given_the_same_writes() {
        let key = |number: u16| Key::from_slice(&number.to_be_bytes());
        for seed in 0..10 {
            let mut random = StdRng::seed_from_u64(seed);
            let (mut layer, mut model, mut clones) =
                (Layer::default(), BTreeMap::new(), Vec::new());
            for step in 0..4000_u32 {
                let number = random.random_range(0..1500);
                if random.random_ratio(1, 400) {
                    for number in number / 2..number {
                        layer.remove(&key(number));
                        model.remove(&key(number));
                    }
                    clones.push((layer.clone(), model.clone()));
                } else {
                    let write = random.random_ratio(3, 4).then(|| step.to_string().into());
                    layer.insert(key(number), write.clone());
                    model.insert(key(number), write);
                }
                let (from, to) = (key(number), key(number + random.random_range(1..200)));
                assert_eq!(layer.get(&to), model.get(&to), "seed {seed}");
                assert!(layer.range(&from, &to).eq(range(&model, &from, &to)), "seed {seed}");
            }
            model.keys().for_each(|key| layer.remove(key));
            assert!(layer.is_empty() && layer.bytes() == 0, "seed {seed}");
            assert!(clones.iter().all(|(layer, model)| layer.iter().eq(model)), "seed {seed}");
        }
    }
}
