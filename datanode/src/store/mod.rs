//! The replicas on one disk, and the rules by which they change state.

mod index;
mod load;
mod names;
mod open;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use basalt_proto::block::{Block, Replica, ReplicaState};
use basalt_proto::namenode::Usage;
use basalt_proto::transfer::{Checksum, FENCE_LIFETIME};
use basalt_proto::{Error, Result, bail};
use parking_lot::{Mutex, MutexGuard};

pub use self::index::Feed;
use self::index::{Entry, Fence, Index};
use self::names::{Name, dir_of};
pub use self::open::OpenReplica;
pub use self::writer::Writer;
use crate::disk::Disk;
use crate::replica::{self, Appender, Commit, Reader};

const TURNS: usize = 256;
/// How long a read waits for bytes that are still being written.
const READ_PATIENCE: Duration = Duration::from_secs(3);

/// Methods that touch the disk block.
pub struct Store {
    disk: Arc<dyn Disk>,
    reserved: u64,
    /// Never held over disk I/O.
    index: Mutex<Index>,
    /// Whoever changes a block's files holds the one that its id picks.
    turns: [Mutex<()>; TURNS],
    /// The directories that are known to be on the disk.
    dirs: Mutex<HashSet<String>>,
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>, reserved: u64) -> Result<Self> {
        let (index, dirs) = load::load(&*disk)?;
        let (index, dirs) = (Mutex::new(index), Mutex::new(dirs.into_iter().collect()));
        Ok(Self { disk, reserved, index, turns: std::array::from_fn(|_| Mutex::new(())), dirs })
    }

    /// Starts a replica of a block that this node has neither held nor fenced.
    pub fn create(&self, Block { id, stamp, .. }: Block, checksum: Checksum) -> Result<Writer<'_>> {
        let _turn = self.turn(id);
        match self.find(id) {
            (None, None) => self.check_space()?,
            (Some(held), None) if held.stamp() <= stamp => {
                bail!(AlreadyExists, "block {id} has a replica here already");
            }
            _ => bail!(Fenced, "block {id} has been taken from its writer"),
        }
        self.make_dir(id)?;
        let path = Name::Open { id, stamp }.path();
        let appender =
            Appender::create(self.disk.create(&path)?, id, checksum).inspect_err(|_| {
                let _ = self.disk.remove(&path);
            })?;
        let open =
            Arc::new(OpenReplica::new(stamp, ReplicaState::BeingWritten, Ok(Commit::default())));
        self.index.lock().set(id, Some(Entry::Open(open.clone())));
        Ok(Writer::new(self, id, open, appender))
    }

    /// Opens a replica of `block`'s stamp or a later one, which must reach offset `end`.
    pub fn read(&self, block: Block, end: u64) -> Result<Reader> {
        let id = block.id;
        let first_try = self.reader(id, &self.current(block)?, end);
        let reader = first_try.or_else(|_| {
            // It may have been renamed since it was looked up.
            let _turn = self.turn(id);
            self.reader(id, &self.current(block)?, 0)
        })?;
        if reader.length() < end {
            bail!(InvalidArgument, "block {id} has {} bytes here, not {end}", reader.length());
        }
        Ok(reader)
    }

    /// Does not block.
    pub fn visible_length(&self, block: Block) -> Result<u64> {
        match self.current(block)? {
            Entry::Open(open) => open.visible_length(),
            Entry::Finalized { length, .. } => Ok(length),
        }
    }

    /// Durably bars every writer of the block, and describes its replica if there is one.
    pub fn fence(&self, id: i64, stamp: u64) -> Result<Option<Replica>> {
        let _turn = self.turn(id);
        let (entry, fence) = self.claim(id, stamp)?;
        if let Some(Entry::Open(open)) = &entry {
            open.stop_writer();
        }
        self.make_dir(id)?;
        if fence != Some(stamp) {
            let path = Name::Fence { id, stamp }.path();
            match fence {
                Some(former) => {
                    self.disk.rename(&Name::Fence { id, stamp: former }.path(), &path)?
                }
                None => drop(self.disk.create(&path)?),
            }
            self.index.lock().fences.insert(id, Fence { stamp, since: Instant::now() });
        }
        self.disk.sync_dir(&dir_of(id))?;

        let Some(entry) = entry else { return Ok(None) };
        if let Entry::Open(_) = entry {
            self.index.lock().set(id, Some(entry.clone()));
            replica::verify(&self.reader(id, &entry, 0)?).map_err(about(id))?;
        }
        Ok(Some(entry.describe(id)))
    }

    /// Durably finalizes a replica that was fenced with `block`'s stamp, at `block`'s length.
    pub fn seal(&self, block: Block) -> Result<()> {
        let Block { id, stamp, length } = block;
        let _turn = self.turn(id);
        let (Some(entry), fence) = self.claim(id, stamp)? else {
            bail!(NotFound, "block {id} has no replica here");
        };
        if entry.name(id) != Name::Finalized(block) {
            if fence != Some(stamp) || entry.stamp() == stamp {
                bail!(InvalidArgument, "block {id} is not under recovery with stamp {stamp}");
            }
            let reader = self.reader(id, &entry, 0)?;
            if reader.length() < length {
                bail!(
                    InvalidArgument,
                    "block {id} has {} bytes here, not {length}",
                    reader.length()
                );
            }
            if let Entry::Open(_) = entry {
                replica::settle(&reader, id).map_err(about(id))?;
            }
            if length < reader.length() {
                replica::shorten(&reader, length).map_err(about(id))?;
            }
            self.finalize(entry.name(id), block)?;
            replica::trim(&reader, length)?;
        }
        // The new stamp now does the fence's job.
        self.remove_fence(id)
    }

    /// Deletes the block's replica and its fence, unless the replica has a later stamp. A fence with no
    /// replica stays until it expires: the writer that it bars has yet to arrive.
    pub fn delete(&self, Block { id, stamp, .. }: Block) -> Result<()> {
        let _turn = self.turn(id);
        let Some(entry) = self.find(id).0.filter(|held| held.stamp() <= stamp) else {
            return Ok(());
        };
        if let Entry::Open(open) = &entry {
            open.stop_writer();
        }
        self.remove(entry.name(id))?;
        self.index.lock().set(id, None);
        self.remove_fence(id)
    }

    pub fn expire_fences(&self, now: Instant) -> Result<()> {
        let is_expired = |fence: &Fence| now.duration_since(fence.since) > FENCE_LIFETIME;
        let fenced: Vec<i64> = self.index.lock().fences.keys().copied().collect();
        for id in fenced {
            let _turn = self.turn(id);
            let expired = self.index.lock().fences.get(&id).is_some_and(is_expired);
            if expired && self.find(id).0.is_none() {
                self.remove_fence(id)?;
            }
        }
        Ok(())
    }

    pub fn usage(&self) -> Result<Usage> {
        let (space, (replicas, used)) = (self.disk.space()?, self.index.lock().totals());
        let available = space.free.saturating_sub(self.reserved);
        Ok(Usage { capacity: space.capacity, available, used, replicas })
    }

    pub fn describe(&self, id: i64) -> Option<Replica> {
        self.find(id).0.map(|entry| entry.describe(id))
    }

    /// Up to `limit` replicas with ids from `first` on, in order.
    pub fn page(&self, first: i64, limit: usize) -> Vec<Replica> {
        self.index.lock().page(first, limit)
    }

    pub fn subscribe(&self) -> Arc<Feed> {
        self.index.lock().subscribe()
    }

    fn turn(&self, id: i64) -> MutexGuard<'_, ()> {
        self.turns[id as usize % TURNS].lock()
    }

    /// The block's replica, and the stamp of its fence.
    fn find(&self, id: i64) -> (Option<Entry>, Option<u64>) {
        let index = self.index.lock();
        (index.get(id), index.fences.get(&id).map(|fence| fence.stamp))
    }

    /// The same, for a recovery that no later one has overtaken.
    fn claim(&self, id: i64, stamp: u64) -> Result<(Option<Entry>, Option<u64>)> {
        let (entry, fence) = self.find(id);
        if let Some(latest) = entry.as_ref().map(Entry::stamp).max(fence).filter(|at| *at > stamp) {
            bail!(Fenced, "recovery {stamp} of block {id} has been overtaken by {latest}");
        }
        Ok((entry, fence))
    }

    fn current(&self, Block { id, stamp, .. }: Block) -> Result<Entry> {
        match self.find(id).0 {
            Some(entry) if entry.stamp() >= stamp => Ok(entry),
            Some(stale) => {
                bail!(NotFound, "block {id} has stamp {} here, not {stamp}", stale.stamp())
            }
            None => bail!(NotFound, "block {id} has no replica here"),
        }
    }

    /// Gives an open replica a moment to reach `wanted` bytes.
    fn reader(&self, id: i64, entry: &Entry, wanted: u64) -> Result<Reader> {
        let file =
            self.disk.open(&entry.name(id).path()).map_err(|cause| about(id)(cause.into()))?;
        let reader = match entry {
            Entry::Open(open) => Reader::at_commit(file, id, open.commit(wanted, READ_PATIENCE)?),
            Entry::Finalized { length, .. } => Reader::finalized(file, id, *length),
        };
        reader.map_err(about(id))
    }

    /// Gives a synced file its final name, durably.
    fn finalize(&self, former: Name, block: Block) -> Result<()> {
        let (from, to) = (former.path(), Name::Finalized(block).path());
        self.disk.rename(&from, &to)?;
        if let Err(failure) = self.disk.sync_dir(&dir_of(block.id)) {
            self.disk.rename(&to, &from)?;
            return Err(failure.into());
        }
        let Block { id, stamp, length } = block;
        self.index.lock().set(id, Some(Entry::Finalized { stamp, length }));
        Ok(())
    }

    fn make_dir(&self, id: i64) -> Result<()> {
        let dir = dir_of(id);
        if !self.dirs.lock().contains(&dir) {
            self.disk.make_dir(&dir)?;
            self.disk.sync_dir("")?;
            self.dirs.lock().insert(dir);
        }
        Ok(())
    }

    fn remove_fence(&self, id: i64) -> Result<()> {
        if let (_, Some(stamp)) = self.find(id) {
            self.remove(Name::Fence { id, stamp })?;
            self.index.lock().fences.remove(&id);
        }
        Ok(())
    }

    fn remove(&self, name: Name) -> Result<()> {
        match self.disk.remove(&name.path()) {
            Err(failure) if failure.kind() != io::ErrorKind::NotFound => Err(failure.into()),
            _ => Ok(()),
        }
    }

    fn check_space(&self) -> Result<()> {
        let (free, reserved) = (self.disk.space()?.free, self.reserved);
        if free <= reserved {
            bail!(NoSpace, "the disk has {free} bytes free, and {reserved} are reserved");
        }
        Ok(())
    }
}

fn about(id: i64) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("replica of block {id}"))
}
