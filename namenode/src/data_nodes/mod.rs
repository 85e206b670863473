//! The data nodes as this member sees them: who is alive, who holds what, and what to delete.

mod id_set;
mod locations;
mod orders;
mod registry;
mod reports;
mod roster;
mod schedule;
#[cfg(test)]
mod tests;
mod unissued;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use basalt_clock::now_ms;
use basalt_proto::block::{Block, DataNodeInfo};
use basalt_proto::datanode::{self, DataNode};
use basalt_proto::namenode::{DataNodeCommands, Heartbeat};
use basalt_proto::rpc::{Header, Method, Service};
use basalt_proto::{Result, bail, error};
use basalt_rpc::Connections;
pub use id_set::IdSet;
pub use locations::{Condition, Slot};
pub use orders::Obsolete;
use parking_lot::{Mutex, MutexGuard};
pub use registry::{DataNodeState, Registry};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
pub use unissued::refuse_if_older;

use crate::journal::Journal;
use crate::queries;
use crate::repair::RecheckQueue;

/// A waiter looks again this often, for what changes without waking it.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// Those who wait for one node's heartbeats are spread over this many queues by its id.
const HEARTBEAT_QUEUES: usize = 1024;

/// The shared registry of data nodes, with a way to wait for it to change.
pub struct DataNodes {
    registry: Mutex<Registry>,
    news: Notify,
    heartbeats: Vec<Notify>,
    pub rechecks: RecheckQueue,
    cluster: u64,
    connections: Connections,
}

impl DataNodes {
    pub fn new(cluster: u64, connections: Connections, registry: Registry) -> Self {
        let (news, rechecks) = Default::default();
        let heartbeats = (0..HEARTBEAT_QUEUES).map(|_| Notify::new()).collect();
        Self { registry: Mutex::new(registry), news, heartbeats, rechecks, cluster, connections }
    }

    /// One attempt at a call to a data node.
    pub async fn call<M: Method<Protocol = DataNode>>(
        &self,
        node: &DataNodeInfo,
        timeout: Duration,
        method: M,
    ) -> Result<M::Reply> {
        let reply = self.serve(node, timeout, method.into_request().op).await;
        M::from_reply(
            reply.map_err(|cause| cause.context(format_args!("data node {}", node.address)))?,
        )
    }

    pub async fn serve(
        &self,
        node: &DataNodeInfo,
        timeout: Duration,
        op: Option<datanode::Op>,
    ) -> Result<datanode::Reply> {
        let request = datanode::Request { recipient: node.id, op };
        let header = Header::system(self.cluster, timeout);
        Service::<DataNode>::serve(&*self.connections.to(&node.address), header, request).await
    }

    pub fn lock(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock()
    }

    /// Changes the registry, and wakes whoever waits on it if that makes any [news](Registry::news).
    pub fn update<T>(&self, change: impl FnOnce(&mut Registry) -> T) -> T {
        let mut nodes = self.lock();
        let before = nodes.news;
        let outcome = change(&mut nodes);
        if nodes.news != before {
            drop(nodes);
            self.news.notify_waiters();
        }
        outcome
    }

    /// Returns once `ready` holds, or at `deadline`. It is prompt after any [news](Registry::news).
    pub async fn wait(&self, deadline: Instant, ready: impl FnMut(&Registry, Instant) -> bool) {
        self.wait_on(&self.news, deadline, ready).await;
    }

    /// The same, but prompt after each heartbeat of the node with this id.
    pub async fn wait_for_node(
        &self,
        id: u64,
        deadline: Instant,
        ready: impl FnMut(&Registry, Instant) -> bool,
    ) {
        self.wait_on(self.heartbeats_of(id), deadline, ready).await;
    }

    async fn wait_on(
        &self,
        event: &Notify,
        deadline: Instant,
        mut ready: impl FnMut(&Registry, Instant) -> bool,
    ) {
        loop {
            let happened = pin!(event.notified());
            let now = Instant::now();
            if now >= deadline || ready(&self.lock(), now) {
                return;
            }
            let _ = timeout_at(deadline.min(now + LOOK_AGAIN), happened).await;
        }
    }

    fn heartbeats_of(&self, id: u64) -> &Notify {
        &self.heartbeats[id as usize % HEARTBEAT_QUEUES]
    }

    pub async fn heartbeat(
        &self,
        journal: &Journal,
        mut beat: Heartbeat,
        deadline: Instant,
    ) -> Result<DataNodeCommands> {
        let Some(info) = beat.node.take().filter(|info| info.id != 0) else {
            bail!(InvalidArgument, "a heartbeat must name its data node");
        };
        let id = info.id;
        let (mut unchecked, mut retirements) = (Vec::new(), 0);
        let heard = self.update(|nodes| nodes.hear(&info, &beat, Instant::now(), now_ms()))?;
        if let Some(mut intake) = heard {
            let mut step = |nodes: &mut Registry| {
                let is_left = nodes.record(&mut intake);
                // Repair must know of these by the time that it can see that the report is complete.
                self.rechecks.add(intake.rechecks.drain(..));
                retirements = nodes.retirements;
                is_left
            };
            while self.update(&mut step) {
                tokio::task::yield_now().await;
            }
            unchecked = intake.unchecked;
        }
        self.heartbeats_of(id).notify_waiters();
        let obsolete = find_obsolete(journal, unchecked.into(), retirements, deadline).await;

        match obsolete {
            Ok(obsolete) => obsolete.into_iter().for_each(|it| self.lock().condemn(it, &[])),
            // A retry of this heartbeat would be ignored, so ask for a full block report.
            Err(cause) => {
                tracing::debug!("cannot check the replicas of data node {id:016x}: {cause}");
                self.lock().want_report(id);
            }
        }
        let orders = match journal.raft_group.is_backed() {
            true => self.lock().orders(id, now_ms()),
            false => self.lock().orders_but_deletions(id),
        };
        Ok(DataNodeCommands { members: journal.raft_group.members(), ..orders })
    }
}

/// Checks newly recorded replicas against the namespace. A later retirement finds them in the
/// registry, so this check must see the first `retirements` of them.
async fn find_obsolete(
    journal: &Journal,
    replicas: Arc<[Block]>,
    retirements: u64,
    deadline: Instant,
) -> Result<Vec<Obsolete>> {
    if replicas.is_empty() {
        return Ok(Vec::new());
    }
    let check = journal.read_when(deadline, move |namespace| {
        let caught_up = namespace.superblock()?.retirements >= retirements;
        caught_up.then(|| queries::obsolete(namespace, &replicas)).transpose()
    });
    check.await?.ok_or_else(|| error!(Unavailable, "the namespace is behind"))
}
