//! The RPC layer over real sockets. What the methods answer is tested with Hadoop's own clients.

use std::net::SocketAddr;
use std::time::Duration;

use basalt_rpc::security::{Authenticator, Proxies};
use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use super::exception::{Exception, Outcome};
use super::rpc::{self, Limits, Protocol, Request};
use super::wire::*;

const GREETING: &[u8] = b"hrpc\x09\0\0";

/// Answers with the caller's name; "wait" does so only after a "release".
#[derive(Default)]
struct WhoAmI(Notify);

impl Protocol for WhoAmI {
    const NAMES: &[&str] = &["WhoAmI"];

    async fn answer(&self, request: &Request) -> Outcome<Vec<u8>> {
        match &*request.method {
            "who" => {}
            "wait" => self.0.notified().await,
            "release" => self.0.notify_one(),
            other => return Err(Exception::no_such_method(other)),
        }
        Ok(PathRequest { path: request.caller.user.to_string() }.encode_length_delimited_to_vec())
    }
}

async fn serve(limits: Limits) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let proxies = Proxies::new("boss".into(), Default::default(), None);
    let authenticator = Authenticator::default().with_proxies(proxies);
    tokio::spawn(rpc::serve(listener, WhoAmI::default(), authenticator, limits));
    address
}

fn frame(call: i32, rest: &[u8]) -> Vec<u8> {
    let encoding = Some(Encoding::Protobuf.into());
    let header = RpcRequestHeaderProto { encoding, call, ..RpcRequestHeaderProto::default() };
    let body = [&header.encode_length_delimited_to_vec(), rest].concat();
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

fn context(effective: &str, real: Option<&str>) -> Vec<u8> {
    let users = Some(UserInformationProto {
        effective: Some(effective.into()),
        real: real.map(Into::into),
    });
    frame(-3, &IpcConnectionContextProto { users }.encode_length_delimited_to_vec())
}

fn call(id: i32, method: &str) -> Vec<u8> {
    let named =
        RequestHeaderProto { method: method.into(), protocol: WhoAmI::NAMES[0].into(), version: 1 };
    frame(id, &[named.encode_length_delimited_to_vec(), vec![0]].concat())
}

struct Peer(TcpStream);

impl Peer {
    async fn sending(address: SocketAddr, parts: &[&[u8]]) -> Self {
        let mut peer = Self(TcpStream::connect(address).await.unwrap());
        peer.send(&parts.concat()).await;
        peer
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    async fn reply(&mut self) -> (RpcResponseHeaderProto, Bytes) {
        let mut frame = vec![0; self.0.read_u32().await.unwrap() as usize];
        self.0.read_exact(&mut frame).await.unwrap();
        let mut frame = Bytes::from(frame);
        (RpcResponseHeaderProto::decode_length_delimited(&mut frame).unwrap(), frame)
    }

    async fn user(&mut self) -> String {
        PathRequest::decode_length_delimited(self.reply().await.1).unwrap().path
    }

    async fn is_closed(&mut self) -> bool {
        self.0.read(&mut [0]).await.unwrap() == 0
    }
}

#[tokio::test]
async fn a_bad_frame_closes_its_own_connection_and_says_why() {
    let address = serve(Limits::DEFAULT).await;
    let ada = &context("ada", None)[..];
    let mut bystander = Peer::sending(address, &[GREETING, ada]).await;
    let cases: [(&[&[u8]], Fault, &str); 9] = [
        (&[b"nonsense"], Fault::BadHeader, "speaks Hadoop RPC"),
        (&[b"hrpc\x08\0\0"], Fault::RpcVersion, "not 8"),
        (&[GREETING, ada, &u32::MAX.to_be_bytes()], Fault::BadHeader, "over the limit"),
        (&[GREETING, ada, b"\0\0\0\x05\xff\xff\xff\xff\x07"], Fault::Undecodable, "too soon"),
        (&[GREETING, ada, &frame(1, b"\x02\xff\xff")], Fault::Undecodable, "method header"),
        (&[GREETING, &call(1, "who")], Fault::BadHeader, "context must come first"),
        (&[GREETING, ada, ada], Fault::BadHeader, "cannot follow"),
        (&[GREETING, &context("boss", Some("ada"))], Fault::Unauthorized, "may not impersonate"),
        (&[GREETING, &context("basalt:system", None)], Fault::Unauthorized, "reserved"),
    ];
    for (parts, fault, cause) in cases {
        let mut peer = Peer::sending(address, parts).await;
        let (header, _) = peer.reply().await;
        assert_eq!((header.verdict(), header.fault()), (Verdict::Fatal, fault), "{header:?}");
        assert!(header.message().contains(cause) && peer.is_closed().await, "{header:?}");
        bystander.send(&call(1, "who")).await;
        assert_eq!(bystander.user().await, "ada");
    }
}

#[tokio::test]
async fn calls_overtake_each_other_and_outlive_an_unknown_method() {
    let opening = [GREETING, &context("ada", Some("boss")), &call(1, "wait"), &frame(-4, b"")];
    let mut peer = Peer::sending(serve(Limits::DEFAULT).await, &opening).await;
    peer.send(&call(2, "addCachePool")).await;
    let (header, _) = peer.reply().await;
    assert_eq!(
        (header.call, header.verdict(), header.fault()),
        (2, Verdict::Error, Fault::NoSuchMethod)
    );
    assert_eq!(header.exception_class(), "org.apache.hadoop.ipc.RpcNoSuchMethodException");
    peer.send(&call(3, "release")).await;
    assert_eq!([peer.user().await, peer.user().await], ["ada", "ada"]);
}

#[tokio::test]
async fn sasl_falls_back_to_simple() {
    let negotiate = RpcSaslProto { step: SaslStep::Negotiate.into(), ..Default::default() }
        .encode_length_delimited_to_vec();
    let opening: [&[u8]; 2] = [b"hrpc\x09\0\xdf", &frame(-33, &negotiate)];
    let mut peer = Peer::sending(serve(Limits::DEFAULT).await, &opening).await;
    let (header, sasl) = peer.reply().await;
    assert_eq!(header.call, -33i32 as u32);
    assert_eq!(RpcSaslProto::decode_length_delimited(sasl).unwrap().step(), SaslStep::Success);
    peer.send(&[context("ada/host@REALM", None), call(0, "who")].concat()).await;
    assert_eq!(peer.user().await, "ada");
}

#[tokio::test]
async fn a_peer_that_stalls_inside_a_frame_is_dropped() {
    let address = serve(Limits { stall: Duration::from_millis(50), ..Limits::DEFAULT }).await;
    let half = [GREETING, &context("ada", None), &call(1, "who")[..10]];
    assert!(Peer::sending(address, &half).await.is_closed().await);
}
