//! One member of a Raft group, as its role uses it.

mod failover;
mod following;
mod health;
mod history;
mod leading;
mod member_list;
mod membership;
mod proposals;
mod read_index;
mod route;
mod startup;

use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use basalt_proto::node::{Member, MemberList};
use basalt_proto::rpc::{CallId, MAX_MESSAGE_BYTES};
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use basalt_rpc::Connections;
use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, Fatal};
use openraft::raft::WriteResponse;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

pub(crate) use self::following::Following;
pub use self::health::Defect;
use self::proposals::Proposals;
use self::read_index::ReadIndexes;
use self::startup::Promise;
use crate::database::{Fault, stopped};
use crate::log::Log;
use crate::state::{Frozen, State};
use crate::transport::Peers;
use crate::watermark::Watermarks;
use crate::{Config, Raft, Transport, Types, View, Vote, wire};
use basalt_rpc::blocking;

/// Bounds a commit, since a leader that has lost its majority cannot learn its entries' fate.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

/// What a role needs to run a member of a Raft group.
#[derive(Clone)]
pub struct MemberOptions {
    pub cluster: u64,
    pub me: Member,
    /// The latest known membership. Unless this member's address is in it, the member awaits
    /// [`add`](RaftGroup::add).
    pub member_list: MemberList,
    /// The latest known cluster version.
    pub version: u32,
    pub dir: PathBuf,
    /// Files outside `dir` that may hold a [copy](RaftGroup::copy_watermark) of its watermark.
    pub watermark_copies: Vec<PathBuf>,
    pub transport: Transport,
    pub config: Config,
}

/// This process's member of a Raft group. It runs until it is [stopped](Self::stop).
#[derive(Clone)]
pub struct RaftGroup(Arc<Inner>);

struct Inner {
    name: &'static str,
    options: MemberOptions,
    raft: Raft,
    proposals: Proposals,
    read_indexes: ReadIndexes,
    log: Log,
    state: Arc<State>,
    watermarks: Arc<Watermarks>,
    fault: Fault,
    /// The highest cluster version that was heard of from outside the log.
    heard_version: AtomicU32,
    following: Arc<Mutex<Following>>,
    /// The entry at which this member's checksum was outvoted, until a later one is not.
    differs_at: Mutex<Option<u64>>,
    promise: Option<Promise>,
    /// The latest member list that was heard of from outside the log.
    hint: Mutex<MemberList>,
    leader_heard: Mutex<Instant>,
    /// The last term in which this member began a leadership transfer.
    handed_over: Mutex<Option<Vote>>,
    peers: Peers,
    /// The connections for forwarded calls. Raft has its own.
    connections: Connections,
    stopping: CancellationToken,
}

impl RaftGroup {
    /// Commits and applies `command`, or fails with `NotLeader` if this member cannot take it.
    ///
    /// With an id, a repeat gets the saved reply or refusal, unless the refusal was transient.
    /// After `Unavailable` or `TimedOut`, the command may or may not take effect.
    pub async fn propose(&self, id: Option<CallId>, command: Vec<u8>) -> Result<Bytes> {
        let size = command.len();
        if size > MAX_MESSAGE_BYTES {
            bail!(InvalidArgument, "a change of {size} bytes is over {MAX_MESSAGE_BYTES}");
        }
        let session = id.as_ref().map(CallId::check).transpose()?;
        let command = wire::Command {
            session: session.map(|session| Bytes::copy_from_slice(&session)).unwrap_or_default(),
            serial: id.as_ref().map_or(0, |id| id.serial),
            bucket: id.map_or(0, |id| id.bucket),
            body: command.into(),
            ..wire::Command::under(self.version())
        };
        self.commit(command).await?.response
    }

    /// Runs the state machine's [`after_loss`](crate::StateMachine::after_loss) in a live group.
    pub async fn accept_loss(&self) -> Result<()> {
        let command = wire::Command { after_loss: true, ..wire::Command::under(self.version()) };
        self.commit(command).await.map(drop)
    }

    async fn commit(&self, command: wire::Command) -> Result<WriteResponse<Types>> {
        let (name, has_session) = (self.0.name, !command.session.is_empty());
        match timeout(COMMIT_TIMEOUT, self.0.proposals.submit(command)).await {
            Ok(Some(Ok(written))) => Ok(written),
            Ok(None) => Err(stopped()),
            // Another member may yet commit the entry, so only the retry cache makes a retry safe.
            Ok(Some(Err(ClientWriteError::LogEntryDiscarded(_)))) if !has_session => {
                bail!(Unavailable, "the {name} leader changed before the outcome was known")
            }
            Ok(Some(Err(_))) => Err(self.not_leader()),
            Err(_) => bail!(TimedOut, "the {name} quorum did not commit within {COMMIT_TIMEOUT:?}"),
        }
    }

