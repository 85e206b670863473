//! Replicas of blocks that the namespace never issued. They show that it has lost changes.

use std::ops::Range;

use basalt_proto::namenode::Heartbeat;
use basalt_proto::version::SECOND;
use basalt_proto::{Result, error};
use tokio::time::Instant;

use super::DataNodes;
use super::reports::STEP;
use crate::journal::Journal;
use crate::state::Namespace;

impl DataNodes {
    /// Counts the never-issued blocks that live nodes hold, as the leader sees it.
    pub async fn count_unissued(&self, journal: &Journal) -> Result<u64> {
        // An id that is issued after the read must not be counted.
        let end = self.lock().locations.end();
        let ranges = journal.read(move |namespace| namespace.unissued_below(end)).await?;
        let (mut count, now) = (0, Instant::now());
        for mut ids in ranges {
            while let Some(last) = self.count_some(ids.clone(), now, &mut count) {
                ids.start = last + 1;
            }
        }
        Ok(count)
    }

    /// Adds the first few blocks in `ids` to `count` if live nodes hold them, and returns the last.
    fn count_some(&self, ids: Range<i64>, now: Instant, count: &mut u64) -> Option<i64> {
        let nodes = self.lock();
        let mut ids: Vec<_> = nodes.locations.within(ids).take(STEP).map(|(id, _)| id).collect();
        ids.dedup();
        let is_live = |(slot, _)| {
            nodes.live_contact(slot, now).is_some_and(|it| nodes.describe(it.info.id).is_some())
        };
        *count += ids.iter().filter(|&&id| nodes.locations.of(id).any(is_live)).count() as u64;
        ids.pop()
    }
}

/// Halts a sole name node whose namespace is older than a data node's disks, before it serves
/// without their blocks.
pub async fn refuse_if_older(journal: &Journal, beat: &Heartbeat) -> Result<()> {
    let Some(id) = beat.highest_id.filter(|_| journal.raft_group.members().len() == 1) else {
        return Ok(());
    };
    // Under cluster version 1, recovering from a lost majority cannot skip as far as ids that came
    // from the clock, so another recovery would not help. Status reports those blocks instead.
    let leaps_short = journal.raft_group.version() < SECOND;
    let is_explained = move |namespace: Namespace| {
        let was_recovered = namespace.superblock()?.end_of_lost_blocks != 0;
        Ok(namespace.has_issued(id)? || was_recovered && leaps_short)
    };
    if journal.read(is_explained).await? {
        return Ok(());
    }
    let address = beat.node.as_ref().map_or("", |node| &node.address);
    let cause = error!(
        Corrupt,
        "the namespace is older than the disks of {address}, which hold block {id}, though it never \
         issued that id"
    );
    journal.raft_group.halt(cause.clone());
    Err(cause)
}
