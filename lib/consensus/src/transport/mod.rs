//! Raft's messages over gRPC. This is the receiving end; [`Peers`] is the sending end.

mod peer;
mod snapshot;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use basalt_proto::rpc::MAX_MESSAGE_BYTES;
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use basalt_rpc::security::Authenticator;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use parking_lot::RwLock;
pub use peer::Peers;
use tonic::{Request, Response, Status, Streaming};

use crate::codec::required;
use crate::database::stopped;
use crate::log::BATCH_BYTES;
use crate::wire::append_reply::Outcome;
use crate::wire::raft_server::RaftServer;
use crate::wire::{self, Envelope};
use crate::{Entry, RaftGroup, Types, Vote};

/// The recipient id of a message that is for whichever member runs at the address.
const ANY_MEMBER: u64 = 0;

/// The Raft groups behind one gRPC listener. They may come and go while it serves.
#[derive(Clone, Default)]
pub struct Transport {
    quorums: Arc<RwLock<HashMap<&'static str, RaftGroup>>>,
    authenticator: Authenticator,
}

impl Transport {
    pub fn new(authenticator: Authenticator) -> Self {
        Self { quorums: Arc::default(), authenticator }
    }

    pub fn authenticator(&self) -> &Authenticator {
        &self.authenticator
    }

    pub fn grpc_service(&self) -> RaftServer<Self> {
        RaftServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES + 4 * BATCH_BYTES)
    }

    /// Returns the named Raft group's member in this process, if one runs.
    pub fn quorum(&self, name: &str) -> Option<RaftGroup> {
        self.quorums.read().get(name).cloned()
    }

    pub(crate) fn add(&self, name: &'static str, group: RaftGroup) {
        self.quorums.write().insert(name, group);
    }

    pub(crate) fn remove(&self, name: &str) {
        self.quorums.write().remove(name);
    }

    fn group(&self, envelope: Option<&Envelope>) -> Result<RaftGroup> {
        let Envelope { cluster, group, .. } = required::<_, &Envelope>(envelope)?;
        let group =
            self.quorum(group).ok_or_else(|| error!(Unavailable, "no {group} quorum runs here"))?;
        let ours = group.options().cluster;
        if ours != *cluster {
            bail!(WrongCluster, "the member belongs to cluster {ours:016x}, not {cluster:016x}");
        }
        Ok(group)
    }

    fn recipient(&self, envelope: Option<&Envelope>) -> Result<RaftGroup> {
        let group = self.group(envelope)?;
        let (me, wanted) = (group.options().me.id, envelope.map_or(ANY_MEMBER, |e| e.recipient));
        if me != wanted {
            bail!(Unavailable, "this is member {me:016x}, not {wanted:016x}");
        }
        Ok(group)
    }
}

/// The first message of a stream, which says whom the stream is for.
async fn first<M>(stream: &mut Streaming<M>) -> Result<M, Status> {
    stream.message().await?.ok_or_else(|| Status::invalid_argument("the stream is empty"))
}

fn respond<T>(result: Result<T>) -> Result<Response<T>, Status> {
    result.map(Response::new).map_err(refusal)
}

fn refusal(error: Error) -> Status {
    match error.kind() {
        _ if error.is_transient() => Status::unavailable(error.to_string()),
        ErrorKind::WrongCluster => Status::permission_denied(error.to_string()),
        _ => Status::failed_precondition(error.to_string()),
    }
}

fn decode_append(request: wire::AppendRequest) -> Result<AppendEntriesRequest<Types>> {
    let prev_log_id = request.previous.map(Into::into);
    let entries: Vec<Entry> =
        request.entries.into_iter().map(TryInto::try_into).collect::<Result<_>>()?;
    if !entries.iter().zip(prev_log_id.next_index()..).all(|(entry, i)| entry.log_id.index == i) {
        bail!(Corrupt, "the entries to append are not consecutive");
    }
    let leader_commit = request.committed.map(Into::into);
    Ok(AppendEntriesRequest { vote: required(request.vote)?, prev_log_id, entries, leader_commit })
}

async fn admit_append(
    group: &RaftGroup,
    request: wire::AppendRequest,
) -> Result<AppendEntriesRequest<Types>> {
    let request = decode_append(request)?;
    group.check_append(&request).await?;
    group.note_committed(request.leader_commit);
    Ok(request)
}

#[async_trait]
impl wire::raft_server::Raft for Transport {
    type AppendStream = BoxStream<'static, Result<wire::AppendReply, Status>>;

