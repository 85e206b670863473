//! The gRPC port, and its limits.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use basalt_proto::rpc::{MAX_MESSAGE_BYTES, STALL};
use bytes::Bytes;
use futures::future::{Either, ok};
use hyper::Request;
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Sleep, sleep, timeout};
use tonic::Status;
use tonic::codegen::Service;
use tonic::service::Routes;

use super::caller::{Caller, is_for_calls};
use super::{KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, WINDOW_BYTES};
use crate::net::{self, MAX_CONNECTIONS, MemoryBudget, Occupant, Port, RequestMemory};
use crate::security::{Authenticator, halves, login};

const STREAMS_PER_CONNECTION: u32 = 256;
const ARRIVING_BYTES: usize = 4 * MAX_MESSAGE_BYTES;
/// The length of the preface that opens every HTTP/2 connection.
const PREFACE_BYTES: usize = 24;
/// Each gRPC message is preceded by a flag and its length.
const PREFIX_BYTES: usize = 5;

/// Serves gRPC. Dropping the future closes the listener and its connections.
pub async fn serve(
    listener: TcpListener,
    routes: Routes,
    authenticator: Authenticator,
) -> Infallible {
    let mut server = http2::Builder::new(TokioExecutor::new());
    (server.timer(TokioTimer::new()))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        // A server that resumes after a pause finds many calls that their callers have cancelled.
        .max_pending_accept_reset_streams(4096);
    // Raft has its own request budget, so that clients cannot starve it.
    let (routes, request_budgets) = (routes.prepare(), [ARRIVING_BYTES; 2].map(MemoryBudget::new));
    let port = Arc::new(Port::new("gRPC", MAX_CONNECTIONS).for_nodes());
    let converse = |socket: TcpStream, occupant: Occupant| {
        let (server, port, authenticator) = (server.clone(), port.clone(), authenticator.clone());
        let (routes, request_budgets) = (routes.clone(), request_budgets.clone());
        async move {
            let (mut socket, mut peer_identity) =
                authenticator.accept(socket, occupant.address).await?;
            // Keep-alives start only after the preface.
            let mut preface = [0; PREFACE_BYTES];
            timeout(STALL, socket.read_exact(&mut preface)).await??;
            if preface == *login::PREFACE {
                timeout(STALL, authenticator.accept_login(&mut socket, &mut peer_identity))
                    .await??;
                timeout(STALL, socket.read_exact(&mut preface)).await??;
            }
            let (input, output) = halves(&mut socket);
            let socket = TokioIo::new(tokio::io::join(Cursor::new(preface).chain(input), output));

            let was_used = &AtomicBool::new(false);
            let service = service_fn(move |mut request: Request<Incoming>| {
                match Caller::admit(&authenticator, &peer_identity, &occupant, &request) {
                    Ok(caller) => request.extensions_mut().insert(caller),
                    Err(refusal) => {
                        let refusal = Status::unauthenticated(refusal.to_string());
                        return Either::Left(ok(refusal.into_http()));
                    }
                };
                was_used.store(true, Relaxed);
                let memory = request_budgets[usize::from(is_for_calls(&request))].begin();
                Either::Right(routes.clone().call(request.map(|body| Messages::new(body, memory))))
            });
            let mut connection = pin!(server.serve_connection(socket, service));
            loop {
                if let Ok(end) = timeout(STALL, &mut connection).await {
                    return end.map_err(io::Error::other);
                }
                if !was_used.swap(false, Relaxed) && port.is_crowded() {
                    // Streams that are already open run to completion.
                    connection.as_mut().graceful_shutdown();
                }
            }
        }
    };
    net::serve(listener, &port, converse).await
}

/// A request's body, in which each message must fit the budget and arrive in time.
struct Messages {
    body: Incoming,
    prefix: Vec<u8>,
    /// The bytes of the current message that are yet to arrive, once its prefix is complete.
    missing: usize,
    memory: RequestMemory,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Messages {
    fn new(body: Incoming, memory: RequestMemory) -> Self {
        Self { body, prefix: Vec::new(), missing: 0, memory, deadline: None }
    }

    fn count(&mut self, mut data: &[u8]) -> basalt_proto::Result<()> {
        while !data.is_empty() {
            let mut take = |most: usize| data.split_off(..most.min(data.len())).unwrap_or_default();
            if self.prefix.len() < PREFIX_BYTES {
                self.prefix.extend(take(PREFIX_BYTES - self.prefix.len()));
                let [_, a, b, c, d] = self.prefix[..] else { break };
                self.missing = u32::from_be_bytes([a, b, c, d]) as usize;
            }
            let arrived = take(self.missing).len();
            self.memory.add(arrived)?;
            self.missing -= arrived;
            if self.missing == 0 {
                self.prefix.clear();
                self.memory.clear();
                self.deadline = None;
            }
        }
        Ok(())
    }
}

impl Body for Messages {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        if polled.is_pending() && !self.prefix.is_empty() {
            let deadline = self.deadline.get_or_insert_with(|| Box::pin(sleep(STALL)));
            ready!(deadline.as_mut().poll(context));
            return Poll::Ready(Some(Err(Status::unavailable("a message did not arrive in time"))));
        }
        Poll::Ready(ready!(polled).map(|frame| {
            let frame = frame.map_err(|cause| Status::from_error(cause.into()))?;
            let counted = self.count(frame.data_ref().map_or(&[], |data| data));
            counted.map(|()| frame).map_err(|full| Status::unavailable(full.to_string()))
        }))
    }
}
