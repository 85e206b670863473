//! What the fenced members of a pipeline say, and what follows from it.
//!
//! A write is acknowledged only by the whole pipeline, so one fenced member stops the writer, and
//! any member that is whole holds every synced byte. But a member may have lost unsynced bytes in a
//! power cut, or have a damaged replica, so more witnesses are better and the longest one wins.

use std::time::Duration;

use basalt_proto::block::Block;

/// How long absent members are waited for once there is good evidence.
pub const SHORT_PATIENCE: Duration = Duration::from_millis(200);
/// The same while there is but one witness, or no sign of a replica.
const LONG_PATIENCE: Duration = Duration::from_secs(2);

/// A fenced member's id, and its replica unless it never had one.
pub type Answer = (u64, Option<Block>);

#[derive(Debug, PartialEq)]
pub enum Choice {
    /// Seal the replicas on `nodes`, which have `length` bytes.
    Seal { length: u64, nodes: Vec<u64> },
    /// No byte of the block was ever acknowledged as synced.
    Drop,
    /// The answers prove nothing.
    Undecided,
}

/// Decides for a block that was written under `stamp`.
pub fn choose(stamp: u64, answers: &[Answer]) -> Choice {
    // A later stamp is that of a recovery which sealed the replica and got no further. It holds
    // the same bytes, though perhaps not the most.
    let current = answers.iter().filter_map(|&(node, replica)| {
        replica.filter(|replica| replica.stamp >= stamp).map(|replica| (node, replica.length))
    });
    match current.clone().map(|(_, length)| length).max() {
        Some(0) => Choice::Drop,
        Some(length) => {
            let nodes = current.filter(|&(_, held)| held == length).map(|(node, _)| node).collect();
            Choice::Seal { length, nodes }
        }
        // A member syncs its replica's directory entry before it acknowledges a sync, and a wiped
        // machine has a new id, so it cannot answer for its former self.
        None if answers.iter().any(|(_, replica)| replica.is_none()) => Choice::Drop,
        None => Choice::Undecided,
    }
}

/// How long after the first answer to wait for members that seem to be down.
pub fn patience(answers: &[Answer]) -> Duration {
    let corroborated = answers.len() > 1 && answers.iter().any(|(_, replica)| replica.is_some());
    if corroborated { SHORT_PATIENCE } else { LONG_PATIENCE }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has(node: u64, stamp: u64, length: u64) -> Answer {
        (node, Some(Block { id: 1, stamp, length }))
    }

    fn seal(length: u64, nodes: &[u64]) -> Choice {
        Choice::Seal { length, nodes: nodes.to_vec() }
    }

    #[test]
    fn the_longest_replica_wins() {
        assert_eq!(choose(5, &[has(1, 5, 90), has(2, 5, 40), has(3, 5, 90)]), seal(90, &[1, 3]));
        assert_eq!(choose(5, &[(1, None), has(2, 5, 0), has(3, 5, 7)]), seal(7, &[3]));
    }

    #[test]
    fn a_half_finished_recovery_neither_wins_nor_loses_by_its_stamp() {
        assert_eq!(choose(5, &[has(1, 8, 40), has(2, 5, 90)]), seal(90, &[2]));
        assert_eq!(choose(5, &[has(1, 8, 90), has(2, 5, 90), has(3, 5, 1)]), seal(90, &[1, 2]));
    }

    #[test]
    fn only_a_members_word_proves_a_block_empty() {
        assert_eq!(choose(5, &[]), Choice::Undecided);
        assert_eq!(choose(5, &[has(1, 4, 90)]), Choice::Undecided);
        assert_eq!(choose(5, &[has(1, 4, 90), has(2, 5, 10)]), seal(10, &[2]));
        assert_eq!(choose(5, &[(1, None)]), Choice::Drop);
        assert_eq!(choose(5, &[has(1, 5, 0), (2, None)]), Choice::Drop);
    }

    #[test]
    fn thin_evidence_earns_the_absent_more_time() {
        assert_eq!(patience(&[has(1, 5, 90)]), LONG_PATIENCE);
        assert_eq!(patience(&[(1, None), (2, None)]), LONG_PATIENCE);
        assert_eq!(patience(&[has(1, 5, 90), has(2, 5, 80)]), SHORT_PATIENCE);
    }
}
