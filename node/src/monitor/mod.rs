//! What a node knows of its own work: for Prometheus, for the console, and for the logs.

mod audit;
mod calls;
mod members;
mod metrics;
mod samples;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use basalt_client::Client;
use basalt_consensus::Transport;
use basalt_console::HealthProbe;
use basalt_datanode::{DataNode, Traffic};
use basalt_hdfs::jmx::{DataNodeRole, NameNodeRole, Roles};
use basalt_proto::activity::PERIOD;
use basalt_proto::node::{QuorumKind, Report};
use basalt_proto::rpc::Service;
use basalt_proto::{master, namenode};
use basalt_regionserver::RegionServer;

use self::audit::Audited;
use self::calls::Observed;
use self::members::Members;
use self::metrics::CallMetrics;
use self::samples::Samples;
use super::roles::Role;

const READY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Monitor {
    pub members: Members,
    started: Instant,
    transport: Transport,
    slow_call: Duration,
    openings: Vec<String>,
    calls: CallMetrics,
    samples: Samples,
    watched: OnceLock<Watched>,
}

/// What is monitored once the node has joined its cluster. Raft members are not here, since they
/// come and go.
pub struct Watched {
    pub cluster: tokio::sync::watch::Receiver<basalt_proto::node::Cluster>,
    pub client: Client,
    pub data_node: Option<Arc<DataNode>>,
    pub region_server: Option<Arc<RegionServer>>,
    pub has_gateway: bool,
    pub host: String,
    pub hadoop_port: u16,
    pub transfer_port: u16,
}

impl Monitor {
    pub fn start(
        transport: Transport,
        slow_call: Duration,
        openings: Vec<String>,
    ) -> anyhow::Result<Arc<Self>> {
        let (calls, (samples, watched)) = (CallMetrics::new()?, Default::default());
        let monitor = Arc::new(Self {
            members: Members::new(transport.clone()),
            started: Instant::now(),
            transport,
            slow_call,
            openings,
            calls,
            samples,
            watched,
        });
        let sampler = monitor.clone();
        tokio::spawn(async move {
            let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + PERIOD, PERIOD);
            loop {
                ticks.tick().await;
                sampler
                    .samples
                    .close_one(sampler.data_node().map(DataNode::traffic).unwrap_or_default());
            }
        });
        Ok(monitor)
    }

    pub fn attach(&self, watched: Watched) {
        self.watched.get_or_init(|| watched);
    }

    /// Wraps `service`, so that its calls are timed and logged.
    pub fn watch<P: Audited>(
        self: &Arc<Self>,
        service: Arc<dyn Service<P>>,
    ) -> Arc<dyn Service<P>> {
        Arc::new(Observed { monitor: self.clone(), service })
    }

    pub fn report(&self, samples: usize) -> Report {
        let standings = self.members.standings();
        let mut roles = Vec::new();
        if let Some(watched) = self.watched.get() {
            let running = standings.iter().filter(|standing| !standing.is_stopped);
            roles.extend(running.map(|standing| Role::from(standing.quorum())));
            roles.extend(watched.data_node.as_ref().map(|_| Role::DataNode));
            roles.extend(watched.region_server.as_ref().map(|_| Role::RegionServer));
            roles.extend(watched.has_gateway.then_some(Role::Gateway));
        }
        Report {
            cluster_version: self.watched.get().map_or(0, |it| it.cluster.borrow().version()),
            newest_version: basalt_proto::version::NEWEST,
            version: env!("CARGO_PKG_VERSION").into(),
            roles: roles.into_iter().map(|role| role.name().into()).collect(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            certificate_expires_ms: self.transport.authenticator().expires_ms(),
            certificate_serial: self.transport.authenticator().serial().unwrap_or(0),
            openings: self.openings.clone(),
            standings,
            samples: self.samples.latest(samples),
            data_node_id: self.data_node().map_or(0, DataNode::id),
            clock: Some(basalt_clock::read_clocks()),
        }
    }

    pub fn data_node(&self) -> Option<&DataNode> {
        self.watched.get()?.data_node.as_deref()
    }

    fn region_server(&self) -> Option<&RegionServer> {
        self.watched.get()?.region_server.as_deref()
    }
}

#[async_trait]
impl HealthProbe for Monitor {
    /// Trouble elsewhere, as with one region, must not take every node out of a load balancer.
    async fn is_ready(&self) -> bool {
        let Some(Ok(client)) = self.watched.get().map(|it| it.client.with_timeout(READY_TIMEOUT))
        else {
            return false;
        };
        let namespace =
            master::DescribeNamespace { name: basalt_proto::table::DEFAULT_NAMESPACE.into() };
        let (files, tables) =
            tokio::join!(client.ask(namenode::Stat { path: "/".into() }), client.ask(namespace));
        files.is_ok()
            && self.transport.authenticator().is_informed()
            && tables.err().is_none_or(|cause| cause.kind() == basalt_proto::ErrorKind::Unsupported)
    }

    async fn metrics(&self) -> String {
        metrics::scrape(self).await
    }

    fn is_active(&self) -> bool {
        is_active_name_node(&self.transport) == Some(true)
    }

    async fn hdfs_roles(&self) -> Roles {
        let Some(watched) = self.watched.get() else { return Roles::default() };
        let mut data_node = None;
        if let Some(role) = &watched.data_node {
            let Traffic { read_bytes, written_bytes, connections } = role.traffic();
            let (transfer_port, usage) = (watched.transfer_port, role.usage().await.ok());
            data_node =
                Some(DataNodeRole { transfer_port, usage, read_bytes, written_bytes, connections });
        }
        let name_node = is_active_name_node(&self.transport)
            .map(|is_active| NameNodeRole { rpc_port: watched.hadoop_port, is_active });
        let started_ms = basalt_clock::now_ms() - self.started.elapsed().as_millis() as i64;
        Roles { host: watched.host.clone(), started_ms, name_node, data_node }
    }
}

/// Whether this node's name node, if it has one, leads with the backing of a majority.
pub fn is_active_name_node(transport: &Transport) -> Option<bool> {
    let member = transport.quorum(QuorumKind::NameNode.name())?;
    Some(member.leads() && member.is_backed())
}
