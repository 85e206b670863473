//! The packs on one disk: which takes new replicas, and how much of each is garbage.
//!
//! Whoever changes a slot holds the lock of its block.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::{Result, error};
use parking_lot::Mutex;

use super::Volume;
use super::names::{PACKS, pack_path};
use crate::disk::File;
use crate::pack::{Extent, SLOT_BYTES, Slot, State, Table, Tail};
use crate::replica::Contents;

/// Less garbage than this is no reason to start another pack, until it has lain for so many looks.
const TOLERATED_BYTES: u64 = 1 << 20;
const TOLERATED_LOOKS: u32 = 6;

/// A pack's number on its disk, until the node stops.
pub type PackId = NonZeroU32;

/// Where a packed replica is. It is packed itself so that it fits the padding of an index entry.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(2))]
pub struct Place {
    pack: PackId,
    slot: u16,
}

impl Place {
    pub fn new(pack: PackId, slot: u16) -> Self {
        Self { pack, slot }
    }

    pub fn pack(self) -> PackId {
        self.pack
    }

    pub fn slot(self) -> u16 {
        self.slot
    }
}

#[derive(Default)]
pub struct Packs {
    set: Mutex<Set>,
    /// Held while a pack is being created. It says whether the disk has been readied for packs.
    starting: Mutex<bool>,
}

#[derive(Default)]
struct Set {
    all: BTreeMap<PackId, Pack>,
    /// The pack that takes new replicas.
    current: Option<PackId>,
    added: u32,
}

/// The tallies only say when to compact. Compaction itself goes by the slots and the index.
#[derive(Default)]
struct Pack {
    name: u64,
    /// Present until the pack is closed.
    tail: Option<Arc<Tail>>,
    live: u64,
    dead: u64,
    /// What `dead` was at the last look, and when compaction last had to leave a replica behind.
    seen_dead: u64,
    stuck_at: Option<u64>,
    /// For how many looks `dead` has stayed the same.
    quiet_looks: u32,
    has_damaged_slots: bool,
}

/// A replica that has been written to a pack, and perhaps not synced.
pub struct Added {
    pub place: Place,
    slot: Slot,
    pub tail: Arc<Tail>,
}

impl Set {
    fn add(&mut self, pack: Pack) -> PackId {
        let id = PackId::MIN.saturating_add(self.added);
        self.added += 1;
        self.all.insert(id, pack);
        id
    }

    fn current(&self) -> Option<(PackId, Arc<Tail>)> {
        let id = self.current?;
        Some((id, self.all.get(&id)?.tail.clone()?))
    }
}

impl Packs {
    /// Takes in a pack that was found at the start.
    pub fn enrol(&self, name: u64, table: &Table) -> PackId {
        let has_damaged_slots = table.damaged_slots() > 0;
        let mut pack = Pack { name, has_damaged_slots, ..Pack::default() };
        for (_, slot) in table.slots() {
            let tally = if slot.state == State::Free { &mut pack.dead } else { &mut pack.live };
            *tally += weight(slot.block);
        }
        self.set.lock().add(pack)
    }

    /// Has the next replica start a new pack.
    pub fn retire_current(&self) {
        self.set.lock().current = None;
    }

    /// The closed packs of which at least one part in `parts` is garbage, the emptiest first. One
    /// that is still losing replicas waits, since its others may be about to go too.
    pub fn due(&self, parts: u64) -> Vec<PackId> {
        let Set { all, current, .. } = &mut *self.set.lock();
        let mut due = Vec::new();
        for (&id, pack) in all {
            let is_quiet = std::mem::replace(&mut pack.seen_dead, pack.dead) == pack.dead;
            pack.quiet_looks = if is_quiet { pack.quiet_looks.saturating_add(1) } else { 0 };
            let is_tolerated = pack.dead < TOLERATED_BYTES && pack.quiet_looks < TOLERATED_LOOKS;
            let is_wasteful = pack.dead * parts >= pack.live + pack.dead;
            let is_ripe = is_wasteful && (is_quiet || pack.live == 0) || pack.has_damaged_slots;
            if is_ripe && pack.tail.is_none() && pack.stuck_at != Some(pack.dead) {
                due.push((pack.live, id));
            } else if is_ripe && !is_tolerated {
                current.take_if(|current| *current == id);
            }
        }
        due.sort_unstable();
        due.into_iter().map(|(_, id)| id).collect()
    }

    #[cfg(test)]
    pub fn closed(&self) -> Vec<PackId> {
        self.set.lock().all.iter().filter(|(_, it)| it.tail.is_none()).map(|(id, _)| *id).collect()
    }

    /// Leaves the pack alone until it loses another replica.
    pub fn note_stuck(&self, id: PackId) {
        self.tally(id, |pack| pack.stuck_at = Some(pack.dead));
    }

    /// Whether the start could not read some of the pack's slots, so that the index may lack them.
    pub fn had_damaged_slots(&self, id: PackId) -> bool {
        self.set.lock().all.get(&id).is_some_and(|pack| pack.has_damaged_slots)
    }

    pub fn forget(&self, id: PackId) {
        self.set.lock().all.remove(&id);
    }

    pub fn path(&self, id: PackId) -> io::Result<String> {
        let name = self.set.lock().all.get(&id).map(|pack| pack.name);
        name.map(pack_path).ok_or(io::ErrorKind::NotFound.into())
    }

    fn tail(&self, id: PackId) -> Option<Arc<Tail>> {
        let tail = self.set.lock().all.get(&id)?.tail.clone();
        tail.filter(|tail| !tail.has_failed())
    }

    fn tally(&self, id: PackId, change: impl FnOnce(&mut Pack)) {
        self.set.lock().all.get_mut(&id).map(change);
    }
}

