//! The life of a packed replica: written, read, sealed, and turned into a file of its own.
//!
//! Every change to one is made under its block's lock, so compaction can move it between any two.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use basalt_proto::block::Block;
use basalt_proto::transfer::{Checksum, Packet};
use basalt_proto::{ErrorKind, Result, bail, error};

use super::index::Entry;
use super::names::{Name, dir_of};
use super::packs::Place;
use super::{OpenReplica, Owner, Store, Volume, about};
use crate::disk::File;
use crate::pack::{Slot, State};
use crate::replica::{self, Appender, Commit, Contents};

impl Entry {
    /// Reads a packed replica from its `pack`, without verifying it.
    pub(super) fn load_from(
        &self,
        id: i64,
        place: Place,
        pack: &dyn File,
    ) -> Result<(State, Contents)> {
        let stored = |open: &Arc<OpenReplica>| open.commit(0, Duration::ZERO).map(|it| it.length);
        let length = self.open().map_or_else(|| Ok(self.length()), stored)?;
        let (block, slot) = (Block { length, ..self.block(id) }, Slot::read(pack, place.slot())?);
        // A packet whose sync failed is in the slot, and is no part of the replica.
        let found = if length == 0 { Block { length, ..slot.block } } else { slot.block };
        if found != block || slot.state == State::Free {
            bail!(Corrupt, "its slot describes another replica");
        }
        Ok((slot.state, Slot { block, ..slot }.contents(pack)?))
    }

    pub(super) fn load(&self, id: i64, place: Place) -> Result<(State, Contents)> {
        self.load_from(id, place, &*self.volume.open_pack(place.pack())?)
    }

    /// Removes the replica from its disk. Unless that is done `durably`, a power cut may undo it.
    pub(super) fn erase(&self, id: i64, durably: bool) -> Result<()> {
        if let Some(place) = self.place() {
            return self.volume.free(place, self.block(id), durably);
        }
        self.volume.remove(self.name(id))?;
        if durably {
            self.volume.disk.sync_dir(&dir_of(id))?;
        }
        Ok(())
    }

    /// Durably records that a finalized replica is corrupt, even if the damage is to its slot.
    pub(super) fn mark_slot_damaged(&self, block: Block, place: Place) -> Result<()> {
        let slot = match Slot::read(&*self.volume.open_pack(place.pack())?, place.slot()) {
            Ok(slot) if slot.block == block => Slot { state: State::Damaged, ..slot },
            Err(unread) if unread.kind() != ErrorKind::Corrupt => return Err(unread),
            _ => Slot::bare(State::Damaged, block),
        };
        self.volume.overwrite(place, slot, true)
    }
}

/// What became of a packet for a packed replica.
pub(super) enum Packed {
    Stored,
    /// The replica has moved to a file, to which the packet has yet to be added.
    Outgrown(Box<Appender>),
}

impl Store {
    /// Lets new replicas go into packs, which the first release cannot read.
    pub fn allow_packs(&self) {
        self.may_pack.store(true, Relaxed);
    }

    /// Tables' files are few and seldom small, and their WALs are appended to at once.
    pub(super) fn packs_for(&self, owner: Owner) -> bool {
        owner == Owner::User && self.may_pack.load(Relaxed)
    }

    /// Picks a disk for a new replica of block `id` that is to go into a pack.
    pub(super) fn volume_to_pack(&self, id: i64, owner: Owner) -> Result<Arc<Volume>> {
        let volume = self.choose_volume(owner, None)?;
        self.reach(id).map(|()| volume)
    }

    /// Writes the slot of an empty replica, so that a writer outlives a restart of this node.
    pub(super) fn start_packed(
        &self,
        block: Block,
        checksum: Checksum,
        open: &Arc<OpenReplica>,
    ) -> Result<Entry> {
        let volume = self.volume_to_pack(block.id, Owner::User)?;
        let added = volume.add_packed(None, State::Flushed, block, &Contents::empty(checksum));
        let place = added.inspect_err(|cause| volume.doubt(cause))?.place;
        Ok(Entry::unfinished(&volume, open.clone()).at(Some(place)))
    }

    /// Stores `packet` as durably as it asks. A replica stays packed as long as it is small, and all
    /// of its bytes came in one packet.
    pub(super) fn write_packed(
        &self,
        id: i64,
        open: &OpenReplica,
        checksum: Checksum,
        packet: &Packet,
    ) -> Result<Packed> {
        let (_turn, mut outcome) = (self.turn(id), Packed::Stored);
        open.write(|| {
            let found = self.find(id).0.and_then(|entry| Some((entry.place()?, entry)));
            let (place, entry) = found.ok_or_else(|| error!(Io, "it has left its pack"))?;
            let (commit, end) =
                (open.commit(0, Duration::ZERO)?, packet.offset + packet.data.len() as u64);
            if end <= commit.length {
                replica::known_bytes(packet, checksum, commit.length)?;
                self.promote(id, &entry, place, packet)?;
            } else if commit.length == 0 && Contents::fits(checksum, end) {
                let mut contents = Contents::empty(checksum);
                contents.append(packet, checksum)?;
                return self.fill(id, &entry, place, &contents, packet);
            } else {
                outcome = Packed::Outgrown(self.spill(id, &entry, place, checksum)?.into());
            }
            Ok(commit)
        })?;
        Ok(outcome)
    }

