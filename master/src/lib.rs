//! Basalt's master: the table catalog, region assignment and file collection.
//!
//! The catalog is a replicated state machine. Whichever member leads also watches the region
//! servers, fences dead ones, places regions and deletes what nothing needs.

mod catalog;
mod leader;
mod rights;
mod service;

use std::sync::Arc;
use std::time::Duration;

use basalt_client::Client;
use basalt_consensus::{MemberOptions, RaftGroup};
use basalt_proto::rights::Authorizer;
use basalt_proto::rpc::CallId;
use basalt_proto::{Error, Result, bail};
use documented::DocumentedFields;
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::{SetOnce, watch};
use tokio_util::sync::CancellationToken;

use crate::catalog::{Actor, Catalog, Command, Op};
use crate::leader::Leader;

/// The size limit on an ordinary user's command, which is logged before permissions are checked.
const ACTOR_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Deserialize, Serialize, DocumentedFields)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How long a region server may be silent before it is fenced and its regions reassigned. One
    /// that also ignores a probe gets half of this, and one whose port is closed none. From 1s.
    #[serde(with = "humantime_serde")]
    pub server_timeout: Duration,
    /// How long the snapshot lasts that a drop, a truncate, a restore or an alter leaves of the
    /// cells that it discards. With 0s there is none.
    #[serde(with = "humantime_serde")]
    pub undo: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { server_timeout: Duration::from_secs(3), undo: Duration::from_hours(24) }
    }
}

impl Config {
    pub fn check(&self) -> Result<()> {
        let shortest = 4 * leader::HEARTBEAT_HOLD;
        if self.server_timeout < shortest {
            bail!(InvalidArgument, "master.server_timeout must be at least {shortest:?}");
        }
        Ok(())
    }
}

pub struct Master {
    raft_group: RaftGroup,
    authorizer: Authorizer,
    undo: Duration,
    /// Present while this member leads.
    leader: watch::Sender<Option<Arc<Leader>>>,
    failure: SetOnce<Error>,
    stopping: CancellationToken,
}

impl Master {
    pub async fn start(
        config: Config,
        options: MemberOptions,
        client: Client,
        authorizer: Authorizer,
    ) -> Result<Arc<Self>> {
        config.check()?;
        let dialer = options.transport.authenticator().dialer();
        let master = Arc::new(Self {
            raft_group: RaftGroup::open("master", options, Catalog).await?,
            authorizer,
            undo: config.undo,
            leader: watch::Sender::default(),
            failure: SetOnce::new(),
            stopping: CancellationToken::new(),
        });
        let this = master.clone();
        tokio::spawn(async move {
            let lead = || async {
                let cause =
                    leader::lead(&config, &this.raft_group, &client, &dialer, &this.leader).await;
                let _ = this.failure.set(cause);
                std::future::pending().await
            };
            this.stopping.run_until_cancelled(this.raft_group.while_leading(lead)).await;
        });
        Ok(master)
    }

    /// Resolves if this member can never serve again.
    pub async fn failure(&self) -> Error {
        tokio::select! {
            cause = self.raft_group.failure() => cause,
            cause = self.failure.wait() => cause.clone(),
        }
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.raft_group.stop().await;
    }
}

/// Proposes one of the master's own changes, which are safe to repeat.
async fn propose<R: Message + Default>(raft_group: &RaftGroup, op: impl Into<Op>) -> Result<R> {
    Proposer { raft_group, id: None, actor: None, undo_ms: 0 }.propose(op).await
}

/// Makes a caller's change.
struct Proposer<'a> {
    raft_group: &'a RaftGroup,
    id: Option<CallId>,
    actor: Option<Actor>,
    undo_ms: u64,
}

impl Proposer<'_> {
    async fn propose<R: Message + Default>(&self, op: impl Into<Op>) -> Result<R> {
        let command =
            Command { op: Some(op.into()), actor: self.actor.clone(), undo_ms: self.undo_ms };
        let command = command.encode_to_vec();
        if self.actor.is_some() && command.len() > ACTOR_BYTES {
            bail!(
                InvalidArgument,
                "only a superuser may make a change of over {ACTOR_BYTES} bytes"
            );
        }
        Ok(R::decode(self.raft_group.propose(self.id.clone(), command).await?)?)
    }
}
