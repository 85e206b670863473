//! Reading the state.

use std::cell::{Cell, OnceCell};

use basalt_proto::{Error, Result, error};
use bytes::Bytes;
use rocksdb::{DB, ReadOptions, ReadTier, Snapshot};
use smallvec::SmallVec;

use super::value_cache::{ValueCache, Version};
use crate::database::failed;
use crate::{Edit, View, Visitor};

/// A read on an async worker gives up after this many keys, or a run of as many deleted ones.
const QUICK_STEPS: u32 = 256;
pub const MACHINE_PREFIX: u8 = b'm';

/// The whole database at one moment. Its scans take `to` literally, even when it is empty.
pub struct Reader<'a> {
    db: &'a DB,
    for_gets: OnceCell<ReadOptions>,
    moment: Moment<'a>,
    /// The remaining budget of steps, which is present only when the reader must not block.
    steps_left: Option<Cell<u32>>,
    gave_up: Cell<bool>,
    failure: OnceCell<Error>,
}

enum Moment<'a> {
    /// If the state changes, the reader gives up before it returns any newer data.
    Latest(&'a ValueCache, Version),
    Pinned(Snapshot<'a>),
}

impl<'a> Reader<'a> {
    /// A reader that never gives up.
    pub fn pinned(db: &'a DB) -> Self {
        Self::at(db, Moment::Pinned(db.snapshot()))
    }

    /// A reader for the thread that applies changes. No change overtakes it, so it never gives up.
    pub fn latest(db: &'a DB, value_cache: &'a ValueCache) -> Self {
        match value_cache.version() {
            Some(version) => Self::at(db, Moment::Latest(value_cache, version)),
            None => Self::pinned(db),
        }
    }

    /// A reader that gives up rather than touch the disk or run for long.
    pub fn of_memory(db: &'a DB, value_cache: &'a ValueCache) -> Self {
        Self { steps_left: Some(Cell::new(QUICK_STEPS)), ..Self::latest(db, value_cache) }
    }

    fn at(db: &'a DB, moment: Moment<'a>) -> Self {
        let (for_gets, gave_up, failure) = Default::default();
        Self { db, for_gets, moment, steps_left: None, gave_up, failure }
    }

    /// Whether anything computed from this reader must be thrown away.
    pub fn gave_up(&self) -> bool {
        self.gave_up.get()
    }

    /// The first failure of the database, as opposed to whatever was computed from it.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    fn give_up(&self) -> Error {
        self.gave_up.set(true);
        error!(Busy, "the read cannot be finished at once")
    }

    fn step(&self) -> Result<()> {
        if let Some(left) = &self.steps_left {
            left.set(left.get().checked_sub(1).ok_or_else(|| self.give_up())?);
        }
        Ok(())
    }

    fn check_moment(&self) -> Result<()> {
        match self.moment {
            Moment::Latest(value_cache, version) if value_cache.version() != Some(version) => {
                Err(self.give_up())
            }
            _ => Ok(()),
        }
    }

    fn failed(&self, cause: rocksdb::Error) -> Error {
        match self.steps_left {
            Some(_) => self.give_up(),
            None => self.failure.get_or_init(|| failed(cause)).clone(),
        }
    }

    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        if let Moment::Pinned(snapshot) = &self.moment {
            options.set_snapshot(snapshot);
        }
        if self.steps_left.is_some() {
            options.set_read_tier(ReadTier::BlockCache);
            options.set_max_skippable_internal_keys(QUICK_STEPS.into());
        }
        options
    }

    fn stored(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let options = self.for_gets.get_or_init(|| self.options());
        let value = self.db.get_pinned_opt(key, options).map_err(|cause| self.failed(cause))?;
        Ok(value.map(|value| Bytes::copy_from_slice(&value)))
    }
}

impl View for &Reader<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.step()?;
        let Moment::Latest(value_cache, version) = self.moment else { return self.stored(key) };
        let value = match value_cache.get(key) {
            None => self.stored(key)?.inspect(|value| value_cache.fill(key, value, version)),
            cached => cached,
        };
        self.check_moment().map(|()| value)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        self.step()?;
        if from >= to {
            return Ok(());
        }
        let mut options = self.options();
        options.set_iterate_upper_bound(to);
        // A cursor reads the state as of its creation.
        let mut cursor = self.db.raw_iterator_opt(options);
        self.check_moment()?;
        cursor.seek(from);
        while let Some((key, value)) = cursor.item() {
            self.step()?;
            if visit(key, value)?.is_break() {
                break;
            }
            cursor.next();
        }
        cursor.status().map_err(|cause| self.failed(cause))
    }
}

/// The keys of the role's state machine, shown without the prefix that sets them apart.
pub struct MachineKeys<V>(pub V);

fn prefixed(key: &[u8]) -> SmallVec<[u8; 64]> {
    let mut prefixed = SmallVec::with_capacity(1 + key.len());
    prefixed.push(MACHINE_PREFIX);
    prefixed.extend_from_slice(key);
    prefixed
}

impl<V: View> View for MachineKeys<V> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.0.get(&prefixed(key))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        let to =
            if to.is_empty() { SmallVec::from_slice(&[MACHINE_PREFIX + 1]) } else { prefixed(to) };
        self.0.scan(&prefixed(from), &to, &mut |key, value| visit(&key[1..], value))
    }
}

impl<V: Edit> Edit for MachineKeys<V> {
    fn put(&mut self, mut key: Vec<u8>, value: Vec<u8>) {
        key.insert(0, MACHINE_PREFIX);
        self.0.put(key, value);
    }

    fn delete(&mut self, mut key: Vec<u8>) {
        key.insert(0, MACHINE_PREFIX);
        self.0.delete(key);
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use super::*;

    #[test]
    fn a_reader_shows_nothing_of_a_change_that_overtakes_it() {
        let dir = tempfile::tempdir().unwrap();
        let (db, value_cache) = (DB::open_default(dir.path()).unwrap(), ValueCache::new(1 << 20));
        let set = |value: Option<&'static str>| {
            let store = || {
                let during = Reader::of_memory(&db, &value_cache);
                let before = (&during).get(b"k");
                value.map_or_else(|| db.delete("k"), |value| db.put("k", value))?;
                assert_eq!((&during).get(b"k"), before);
                Ok::<_, rocksdb::Error>(())
            };
            value_cache.change([("k".into(), value.map(Bytes::from))], store).unwrap();
        };
        for value in [Some("first"), Some("second"), None] {
            let (overtaken, version) =
                (Reader::of_memory(&db, &value_cache), value_cache.version().unwrap());
            set(value);
            value_cache.fill(b"k", b"stale", version);
            assert!((&overtaken).get(b"k").is_err() && overtaken.gave_up());
            assert!((&overtaken).scan(b"a", b"z", &mut |_, _| Ok(ControlFlow::Break(()))).is_err());
            assert_eq!(
                (&Reader::of_memory(&db, &value_cache)).get(b"k"),
                Ok(value.map(Bytes::from))
            );
        }
    }
}
