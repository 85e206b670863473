//! A replica that arrives from another node. Until it is whole and synced it is in memory or has a
//! name of its own, and is not in the index, so no reader, report or recovery can take it for a replica.

use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::transfer::{Checksum, Packet};
use basalt_proto::{Result, bail};

use super::index::Entry;
use super::names::Name;
use super::{OpenReplica, Owner, Store, Volume, about};
use crate::pack::State;
use crate::replica::{Appender, Contents, Remains};

/// A copy in progress. Dropping it unfinished removes its file.
pub struct PendingCopy<'a> {
    store: &'a Store,
    block: Block,
    owner: Owner,
    volume: Arc<Volume>,
    draft: Draft,
}

enum Draft {
    File(Name, Appender),
    /// It is to go into a pack, and its packets have this kind of checksum.
    Small(Checksum, Contents),
}

impl Store {
    /// Starts a copy of exactly `block`, which will replace a replica that is [worse](Self::replaceable).
    pub fn copy(&self, block: Block, checksum: Checksum, owner: Owner) -> Result<PendingCopy<'_>> {
        self.replaceable(block)?;
        let (volume, draft) = if self.packs_for(owner) && Contents::fits(checksum, block.length) {
            (
                self.volume_to_pack(block.id, owner)?,
                Draft::Small(checksum, Contents::empty(checksum)),
            )
        } else {
            let name = Name::Copy { id: block.id, number: rand::random() };
            let (volume, appender) = self.start_file(block.id, name, checksum, owner, None)?;
            (volume, Draft::File(name, appender))
        };
        Ok(PendingCopy { store: self, block, owner, volume, draft })
    }

    /// Fails if a copy of `block` would be refused.
    pub fn check_copy(&self, block: Block) -> Result<()> {
        self.replaceable(block).map(drop)
    }

    /// The replica that a copy of `block` may replace: one with an earlier generation stamp, or
    /// else one that is shorter, corrupt or abandoned. A longer one of the same generation is never
    /// replaced, since an append may have come after the copy was ordered.
    fn replaceable(&self, Block { id, gen_stamp, length }: Block) -> Result<Option<Entry>> {
        let is_worse = |held: &Entry| {
            let is_flawed = held.is_damaged() || held.is_abandoned();
            (held.gen_stamp(), held.length(), !is_flawed) < (gen_stamp, length, true)
        };
        if self.find(id).0.is_some_and(|held| !is_worse(&held)) {
            bail!(AlreadyExists, "block {id} has a replica here already");
        }
        Ok(self.claim(id, gen_stamp)?.0)
    }
}

impl PendingCopy<'_> {
    /// Appends a packet. After a failure the copy must be dropped.
    pub fn write(&mut self, packet: &Packet) -> Result<()> {
        let Block { id, length, .. } = self.block;
        match &mut self.draft {
            Draft::File(_, appender) => {
                let length = appender.commit().length;
                self.store.check_room_for(packet, length, &self.volume, self.owner)?;
                let written = appender.append(packet).map_err(about(id));
                written.inspect_err(|cause| self.volume.doubt(cause))
            }
            Draft::Small(..) if packet.offset + packet.data.len() as u64 > length => {
                bail!(InvalidArgument, "a copy of block {id} has more than its {length} bytes")
            }
            Draft::Small(checksum, contents) => {
                contents.append(packet, *checksum).map_err(about(id))
            }
        }
    }

    /// Durably makes it the block's replica.
    pub fn finish(mut self, finalized: bool) -> Result<()> {
        let Block { id, gen_stamp, length } = self.block;
        let commit = match &self.draft {
            Draft::File(_, appender) => appender.commit(),
            Draft::Small(_, contents) => contents.commit(),
        };
        if commit.length != length {
            bail!(
                InvalidArgument,
                "a copy of block {id} has {} bytes, not {length}",
                commit.length
            );
        }
        if let Draft::File(_, appender) = &mut self.draft {
            appender.sync().map_err(about(id)).inspect_err(|cause| self.volume.doubt(cause))?;
        }
        let entry = match finalized {
            true => Entry::finalized(&self.volume, self.block),
            false => {
                let remains = Ok(Remains { commit, doubtful: false });
                let open = OpenReplica::awaiting_recovery(gen_stamp, remains);
                Entry::unfinished(&self.volume, Arc::new(open))
            }
        };
        let _turn = self.store.turn(id);
        let former = self.store.replaceable(self.block)?;
        if let Some(former) = &former {
            former.stop_writer();
        }
        let former = match &self.draft {
            Draft::File(name, _) => {
                let is_overwritten = |former: &Entry| {
                    let is_alike = former.place().is_none() && former.name(id) == entry.name(id);
                    is_alike && Arc::ptr_eq(&former.volume, &self.volume)
                };
                let former = former.filter(|former| !is_overwritten(former));
                self.store.rename(id, *name, entry)?;
                former
            }
            Draft::Small(_, contents) => {
                let state = if finalized { State::Finalized } else { State::Synced };
                let place = self.volume.install(&[(state, self.block, contents.clone())])?.pop();
                self.store.publish(id, entry.at(place))?;
                former
            }
        };
        if let Some(former) = former {
            // If a crash brought it back, nothing would tell it from a copy of the same stamp.
            former.erase(id, former.gen_stamp() == gen_stamp)?;
        }
        self.store.remove_fence(id)
    }
}

impl Drop for PendingCopy<'_> {
    fn drop(&mut self) {
        if let Draft::File(name, _) = self.draft {
            // If this fails, the next start removes the file.
            let _ = self.volume.remove(name);
        }
    }
}
