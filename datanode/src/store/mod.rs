//! The replicas on a node's disks, and the rules by which they change state.

mod compaction;
mod copy;
mod cuts;
mod damage;
mod disks;
mod index;
mod load;
mod manifest;
mod names;
mod open;
mod packed;
mod packs;
mod record;
mod recovery;
mod removal;
mod resume;
mod scrub;
mod space;
#[cfg(test)]
mod tests;
mod volume;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use basalt_proto::block::{Block, Replica};
use basalt_proto::transfer::Checksum;
use basalt_proto::{Error, Result, bail, error};
use parking_lot::{Mutex, MutexGuard};

pub use self::cuts::CutWatch;
use self::damage::Suspects;
pub use self::disks::Mount;
pub use self::index::ChangeFeed;
use self::index::{Entry, Form, Index};
use self::manifest::{Stride, VolumeManifest};
use self::names::{Name, dir_of};
pub use self::open::OpenReplica;
pub use self::space::{Owner, Reserves};
pub use self::volume::Volume;
use self::writer::Sink;
pub use self::writer::Writer;
use crate::replica::{Appender, Commit, Reader};

const TURNS: usize = 256;
/// How long a read waits for bytes that are still being written.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// The replicas on this node. Methods that touch a disk are blocking.
pub struct Store {
    /// The node's own directory, which has the manifest and the fences. It may be among `volumes`.
    home: Arc<Volume>,
    /// The disks that worked at the start.
    volumes: Vec<Arc<Volume>>,
    /// How many disks were listed.
    listed: usize,
    reserves: Reserves,
    /// How many files are being started, whose inodes the disks may still count as free.
    starting: AtomicU64,
    may_pack: AtomicBool,
    manifest: Mutex<VolumeManifest>,
    stride: Stride,
    /// The index of replicas. Its lock is never held during disk I/O.
    index: Mutex<Index>,
    /// The block locks, striped by block id. Whoever changes a block's files holds its lock.
    turns: [Mutex<()>; TURNS],
    /// The counts of truncations, striped by block id.
    cuts: [AtomicU64; TURNS],
    /// The ticket of the latest round of removing excess replicas. It is locked during a removal.
    ticket: Mutex<Option<u64>>,
    suspects: Suspects,
}

