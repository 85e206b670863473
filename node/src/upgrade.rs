//! Raising the cluster version once every registered node can run it, unless an operator holds it.

use std::convert::Infallible;
use std::time::Duration;

use basalt_client::internal::{NodeView, Overview};
use basalt_client::{Client, XattrWrite};
use basalt_consensus::RaftGroup;
use basalt_proto::node::{GetVersion, QuorumKind};
use basalt_proto::version::{self, FIRST, NEWEST};
use basalt_proto::{ErrorKind, Result, bail};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::running::Launch;

/// The hold is an extended attribute of `/`, which the first release's name nodes can store. Its
/// value is the version that is held, so a leftover or restored hold affects no other version.
const HOLD: &str = "trusted.basalt.upgrade-hold";
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How far an upgrade has come.
pub struct Progress {
    pub version: u32,
    pub is_held: bool,
    /// Every registered node, with the newest version that it can run if it answers.
    pub nodes: Vec<(String, Option<u32>)>,
}

impl Progress {
    pub async fn survey(client: &Client, version: u32) -> Result<Self> {
        let Overview { status, nodes, has_tables, .. } = Overview::gather(client, 0).await?;
        // Only the leaders know which nodes are registered.
        if status.name_nodes.leader.is_none() || has_tables && status.masters.leader.is_none() {
            let problem = status.files_problem.or(status.tables_problem).unwrap_or_default();
            bail!(Unavailable, "cannot list the nodes: {problem}");
        }
        let node = |NodeView { address, report, .. }| {
            (address, report.map(|report| version::stated(report.newest_version)))
        };
        let nodes = nodes.into_iter().map(node).collect();
        Ok(Self { version, is_held: is_held(client, version).await?, nodes })
    }

    /// The newest version that every node is known to run.
    pub fn possible(&self) -> u32 {
        let each = self.nodes.iter().map(|(_, newest)| newest.unwrap_or(self.version));
        each.min().unwrap_or(self.version)
    }
}

/// The committed version, once any rise that is under way is over.
pub async fn committed_version(client: &Client) -> Result<u32> {
    match client.ask_about(QuorumKind::NameNode, GetVersion {}).await {
        // A member that does not know the call is of the first release, and so is the cluster.
        Err(cause) if cause.kind() == ErrorKind::Unsupported => Ok(FIRST),
        answer => answer.map(|answer| answer.version),
    }
}

pub async fn hold(client: &Client, version: u32) -> Result<()> {
    client.files().set_xattr("/", HOLD, version.to_string(), XattrWrite::CreateOrReplace).await
}

pub async fn release_hold(client: &Client) -> Result<()> {
    match client.files().remove_xattr("/", HOLD).await {
        Err(cause) if cause.kind() == ErrorKind::NoSuchAttribute => Ok(()),
        removed => removed,
    }
}

async fn is_held(client: &Client, version: u32) -> Result<bool> {
    match client.files().xattr("/", HOLD).await {
        Err(cause) if cause.kind() == ErrorKind::NoSuchAttribute => Ok(false),
        held => held.map(|held| held == version.to_string()),
    }
}

/// Runs on every node, and acts on the one that leads the name nodes. It holds `rising` from its last
/// look at the hold until the new version is committed.
pub async fn raise_when_possible(launch: &Launch, rising: &Mutex<()>) -> Infallible {
    let client = launch.client();
    while launch.cluster().version() < NEWEST {
        if let Some(quorum) = &launch.transport.quorum(QuorumKind::NameNode.name()) {
            let duty = || async {
                while quorum.version() < NEWEST {
                    if let Err(cause) = try_to_raise(&client, quorum, rising).await {
                        tracing::debug!("cannot raise the cluster version: {cause}");
                    }
                    sleep(POLL_INTERVAL).await;
                }
            };
            quorum.while_leading(duty).await;
        }
        sleep(POLL_INTERVAL).await;
    }
    std::future::pending().await
}

async fn try_to_raise(client: &Client, quorum: &RaftGroup, rising: &Mutex<()>) -> Result<()> {
    let current = quorum.version();
    let possible = Progress::survey(client, current).await?.possible();
    let _rising = rising.lock().await;
    if possible > current && !is_held(client, current).await? {
        quorum.check_states_under(possible).await?;
        tracing::info!("the cluster version has risen from {current} to {possible}");
    }
    Ok(())
}
