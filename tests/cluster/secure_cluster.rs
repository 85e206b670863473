//! A secure cluster at work, and the commands that set one up.

use std::os::unix::fs::PermissionsExt;

use basalt_client::{Client, CreateOptions, Credentials, ErrorKind};
use basalt_harness::{Authority, Cluster, eventually};
use basalt_proto::datanode::GetVisibleLength;
use basalt_proto::namenode::{Abandon, AddBlock, Complete, Create, LocateBlocks};
use basalt_rpc::security::{Dialer, Socket};

use crate::attributes::pattern;

#[tokio::test]
async fn pipelines_recovery_and_repair_work_over_tls() {
    let settings =
        ["namenode.dead_after=2s", "namenode.repair_after=2s", "security.block_token_lifetime=5s"];
    let mut cluster = Cluster::plan(3, &settings).secured();
    cluster.start_all().await;
    let token = Credentials::from_token(&cluster.authority().run("--token admin")).unwrap();
    let client = Client::builder().credentials(token).connect(&cluster.hosts()).await.unwrap();
    let (files, bytes) = (client.files(), bytes::Bytes::from(pattern(20 << 20)));
    files.write("/early", bytes.clone()).await.unwrap();
    let early = files.open("/early").await.unwrap();
    let table = client.create_table("t", ["f"]).await.unwrap();
    table.put("r", "f", "q", "kept").await.unwrap();

    let mut writer =
        files.create_with("/late", CreateOptions::new().block_size(8 << 20)).await.unwrap();
    writer.write_bytes(bytes.slice(..9 << 20)).await.unwrap();
    writer.sync().await.unwrap();
    assert_eq!(files.open("/late").await.unwrap().len(), 9 << 20);
    cluster.add_worker().await;
    let holder =
        files.block_locations("/late", 0..u64::MAX).await.unwrap()[1].holders[1].host.clone();
    cluster.nodes.iter_mut().find(|node| node.host == holder).unwrap().kill();
    writer.write_bytes(bytes.slice(9 << 20..19 << 20)).await.unwrap();
    writer.sync().await.unwrap();
    files.recover_lease("/late").await.unwrap();
    let mut appender = files.append("/late").await.unwrap();
    appender.write_bytes(bytes.slice(19 << 20..)).await.unwrap();
    appender.close().await.unwrap();
    assert!(files.read("/late").await.unwrap() == bytes);

    eventually("the blocks are copied again", async || {
        let blocks = files.block_locations("/early", 0..u64::MAX).await.ok()?;
        let live = blocks[0].holders[..blocks[0].sound].iter().filter(|it| it.host != holder);
        (live.count() == 3).then_some(())
    })
    .await;
    assert_eq!(table.get("r").await.unwrap().unwrap().value("f", "q").unwrap(), b"kept");
    assert_eq!(
        cluster.ok("fs checksum --crc /early").await.replace("early", "late"),
        cluster.ok("fs checksum --crc /late").await
    );

    // A reader whose token has run out asks for another.
    let locate = LocateBlocks { path: "/early".into(), ..Default::default() };
    let block = client.ask(locate).await.unwrap().blocks.remove(0);
    let ask = GetVisibleLength { block: block.block, token: block.token };
    let is_expired = async || client.ask_data_node(&block.nodes[0], ask.clone()).await.err();
    assert!(eventually("a token expires", is_expired).await.to_string().contains("expired"));
    assert!(early.read_at(0, 20 << 20).await.unwrap() == bytes);
}

#[tokio::test]
async fn a_node_without_the_clusters_certificate_is_told_why_it_cannot_join() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    let (theirs, admin) =
        (Authority::at(&cluster.scratch().join("theirs")), cluster.authority().user("admin"));
    let worker = cluster.plan_node();
    for (cert, words) in [
        (Some(theirs.node(&worker.host)), "another cluster's authority"),
        (None, "needs a certificate"),
    ] {
        worker.cert = cert;
        worker.start();
        worker.says(words).await;
        worker.kill();
    }
    worker.cert = Some(admin);
    assert!(worker.refusal().await.contains("not a node's"));
    assert_eq!(cluster.client().await.status().await.unwrap().data_nodes.len(), 1);
}

#[tokio::test]
async fn a_node_advertises_one_address_and_binds_another() {
    let mut cluster = Cluster::plan(1, &[]);
    let bound = format!("{}0", cluster.nodes[0].host);
    let node = &mut cluster.nodes[0];
    node.args.push(format!("--bind={bound}"));
    node.start();
    // As a gateway that translates addresses does.
    for port in [7420, 9866] {
        let (front, back) =
            (tokio::net::TcpListener::bind((&*node.host, port)).await.unwrap(), bound.clone());
        tokio::spawn(async move {
            while let Ok((mut outside, _)) = front.accept().await {
                let Ok(mut inside) = tokio::net::TcpStream::connect((&*back, port)).await else {
                    continue;
                };
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut outside, &mut inside).await
                });
            }
        });
    }
    node.serving().await;
    let files = cluster.client().await.files();
    files.write("/f", "through").await.unwrap();
    let holder = files.block_locations("/f", 0..1).await.unwrap().remove(0).holders.remove(0);
    assert_eq!(holder.address.to_string(), format!("{}:9866", cluster.hosts()));
    assert_eq!(files.read("/f").await.unwrap(), "through");
}

