//! The data nodes as this member sees them: who is alive, who holds what, and what to delete.

mod locations;
mod registry;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;

use basalt_proto::block::Block;
use basalt_proto::namenode::{Heartbeat, Orders};
use basalt_proto::time::now_ms;
use basalt_proto::{Result, bail, error};
use parking_lot::{Mutex, MutexGuard};
pub use registry::Registry;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::journal::Journal;
use crate::queries;

/// The registry, shared, with a way to wait for news.
pub struct DataNodes {
    registry: Mutex<Registry>,
    news: Notify,
}

impl DataNodes {
    pub fn new(registry: Registry) -> Self {
        Self { registry: Mutex::new(registry), news: Notify::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock()
    }

    /// Changes the registry and wakes whoever waits on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Registry) -> T) -> T {
        let outcome = change(&mut self.lock());
        self.news.notify_waiters();
        outcome
    }

    /// Returns once `ready` holds, or at `deadline`.
    pub async fn wait(&self, deadline: Instant, mut ready: impl FnMut(&Registry, Instant) -> bool) {
        loop {
            let news = pin!(self.news.notified());
            let now = Instant::now();
            if now >= deadline || ready(&self.lock(), now) {
                return;
            }
            let _ = timeout_at(deadline, news).await;
        }
    }

    pub async fn heartbeat(
        self: &Arc<Self>,
        journal: &Journal,
        mut beat: Heartbeat,
        deadline: Instant,
    ) -> Result<Orders> {
        let Some(info) = beat.node.take().filter(|info| info.id != 0) else {
            bail!(InvalidArgument, "a heartbeat must name its data node");
        };
        let (id, is_long) = (info.id, beat.report_starts || beat.replicas.len() > 1000);
        let this = self.clone();
        let hear = move || {
            this.update(|nodes| {
                (nodes.hear(&info, &beat, Instant::now(), now_ms()), nodes.retirements)
            })
        };
        let (replicas, retirements) = match is_long {
            true => tokio::task::spawn_blocking(hear)
                .await
                .map_err(|_| error!(Unavailable, "the name node is stopping"))?,
            false => hear(),
        };
        let obsolete = find_obsolete(journal, replicas.into(), retirements, deadline).await;

        let mut nodes = self.lock();
        match obsolete {
            Ok(obsolete) => {
                obsolete.into_iter().for_each(|(id, stamp)| nodes.condemn(id, stamp, &[]))
            }
            // A repeat of this heartbeat would be ignored, so only a new report can make up for it.
            Err(cause) => {
                tracing::debug!("cannot check the replicas of data node {id:016x}: {cause}");
                nodes.want_report(id);
            }
        }
        Ok(Orders { members: journal.quorum.members(), ..nodes.orders(id) })
    }
}

/// Checks newly recorded replicas against the namespace. A later retirement finds them in the
/// registry, so this check must see all the earlier ones.
async fn find_obsolete(
    journal: &Journal,
    replicas: Arc<[Block]>,
    retirements: u64,
    deadline: Instant,
) -> Result<Vec<(i64, u64)>> {
    if replicas.is_empty() {
        return Ok(Vec::new());
    }
    let check = journal.read_when(deadline, move |namespace| {
        let caught_up = namespace.superblock()?.retirements >= retirements;
        caught_up.then(|| queries::obsolete(namespace, &replicas)).transpose()
    });
    check.await?.ok_or_else(|| error!(Unavailable, "the namespace is behind"))
}
