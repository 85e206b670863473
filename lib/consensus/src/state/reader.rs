//! Reading the state: the layers in memory, then the cache, then RocksDB.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use basalt_proto::{Error, Result, error};
use bytes::Bytes;
use rocksdb::{DB, ReadOptions, ReadTier, Snapshot};

use super::layer::{Key, scan_through};
use super::read_cache::{ReadCache, Run};
use super::write_back::{Layers, Memory, Turn};
use crate::database::failed;
use crate::{View, Visitor};

/// A quick reader gives up after this many steps, which are enough for a page of a listing. A key
/// that a scan shows is one step, and finding it in RocksDB is another.
const QUICK_STEPS: u32 = 2560;
const STEPS_TO_GET: u32 = 2;
const STEPS_TO_SEEK: u32 = 8;
/// The longest run of RocksDB's tombstones that is skipped on an async worker.
const QUICK_TOMBSTONES: u64 = 256;

/// The whole state at one moment. Its scans take `to` literally, even when it is empty.
pub struct Reader<'a> {
    db: &'a DB,
    memory: Option<&'a Memory>,
    layers: Layers,
    mode: Mode<'a>,
    /// The options for gets from each [`Reach`].
    for_gets: [OnceCell<ReadOptions>; 2],
    gave_up: Cell<bool>,
    failure: OnceCell<Error>,
}

enum Mode<'a> {
    /// Gives up rather than touch the disk, run for long or outlast its generation.
    Quick { steps_left: Cell<u32> },
    /// Runs on an async worker, which it hands to another thread if it must wait for the disk.
    Inline,
    /// The snapshot is absent if the database cannot change under the reader.
    Blocking(Option<Snapshot<'a>>),
}

#[derive(Clone, Copy)]
enum Reach {
    BlockCache,
    Disk,
}

impl<'a> Reader<'a> {
    /// Reads a database that has all its writes, and takes no more.
    pub fn of_database(db: &'a DB) -> Self {
        Self::new(db, None, Layers::default(), Mode::Blocking(None))
    }

    /// A reader that may block, and never gives up.
    pub fn pinned(db: &'a DB, memory: &'a Memory) -> Self {
        loop {
            let (layers, snapshot) = (memory.layers(), db.snapshot());
            if memory.is_current(layers.generation) {
                return Self::new(db, Some(memory), layers, Mode::Blocking(Some(snapshot)));
            }
        }
    }

    /// A reader for an async worker, which may [give up](Self::gave_up).
    pub fn quick(db: &'a DB, memory: &'a Memory) -> Self {
        let steps_left = Cell::new(QUICK_STEPS);
        Self::new(db, Some(memory), memory.layers(), Mode::Quick { steps_left })
    }

    /// A reader for applying changes, which never gives up. To be inline, it must be on a worker of
    /// a runtime that has several threads.
    pub fn applying(db: &'a DB, turn: &'a Turn, is_inline: bool) -> Self {
        let mode = if is_inline { Mode::Inline } else { Mode::Blocking(None) };
        Self::new(db, Some(turn.memory), turn.memory.layers(), mode)
    }

    fn new(db: &'a DB, memory: Option<&'a Memory>, layers: Layers, mode: Mode<'a>) -> Self {
        let (for_gets, gave_up, failure) = Default::default();
        Self { db, memory, layers, mode, for_gets, gave_up, failure }
    }

    /// Whether anything computed from this reader must be thrown away.
    pub fn gave_up(&self) -> bool {
        self.gave_up.get()
    }

    /// The first failure of the database, as opposed to whatever was computed from it.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// Whether memory alone shows that nothing beneath the recent layer has `key`, so that deleting
    /// it needs no tombstone. Only a reader that is applying changes may ask.
    pub fn is_unstored(&self, key: &[u8]) -> bool {
        let sealed = self.layers.sealed.get(key).cloned();
        let known = sealed.or_else(|| self.cached(|cache| cache.values.get(key)));
        known.or_else(|| self.fetch(key, Reach::BlockCache).ok()) == Some(None)
    }

    fn give_up(&self) -> Error {
        self.gave_up.set(true);
        error!(Busy, "the read cannot be finished at once")
    }

    fn step(&self, steps: u32) -> Result<()> {
        if let Mode::Quick { steps_left } = &self.mode {
            steps_left.set(steps_left.get().checked_sub(steps).ok_or_else(|| self.give_up())?);
        }
        Ok(())
    }

    fn is_current(&self) -> bool {
        self.memory.is_none_or(|memory| memory.is_current(self.layers.generation))
    }

    /// Gives up if what the database has just shown may be of a later generation.
    fn check_generation(&self) -> Result<()> {
        match self.mode {
            Mode::Quick { .. } if !self.is_current() => Err(self.give_up()),
            _ => Ok(()),
        }
    }

