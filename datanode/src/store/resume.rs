//! Giving a replica to a new writer: for an append, or for a pipeline that is set up again.

use std::ops::RangeInclusive;
use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::transfer::Checksum;
use basalt_proto::{Result, bail};

use super::damage::known_damage;
use super::index::Entry;
use super::{OpenReplica, Owner, Sink, Store, Writer, about};
use crate::replica::{self, Appender};

impl Store {
    /// Durably reopens the replica under `gen_stamp`. Its generation stamp must lie between
    /// `block`'s and that one, and its length in `lengths`. Unacknowledged bytes stay, since the
    /// writer sends the same bytes again.
    pub fn resume(
        &self,
        block: Block,
        gen_stamp: u64,
        lengths: RangeInclusive<u64>,
        checksum: Checksum,
        owner: Owner,
    ) -> Result<Writer<'_>> {
        let id = block.id;
        let _turn = self.turn(id);
        // A writer that knows the fence's generation stamp came after that recovery.
        if self.claim(id, gen_stamp)?.1.is_some_and(|fence| fence > block.gen_stamp) {
            bail!(Fenced, "block {id} has been taken from its writer");
        }
        let entry = self.current(block)?;
        // With no new generation stamp to fence a former writer, there must be no trace of one.
        let is_as_it_was = entry.is_abandoned() && lengths == (entry.length()..=entry.length());
        if entry.open().is_some() && entry.gen_stamp() == gen_stamp && !is_as_it_was {
            bail!(AlreadyExists, "block {id} is open under stamp {gen_stamp} already");
        }
        self.remove_fence(id)?;
        self.take_over(id, &entry, gen_stamp, lengths, checksum, owner)
    }

    /// Stops the replica's writer, and reopens it for a new one. The caller holds the block's lock.
    pub(super) fn take_over(
        &self,
        id: i64,
        entry: &Entry,
        gen_stamp: u64,
        lengths: RangeInclusive<u64>,
        checksum: Checksum,
        owner: Owner,
    ) -> Result<Writer<'_>> {
        if entry.is_damaged() {
            return Err(known_damage(id));
        }
        let (least, most) = (*lengths.start(), *lengths.end());
        let visible = entry.visible_length()?.max(least);
        entry.stop_writer();
        let suspect = |cause: &_| self.suspect(id, cause);
        let mut reader = self.reader(id, entry, 0).inspect_err(suspect)?;
        let held = reader.length();
        if !lengths.contains(&held) {
            bail!(InvalidArgument, "block {id} has {held} bytes here, not {least} to {most}");
        }
        if let Some(place) = entry.place() {
            let unpacked = self.unpack(id, entry, place).map_err(about(id));
            reader = unpacked.and_then(|it| self.reader(id, &it, 0)).inspect_err(suspect)?;
        } else if entry.open().is_some() {
            replica::settle(&reader, id).map_err(about(id))?;
        }
        let resumed = Appender::resume(reader, checksum).map_err(about(id));
        let appender = resumed.inspect_err(suspect)?;
        let open = Arc::new(OpenReplica::being_written(gen_stamp, appender.commit(), visible));
        self.rename(id, entry.name(id), Entry::unfinished(&entry.volume, open.clone()))?;
        let sink = Sink::File(appender.into());
        Ok(Writer::new(self, id, entry.volume.clone(), open, sink, owner).succeeding(entry))
    }
}
