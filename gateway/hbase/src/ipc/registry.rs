//! How clients find their way without ZooKeeper. Whoever is asked names itself: it is sure to be up.

use basalt_proto::hbase::cluster_id;
use basalt_proto::master::GetHealth;

use super::exception::Outcome;
use super::wire::{self, Nothing};
use super::{RegistryCall, names};

impl RegistryCall<'_> {
    pub async fn get_cluster_id(&self, _: Nothing) -> Outcome<wire::ClusterId> {
        Ok(wire::ClusterId { cluster_id: cluster_id(self.cluster()) })
    }

    pub async fn get_active_master(&self, _: Nothing) -> Outcome<wire::OneServer> {
        Ok(wire::OneServer { server_name: Some(self.server.me.clone()) })
    }

    pub async fn get_meta_region_locations(&self, _: Nothing) -> Outcome<wire::MetaLocations> {
        let server_name = Some(self.server.me.clone());
        let entry = wire::meta_locations::Entry {
            region_info: names::meta_region(),
            server_name,
            seq_num: 0,
        };
        Ok(wire::MetaLocations { meta_locations: vec![entry] })
    }

    /// This takes the place of the list that the client was configured with.
    pub async fn get_bootstrap_nodes(&self, _: Nothing) -> Outcome<wire::Servers> {
        let servers = self.client()?.ask(GetHealth {}).await?.servers;
        let others =
            servers.iter().filter(|server| server.hbase_address != self.server.options.address);
        let others =
            others.map(|server| names::server_name(&server.hbase_address, server.incarnation));
        Ok(wire::Servers { server_name: others.chain([self.server.me.clone()]).collect() })
    }

    /// The same, for clients that know only masters.
    pub async fn get_masters(&self, nothing: Nothing) -> Outcome<wire::Masters> {
        let entry = |server_name| wire::masters::Entry {
            is_active: server_name == self.server.me,
            server_name,
        };
        let servers = self.get_bootstrap_nodes(nothing).await?.server_name;
        Ok(wire::Masters { master_servers: servers.into_iter().map(entry).collect() })
    }
}
