//! Telling a reader that its replica has been truncated under it. An append may then put other bytes
//! in the same file, with checksums that match them.

use std::sync::atomic::Ordering::SeqCst;

use basalt_proto::{Result, bail};

use super::{Store, TURNS};

/// Detects whether a replica has been truncated since a read began.
pub struct CutWatch<'a> {
    store: &'a Store,
    id: i64,
    cuts: u64,
    pub gen_stamp: Option<u64>,
}

impl Store {
    pub fn watch_for_cuts(&self, id: i64) -> CutWatch<'_> {
        let cuts = self.cuts[id as usize % TURNS].load(SeqCst);
        CutWatch { store: self, id, cuts, gen_stamp: self.stamp_of(id) }
    }

    /// Counts a truncation. Call it once the replica has its new generation stamp, and before any
    /// of its bytes are removed.
    pub(super) fn count_cut(&self, id: i64) {
        self.cuts[id as usize % TURNS].fetch_add(1, SeqCst);
    }

    fn stamp_of(&self, id: i64) -> Option<u64> {
        self.find(id).0.map(|entry| entry.gen_stamp())
    }
}

impl CutWatch<'_> {
    /// If this passes, the checksums read so far are those of the replica as it was.
    pub fn check(&self) -> Result<()> {
        let Self { store, id, .. } = *self;
        // Neither test is enough alone: blocks share counters, and an append also changes the
        // generation stamp.
        if store.cuts[id as usize % TURNS].load(SeqCst) != self.cuts
            && store.stamp_of(id) != self.gen_stamp
        {
            bail!(Unavailable, "block {id} was truncated while it was being read");
        }
        Ok(())
    }
}
