//! The serving end: hands each call on a stream to the role that it names.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use basalt_budget::{GRPC, Owner, Recipient, Reservation, SMALL_BYTES};
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::rpc::{
    Answer, Call, Calls, Header, MAX_MESSAGE_BYTES, Protocol, Role, Service, known,
};
use basalt_proto::{Result, bail, error};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::RwLock;
use prost::Message;
use tokio::sync::{Semaphore, mpsc};
use tonic::{Status, Streaming};

use super::caller::Caller;
use super::exchange::Unsent;
use super::{InlineExecutor, encode_within_limit};

/// A stream is not read further while the requests that it has running add up to this.
const RUNNING_BYTES: usize = 2 * MAX_MESSAGE_BYTES;
/// The least that a call counts for, which bounds how many run at once.
const CALL_BYTES: usize = 32 << 10;

type Handler = Arc<dyn Fn(Header, Bytes) -> BoxFuture<'static, Result<Bytes>> + Send + Sync>;

/// The roles behind one gRPC listener. They may come and go while it serves.
#[derive(Clone, Default)]
pub struct Router {
    handlers: Arc<RwLock<HashMap<Role, Handler>>>,
    cluster: Arc<AtomicU64>,
}

impl Router {
    /// From now on, refuses calls that are meant for another cluster.
    pub fn set_cluster(&self, cluster: u64) {
        self.cluster.store(cluster, Ordering::Relaxed);
    }

    pub fn add<P: Protocol>(&self, service: Arc<dyn Service<P>>) {
        let handler = move |header, request| {
            let service = service.clone();
            async move {
                let request = P::Request::decode(request)
                    .map_err(|cause| error!(InvalidArgument, "malformed request: {cause}"))?;
                encode_within_limit(&service.serve(header, request).await?, "reply")
            }
            .boxed()
        };
        self.handlers.write().insert(P::ROLE, Arc::new(handler));
    }

    pub fn remove(&self, role: Role) {
        self.handlers.write().remove(&role);
    }

    pub fn grpc_service(&self) -> Self {
        self.clone()
    }

    async fn dispatch(&self, call: Call, caller: &Caller, recipient: &Recipient) -> Result<Work> {
        let mut header = call.header.unwrap_or_default();
        let role = known(Role::try_from(call.role).ok())?;
        caller.vouch_for(&mut header, role).await?;
        let (ours, theirs) = (self.cluster.load(Ordering::Relaxed), header.cluster);
        if ours != 0 && theirs != 0 && ours != theirs {
            bail!(WrongCluster, "the server belongs to cluster {ours:016x}, not {theirs:016x}");
        }
        let Some(handler) = self.handlers.read().get(&role).cloned() else {
            bail!(Unavailable, "the server's {role:?} role is not running");
        };
        let reservation = match &*header.principal {
            // The servers' own calls are not counted, since WAL writes and flushes depend on them.
            SYSTEM_PRINCIPAL => Reservation::default(),
            // The wait for memory gets half the timeout. After that, the caller might give up
            // first.
            user => {
                let time_limit = Some(header.timeout() / 2);
                recipient.reserve(&GRPC, Owner::of(user, &header.origin), time_limit)
            }
        };
        Ok(Work { role, handler, header, request: call.request, reservation })
    }

    pub(crate) async fn run(
        self,
        caller: Caller,
        recipient: Recipient,
        mut stream: Streaming<Calls>,
        answers: mpsc::Sender<Unsent>,
    ) -> Result<(), Status> {
        let (running, executor) = (Arc::new(Semaphore::new(RUNNING_BYTES)), InlineExecutor::open());
        while let Some(batch) = stream.message().await?.filter(|_| !answers.is_closed()) {
            for call in batch.calls {
                let bytes = call.encoded_len();
                let weight = bytes.clamp(CALL_BYTES, RUNNING_BYTES) as u32;
                let Ok(permit) = running.clone().acquire_many_owned(weight).await else { break };
                let (tag, answers, work) =
                    (call.tag, answers.clone(), self.dispatch(call, &caller, &recipient).await);
                executor.start(bytes, async move {
                    let unsent = match async { work?.answer(&answers).await }.await {
                        Ok((reply, held)) => (Answer { tag, reply, failure: None }, held),
                        Err(error) => {
                            let failure = Some(error.into());
                            (Answer { tag, failure, ..Answer::default() }, Reservation::default())
                        }
                    };
                    let _ = answers.send(unsent).await;
                    drop(permit);
                });
            }
        }
        Ok(())
    }
}

struct Work {
    role: Role,
    handler: Handler,
    header: Header,
    request: Bytes,
    reservation: Reservation,
}

impl Work {
    /// Runs the call. Every call is safe to retry, so one whose reply finds no room may be refused.
    async fn answer(self, answers: &mpsc::Sender<Unsent>) -> Result<(Bytes, Reservation)> {
        let Self { role, handler, header, request, reservation } = self;
        let is_change = header.id.is_some();
        // A region server reserves as it reads.
        let reply = if role == Role::RegionServer || !reservation.is_counted() {
            reservation.scope(handler(header, request)).await?
        } else {
            let size = |reply: &Result<Bytes>| reply.as_ref().map_or(0, Bytes::len);
            reservation.build(|| handler(header.clone(), request.clone()), size).await??
        };
        // Small replies count too once a queue of them goes unread.
        let is_backed_up = reply.len() <= SMALL_BYTES && answers.capacity() == 0;
        let settled =
            reservation.try_settle(reply.len() + if is_backed_up { SMALL_BYTES } else { 0 });
        // `Busy` would tell the caller that its change was not made.
        settled.map_err(|full| {
            if is_change { basalt_proto::error!(Unavailable, "{full}") } else { full }
        })?;
        Ok((reply, reservation))
    }
}
