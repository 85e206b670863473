//! Saying who this node is, and asking the hosts of `--join` who they are.

use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use basalt_proto::Result;
use basalt_proto::node::{Cluster, Identify, Identity, Node, Op, Reply, Request};
use basalt_proto::rpc::{self, Connection, Header, Service};
use tokio::sync::watch;

const PATIENCE: Duration = Duration::from_secs(1);

pub struct Introduction(watch::Sender<Identity>);

impl Introduction {
    pub fn new(identity: Identity) -> Self {
        Self(watch::Sender::new(identity))
    }

    pub fn identity(&self) -> Identity {
        self.0.borrow().clone()
    }

    /// Only for a cluster that is on disk: others adopt it as soon as they hear of it.
    pub fn set_cluster(&self, cluster: Cluster) {
        self.0.send_modify(|identity| identity.cluster = Some(cluster));
    }
}

#[async_trait]
impl Service<Node> for Introduction {
    async fn serve(&self, _: Header, request: Request) -> Result<Reply> {
        let Op::Identify(_) = rpc::known(request.op)?;
        Ok(Reply::of(self.identity()))
    }
}

/// What the host listed under `address` said, if it answered.
#[derive(Clone)]
pub struct Answer {
    pub address: String,
    pub identity: Option<Identity>,
}

impl Answer {
    pub fn cluster(&self) -> Option<&Cluster> {
        self.identity.as_ref()?.cluster.as_ref()
    }
}

pub struct Peers {
    listed: Vec<String>,
    others: Vec<Connection>,
}

impl Peers {
    /// With no `join`, the node is listed by itself.
    pub fn new(own_address: &str, join: &[String], default_port: u16) -> anyhow::Result<Self> {
        let listed = join.iter().map(|host| rpc::with_port(host.trim(), default_port));
        let mut listed = listed.collect::<Result<Vec<_>>>().context("--join")?;
        if listed.is_empty() {
            listed.push(own_address.to_owned());
        }
        listed.sort();
        listed.dedup();
        let others = listed.iter().filter(|address| *address != own_address);
        Ok(Self { others: others.map(|address| Connection::new(address)).collect(), listed })
    }

    /// Sorted, and with this node if it is among them.
    pub fn listed(&self) -> &[String] {
        &self.listed
    }

    pub fn is_alone(&self) -> bool {
        self.others.is_empty()
    }

    pub async fn ask(&self) -> Vec<Answer> {
        let answers = self.others.iter().map(async |peer| {
            let identity = rpc::call(peer, Header::system(0, PATIENCE), Identify {}).await;
            Answer { address: peer.address().to_owned(), identity: identity.ok() }
        });
        futures::future::join_all(answers).await
    }
}
