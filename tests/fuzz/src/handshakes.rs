//! The listeners of a node that has Kerberos. An input is a listener's name on a line, and then a
//! whole connection. If a cipher's name follows the listener's, a sound handshake comes first.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use basalt_datanode::{Config, DataNode};
use basalt_hbase::{ipc as hbase, serve_rest, serve_thrift};
use basalt_hdfs::ipc as hadoop;
use basalt_http::HttpAuth;
use basalt_proto::node::Member;
use basalt_proto::rights::Authorizer;
use basalt_proto::text::Hex;
use basalt_rpc::net::{Listener, Networks};
use basalt_rpc::security::{BlockRight, block_identifier};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use tempfile::TempDir;

use crate::protobuf::*;
use crate::secure::AUTHENTICATOR;
use crate::servers::{self, CLUSTER, RUNTIME, StandIn};
use crate::{contains, framed, split_line};

const HADOOP_PREAMBLE: &[u8] = b"hrpc\x09\0\xdf";
const TRANSFER_MAGIC: &[u8] = b"\xde\xad\xbe\xef";

struct Servers {
    hadoop: SocketAddr,
    hbase: SocketAddr,
    thrift: SocketAddr,
    http: SocketAddr,
    transfer: SocketAddr,
    _data_node: (Arc<DataNode>, TempDir),
}

static SERVERS: LazyLock<Servers> = LazyLock::new(|| {
    let guarded = |socket| Listener { socket, trusted: Networks::default(), authenticates: true };
    let (client, authenticator) = (servers::client(), || AUTHENTICATOR.clone());
    let superuser = "root".into();
    let for_hadoop =
        hadoop::Options { cluster: CLUSTER, node: 1, superuser, authenticator: authenticator() };
    let for_hbase = hbase::Options {
        address: "127.0.0.1:16020".into(),
        client: client.clone(),
        region_server: None,
        scanner_lease: Duration::from_secs(1),
        authenticator: authenticator(),
        authorizer: Authorizer { accounts: Arc::new(StandIn), enforces: true },
    };
    let (dir, (socket, transfer)) = (TempDir::new().unwrap(), servers::bind());
    let for_data_node = basalt_datanode::Options {
        authenticator: authenticator(),
        advertised: None,
        known: tokio::sync::watch::channel(Default::default()).1,
        may_delete: tokio::sync::watch::channel(true).1,
        cluster: CLUSTER,
        me: Member { id: 1, address: "127.0.0.1:1".into() },
        dir: dir.path().into(),
        name_nodes: Vec::new(),
        transfer: socket,
        rpc_port: 0,
        http_port: 0,
    };
    let http_auth = HttpAuth { authenticator: authenticator(), hosts: Arc::default() };
    Servers {
        hadoop: servers::start(|it| {
            hadoop::serve_data_node(guarded(it), Arc::new(StandIn), for_hadoop)
        }),
        hbase: servers::start(|it| hbase::serve(guarded(it), for_hbase)),
        thrift: servers::start(|it| serve_thrift(guarded(it), client.clone(), authenticator())),
        http: servers::start(|it| serve_rest(it, http_auth, client)),
        transfer,
        _data_node: (
            RUNTIME.block_on(DataNode::start(Config::default(), for_data_node)).unwrap(),
            dir,
        ),
    }
});

pub fn run(input: &[u8]) -> bool {
    let ((line, rest), servers) = (split_line(input), &*SERVERS);
    let line = String::from_utf8_lossy(line);
    let (listener, cipher) = line.split_once(' ').unwrap_or((&line, ""));
    let reply = match (listener, cipher) {
        ("hadoop", "") => servers::exchange(servers.hadoop, rest),
        ("hbase", _) => servers::exchange(servers.hbase, rest),
        ("thrift", _) => servers::exchange(servers.thrift, rest),
        ("transfer", "") => servers::exchange(servers.transfer, rest),
        ("http", _) => {
            let head =
                [b"GET / HTTP/1.1\r\nConnection: close\r\n", split_line(rest).0, b"\r\n\r\n"];
            servers::exchange_while_open(servers.http, &head.concat())
        }
        ("hadoop", cipher) => {
            let opening = [HADOOP_PREAMBLE, &hadoop_step(1, "", b"")].concat();
            after_login(
                servers.hadoop,
                &opening,
                |token| hadoop_step(2, "TOKEN", token),
                cipher,
                rest,
            )
        }
        ("transfer", cipher) => {
            let opening = [TRANSFER_MAGIC, &transfer_step(b"")].concat();
            after_login(servers.transfer, &opening, transfer_step, cipher, rest)
        }
        _ => Vec::new(),
    };
    [&b"Kerberos: "[..], b"replay", b"rspauth=", b"Negotiate"].iter().any(|it| contains(&reply, it))
}