    /// Reads one consistent view that holds every acknowledged change, or fails with `NotLeader`.
    /// The closure may run more than once. A follower reads only within [`Self::route_read`].
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&dyn View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.has_reached_read_index() {
            self.confirm_leadership().await?;
        }
        self.read_local(read).await
    }

    /// Reads whatever this member has applied, which on a follower may be behind.
    pub async fn read_local<T: Send + 'static>(
        &self,
        read: impl Fn(&dyn View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.state.read(read).await.map_err(|error| {
            // Leadership is about to pass to a member that can answer.
            let is_ours = matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Io)
                && self.0.state.damage().borrow().is_some();
            match is_ours && self.members().len() > 1 {
                true => error!(NotLeader, "the {} member is damaged: {error}", self.0.name),
                false => error,
            }
        })
    }

    /// A view like that of [`read`](Self::read), which lasts until it is dropped.
    pub async fn freeze(&self) -> Result<Frozen> {
        self.confirm_leadership().await?;
        let state = self.0.state.clone();
        blocking(move || Frozen::of(state)).await
    }

    /// The index of the last readable entry. It changes after each batch.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.0.state.readable()
    }

    /// The cluster version, which decides what may be proposed.
    pub fn version(&self) -> u32 {
        self.0.heard_version.load(Relaxed).max(*self.0.state.version().borrow())
    }

    /// Waits until this member has applied a command of a later version than `known`.
    pub async fn version_after(&self, known: u32) -> u32 {
        let _ = self.0.state.version().wait_for(|&version| version > known).await;
        self.version()
    }

    /// Adopts a cluster version that has been committed, perhaps by the other Raft group.
    pub fn hear_of_version(&self, version: u32) {
        self.0.heard_version.fetch_max(version, Relaxed);
    }

    /// Notes in another place how far the log reaches, so that the next start can tell if the
    /// member's directory has been put back from an older copy.
    pub async fn copy_watermark(&self, path: PathBuf) -> Result<()> {
        let watermarks = self.0.watermarks.clone();
        blocking(move || watermarks.copy_to(&path)).await
    }

    /// The member that led when this one last heard.
    pub fn leader(&self) -> Option<Member> {
        let metrics = self.0.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let id = metrics.current_leader?;
        Some(self.member(id, &metrics.membership_config.get_node(&id)?.addr))
    }

    /// Whether this member is the leader, as far as it knows.
    pub fn leads(&self) -> bool {
        self.leader().is_some_and(|leader| leader.id == self.0.options.me.id)
    }

    /// Resolves if the member stops for good, as on a disk error or a newer format.
    pub async fn failure(&self) -> Error {
        // This avoids watching the full metrics, which change with every entry.
        self.until(|_| None::<()>).await;
        let state = self.0.raft.metrics().borrow_watched().running_state.clone();
        let fatal = state.err().unwrap_or(Fatal::Panicked);
        let cause = match (self.0.fault.get(), fatal) {
            (Some(cause), _) => cause,
            (None, _) if self.0.stopping.is_cancelled() => pending().await,
            (None, fatal) => error!(Internal, "{fatal}"),
        };
        cause.context(format_args!("the {} quorum member stopped", self.0.name))
    }

    /// Stops the member for good. Its [failure](Self::failure) is then `cause`.
    pub fn halt(&self, cause: Error) {
        self.0.fault.record(cause);
        let raft = self.0.raft.clone();
        tokio::spawn(async move { raft.shutdown().await });
    }

    /// Transfers leadership if it can do so quickly, then flushes the state and closes the files.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        let _ = timeout(self.0.options.config.election_timeout, self.hand_over()).await;
        self.0.options.transport.remove(self.0.name);
        let _ = self.0.raft.shutdown().await;
        let inner = self.0.clone();
        let closed = blocking(move || {
            inner.log.close();
            inner.state.close()
        });
        if let Err(error) = closed.await {
            tracing::warn!(
                "cannot flush the {} state, so it will be replayed: {error}",
                self.0.name
            );
        }
    }

    pub(crate) fn options(&self) -> &MemberOptions {
        &self.0.options
    }

    pub(crate) fn raft(&self) -> &Raft {
        &self.0.raft
    }

    pub(crate) fn state(&self) -> &Arc<State> {
        &self.0.state
    }

    /// Logs that a message from the leader was refused. A newer format stops the member instead.
    pub(crate) fn refused(&self, error: Error) {
        if error.kind() == ErrorKind::NewerFormat {
            self.halt(error);
        } else if self.0.fault.get().is_none() {
            tracing::warn!("refused a message from the {} leader: {error}", self.0.name);
        }
    }

    /// Uses this member's current address, since a sole member may have moved since it was logged.
    fn member(&self, id: u64, logged_address: &str) -> Member {
        let me = &self.0.options.me;
        if id == me.id { me.clone() } else { Member { id, address: logged_address.to_owned() } }
    }

    fn not_leader(&self) -> Error {
        error!(NotLeader, "{} does not lead the {} quorum", self.0.options.me.address, self.0.name)
    }
}
