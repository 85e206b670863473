//! A replica that arrives from another node. Until it is whole and synced it has a name of its own
//! and is not in the index, so no reader, report or recovery can take it for a replica.

use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::transfer::{Checksum, Packet};
use basalt_proto::{Result, bail};

use super::index::Entry;
use super::names::{Name, dir_of};
use super::{OpenReplica, Owner, Store, Volume, about};
use crate::replica::{Appender, Remains};

/// A copy in progress. Dropping it unfinished removes its file.
pub struct PendingCopy<'a> {
    store: &'a Store,
    block: Block,
    owner: Owner,
    volume: Arc<Volume>,
    name: Name,
    appender: Appender,
}

impl Store {
    /// Starts a copy of exactly `block`, which will replace a replica that is [worse](Self::replaceable).
    pub fn copy(&self, block: Block, checksum: Checksum, owner: Owner) -> Result<PendingCopy<'_>> {
        self.replaceable(block)?;
        let name = Name::Copy { id: block.id, number: rand::random() };
        let (volume, appender) = self.start_file(block.id, name, checksum, owner)?;
        Ok(PendingCopy { store: self, block, owner, volume, name, appender })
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
        let length = self.appender.commit().length;
        self.store.check_room_for(packet, length, &self.volume, self.owner)?;
        let written = self.appender.append(packet).map_err(about(self.block.id));
        written.inspect_err(|cause| self.volume.doubt(cause))
    }

    /// Durably makes it the block's replica.
    pub fn finish(mut self, finalized: bool) -> Result<()> {
        let (Block { id, gen_stamp, length }, commit) = (self.block, self.appender.commit());
        if commit.length != length {
            bail!(
                InvalidArgument,
                "a copy of block {id} has {} bytes, not {length}",
                commit.length
            );
        }
        self.appender.sync().map_err(about(id)).inspect_err(|cause| self.volume.doubt(cause))?;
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
        let is_overwritten = |former: &Entry| {
            Arc::ptr_eq(&former.volume, &self.volume) && former.name(id) == entry.name(id)
        };
        let former = former.filter(|former| !is_overwritten(former));
        self.store.rename(id, self.name, entry)?;
        if let Some(former) = former {
            former.volume.remove(former.name(id))?;
            if former.gen_stamp() == gen_stamp {
                // If a crash brought the old file back, both would have the same generation stamp.
                former.volume.disk.sync_dir(&dir_of(id))?;
            }
        }
        self.store.remove_fence(id)
    }
}

impl Drop for PendingCopy<'_> {
    fn drop(&mut self) {
        // If this fails, the next start removes the file.
        let _ = self.volume.remove(self.name);
    }
}
