//! The sending end of Raft's messages.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use basalt_proto::node::Member;
use basalt_proto::rpc::STALL;
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use basalt_rpc::channel;
use basalt_rpc::security::Dialer;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::{ANY_MEMBER, snapshot};
use crate::codec::required;
use crate::group::Following;
use crate::state::{Exposed, Image};
use crate::wire::append_reply::Outcome;
use crate::wire::raft_client::RaftClient;
use crate::wire::{self, Envelope};
use crate::{LogId, Snapshot, Types, Vote};
use basalt_rpc::blocking;

/// How many messages may wait for the connection, beyond those in its window.
const QUEUED_MESSAGES: usize = 4;

/// Each member is reached by two connections, so that heartbeats do not wait behind data.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ChannelKind {
    Heartbeats,
    Data,
}

/// One member's connections to the other members of its Raft group.
#[derive(Clone)]
pub struct Peers {
    cluster: u64,
    group: &'static str,
    dialer: Dialer,
    channels: Arc<Mutex<HashMap<(String, ChannelKind), Channel>>>,
    following: Arc<Mutex<Following>>,
    exposed: Exposed,
}

impl Peers {
    pub fn new(
        cluster: u64,
        group: &'static str,
        dialer: Dialer,
        following: Arc<Mutex<Following>>,
        exposed: Exposed,
    ) -> Self {
        Self { cluster, group, dialer, channels: Arc::default(), following, exposed }
    }

    /// Asks the leader at `address` to let `me` replace its former member. Returns true once done.
    pub async fn ask_to_replace(&self, address: &str, me: &Member) -> Result<bool> {
        let Peer { client, envelope, .. } = self.peer(ANY_MEMBER, address, ChannelKind::Data);
        let newcomer = Some(wire::Node { id: me.id, address: me.address.clone() });
        let request = wire::ReplaceRequest { envelope: Some(envelope), newcomer };
        Ok(client?.replace(request).await.map_err(from_status)?.into_inner().is_member)
    }

    /// Succeeds if `member` is running at its address.
    pub async fn ping(&self, member: &Member) -> Result<wire::Condition> {
        let Peer { client, envelope, .. } =
            self.peer(member.id, &member.address, ChannelKind::Heartbeats);
        client?.ping(envelope).await.map(tonic::Response::into_inner).map_err(from_status)
    }

    pub async fn read_index(&self, leader: &Member) -> Result<LogId> {
        let Peer { client, envelope, .. } =
            self.peer(leader.id, &leader.address, ChannelKind::Heartbeats);
        Ok(client?.read_index(envelope).await.map_err(from_status)?.into_inner().into())
    }

    fn peer(&self, recipient: u64, address: &str, channel_kind: ChannelKind) -> Peer {
        let client = match self.channels.lock().entry((address.to_owned(), channel_kind)) {
            Entry::Occupied(open) => Ok(open.get().clone()),
            Entry::Vacant(free) => channel(&self.dialer, address).map(|it| free.insert(it).clone()),
        };
        let client = client.map(RaftClient::new);
        let envelope = Envelope { cluster: self.cluster, group: self.group.to_owned(), recipient };
        Peer { client, envelope, following: self.following.clone(), exposed: self.exposed.clone() }
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, target: u64, node: &BasicNode) -> Peer {
        self.peer(target, &node.addr, ChannelKind::Data)
    }

    async fn new_heartbeat_client(&mut self, target: u64, node: &BasicNode) -> Peer {
        self.peer(target, &node.addr, ChannelKind::Heartbeats)
    }
}

/// A connection to one member. If that member dies, keep-alives end the streams to it.
pub struct Peer {
    client: Result<RaftClient<Channel>>,
    envelope: Envelope,
    following: Arc<Mutex<Following>>,
    exposed: Exposed,
}

fn from_status(status: Status) -> Error {
    let kind = match status.code() {
        Code::PermissionDenied => ErrorKind::WrongCluster,
        Code::FailedPrecondition => ErrorKind::InvalidArgument,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, status.message())
}

