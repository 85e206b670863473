//! Just enough of ZooKeeper for HBase's clients to find the cluster. It stores nothing.
//!
//! Frames have a 4-byte length, and so do the strings and lists within them. What a connection is
//! told of the servers never changes, so no watch ever fires on it. The states of tables, which
//! clients before 2.0 look up here, come from the catalog and cannot be watched.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::semantics::cluster_id;
use basalt_client::Client;
use basalt_clock::now_ms;
use basalt_proto::ErrorKind::{InvalidArgument, NamespaceNotFound, TableNotFound};
use basalt_proto::layout::ANONYMOUS;
use basalt_rpc::net::{self, MAX_CONNECTIONS, MemoryBudget, Port};
use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::meta::MAGIC;
use super::names::{self, META_TABLE};
use super::wire;

const FRAME_BYTES: usize = 64 << 10;
const ARRIVING_BYTES: usize = 8 << 20;
/// The session timeout. Clients ping three times in it, and a silent one is dropped.
const SESSION: Duration = Duration::from_secs(40);
/// The usual values of `zookeeper.znode.parent`.
const PARENTS: [&str; 2] = ["/hbase", "/hbase-unsecure"];
/// The child of a parent that has a node for each table.
const TABLES: &str = "/table";
/// Clients give up on a connection that is silent for two thirds of a session.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(10);

mod op {
    pub const EXISTS: i32 = 3;
    pub const GET_DATA: i32 = 4;
    pub const GET_CHILDREN: i32 = 8;
    pub const SYNC: i32 = 9;
    pub const PING: i32 = 11;
    pub const GET_CHILDREN_AND_STAT: i32 = 12;
    pub const AUTH: i32 = 100;
    pub const SET_WATCHES: [i32; 2] = [101, 105];
    pub const CLOSE: i32 = -11;
    /// Each kind of create, and delete, set data, set ACL, multi and reconfigure.
    pub const WRITES: [i32; 9] = [1, 15, 19, 21, 2, 5, 7, 14, 16];
}

mod code {
    pub const OK: i32 = 0;
    pub const CONNECTION_LOSS: i32 = -4;
    pub const UNIMPLEMENTED: i32 = -6;
    pub const NO_NODE: i32 = -101;
    pub const NO_AUTH: i32 = -102;
    pub const READ_ONLY: i32 = -119;
}

const NOTIFICATION: i32 = -1;
const DATA_CHANGED: i32 = 3;
const CONNECTED: i32 = 3;

struct Tree {
    /// The data at each path that never changes.
    fixed: BTreeMap<String, Vec<u8>>,
    client: Client,
}

#[derive(Default)]
struct Node {
    data: Vec<u8>,
    children: Vec<String>,
}

/// Names `address`, where HBase RPC is served, as the master and as the server of `hbase:meta`.
pub async fn serve_zookeeper(
    listener: impl Into<net::Listener>,
    client: Client,
    address: String,
) -> Infallible {
    let (listener, tree) = (listener.into(), Arc::new(Tree::new(client, &address)));
    let trusted = listener.trusted.clone();
    let request_budget = MemoryBudget::new(ARRIVING_BYTES);
    let converse = |socket, occupant: net::Occupant| {
        tree.clone().converse(socket, trusted.has(occupant.address), request_budget.clone())
    };
    net::serve(listener, &Port::new("ZooKeeper", MAX_CONNECTIONS), converse).await
}

impl Tree {
    fn new(client: Client, address: &str) -> Self {
        let (server, rpc_version) = (names::server_name(address, now_ms() as u64), Some(0));
        let master = wire::MasterZnode { master: server.clone(), rpc_version };
        let state = Some(wire::meta_region_server::State::Open.into());
        let meta = wire::MetaRegionServer { server, rpc_version, state };
        let id = wire::ClusterId { cluster_id: cluster_id(client.cluster()) };
        let mut nodes = BTreeMap::from([("/".to_owned(), Vec::new())]);
        for parent in PARENTS {
            nodes.extend([
                (parent.to_owned(), Vec::new()),
                (format!("{parent}/hbaseid"), value(&id)),
                (format!("{parent}/master"), value(&master)),
                (format!("{parent}/meta-region-server"), value(&meta)),
                (format!("{parent}{TABLES}"), Vec::new()),
            ]);
        }
        Self { fixed: nodes, client }
    }

    async fn converse(
        self: Arc<Self>,
        mut socket: TcpStream,
        is_trusted: bool,
        request_budget: MemoryBudget,
    ) -> io::Result<()> {
        let mut is_greeted = false;
        loop {
            let exchange = async {
                let mut request = match socket.read_u32().await? {
                    word if word.to_be_bytes() == *b"ruok" => {
                        return socket.write_all(b"imok").await.map(|()| true);
                    }
                    length if length as usize <= FRAME_BYTES => {
                        request_budget.begin().read(&mut socket, length as usize).await?
                    }
                    _ => return Err(io::Error::other("a frame is too long")),
                };
                let mut out = Vec::new();
                let is_over = match std::mem::replace(&mut is_greeted, true) {
                    false => greet(&mut request, &mut out).map(|()| false)?,
                    true => self.answer(&mut request, is_trusted, &mut out).await?,
                };
                socket.write_all(&out).await.map(|()| is_over)
            };
            if timeout(SESSION, exchange).await?? {
                return Ok(());
            }
        }
    }

