//! Each listener of a secure node, and who it turns away.

use std::time::SystemTime;

use basalt_client::{Client, Credentials, ErrorKind, Rights};
use basalt_harness::{Authority, Cluster, eventually};
use basalt_proto::block::LocatedBlock;
use basalt_proto::datanode::{FenceReplica, GetVisibleLength};
use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::namenode::{LocateBlocks, Stat};
use basalt_proto::rpc::{self, Header};
use basalt_proto::transfer::{
    BlockOpResponseProto, Checksum, ClientOperationHeaderProto, Op, OpBlockChecksumProto,
    OpReadBlockProto, OpTransferBlockProto, OpWriteBlockProto, Stage,
};
use basalt_rpc::Connection;
use basalt_rpc::security::Dialer;
use base64::Engine;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tower::ServiceExt;

use crate::http::request;

const TRUSTING_PORTS: [u16; 6] = [8020, 9867, 16000, 16020, 2181, 9090];
/// These are open in any case, for clients with certificates.
const HBASE_PORTS: [u16; 2] = [16000, 16020];

/// A way of connecting that must be refused.
struct Stranger {
    credentials: Option<Credentials>,
    /// Part of what it is told.
    cause: &'static str,
}

impl Stranger {
    fn dialer(&self) -> Dialer {
        Dialer::new(self.credentials.clone())
    }
}

/// One node, with the file /secret and the table secrets, which alice may read and bob may not.
async fn start(settings: &[&str]) -> (Cluster, Vec<Stranger>) {
    let mut cluster = Cluster::plan(1, settings).secured();
    let (ours, theirs) = (cluster.authority(), Authority::at(&cluster.scratch().join("theirs")));
    theirs.node("elsewhere");
    let token = |text: String| Credentials::from_token(&text).unwrap();
    // Each would trust our node, so that the refusal is the node's.
    let [our_file, their_file] =
        [ours, &theirs].map(|it| std::fs::read_to_string(it.user("admin")).unwrap());
    let authority_at = |file: &str| file.rfind("-----BEGIN").unwrap();
    let foreign =
        [&their_file[..authority_at(&their_file)], &our_file[authority_at(&our_file)..]].concat();
    let [our_token, their_token] = [ours, &theirs].map(|it| it.run("--token admin"));
    let forged = format!(
        "{}.{}",
        our_token.rsplit_once('.').unwrap().0,
        their_token.rsplit_once('.').unwrap().1
    );
    ours.run("--users late --valid 1s");
    let issued = ours.run("--users leaked");
    let serial = issued.split("serial ").nth(1).unwrap()[..16].to_owned();
    let strangers = [
        (None, "over TLS"),
        (
            Some(Credentials::from_pem(foreign.as_bytes()).unwrap()),
            "not from this cluster's authority",
        ),
        (Some(token(forged)), "not from this cluster's authority"),
        (Some(ours.credentials("late")), "has expired"),
        (Some(token(ours.run("--token admin --valid 1s"))), "has expired"),
        (Some(ours.credentials("leaked")), "has been revoked"),
    ];
    let strangers =
        Vec::from(strangers.map(|(credentials, cause)| Stranger { credentials, cause }));
    cluster.nodes[0].args.push(format!("--set=security.revoked={serial}"));
    cluster.start_all().await;

    let admin = cluster.client().await;
    admin.files().write("/secret", "the plans").await.unwrap();
    admin.files().set_owner("/secret", Some("alice"), None).await.unwrap();
    admin.files().set_mode("/secret", 0o600).await.unwrap();
    let table = admin.create_table("secrets", ["f"]).await.unwrap();
    table.put("r", "f", "q", "the codes").await.unwrap();
    table.grant("alice", Rights::READ).await.unwrap();
    let expiry = strangers[4].credentials.as_ref().unwrap().expires();
    eventually("the short-lived ones expire", async || (SystemTime::now() > expiry).then_some(()))
        .await;
    (cluster, strangers)
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(outcome: basalt_client::Result<T>, cause: &str) {
    let refusal = outcome.unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::PermissionDenied && refusal.to_string().contains(cause),
        "{refusal:?}"
    );
}

