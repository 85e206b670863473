//! The life of a region server's incarnation: live, ended, fenced, forgotten.

use basalt_proto::master::{Register, Registration, SetDecommission};
use basalt_proto::{Result, bail};

use super::{Change, ServerRecord, ServerState, keys, next, queries};

impl Change<'_> {
    pub(super) fn register(&mut self, register: Register) -> Result<Registration> {
        let id = next(&mut self.root.last_server);
        let Register { node, hbase_address } = register;
        let server = ServerRecord { id, node, hbase_address, ..ServerRecord::default() };
        for earlier in queries::all_servers(self.state)? {
            if earlier.node_id() == server.node_id() {
                self.end_server(earlier.id, ServerState::Expired)?;
            }
        }
        self.revise(keys::server(id), &server);
        Ok(Registration { server: id })
    }

    pub(super) fn set_decommission(&mut self, set: SetDecommission) -> Result<()> {
        let server = keys::server(set.server).get(self.state)?;
        let Some(server) = server.filter(|server| server.state() == ServerState::Live) else {
            bail!(NotFound, "region server {} has stopped", set.server);
        };
        self.revise(keys::server(server.id), &ServerRecord { decommission: set.state, ..server });
        Ok(())
    }

    pub(super) fn end_server(&mut self, id: u64, how: ServerState) -> Result<()> {
        if let Some(mut server) = keys::server(id).get(self.state)?
            && server.state() == ServerState::Live
        {
            server.set_state(how);
            self.revise(keys::server(id), &server);
        }
        Ok(())
    }

    pub(super) fn free_regions_of(&mut self, id: u64) -> Result<()> {
        let Some(mut server) = keys::server(id).get(self.state)? else { return Ok(()) };
        if server.state() == ServerState::Live {
            bail!(InvalidArgument, "region server {id} cannot be fenced while it is live");
        }
        server.set_state(ServerState::Fenced);
        self.revise(keys::server(id), &server);
        for mut region in queries::all_regions(self.state)? {
            if region.is_owned_by(id) {
                region.pending_logs.push(id);
                self.offer(region, 0)?;
            }
        }
        Ok(())
    }

    pub(super) fn forget_server(&mut self, id: u64) -> Result<()> {
        let server = keys::server(id).get(self.state)?;
        let regions = queries::all_regions(self.state)?;
        if server.is_some_and(|server| server.state() == ServerState::Fenced)
            && !regions.iter().any(|region| region.pending_logs.contains(&id))
        {
            keys::server(id).delete(self.state);
            self.root.revision += 1;
        }
        Ok(())
    }
}
