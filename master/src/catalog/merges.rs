//! Merging two adjacent regions: both owners close theirs, and the later release merges them.

use std::collections::BTreeMap;

use basalt_proto::master::{Checkpoint, Intent, MergeRegions};
use basalt_proto::table::{KeyRange, MAX_RETRY_ENTRY_BYTES, RetryCacheEntry, check_row_key};
use basalt_proto::{Result, bail};
use prost::Message;

use super::{Change, RegionImage, RegionRecord, keys, queries};

impl Change<'_> {
    pub(super) fn start_merge(&mut self, MergeRegions { table, row }: MergeRegions) -> Result<()> {
        check_row_key(&row)?;
        let id = queries::table(self.state, &table)?.id();
        let Some(lower) = keys::meta(id, &row).get(self.state)? else { return Ok(()) };
        let mut lower = keys::region(lower).require(self.state)?;
        let mut upper = queries::regions(self.state, id, &row, 1)?.remove(0);
        if lower.merging_with == upper.id {
            return Ok(());
        }
        if [&lower, &upper]
            .iter()
            .any(|region| region.merging_with != 0 || !region.pending_logs.is_empty())
        {
            bail!(Busy, "a region of table {table} is still merging or recovering");
        }
        (lower.merging_with, upper.merging_with) = (upper.id, lower.id);
        keys::region(upper.id).put(self.state, &upper);
        self.recall(lower, Intent::HandOver)?;
        // The upper region has been merged away already if neither had an owner.
        keys::region(upper.id)
            .get(self.state)?
            .map_or(Ok(()), |upper| self.recall(upper, Intent::HandOver))
    }

    /// Cancels a merge, so that both regions can be assigned again.
    pub(super) fn cancel_merge(&mut self, mut id: u64) -> Result<()> {
        while let Some(mut region) =
            keys::region(id).get(self.state)?.filter(|it| it.merging_with != 0)
        {
            id = std::mem::take(&mut region.merging_with);
            self.revise(keys::region(region.id), &region);
        }
        Ok(())
    }

    /// Continues a merge once `region`'s epoch has ended. A merged region is offered to `server`.
    pub(super) fn advance_merge(&mut self, region: &RegionRecord, server: u64) -> Result<()> {
        let Some(partner) = keys::region(region.merging_with).get(self.state)? else {
            return Ok(());
        };
        // WAL records name their region, so the merged region could not find them.
        if !region.is_at_rest() {
            return self.cancel_merge(region.id);
        }
        if !partner.is_at_rest() {
            return Ok(());
        }
        let mut pair = [region, &partner];
        pair.sort_by_key(|region| region.rows().start);
        let [lower, upper] = [self.image_of(pair[0])?, self.image_of(pair[1])?];
        let checkpoint =
            merged([lower.checkpoint, upper.checkpoint].map(Option::unwrap_or_default));
        if checkpoint.encoded_len() > MAX_RETRY_ENTRY_BYTES {
            return self.cancel_merge(region.id);
        }
        let image = RegionImage {
            range: Some(KeyRange { start: pair[0].rows().start, end: pair[1].rows().end }),
            files: [lower.files, upper.files].concat(),
            checkpoint: Some(checkpoint),
        };
        self.add_region(region.table, image, region.last_node, server)?;
        pair.into_iter().try_for_each(|half| self.remove_region(half))
    }
}

/// Merges two regions' checkpoints. In the retry cache a session's later call supersedes its
/// earlier one, and one call's mutations may be spread over both regions.
fn merged([lower, upper]: [Checkpoint; 2]) -> Checkpoint {
    let mut by_session = BTreeMap::<_, RetryCacheEntry>::new();
    for retry_entry in lower.retry_cache.into_iter().chain(upper.retry_cache) {
        match by_session.get_mut(&retry_entry.session) {
            Some(kept) if kept.serial > retry_entry.serial => {}
            Some(kept) if kept.serial == retry_entry.serial => {
                kept.age_ms = kept.age_ms.min(retry_entry.age_ms);
                kept.applied.extend(retry_entry.applied);
                kept.applied.sort_unstable();
                kept.applied.dedup();
                kept.outcomes.extend(retry_entry.outcomes);
                kept.outcomes.sort_by_key(|outcome| outcome.index);
                kept.outcomes.dedup_by_key(|outcome| outcome.index);
            }
            _ => drop(by_session.insert(retry_entry.session.clone(), retry_entry)),
        }
    }
    Checkpoint {
        flushed: lower.flushed.max(upper.flushed),
        clock_ms: lower.clock_ms.max(upper.clock_ms),
        retry_cache: by_session.into_values().collect(),
    }
}