#[tokio::test]
async fn certs_keeps_secrets_private_and_replaces_nothing_unasked() {
    let cluster = Cluster::plan(0, &[]);
    cluster.fails("certs --users alice", "has no authority").await;
    cluster.fails("certs --nodes a:7420", "has a port").await;
    assert!(!cluster.scratch().join("basalt-certs").exists());
    assert!(
        cluster.ok("certs --nodes a,10.0.0.2,::1 --users alice").await.contains("a new authority")
    );
    let file = |name: &str| cluster.scratch().join("basalt-certs").join(name);
    for name in ["authority.key", "nodes/a.pem", "users/admin.pem", "users/alice.pem"] {
        assert_eq!(file(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    cluster.fails("certs --users bob,alice", "--renew").await;
    assert!(!file("users/bob.pem").exists());
    for name in ["../bob", "@staff", "basalt:system"] {
        cluster.fails(&format!("certs --users {name}"), "name").await;
    }
    cluster.fails("certs --token bob --valid 999y", "--valid").await;
    cluster.ok("certs --users alice --renew").await;
    assert_eq!(
        std::fs::read_to_string(file("issued.txt")).unwrap().matches("user alice").count(),
        2
    );

    // As an editor on Windows, or a mail, leaves it.
    let saved = format!(
        "\u{feff}For Alice\n\n{}\n",
        std::fs::read_to_string(file("users/alice.pem")).unwrap()
    );
    assert_eq!(
        Credentials::from_pem(saved.replace('\n', "\r\n").as_bytes()).unwrap().user(),
        "alice"
    );
    cluster
        .fails("status --cert basalt-certs/authority.pem", "not a node's or a user's file")
        .await;
}

#[tokio::test]
async fn ids_holders_and_the_trash_lead_nobody_past_a_closed_directory() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    for line in [
        "fs mkdir -p -m 777 /shared /user/bob",
        "fs mkdir -p -m 777 /user/bob/.Trash",
        "fs mkdir -m 700 /shared/closed",
        "fs chown alice /shared/closed",
    ] {
        cluster.ok(line).await;
    }
    let (alice, bob) = (cluster.client_as("alice").await, cluster.client_as("bob").await);
    alice.files().mkdir("/shared/closed/hidden").await.unwrap();
    alice.files().write("/shared/closed/hidden/file", "").await.unwrap();
    for path in ["/shared/closed/hidden", "/shared/closed/hidden/file"] {
        let file = alice.files().stat(path).await.unwrap().id();
        let refusals = [
            bob.ask(LocateBlocks { file, metadata_only: true, ..Default::default() }).await.err(),
            bob.ask(LocateBlocks {
                path: format!("/.reserved/.inodes/{file}/x"),
                ..Default::default()
            })
            .await
            .err(),
            bob.change(Complete { file, holder: "x".into(), last: None }).await.err(),
        ];
        assert!(
            refusals
                .iter()
                .all(|it| it.as_ref().is_some_and(|it| !it.to_string().contains("hidden"))),
            "{refusals:?}"
        );
    }
    let trashed = bob.files().rename("/shared/closed", "/user/bob/.Trash/200101000000").await;
    assert_eq!(trashed.unwrap_err().kind(), ErrorKind::PermissionDenied);

    let holder = || "guessed".to_owned();
    let file = alice
        .change(Create { path: "/shared/open".into(), holder: holder(), ..Default::default() })
        .await
        .unwrap()
        .id;
    let add = AddBlock { file, holder: holder(), ..Default::default() };
    assert_eq!(bob.change(add.clone()).await.unwrap_err().kind(), ErrorKind::Fenced);
    bob.change(Abandon { file, holder: holder() }).await.unwrap();
    alice.change(add).await.unwrap();
}

#[tokio::test]
async fn a_handshake_takes_the_cheap_key_exchange() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    let dialer = Dialer::new(Some(cluster.authority().credentials("admin")));
    let socket = dialer.connect(&format!("{}:7420", cluster.hosts())).await.unwrap();
    let Socket::Right(socket) = socket else { panic!("the connection is not encrypted") };
    let group = socket.get_ref().1.negotiated_key_exchange_group().unwrap();
    assert_eq!(group.name().as_str(), Some("X25519"));
}
