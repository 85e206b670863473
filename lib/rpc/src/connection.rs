//! The calling end: many calls over one stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use basalt_proto::rpc::{Answer, Call, Calls, Header, Protocol, Service};
use basalt_proto::{Error, ErrorKind, Result, bail, error};
use bytes::Bytes;
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::basalt_client::BasaltClient;
use super::{
    KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, MAX_FRAME_BYTES, WINDOW_BYTES, batches,
    encode_within_limit,
};
use crate::security::Dialer;

const QUEUED_CALLS: usize = 256;

/// A gRPC channel with Basalt's windows, and keep-alives that notice a dead peer. It connects when
/// it is used.
pub fn channel(dialer: &Dialer, address: &str) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .map_err(|_| error!(InvalidArgument, "{address:?} is not a host and port"))?;
    let way = Arc::new((dialer.clone(), address.to_owned()));
    let connect = move |_| {
        let way = way.clone();
        async move { way.0.connect_for_calls(&way.1).await.map(TokioIo::new) }
    };
    Ok(endpoint
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .connect_with_connector_lazy(tower::service_fn(connect)))
}

/// A connection to one server. It connects when first used and again after a failure, and never
/// retries a call: after `Unavailable` or `TimedOut`, the call may or may not have run.
pub struct Connection {
    dialer: Dialer,
    address: Arc<str>,
    link: Mutex<Option<Arc<Link>>>,
}

impl Connection {
    pub fn new(dialer: &Dialer, address: &str) -> Self {
        Self { dialer: dialer.clone(), address: address.into(), link: Mutex::default() }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    fn link(&self) -> Arc<Link> {
        let mut link = self.link.lock();
        link.take_if(|link| link.waiters.lock().is_err());
        let open = || Arc::new(Link::open(self.dialer.clone(), self.address.clone()));
        link.get_or_insert_with(open).clone()
    }
}

#[async_trait]
impl<P: Protocol> Service<P> for Connection {
    async fn serve(&self, header: Header, request: P::Request) -> Result<P::Reply> {
        let timeout = header.timeout();
        let request = encode_within_limit(&request, "request")?;
        let call = Call { tag: 0, role: P::ROLE.into(), header: Some(header), request };
        match tokio::time::timeout(timeout, self.link().call(call)).await {
            Ok(reply) => Ok(P::Reply::decode(reply?)?),
            Err(_) => bail!(TimedOut, "{} did not answer within {timeout:.1?}", self.address),
        }
    }
}

/// One [`Connection`] for each address in use.
pub struct Connections {
    dialer: Dialer,
    open: Mutex<HashMap<Arc<str>, Arc<Connection>>>,
}

impl Connections {
    const KEPT_IDLE: usize = 1024;

    pub fn new(dialer: &Dialer) -> Self {
        Self { dialer: dialer.clone(), open: Mutex::default() }
    }

    pub fn to(&self, address: &str) -> Arc<Connection> {
        let mut open = self.open.lock();
        if let Some(connection) = open.get(address) {
            return connection.clone();
        }
        if open.len() >= Self::KEPT_IDLE {
            open.retain(|_, connection| Arc::strong_count(connection) > 1);
        }
        let connection = Arc::new(Connection::new(&self.dialer, address));
        open.insert(connection.address.clone(), connection.clone());
        connection
    }
}

/// Callers by tag, or why the stream ended.
type Waiters = Mutex<Result<HashMap<u64, oneshot::Sender<Result<Bytes>>>>>;

/// One stream, from its opening to its failure.
struct Link {
    calls: mpsc::Sender<Call>,
    waiters: Arc<Waiters>,
    next_tag: AtomicU64,
    _exchange: AbortOnDropHandle<()>,
}

impl Link {
    fn open(dialer: Dialer, address: Arc<str>) -> Self {
        let (calls, queue) = mpsc::channel(QUEUED_CALLS);
        let waiters = Arc::new(Mutex::new(Ok(HashMap::new())));
        let mut end = End { waiters: waiters.clone(), cause: error!(Unavailable, "shutting down") };
        let exchange = tokio::spawn(async move {
            let Err(cause) = exchange(&dialer, &address, queue, &end.waiters).await;
            end.because(cause);
        });
        let _exchange = AbortOnDropHandle::new(exchange);
        Self { calls, waiters, next_tag: AtomicU64::new(0), _exchange }
    }

    async fn call(&self, call: Call) -> Result<Bytes> {
        let tag = self.next_tag.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        self.waiters.lock().as_mut().map_err(|cause| cause.clone())?.insert(tag, sender);
        let _waiting = Waiting { waiters: &self.waiters, tag };
        // If the queue is closed the stream is ending, and its end answers every waiter.
        let _ = self.calls.send(Call { tag, ..call }).await;
        answer.await.unwrap_or_else(|_| bail!(Unavailable, "the connection closed"))
    }
}

/// Forgets a call whose caller gave up.
struct Waiting<'a> {
    waiters: &'a Waiters,
    tag: u64,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Ok(waiters) = &mut *self.waiters.lock() {
            waiters.remove(&self.tag);
        }
    }
}

/// Fails every waiter when the stream's task ends, even if its runtime is what ends it.
struct End {
    waiters: Arc<Waiters>,
    cause: Error,
}

impl End {
    fn because(&mut self, cause: Error) {
        self.cause = cause;
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let waiters = std::mem::replace(&mut *self.waiters.lock(), Err(self.cause.clone()));
        for (_, waiter) in waiters.into_iter().flatten() {
            let _ = waiter.send(Err(self.cause.clone()));
        }
    }
}

async fn exchange(
    dialer: &Dialer,
    address: &str,
    queue: mpsc::Receiver<Call>,
    waiters: &Waiters,
) -> Result<std::convert::Infallible> {
    let unreachable = |status: &tonic::Status| {
        if status.code() == Code::Unauthenticated {
            return error!(PermissionDenied, "{address} refuses: {}", status.message());
        }
        let mut cause: &(dyn std::error::Error + 'static) = status;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        let kind = cause.downcast_ref().map_or(ErrorKind::Unavailable, Error::kind);
        if kind == ErrorKind::PermissionDenied {
            return error!(PermissionDenied, "cannot log in to {address}: {cause}");
        }
        Error::new(kind, format!("cannot reach {address}: {cause}"))
    };
    let client = BasaltClient::new(channel(dialer, address)?);
    let mut client = client.max_decoding_message_size(MAX_FRAME_BYTES);
    let calls = batches(queue, Call::encoded_len).map(|calls| Calls { calls });
    let mut calls = tonic::Request::new(calls);
    if let Some(Ok(token)) = dialer.token().map(|token| format!("Bearer {token}").parse()) {
        calls.metadata_mut().insert("authorization", token);
    }
    let mut stream =
        client.exchange(calls).await.map_err(|error| unreachable(&error))?.into_inner();

    while let Some(batch) = stream.message().await.map_err(|error| unreachable(&error))? {
        let Ok(waiters) = &mut *waiters.lock() else { break };
        for Answer { tag, reply, failure } in batch.answers {
            if let Some(waiter) = waiters.remove(&tag) {
                let _ = waiter.send(failure.map_or(Ok(reply), |failure| Err(failure.into())));
            }
        }
    }
    bail!(Unavailable, "{address} closed the connection")
}