    async fn append(
        &self,
        requests: Request<Streaming<wire::AppendRequest>>,
    ) -> Result<Response<Self::AppendStream>, Status> {
        let mut rest = requests.into_inner();
        let first = first(&mut rest).await?;
        let group = self.recipient(first.envelope.as_ref()).map_err(refusal)?;
        let (envelope, receiver) = (first.envelope.clone(), group.clone());

        let requests = stream::iter([Ok(first)]).chain(rest).scan((), move |(), request| {
            let request = request.ok().filter(|request| request.envelope == envelope);
            let receiver = receiver.clone();
            async move {
                receiver.note_leader_heard();
                admit_append(&receiver, request?).await.map_err(|e| receiver.refused(e)).ok()
            }
        });
        let replier = group.clone();
        let replies = group.raft().stream_append(requests.boxed()).map_ok(move |result| {
            if result.is_ok() {
                replier.note_log_matched();
            }
            let outcome = match result {
                Ok(matched) => matched.map(|id| Outcome::Matched(id.into())),
                Err(AppendError::Conflict { log_id, hint: _ }) => {
                    Some(Outcome::Conflict(log_id.into()))
                }
                Err(AppendError::HigherVote(vote)) => Some(Outcome::HigherVote(vote.into())),
            };
            wire::AppendReply { outcome }
        });
        Ok(Response::new(replies.map_err(|_| refusal(stopped())).boxed()))
    }

    async fn request_vote(
        &self,
        request: Request<wire::VoteRequest>,
    ) -> Result<Response<wire::VoteReply>, Status> {
        let wire::VoteRequest { envelope, vote, last, pre_vote, transfer_from } =
            request.into_inner();
        let reply = async {
            let group = self.recipient(envelope.as_ref())?;
            let vote: Vote = required(vote)?;
            let leadership_transfer_from = transfer_from.map(Into::into);
            if !group.may_vote_for(vote.leader_id.node_id, leadership_transfer_from) {
                bail!(Unavailable, "a lease granted before the restart may still be running");
            }
            let last_log_id = last.map(Into::into);
            if !group.may_elect(last_log_id) {
                bail!(Unavailable, "the candidate lacks entries that are known to be committed");
            }
            let request = VoteRequest { vote, last_log_id, leadership_transfer_from };
            let raft = group.raft();
            let reply =
                if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
            let reply = reply.map_err(|_| stopped())?;
            let (vote, last) = (Some(reply.vote.into()), reply.last_log_id.map(Into::into));
            Ok(wire::VoteReply { vote, granted: reply.vote_granted, last })
        };
        respond(reply.await)
    }

    async fn transfer_leader(
        &self,
        request: Request<wire::TransferRequest>,
    ) -> Result<Response<wire::Done>, Status> {
        let wire::TransferRequest { envelope, from, to, last } = request.into_inner();
        let reply = async {
            let group = self.recipient(envelope.as_ref())?;
            let request = TransferLeaderRequest::new(required(from)?, to, last.map(Into::into));
            let taken = group.raft().handle_transfer_leader(request).await;
            taken.map_err(|_| stopped())?.map_err(|cause| error!(Unavailable, "{cause}"))?;
            Ok(wire::Done {})
        };
        respond(reply.await)
    }

    async fn ping(&self, envelope: Request<Envelope>) -> Result<Response<wire::Condition>, Status> {
        respond(self.recipient(Some(envelope.get_ref())).map(|group| group.condition()))
    }

    async fn read_index(
        &self,
        envelope: Request<Envelope>,
    ) -> Result<Response<wire::LogId>, Status> {
        let reply = async { self.recipient(Some(envelope.get_ref()))?.read_index().await };
        respond(reply.await.map(Into::into))
    }

    async fn install_snapshot(
        &self,
        chunks: Request<Streaming<wire::SnapshotChunk>>,
    ) -> Result<Response<wire::Vote>, Status> {
        let mut rest = chunks.into_inner();
        let first = first(&mut rest).await?;
        let reply = async {
            let group = self.recipient(first.envelope.as_ref())?;
            let vote = required(first.vote)?;
            let rest = rest.map_err(|status| error!(Unavailable, "{}", status.message()));
            let chunks = stream::iter([Ok(first)]).chain(rest);
            let snapshot = snapshot::receive(group.state(), chunks).await;
            let snapshot = snapshot.inspect_err(|error| group.refused(error.clone()))?;
            let snapshot = group.check_snapshot(snapshot).await?;
            let reply = group.raft().install_full_snapshot(vote, snapshot).await;
            Ok(reply.map_err(|_| stopped())?.vote.into())
        };
        respond(reply.await)
    }

    async fn replace(
        &self,
        request: Request<wire::ReplaceRequest>,
    ) -> Result<Response<wire::ReplaceReply>, Status> {
        let wire::ReplaceRequest { envelope, newcomer } = request.into_inner();
        let reply = async {
            let is_member = self.group(envelope.as_ref())?.admit(required(newcomer)?, None).await?;
            Ok(wire::ReplaceReply { is_member })
        };
        respond(reply.await)
    }
}
