//! The name node of this process, as the Hadoop gateway asks it for `dfsadmin`, `haadmin` and
//! `groups`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use basalt_client::Client;
use basalt_consensus::Transport;
use basalt_hdfs::ipc::{LocalMember, OpenFile};
use basalt_namenode::{NameNode, Writer};
use basalt_proto::layout::SYSTEM_DIR;
use basalt_proto::namenode::GetHealth;
use basalt_proto::node::{GetReport, QuorumKind};
use basalt_proto::rights::Authorizer;
use basalt_proto::{Result, error};
use tokio::time::timeout;

use super::monitor::is_active_name_node;

const CATCH_UP_LIMIT: Duration = Duration::from_secs(10);

pub struct LocalNameNode {
    pub role: Arc<NameNode>,
    pub client: Client,
    pub transport: Transport,
    pub authorizer: Authorizer,
}

impl LocalNameNode {
    /// Waits until this member has applied every change that the leader has.
    async fn catch_up(&self) -> Result<()> {
        let behind = || error!(Unavailable, "this name node has not caught up with a leader");
        let client = self.client.with_timeout(CATCH_UP_LIMIT)?;
        let health = client.ask(GetHealth {}).await?;
        let leader = health.members.iter().find(|it| it.id == health.leader).ok_or_else(behind)?;
        let report = client.ask_at(&leader.address, GetReport::default()).await?;
        let standing = report.standings.iter().find(|it| it.quorum() == QuorumKind::NameNode);
        let wanted = standing.ok_or_else(behind)?.applied;
        let member = self.transport.quorum(QuorumKind::NameNode.name()).ok_or_else(behind)?;
        let mut applied = member.applied();
        let reached = timeout(CATCH_UP_LIMIT, applied.wait_for(|&index| index >= wanted)).await;
        reached.ok().and_then(Result::ok).map(drop).ok_or_else(behind)
    }
}

#[async_trait]
impl LocalMember for LocalNameNode {
    fn is_active(&self) -> bool {
        is_active_name_node(&self.transport) == Some(true)
    }

    async fn groups(&self, user: &str) -> Result<Vec<String>> {
        self.role.groups(user).await
    }

    async fn require_superuser(&self, user: &str, action: &str) -> Result<()> {
        self.authorizer.require_superuser(user, action).await
    }

    async fn open_files(
        &self,
        top: &str,
        after: u64,
        only_draining: bool,
    ) -> Result<Vec<OpenFile>> {
        self.catch_up().await?;
        // The root does not list the tables' files, but they hold up a node like any others.
        let is_root = top.trim_matches('/').is_empty();
        let wanted = |writer: &Writer| match writer.path.strip_prefix(SYSTEM_DIR) {
            _ if only_draining => writer.blocks_drain,
            Some(rest) => !(is_root && rest.starts_with('/')),
            None => true,
        };
        let writers = self.role.writers(top, after, wanted).await?.into_iter();
        Ok(writers.map(|it| OpenFile { id: it.file, path: it.path, holder: it.holder }).collect())
    }

    async fn unreadable_blocks(&self, top: &str, first: i64) -> Result<Vec<(i64, String)>> {
        self.catch_up().await?;
        self.role.unreadable_blocks(top, first).await
    }
}
