//! The in-memory index of replicas, and the changes that are yet to be reported to each name node.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use basalt_proto::Result;
use basalt_proto::block::{Block, Replica, ReplicaState};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Volume;
use super::names::Name;
use super::open::OpenReplica;
use super::packs::Place;

/// A name node that falls further behind than this gets a full block report instead.
const MAX_PENDING_CHANGES: usize = 100_000;

#[derive(Clone)]
pub struct Entry {
    pub volume: Arc<Volume>,
    pub form: Form,
}

/// A replica with no place has a file of its own.
#[derive(Clone)]
pub enum Form {
    Open { open: Arc<OpenReplica>, place: Option<Place> },
    Finalized { gen_stamp: u64, length: u64, damaged: bool, place: Option<Place> },
}

impl Entry {
    pub fn unfinished(volume: &Arc<Volume>, open: Arc<OpenReplica>) -> Self {
        Self { volume: volume.clone(), form: Form::Open { open, place: None } }
    }

    pub fn finalized(volume: &Arc<Volume>, Block { gen_stamp, length, .. }: Block) -> Self {
        Self {
            volume: volume.clone(),
            form: Form::Finalized { gen_stamp, length, damaged: false, place: None },
        }
    }

    pub fn damaged(volume: &Arc<Volume>, Block { gen_stamp, length, .. }: Block) -> Self {
        Self {
            volume: volume.clone(),
            form: Form::Finalized { gen_stamp, length, damaged: true, place: None },
        }
    }

    /// The same replica, in a pack or in a file.
    pub fn at(mut self, place: Option<Place>) -> Self {
        *self.place_mut() = place;
        self
    }

    pub fn place(&self) -> Option<Place> {
        let (Form::Open { place, .. } | Form::Finalized { place, .. }) = &self.form;
        *place
    }

    fn place_mut(&mut self) -> &mut Option<Place> {
        let (Form::Open { place, .. } | Form::Finalized { place, .. }) = &mut self.form;
        place
    }

    pub fn open(&self) -> Option<&Arc<OpenReplica>> {
        if let Form::Open { open, .. } = &self.form { Some(open) } else { None }
    }

    /// The replica's block if it is finalized, whether or not it is corrupt.
    pub fn finalized_as(&self, id: i64) -> Option<Block> {
        self.open().is_none().then(|| self.block(id))
    }

    pub fn gen_stamp(&self) -> u64 {
        match &self.form {
            Form::Open { open, .. } => open.gen_stamp,
            Form::Finalized { gen_stamp, .. } => *gen_stamp,
        }
    }

    /// The name of the replica's file, or the name that it would have outside its pack.
    pub fn name(&self, id: i64) -> Name {
        match &self.form {
            Form::Open { open, .. } => Name::Open { id, gen_stamp: open.gen_stamp },
            Form::Finalized { damaged: false, .. } => Name::Finalized(self.block(id)),
            Form::Finalized { damaged: true, .. } => Name::Damaged(self.block(id)),
        }
    }

    pub fn describe(&self, id: i64) -> Replica {
        let (state, length) = self.progress();
        Replica {
            block: Some(Block { id, gen_stamp: self.gen_stamp(), length }),
            state: state.into(),
        }
    }

    pub fn length(&self) -> u64 {
        self.progress().1
    }

    pub fn visible_length(&self) -> Result<u64> {
        self.open().map_or_else(|| Ok(self.length()), |open| open.visible_length())
    }

    pub fn is_doubtful(&self) -> bool {
        self.open().is_some_and(|open| open.doubtful)
    }

    pub fn is_damaged(&self) -> bool {
        matches!(self.form, Form::Finalized { damaged: true, .. })
    }

    /// Whether the replica is unfinished and has no writer.
    pub fn is_abandoned(&self) -> bool {
        self.open().is_some_and(|open| !open.has_writer())
    }

    pub fn stop_writer(&self) {
        if let Some(open) = self.open() {
            open.stop_writer();
        }
    }

