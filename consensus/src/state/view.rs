//! Reading the state.

use std::cell::Cell;

use basalt_proto::{Error, Result, error};
use bytes::Bytes;
use rocksdb::{DB, ReadOptions, ReadTier, Snapshot};
use smallvec::SmallVec;

use crate::database::failed;
use crate::{Edit, View, Visitor};

/// A read on an async worker gives up after this many keys, or a run of as many deleted ones.
const QUICK_STEPS: u32 = 256;
const MACHINE_PREFIX: u8 = b'm';

/// The whole database at one moment. Its scans take `to` literally, even when it is empty.
pub struct Reader<'a> {
    db: &'a DB,
    for_gets: ReadOptions,
    snapshot: Snapshot<'a>,
    /// Present when the reader must not block.
    steps_left: Option<Cell<u32>>,
    gave_up: Cell<bool>,
}

impl<'a> Reader<'a> {
    pub fn new(db: &'a DB) -> Self {
        Self::with_steps(db, None)
    }

    /// A reader that gives up rather than touch the disk or run for long.
    pub fn of_memory(db: &'a DB) -> Self {
        Self::with_steps(db, Some(Cell::new(QUICK_STEPS)))
    }

    fn with_steps(db: &'a DB, steps_left: Option<Cell<u32>>) -> Self {
        let snapshot = db.snapshot();
        let for_gets = read_options(&snapshot, steps_left.is_some());
        Self { db, for_gets, snapshot, steps_left, gave_up: Cell::new(false) }
    }

    /// Whether anything computed from this reader must be thrown away.
    pub fn gave_up(&self) -> bool {
        self.gave_up.get()
    }

    fn give_up(&self) -> Error {
        self.gave_up.set(true);
        error!(Busy, "the read needs more than memory holds")
    }

    fn step(&self) -> Result<()> {
        if let Some(left) = &self.steps_left {
            left.set(left.get().checked_sub(1).ok_or_else(|| self.give_up())?);
        }
        Ok(())
    }

    fn failed(&self, cause: rocksdb::Error) -> Error {
        if self.steps_left.is_some() { self.give_up() } else { failed(cause) }
    }
}

fn read_options(snapshot: &Snapshot, memory_only: bool) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.set_snapshot(snapshot);
    if memory_only {
        options.set_read_tier(ReadTier::BlockCache);
        options.set_max_skippable_internal_keys(QUICK_STEPS.into());
    }
    options
}

impl View for &Reader<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.step()?;
        let value = self.db.get_pinned_opt(key, &self.for_gets).map_err(|e| self.failed(e))?;
        Ok(value.map(|value| Bytes::copy_from_slice(&value)))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        self.step()?;
        if from >= to {
            return Ok(());
        }
        let mut options = read_options(&self.snapshot, self.steps_left.is_some());
        options.set_iterate_upper_bound(to);
        let mut cursor = self.db.raw_iterator_opt(options);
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