impl Volume {
    pub(super) fn open_pack(&self, id: PackId) -> io::Result<Box<dyn File>> {
        self.disk.open(&self.packs.path(id)?)
    }

    /// Adds a replica to the current pack. It takes the slot of its `empty` former self, if that is
    /// in the same pack.
    pub(super) fn add_packed(
        &self,
        empty: Option<Place>,
        state: State,
        block: Block,
        contents: &Contents,
    ) -> Result<Added> {
        loop {
            let (id, tail) = self.current_pack()?;
            let reused = empty.filter(|place| place.pack() == id).map(Place::slot);
            if let Some((number, slot)) = tail.add(reused, state, block, contents)? {
                let added = if reused.is_some() { slot.block.length } else { weight(slot.block) };
                self.packs.tally(id, |pack| pack.live += added);
                return Ok(Added { place: Place::new(id, number), slot, tail });
            }
            self.packs.set.lock().current.take_if(|current| *current == id);
        }
    }

    /// Durably adds replicas that exist elsewhere. Their slots stay free until their records are
    /// durable, so that a crash cannot leave a torn copy to be preferred to its original.
    pub(super) fn install(&self, replicas: &[(State, Block, Contents)]) -> Result<Vec<Place>> {
        let mut added = Vec::new();
        let mut install = || {
            for (_, block, contents) in replicas {
                added.push(self.add_packed(None, State::Free, *block, contents)?);
            }
            added.iter().try_for_each(|added| added.tail.sync())?;
            for (Added { place, slot, tail }, &(state, ..)) in added.iter().zip(replicas) {
                tail.rewrite(place.slot(), Slot { state, ..*slot })?;
            }
            added.iter().try_for_each(|added| added.tail.sync())
        };
        if let Err(failure) = install() {
            self.doubt(&failure);
            added.iter().for_each(|added| drop(self.free(added.place, added.slot.block, true)));
            return Err(failure);
        }
        Ok(added.iter().map(|added| added.place).collect())
    }

    /// Changes the state of a replica and syncs it, unless its pack is no longer the current one.
    pub(super) fn promote(&self, place: Place, state: State) -> Result<bool> {
        let current = self.packs.set.lock().current();
        let usable = |(id, tail): &(PackId, Arc<Tail>)| *id == place.pack() && !tail.has_failed();
        let Some((_, tail)) = current.filter(usable) else { return Ok(false) };
        let slot = Slot::read(tail.file(), place.slot())?;
        if slot.state != state {
            tail.rewrite(place.slot(), Slot { state, ..slot })?;
        }
        tail.sync().map(|()| true)
    }

    /// Frees a replica's slot, which needs no space on the disk.
    pub(super) fn free(&self, place: Place, block: Block, durably: bool) -> Result<()> {
        let freed = self.overwrite(place, Slot::bare(State::Free, block), durably);
        freed.inspect_err(|cause| self.doubt(cause))?;
        self.count_freed(place, block);
        Ok(())
    }

    pub(super) fn count_freed(&self, place: Place, block: Block) {
        self.packs.tally(place.pack(), |pack| {
            (pack.live, pack.dead) =
                (pack.live.saturating_sub(weight(block)), pack.dead + weight(block));
        });
    }

    /// Does nothing if the pack is gone.
    pub(super) fn overwrite(&self, place: Place, slot: Slot, durably: bool) -> Result<()> {
        if let Some(tail) = self.packs.tail(place.pack()) {
            tail.rewrite(place.slot(), slot)?;
            return if durably { tail.sync() } else { Ok(()) };
        }
        let file = match self.open_pack(place.pack()) {
            Err(gone) if gone.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        slot.write(&*file, place.slot(), Extent::default())?;
        if durably {
            file.sync()?;
        }
        Ok(())
    }

    /// Closes the packs that nobody is adding to any more, and notes how far the current is synced.
    pub(super) fn close_packs(&self) -> Result<()> {
        let mut set = self.packs.set.lock();
        let current = set.current();
        let is_unused = |tail: &mut Arc<Tail>| Arc::strong_count(tail) == 1;
        let unused = set.all.values_mut().filter_map(|pack| pack.tail.take_if(is_unused));
        let unused: Vec<_> = unused.filter_map(Arc::into_inner).collect();
        drop(set);
        let noted = current.map_or(Ok(()), |(_, tail)| tail.note_synced());
        let closed = unused.into_iter().map(Tail::close).fold(noted, Result::and);
        closed.inspect_err(|cause| self.doubt(cause))
    }

    fn current_pack(&self) -> Result<(PackId, Arc<Tail>)> {
        let current = || self.packs.set.lock().current();
        if let Some(current) = current() {
            return Ok(current);
        }
        let mut is_ready = self.packs.starting.lock();
        if let Some(current) = current() {
            return Ok(current);
        }
        // Without this check, the pack could be created in an empty mount point.
        self.check_label()?;
        if !*is_ready {
            self.label.admit_packs(&*self.disk)?;
            self.disk.make_dir(PACKS)?;
            self.disk.sync_dir("")?;
            *is_ready = true;
        }
        // The name is random so that two disks' packs can be put in one directory.
        let name = rand::random();
        let created = Tail::create(self.disk.create(&pack_path(name))?)
            .and_then(|tail| Ok(self.disk.sync_dir(PACKS).map(|()| Arc::new(tail))?));
        let tail = created.inspect_err(|_| drop(self.remove_path(&pack_path(name))))?;
        let mut set = self.packs.set.lock();
        set.current = Some(set.add(Pack { name, tail: Some(tail), ..Pack::default() }));
        set.current().ok_or_else(|| error!(Internal, "a new pack is closed"))
    }
}

/// Roughly the bytes that a packed replica takes.
fn weight(block: Block) -> u64 {
    block.length + SLOT_BYTES as u64
}
