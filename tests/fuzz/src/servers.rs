//! Real listeners in this process. What stands behind them refuses every call at once.

use std::io::{self, ErrorKind::WouldBlock, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use basalt_client::Client;
use basalt_proto::node::{Cluster, Member};
use basalt_proto::rights::{Account, Accounts};
use basalt_proto::rpc::{Header, Protocol, Service};
use basalt_proto::{Result, bail, master, namenode};
use basalt_rpc::{Router, Routes};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

pub const CLUSTER: u64 = 1;
/// Found in the reply to a call that has been understood.
pub const REFUSAL: &str = "the stand-in refuses";
const TIMEOUT: Duration = Duration::from_secs(20);

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub struct StandIn;

#[async_trait]
impl<P: Protocol> Service<P> for StandIn {
    async fn serve(&self, _: Header, _: P::Request) -> Result<P::Reply> {
        bail!(PermissionDenied, "{REFUSAL}")
    }
}

#[async_trait]
impl Accounts for StandIn {
    async fn look_up(&self, _: &str) -> Result<Account> {
        Ok(Account { groups: Vec::new(), is_superuser: false })
    }
}

pub fn bind() -> (TcpListener, SocketAddr) {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub fn start<F: Future<Output: Send> + Send + 'static>(
    serve: impl FnOnce(TcpListener) -> F,
) -> SocketAddr {
    let (listener, address) = bind();
    RUNTIME.spawn(serve(listener));
    address
}

pub fn client() -> Client {
    let router = Router::default();
    router.add::<master::Master>(Arc::new(StandIn));
    router.add::<namenode::NameNode>(Arc::new(StandIn));
    let address = start(|listener| {
        basalt_rpc::serve(listener, Routes::new(router.grpc_service()), Default::default())
    });
    let members = vec![Member { id: 1, address: address.to_string() }];
    let cluster = Cluster {
        id: CLUSTER,
        name_nodes: members.clone(),
        masters: members,
        ..Cluster::default()
    };
    let _inside = RUNTIME.enter();
    basalt_client::internal::system_client(&cluster, 0)
}

/// Sends all that there is to say, and hears the server out.
pub fn exchange(server: SocketAddr, request: &[u8]) -> Vec<u8> {
    finish(TcpStream::connect(server).unwrap(), request)
}

pub fn finish(mut socket: TcpStream, request: &[u8]) -> Vec<u8> {
    let _ = (socket.write_all(request), socket.shutdown(Shutdown::Write));
    hear_out(socket)
}

fn hear_out(mut socket: TcpStream) -> Vec<u8> {
    let mut reply = Vec::new();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let heard = io::copy(&mut socket, &mut reply);
    assert!(!heard.is_err_and(|cause| cause.kind() == WouldBlock), "the server hangs");
    reply
}

/// An HTTP server drops the request of a caller that has closed its half of the connection.
pub fn exchange_while_open(server: SocketAddr, request: &[u8]) -> Vec<u8> {
    let mut socket = TcpStream::connect(server).unwrap();
    let _ = socket.write_all(request);
    hear_out(socket)
}

pub fn is_understood_while_open(server: SocketAddr, request: &[u8]) -> bool {
    crate::contains(&exchange_while_open(server, request), REFUSAL.as_bytes())
}

pub fn is_understood(server: SocketAddr, request: &[u8]) -> bool {
    crate::contains(&exchange(server, request), REFUSAL.as_bytes())
}
