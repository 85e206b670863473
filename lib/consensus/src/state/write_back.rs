//! The part of the state that is in memory: writes that RocksDB does not have yet, and a cache.
//!
//! Applied writes gather in the *recent* layer. A write-back seals that layer, starts an empty one,
//! and gives the sealed one to RocksDB as one batch. Each sealing starts a *generation*. Within a
//! generation the database and the cache change only under the keys of the sealed layer, which hides
//! them. So a reader needs only clones of the two layers, and no lock, to see one state.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use basalt_proto::Result;
use parking_lot::{Mutex, MutexGuard, RwLock};
use rocksdb::{DB, WriteBatch};

use super::layer::Layer;
use super::read_cache::ReadCache;
use crate::database::failed;

pub struct Memory {
    pub cache: ReadCache,
    layers: RwLock<Layers>,
    /// A copy of the layers' generation, which readers check often.
    generation: AtomicU64,
    applying: Mutex<()>,
    writing_back: Mutex<()>,
}

#[derive(Clone, Default)]
pub struct Layers {
    pub recent: Layer,
    /// This is empty unless a write-back is under way, or has failed.
    pub sealed: Layer,
    pub generation: u64,
}

/// The right to change the state. The generation does not end while it is held.
pub struct Turn<'a> {
    pub memory: &'a Memory,
    _applying: MutexGuard<'a, ()>,
}

impl Turn<'_> {
    /// Changes the recent layer. Readers see all of the change or none.
    pub fn commit(self, change: impl FnOnce(&mut Layer)) {
        change(&mut self.memory.layers.write().recent);
    }
}

impl Memory {
    pub fn new(cache_bytes: usize) -> Self {
        let (layers, generation, applying, writing_back) = Default::default();
        Self { cache: ReadCache::new(cache_bytes), layers, generation, applying, writing_back }
    }

    pub fn layers(&self) -> Layers {
        self.layers.read().clone()
    }

    pub fn recent_bytes(&self) -> usize {
        self.layers.read().recent.bytes()
    }

    pub fn is_current(&self, generation: u64) -> bool {
        self.generation.load(SeqCst) == generation
    }

    /// Caches what was read from the database in `generation`, unless that has ended.
    pub fn fill(&self, generation: u64, fill: impl FnOnce(&ReadCache)) {
        let layers = self.layers.read();
        if layers.generation == generation {
            fill(&self.cache);
        }
    }

    pub fn turn(&self) -> Turn<'_> {
        Turn { memory: self, _applying: self.applying.lock() }
    }

    /// Gives the database every write that has been committed. Reads and changes go on meanwhile.
    pub fn write_back(&self, db: &DB) -> Result<()> {
        let _alone = self.writing_back.lock();
        self.store_sealed(db)?;
        self.seal();
        self.store_sealed(db)
    }

    /// Forgets everything, when the database is replaced. No reader may be active.
    pub fn clear(&self) {
        let mut layers = self.layers.write();
        *layers = Layers { generation: layers.generation, ..Layers::default() };
        self.cache.clear();
    }

    fn seal(&self) {
        let _turn = self.turn();
        let mut layers = self.layers.write();
        if !layers.recent.is_empty() {
            layers.sealed = std::mem::take(&mut layers.recent);
            layers.generation += 1;
            self.generation.store(layers.generation, SeqCst);
        }
    }

    fn store_sealed(&self, db: &DB) -> Result<()> {
        // This clone outlives the lock below, so that the layer is not freed under it.
        let sealed = self.layers.read().sealed.clone();
        if sealed.is_empty() {
            return Ok(());
        }
        let mut batch = WriteBatch::with_capacity_bytes(sealed.bytes() / 2);
        for (key, write) in sealed.iter() {
            match write {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        db.write_opt(batch, &super::unlogged()).map_err(failed)?;
        self.cache.follow(&sealed);
        self.layers.write().sealed = Layer::default();
        Ok(())
    }
}
