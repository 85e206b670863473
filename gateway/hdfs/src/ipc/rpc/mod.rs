//! The server's side of Hadoop RPC, for any one port.

mod connection;
mod frame;
mod handshake;
mod identity;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use basalt_rpc::net::{self, Listener, MAX_CONNECTIONS, MemoryBudget, Networks, Port};
use basalt_rpc::security::{Authenticator, Subject};
use bytes::Bytes;
use prost::Message;
use tokio::sync::Semaphore;

use super::exception::Outcome;

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// A connection is not read while this many of its calls are unanswered.
    pub calls_per_connection: usize,
    /// The longest frame that is read.
    pub frame_bytes: usize,
    /// The sum of the running calls' frames, over all connections. Twice as much may be arriving.
    pub running_bytes: usize,
    /// How long a peer may take over its greeting, over one frame, or to take a reply. Between
    /// calls it may be silent for longer, unless over half of the connections are in use.
    pub stall: Duration,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        connections: MAX_CONNECTIONS,
        calls_per_connection: 128,
        frame_bytes: 2 << 20,
        running_bytes: 32 << 20,
        stall: Duration::from_secs(30),
    };
}

/// The tokens with which callers may log in on a port.
#[derive(Clone, Copy, PartialEq)]
pub enum Tokens {
    Delegation,
    Block,
}

pub trait Protocol: Send + Sync + 'static {
    /// The Java interfaces by which clients name what is served.
    const NAMES: &[&str];
    const TOKENS: Tokens = Tokens::Delegation;

    /// Answers a call, and returns the length-prefixed result.
    fn answer(&self, request: &Request) -> impl Future<Output = Outcome<Vec<u8>>> + Send;
}

pub struct Request {
    pub caller: Arc<Subject>,
    pub peer: IpAddr,
    /// The same as text, which a connection's calls share.
    pub origin: Bytes,
    /// With `call`, this identifies a call across retries. It is empty if the client does not want
    /// retries detected.
    pub client: Bytes,
    pub call: i32,
    /// One of [`Protocol::NAMES`].
    pub protocol: String,
    pub method: String,
    /// The arguments, with their length before them.
    pub body: Bytes,
}

impl Request {
    pub fn arguments<M: Message + Default>(&self) -> Outcome<M> {
        frame::take_message(&mut self.body.clone(), "arguments")
    }
}

struct Server<P> {
    protocol: P,
    authenticator: Authenticator,
    trusted: Networks,
    limits: Limits,
    connections: Port,
    request_budget: MemoryBudget,
    running_bytes: Arc<Semaphore>,
}

pub async fn serve<P: Protocol>(
    listener: impl Into<Listener>,
    protocol: P,
    authenticator: Authenticator,
    limits: Limits,
) -> Infallible {
    let listener = listener.into();
    let connections = Port::new("Hadoop RPC", limits.connections);
    let request_budget = MemoryBudget::new(2 * limits.running_bytes);
    let running_bytes = Arc::new(Semaphore::new(limits.running_bytes));
    let server = Arc::new(Server {
        protocol,
        authenticator,
        trusted: listener.trusted.clone(),
        limits,
        connections,
        request_budget,
        running_bytes,
    });
    net::serve(listener, &server.connections, |socket, occupant| {
        connection::run(server.clone(), socket, occupant)
    })
    .await
}
