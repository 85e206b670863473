//! Block ids and generation stamps that are never issued twice, even after changes are lost.
//!
//! A namespace that is restored from an older copy would count on from where the copy ended, and
//! mistake the replicas of the forgotten blocks for those of new ones. So each Raft term's ids
//! start from the clock, and the skipped ids are recorded. A replica with a skipped id proves the
//! loss.

use std::ops::Range;

use basalt_consensus::{Edit, ID_GAP};
use basalt_proto::Result;
use prost::Message;

use crate::records::SkippedIds;
use crate::state::{Namespace, keys};

/// This is far more ids than a Raft group can issue in a millisecond.
const IDS_PER_MS: i64 = 1024;
/// A clock that is absurdly far ahead must not use the ids up.
const LATEST_MS: i64 = 1 << 45;

pub fn open_term(state: &mut dyn Edit, now_ms: i64) -> Result<()> {
    let mut counters = Namespace(state).superblock()?;
    // Terms are opened only from cluster version 2 on.
    crate::edits::upgrade(&mut counters);
    let first_id = from_clock(counters.next_block.cast_unsigned(), now_ms).cast_signed();
    if counters.next_block < first_id {
        // If the last term issued no ids, extend its skipped range.
        let adjoining = keys::skipped_ids(counters.next_block);
        let skipped = Namespace(state).get(&adjoining)?;
        let skipped = skipped.unwrap_or(SkippedIds { first: counters.next_block });
        state.delete(adjoining);
        state.put(keys::skipped_ids(first_id), skipped.encode_to_vec());
        counters.next_block = first_id;
    }
    counters.next_stamp = from_clock(counters.next_stamp, now_ms);
    state.put(keys::superblock(), counters.encode_to_vec());
    Ok(())
}

/// A counter's first value in a new term. A counter that is ahead of the clock, as after a
/// recovery, stays ahead by a multiple of `ID_GAP`, so two terms still start as far apart as their
/// times are.
fn from_clock(counter: u64, now_ms: i64) -> u64 {
    let of_clock = (now_ms.clamp(0, LATEST_MS) * IDS_PER_MS).cast_unsigned();
    of_clock + counter.saturating_sub(of_clock).next_multiple_of(ID_GAP)
}

/// Skips past any id that a lost history issued. Its replicas become garbage at `spare_until_ms`.
pub fn accept_loss(state: &mut dyn Edit, spare_until_ms: i64) -> Result<()> {
    let mut counters = Namespace(state).superblock()?;
    if counters.first_lost_block == 0 {
        counters.first_lost_block = counters.next_block;
    }
    for skipped in Namespace(state).skipped_after(0, usize::MAX)? {
        counters.first_lost_block = counters.first_lost_block.min(skipped.start);
        state.delete(keys::skipped_ids(skipped.end));
    }
    // Files of the lost history may have taken these blocks.
    for (end, preallocation) in Namespace(state).preallocations_after(0, usize::MAX)? {
        counters.first_lost_block = counters.first_lost_block.min(preallocation.first);
        state.delete(keys::preallocation(end));
    }
    counters.next_inode += ID_GAP;
    counters.next_stamp += ID_GAP;
    counters.next_block += ID_GAP as i64;
    (counters.end_of_lost_blocks, counters.spare_until_ms) = (counters.next_block, spare_until_ms);
    state.put(keys::superblock(), counters.encode_to_vec());
    Ok(())
}

impl Namespace<'_> {
    /// Whether this namespace has issued the block id, or has accepted its loss.
    pub fn has_issued(self, id: i64) -> Result<bool> {
        let is_reached = (1..self.superblock()?.next_block).contains(&id);
        Ok(is_reached && self.skipped_after(id, 1)?.iter().all(|skipped| !skipped.contains(&id)))
    }

    /// The block ids below `end` that this namespace has not issued.
    pub fn unissued_below(self, end: i64) -> Result<Vec<Range<i64>>> {
        let mut ranges = self.skipped_after(0, usize::MAX)?;
        ranges.push(self.superblock()?.next_block..end);
        Ok(ranges)
    }

    fn skipped_after(self, id: i64, limit: usize) -> Result<Vec<Range<i64>>> {
        let page = self.page::<SkippedIds>(keys::skipped_ids_after(id), limit)?.into_iter();
        page.map(|(key, it)| Ok(it.first..keys::number(&key)?.cast_signed())).collect()
    }
}

#[cfg(test)]
mod tests {
    use basalt_consensus::MemoryState;

    use super::*;

    fn issue(state: &mut MemoryState) -> i64 {
        let mut counters = Namespace(state).superblock().unwrap();
        counters.next_block += 1;
        state.put(keys::superblock(), counters.encode_to_vec());
        counters.next_block - 1
    }

    fn assert_copies_keep_apart(mut state: MemoryState) {
        open_term(&mut state, 1000).unwrap();
        let (shared, mut copy) = (issue(&mut state), state.clone());
        let in_same_term = issue(&mut state);
        open_term(&mut state, 2000).unwrap();
        let lost = [in_same_term, issue(&mut state)];

        let knows = |state: &MemoryState, id| Namespace(state).has_issued(id).unwrap();
        for now_ms in [500, 3000, 4000] {
            open_term(&mut copy, now_ms).unwrap();
            assert!(knows(&copy, shared) && !lost.iter().any(|&id| knows(&copy, id)));
        }
        let fresh = issue(&mut copy);
        assert!(fresh > lost[1] && knows(&copy, fresh));
        let unissued = Namespace(&copy).unissued_below(i64::MAX).unwrap();
        assert_eq!(unissued[1..], [in_same_term..fresh, fresh + 1..i64::MAX]);

        accept_loss(&mut copy, 0).unwrap();
        assert!(lost.iter().all(|&id| knows(&copy, id)));
    }

    #[test]
    fn a_copy_neither_reuses_nor_claims_the_ids_that_were_issued_after_it() {
        assert_copies_keep_apart(MemoryState::default());
    }

    #[test]
    fn nor_does_one_whose_ids_have_leapt_ahead_of_the_clock() {
        let mut state = MemoryState::default();
        accept_loss(&mut state, 0).unwrap();
        assert_copies_keep_apart(state);
    }
}
