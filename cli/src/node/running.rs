//! Starting and stopping the roles of a process.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use basalt_client::Client;
use basalt_compat::hadoop;
use basalt_consensus::{Seat, Transport};
use basalt_datanode::DataNode;
use basalt_master::Master;
use basalt_namenode::NameNode;
use basalt_proto::node::{Cluster, Member};
use basalt_proto::rpc::Router;
use basalt_proto::{Error, datanode, master, namenode, regionserver};
use basalt_regionserver::RegionServer;
use futures::future::OptionFuture;
use tokio::task::JoinSet;

use super::directory::DataDirectory;
use super::listeners::Listeners;
use super::roles::Role;
use super::settings::Settings;

/// Nothing acknowledged depends on a clean stop, so a role that takes longer is left behind.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(30);
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// Everything that is settled before a role starts.
pub struct Launch {
    pub settings: Settings,
    pub cluster: Cluster,
    pub me: Member,
    pub roles: Vec<Role>,
    pub router: Router,
    pub transport: Transport,
}

impl Launch {
    pub fn client(&self) -> Client {
        basalt_client::internal::system_client(&self.cluster, self.me.id)
    }

    fn seat(&self, directory: &DataDirectory, role: Role, founders: &[Member]) -> Option<Seat> {
        self.roles.contains(&role).then(|| Seat {
            cluster: self.cluster.id,
            me: self.me.clone(),
            founders: founders.to_vec(),
            dir: directory.of(role),
            transport: self.transport.clone(),
            config: self.settings.consensus.clone(),
        })
    }
}

#[derive(Default)]
pub struct Running {
    name_node: Option<Arc<NameNode>>,
    data_node: Option<Arc<DataNode>>,
    master: Option<Arc<Master>>,
    region_server: Option<Arc<RegionServer>>,
    servers: JoinSet<Infallible>,
}

impl Running {
    /// Starts every role or, having stopped the others again, none.
    pub async fn start(
        launch: &Launch,
        directory: &DataDirectory,
        listeners: Listeners,
    ) -> Result<Self> {
        let Launch { settings, cluster, me, router, .. } = launch;
        let Listeners { hadoop, transfer, datanode_rpc, http } = listeners;
        let superuser = settings.namenode.superuser()?;
        let mut running = Self::default();
        let name_node = async {
            if let Some(seat) = launch.seat(directory, Role::NameNode, &cluster.name_nodes) {
                let config = settings.namenode.clone();
                let role = NameNode::start(config, seat, cluster.data_nodes.clone()).await?;
                router.add::<namenode::NameNode>(running.name_node.insert(role).clone());
            }
            Ok::<_, Error>(())
        };
        let data_node = async {
            if let Some(transfer) = transfer {
                let options = basalt_datanode::Options {
                    cluster: cluster.id,
                    me: me.clone(),
                    dir: directory.of(Role::DataNode),
                    name_nodes: cluster.name_nodes.clone(),
                    transfer,
                    rpc_port: settings.ports.datanode_rpc,
                    http_port: if http.is_some() { settings.ports.http } else { 0 },
                };
                let role = DataNode::start(settings.datanode.clone(), options).await?;
                router.add::<datanode::DataNode>(running.data_node.insert(role).clone());
            }
            Ok(())
        };
        let master = async {
            if let Some(seat) = launch.seat(directory, Role::Master, &cluster.masters) {
                let role = Master::start(settings.master.clone(), seat, launch.client()).await?;
                router.add::<master::Master>(running.master.insert(role).clone());
            }
            Ok(())
        };
        let (name_node, data_node, master) = tokio::join!(name_node, data_node, master);
        let started = name_node.and(data_node).and(master).and_then(|()| {
            if launch.roles.contains(&Role::RegionServer) {
                let config = settings.regionserver.clone();
                let role = RegionServer::start(config, me.clone(), launch.client())?;
                router
                    .add::<regionserver::RegionServer>(running.region_server.insert(role).clone());
            }
            Ok(())
        });
        if let Err(error) = started {
            running.stop().await;
            return Err(error.into());
        }

        if let Some(listener) = http {
            let options =
                basalt_gateway::Options { cluster: cluster.id, superuser: superuser.clone() };
            running.servers.spawn(basalt_gateway::serve(listener, launch.client(), options));
        }
        let options = hadoop::Options { cluster: cluster.id, node: me.id, superuser };
        if let Some((listener, role)) = hadoop.zip(running.name_node.clone()) {
            running.servers.spawn(hadoop::serve_name_node(listener, role, options.clone()));
        }
        if let Some((listener, role)) = datanode_rpc.zip(running.data_node.clone()) {
            running.servers.spawn(hadoop::serve_data_node(listener, role, options));
        }
        Ok(running)
    }

    /// Resolves when a role has stopped for good.
    pub async fn failure(&self) -> Error {
        let name_node = OptionFuture::from(self.name_node.as_ref().map(|role| role.failure()));
        let master = OptionFuture::from(self.master.as_ref().map(|role| role.failure()));
        tokio::select! {
            Some(failure) = name_node => failure,
            Some(failure) = master => failure,
            else => pending().await,
        }
    }

    /// Tables go first, since they need files to flush into.
    pub async fn stop(self) {
        drop(self.servers);
        if let Some(role) = self.region_server {
            stop_within(HAND_OVER_LIMIT, Role::RegionServer, role.stop()).await;
        }
        if let Some(role) = self.master {
            stop_within(STOP_LIMIT, Role::Master, role.stop()).await;
        }
        if let Some(role) = self.data_node {
            stop_within(STOP_LIMIT, Role::DataNode, role.stop()).await;
        }
        if let Some(role) = self.name_node {
            stop_within(STOP_LIMIT, Role::NameNode, role.stop()).await;
        }
    }
}

async fn stop_within(limit: Duration, role: Role, stop: impl Future<Output = ()>) {
    if tokio::time::timeout(limit, stop).await.is_err() {
        tracing::warn!("the {} did not stop within {limit:?}", role.name());
    }
}