    /// Acts on a packet that adds no bytes.
    fn promote(&self, id: i64, entry: &Entry, place: Place, packet: &Packet) -> Result<()> {
        let state = state_after(packet);
        if state == State::Flushed {
            Ok(())
        } else if !entry.volume.promote(place, state)? {
            // A closed pack is taken to be durable, so no promise may rest on a later sync of one.
            let (_, contents) = entry.load(id, place)?;
            contents.verify()?;
            self.fill(id, entry, place, &contents, packet).map(drop)
        } else if packet.last {
            self.publish(id, Entry::finalized(&entry.volume, entry.block(id)).at(Some(place)))
        } else {
            Ok(())
        }
    }

    /// Gives an open replica a new record in the current pack.
    fn fill(
        &self,
        id: i64,
        entry: &Entry,
        former: Place,
        contents: &Contents,
        packet: &Packet,
    ) -> Result<Commit> {
        let (volume, held, state) = (&entry.volume, entry.block(id), state_after(packet));
        let added =
            volume.add_packed((held.length == 0).then_some(former), state, held, contents)?;
        if state != State::Flushed
            && let Err(failure) = added.tail.sync()
        {
            // No entry of the index leads to a new slot, so nothing else would free it.
            if added.place != former {
                let _ =
                    volume.free(added.place, Block { length: contents.length(), ..held }, false);
            }
            return Err(failure);
        }
        if added.place != former {
            // If this fails, the index must not lead to a slot that may be free.
            self.index.lock().relocate(id, added.place);
            volume.free(former, held, held.length > 0)?;
        }
        if packet.last {
            let block = Block { length: contents.length(), ..held };
            self.publish(id, Entry::finalized(volume, block).at(Some(added.place)))?;
        }
        Ok(contents.commit())
    }

    /// Moves a replica that is being written to a file, as durably as it has been promised.
    fn spill(&self, id: i64, entry: &Entry, place: Place, checksum: Checksum) -> Result<Appender> {
        let (volume, name, (state, contents)) =
            (&entry.volume, entry.name(id), entry.load(id, place)?);
        let is_synced = state != State::Flushed;
        let (_, mut appender) = self.start_file(id, name, checksum, Owner::User, Some(volume))?;
        let mut fill = || {
            contents.verify()?;
            appender.append(&contents.as_packet(is_synced))?;
            if is_synced {
                volume.disk.sync_dir(&dir_of(id))?;
            }
            self.publish(id, entry.clone().at(None))
        };
        fill().inspect_err(|_| drop(volume.remove(name)))?;
        entry.erase(id, is_synced).map(|()| appender)
    }

    /// Durably moves a replica that has no writer to a file, and changes nothing else about it. It
    /// may use the tables' reserve, so that a pipeline can be recovered on a full disk.
    pub(super) fn unpack(&self, id: i64, entry: &Entry, place: Place) -> Result<Entry> {
        let (volume, (_, contents)) = (&entry.volume, entry.load(id, place)?);
        let (name, unpacked) = (Name::Copy { id, number: rand::random() }, entry.clone().at(None));
        let (_, mut appender) =
            self.start_file(id, name, contents.checksum(), Owner::System, Some(volume))?;
        let filled = appender.append(&contents.as_packet(true));
        let moved = filled.and_then(|()| self.rename(id, name, unpacked.clone()));
        moved.inspect_err(|_| drop(volume.remove(name)))?;
        entry.erase(id, true).map(|()| unpacked)
    }

    /// Durably replaces a packed replica with as much of it as `block` has, finalized.
    pub(super) fn seal_packed(&self, block: Block, entry: &Entry, place: Place) -> Result<()> {
        let id = block.id;
        let (_, mut contents) = entry.load(id, place).map_err(about(id))?;
        contents.truncate(block.length).map_err(|cause| self.judge(id, entry, about(id)(cause)))?;
        let sealed = entry.volume.install(&[(State::Finalized, block, contents)])?.pop();
        self.publish(id, Entry::finalized(&entry.volume, block).at(sealed))?;
        entry.erase(id, true)
    }
}

fn state_after(packet: &Packet) -> State {
    match packet {
        Packet { last: true, .. } => State::Finalized,
        Packet { sync: true, .. } => State::Synced,
        _ => State::Flushed,
    }
}
