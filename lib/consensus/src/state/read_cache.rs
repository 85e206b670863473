//! What gets and scans have found in RocksDB, which costs a tenth as much to find here.

use std::sync::Arc;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::layer::{Key, Layer};

/// What the cache and the allocator spend on a key beyond its bytes and its value's.
const VALUE_OVERHEAD: usize = 160;
/// This exceeds the real cost, to bound the number of ranges, since a write-back looks at each.
const RANGE_OVERHEAD: usize = 512;
/// The cache makes a shard for every 32 expected items, and a shard must hold the longest run.
const EXPECTED_RANGES: usize = 256;
const RUN_BYTES: usize = 256 << 10;

pub struct ReadCache {
    /// An absent key is held as `None`.
    pub values: Cache<Key, Option<Bytes>, BySize>,
    pub ranges: Cache<(Key, Key), Arc<Run>, BySize>,
}

impl ReadCache {
    pub fn new(bytes: usize) -> Self {
        let (for_values, for_ranges) = (bytes / 4 * 3, bytes / 4);
        let expected_values = for_values / (2 * VALUE_OVERHEAD);
        Self {
            values: Cache::with_weighter(expected_values, for_values as u64, BySize),
            ranges: Cache::with_weighter(EXPECTED_RANGES, for_ranges as u64, BySize),
        }
    }

    /// Follows the database, which has taken these writes.
    pub fn follow(&self, written: &Layer) {
        for (key, write) in written.iter() {
            if let (Some((key, _)), Some(_)) = (self.values.remove(key), write) {
                self.values.insert(key, write.clone());
            }
        }
        self.ranges.retain(|(from, to), _| !written.overlaps(from, to));
    }

    pub fn clear(&self) {
        self.values.clear();
        self.ranges.clear();
    }
}

/// The first keys of a range, with their values.
#[derive(Clone, Default)]
pub struct Run {
    bytes: Vec<u8>,
    /// The length of each key and of its value.
    lengths: Vec<(u32, u32)>,
    is_full: bool,
    /// The range has no other keys.
    is_whole: bool,
}

impl Run {
    pub fn len(&self) -> usize {
        self.lengths.len()
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.bytes[..];
        self.lengths.iter().map(move |&(key, value)| {
            let pair;
            (pair, rest) = rest.split_at((key + value) as usize);
            pair.split_at(key as usize)
        })
    }

    /// Adds the range's next key, unless the run has reached its limit.
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.is_full |= self.bytes.len() + key.len() + value.len() > RUN_BYTES;
        if !self.is_full {
            self.bytes.extend_from_slice(key);
            self.bytes.extend_from_slice(value);
            self.lengths.push((key.len() as u32, value.len() as u32));
        }
    }

    /// Notes that every key of the range has been pushed.
    pub fn end(&mut self) {
        self.is_whole = !self.is_full;
    }
}

#[derive(Clone)]
pub struct BySize;

impl Weighter<Key, Option<Bytes>> for BySize {
    fn weight(&self, key: &Key, value: &Option<Bytes>) -> u64 {
        (VALUE_OVERHEAD + key.len() + value.as_ref().map_or(0, Bytes::len)) as u64
    }
}

impl Weighter<(Key, Key), Arc<Run>> for BySize {
    fn weight(&self, (from, to): &(Key, Key), run: &Arc<Run>) -> u64 {
        let lengths = run.lengths.capacity() * size_of::<(u32, u32)>();
        (RANGE_OVERHEAD + from.len() + to.len() + run.bytes.capacity() + lengths) as u64
    }
}
