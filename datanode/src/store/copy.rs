//! A replica that arrives from another node. Until it is whole and synced it has a name of its own
//! and is not in the index, so no reader, report or recovery can take it for a replica.

use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::transfer::{Checksum, Packet};
use basalt_proto::{Result, bail};

use super::index::Entry;
use super::names::Name;
use super::{OpenReplica, Store, about};
use crate::replica::{Appender, Remains};

/// Dropping it unfinished removes its file.
pub struct PendingCopy<'a> {
    store: &'a Store,
    block: Block,
    name: Name,
    appender: Appender,
}

impl Store {
    /// Starts a copy of exactly `block`, which will replace any replica of an earlier stamp.
    pub fn copy(&self, block: Block, checksum: Checksum) -> Result<PendingCopy<'_>> {
        self.replaceable(block)?;
        let name = Name::Copy { id: block.id, number: rand::random() };
        Ok(PendingCopy {
            store: self,
            block,
            name,
            appender: self.start_file(block.id, name, checksum)?,
        })
    }

    fn replaceable(&self, Block { id, stamp, .. }: Block) -> Result<Option<Entry>> {
        if self.find(id).0.is_some_and(|held| held.stamp() >= stamp) {
            bail!(AlreadyExists, "block {id} has a replica here already");
        }
        Ok(self.claim(id, stamp)?.0)
    }
}

impl PendingCopy<'_> {
    /// After a failure the copy must be dropped.
    pub fn write(&mut self, packet: &Packet) -> Result<()> {
        self.store.check_room(self.appender.commit().length, packet)?;
        self.appender.append(packet).map_err(about(self.block.id))
    }

    /// Durably makes it the block's replica.
    pub fn finish(mut self, finalized: bool) -> Result<()> {
        let (Block { id, stamp, length }, commit) = (self.block, self.appender.commit());
        if commit.length != length {
            bail!(
                InvalidArgument,
                "a copy of block {id} has {} bytes, not {length}",
                commit.length
            );
        }
        self.appender.sync().map_err(about(id))?;
        let entry = match finalized {
            true => Entry::Finalized { stamp, length },
            false => {
                let remains = Remains { commit, doubtful: false };
                Entry::Open(Arc::new(OpenReplica::awaiting_recovery(stamp, Ok(remains))))
            }
        };
        let _turn = self.store.turn(id);
        let stale = self.store.replaceable(self.block)?;
        stale.iter().for_each(Entry::stop_writer);
        self.store.rename(id, self.name, entry)?;
        stale.map_or(Ok(()), |stale| self.store.remove(stale.name(id)))?;
        self.store.remove_fence(id)
    }
}

impl Drop for PendingCopy<'_> {
    fn drop(&mut self) {
        // Failing that, the next start does it.
        let _ = self.store.remove(self.name);
    }
}
