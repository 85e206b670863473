//! Starting and stopping the roles of a process.

use std::convert::Infallible;
use std::future::pending;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use basalt_client::Client;
use basalt_clock::Backoff;
use basalt_consensus::{MemberOptions, Transport};
use basalt_datanode::DataNode;
use basalt_hbase::ipc as hbase;
use basalt_hdfs::ipc as hadoop;
use basalt_http::HttpAuth;
use basalt_master::Master;
use basalt_namenode::NameNode;
use basalt_proto::node::{Cluster, Member, QuorumKind};
use basalt_proto::rights::Authorizer;
use basalt_proto::{Error, datanode, master, namenode, regionserver, rpc};
use basalt_regionserver::RegionServer;
use basalt_rpc::Router;
use basalt_rpc::net::Listener;
use basalt_rpc::security::Dialer;
use futures::future::OptionFuture;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::directory::DataDirectory;
use super::listeners::{Binder, HbaseListeners, Listeners};
use super::local_name_node::LocalNameNode;
use super::monitor::{Monitor, Watched};
use super::roles::Role;
use super::settings::Settings;
use super::{rebuild, watermarks};

/// Nothing acknowledged depends on a clean stop, so a role that takes longer is left behind.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(30);
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// What the roles of a process start from.
pub struct Launch {
    pub settings: Settings,
    /// What the node has on disk about its cluster.
    pub known: watch::Sender<Cluster>,
    /// Whether the data node may act on commands to delete replicas.
    pub may_delete: watch::Sender<bool>,
    pub host: String,
    /// What `host` resolves to.
    pub advertised: IpAddr,
    pub binder: Binder,
    pub http_auth: HttpAuth,
    pub me: Member,
    /// The roles that the node starts with.
    pub roles: Vec<Role>,
    pub router: Router,
    pub transport: Transport,
    pub authorizer: Authorizer,
    pub monitor: Arc<Monitor>,
}

impl Launch {
    pub fn cluster(&self) -> Cluster {
        self.known.borrow().clone()
    }

    pub fn client(&self) -> Client {
        basalt_client::internal::node_client(self.known.subscribe(), &self.me, self.dialer())
    }

    pub fn dialer(&self) -> Dialer {
        self.http_auth.authenticator.dialer()
    }

    /// Lets the data node delete replicas once a majority is known to back this node's name node.
    /// That member may have a history that the others have lost, and the replicas belong to that
    /// history.
    pub async fn allow_deletions_once_backed(&self) -> Infallible {
        let (name, mut backoff) = (QuorumKind::NameNode.name(), Backoff::default());
        while self.transport.quorum(name).is_some_and(|member| !member.is_backed()) {
            backoff.pause().await;
        }
        self.may_delete.send_replace(true);
        pending().await
    }

    fn membership(&self, directory: &DataDirectory, quorum: QuorumKind) -> Option<MemberOptions> {
        let cluster = self.cluster();
        directory.record().membership(quorum).map(|held| MemberOptions {
            cluster: cluster.id,
            me: Member { id: held.id, address: self.me.address.clone() },
            member_list: cluster.member_list(quorum),
            version: cluster.version(),
            dir: directory.of(quorum.into()),
            watermark_copies: watermarks::copies(self, directory.path(), quorum),
            transport: self.transport.clone(),
            config: self.settings.consensus.clone(),
        })
    }

    async fn start_name_node(&self, membership: MemberOptions) -> Result<Arc<NameNode>, Error> {
        let config = self.settings.namenode.clone();
        let role = NameNode::start(config, membership, self.cluster().data_nodes).await?;
        self.router.add(self.monitor.watch::<namenode::NameNode>(role.clone()));
        Ok(role)
    }

    async fn start_master(&self, membership: MemberOptions) -> Result<Arc<Master>, Error> {
        let role = Master::start(
            self.settings.master.clone(),
            membership,
            self.client(),
            self.authorizer.clone(),
        )
        .await?;
        self.router.add(self.monitor.watch::<master::Master>(role.clone()));
        Ok(role)
    }

    fn hadoop_options(&self) -> Result<hadoop::Options> {
        Ok(hadoop::Options {
            cluster: self.cluster().id,
            node: self.me.id,
            superuser: self.settings.namenode.superuser()?,
            authenticator: self.http_auth.authenticator.clone(),
        })
    }
}

