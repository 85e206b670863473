//! Basalt's data node: it keeps replicas of blocks on a disk, serves them over HDFS's block-transfer
//! protocol, and reports them to the name nodes.

mod config;
mod disk;
mod heartbeat;
mod replica;
mod store;
mod transfer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use basalt_proto::block::{Block, DataNodeInfo};
use basalt_proto::datanode::{self, Op, Reply, Request, VisibleLength};
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::node::Member;
use basalt_proto::rpc::{self, Empty, Header, Service};
use basalt_proto::{Result, bail, error};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use crate::config::Config;
use crate::disk::LocalDisk;
use crate::heartbeat::Reporting;
use crate::store::Store;

const QUEUED_DELETION_ORDERS: usize = 64;
const FENCE_SWEEP: Duration = Duration::from_secs(60 * 60);

/// A data node's place in its cluster.
pub struct Options {
    pub cluster: u64,
    pub me: Member,
    /// Holds the replicas, and nothing else.
    pub dir: PathBuf,
    pub name_nodes: Vec<Member>,
    /// Bound to the address that clients are to be given.
    pub transfer: TcpListener,
    /// The ports on which this machine serves Hadoop RPC for the data node, and HTTP; 0 if it does not.
    pub rpc_port: u16,
    pub http_port: u16,
}

pub struct DataNode {
    id: u64,
    store: Arc<Store>,
    server: Arc<transfer::Server>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl DataNode {
    /// Finds the replicas in the directory and starts serving, whether or not a name node is up.
    pub async fn start(config: Config, options: Options) -> Result<Arc<Self>> {
        config.check()?;
        let Options { cluster, me, dir, name_nodes, transfer, rpc_port, http_port } = options;
        let context = format!("cannot open {}", dir.display());
        let reserved = config.reserved_space.as_u64();
        let opened = blocking(move || Store::open(Arc::new(LocalDisk::open(dir)?), reserved)).await;
        let store = Arc::new(opened.map_err(|cause| cause.context(context))?);
        let server =
            Arc::new(transfer::Server::new(cluster, store.clone(), config.max_connections));

        let transfer_address = transfer.local_addr()?.to_string();
        let node = DataNodeInfo {
            id: me.id,
            address: me.address,
            transfer_address,
            rack: String::new(),
            rpc_port: rpc_port.into(),
            http_port: http_port.into(),
        };
        let (deletions, doomed) = mpsc::channel(QUEUED_DELETION_ORDERS);
        let members = watch::Sender::new(name_nodes);
        let reporting = Reporting { cluster, node, store: store.clone(), deletions, members };

        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        tasks.spawn(stopping.clone().run_until_cancelled_owned(server.clone().listen(transfer)));
        tasks.spawn(stopping.clone().run_until_cancelled_owned(reporting.run()));
        tasks.spawn(tidy(store.clone(), doomed, stopping.clone()));
        Ok(Arc::new(Self { id: me.id, store, server, stopping, tasks }))
    }

    /// Breaks off transfers, and returns once nothing touches the directory any more.
    pub async fn stop(&self) {
        self.interrupt();
        self.tasks.wait().await;
        self.server.finished().await;
    }

    fn interrupt(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.server.interrupt();
    }

    /// Runs a step of block recovery, which is the name nodes' business alone.
    async fn recover<T: Send + 'static>(
        &self,
        header: &Header,
        step: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if header.principal != SYSTEM_PRINCIPAL {
            bail!(PermissionDenied, "{:?} may not recover blocks", header.principal);
        }
        let (store, running) = (self.store.clone(), self.tasks.token());
        if self.stopping.is_cancelled() {
            bail!(Unavailable, "the data node is stopping");
        }
        blocking(move || (step(&store), running).0).await
    }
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
        let named = |block: Option<Block>| {
            block.ok_or_else(|| error!(InvalidArgument, "no block is named"))
        };
        Ok(match rpc::known(request.op)? {
            Op::GetVisibleLength(get) => {
                Reply::of(VisibleLength { length: self.store.visible_length(named(get.block)?)? })
            }
            Op::FenceReplica(fence) => {
                let (id, stamp) = (named(fence.block)?.id, fence.recovery_stamp);
                Reply::of(self.recover(&header, move |store| store.fence(id, stamp)).await?)
            }
            Op::SealReplica(seal) => {
                let (block, server) = (named(seal.block)?, self.server.clone());
                let step = move |store: &Store| {
                    transfer::catch_up(&server, block, &seal)?;
                    store.seal(block)
                };
                self.recover(&header, step).await?;
                Reply::of(Empty {})
            }
            _ => bail!(Unsupported, "the data node does not answer that call"),
        })
    }
}

/// Deletes what the name nodes have condemned, and fences that have done their time.
async fn tidy(
    store: Arc<Store>,
    mut doomed: mpsc::Receiver<Vec<Block>>,
    stopping: CancellationToken,
) {
    let mut sweep = tokio::time::interval(FENCE_SWEEP);
    loop {
        let blocks = tokio::select! {
            () = stopping.cancelled() => return,
            Some(blocks) = doomed.recv() => Some(blocks),
            _ = sweep.tick() => None,
        };
        let (store, stopping) = (store.clone(), stopping.clone());
        let tidied = blocking(move || match blocks {
            Some(blocks) => {
                let blocks = blocks.into_iter().take_while(|_| !stopping.is_cancelled());
                // One failure does not spare the rest.
                blocks.map(|block| store.delete(block)).reduce(Result::and).unwrap_or(Ok(()))
            }
            None => store.expire_fences(Instant::now()),
        });
        if let Err(failure) = tidied.await {
            tracing::warn!("cannot delete a replica or a fence: {failure}");
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.unwrap_or_else(|cause| bail!(Unavailable, "the data node is stopping: {cause}"))
}