#[tokio::test]
async fn every_listener_refuses_strangers_and_users_without_the_right() {
    let (cluster, strangers) = start(&[]).await;
    grpc(&cluster, &strangers).await;
    raft(&cluster, &strangers).await;
    transfer(&cluster, &strangers).await;
    http(&cluster, &strangers).await;
    for port in TRUSTING_PORTS.into_iter().filter(|port| !HBASE_PORTS.contains(port)) {
        let refusal = TcpStream::connect((cluster.hosts(), port)).await.unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused, "{port}");
    }
    cluster.fails("config hadoop", "security.hadoop_networks").await;
    assert!(cluster.ok("config hbase").await.contains("hbase.client.netty.tls.enabled"));
    assert_eq!(cluster.json("status").await[0]["warnings"], serde_json::json!([]));

    let log = cluster.nodes[0].dir.join("logs/audit.jsonl");
    let has_all = |log: String| {
        strangers.iter().all(|it| log.contains(it.cause)) && log.contains(r#""user":"bob""#)
    };
    eventually("the refusals are audited", async || {
        has_all(std::fs::read_to_string(&log).ok()?).then_some(())
    })
    .await;
}

async fn grpc(cluster: &Cluster, strangers: &[Stranger]) {
    let (hosts, address) = (&cluster.hosts(), &format!("{}:7420", cluster.hosts()));
    let stat = async |dialer: &Dialer, principal: &str| {
        let header = Header { principal: principal.into(), ..Header::default() };
        rpc::call(&Connection::new(dialer, address), header, Stat { path: "/".into() }).await
    };
    for stranger in strangers {
        assert_denied(stat(&stranger.dialer(), "admin").await, stranger.cause);
    }
    assert_denied(Client::connect(hosts).await, "needs a certificate or a token");
    let theirs = Authority::at(&cluster.scratch().join("theirs")).credentials("admin");
    let refusal = Client::builder().credentials(theirs).connect(hosts).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::WrongCluster, "{refusal}");

    let [admin, alice, bob] =
        [cluster.client().await, cluster.client_as("alice").await, cluster.client_as("bob").await];
    assert_eq!(alice.files().read("/secret").await.unwrap(), "the plans");
    assert_denied(bob.files().read("/secret").await, "no read access");
    assert_denied(bob.table("secrets").get("r").await, "needs read");
    assert_denied(
        bob.with_user("alice").unwrap().files().read("/secret").await,
        "may not impersonate",
    );
    assert_denied(admin.with_user("bob").unwrap().files().read("/secret").await, "no read access");
    for user in ["bob", "admin"] {
        let dialer = Dialer::new(Some(cluster.authority().credentials(user)));
        assert_denied(stat(&dialer, SYSTEM_PRINCIPAL).await, "reserved");
    }

    // A connection does not outlast its credential.
    let token =
        Credentials::from_token(&cluster.authority().run("--token alice --valid 5s")).unwrap();
    let brief = Client::builder().credentials(token).connect(hosts).await.unwrap();
    assert_eq!(brief.files().read("/secret").await.unwrap(), "the plans");
    let refusal =
        eventually("the token expires", async || brief.files().stat("/").await.err()).await;
    assert_denied(Err::<(), _>(refusal), "has expired");
}

async fn raft(cluster: &Cluster, strangers: &[Stranger]) {
    let admin = Stranger {
        credentials: Some(cluster.authority().credentials("admin")),
        cause: "only a node",
    };
    for stranger in strangers.iter().chain([&admin]) {
        let dialer = stranger.dialer();
        let mut ping = hyper::Request::post("/basalt.raft.Raft/Ping")
            .header("content-type", "application/grpc");
        if let Some(token) = dialer.token() {
            ping = ping.header("authorization", format!("Bearer {token}"));
        }
        let channel = basalt_rpc::channel(&dialer, &format!("{}:7420", cluster.hosts())).unwrap();
        let response =
            channel.oneshot(ping.body(tonic::body::Body::empty()).unwrap()).await.unwrap();
        let status = tonic::Status::from_header_map(response.headers()).unwrap();
        assert!(
            status.code() == tonic::Code::Unauthenticated
                && status.message().contains(stranger.cause),
            "{status}"
        );
    }
}

async fn locate(client: &Client, path: &str, metadata_only: bool) -> LocatedBlock {
    let locate = LocateBlocks { path: path.into(), metadata_only, ..LocateBlocks::default() };
    client.ask(locate).await.unwrap().blocks.remove(0)
}

async fn ask_data_node(
    dialer: &Dialer,
    block: &LocatedBlock,
    op: Op,
    message: &impl Message,
) -> basalt_client::Result<()> {
    let (mut socket, mut request) =
        (dialer.connect(&block.nodes[0].transfer_address).await?, Vec::new());
    op.put(message, &mut request);
    socket.write_all(&request).await?;
    socket.flush().await?;
    let mut reply = Vec::new();
    loop {
        reply.push(socket.read_u8().await?);
        if let Ok(response) = BlockOpResponseProto::decode_length_delimited(&*reply) {
            return response.check();
        }
    }
}

