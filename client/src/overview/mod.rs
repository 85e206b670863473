//! What the console and `basalt status` tell an operator.

mod activity;
mod concerns;
mod machines;
mod members;

use std::collections::BTreeSet;
use std::time::Duration;

use basalt_proto::Result;
use basalt_proto::node::{GetReport, Report};
use futures::{StreamExt, stream};

pub use self::activity::{Activity, Calls};
use crate::{BlockCounts, Client, Status};

/// A node that takes longer is shown as not answering.
const TIMEOUT: Duration = Duration::from_millis(1500);
const NODES_AT_ONCE: usize = 128;

/// A cluster's status, with what each node says of itself.
pub struct Overview {
    /// The status as the name nodes and masters report it.
    pub status: Status,
    /// The nodes, sorted by address.
    pub nodes: Vec<NodeView>,
    /// True unless the cluster was bootstrapped without a master.
    pub has_tables: bool,
}

/// One process.
pub struct NodeView {
    /// Its gRPC listener.
    pub address: String,
    /// The node's report, or `None` if it does not answer.
    pub report: Option<Report>,
}

/// A summary of a cluster's health.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// There are no concerns.
    Healthy,
    /// It serves, and there are concerns.
    Degraded,
    /// Some files or tables cannot be served.
    Impaired,
}

impl Verdict {
    /// The verdict as a sentence.
    pub fn words(self) -> &'static str {
        match self {
            Self::Healthy => "All is well.",
            Self::Degraded => "Serving, but it needs attention.",
            Self::Impaired => "Some data cannot be served.",
        }
    }
}

impl Overview {
    /// Asks for the cluster's status and each node's report, with the latest `samples` of activity.
    pub async fn gather(client: &Client, samples: usize) -> Result<Self> {
        let (status, brief) = (client.status().await?, &client.with_timeout(TIMEOUT)?);
        let masters = client.shared.masters.addresses();
        let has_tables = !masters.is_empty();
        let addresses: BTreeSet<_> = (client.shared.name_nodes.addresses().into_iter())
            .chain(masters)
            .chain(status.data_nodes.iter().map(|node| node.address.clone()))
            .chain(status.region_servers.iter().map(|server| server.address.clone()))
            .collect();
        let ask = |address: String| async move {
            let report = brief.ask_at(&address, GetReport { samples: samples as u32 }).await;
            NodeView { address, report: report.ok() }
        };
        let nodes = stream::iter(addresses).map(ask).buffered(NODES_AT_ONCE).collect().await;
        Ok(Self { status, nodes, has_tables })
    }

    /// Whether files can be served, and tables if the cluster was bootstrapped with them.
    pub fn is_ready(&self) -> bool {
        self.status.is_ready() || !self.has_tables && self.status.files_problem.is_none()
    }

    /// What its [concerns](Self::concerns) amount to.
    pub fn verdict(&self) -> Verdict {
        match (self.outages().is_empty(), self.risks().is_empty()) {
            (false, _) => Verdict::Impaired,
            (true, false) => Verdict::Degraded,
            (true, true) => Verdict::Healthy,
        }
    }

    /// Whether the cluster has concerns, but only of the kinds that soon pass while nodes are
    /// starting.
    pub fn is_settling(&self) -> bool {
        let has_faults = |it: BlockCounts| it.short + it.damaged + it.missing > 0;
        self.verdict() != Verdict::Healthy
            && self.machine_faults().is_empty()
            && !self.status.blocks.is_some_and(has_faults)
    }

    /// The cluster's problems as sentences, the worst first.
    pub fn concerns(&self) -> Vec<String> {
        [self.outages(), self.risks()].concat()
    }

    /// What is unsafe but was chosen by an operator, as sentences. It leaves the verdict alone.
    pub fn warnings(&self) -> Vec<String> {
        let openings: BTreeSet<_> = self.reports().flat_map(|(_, it)| &it.openings).collect();
        let warning = |opening| format!("Unauthenticated callers may use {opening}.");
        openings.into_iter().map(warning).collect()
    }

    fn reports(&self) -> impl Iterator<Item = (&str, &Report)> + Clone {
        self.nodes.iter().filter_map(|node| Some((&*node.address, node.report.as_ref()?)))
    }
}