/// Logs in with a block token, at privacy with `cipher` or else at integrity, and sends `rest`.
fn after_login(
    server: SocketAddr,
    opening: &[u8],
    step: fn(&[u8]) -> Vec<u8>,
    cipher: &str,
    rest: &[u8],
) -> Vec<u8> {
    let (mut socket, mut reply) = (TcpStream::connect(server).unwrap(), [0; 1024]);
    let mut exchange = |request: &[u8]| {
        let length = socket.write_all(request).and_then(|()| socket.read(&mut reply)).unwrap();
        reply[..length].to_vec()
    };
    let token = AUTHENTICATOR.grant_block(BlockRight::Read, 1);
    let identifier = block_identifier(&token, BlockRight::Read, 1);
    let (qop, cipher) = if ["3des", "rc4"].contains(&cipher) {
        ("auth-conf", cipher)
    } else {
        ("auth-int", "none")
    };
    let nonce = nonce_of(&exchange(opening));
    let proof = exchange(&step(&response(&nonce, &identifier, &token, qop, cipher)));
    [proof, servers::finish(socket, rest)].concat()
}

pub fn nonce_of(challenge: &[u8]) -> String {
    let text = String::from_utf8_lossy(challenge);
    text.split("nonce=\"").nth(1).and_then(|it| it.split('"').next()).unwrap().to_owned()
}

pub fn response(
    nonce: &str,
    identifier: &[u8],
    password: &[u8],
    qop: &str,
    cipher: &str,
) -> Vec<u8> {
    let [user, password] = [identifier, password].map(|it| STANDARD.encode(it));
    let hex = |bytes: &[u8]| Hex(&Md5::digest(bytes)).to_string();
    let secret = Md5::digest(format!("{user}::{password}"));
    let key = hex(&[&secret[..], format!(":{nonce}:").as_bytes()].concat());
    let request = hex(format!("AUTHENTICATE::{:032}", 0).as_bytes());
    let proof = hex(format!("{key}:{nonce}:00000001::{qop}:{request}").as_bytes());
    format!(r#"username="{user}",nonce="{nonce}",nc=00000001,qop={qop},cipher={cipher},response={proof}"#).into()
}

fn hadoop_step(state: u64, method: &str, token: &[u8]) -> Vec<u8> {
    // The call's id is -33, as a zigzag number.
    let header = [number(3, 65), bytes(4, "")].concat();
    let step = [number(2, state), bytes(3, token), message(4, &[bytes(1, method), bytes(2, "")])];
    framed(&[delimited(&header), delimited(&step.concat())].concat())
}

fn transfer_step(token: &[u8]) -> Vec<u8> {
    delimited(&[number(1, 0), bytes(2, token)].concat())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (ticket, stale) = (
        b"\x60\x0d\x06\x09\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01\0",
        response("old", b"a", b"b", "auth", "none"),
    );
    let (negotiate, wrapped) =
        (hadoop_step(1, "", b""), [&[7; 16][..], &[0, 1, 0, 0, 0, 0]].concat());
    let mut seeds = vec![
        [b"hadoop\n", HADOOP_PREAMBLE, &negotiate, &hadoop_step(2, "KERBEROS", ticket)].concat(),
        [b"hadoop\n", HADOOP_PREAMBLE, &negotiate, &hadoop_step(2, "TOKEN", &stale)].concat(),
        [&b"hbase\nSecuriHBas\0\x51"[..], &framed(ticket)].concat(),
        [&b"hbase\nHBas\0\x52"[..], &framed(b""), &framed(&stale)].concat(),
        [&b"thrift\n\x01"[..], &framed(b"GSSAPI"), b"\x02", &framed(ticket)].concat(),
        [b"transfer\n", TRANSFER_MAGIC, &transfer_step(b""), &transfer_step(&stale)].concat(),
        format!("http\nAuthorization: Negotiate {}", STANDARD.encode(ticket)).into(),
        b"http\nCookie: a=b; hadoop.auth=\"u=YQ&p=YQ&t=kerberos&e=1&s=YQ\"".into(),
    ];
    for cipher in ["3des", "rc4", "none"] {
        seeds.push([format!("hadoop {cipher}\n").into(), hadoop_step(5, "", &wrapped)].concat());
        seeds.push([format!("transfer {cipher}\n").into(), framed(&wrapped)].concat());
    }
    seeds
}