async fn transfer(cluster: &Cluster, strangers: &[Stranger]) {
    let (alice, bob) = (cluster.client_as("alice").await, cluster.client_as("bob").await);
    cluster.client().await.files().write("/public", "a notice").await.unwrap();
    let (granted, withheld) =
        (locate(&alice, "/secret", false).await, locate(&bob, "/secret", true).await);
    let another =
        LocatedBlock { token: locate(&bob, "/public", false).await.token, ..granted.clone() };
    let caller =
        |block: &LocatedBlock| ClientOperationHeaderProto::new(alice.cluster(), block, "test");
    let read = async |dialer: &Dialer, block: &LocatedBlock| {
        let read =
            OpReadBlockProto { caller: caller(block), offset: 0, length: 9, send_checksums: None };
        ask_data_node(dialer, block, Op::Read, &read).await
    };
    let dialer = &Dialer::new(Some(cluster.authority().credentials("bob")));
    read(dialer, &granted).await.unwrap();
    assert_denied(read(dialer, &withheld).await, "only with a token");
    assert_denied(read(dialer, &another).await, "does not grant");
    for stranger in strangers {
        // Users' tokens are not shown here: the block's token is what counts.
        match stranger.dialer().token() {
            Some(_) => {
                assert_denied(read(&stranger.dialer(), &withheld).await, "only with a token")
            }
            None => assert_denied(read(&stranger.dialer(), &granted).await, stranger.cause),
        }
    }

    let digest = OpBlockChecksumProto { access: caller(&withheld).access, options: None };
    assert_denied(ask_data_node(dialer, &granted, Op::Digest, &digest).await, "only with a token");
    let push = OpTransferBlockProto { caller: caller(&granted), targets: vec![Default::default()] };
    assert_denied(
        ask_data_node(dialer, &granted, Op::Transfer, &push).await,
        "does not grant Write",
    );
    for stage in [Stage::Create, Stage::Append, Stage::StreamingRecovery, Stage::CopyFinalized] {
        let (mut caller, checksum) = (caller(&granted), Checksum::default().into());
        caller.access.block.length = Some(9);
        let write = OpWriteBlockProto {
            caller,
            stage: stage.into(),
            checksum,
            ..OpWriteBlockProto::default()
        };
        assert_denied(
            ask_data_node(dialer, &granted, Op::Write, &write).await,
            "does not grant Write",
        );
    }
    let (node, block) = (&granted.nodes[0], granted.block);
    assert_denied(
        bob.ask_data_node(node, GetVisibleLength { block, ..Default::default() }).await,
        "only with a token",
    );
    assert_denied(
        bob.ask_data_node(node, FenceReplica { block, recovery_stamp: 99 }).await,
        "may not recover",
    );
}

async fn http(cluster: &Cluster, strangers: &[Stranger]) {
    let (site, rest) = (&format!("{}:9870", cluster.hosts()), &format!("{}:8080", cluster.hosts()));
    let get = async |dialer: &Dialer, address: &str, target: &str| {
        let bearer = dialer.token().map(|token| format!("Bearer {token}"));
        let headers =
            Vec::from_iter(bearer.iter().map(|bearer| ("Authorization", bearer.as_str())));
        request(dialer, address, &format!("GET {target}"), &headers, "").await
    };
    let by_token = |user: &str| {
        Dialer::new(Some(
            Credentials::from_token(&cluster.authority().run(&format!("--token {user}"))).unwrap(),
        ))
    };
    let by_certificate = |user| Dialer::new(Some(cluster.authority().credentials(user)));
    let (file, row) = ("/webhdfs/v1/secret?op=OPEN&data=true", "/secrets/r/f:q");
    let routes = [
        (site, file),
        (site, "/"),
        (site, "/files/secret"),
        (site, "/tables/secrets"),
        (site, "/metrics"),
        (rest, row),
    ];
    let anonymous = by_token("admin");
    for (address, target) in routes {
        for stranger in strangers {
            let status = if stranger.credentials.is_some() { 401 } else { 403 };
            get(&stranger.dialer(), address, target).await.has(status, stranger.cause);
        }
        let answer = request(&anonymous, address, &format!("GET {target}"), &[], "").await;
        assert!(
            answer
                .has(401, "needs a certificate or a token")
                .headers
                .contains_key("WWW-Authenticate")
        );
    }
    for (alice, bob) in
        [(by_certificate("alice"), by_certificate("bob")), (by_token("alice"), by_token("bob"))]
    {
        get(&alice, site, file).await.has(200, "the plans");
        get(&alice, site, "/files/secret").await.has(200, "the plans");
        get(&alice, site, "/tables/secrets").await.has(200, "the codes");
        get(&alice, rest, row).await.has(200, "the codes");
        get(&bob, site, file).await.has(403, "no read access");
        get(&bob, site, &format!("{file}&user.name=alice")).await.has(403, "may not impersonate");
        get(&bob, site, &format!("{file}&user.name=admin&doas=alice"))
            .await
            .has(403, "may not impersonate");
        assert!(
            !get(&bob, site, "/files/secret")
                .await
                .has(403, "no read access")
                .text
                .contains("the plans")
        );
        assert!(
            !get(&bob, site, "/tables/secrets")
                .await
                .has(200, "needs read")
                .text
                .contains("the codes")
        );
        get(&bob, rest, row).await.has(403, "needs read");
        request(&anonymous, rest, "DELETE /secrets/schema", &[], "").await.has(401, "");
    }

    let alice = by_certificate("alice");
    let moved = get(&alice, site, "/webhdfs/v1/secret?op=OPEN").await;
    assert!(moved.has(307, "").headers["Location"].to_str().unwrap().starts_with("https://"));
    let opened = request(
        &alice,
        rest,
        "PUT /secrets/scanner",
        &[("Content-Type", "application/json")],
        "{}",
    )
    .await;
    let scanner = opened.has(201, "").headers["Location"]
        .to_str()
        .unwrap()
        .strip_prefix(&format!("https://{rest}"))
        .unwrap();
    get(&by_certificate("bob"), rest, scanner).await.has(404, "");
    get(&alice, rest, scanner).await.has(200, "the codes");

    let pair = format!("anyone:{}", anonymous.token().unwrap());
    let basic = format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(pair));
    request(&anonymous, site, "GET /", &[("Authorization", &basic)], "").await.has(200, "admin");
    get(&Dialer::default(), site, "/healthz").await.has(200, "alive");
    get(&Dialer::default(), site, "/readyz").await.has(200, "ready");
}

