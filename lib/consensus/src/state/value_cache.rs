//! The latest values of the keys in use, which cost a tenth as much to find here as in RocksDB.

use bytes::Bytes;
use parking_lot::RwLock;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use smallvec::SmallVec;

/// What the cache and the allocator spend on a key beyond its bytes and its value's.
const ENTRY_BYTES: usize = 120;

/// Most keys fit inline, and values are copied out, so a lookup has the fewest CPU cache misses.
type Key = SmallVec<[u8; 24]>;

pub struct ValueCache {
    values: Cache<Key, Box<[u8]>, BySize>,
    version: RwLock<Version>,
}

/// Counts the beginnings and the ends of changes. While it stays the same, so does the state.
#[derive(Clone, Copy, PartialEq)]
pub struct Version(u64);

impl ValueCache {
    pub fn new(bytes: usize) -> Self {
        let values = Cache::with_weighter(bytes / (2 * ENTRY_BYTES), bytes as u64, BySize);
        Self { values, version: RwLock::new(Version(0)) }
    }

    /// Returns the current version, or `None` in the middle of a change.
    pub fn version(&self) -> Option<Version> {
        Some(*self.version.read()).filter(|version| version.0.is_multiple_of(2))
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.values.get(key).map(Bytes::from)
    }

    /// Caches a value that was read from the database under `version`, unless that has changed.
    pub fn fill(&self, key: &[u8], value: &[u8], version: Version) {
        let now = self.version.read();
        if *now == version {
            self.values.insert(key.into(), value.into());
        }
    }

    /// Runs `store`, which must make just these writes to the database.
    pub fn change<E>(
        &self,
        writes: impl IntoIterator<Item = (Bytes, Option<Bytes>)>,
        store: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        self.version.write().0 += 1;
        let stored = store().inspect_err(|_| self.values.clear());
        for (key, write) in writes.into_iter().take_while(|_| stored.is_ok()) {
            match write {
                Some(value) => self.values.insert(key[..].into(), value[..].into()),
                None => drop(self.values.remove(&key[..])),
            }
        }
        self.version.write().0 += 1;
        stored
    }

    /// Empties the cache when the database is replaced. No reader may be active.
    pub fn clear(&self) {
        self.values.clear();
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Box<[u8]>> for BySize {
    fn weight(&self, key: &Key, value: &Box<[u8]>) -> u64 {
        (ENTRY_BYTES + key.len() + value.len()) as u64
    }
}
