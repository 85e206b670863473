//! What the store holds, in memory, and what each name node has yet to hear of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use basalt_proto::Result;
use basalt_proto::block::{Block, Replica, ReplicaState};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::names::Name;
use super::open::OpenReplica;

/// A name node that falls further behind than this gets a full report instead.
const MAX_PENDING_CHANGES: usize = 100_000;

#[derive(Clone)]
pub enum Entry {
    Open(Arc<OpenReplica>),
    Finalized { stamp: u64, length: u64 },
}

impl Entry {
    pub fn stamp(&self) -> u64 {
        match self {
            Self::Open(open) => open.stamp,
            Self::Finalized { stamp, .. } => *stamp,
        }
    }

    pub fn name(&self, id: i64) -> Name {
        match *self {
            Self::Open(ref open) => Name::Open { id, stamp: open.stamp },
            Self::Finalized { stamp, length } => Name::Finalized(Block { id, stamp, length }),
        }
    }

    pub fn describe(&self, id: i64) -> Replica {
        let (state, length) = self.progress();
        Replica { block: Some(Block { id, stamp: self.stamp(), length }), state: state.into() }
    }

    pub fn length(&self) -> u64 {
        self.progress().1
    }

    pub fn visible_length(&self) -> Result<u64> {
        match self {
            Self::Open(open) => open.visible_length(),
            Self::Finalized { length, .. } => Ok(*length),
        }
    }

    pub fn is_doubtful(&self) -> bool {
        matches!(self, Self::Open(open) if open.doubtful)
    }

    pub fn stop_writer(&self) {
        if let Self::Open(open) = self {
            open.stop_writer();
        }
    }

    fn progress(&self) -> (ReplicaState, u64) {
        match self {
            Self::Open(open) => open.describe(),
            Self::Finalized { length, .. } => (ReplicaState::Finalized, *length),
        }
    }

    fn finalized_bytes(&self) -> u64 {
        if let Self::Finalized { length, .. } = self { *length } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Fence {
    pub stamp: u64,
    pub since: Instant,
}

#[derive(Default)]
pub struct Index {
    entries: BTreeMap<i64, Entry>,
    open: HashMap<i64, Arc<OpenReplica>>,
    finalized_bytes: u64,
    pub fences: HashMap<i64, Fence>,
    feeds: Vec<Arc<Feed>>,
}

impl Index {
    pub fn get(&self, id: i64) -> Option<Entry> {
        self.entries.get(&id).cloned()
    }

    pub fn set(&mut self, id: i64, entry: Option<Entry>) {
        // A writer may be waiting for its name node to hear of a finalized replica.
        let urgent = matches!(entry, Some(Entry::Finalized { .. }));
        match &entry {
            Some(Entry::Open(open)) => self.open.insert(id, open.clone()),
            _ => self.open.remove(&id),
        };
        self.finalized_bytes += entry.as_ref().map_or(0, Entry::finalized_bytes);
        let former = match entry {
            Some(entry) => self.entries.insert(id, entry),
            None => self.entries.remove(&id),
        };
        self.finalized_bytes -= former.as_ref().map_or(0, Entry::finalized_bytes);

        self.feeds.retain(|feed| Arc::strong_count(feed) > 1);
        self.feeds.iter().for_each(|feed| feed.note(id, urgent));
    }

    /// Up to `limit` replicas with ids from `first` on, in order.
    pub fn page(&self, first: i64, limit: usize) -> Vec<Replica> {
        self.entries.range(first..).take(limit).map(|(id, entry)| entry.describe(*id)).collect()
    }

    /// How many replicas there are, and their bytes.
    pub fn totals(&self) -> (u64, u64) {
        let open_bytes: u64 = self.open.values().map(|open| open.describe().1).sum();
        (self.entries.len() as u64, self.finalized_bytes + open_bytes)
    }

    pub fn subscribe(&mut self) -> Arc<Feed> {
        let feed =
            Arc::new(Feed { changed: Mutex::new(Some(BTreeSet::new())), urgent: Notify::new() });
        self.feeds.push(feed.clone());
        feed
    }
}

/// The ids of the replicas that have changed since one listener last looked.
pub struct Feed {
    /// `None` after an overflow.
    changed: Mutex<Option<BTreeSet<i64>>>,
    pub urgent: Notify,
}

impl Feed {
    fn note(&self, id: i64, urgent: bool) {
        let mut changed = self.changed.lock();
        changed.take_if(|changed| changed.insert(id) && changed.len() > MAX_PENDING_CHANGES);
        if urgent {
            self.urgent.notify_one();
        }
    }

    /// Up to `limit` ids, or `None` if some were lost.
    pub fn take(&self, limit: usize) -> Option<Vec<i64>> {
        let mut changed = self.changed.lock();
        let Some(ids) = &mut *changed else {
            *changed = Some(BTreeSet::new());
            return None;
        };
        Some(std::iter::from_fn(|| ids.pop_first()).take(limit).collect())
    }
}
