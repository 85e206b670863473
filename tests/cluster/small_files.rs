//! Small files in packs, blocks that are written ahead of their files, and kept connections.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use basalt_client::{Client, CreateOptions, ErrorKind, FileSystem};
use basalt_harness::{Cluster, Node, eventually};
use basalt_proto::namenode::preallocate::Like;
use basalt_proto::namenode::{Create, Preallocate};
use bytes::Bytes;
use futures::{StreamExt, stream};

const MIB: usize = 1 << 20;

fn contents(number: usize, length: usize) -> Bytes {
    format!("{number} ").bytes().cycle().take(length).collect()
}

async fn each(numbers: impl Iterator<Item = usize>, work: impl AsyncFn(usize)) {
    stream::iter(numbers).for_each_concurrent(32, |number| work(number)).await;
}

async fn check(files: &FileSystem, number: usize, length: usize) {
    assert!(files.read(&format!("/{number}")).await.unwrap() == contents(number, length));
}

/// The inodes and the bytes that the node's replicas take.
fn footprint(node: &Node) -> (usize, u64) {
    let entries = walkdir::WalkDir::new(node.dir.join("datanode")).into_iter().flatten();
    let sizes: Vec<_> = entries.flat_map(|it| it.metadata()).map(|it| it.blocks() * 512).collect();
    (sizes.len(), sizes.iter().sum())
}

#[tokio::test]
async fn small_files_share_inodes_outlive_a_crash_and_give_their_space_back() {
    const FILES: usize = 3000;
    let mut cluster = Cluster::start(3).await;
    let files = cluster.client().await.files();
    each(0..FILES, async |it| files.write(&format!("/{it}"), contents(it, 1024)).await.unwrap())
        .await;
    cluster.kill_all();
    cluster.start_all().await;
    for (inodes, bytes) in cluster.nodes.iter().map(footprint) {
        assert!(inodes < 30 && bytes < FILES as u64 * 1024 * 5 / 4, "{inodes}, {bytes}");
    }
    let doomed = (0..FILES).filter(|number| number % 10 != 0);
    each(doomed, async |number| files.remove(&format!("/{number}")).await.unwrap()).await;
    let has_shrunk = |node| footprint(node).1 < FILES as u64 * 1024 / 4;
    eventually("the space is back", async || cluster.nodes.iter().all(has_shrunk).then_some(()))
        .await;
    each((0..FILES).step_by(10), async |number| check(&files, number, 1024).await).await;
    assert!(cluster.ok("fs fsck --verify /").await.contains("300 finished blocks: 0 short"));
}

#[tokio::test]
async fn small_files_go_on_when_a_node_dies_and_are_copied_when_it_is_back() {
    let mut cluster = Cluster::start(3).await;
    let files = cluster.client().await.files();
    let write = async |it| files.write(&format!("/{it}"), contents(it, 700)).await.unwrap();
    for victim in 0..3 {
        each(victim * 100..victim * 100 + 50, &write).await;
        cluster.nodes[victim].kill();
        each(victim * 100 + 50..victim * 100 + 100, &write).await;
        cluster.start_all().await;
    }
    cluster.ok("status --healthy --wait 60").await;
    each(0..300, async |number| check(&files, number, 700).await).await;
}

#[tokio::test]
async fn a_refused_small_file_leaves_nothing_behind() {
    let cluster = Cluster::start_with(1, &["namenode.permissions=true"]).await;
    let files = cluster.client().await.files();
    let status = files.write_with("/f", "first", CreateOptions::new().mode(0o600)).await.unwrap();
    assert_eq!((status.len(), status.mode(), status.is_open()), (5, 0o600, false));
    let refusal = files.write_with("/f", "refused", CreateOptions::new()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::AlreadyExists);
    let is_left = || cluster.nodes[0].replicas().iter().any(|replica| replica.length == Some(7));
    assert!(is_left());
    eventually("its block is deleted", async || (!is_left()).then_some(())).await;
    assert_eq!(files.read("/f").await.unwrap(), "first");

    files.set_mode("/", 0o755).await.unwrap();
    let stranger = cluster.client().await.with_user("stranger").unwrap();
    let file = Create { path: "/g".into(), holder: "it".into(), ..Create::default() };
    let ask = async |client: &Client, count| {
        let (holder, like) = ("it".into(), Some(Like::NewFile(file.clone())));
        client
            .ask(Preallocate { holder, count, like, ..Default::default() })
            .await
            .unwrap_err()
            .kind()
    };
    assert_eq!(ask(&stranger, 1).await, ErrorKind::PermissionDenied);
    assert_eq!(ask(&cluster.client().await, 257).await, ErrorKind::InvalidArgument);
}

/// The local ports of the connections that have been made to the node's block-transfer port.
fn callers(node: &Node) -> BTreeSet<String> {
    let octets = node.host.parse::<std::net::Ipv4Addr>().unwrap().octets();
    let port = format!("{:08X}:{:04X}", u32::from_ne_bytes(octets), 9866);
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let ends =
        sockets.lines().map(|line| line.split_whitespace().skip(1).take(2).collect::<Vec<_>>());
    let ends = ends.filter(|ends| ends.contains(&&*port)).flatten();
    ends.filter(|end| *end != port && !end.ends_with(":0000")).map(str::to_owned).collect()
}

#[tokio::test]
async fn writers_and_data_nodes_keep_their_connections() {
    let mut cluster = Cluster::start(1).await;
    cluster.add_worker().await;
    let files = cluster.client().await.files();
    for number in 0..100 {
        let mut writer = files.create(&format!("/{number}")).await.unwrap();
        writer.write_bytes(contents(number, 900)).await.unwrap();
        writer.close().await.unwrap();
        check(&files, number, 900).await;
    }
    let counts: Vec<_> = cluster.nodes.iter().map(|node| callers(node).len()).collect();
    assert!(counts.iter().all(|count| (1..25).contains(count)), "{counts:?}");
    // The connections that are kept to it are now closed.
    cluster.nodes[1].restart().await;
    for number in 0..8 {
        files.write(&format!("/{number}"), contents(number, 70_000)).await.unwrap();
        check(&files, number, 70_000).await;
    }
}

#[tokio::test]
async fn a_stream_runs_ahead_into_its_next_block_while_nodes_die_and_leave() {
    let mut cluster = Cluster::start_with(1, &["namenode.block_size=1MiB"]).await;
    for _ in 0..4 {
        cluster.add_worker().await;
    }
    let (files, bytes) = (cluster.client().await.files(), contents(1234, 40 * MIB + 5));
    let mut writer = files.create("/f").await.unwrap();
    for (step, start) in (0..bytes.len()).step_by(4 * MIB).enumerate() {
        let end = bytes.len().min(start + 4 * MIB);
        writer.write_bytes(bytes.slice(start..end)).await.unwrap();
        match step {
            2 | 8 => {
                writer.sync().await.unwrap();
                assert!(files.read("/f").await.unwrap() == bytes[..end]);
            }
            3 => {
                drop(cluster.ok(&format!("admin drain --no-wait {}", cluster.nodes[1].host)).await)
            }
            6 => cluster.nodes[2].kill(),
            _ => {}
        }
    }
    writer.close().await.unwrap();
    assert!(files.read("/f").await.unwrap() == bytes);
    let blocks = files.block_locations("/f", 0..u64::MAX).await.unwrap();
    assert!(blocks.len() == 41 && blocks[..40].iter().all(|block| block.length == MIB as u64));
}
