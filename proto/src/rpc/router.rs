//! The serving end: hands each call on a stream to the role that it names.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::RwLock;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tonic::{Status, Streaming};

use super::basalt_server::{Basalt, BasaltServer};
use super::caller::Caller;
use super::*;

/// A stream is not read further while the requests that it has running add up to this.
const RUNNING_BYTES: usize = 2 * MAX_MESSAGE_BYTES;
/// The least that a call counts for, which bounds how many run at once.
const CALL_BYTES: usize = 32 << 10;
const QUEUED_ANSWERS: usize = 256;
/// Large replies that wait for their callers to read them add up to this at most, over all streams.
const UNSENT_BYTES: usize = 2 * MAX_MESSAGE_BYTES;

type Handler = Arc<dyn Fn(Header, Bytes) -> BoxFuture<'static, Result<Bytes>> + Send + Sync>;

/// The roles behind one gRPC listener. They may come and go while it serves.
#[derive(Clone, Default)]
pub struct Router {
    handlers: Arc<RwLock<HashMap<Role, Handler>>>,
    cluster: Arc<AtomicU64>,
    unsent: Unsent,
}

#[derive(Clone)]
struct Unsent(Arc<Semaphore>);

impl Default for Unsent {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(UNSENT_BYTES)))
    }
}

impl Unsent {
    /// Counts a reply until its bytes are dropped. Every call is safe to repeat, so it may refuse.
    fn hold(&self, reply: Bytes) -> Result<Bytes> {
        struct Held(Bytes, #[expect(dead_code, reason = "only held")] OwnedSemaphorePermit);
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        if reply.len() <= CALL_BYTES {
            return Ok(reply);
        }
        match self.0.clone().try_acquire_many_owned(reply.len() as u32) {
            Ok(permit) => Ok(Bytes::from_owner(Held(reply, permit))),
            Err(_) => bail!(Busy, "the server has too many replies waiting to be read"),
        }
    }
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

    pub fn grpc_service(&self) -> BasaltServer<Self> {
        BasaltServer::new(self.clone()).max_decoding_message_size(MAX_FRAME_BYTES)
    }

    fn dispatch(&self, call: Call, caller: &Caller) -> Result<BoxFuture<'static, Result<Bytes>>> {
        let mut header = call.header.unwrap_or_default();
        caller.vouch_for(&mut header)?;
        let (ours, theirs) = (self.cluster.load(Ordering::Relaxed), header.cluster);
        if ours != 0 && theirs != 0 && ours != theirs {
            bail!(WrongCluster, "the server belongs to cluster {ours:016x}, not {theirs:016x}");
        }
        let role = known(Role::try_from(call.role).ok())?;
        match self.handlers.read().get(&role) {
            Some(handler) => Ok(handler(header, call.request)),
            None => bail!(Unavailable, "the server's {role:?} role is not running"),
        }
    }

    async fn run(
        self,
        caller: Caller,
        mut stream: Streaming<Calls>,
        answers: mpsc::Sender<Answer>,
    ) -> Result<(), Status> {
        let (running, lane) = (Arc::new(Semaphore::new(RUNNING_BYTES)), Lane::open());
        while let Some(batch) = stream.message().await? {
            for call in batch.calls {
                let bytes = call.encoded_len();
                let weight = bytes.clamp(CALL_BYTES, RUNNING_BYTES) as u32;
                let Ok(permit) = running.clone().acquire_many_owned(weight).await else { break };
                let (tag, answers, work) =
                    (call.tag, answers.clone(), self.dispatch(call, &caller));
                let unsent = self.unsent.clone();
                lane.start(bytes, async move {
                    let answer = match async { unsent.hold(work?.await?) }.await {
                        Ok(reply) => Answer { tag, reply, failure: None },
                        Err(error) => {
                            Answer { tag, failure: Some(error.into()), ..Answer::default() }
                        }
                    };
                    let _ = answers.send(answer).await;
                    drop(permit);
                });
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Basalt for Router {
    type ExchangeStream = BoxStream<'static, Result<Answers, Status>>;

    async fn exchange(
        &self,
        calls: tonic::Request<Streaming<Calls>>,
    ) -> Result<tonic::Response<Self::ExchangeStream>, Status> {
        let caller = calls.extensions().get::<Caller>().cloned();
        let caller = caller.ok_or_else(|| Status::internal("the listener admitted nobody"))?;
        let (answers, queue) = mpsc::channel(QUEUED_ANSWERS);
        let reading = tokio::spawn(self.clone().run(caller, calls.into_inner(), answers));
        // The caller must hear at once that its further calls go unread.
        let failure = reading.into_stream().filter_map(async |read| read.ok()?.err().map(Err));
        let answers = batches(queue, Answer::encoded_len).map(|answers| Ok(Answers { answers }));
        Ok(tonic::Response::new(futures::stream::select(answers, failure).boxed()))
    }
}
