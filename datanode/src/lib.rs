//! Basalt's data node: it keeps replicas of blocks on disks, serves them over HDFS's block-transfer
//! protocol, and reports them to the name nodes.

mod calls;
mod config;
mod disk;
mod heartbeat;
mod pace;
mod pack;
mod replica;
mod store;
mod transfer;
mod upkeep;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use basalt_proto::block::DataNodeInfo;
use basalt_proto::datanode::{self, Op, Reply, Request};
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::namenode::Usage;
use basalt_proto::node::{Cluster, Member};
use basalt_proto::rpc::{self, Header, Service};
use basalt_proto::{Result, bail};
use basalt_rpc::blocking;
use basalt_rpc::security::Authenticator;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::calls::Parts;
pub use crate::config::Config;
use crate::disk::LocalDisk;
use crate::heartbeat::Reporting;
use crate::pace::Halt;
use crate::store::{Mount, Reserves, Store};
use crate::transfer::Repairs;
use crate::upkeep::Upkeep;

const QUEUED_DELETION_ORDERS: usize = 64;

/// A data node's place in its cluster.
pub struct Options {
    pub cluster: u64,
    pub me: Member,
    /// The data node's own directory. It holds the replicas too, unless [`Config::disks`] is set.
    pub dir: PathBuf,
    pub name_nodes: Vec<Member>,
    pub authenticator: Authenticator,
    pub transfer: TcpListener,
    /// The address at which clients reach `transfer`, if it is not the bound one.
    pub advertised: Option<IpAddr>,
    /// The ports on which this machine serves Hadoop RPC for the data node, and HTTP; 0 if it does not.
    pub rpc_port: u16,
    pub http_port: u16,
    /// The name nodes' commands to delete replicas wait until this is true.
    pub may_delete: watch::Receiver<bool>,
    /// What the node knows of its cluster, whose version decides which formats may be written.
    pub known: watch::Receiver<Cluster>,
}

/// The traffic on the block-transfer port. Bytes are counted from the node's start.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub connections: usize,
}

pub struct DataNode {
    id: u64,
    parts: Arc<Parts>,
    name_nodes: watch::Sender<Vec<Member>>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl DataNode {
    /// Finds the replicas on the disks and starts serving, whether or not a name node is up.
    pub async fn start(config: Config, options: Options) -> Result<Arc<Self>> {
        config.check()?;
        let Options {
            cluster,
            me,
            dir,
            name_nodes,
            authenticator,
            transfer,
            advertised,
            rpc_port,
            http_port,
            may_delete,
            known,
        } = options;
        let dialer = authenticator.dialer();
        let store = Arc::new(open_store(&config, me.id, dir).await?);
        let server = Arc::new(transfer::Server::new(
            cluster,
            authenticator,
            store.clone(),
            config.max_connections,
        ));

        let bound = transfer.local_addr()?;
        let transfer_address =
            SocketAddr::new(advertised.unwrap_or(bound.ip()), bound.port()).to_string();
        let node = DataNodeInfo {
            id: me.id,
            address: me.address,
            transfer_address,
            rack: config.rack.clone(),
            rpc_port: rpc_port.into(),
            http_port: http_port.into(),
        };
        let (deletions, doomed) = mpsc::channel(QUEUED_DELETION_ORDERS);
        let name_nodes = watch::Sender::new(name_nodes);
        let members = name_nodes.clone();
        let reporting =
            Reporting { cluster, dialer, node, store: store.clone(), deletions, members };

        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        tasks.spawn(stopping.clone().run_until_cancelled_owned(server.clone().listen(transfer)));
        tasks.spawn(stopping.clone().run_until_cancelled_owned(reporting.run()));
        let (halt, repairs) = (Arc::new(Halt::default()), Repairs::new(config.repair_rate));
        let upkeep =
            Upkeep { store: store.clone(), stopping: stopping.clone(), halt: halt.clone() };
        let parts = Arc::new(Parts { store, server, repairs, halt });
        let node = Arc::new(Self { id: me.id, parts, name_nodes, stopping, tasks });
        upkeep.start(&config, doomed, may_delete, known, &node.tasks)?;
        Ok(node)
    }

    /// Replaces the list of name nodes, for when all the known ones may be gone and so cannot name
    /// their successors.
    pub fn report_to(&self, name_nodes: Vec<Member>) {
        self.name_nodes.send_replace(name_nodes);
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// The directories in [`Config::disks`] that are in use.
    pub async fn working_disks(&self) -> Vec<PathBuf> {
        let store = self.parts.store.clone();
        blocking(move || Ok(store.working_paths())).await.unwrap_or_default()
    }

    pub fn traffic(&self) -> Traffic {
        let server = &self.parts.server;
        Traffic {
            read_bytes: server.read_bytes.load(Relaxed),
            written_bytes: server.written_bytes.load(Relaxed),
            connections: server.connections(),
        }
    }

    pub async fn usage(&self) -> Result<Usage> {
        let store = self.parts.store.clone();
        blocking(move || Ok(store.usage())).await
    }

    /// Breaks off transfers, and returns once nothing touches the disks any more.
    pub async fn stop(&self) {
        self.interrupt();
        self.tasks.wait().await;
        self.parts.server.finished().await;
        let store = self.parts.store.clone();
        if let Err(failure) = blocking(move || store.close()).await {
            tracing::warn!("cannot close the disks cleanly: {failure}");
        }
    }

    fn interrupt(&self) {
        self.stopping.cancel();
        self.parts.halt.call();
        self.tasks.close();
        self.parts.server.interrupt();
    }
}

async fn open_store(config: &Config, node: u64, dir: PathBuf) -> Result<Store> {
    let mount = |path: &PathBuf| {
        // Drop trailing slashes and the like, which would make it look like another path.
        let path: PathBuf = path.components().collect();
        Mount { path: path.display().to_string(), disk: Arc::new(LocalDisk::new(path)) }
    };
    let home = mount(&std::path::absolute(dir)?);
    let disks = match &config.disks[..] {
        [] => vec![home.clone()],
        listed => listed.iter().map(mount).collect(),
    };
    let (for_raft, for_tables) = (config.reserved_space.as_u64(), config.table_space.as_u64());
    blocking(move || Store::open(node, home, &disks, Reserves { for_raft, for_tables })).await
}

impl Drop for DataNode {
    fn drop(&mut self) {
        self.interrupt();
    }
}

#[async_trait]
impl Service<datanode::DataNode> for DataNode {
    async fn serve(&self, header: Header, request: Request) -> Result<Reply> {
        if request.recipient != self.id {
            bail!(
                Unavailable,
                "this is data node {:016x}, not {:016x}",
                self.id,
                request.recipient
            );
        }
        let op = rpc::known(request.op)?;
        if let Op::GetVisibleLength(get) = &op {
            return self.parts.visible_length(get);
        }
        if header.principal != SYSTEM_PRINCIPAL {
            bail!(PermissionDenied, "{:?} may not recover or repair blocks", header.principal);
        }
        let (parts, running) = (self.parts.clone(), self.tasks.token());
        parts.halt.check()?;
        blocking(move || (parts.answer(op), running).0).await
    }
}