/// Makes openraft pause before it tries again.
fn unreachable(error: Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

/// Cancels `call` at openraft's deadline. openraft itself stops waiting, but leaves it running.
async fn within<T>(option: RPCOption, call: impl Future<Output = Result<T, Status>>) -> Result<T> {
    let reply = timeout(option.hard_ttl(), call).await;
    reply.map_err(|_| error!(TimedOut, "the member did not answer"))?.map_err(from_status)
}

impl Peer {
    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>> {
        if !self.following.lock().may_elect(request.last_log_id) {
            bail!(Unavailable, "this member lacks entries that it knows to be committed");
        }
        let request = wire::VoteRequest {
            envelope: Some(self.envelope.clone()),
            vote: Some(request.vote.into()),
            last: request.last_log_id.map(Into::into),
            pre_vote,
            transfer_from: request.leadership_transfer_from.map(Into::into),
        };
        let reply = within(option, self.client.clone()?.request_vote(request)).await?;
        let wire::VoteReply { vote, granted, last } = reply.into_inner();
        Ok(VoteResponse::new(required::<_, Vote>(vote)?, last.map(Into::into), granted))
    }

    /// Encodes a request, which lets the follower's readers see all that it says is committed.
    fn announce(&self, request: AppendEntriesRequest<Types>) -> wire::AppendRequest {
        self.exposed.raise(request.leader_commit.map_or(0, |id| id.index));
        wire::AppendRequest {
            envelope: Some(self.envelope.clone()),
            vote: Some(request.vote.into()),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }

    async fn send_snapshot(&self, vote: Vote, image: Image) -> Result<Vote> {
        let mut client = self.client.clone()?;
        client.ping(self.envelope.clone()).await.map_err(from_status)?;
        let checkpoint = blocking(move || image.into_verified_checkpoint()).await?;

        let (envelope, vote) = (Some(self.envelope.clone()), Some(vote.into()));
        let blank = wire::SnapshotChunk { envelope, vote, ..Default::default() };
        let (chunks, queue) = mpsc::channel(QUEUED_MESSAGES);
        let install = client.install_snapshot(ReceiverStream::new(queue));
        let install = install.map(|reply| reply.map_err(from_status));
        let ((), reply) = tokio::try_join!(snapshot::send(&checkpoint, blank, chunks), install)?;
        Ok(reply.into_inner().into())
    }
}

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        mut requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<Replies<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        async move {
            // openraft's backoff is inside its request stream, so read that before connecting.
            let Some(first) = requests.next().await else { return Ok(stream::empty().boxed()) };
            let mut client = self.client.clone().map_err(unreachable)?;
            let (sender, queue) = mpsc::channel(QUEUED_MESSAGES);

            // The requests hold a lock that the next stream needs. They stay with the replies, not
            // with the connection, so that they are dropped together.
            let feed = async move {
                let mut requests = stream::iter([first]).chain(requests);
                while let Some(request) = requests.next().await
                    && sender.send(self.announce(request)).await.is_ok()
                {}
                drop((sender, requests));
                sleep(STALL).await
            };
            let call = async move { client.append(ReceiverStream::new(queue)).await };
            let replies = stream::once(call).map_ok(tonic::Response::into_inner).try_flatten();
            let replies = replies.map_ok(decode_append).map_err(|e| unreachable(from_status(e)));
            Ok(replies.take_until(feed).boxed())
        }
        .boxed()
    }
}

type Replies<'s> = BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>;

fn decode_append(reply: wire::AppendReply) -> AppendResult<Types> {
    match reply.outcome {
        None => Ok(None),
        Some(Outcome::Matched(id)) => Ok(Some(id.into())),
        Some(Outcome::Conflict(id)) => Err(AppendError::Conflict { log_id: id.into(), hint: None }),
        Some(Outcome::HigherVote(vote)) => Err(AppendError::HigherVote(vote.into())),
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false, option).await.map_err(unreachable)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true, option).await.map_err(unreachable)
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = Image;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot.snapshot) => match sent {
                Ok(vote) => Ok(SnapshotResponse::new(vote)),
                Err(error) => {
                    if !error.is_transient() {
                        tracing::warn!("cannot send a {} snapshot: {error}", self.envelope.group);
                    }
                    Err(Unreachable::new(&error).into())
                }
            },
        }
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = wire::TransferRequest {
            envelope: Some(self.envelope.clone()),
            from: Some((*request.from_leader()).into()),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        let mut client = self.client.clone().map_err(unreachable)?;
        within(option, client.transfer_leader(request)).await.map(|_| Ok(())).map_err(unreachable)
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}
