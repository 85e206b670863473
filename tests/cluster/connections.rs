//! Idle writers and idle connections, and what is left for everyone else.

use std::time::Duration;

use basalt_client::{Client, FileWriter, Result};
use basalt_harness::{Cluster, Node, eventually, raise_open_files_limit};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const OPEN_FILES: u64 = 1024;
const THRIFT: u16 = 9090;
/// gRPC, block transfer, Hadoop RPC, HTTP, HBase RPC, ZooKeeper and REST.
const OTHER_PORTS: [u16; 7] = [7420, 9866, 8020, 9870, 16020, 2181, 8080];

async fn start_with_few_descriptors(size: usize) -> Cluster {
    raise_open_files_limit();
    let mut cluster = Cluster::plan(size, &["consensus.snapshot_interval=20"]);
    cluster.nodes.iter_mut().for_each(|node| node.open_files = Some(OPEN_FILES));
    cluster.start_all().await;
    cluster
}

/// Every other one is only flushed.
async fn open(client: &Client, number: usize) -> Result<FileWriter> {
    let mut writer = client.files().create(&format!("/open/{number}")).await?;
    writer.write_bytes("first".into()).await?;
    if number.is_multiple_of(2) { writer.sync().await } else { writer.flush().await }?;
    Ok(writer)
}

async fn crowd(node: &Node, port: u16, count: usize) -> Vec<TcpStream> {
    let connect = |_| TcpStream::connect((node.host.as_str(), port));
    stream::iter(0..count).then(connect).try_collect().await.unwrap()
}

/// New processes of the same user at the same address use tables and files. There are changes
/// enough for the quorums to flush their databases.
async fn serves_a_bystander(cluster: &Cluster, name: &str) {
    let client = cluster.client().await.with_timeout(Duration::from_secs(30)).unwrap();
    let table = client.create_table(name, ["f"]).await.unwrap();
    table.put("row", "f", "q", "value").await.unwrap();
    table.flush().await.unwrap();
    assert!(table.get("row").await.unwrap().is_some());
    for number in 0..30 {
        client.files().write(&format!("/{name}-{number}"), "bytes").await.unwrap();
    }
    assert_eq!(cluster.ok(&format!("fs cat /{name}-0")).await, "bytes");
}

async fn idle_writers_hold_no_thread(mut cluster: Cluster) {
    const WRITERS: usize = 120;
    cluster.start_all().await;
    let client = cluster.client().await.with_timeout(Duration::from_secs(30)).unwrap();
    let opened = stream::iter(0..WRITERS).map(|number| open(&client, number));
    let mut writers: Vec<_> = opened.buffered(8).try_collect().await.unwrap();
    for node in &cluster.nodes {
        let are_few = async || (node.threads("transfer") < WRITERS / 6).then_some(());
        eventually("the writers have given their threads back", are_few).await;
    }
    serves_a_bystander(&cluster, "t").await;

    let finished = stream::iter(&mut writers).map(async |writer| {
        writer.write_bytes(" and last".into()).await?;
        writer.shutdown().await.map_err(basalt_client::Error::from)
    });
    finished.buffer_unordered(8).try_collect::<()>().await.unwrap();
    for number in 0..WRITERS {
        let (files, path) = (client.files(), format!("/open/{number}"));
        assert_eq!(files.read(&path).await.unwrap(), "first and last");
    }
    cluster.ok("fs fsck --verify /").await;
}

#[tokio::test]
async fn idle_writers_hold_no_thread_on_one_node() {
    idle_writers_hold_no_thread(Cluster::plan(1, &["datanode.max_connections=64"])).await;
}

#[tokio::test]
async fn idle_writers_hold_no_thread_in_encrypted_pipelines_of_three() {
    idle_writers_hold_no_thread(Cluster::plan(3, &["datanode.max_connections=64"]).secured()).await;
}

#[tokio::test]
async fn writers_that_all_wake_together_do_not_wait_for_one_another() {
    let cluster = Cluster::start_with(3, &["datanode.max_connections=16"]).await;
    let client = cluster.client().await;
    let opened = stream::iter(0..120).then(|number| open(&client, number));
    let mut writers: Vec<_> = opened.try_collect().await.unwrap();
    let gen_stamps = async || {
        let files = client.files();
        let gen_stamp = async |number| {
            files.block_locations(&format!("/open/{number}"), 0..1).await.unwrap()[0].generation
        };
        stream::iter(0..120).then(gen_stamp).collect::<Vec<_>>().await
    };
    let before = gen_stamps().await;
    let synced = writers.iter_mut().map(async |writer| {
        writer.write_bytes("more".into()).await?;
        writer.sync().await
    });
    futures::future::try_join_all(synced).await.unwrap();
    // A pipeline that had timed out would have been set up again under a new stamp.
    assert_eq!(gen_stamps().await, before);
}

#[tokio::test]
async fn a_client_that_opens_files_until_it_is_refused_leaves_room_for_others() {
    let cluster = start_with_few_descriptors(1).await;
    let client = cluster.client().await.with_timeout(Duration::from_secs(5)).unwrap();
    let mut writers = Vec::new();
    let refusal = loop {
        match open(&client, writers.len()).await {
            Ok(writer) => writers.push(writer),
            Err(refusal) => break refusal,
        }
    };
    assert!(refusal.to_string().contains("no more files open for writing"), "{refusal}");
    assert!(writers.len() > 300, "only {} were opened", writers.len());
    let _idle = crowd(&cluster.nodes[0], THRIFT, 300).await;
    serves_a_bystander(&cluster, "t").await;
    let closed = stream::iter(writers).map(FileWriter::close).buffer_unordered(64);
    closed.try_collect::<()>().await.unwrap();
}

#[tokio::test]
async fn idle_thrift_connections_leave_the_node_its_descriptors() {
    let cluster = start_with_few_descriptors(1).await;
    let _idle = crowd(&cluster.nodes[0], THRIFT, 1050).await;
    serves_a_bystander(&cluster, "tabula").await;

    let mut thrift = crowd(&cluster.nodes[0], THRIFT, 1).await.remove(0);
    thrift.write_all(b"\x80\x01\0\x01\0\0\0\x0dgetTableNames\0\0\0\0\0").await.unwrap();
    let mut reply = Vec::new();
    while !reply.ends_with(b"tabula\0") {
        reply.push(thrift.read_u8().await.unwrap());
    }
    assert!(cluster.nodes[0].stderr().contains("the limit on open files is 1024"));
}

#[tokio::test]
async fn a_quorum_forms_again_through_crowded_ports() {
    let mut cluster = start_with_few_descriptors(3).await;
    cluster.nodes[1].kill();
    cluster.nodes[2].kill();
    let mut idle = Vec::new();
    for port in OTHER_PORTS.into_iter().rev() {
        let count = if port == OTHER_PORTS[0] { 1050 } else { 150 };
        idle.push(crowd(&cluster.nodes[0], port, count).await);
    }
    // Raft and every pipeline need the crowded node, over connections that are yet to be made.
    cluster.nodes[1].start();
    serves_a_bystander(&cluster, "t").await;
    assert!(!cluster.nodes[0].stderr().contains("Too many open files"));
}

#[tokio::test]
async fn a_node_refuses_to_start_with_too_few_descriptors() {
    let mut cluster = Cluster::plan(1, &[]);
    cluster.nodes[0].open_files = Some(256);
    let refusal = cluster.nodes[0].refusal().await;
    assert!(refusal.contains("the limit on open files is 256, and a node needs 512"), "{refusal}");
}
