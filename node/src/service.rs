//! The calls that every process answers: who it is, what it knows, and membership changes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use basalt_consensus::{RaftGroup, Transport};
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::node::{
    AddSeat, Check, CheckStates, Cluster, GroupMembers, Identity, ListSeats, Node, OfferSeat, Op,
    QuorumKind, RemoveSeat, Reply, Request, Step, Version,
};
use basalt_proto::rights::Authorizer;
use basalt_proto::rpc::{self, Header, Service};
use basalt_proto::{ErrorKind, Result, bail, error};
use basalt_rpc::Connections;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::timeout;

use super::monitor::Monitor;

const QUEUED_REQUESTS: usize = 16;
const OFFER_TIMEOUT: Duration = Duration::from_secs(10);

/// A call that changes what runs here, and so is the supervisor's to answer.
pub struct SupervisorRequest {
    pub update: Cluster,
    pub offer: Option<(QuorumKind, String)>,
    pub reply: oneshot::Sender<Result<Reply>>,
}

pub struct NodeService {
    /// Held while this node raises the cluster version.
    pub rising: Mutex<()>,
    identity: watch::Sender<Identity>,
    supervisor_requests: mpsc::Sender<SupervisorRequest>,
    transport: Transport,
    authorizer: Authorizer,
    monitor: Arc<Monitor>,
    connections: Connections,
}

impl NodeService {
    pub fn new(
        identity: Identity,
        transport: Transport,
        authorizer: Authorizer,
        monitor: Arc<Monitor>,
    ) -> (Self, mpsc::Receiver<SupervisorRequest>) {
        let (identity, (supervisor_requests, queue)) =
            (watch::Sender::new(identity), mpsc::channel(QUEUED_REQUESTS));
        let connections = Connections::new(&transport.authenticator().dialer());
        (
            Self {
                rising: Mutex::default(),
                identity,
                supervisor_requests,
                transport,
                authorizer,
                monitor,
                connections,
            },
            queue,
        )
    }

    pub fn identity(&self) -> Identity {
        self.identity.borrow().clone()
    }

    /// Publishes `cluster`, which must be on disk already: others adopt it as soon as they hear of
    /// it.
    pub fn set_cluster(&self, cluster: Cluster) {
        self.identity.send_modify(|identity| identity.cluster = Some(cluster));
    }

    fn cluster(&self) -> Result<Cluster> {
        let cluster = self.identity.borrow().cluster.clone();
        cluster.ok_or_else(|| error!(Unavailable, "the node has not joined a cluster yet"))
    }

    async fn update(&self, known: Cluster, time_limit: Duration) -> Result<Cluster> {
        // A caller that predates cluster versions must not be woken by a change of version.
        let known = if known.version == 0 { known.raised_to(u32::MAX) } else { known };
        let mut identity = self.identity.subscribe();
        let has_update = |now: &Identity| {
            now.cluster.as_ref().is_some_and(|cluster| known.updated_by(cluster) != known)
        };
        let _ = timeout(time_limit, identity.wait_for(has_update)).await;
        self.cluster()
    }

    async fn answer_request(
        &self,
        header: Header,
        update: Option<Cluster>,
        offer: Option<(QuorumKind, String)>,
    ) -> Result<Reply> {
        if header.principal != SYSTEM_PRINCIPAL {
            bail!(PermissionDenied, "only another node may make that call");
        }
        let (reply, answer) = oneshot::channel();
        let supervisor_request =
            SupervisorRequest { update: update.unwrap_or_default(), offer, reply };
        self.supervisor_requests
            .try_send(supervisor_request)
            .map_err(|_| error!(Busy, "the node is not ready"))?;
        let answer = timeout(header.timeout(), answer).await.ok().and_then(|answer| answer.ok());
        answer.unwrap_or_else(|| bail!(Busy, "the node is starting or stopping"))
    }

