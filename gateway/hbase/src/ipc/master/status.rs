//! The cluster's servers, and what they hold.

use std::collections::HashSet;
use std::time::Duration;

use crate::semantics::{VERSION, cluster_id};
use basalt_proto::ErrorKind::{PermissionDenied, TableNotFound};
use basalt_proto::Result;
use basalt_proto::master::{GetHealth, Location, ServerHealth};
use basalt_proto::node::{Identify, Member};
use basalt_proto::regionserver::{ListRegions, Regions};
use basalt_proto::rpc;
use futures::future::{join_all, try_join_all};

use crate::ipc::exception::Outcome;
use crate::ipc::wire::get_cluster_status_request::Part;
use crate::ipc::{MasterCall, names, regions, wire};

/// A server that takes longer to answer is not counted as live.
const TIMEOUT: Duration = Duration::from_secs(3);

impl MasterCall<'_> {
    pub async fn get_cluster_status(
        &self,
        request: wire::GetClusterStatusRequest,
    ) -> Outcome<wire::GetClusterStatusResponse> {
        let wants =
            |part: Part| request.options.is_empty() || request.options.contains(&part.into());
        let health = self.client()?.ask(GetHealth {}).await?;
        let (leader, followers): (Vec<_>, Vec<_>) =
            health.members.iter().partition(|it| it.id == health.leader);
        let followers = followers.into_iter().filter(|_| wants(Part::BackupMasters));
        let servers = health.servers.iter().filter(|_| wants(Part::LiveServers));
        let status = wire::ClusterStatus {
            hbase_version: Some(wire::cluster_status::Version { version: VERSION.to_owned() }),
            cluster_id: Some(wire::ClusterId { cluster_id: cluster_id(self.cluster()) }),
            master: self.master_names(leader).await.pop(),
            backup_masters: self.master_names(followers).await,
            balancer_on: Some(!health.balancer_paused),
            servers_name: health.servers.iter().map(server_name).collect(),
            live_servers: join_all(servers.map(|server| self.load(server)))
                .await
                .into_iter()
                .flatten()
                .collect(),
            table_region_states_count: match wants(Part::TableToRegionsCount) {
                true => self.region_counts().await?,
                false => Vec::new(),
            },
        };
        Ok(wire::GetClusterStatusResponse { cluster_status: status })
    }

    pub async fn get_last_major_compaction_timestamp(
        &self,
        of: wire::MajorCompactionTimestampRequest,
    ) -> Outcome<wire::MajorCompactionTimestampResponse> {
        let regions = self.client()?.table(&of.table_name.name()?).locations().await?.regions;
        self.oldest_major_compaction(&regions).await
    }

    pub async fn get_last_major_compaction_timestamp_for_region(
        &self,
        of: wire::RegionRequest,
    ) -> Outcome<wire::MajorCompactionTimestampResponse> {
        self.oldest_major_compaction(&[self.find_region(&of.region).await?.1]).await
    }

    /// As in HBase, only the regions that are open count, and 0 means that one has had none.
    async fn oldest_major_compaction(
        &self,
        regions: &[Location],
    ) -> Outcome<wire::MajorCompactionTimestampResponse> {
        let ids: HashSet<_> = regions.iter().map(|location| location.region).collect();
        let servers: HashSet<_> =
            regions.iter().map(|location| &location.server).filter(|it| !it.is_empty()).collect();
        let lists =
            try_join_all(servers.iter().map(|server| self.ask_node(server, ListRegions {})))
                .await?;
        let reports =
            lists.iter().flat_map(|list| &list.regions).filter(|it| ids.contains(&it.region));
        let compaction_timestamp = reports.map(|it| it.major_compacted_ms).min().unwrap_or(0);
        Ok(wire::MajorCompactionTimestampResponse { compaction_timestamp })
    }

    async fn ask_node<M: rpc::Method>(&self, address: &str, method: M) -> Result<M::Reply> {
        self.request.client.with_timeout(TIMEOUT)?.ask_at(address, method).await
    }

    async fn master_names(
        &self,
        members: impl IntoIterator<Item = &Member>,
    ) -> Vec<wire::ServerName> {
        let identities =
            join_all(members.into_iter().map(|member| self.ask_node(&member.address, Identify {})))
                .await;
        identities
            .iter()
            .flatten()
            .map(|identity| names::server_name(&identity.hbase_master, 0))
            .collect()
    }

    async fn load(&self, server: &ServerHealth) -> Result<wire::LiveServerInfo> {
        let Regions { regions: reports, calls } =
            self.ask_node(&server.address, ListRegions {}).await?;
        let region_loads =
            reports.iter().map(|report| regions::load(self.cluster(), report)).collect();
        Ok(wire::LiveServerInfo {
            server: server_name(server),
            server_load: wire::live_server_info::Load {
                region_loads,
                total_number_of_requests: Some(calls),
            },
        })
    }

    async fn region_counts(&self) -> Result<Vec<wire::TableRegionStatesCount>> {
        let mut counts = Vec::new();
        for table in self.client()?.list_tables().await? {
            let found = match self.client()?.table(table.name()).locations().await {
                Err(it) if matches!(it.kind(), TableNotFound | PermissionDenied) => continue,
                found => found?,
            };
            let total_regions = found.regions.len() as u32;
            let unowned =
                found.regions.iter().filter(|region| region.server.is_empty()).count() as u32;
            let region_states_count = wire::table_region_states_count::Counts {
                open_regions: total_regions - unowned,
                split_regions: 0,
                closed_regions: if found.disabled { unowned } else { 0 },
                regions_in_transition: if found.disabled { 0 } else { unowned },
                total_regions,
            };
            counts.push(wire::TableRegionStatesCount {
                table_name: names::table_name(table.name()),
                region_states_count,
            });
        }
        Ok(counts)
    }
}

pub(super) fn server_name(server: &ServerHealth) -> wire::ServerName {
    names::server_name(&server.hbase_address, server.incarnation)
}
