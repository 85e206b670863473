//! A replica's part in block recovery.

use std::time::Instant;

use basalt_proto::block::Block;
use basalt_proto::datanode::Fenced;
use basalt_proto::transfer::{Checksum, FENCE_LIFETIME};
use basalt_proto::{Result, bail};
use parking_lot::MutexGuard;

use super::damage::known_damage;
use super::index::{Entry, Fence};
use super::names::{Name, dir_of};
use super::{Owner, Store, Writer, about};
use crate::replica;

/// How much of a fenced replica is verified before the block's lock is released.
const STEP_BYTES: u64 = 4 << 20;

impl Store {
    /// Durably bars every writer of the block, and verifies and describes its replica. If only the
    /// first `kept` bytes are to be kept, only they need be intact.
    pub fn fence(&self, id: i64, gen_stamp: u64, kept: Option<u64>) -> Result<Fenced> {
        self.raise_fence(id, gen_stamp)?;
        // Progress is remembered, so a retry after a timeout does not start from the beginning.
        loop {
            let turn = self.turn(id);
            let Some(entry) = self.unsealed(id, gen_stamp)?.0 else {
                return self.vouch_for_absence(id).map(|()| Fenced::default());
            };
            if entry.is_damaged() && kept.is_none() {
                return Err(known_damage(id));
            }
            if self.verify_further(id, &entry, kept.unwrap_or(u64::MAX))? {
                return Ok(Fenced {
                    replica: Some(entry.describe(id)),
                    doubtful: entry.is_doubtful(),
                });
            }
            MutexGuard::unlock_fair(turn);
        }
    }

    fn raise_fence(&self, id: i64, gen_stamp: u64) -> Result<()> {
        let _turn = self.turn(id);
        let (entry, former) = self.unsealed(id, gen_stamp)?;
        entry.iter().for_each(Entry::stop_writer);
        self.home.make_dir(id)?;
        let (home, path) = (&self.home.disk, Name::Fence { id, gen_stamp }.path());
        if former != Some(gen_stamp) {
            match former {
                Some(former) => {
                    home.rename(&Name::Fence { id, gen_stamp: former }.path(), &path)?
                }
                None => drop(home.create(&path)?),
            }
            let mut index = self.index.lock();
            index.fences.insert(id, Fence::new(gen_stamp));
            if entry.is_some() {
                index.announce(id, false);
            }
        }
        Ok(home.sync_dir(&dir_of(id))?)
    }

    /// Verifies one more step of a fenced replica. Returns true at `end` or at the replica's end.
    fn verify_further(&self, id: i64, entry: &Entry, end: u64) -> Result<bool> {
        let Some(Fence { verified, .. }) = self.index.lock().fences.get(&id).copied() else {
            bail!(Fenced, "block {id} is no longer under recovery");
        };
        let end = end.min(entry.length());
        let step = verified.min(end)..end.min(verified + STEP_BYTES);
        let verify = |reader| replica::verify(&reader, step.clone()).map_err(about(id));
        self.reader(id, entry, 0).and_then(verify).map_err(|cause| self.judge(id, entry, cause))?;
        if let Some(fence) = self.index.lock().fences.get_mut(&id) {
            fence.verified = verified.max(step.end);
        }
        Ok(step.end == end)
    }

    /// As [`Self::claim`], unless recovery `gen_stamp` has sealed the replica.
    fn unsealed(&self, id: i64, gen_stamp: u64) -> Result<(Option<Entry>, Option<u64>)> {
        let (entry, fence) = self.claim(id, gen_stamp)?;
        if entry.as_ref().is_some_and(|sealed| sealed.gen_stamp() == gen_stamp) {
            bail!(Fenced, "recovery {gen_stamp} of block {id} has been here already");
        }
        Ok((entry, fence))
    }

    /// Lets recovery `gen_stamp` add what a fenced replica lacks. The replica keeps its own
    /// generation stamp meanwhile.
    pub fn catch_up(&self, id: i64, gen_stamp: u64, checksum: Checksum) -> Result<Writer<'_>> {
        let _turn = self.turn(id);
        let entry = self.fenced_entry(id, gen_stamp)?;
        self.take_over(id, &entry, entry.gen_stamp(), 0..=u64::MAX, checksum, Owner::System)
    }

    /// Durably finalizes, at `block`'s length, a replica that was fenced with its generation stamp.
    pub fn seal(&self, block: Block) -> Result<()> {
        let Block { id, gen_stamp, length } = block;
        let _turn = self.turn(id);
        if self.claim(id, gen_stamp)?.0.is_none_or(|held| held.name(id) != Name::Finalized(block)) {
            let entry = self.fenced_entry(id, gen_stamp)?;
            entry.stop_writer();
            let reader = self.reader(id, &entry, 0)?;
            let held = reader.length();
            if held < length {
                bail!(InvalidArgument, "block {id} has {held} bytes here, not {length}");
            }
            if let Some(place) = entry.place() {
                self.seal_packed(block, &entry, place)?;
                return self.remove_fence(id);
            }
            // Any corruption must lie in the truncated part, even if it was found after the fence.
            while entry.is_damaged() && !self.verify_further(id, &entry, length)? {}
            if entry.open().is_some() {
                replica::settle(&reader, id).map_err(about(id))?;
            }
            if length < held {
                replica::shorten(&reader, length).map_err(about(id))?;
            }
            self.rename(id, entry.name(id), Entry::finalized(&entry.volume, block))?;
            if length < held {
                self.count_cut(id);
            }
            replica::trim(&reader, length)?;
        }
        // The new generation stamp now does the fence's job.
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

    pub(super) fn remove_fence(&self, id: i64) -> Result<()> {
        if let (_, Some(gen_stamp)) = self.find(id) {
            self.home.remove(Name::Fence { id, gen_stamp })?;
            self.index.lock().fences.remove(&id);
        }
        Ok(())
    }

    /// The block's replica and its fence's generation stamp. Fails if either is after `gen_stamp`.
    pub(super) fn claim(&self, id: i64, gen_stamp: u64) -> Result<(Option<Entry>, Option<u64>)> {
        let (entry, fence) = self.find(id);
        if let Some(latest) =
            entry.as_ref().map(Entry::gen_stamp).max(fence).filter(|at| *at > gen_stamp)
        {
            bail!(Fenced, "stamp {gen_stamp} of block {id} has been overtaken by {latest}");
        }
        Ok((entry, fence))
    }

    /// The replica that recovery `gen_stamp` has fenced and has yet to seal.
    fn fenced_entry(&self, id: i64, gen_stamp: u64) -> Result<Entry> {
        match self.claim(id, gen_stamp)? {
            (None, _) => bail!(NotFound, "block {id} has no replica here"),
            (Some(entry), Some(fence)) if fence == gen_stamp && entry.gen_stamp() < gen_stamp => {
                Ok(entry)
            }
            _ => bail!(InvalidArgument, "block {id} is not under recovery with stamp {gen_stamp}"),
        }
    }
}
