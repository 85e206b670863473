//! Drives an operator's change to completion. A new leader takes over when the call is retried.

use basalt_clock::Backoff;
use basalt_proto::layout::store_file;
use basalt_proto::master::{AdoptFile, Intent, MergeRegions, MoveRegion, Switch};
use basalt_proto::policy::Policy;
use basalt_proto::{ErrorKind, Result, bail, error};
use basalt_rpc::is_address_of;
use tokio::time::Instant;

use super::{Leader, View};
use crate::catalog::{Move, RegionRecord, queries};

impl Leader {
    /// Merges two regions, and starts again if the merge is cancelled, as by a server's failure.
    pub async fn merge(&self, merge: MergeRegions) -> Result<()> {
        let name = merge.table.clone();
        let table = self.raft_group.read(move |state| queries::table(state, &name)).await?;
        if table.schema.is_some_and(|it| Policy::of(&it.attributes).forbids_merges) {
            bail!(
                InvalidArgument,
                "merges are disabled for table {}, by its MERGE_ENABLED",
                merge.table
            );
        }
        self.raft_group.read(queries::root).await?.switches().require(Switch::Merges)?;
        let mut backoff = Backoff::default();
        loop {
            let id = self.region_of(&merge.table, &merge.row).await?.id;
            self.commit(merge.clone()).await?;
            self.until(|topology| topology.region(id).is_none_or(|it| it.merging_with == 0))
                .await?;
            if self.region_of(&merge.table, &merge.row).await?.rows().start != merge.row {
                return Ok(());
            }
            backoff.pause().await;
        }
    }

    pub async fn move_region(&self, request: MoveRegion) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let region = self.region_of(&request.table, &request.row).await?;
            self.refresh().await?;
            let (successor, is_there) = destination(&self.view.borrow(), &request, &region)?;
            if is_there {
                return Ok(());
            }
            if let Some(successor) = successor {
                match self.commit(Move { claim: region.claim(), successor, pin: true }).await {
                    Err(cause) if cause.kind() != ErrorKind::Fenced => return Err(cause),
                    _ => {}
                }
            }
            backoff.pause().await;
        }
    }

    pub async fn await_table(&self, name: String) -> Result<()> {
        let table = self.raft_group.read(move |state| queries::table(state, &name)).await?.id();
        self.refresh().await?;
        let is_served = |View { topology, reports }: &View| {
            let mut regions = topology.wanted_regions().filter(|region| region.table == table);
            regions.all(|region| reports.is_served(region))
        };
        let _ = self.view.subscribe().wait_for(is_served).await;
        Ok(())
    }

    /// Moves an imported file into the store directory. A retry finds it moved already.
    pub async fn adopt(&self, AdoptFile { path, id }: AdoptFile) -> Result<()> {
        let (id, files) = (id.unwrap_or_default(), self.client.files());
        if id.epoch == 0 || id.epoch != self.raft_group.read(queries::root).await?.import_epoch {
            bail!(Fenced, "the import has ended");
        }
        if files.stat(&store_file(id)).await.is_ok() {
            return Ok(());
        }
        let status = files.stat(&path).await?;
        if !status.is_file() || status.is_open() {
            bail!(InvalidArgument, "{path} is not a closed file");
        }
        files.rename(&path, &store_file(id)).await
    }

    async fn region_of(&self, table: &str, row: &[u8]) -> Result<RegionRecord> {
        let (table, row) = (table.to_owned(), row.to_owned());
        let find = move |state: &dyn basalt_consensus::View| {
            Ok(queries::regions(state, queries::table(state, &table)?.id(), &row, 1)?.remove(0))
        };
        self.raft_group.read(find).await
    }
}

/// The server to move the region to now, if any, and whether the move is over.
fn destination(
    view: &View,
    request: &MoveRegion,
    region: &RegionRecord,
) -> Result<(Option<u64>, bool)> {
    let View { topology, reports } = view;
    if topology.tables.get(&region.table).is_some_and(|table| table.is_disabled()) {
        bail!(TableDisabled, "table {} is disabled", request.table);
    }
    let mut servers = topology.servers.values();
    let server = servers.rfind(|server| is_address_of(server.address(), &request.server));
    let server = server.ok_or_else(|| {
        error!(NotFound, "the cluster has no region server at {:?}", request.server)
    })?;
    if !reports.takers(topology, Instant::now()).contains(&server) {
        bail!(Unavailable, "the region server at {} takes no regions", server.address());
    }
    let is_settled = region.owner.is_some_and(|owner| owner.intent() == Intent::Serve);
    let is_pinned = region.is_owned_by(server.id) && region.pinned_node == server.node_id();
    Ok((
        (is_settled && !is_pinned).then_some(server.id),
        is_settled && is_pinned && reports.is_served(region),
    ))
}