#[derive(Default)]
pub struct Running {
    name_node: Option<Arc<NameNode>>,
    hadoop: Option<AbortOnDropHandle<Infallible>>,
    data_node: Option<Arc<DataNode>>,
    master: Option<Arc<Master>>,
    region_server: Option<Arc<RegionServer>>,
    /// The region server's HBase listener, which keeps serving while the regions are moved away.
    hbase: Option<AbortOnDropHandle<Infallible>>,
    servers: JoinSet<Infallible>,
}

impl Running {
    /// Starts every role. If one fails to start, it stops the others again.
    pub async fn start(
        launch: &Launch,
        directory: &DataDirectory,
        listeners: Listeners,
    ) -> Result<Self> {
        let (Launch { settings, me, router, monitor, .. }, cluster) = (launch, launch.cluster());
        let membership = |quorum: QuorumKind| {
            launch.membership(directory, quorum).filter(|_| launch.roles.contains(&quorum.into()))
        };
        let Listeners { hadoop, transfer, datanode_rpc, hbase } = listeners;
        let [_, hbase_address] = settings.hbase_addresses(&launch.host)?;
        let has_gateway = launch.roles.contains(&Role::Gateway);
        let mut running = Self::default();
        let name_node = async {
            if let Some(membership) = membership(QuorumKind::NameNode) {
                running.name_node = Some(launch.start_name_node(membership).await?);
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
                    authenticator: launch.http_auth.authenticator.clone(),
                    may_delete: launch.may_delete.subscribe(),
                    known: launch.known.subscribe(),
                    transfer,
                    advertised: Some(launch.advertised),
                    rpc_port: settings.ports.datanode_rpc,
                    http_port: if has_gateway { settings.ports.http } else { 0 },
                };
                let role = DataNode::start(settings.datanode.clone(), options).await?;
                router.add(
                    monitor.watch::<datanode::DataNode>(running.data_node.insert(role).clone()),
                );
            }
            Ok(())
        };
        let master = async {
            if let Some(membership) = membership(QuorumKind::Master) {
                running.master = Some(launch.start_master(membership).await?);
            }
            Ok(())
        };
        let (name_node, data_node, master) = tokio::join!(name_node, data_node, master);
        let mut members = QuorumKind::ALL.into_iter().zip([name_node, master]);
        let members = members.try_for_each(|(quorum, started)| {
            started.or_else(|cause| rebuild::tolerate(launch, quorum, cause, directory.path()))
        });
        let started = members.and(data_node).and_then(|()| {
            if launch.roles.contains(&Role::RegionServer) {
                let config = settings.regionserver.clone();
                let me = master::Register { node: Some(me.clone()), hbase_address };
                let role =
                    RegionServer::start(config, me, launch.client(), launch.authorizer.clone())?;
                let role = running.region_server.insert(role).clone();
                router.add(monitor.watch::<regionserver::RegionServer>(role));
            }
            Ok(())
        });
        if let Err(error) = started {
            running.stop().await;
            return Err(error);
        }

