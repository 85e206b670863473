//! Decommissioning region servers, which leaves their nodes' blocks where they are.

use std::collections::HashSet;

use basalt_proto::master::{Decommission, GetHealth, ServerHealth, SetDecommission};
use basalt_proto::namenode;

use super::status::server_name;
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::wire::{self, Empty};
use crate::ipc::{MasterCall, names};

impl MasterCall<'_> {
    pub async fn list_decommissioned_region_servers(
        &self,
        _: Empty,
    ) -> Outcome<wire::ListDecommissionedRegionServersResponse> {
        // The master learns of a draining node only a moment after the name node.
        let data_nodes = self.client()?.ask(namenode::GetHealth {}).await?.data_nodes.into_iter();
        let draining: HashSet<_> =
            data_nodes.filter(|it| it.draining).filter_map(|it| Some(it.node?.address)).collect();
        let mut servers = self.client()?.ask(GetHealth {}).await?.servers;
        servers.retain(|server| server.is_decommissioned || draining.contains(&server.address));
        let server_name = servers.iter().map(server_name).collect();
        Ok(wire::ListDecommissionedRegionServersResponse { server_name })
    }

    pub async fn decommission_region_servers(
        &self,
        request: wire::DecommissionRegionServersRequest,
    ) -> Outcome<Empty> {
        let state = if request.offload { Decommission::Offloading } else { Decommission::Keeping };
        let live = self.client()?.ask(GetHealth {}).await?.servers;
        // Every name is checked before any server is changed.
        let named = request.server_name.iter().map(|name| find_server(&live, name));
        for server in named.collect::<Outcome<Vec<_>>>()? {
            self.set_decommission(server, state).await?;
        }
        Ok(Empty {})
    }

    pub async fn recommission_region_server(
        &self,
        request: wire::RecommissionRegionServerRequest,
    ) -> Outcome<Empty> {
        let live = self.client()?.ask(GetHealth {}).await?.servers;
        self.set_decommission(find_server(&live, &request.server_name)?, Decommission::None)
            .await?;
        for region in request.region {
            let dest_server_name = Some(request.server_name.clone());
            self.move_region(wire::MoveRegionRequest { region, dest_server_name }).await?;
        }
        Ok(Empty {})
    }

    async fn set_decommission(&self, server: &ServerHealth, state: Decommission) -> Outcome<()> {
        let set = SetDecommission { server: server.incarnation, state: state.into() };
        Ok(self.client()?.change(set).await.map(drop)?)
    }
}

/// A server is known by its host and port, whichever start code the caller has.
pub(super) fn find_server<'a>(
    live: &'a [ServerHealth],
    wanted: &wire::ServerName,
) -> Outcome<&'a ServerHealth> {
    let found = live.iter().find(|server| {
        let name = names::server_name(&server.hbase_address, 0);
        name.host_name.eq_ignore_ascii_case(&wanted.host_name) && name.port == wanted.port
    });
    let (host, port) = (&wanted.host_name, wanted.port());
    found.ok_or_else(|| {
        Exception::refusal(format_args!("{host}:{port} is not a live region server"))
    })
}
