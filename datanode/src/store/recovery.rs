//! A replica's part in block recovery.

use std::time::Instant;

use basalt_proto::block::Block;
use basalt_proto::datanode::Fenced;
use basalt_proto::transfer::{Checksum, FENCE_LIFETIME};
use basalt_proto::{Result, bail};

use super::index::{Entry, Fence};
use super::names::{Name, dir_of};
use super::{Store, Writer, about};
use crate::replica;

impl Store {
    /// Durably bars every writer of the block, and verifies and describes its replica.
    pub fn fence(&self, id: i64, stamp: u64) -> Result<Fenced> {
        let _turn = self.turn(id);
        let (entry, fence) = self.claim(id, stamp)?;
        match &entry {
            Some(sealed) if sealed.stamp() == stamp => {
                bail!(Fenced, "recovery {stamp} of block {id} has been here already");
            }
            Some(entry) => entry.stop_writer(),
            None => {}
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

        let Some(entry) = entry else { return Ok(Fenced::default()) };
        if let Entry::Open(_) = entry {
            self.index.lock().set(id, Some(entry.clone()));
        }
        replica::verify(&self.reader(id, &entry, 0)?).map_err(about(id))?;
        Ok(Fenced { replica: Some(entry.describe(id)), doubtful: entry.is_doubtful() })
    }

    /// Lets recovery `stamp` add what a fenced replica lacks. It keeps its own stamp meanwhile.
    pub fn catch_up(&self, id: i64, stamp: u64, checksum: Checksum) -> Result<Writer<'_>> {
        let _turn = self.turn(id);
        let entry = self.fenced_entry(id, stamp)?;
        self.take_over(id, &entry, entry.stamp(), 0..=u64::MAX, checksum)
    }

    /// Durably finalizes a replica that was fenced with `block`'s stamp, at `block`'s length.
    pub fn seal(&self, block: Block) -> Result<()> {
        let Block { id, stamp, length } = block;
        let _turn = self.turn(id);
        if self.claim(id, stamp)?.0.is_none_or(|held| held.name(id) != Name::Finalized(block)) {
            let entry = self.fenced_entry(id, stamp)?;
            entry.stop_writer();
            let reader = self.reader(id, &entry, 0)?;
            let held = reader.length();
            if held < length {
                bail!(InvalidArgument, "block {id} has {held} bytes here, not {length}");
            }
            if let Entry::Open(_) = entry {
                replica::settle(&reader, id).map_err(about(id))?;
            }
            if length < held {
                replica::shorten(&reader, length).map_err(about(id))?;
            }
            self.rename(id, entry.name(id), Entry::Finalized { stamp, length })?;
            replica::trim(&reader, length)?;
        }
        // The new stamp now does the fence's job.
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

    /// The block's replica and the stamp of its fence, unless either is later than `stamp`.
    pub(super) fn claim(&self, id: i64, stamp: u64) -> Result<(Option<Entry>, Option<u64>)> {
        let (entry, fence) = self.find(id);
        if let Some(latest) = entry.as_ref().map(Entry::stamp).max(fence).filter(|at| *at > stamp) {
            bail!(Fenced, "stamp {stamp} of block {id} has been overtaken by {latest}");
        }
        Ok((entry, fence))
    }

    /// The replica that recovery `stamp` has fenced and has yet to seal.
    fn fenced_entry(&self, id: i64, stamp: u64) -> Result<Entry> {
        match self.claim(id, stamp)? {
            (None, _) => bail!(NotFound, "block {id} has no replica here"),
            (Some(entry), Some(fence)) if fence == stamp && entry.stamp() < stamp => Ok(entry),
            _ => bail!(InvalidArgument, "block {id} is not under recovery with stamp {stamp}"),
        }
    }
}
