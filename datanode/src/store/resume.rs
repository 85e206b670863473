//! Giving a replica to a new writer: for an append, or for a pipeline that is set up again.

use std::ops::RangeInclusive;
use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::transfer::Checksum;
use basalt_proto::{Result, bail};

use super::index::Entry;
use super::{OpenReplica, Store, Writer, about};
use crate::replica::{self, Appender};

impl Store {
    /// Durably opens the replica under `stamp`. It must have a stamp from `block`'s up to that one,
    /// and one of `lengths`. Bytes that were never acknowledged stay: the writer sends the same again.
    pub fn resume(
        &self,
        block: Block,
        stamp: u64,
        lengths: RangeInclusive<u64>,
        checksum: Checksum,
    ) -> Result<Writer<'_>> {
        let id = block.id;
        let _turn = self.turn(id);
        // A writer that knows of a fence's stamp came after that recovery.
        if self.claim(id, stamp)?.1.is_some_and(|fence| fence > block.stamp) {
            bail!(Fenced, "block {id} has been taken from its writer");
        }
        let entry = self.current(block)?;
        if matches!(entry, Entry::Open(_)) && entry.stamp() == stamp {
            bail!(AlreadyExists, "block {id} is open under stamp {stamp} already");
        }
        self.remove_fence(id)?;
        self.take_over(id, &entry, stamp, lengths, checksum)
    }

    /// The caller holds the block's turn.
    pub(super) fn take_over(
        &self,
        id: i64,
        entry: &Entry,
        stamp: u64,
        lengths: RangeInclusive<u64>,
        checksum: Checksum,
    ) -> Result<Writer<'_>> {
        let (least, most) = (*lengths.start(), *lengths.end());
        let visible = entry.visible_length()?.max(least);
        entry.stop_writer();
        let reader = self.reader(id, entry, 0)?;
        let held = reader.length();
        if !lengths.contains(&held) {
            bail!(InvalidArgument, "block {id} has {held} bytes here, not {least} to {most}");
        }
        if let Entry::Open(_) = entry {
            replica::settle(&reader, id).map_err(about(id))?;
        }
        let appender = Appender::resume(reader, checksum).map_err(about(id))?;
        let open = Arc::new(OpenReplica::being_written(stamp, appender.commit(), visible));
        self.rename(id, entry.name(id), Entry::Open(open.clone()))?;
        Ok(Writer::new(self, id, open, appender, true))
    }
}
