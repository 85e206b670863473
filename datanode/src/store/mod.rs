//! The replicas on one disk, and the rules by which they change state.

mod copy;
mod index;
mod load;
mod names;
mod open;
mod recovery;
mod resume;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use basalt_proto::block::{Block, Replica};
use basalt_proto::namenode::Usage;
use basalt_proto::transfer::{Checksum, Packet};
use basalt_proto::{Error, Result, bail};
use parking_lot::{Mutex, MutexGuard};

pub use self::index::Feed;
use self::index::{Entry, Index};
use self::names::{Name, dir_of};
pub use self::open::OpenReplica;
pub use self::writer::Writer;
use crate::disk::Disk;
use crate::replica::{Appender, Commit, Reader};

const TURNS: usize = 256;
/// How long a read waits for bytes that are still being written.
const READ_PATIENCE: Duration = Duration::from_secs(3);

/// How often a writer looks at the disk's free space again.
const SPACE_CHECK_BYTES: u64 = 8 << 20;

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
            (None, None) => {}
            // Java may try a pipeline that it could not set up again, under a new stamp.
            (Some(held), None) if held.stamp() < stamp && held.length() == 0 => {
                return self.take_over(id, &held, stamp, 0..=0, checksum);
            }
            (Some(held), None) if held.stamp() <= stamp => {
                bail!(AlreadyExists, "block {id} has a replica here already");
            }
            _ => bail!(Fenced, "block {id} has been taken from its writer"),
        }
        let appender = self.start_file(id, Name::Open { id, stamp }, checksum)?;
        let open = Arc::new(OpenReplica::being_written(stamp, Commit::default(), 0));
        self.index.lock().set(id, Some(Entry::Open(open.clone())));
        Ok(Writer::new(self, id, open, appender, false))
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
        let entry = self.current(block)?;
        if entry.is_doubtful() {
            bail!(Unavailable, "the length of block {} is in doubt until its recovery", block.id);
        }
        entry.visible_length()
    }

    /// Deletes the block's replica and its fence, unless the replica has a later stamp. A fence with no
    /// replica stays until it expires: the writer that it bars has yet to arrive.
    pub fn delete(&self, Block { id, stamp, .. }: Block) -> Result<()> {
        let _turn = self.turn(id);
        let Some(entry) = self.find(id).0.filter(|held| held.stamp() <= stamp) else {
            return Ok(());
        };
        entry.stop_writer();
        self.remove(entry.name(id))?;
        self.index.lock().set(id, None);
        self.remove_fence(id)
    }

    pub fn usage(&self) -> Result<Usage> {
        let (space, (replicas, used)) = (self.disk.space()?, self.index.lock().totals());
        let available = space.free.saturating_sub(self.reserved);
        Ok(Usage {
            capacity: space.capacity,
            available,
            used,
            replicas,
            available_to_system: available,
            failed_disks: 0,
        })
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

    fn start_file(&self, id: i64, name: Name, checksum: Checksum) -> Result<Appender> {
        self.check_space()?;
        self.make_dir(id)?;
        Appender::create(self.disk.create(&name.path())?, id, checksum)
            .inspect_err(|_| drop(self.remove(name)))
    }

    /// Durably makes a synced file the block's replica, as `entry` describes it.
    fn rename(&self, id: i64, former: Name, entry: Entry) -> Result<()> {
        let (from, to) = (former.path(), entry.name(id).path());
        self.disk.rename(&from, &to)?;
        if let Err(failure) = self.disk.sync_dir(&dir_of(id)) {
            self.disk.rename(&to, &from)?;
            return Err(failure.into());
        }
        self.index.lock().set(id, Some(entry));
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

    /// Checks the space now and then, as packets are added to `length` bytes.
    fn check_room(&self, length: u64, packet: &Packet) -> Result<()> {
        let is_due = length % SPACE_CHECK_BYTES + packet.data.len() as u64 >= SPACE_CHECK_BYTES;
        if is_due { self.check_space() } else { Ok(()) }
    }

    pub fn check_space(&self) -> Result<()> {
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
