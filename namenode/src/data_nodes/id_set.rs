//! A sorted set of block ids, which stores the gaps between them. An id takes two or three bytes.

use std::collections::BTreeMap;

use prost::encoding::{decode_varint, encode_varint};

const LONGEST_GAP_BYTES: usize = 10;
/// Ids are added at the end of a chunk until it has this many bytes, which leaves it within 256.
const FULL_BYTES: usize = 256 - LONGEST_GAP_BYTES;
/// A chunk that shrinks below this joins the one before it.
const FEWEST_BYTES: usize = 64;

/// A chunk has the ids from its key up to the next chunk's. The first key is `i64::MIN`.
#[derive(Clone, Default)]
pub struct IdSet {
    chunks: BTreeMap<i64, Chunk>,
    len: usize,
}

#[derive(Clone)]
struct Chunk {
    /// The highest id, or the chunk's key if it has none.
    last: i64,
    /// Each id as a varint of its distance from the one before it, or from the key.
    gaps: Vec<u8>,
}

impl IdSet {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The ids from `first` on, in order.
    pub fn starting_at(&self, first: i64) -> impl Iterator<Item = i64> {
        let key = self.chunks.range(..=first).next_back().map_or(first, |(&key, _)| key);
        let ids = self.chunks.range(key..).flat_map(|(&key, chunk)| chunk.ids(key));
        ids.skip_while(move |&id| id < first)
    }

    pub fn insert(&mut self, id: i64) {
        let (key, chunk) = match self.chunks.range_mut(..=id).next_back() {
            Some((&key, chunk)) if id <= chunk.last || chunk.gaps.len() < FULL_BYTES => {
                (key, chunk)
            }
            full => {
                let key = full.map_or(i64::MIN, |(_, chunk)| chunk.last + 1);
                self.chunks.insert(key, Chunk::new(key, &[id]));
                self.len += 1;
                return;
            }
        };
        self.len += usize::from(chunk.set(key, id, true));
        if chunk.gaps.len() >= FULL_BYTES + LONGEST_GAP_BYTES {
            let ids = self.take(key);
            self.store(key, &ids);
        }
    }

    pub fn remove(&mut self, id: i64) {
        let Some((&key, chunk)) = self.chunks.range_mut(..=id).next_back() else { return };
        if !chunk.set(key, id, false) {
            return;
        }
        self.len -= 1;
        if chunk.gaps.len() < chunk.gaps.capacity() / 2 {
            chunk.gaps.shrink_to_fit();
        }
        if chunk.gaps.len() < FEWEST_BYTES
            && let Some((&previous, _)) = self.chunks.range(..key).next_back()
        {
            let ids = [self.take(previous), self.take(key)].concat();
            self.store(previous, &ids);
        }
    }

    fn take(&mut self, key: i64) -> Vec<i64> {
        self.chunks.remove(&key).map_or_else(Vec::new, |chunk| chunk.ids(key).collect())
    }

    /// Stores `ids` in one chunk, or in halves if they would fill it.
    fn store(&mut self, key: i64, ids: &[i64]) {
        let chunk = Chunk::new(key, ids);
        if chunk.gaps.len() < FULL_BYTES {
            self.chunks.insert(key, chunk);
        } else {
            let (lower, upper) = ids.split_at(ids.len() / 2);
            self.store(key, lower);
            self.store(upper[0], upper);
        }
    }
}

impl Extend<i64> for IdSet {
    fn extend<I: IntoIterator<Item = i64>>(&mut self, ids: I) {
        ids.into_iter().for_each(|id| self.insert(id));
    }
}

impl Chunk {
    fn new(key: i64, ids: &[i64]) -> Self {
        let mut chunk = Self { last: key, gaps: Vec::new() };
        ids.iter().for_each(|&id| chunk.push(id));
        chunk
    }

    fn push(&mut self, id: i64) {
        encode_varint(id.abs_diff(self.last), &mut self.gaps);
        self.last = id;
    }

    fn ids(&self, key: i64) -> impl Iterator<Item = i64> {
        let mut rest = &self.gaps[..];
        std::iter::successors(next_id(&mut rest, key), move |&id| next_id(&mut rest, id))
    }

    /// Adds or removes `id`, and says whether that changed anything.
    fn set(&mut self, key: i64, id: i64, is_member: bool) -> bool {
        if is_member && id > self.last {
            self.push(id);
            return true;
        }
        let (mut before, mut rest) = (key, &self.gaps[..]);
        let (start, mut after) = loop {
            let start = self.gaps.len() - rest.len();
            match next_id(&mut rest, before) {
                Some(found) if found < id => before = found,
                found => break (start, found),
            }
        };
        if (after == Some(id)) == is_member {
            return false;
        }
        if !is_member {
            after = next_id(&mut rest, id);
        }
        let end = self.gaps.len() - rest.len();
        let mut patch = Self::new(before, &[]);
        is_member.then_some(id).into_iter().chain(after).for_each(|id| patch.push(id));
        if end == self.gaps.len() {
            self.last = patch.last;
        }
        self.gaps.splice(start..end, patch.gaps);
        true
    }
}

fn next_id(gaps: &mut &[u8], before: i64) -> Option<i64> {
    if gaps.is_empty() {
        return None;
    }
    decode_varint(gaps).ok().map(|gap| before.wrapping_add_unsigned(gap))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_matches_a_plain_set_at_any_density() {
        for (seed, step) in [(1, 1), (2, 333), (3, i64::MAX / 1000)] {
            let mut rng = StdRng::seed_from_u64(seed);
            let (mut set, mut model) = (IdSet::default(), BTreeSet::new());
            for round in 0..12_000 {
                let id = match rng.random_range(0..100) {
                    0 => i64::MIN,
                    1 => i64::MAX,
                    _ => rng.random_range(-1000..1000) * step,
                };
                // The set grows and shrinks by turns.
                if rng.random_bool(if round / 3000 % 2 == 0 { 0.9 } else { 0.05 }) {
                    set.insert(id);
                    model.insert(id);
                } else {
                    set.remove(id);
                    model.remove(&id);
                }
                assert_eq!(set.len(), model.len());
                assert!(set.starting_at(id).take(3).eq(model.range(id..).take(3).copied()));
                assert!(round % 100 != 0 || set.starting_at(i64::MIN).eq(model.iter().copied()));
            }
        }
    }

    #[test]
    fn it_stays_small_however_it_is_filled_and_thinned() {
        let bytes_per_id = |set: &IdSet| {
            // The nodes of the map may be half empty.
            let bytes = |chunk: &Chunk| chunk.gaps.capacity() + 2 * size_of::<(i64, Chunk)>();
            set.chunks.values().map(bytes).sum::<usize>() as f64 / set.len() as f64
        };
        let rising: Vec<_> = (0..20_000).map(|place| (1 << 50) + place * 333).collect();
        let falling = rising.iter().rev().copied().collect();
        for (ids, most) in [(rising, 3.0), (falling, 6.0)] {
            let mut set = IdSet::default();
            set.extend(ids.iter().copied());
            assert!(bytes_per_id(&set) < most, "{}", bytes_per_id(&set));
            ids.iter().filter(|&id| id % 100 != 0).for_each(|&id| set.remove(id));
            assert!(bytes_per_id(&set) < 12.0, "{}", bytes_per_id(&set));
        }
    }
}