    pub fn block(&self, id: i64) -> Block {
        Block { id, gen_stamp: self.gen_stamp(), length: self.length() }
    }

    fn progress(&self) -> (ReplicaState, u64) {
        match &self.form {
            Form::Open { open, .. } => open.describe(),
            Form::Finalized { length, damaged: false, .. } => (ReplicaState::Finalized, *length),
            Form::Finalized { length, damaged: true, .. } => (ReplicaState::Damaged, *length),
        }
    }

    fn finalized_bytes(&self) -> u64 {
        if self.open().is_none() { self.length() } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Fence {
    pub gen_stamp: u64,
    pub since: Instant,
    /// How much of the replica has been verified for this recovery.
    pub verified: u64,
}

impl Fence {
    pub fn new(gen_stamp: u64) -> Self {
        Self { gen_stamp, since: Instant::now(), verified: 0 }
    }
}

#[derive(Default)]
pub struct Index {
    entries: BTreeMap<i64, Entry>,
    open: HashMap<i64, Arc<OpenReplica>>,
    finalized_bytes: u64,
    pub fences: HashMap<i64, Fence>,
    /// No disk that this node has lost had a replica with a higher id.
    pub highest_lost_id: Option<i64>,
    feeds: Vec<Arc<ChangeFeed>>,
}

impl Index {
    pub fn get(&self, id: i64) -> Option<Entry> {
        self.entries.get(&id).cloned()
    }

    pub fn set(&mut self, id: i64, entry: Option<Entry>) {
        // A writer may be waiting for its name node to hear of a finalized replica.
        let urgent = entry.as_ref().is_some_and(|entry| entry.open().is_none());
        match entry.as_ref().and_then(Entry::open) {
            Some(open) => self.open.insert(id, open.clone()),
            None => self.open.remove(&id),
        };
        self.finalized_bytes += entry.as_ref().map_or(0, Entry::finalized_bytes);
        let former = match entry {
            Some(entry) => self.entries.insert(id, entry),
            None => self.entries.remove(&id),
        };
        self.finalized_bytes -= former.as_ref().map_or(0, Entry::finalized_bytes);
        self.announce(id, urgent);
    }

    /// Notes that a packed replica has moved, which no name node need hear. Returns where it was.
    pub fn relocate(&mut self, id: i64, place: Place) -> Option<Place> {
        self.entries.get_mut(&id)?.place_mut().replace(place)
    }

    /// Queues the replica for the next block report to each name node.
    pub fn announce(&mut self, id: i64, urgent: bool) {
        self.feeds.retain(|feed| Arc::strong_count(feed) > 1);
        self.feeds.iter().for_each(|feed| feed.note(id, urgent));
    }

    /// The replicas with ids from `first` on, in order.
    pub fn from(&self, first: i64) -> impl Iterator<Item = (i64, &Entry)> {
        self.entries.range(first..).map(|(id, entry)| (*id, entry))
    }

    pub fn highest_id(&self) -> Option<i64> {
        self.entries.last_key_value().map(|(id, _)| *id)
    }

    /// How many replicas there are, and their bytes.
    pub fn totals(&self) -> (u64, u64) {
        let open_bytes: u64 = self.open.values().map(|open| open.describe().1).sum();
        (self.entries.len() as u64, self.finalized_bytes + open_bytes)
    }

    pub fn subscribe(&mut self) -> Arc<ChangeFeed> {
        let feed = Arc::new(ChangeFeed {
            changed: Mutex::new(Some(BTreeSet::new())),
            urgent: Notify::new(),
        });
        self.feeds.push(feed.clone());
        feed
    }
}

/// The ids of the replicas that have changed since one listener last looked.
pub struct ChangeFeed {
    /// The changed ids, or `None` after an overflow.
    changed: Mutex<Option<BTreeSet<i64>>>,
    pub urgent: Notify,
}

impl ChangeFeed {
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
