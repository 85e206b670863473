//! The data nodes that have recently failed this client, so that each costs it only one wait.

use std::collections::HashMap;
use std::time::Duration;

use basalt_proto::ErrorKind;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{Fault, probe};
use crate::Client;

/// The longest that a node is kept out of new pipelines.
const SHUNNED_FOR: Duration = Duration::from_secs(60);
/// How long a node that was slow to serve a read is asked last.
const SLOW_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct ExcludedNodes {
    shunned: Mutex<Marks>,
    slow: Mutex<Marks>,
}

/// The time at which each node's mark expires.
#[derive(Default)]
struct Marks(HashMap<u64, Instant>);

impl Marks {
    /// Marks `node` for `term`. Returns false if it was marked already.
    fn add(&mut self, node: u64, term: Duration) -> bool {
        let now = Instant::now();
        self.0.retain(|_, end| *end > now);
        self.0.insert(node, now + term).is_none()
    }

    fn end(&self, node: u64) -> Option<Instant> {
        self.0.get(&node).copied().filter(|end| *end > Instant::now())
    }
}

impl ExcludedNodes {
    /// Keeps a node out of new pipelines until it answers again. One that stalled a pipeline while
    /// answering probes has a bad disk or link, and stays excluded for the full period.
    pub fn exclude(client: &Client, fault: &Fault) {
        let is_new = client.shared.excluded_nodes.shunned.lock().add(fault.node.id, SHUNNED_FOR);
        if is_new && fault.cause.kind() != ErrorKind::TimedOut {
            let (client, node) = (client.clone(), fault.node.clone());
            tokio::spawn(async move {
                let _ = timeout(SHUNNED_FOR, probe::until_answer(&client, &node)).await;
                client.shared.excluded_nodes.shunned.lock().0.remove(&node.id);
            });
        }
    }

    /// The excluded nodes, starting with those that failed longest ago.
    pub fn shunned(&self) -> Vec<u64> {
        let marks = self.shunned.lock();
        let mut nodes: Vec<_> =
            marks.0.keys().copied().filter(|node| marks.end(*node).is_some()).collect();
        nodes.sort_by_key(|node| marks.0[node]);
        nodes
    }

    pub(super) fn note_slow(&self, node: u64) {
        self.slow.lock().add(node, SLOW_FOR);
    }

    /// A sort key for choosing a node to read from. `None`, for a node that has not recently failed
    /// or been slow, is best; otherwise earlier is better.
    pub fn doubt(&self, node: u64) -> Option<Instant> {
        let slow = self.slow.lock().end(node);
        slow.max(self.shunned.lock().end(node))
    }
}