    /// Says whether the session is over.
    async fn answer(
        &self,
        request: &mut Bytes,
        is_trusted: bool,
        out: &mut Vec<u8>,
    ) -> io::Result<bool> {
        let (id, op) = (request.try_get_i32()?, request.try_get_i32()?);
        let mut body = Vec::new();
        let code = match op {
            op::PING | op::AUTH | op::CLOSE => code::OK,
            op::SYNC => {
                put_bytes(&mut body, &take_bytes(request)?);
                code::OK
            }
            op::EXISTS | op::GET_DATA | op::GET_CHILDREN | op::GET_CHILDREN_AND_STAT => {
                let (path, is_watched) = (take_bytes(request)?, request.first() == Some(&1));
                match self.find(&String::from_utf8_lossy(&path), is_watched, is_trusted).await {
                    Ok(node) => {
                        node.encode(op, &mut body);
                        code::OK
                    }
                    Err(code) => code,
                }
            }
            // The client has come from another node, which gave its own address, so every watch
            // fires.
            _ if op::SET_WATCHES.contains(&op) => {
                request.try_get_i64()?;
                for _ in 0..request.try_get_u32()? {
                    let mut event = [DATA_CHANGED, CONNECTED].map(i32::to_be_bytes).concat();
                    put_bytes(&mut event, &take_bytes(request)?);
                    put_reply(out, NOTIFICATION, code::OK, &event);
                }
                code::OK
            }
            _ if op::WRITES.contains(&op) => code::READ_ONLY,
            _ => code::UNIMPLEMENTED,
        };
        put_reply(out, id, code, &body);
        Ok(op == op::CLOSE)
    }

    /// The node at `path`, or the code of the failure.
    async fn find(&self, path: &str, is_watched: bool, is_trusted: bool) -> Result<Node, i32> {
        let below = PARENTS.iter().find_map(|&it| path.strip_prefix(it)?.strip_prefix(TABLES));
        if let Some(below) = below.filter(|below| below.is_empty() || below.starts_with('/')) {
            if is_watched {
                return Err(code::UNIMPLEMENTED);
            }
            let table = below.strip_prefix('/');
            if table.is_none() && !is_trusted {
                return Err(code::NO_AUTH);
            }
            return self.find_in_catalog(table).await.or_else(|cause| match cause.kind() {
                TableNotFound | NamespaceNotFound | InvalidArgument if is_trusted => {
                    Err(code::NO_NODE)
                }
                // A stranger may not learn which tables exist. Clients learn that from `hbase:meta`.
                TableNotFound | NamespaceNotFound | InvalidArgument => Ok(Node::of_table(false)),
                // Clients try again after this.
                _ => Err(code::CONNECTION_LOSS),
            });
        }
        let data = self.fixed.get(path).ok_or(code::NO_NODE)?.clone();
        let within = format!("{}/", path.trim_end_matches('/'));
        let children = self.fixed.keys().filter_map(|known| known.strip_prefix(&within));
        let children = children.filter(|name| !name.is_empty() && !name.contains('/'));
        Ok(Node { data, children: children.map(str::to_owned).collect() })
    }

    /// The node of one table, or the parent of them all.
    async fn find_in_catalog(&self, table: Option<&str>) -> basalt_proto::Result<Node> {
        let client = self.client.with_user(ANONYMOUS)?.with_timeout(CATALOG_TIMEOUT)?;
        let Some(table) = table else {
            let tables = client.list_tables().await?;
            let names = tables.iter().map(|schema| schema.name()).chain([META_TABLE]);
            return Ok(Node { children: names.map(str::to_owned).collect(), ..Node::default() });
        };
        let disabled = table != META_TABLE && !client.table(table).schema().await?.is_enabled();
        Ok(Node::of_table(disabled))
    }
}

impl Node {
    fn of_table(is_disabled: bool) -> Self {
        Self { data: value(&wire::TableState::new(is_disabled)), ..Self::default() }
    }

    /// Writes as much of the node as `op` asks for.
    fn encode(&self, op: i32, body: &mut Vec<u8>) {
        let Self { data, children } = self;
        match op {
            op::EXISTS => {}
            op::GET_DATA => put_bytes(body, data),
            _ => {
                body.put_u32(children.len() as u32);
                children.iter().for_each(|name| put_bytes(body, name.as_bytes()));
            }
        }
        if op != op::GET_CHILDREN {
            // Of a node's statistics, only its two sizes are not 0.
            body.put_bytes(0, 52);
            body.put_u32(data.len() as u32);
            body.put_u32(children.len() as u32);
            body.put_i64(0);
        }
    }
}

/// Clients skip a marker and as many bytes as it announces, of which there must be some.
fn value(message: &impl Message) -> Vec<u8> {
    [&b"\xFF\0\0\0\x06basalt"[..], MAGIC, &message.encode_to_vec()].concat()
}

/// A session has no state, so any can be resumed here.
fn greet(request: &mut Bytes, out: &mut Vec<u8>) -> io::Result<()> {
    let (_version, _last_change) = (request.try_get_i32()?, request.try_get_i64()?);
    let (_timeout, session) = (request.try_get_i32()?, request.try_get_i64()?);
    take_bytes(request)?;
    let mut reply = vec![0; 4];
    reply.put_u32(SESSION.as_millis() as u32);
    reply.put_i64(if session == 0 { rand::random_range(1..i64::MAX) } else { session });
    put_bytes(&mut reply, &[0; 16]);
    // Clients that are told of a read-only server look for another.
    reply.extend(request.has_remaining().then_some(0));
    put_bytes(out, &reply);
    Ok(())
}

fn put_reply(out: &mut Vec<u8>, id: i32, code: i32, body: &[u8]) {
    let last_change = 0i64.to_be_bytes();
    put_bytes(out, &[&id.to_be_bytes()[..], &last_change, &code.to_be_bytes(), body].concat());
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

/// A length of -1 is none.
fn take_bytes(input: &mut Bytes) -> io::Result<Bytes> {
    match input.try_get_i32()?.max(0) as usize {
        length if length <= input.len() => Ok(input.split_to(length)),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