    /// Passes a call about a Raft group to its leader's node, which may be this one.
    async fn administer(&self, header: Header, quorum: i32, op: Op) -> Result<Reply> {
        let kind = rpc::known(QuorumKind::try_from(quorum).ok())?;
        let quorum = self.transport.quorum(kind.name());
        let quorum = &quorum.ok_or_else(|| error!(Unavailable, "no {} runs here", kind.name()))?;
        self.authorizer.require_superuser(&header.principal, "manage the quorums").await?;
        if let (Some(login), Op::AddSeat(_) | Op::RemoveSeat(_) | Op::AcceptLoss(_)) =
            (&header.login, &op)
        {
            self.transport.authenticator().require_informed(login.authentication())?;
        }
        let as_leader = |_, request: Request| async move {
            let done = match request.op {
                Some(Op::AddSeat(add)) => self.add(quorum, kind, add.address).await?,
                Some(Op::RemoveSeat(remove)) => quorum.remove(&remove.address).await?,
                Some(Op::AcceptLoss(_)) => quorum.accept_loss().await.map(|()| true)?,
                Some(Op::CheckStates(_)) => {
                    return Ok(Reply::of(Check { index: quorum.check_states().await? }));
                }
                Some(Op::GetVersion(_)) => {
                    let _settled = self.rising.lock().await;
                    quorum.read(|_| Ok(())).await?;
                    return Ok(Reply::of(Version { version: quorum.version() }));
                }
                _ => {
                    return Ok(Reply::of(GroupMembers {
                        members: quorum.member_statuses().await?,
                    }));
                }
            };
            Ok(Reply::of(Step { done }))
        };
        quorum.route::<Node, _>(header, Request { op: Some(op) }, as_leader).await
    }

    async fn add(&self, quorum: &RaftGroup, kind: QuorumKind, address: String) -> Result<bool> {
        let member_list = quorum.member_list();
        let (shown, cluster) =
            (member_list.version, self.cluster()?.with_member_list(kind, member_list));
        let (node, header) =
            (self.connections.to(&address), Header::system(cluster.id, OFFER_TIMEOUT));
        let offer = OfferSeat { quorum: kind.into(), cluster: Some(cluster), address };
        match rpc::call(&*node, header, offer).await {
            Ok(newcomer) => quorum.add(newcomer, shown).await,
            Err(cause) if cause.kind() == ErrorKind::Unavailable => {
                bail!(NotFound, "{cause}: start a node there with --join first")
            }
            Err(cause) if cause.is_transient() => Err(cause),
            Err(cause) => {
                bail!(InvalidArgument, "{} cannot become a member: {cause}", node.address())
            }
        }
    }
}

#[async_trait]
impl Service<Node> for NodeService {
    async fn serve(&self, header: Header, request: Request) -> Result<Reply> {
        match rpc::known(request.op)? {
            Op::Identify(_) => Ok(Reply::of(self.identity())),
            Op::AwaitNews(question) => {
                let time_limit = header.timeout().mul_f32(0.9);
                self.update(question.known.unwrap_or_default(), time_limit).await.map(Reply::of)
            }
            Op::GetReport(get) => Ok(Reply::of(self.monitor.report(get.samples as usize))),
            Op::Tell(tell) => self.answer_request(header, tell.cluster, None).await,
            Op::OfferSeat(OfferSeat { quorum, cluster, address }) => {
                let quorum = rpc::known(QuorumKind::try_from(quorum).ok())?;
                self.answer_request(header, cluster, Some((quorum, address))).await
            }
            op @ (Op::GetVersion(_) | Op::AcceptLoss(_)) => {
                self.administer(header, QuorumKind::NameNode.into(), op).await
            }
            op @ (Op::ListSeats(ListSeats { quorum })
            | Op::CheckStates(CheckStates { quorum })
            | Op::AddSeat(AddSeat { quorum, .. })
            | Op::RemoveSeat(RemoveSeat { quorum, .. })) => {
                self.administer(header, quorum, op).await
            }
        }
    }
}