#[tokio::test]
async fn a_protocol_that_takes_a_name_on_trust_answers_only_the_named_networks() {
    let settings =
        ["hadoop", "hbase", "thrift"].map(|name| format!("security.{name}_networks=127.1.2.0/24"));
    let (cluster, _) = start(&settings.each_ref().map(String::as_str)).await;
    let granted = locate(&cluster.client().await, "/secret", false).await;
    let read = |block: &LocatedBlock, cluster| {
        let (caller, mut request) =
            (ClientOperationHeaderProto::new(cluster, block, "test"), Vec::new());
        Op::Read.put(
            &OpReadBlockProto { caller, offset: 0, length: 9, send_checksums: None },
            &mut request,
        );
        request
    };
    let id = cluster.client().await.cluster();
    let answer = async |from: &str, port: u16, request: &[u8]| {
        let (socket, mut reply) = (TcpSocket::new_v4().unwrap(), Vec::new());
        socket.bind(format!("{from}:0").parse().unwrap()).unwrap();
        let mut socket =
            socket.connect(format!("{}:{port}", cluster.hosts()).parse().unwrap()).await.unwrap();
        let _ = (
            socket.write_all(request).await,
            socket.shutdown().await,
            socket.read_to_end(&mut reply).await,
        );
        String::from_utf8_lossy(&reply).into_owned()
    };
    let thrift = b"\x80\x01\0\x01\0\0\0\x03get\0\0\0\x01\x0b\0\x01\0\0\0\x07secrets\x0b\0\x02\0\0\0\x01r\x0b\0\x03\0\0\0\x03f:q\0";
    let hbase = b"HBas\0\x50\0\0\0\0";
    let calls: [(&[u8], &str); 6] = [
        (b"hrpc\x08\0\0", "version"),
        (b"hrpc\x08\0\0", "version"),
        (hbase, "does not serve"),
        (hbase, "does not serve"),
        (b"ruok", "imok"),
        (thrift, r#""thrift" needs read"#),
    ];
    for (port, (request, words)) in TRUSTING_PORTS.into_iter().zip(calls) {
        let inside = answer("127.1.2.3", port, request).await;
        assert!(inside.contains(words), "{port}: {inside}");
        match answer("127.1.3.3", port, request).await {
            outside if HBASE_PORTS.contains(&port) => assert!(outside.contains("needs TLS")),
            outside => assert_eq!(outside, "", "{port}"),
        }
    }
    let status = cluster.ok("status --healthy --wait 60").await;
    assert!(
        status.contains("Unauthenticated callers may use Thrift from 127.1.2.0/24."),
        "{status}"
    );
    let bare = LocatedBlock { token: Default::default(), ..granted.clone() };
    assert!(answer("127.1.2.3", 9866, &read(&granted, id)).await.contains("the plans"));
    assert!(answer("127.1.2.3", 9866, &read(&bare, id)).await.contains("only with a token"));
    assert!(answer("127.1.3.3", 9866, &read(&granted, id)).await.contains("only over TLS"));
}