        let (data_node, region_server) = (running.data_node.clone(), running.region_server.clone());
        monitor.attach(Watched {
            cluster: launch.known.subscribe(),
            client: launch.client(),
            data_node,
            region_server,
            has_gateway,
            host: launch.host.clone(),
            hadoop_port: settings.ports.hadoop,
            transfer_port: settings.ports.transfer,
        });
        if let Some(listener) = hadoop {
            running.serve_hadoop(launch, listener)?;
        }
        if let Some((listener, role)) = datanode_rpc.zip(running.data_node.clone()) {
            running.servers.spawn(hadoop::serve_data_node(
                listener,
                role,
                launch.hadoop_options()?,
            ));
        }
        if !cluster.masters.is_empty() {
            running.serve_hbase(launch, hbase)?;
        }
        Ok(running)
    }

    /// Starts the HBase listeners. The master's ports need no local member, since their calls go to
    /// whichever member leads.
    fn serve_hbase(&mut self, launch: &Launch, listeners: HbaseListeners) -> Result<()> {
        let (client, [master, regionserver]) =
            (launch.client(), launch.settings.hbase_addresses(&launch.host)?);
        if let Some(listener) = listeners.zookeeper {
            self.servers.spawn(hbase::serve_zookeeper(listener, client.clone(), master.clone()));
        }
        if let Some(listener) = listeners.thrift {
            self.servers.spawn(basalt_hbase::serve_thrift(
                listener,
                client.with_user(&launch.settings.security.thrift_user)?,
                launch.http_auth.authenticator.clone(),
            ));
        }
        if let Some(listener) = listeners.rest {
            self.servers.spawn(basalt_hbase::serve_rest(
                listener,
                launch.http_auth.clone(),
                client.clone(),
            ));
        }
        let options = |address, region_server| hbase::Options {
            address,
            client: client.clone(),
            region_server,
            scanner_lease: launch.settings.hbase.scanner_lease,
            authenticator: launch.http_auth.authenticator.clone(),
            authorizer: launch.authorizer.clone(),
        };
        if let Some(listener) = listeners.master {
            self.servers.spawn(hbase::serve(listener, options(master, None)));
        }
        if let Some((listener, role)) = listeners.regionserver.zip(self.region_server.clone()) {
            self.hbase = Some(AbortOnDropHandle::new(tokio::spawn(hbase::serve(
                listener,
                options(
                    regionserver,
                    Some(launch.monitor.watch::<regionserver::RegionServer>(role)),
                ),
            ))));
        }
        Ok(())
    }

    /// Starts this node's member of a Raft group, unless it runs already.
    pub async fn start_member(
        &mut self,
        launch: &Launch,
        directory: &DataDirectory,
        quorum: QuorumKind,
    ) -> Result<()> {
        match (quorum, launch.membership(directory, quorum)) {
            (QuorumKind::NameNode, Some(membership)) if self.name_node.is_none() => {
                let Settings { ports, security, .. } = &launch.settings;
                let listener = launch
                    .binder
                    .listen_to(&security.hadoop_networks, ports.hadoop, "hadoop")
                    .await?;
                self.name_node = Some(launch.start_name_node(membership).await?);
                listener
                    .into_iter()
                    .try_for_each(|listener| self.serve_hadoop(launch, listener))?;
            }
            (QuorumKind::Master, Some(membership)) if self.master.is_none() => {
                self.master = Some(launch.start_master(membership).await?);
            }
            _ => {}
        }
        Ok(())
    }

    /// Stops this node's member of a Raft group, if it runs.
    pub async fn stop_member(&mut self, launch: &Launch, quorum: QuorumKind) {
        match quorum {
            QuorumKind::NameNode => {
                launch.router.remove(rpc::Role::NameNode);
                if let Some(server) = self.hadoop.take() {
                    // The port must be free before a name node starts here again.
                    server.abort();
                    let _ = server.await;
                }
                OptionFuture::from(self.name_node.take().as_ref().map(|role| role.stop())).await;
            }
            QuorumKind::Master => {
                launch.router.remove(rpc::Role::Master);
                OptionFuture::from(self.master.take().as_ref().map(|role| role.stop())).await;
            }
        }
    }

    fn serve_hadoop(&mut self, launch: &Launch, listener: Listener) -> Result<()> {
        if let Some(role) = self.name_node.clone() {
            let member = Arc::new(LocalNameNode {
                role: role.clone(),
                client: launch.client(),
                transport: launch.transport.clone(),
                authorizer: launch.authorizer.clone(),
            });
            let role = launch.monitor.watch::<namenode::NameNode>(role);
            let server = hadoop::serve_name_node(listener, role, member, launch.hadoop_options()?);
            self.hadoop = Some(AbortOnDropHandle::new(tokio::spawn(server)));
        }
        Ok(())
    }

    pub fn report_to(&self, name_nodes: &[Member]) {
        if let Some(role) = &self.data_node {
            role.report_to(name_nodes.to_vec());
        }
    }

    /// Resolves when a role has stopped for good.
    pub async fn failure(&self) -> (QuorumKind, Error) {
        let name_node = OptionFuture::from(self.name_node.as_ref().map(|role| role.failure()));
        let master = OptionFuture::from(self.master.as_ref().map(|role| role.failure()));
        tokio::select! {
            Some(failure) = name_node => (QuorumKind::NameNode, failure),
            Some(failure) = master => (QuorumKind::Master, failure),
            else => pending().await,
        }
    }

    /// Stops the roles. The table roles go first, since they need the file system to flush into.
    pub async fn stop(self) {
        drop((self.servers, self.hadoop));
        if let Some(role) = self.region_server {
            stop_within(HAND_OVER_LIMIT, Role::RegionServer, role.stop()).await;
        }
        drop(self.hbase);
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
