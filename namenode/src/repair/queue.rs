//! The blocks that wait for repair. Whatever does not fit is found again by the next pass.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::balance::Move;
use super::plan::Urgency;
use crate::data_nodes::IdSet;

const CAPACITY: usize = 100_000;

/// Blocks whose replicas have changed, for repair to recheck. Only a leader collects them.
#[derive(Default)]
pub struct RecheckQueue {
    pending: Mutex<Option<Pending>>,
    pub(super) arrived: Notify,
}

#[derive(Default)]
struct Pending {
    ids: BTreeSet<i64>,
    overflowed: bool,
    /// The blocks that the next pass must look at, whichever nodes hold them.
    unsettled: IdSet,
}

/// Collection stops when this is dropped.
pub(super) struct Collecting<'a>(&'a RecheckQueue);

impl RecheckQueue {
    pub fn add(&self, ids: impl IntoIterator<Item = i64>) {
        let Some(pending) = &mut *self.pending.lock() else { return };
        for id in ids {
            pending.unsettled.insert(id);
            pending.overflowed |= pending.ids.len() >= CAPACITY;
            if !pending.overflowed && pending.ids.insert(id) {
                self.arrived.notify_one();
            }
        }
    }

    pub(super) fn collect(&self) -> Collecting<'_> {
        *self.pending.lock() = Some(Pending::default());
        Collecting(self)
    }

    pub(super) fn take(&self, limit: usize) -> Vec<i64> {
        let Some(pending) = &mut *self.pending.lock() else { return Vec::new() };
        std::iter::from_fn(|| pending.ids.pop_first()).take(limit).collect()
    }

    pub(super) fn note_unsettled(&self, ids: impl IntoIterator<Item = i64>) {
        if let Some(pending) = &mut *self.pending.lock() {
            pending.unsettled.extend(ids);
        }
    }

    pub(super) fn take_unsettled(&self) -> IdSet {
        let mut pending = self.pending.lock();
        pending.as_mut().map(|pending| std::mem::take(&mut pending.unsettled)).unwrap_or_default()
    }

    pub(super) fn take_overflow(&self) -> bool {
        self.pending.lock().as_mut().is_some_and(|pending| std::mem::take(&mut pending.overflowed))
    }
}

impl Drop for Collecting<'_> {
    fn drop(&mut self) {
        *self.0.pending.lock() = None;
    }
}

#[derive(Default)]
pub struct Queue {
    waiting: BTreeMap<(Urgency, i64), Option<Move>>,
    running: HashSet<i64>,
    /// Some block did not fit in the queue, or could not be repaired.
    pub has_leftovers: bool,
}

impl Queue {
    pub fn push(&mut self, urgency: Urgency, id: i64, planned: Option<Move>) {
        self.waiting.insert((urgency, id), planned);
        if self.waiting.len() > CAPACITY {
            self.waiting.pop_last();
            self.has_leftovers = true;
        }
    }

    /// Takes the most urgent block that is not being worked on, unless `limit` already are.
    pub fn start(&mut self, limit: usize) -> Option<(i64, Option<Move>)> {
        if self.running.len() >= limit {
            return None;
        }
        let is_free = |(_, id): &&(Urgency, i64)| !self.running.contains(id);
        let key = *self.waiting.keys().take(limit + 1).find(is_free)?;
        self.running.insert(key.1);
        self.waiting.remove(&key).map(|planned| (key.1, planned))
    }

    pub fn finish(&mut self, id: i64) {
        self.running.remove(&id);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }
}
