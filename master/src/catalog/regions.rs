//! Assigning, moving and splitting regions.

use basalt_proto::master::{CommitSplit, Intent, RegionEpoch, TruncateRegion};
use basalt_proto::policy::Policy;
use basalt_proto::{Result, bail};

use super::{
    Assign, Change, Move, Owner, RegionFiles, RegionImage, RegionRecord, ServerState, TableRecord,
    keys, next, queries,
};

impl Change<'_> {
    /// Creates a region that refers to its range of the manifest's files, and offers it to
    /// `server`.
    pub(super) fn add_region(
        &mut self,
        table: u64,
        image: RegionImage,
        last_node: u64,
        server: u64,
    ) -> Result<()> {
        let id = next(&mut self.root.last_region);
        let range = image.range.unwrap_or_default();
        let files: Vec<_> = image.files.iter().filter_map(|file| file.narrowed(&range)).collect();
        self.hold(&files)?;
        keys::region_files(id).put(self.state, &RegionFiles { files, ..RegionFiles::default() });
        keys::checkpoint(id).put(self.state, &image.checkpoint.unwrap_or_default());
        keys::meta(table, &range.end).put(self.state, &id);
        let region =
            RegionRecord { id, table, range: Some(range), last_node, ..RegionRecord::default() };
        self.offer(region, server)
    }

    pub(super) fn image_of(&self, region: &RegionRecord) -> Result<RegionImage> {
        Ok(RegionImage {
            range: region.range.clone(),
            files: keys::region_files(region.id).require(self.state)?.files,
            checkpoint: Some(keys::checkpoint(region.id).require(self.state)?),
        })
    }

    pub(super) fn remove_region(&mut self, region: &RegionRecord) -> Result<()> {
        let held = keys::region_files(region.id).require(self.state)?;
        self.let_go(&held.files)?;
        keys::region_files(region.id).delete(self.state);
        keys::checkpoint(region.id).delete(self.state);
        keys::region(region.id).delete(self.state);
        let meta = keys::meta(region.table, &region.rows().end);
        if meta.get(self.state)? == Some(region.id) {
            meta.delete(self.state);
        }
        self.root.revision += 1;
        Ok(())
    }

    pub(super) fn assign(&mut self, assign: Assign) -> Result<()> {
        match keys::region(assign.region).get(self.state)? {
            Some(region) if region.owner.is_none() => self.offer(region, assign.server),
            _ => Ok(()),
        }
    }

    pub(super) fn start_move(&mut self, Move { claim, successor, pin }: Move) -> Result<()> {
        let (mut region, mut owner) = queries::claimed(self.state, claim)?;
        if owner.intent() == Intent::Serve {
            if successor != owner.server {
                owner.set_intent(Intent::HandOver);
                region.owner = Some(Owner { successor, ..owner });
            }
            let taker = keys::server(successor).get(self.state)?.filter(|_| pin);
            region.pinned_node = taker.map_or(0, |taker| taker.node_id());
            self.revise(keys::region(region.id), &region);
        }
        Ok(())
    }

    /// Asks the region's owner, if it has one, to close it.
    pub(super) fn recall(&mut self, mut region: RegionRecord, intent: Intent) -> Result<()> {
        let Some(owner) = &mut region.owner else { return self.offer(region, 0) };
        if owner.intent() == Intent::Serve {
            owner.successor = owner.server;
        }
        owner.set_intent(intent);
        self.revise(keys::region(region.id), &region);
        Ok(())
    }

    pub(super) fn release(&mut self, claim: Option<RegionEpoch>) -> Result<()> {
        let (region, owner) = queries::claimed(self.state, claim)?;
        self.offer(region, owner.successor)
    }

    pub(super) fn split(&mut self, split: CommitSplit) -> Result<()> {
        let (mut parent, owner) = queries::claimed(self.state, split.claim)?;
        let Some(halves) = parent.rows().split_at(&split.row) else {
            bail!(InvalidArgument, "row {} is not inside the region", split.row.escape_ascii());
        };
        // WAL records name their region, so the halves could not find the parent's.
        if !parent.pending_logs.is_empty() {
            bail!(InvalidArgument, "region {} has logs that no flush covers", parent.id);
        }
        self.cancel_merge(parent.id)?;
        self.save(&mut parent)?;
        self.finish_truncating(&mut parent)?;
        let whole = self.image_of(&parent)?;
        for half in halves {
            let image = RegionImage { range: Some(half), ..whole.clone() };
            self.add_region(parent.table, image, parent.last_node, owner.server)?;
        }
        self.remove_region(&parent)
    }

    /// Returns the table. An undo snapshot needs the files of all its regions, so all are recalled.
    pub(super) fn truncate_region(&mut self, truncate: TruncateRegion) -> Result<TableRecord> {
        let mut table = queries::table(self.state, &truncate.table)?;
        let region = keys::region(truncate.region).get(self.state)?;
        let Some(region) = region.filter(|region| region.table == table.id()) else {
            bail!(NotFound, "table {} has no such region now", table.name());
        };
        if table.schema.as_ref().is_some_and(|it| Policy::of(&it.attributes).is_read_only) {
            bail!(InvalidArgument, "table {} is read only, as its READONLY says", table.name());
        }
        // A merge could otherwise carry the region's files into its successor.
        self.cancel_merge(region.id)?;
        table.saving = self.start_saving(&table, None, false)?;
        let region = keys::region(region.id).require(self.state)?;
        keys::region(region.id).put(self.state, &RegionRecord { is_truncating: true, ..region });
        self.recall_regions(table, Intent::HandOver)
    }

    /// Empties a region that is to be truncated, if files hold all its rows. It must be between
    /// owners, and the caller must store it.
    fn finish_truncating(&mut self, region: &mut RegionRecord) -> Result<()> {
        if region.is_truncating && region.pending_logs.is_empty() {
            region.is_truncating = false;
            self.let_go(&keys::region_files(region.id).require(self.state)?.files)?;
            keys::region_files(region.id).put(self.state, &RegionFiles::default());
        }
        Ok(())
    }

    /// Ends the region's epoch, and starts one under `server` if that can take it.
    pub(super) fn offer(&mut self, mut region: RegionRecord, server: u64) -> Result<()> {
        self.save(&mut region)?;
        self.finish_truncating(&mut region)?;
        let table = keys::table(region.table).require(self.state)?;
        if let (Some(schema), None) = (&table.schema, region.saving_as) {
            self.prune_files(region.id, schema)?;
        }
        region.owner = None;
        if let Some(taker) = keys::server(server).get(self.state)?
            && taker.state() == ServerState::Live
            && region.merging_with == 0
            && let Some(intent) = table.wants(&region)
        {
            let epoch = next(&mut self.root.last_epoch);
            region.owner = Some(Owner { server, epoch, intent: intent.into(), successor: 0 });
            region.last_node = taker.node_id();
        }
        self.revise(keys::region(region.id), &region);
        self.advance_merge(&region, server)
    }
}
