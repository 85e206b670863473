//! Sends heartbeats and block reports to every name node, and carries out their commands.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use basalt_proto::block::{Block, DataNodeInfo};
use basalt_proto::namenode::{DataNodeCommands, Heartbeat};
use basalt_proto::node::Member;
use basalt_proto::rpc::{self, Header};
use basalt_rpc::Connection;
use basalt_rpc::security::Dialer;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::blocking;
use crate::store::{ChangeFeed, Store};

const INTERVAL: Duration = Duration::from_secs(1);
/// A stream of small files is reported a batch at a time.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(5);
/// The name node of a node that is starting may be starting in the same process.
const SHORTEST_FIRST_RETRY: Duration = Duration::from_millis(2);
/// A name node that restarts must not be swamped by the retries of all its data nodes.
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
/// The most changes in one heartbeat, and the most replicas in one part of a full block report.
const CHUNK: usize = 10_000;
/// A longer full block report waits until the name node asks for it, which it does a few at a time.
const MOST_UNASKED: u64 = 200;

/// What the reporters to all name nodes share.
pub struct Reporting {
    pub cluster: u64,
    pub dialer: Dialer,
    pub node: DataNodeInfo,
    pub store: Arc<Store>,
    pub deletions: mpsc::Sender<Vec<Block>>,
    /// The members of the name nodes' Raft group, as a name node last listed them.
    pub members: watch::Sender<Vec<Member>>,
}

impl Reporting {
    /// Keeps a reporter running for each member.
    pub async fn run(self) {
        let (shared, mut reporters) = (Arc::new(self), HashMap::new());
        let mut members = shared.members.subscribe();
        loop {
            reporters.retain(|_, reporter: &mut AbortOnDropHandle<()>| !reporter.is_finished());
            for Member { address, .. } in members.borrow_and_update().iter() {
                reporters.entry(address.clone()).or_insert_with(|| {
                    AbortOnDropHandle::new(tokio::spawn(
                        Reporter::new(shared.clone(), address).run(),
                    ))
                });
            }
            let _ = members.changed().await;
        }
    }
}

struct Reporter {
    shared: Arc<Reporting>,
    connection: Connection,
    feed: Arc<ChangeFeed>,
    report: Report,
    /// The number of the last heartbeat.
    number: u64,
}

/// The progress of a full block report.
#[derive(Clone, Copy, PartialEq)]
enum Report {
    /// This node knows that one is needed, and the name node does not.
    Needed,
    Due,
    From(i64),
    Done,
}

impl Reporter {
    fn new(shared: Arc<Reporting>, address: &str) -> Self {
        let (connection, feed) =
            (Connection::new(&shared.dialer, address), shared.store.subscribe());
        Self { shared, connection, feed, report: Report::Needed, number: 0 }
    }

    async fn run(mut self) {
        let (run, mut shortest_retry) = (rand::random(), SHORTEST_FIRST_RETRY);
        loop {
            let store = self.shared.store.clone();
            let usage = blocking(move || Ok(store.usage())).await.unwrap_or_default();
            let report = self.incremental_report(usage.replicas);
            self.number += 1;
            let node = Some(self.shared.node.clone());
            let heartbeat =
                Heartbeat { node, usage: Some(usage), run, number: self.number, ..report };
            let backlog = heartbeat.removed.len() + heartbeat.replicas.len() >= CHUNK;
            let Some(orders) = self.deliver(heartbeat, shortest_retry).await else { return };
            shortest_retry = SHORTEST_RETRY;
            // Another batch of deletions may be waiting behind this one.
            let deleting = !orders.delete.is_empty();
            let pause = if deleting { INTERVAL / 10 } else { INTERVAL };
            self.obey(orders).await;
            if self.report == Report::Done && !backlog {
                tokio::time::sleep(SHORTEST_INTERVAL).await;
                let urgent = self.feed.urgent.notified();
                let _ = tokio::time::timeout(pause - SHORTEST_INTERVAL, urgent).await;
            }
        }
    }

    /// Builds a heartbeat from the changed replicas and the next part of a full block report.
    fn incremental_report(&mut self, replicas: u64) -> Heartbeat {
        let store = &self.shared.store;
        let mut incremental_report = Heartbeat::default();
        let changed = self.feed.take(CHUNK).unwrap_or_else(|| {
            self.report = Report::Needed;
            Vec::new()
        });
        for id in changed {
            match store.describe(id) {
                Some(replica) => incremental_report.replicas.push(replica),
                None => incremental_report.removed.push(id),
            }
        }
        let first = match self.report {
            Report::Needed if replicas > MOST_UNASKED => {
                // A gap in the numbers makes the name node want a report.
                (self.number, self.report) = (self.number + 1, Report::Done);
                return Heartbeat { highest_id: store.highest_id(), ..incremental_report };
            }
            Report::Needed | Report::Due => i64::MIN,
            Report::From(first) => first,
            Report::Done => return incremental_report,
        };
        let mut page = store.page(first, CHUNK + 1);
        let next = page.split_off(page.len().min(CHUNK)).pop().and_then(|next| next.block);
        incremental_report.replicas.extend(page);
        (incremental_report.report_starts, incremental_report.report_ends) =
            (first == i64::MIN, next.is_none());
        incremental_report.highest_id =
            incremental_report.report_starts.then(|| store.highest_id()).flatten();
        incremental_report.report_next = next.map(|next| next.id);
        self.report = next.map_or(Report::Done, |next| Report::From(next.id));
        incremental_report
    }

    /// Repeats `heartbeat` until it is answered, or its name node has left the Raft group. The
    /// pauses grow with the outage.
    async fn deliver(
        &self,
        mut heartbeat: Heartbeat,
        shortest: Duration,
    ) -> Option<DataNodeCommands> {
        let (started, address, mut warned) = (Instant::now(), self.connection.address(), false);
        loop {
            let header = Header::system(self.shared.cluster, TIMEOUT);
            let failure = match rpc::call(&self.connection, header, heartbeat.clone()).await {
                Ok(orders) => return Some(orders),
                Err(failure) => failure,
            };
            if self.shared.members.borrow().iter().all(|member| member.address != address) {
                return None;
            }
            if started.elapsed() > TIMEOUT && !std::mem::replace(&mut warned, true) {
                tracing::warn!("cannot report to the name node at {address}: {failure}");
            }
            tokio::time::sleep((started.elapsed() / 16).clamp(shortest, INTERVAL / 4)).await;
            // The name node may be starting on an older namespace, and must learn that at once.
            heartbeat.highest_id = self.shared.store.highest_id();
        }
    }

    async fn obey(
        &mut self,
        DataNodeCommands { send_full_report, delete, members }: DataNodeCommands,
    ) {
        if !members.is_empty() {
            self.shared.members.send_replace(members);
        }
        // Waiting for a slow disk must not make the node look dead. After a full block report, the
        // name node sends the dropped deletions again.
        if !delete.is_empty() && self.shared.deletions.send_timeout(delete, INTERVAL).await.is_err()
        {
            self.report = Report::Needed;
        }
        if send_full_report {
            self.report = Report::Due;
        }
    }
}