    fn cached<T>(&self, find: impl FnOnce(&ReadCache) -> Option<T>) -> Option<T> {
        find(&self.memory?.cache).filter(|_| self.is_current())
    }

    fn fill(&self, fill: impl FnOnce(&ReadCache)) {
        if let Some(memory) = self.memory {
            memory.fill(self.layers.generation, fill);
        }
    }

    /// Asks RocksDB in the way that the mode allows.
    fn ask<T>(&self, mut read: impl FnMut(Reach) -> Result<T, rocksdb::Error>) -> Result<T> {
        self.step(STEPS_TO_SEEK)?;
        let outcome = match self.mode {
            Mode::Quick { .. } => return read(Reach::BlockCache).map_err(|_| self.give_up()),
            Mode::Inline => read(Reach::BlockCache)
                .or_else(|_| tokio::task::block_in_place(|| read(Reach::Disk))),
            Mode::Blocking(_) => read(Reach::Disk),
        };
        outcome.map_err(|cause| self.failure.get_or_init(|| failed(cause)).clone())
    }

    fn options(&self, reach: Reach) -> ReadOptions {
        let mut options = ReadOptions::default();
        if let Mode::Blocking(Some(snapshot)) = &self.mode {
            options.set_snapshot(snapshot);
        }
        if let Reach::BlockCache = reach {
            options.set_read_tier(ReadTier::BlockCache);
            options.set_max_skippable_internal_keys(QUICK_TOMBSTONES);
        }
        options
    }

    fn fetch(&self, key: &[u8], reach: Reach) -> Result<Option<Bytes>, rocksdb::Error> {
        let options = self.for_gets[reach as usize].get_or_init(|| self.options(reach));
        Ok(self.db.get_pinned_opt(key, options)?.map(|value| Bytes::copy_from_slice(&value)))
    }

    fn get_stored(&self, key: &[u8]) -> Result<Option<Bytes>> {
        if let Some(value) = self.cached(|cache| cache.values.get(key)) {
            return Ok(value);
        }
        let value = self.ask(|reach| self.fetch(key, reach))?;
        self.check_generation()?;
        self.fill(|cache| cache.values.insert(key.into(), value.clone()));
        Ok(value)
    }

    /// Shows what the cache has of the range, and goes on in RocksDB if `visit` wants more.
    fn scan_stored(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        let range = (Key::from_slice(from), Key::from_slice(to));
        let (mut run, mut last) = (Run::default(), None);
        if let Some(cached) = self.cached(|cache| cache.ranges.get(&range)) {
            for (key, value) in cached.iter() {
                if visit(key, value)?.is_break() {
                    return Ok(());
                }
            }
            if cached.is_whole() {
                return Ok(());
            }
            last = cached.iter().last().map(|(key, _)| Key::from_slice(key));
            run = Arc::unwrap_or_clone(cached);
        }
        let known = run.len();
        self.ask(|reach| {
            let mut options = self.options(reach);
            options.set_iterate_upper_bound(to);
            // A cursor reads the database as of its creation.
            let mut cursor = self.db.raw_iterator_opt(options);
            if let Err(ended) = self.check_generation() {
                return Ok(Err(ended));
            }
            match &last {
                Some(last) => cursor.seek([last, &[0][..]].concat()),
                None => cursor.seek(from),
            }
            while let Some((key, value)) = cursor.item() {
                run.push(key, value);
                last = Some(Key::from_slice(key));
                match self.step(1).and_then(|()| visit(key, value)) {
                    Ok(flow) if flow.is_continue() => cursor.next(),
                    stop => return Ok(stop.map(drop)),
                }
            }
            cursor.status()?;
            run.end();
            Ok(Ok(()))
        })??;
        // The database may not have taken the sealed layer yet.
        if (run.len() > known || run.is_whole()) && !self.layers.sealed.overlaps(from, to) {
            self.fill(|cache| cache.ranges.insert(range, Arc::new(run)));
        }
        Ok(())
    }
}

impl View for &Reader<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.step(STEPS_TO_GET)?;
        match self.layers.recent.get(key).or_else(|| self.layers.sealed.get(key)) {
            Some(write) => Ok(write.clone()),
            None => self.get_stored(key),
        }
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        self.step(STEPS_TO_GET)?;
        if from >= to {
            return Ok(());
        }
        let Layers { recent, sealed, .. } = &self.layers;
        let beneath_recent = |visit: &mut Visitor| {
            scan_through(sealed.range(from, to), |visit| self.scan_stored(from, to, visit), visit)
        };
        scan_through(recent.range(from, to), beneath_recent, &mut |key, value| {
            self.step(1)?;
            visit(key, value)
        })
    }
}
