//! Regions changing hands, and splitting.

use basalt_proto::master::{Checkpoint, Claim, CommitSplit, Intent};
use basalt_proto::table::FileRef;
use basalt_proto::{Result, bail};

use super::{
    Assign, Change, Move, Owner, RegionFiles, RegionRecord, ServerState, keys, next, queries,
};

impl Change<'_> {
    /// Gives `region` an id and its share of `files`, and offers it to `server`.
    pub(super) fn add_region(
        &mut self,
        mut region: RegionRecord,
        files: &[FileRef],
        checkpoint: &Checkpoint,
        server: u64,
    ) -> Result<()> {
        region.id = next(&mut self.root.last_region);
        let range = region.rows();
        let files: Vec<_> = files.iter().filter_map(|file| file.narrowed(&range)).collect();
        files.iter().try_for_each(|file| self.hold(file.file_id()))?;
        keys::region_files(region.id).put(self.state, &RegionFiles { files, last_commit: None });
        keys::checkpoint(region.id).put(self.state, checkpoint);
        keys::meta(region.table, &range.end).put(self.state, &region.id);
        self.offer(region, server)
    }

    pub(super) fn remove_region(&mut self, region: &RegionRecord) -> Result<()> {
        let held = keys::region_files(region.id).require(self.state)?;
        held.files.iter().try_for_each(|file| self.let_go(file.file_id()))?;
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

    pub(super) fn start_move(&mut self, request: Move) -> Result<()> {
        let (mut region, mut owner) = queries::claimed(self.state, request.claim)?;
        if owner.intent() == Intent::Serve {
            owner.set_intent(Intent::HandOver);
            region.owner = Some(Owner { successor: request.successor, ..owner });
            self.revise(keys::region(region.id), &region);
        }
        Ok(())
    }

    pub(super) fn release(&mut self, claim: Option<Claim>) -> Result<()> {
        let (region, owner) = queries::claimed(self.state, claim)?;
        self.offer(region, owner.successor)
    }

    pub(super) fn split(&mut self, split: CommitSplit) -> Result<()> {
        let (parent, owner) = queries::claimed(self.state, split.claim)?;
        let Some(halves) = parent.rows().split_at(&split.row) else {
            bail!(InvalidArgument, "row {} is not inside the region", split.row.escape_ascii());
        };
        // Log records name their region, so the halves could not find the parent's.
        if !parent.pending_logs.is_empty() {
            bail!(InvalidArgument, "region {} has logs that no flush covers", parent.id);
        }
        let files = keys::region_files(parent.id).require(self.state)?.files;
        let checkpoint = keys::checkpoint(parent.id).require(self.state)?;
        for half in halves {
            let region = RegionRecord { range: Some(half), ..parent.clone() };
            self.add_region(region, &files, &checkpoint, owner.server)?;
        }
        self.remove_region(&parent)
    }

    /// Ends the region's epoch, and starts one under `server` if that can take it.
    pub(super) fn offer(&mut self, mut region: RegionRecord, server: u64) -> Result<()> {
        region.owner = None;
        if let Some(taker) = keys::server(server).get(self.state)?
            && taker.state() == ServerState::Live
            && !keys::table(region.table).require(self.state)?.dropping
        {
            let epoch = next(&mut self.root.last_epoch);
            region.owner = Some(Owner { server, epoch, ..Owner::default() });
            region.last_node = taker.node_id();
        }
        self.revise(keys::region(region.id), &region);
        Ok(())
    }
}