impl Store {
    /// Starts a replica of a block that this node has neither held nor fenced.
    pub fn create(&self, block: Block, checksum: Checksum, owner: Owner) -> Result<Writer<'_>> {
        let Block { id, gen_stamp, .. } = block;
        let _turn = self.turn(id);
        match self.find(id) {
            (None, None) => {}
            // Java's client may retry a failed pipeline setup under a new generation stamp.
            (Some(held), None) if held.gen_stamp() < gen_stamp && held.length() == 0 => {
                return self.take_over(id, &held, gen_stamp, 0..=0, checksum, owner);
            }
            (Some(held), None) if held.gen_stamp() <= gen_stamp => {
                bail!(AlreadyExists, "block {id} has a replica here already");
            }
            _ => bail!(Fenced, "block {id} has been taken from its writer"),
        }
        let open = Arc::new(OpenReplica::being_written(gen_stamp, Commit::default(), 0));
        let (entry, sink) = if self.packs_for(owner) {
            (self.start_packed(block, checksum, &open)?, Sink::Pack(checksum))
        } else {
            let name = Name::Open { id, gen_stamp };
            let (volume, appender) = self.start_file(id, name, checksum, owner, None)?;
            (Entry::unfinished(&volume, open.clone()), Sink::File(appender.into()))
        };
        self.publish(id, entry.clone())?;
        Ok(Writer::new(self, id, entry.volume, open, sink, owner))
    }

    /// Opens a replica of `block`'s generation stamp or a later one, which must reach offset `end`.
    pub fn read(&self, block: Block, end: u64) -> Result<Reader> {
        let id = block.id;
        let first_try = self.reader(id, &self.current(block)?, end);
        let reader = first_try.or_else(|_| {
            // It may have been renamed or moved since it was looked up.
            let _turn = self.turn(id);
            self.reader(id, &self.current(block)?, 0).inspect_err(|cause| self.suspect(id, cause))
        })?;
        if reader.length() < end {
            bail!(InvalidArgument, "block {id} has {} bytes here, not {end}", reader.length());
        }
        Ok(reader)
    }

    /// Returns the length that readers may see, without blocking.
    pub fn visible_length(&self, block: Block) -> Result<u64> {
        let entry = self.current(block).or_else(|absent| {
            self.vouch_for_absence(block.id)?;
            Err(absent)
        })?;
        if entry.is_doubtful() {
            bail!(Unavailable, "the length of block {} is in doubt until its recovery", block.id);
        }
        entry.visible_length()
    }

    /// Fails the block's writer, if it has one here, as a fault of this node would.
    pub fn evict_writer(&self, id: i64) {
        let _turn = self.turn(id);
        if let Some(open) = self.find(id).0.as_ref().and_then(Entry::open) {
            open.evict(error!(Unavailable, "the data node is leaving the block's pipeline"));
            self.index.lock().announce(id, false);
        }
    }

    pub fn describe(&self, id: i64) -> Option<Replica> {
        self.find(id).0.map(|entry| entry.describe(id))
    }

    /// Whether the replica exactly matches `block`, is finalized, and is not known to be corrupt.
    pub fn holds(&self, block: Block) -> bool {
        self.find(block.id).0.is_some_and(|held| held.name(block.id) == Name::Finalized(block))
    }

    /// Up to `limit` replicas with ids from `first` on, in order.
    pub fn page(&self, first: i64, limit: usize) -> Vec<Replica> {
        self.index.lock().from(first).take(limit).map(|(id, entry)| entry.describe(id)).collect()
    }

    pub fn highest_id(&self) -> Option<i64> {
        self.index.lock().highest_id()
    }

    pub fn subscribe(&self) -> Arc<ChangeFeed> {
        self.index.lock().subscribe()
    }

    /// Takes the block's lock.
    fn turn(&self, id: i64) -> MutexGuard<'_, ()> {
        self.turns[id as usize % TURNS].lock()
    }

    /// The block's replica, and the generation stamp of its fence.
    fn find(&self, id: i64) -> (Option<Entry>, Option<u64>) {
        let index = self.index.lock();
        (index.get(id), index.fences.get(&id).map(|fence| fence.gen_stamp))
    }

    fn current(&self, Block { id, gen_stamp, .. }: Block) -> Result<Entry> {
        match self.find(id).0 {
            Some(entry) if entry.gen_stamp() >= gen_stamp => Ok(entry),
            Some(stale) => {
                bail!(NotFound, "block {id} has stamp {} here, not {gen_stamp}", stale.gen_stamp())
            }
            None => bail!(NotFound, "block {id} has no replica here"),
        }
    }

    /// Gives an open replica a moment to reach `wanted` bytes.
    fn reader(&self, id: i64, entry: &Entry, wanted: u64) -> Result<Reader> {
        let file = || entry.volume.disk.open(&entry.name(id).path());
        let read = || match (&entry.form, entry.place()) {
            (_, Some(place)) => {
                entry.open().map(|open| open.commit(wanted, READ_TIMEOUT)).transpose()?;
                Ok(entry.load(id, place)?.1.into_reader())
            }
            (Form::Open { open, .. }, None) => {
                Reader::at_commit(file()?, id, open.commit(wanted, READ_TIMEOUT)?)
            }
            (Form::Finalized { length, .. }, None) => Reader::finalized(file()?, id, *length),
        };
        read().map_err(about(id))
    }

    /// Starts a replica's file on any disk that has room, or `only` on one.
    fn start_file(
        &self,
        id: i64,
        name: Name,
        checksum: Checksum,
        owner: Owner,
        only: Option<&Arc<Volume>>,
    ) -> Result<(Arc<Volume>, Appender)> {
        self.starting.fetch_add(1, Relaxed);
        let started =
            self.choose_volume(owner, only).and_then(|it| self.start_on(it, id, name, checksum));
        self.starting.fetch_sub(1, Relaxed);
        started
    }

    /// Has the manifest cover a block that is about to get a replica.
    fn reach(&self, id: i64) -> Result<()> {
        self.manifest.lock().reach(&self.home, id, &self.stride)
    }

    fn start_on(
        &self,
        volume: Arc<Volume>,
        id: i64,
        name: Name,
        checksum: Checksum,
    ) -> Result<(Arc<Volume>, Appender)> {
        self.reach(id)?;
        let started = volume.make_dir(id).and_then(|()| {
            Appender::create(volume.disk.create(&name.path())?, id, checksum)
                .inspect_err(|_| drop(volume.remove(name)))
        });
        let appender = started.inspect_err(|cause| volume.doubt(cause))?;
        Ok((volume, appender))
    }

    /// Durably makes a synced file the block's replica, as `entry` describes it.
    fn rename(&self, id: i64, former: Name, entry: Entry) -> Result<()> {
        let (disk, from, to) = (&entry.volume.disk, former.path(), entry.name(id).path());
        let renamed = disk.rename(&from, &to).and_then(|()| {
            disk.sync_dir(&dir_of(id)).or_else(|failure| disk.rename(&to, &from).and(Err(failure)))
        });
        renamed.map_err(Error::from).inspect_err(|cause| entry.volume.doubt(cause))?;
        self.publish(id, entry)
    }

    /// Puts `entry` in the index, unless its disk has been dropped meanwhile.
    fn publish(&self, id: i64, entry: Entry) -> Result<()> {
        let mut index = self.index.lock();
        entry.volume.check_working()?;
        index.set(id, Some(entry));
        Ok(())
    }
}

fn about(id: i64) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("replica of block {id}"))
}
