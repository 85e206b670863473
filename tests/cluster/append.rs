//! Files that change hands: appends, truncations and recoveries, and the checksums that follow them.

use std::fs;
use std::time::Duration;

use basalt_client::{ChecksumKind, Client, ErrorKind, FileSystem, FileWriter};
use basalt_harness::{Cluster, Node, StoredReplica, eventually};
use bytes::Bytes;

const BLOCK: usize = 4096;
const PATH: &str = "/file";

/// One founder and some workers, any number of which can die without stopping the name node.
async fn start(workers: usize) -> (Cluster, FileSystem) {
    let mut cluster = Cluster::start_with(1, &["namenode.block_size=4KiB"]).await;
    for _ in 0..workers {
        cluster.add_worker().await;
    }
    let files = cluster.client().await.files();
    (cluster, files)
}

fn pattern(length: usize) -> Bytes {
    (0..length).map(|index| (index % 251) as u8).collect()
}

async fn append(files: &FileSystem, bytes: Bytes) {
    let mut writer = files.append(PATH).await.unwrap();
    writer.write_bytes(bytes).await.unwrap();
    writer.close().await.unwrap();
}

async fn synced(mut writer: FileWriter, bytes: Bytes) -> FileWriter {
    writer.write_bytes(bytes).await.unwrap();
    writer.sync().await.unwrap();
    writer
}

/// The node's replica of a first block that holds the [`pattern`].
fn replica(node: &Node) -> Option<StoredReplica> {
    node.replicas().into_iter().find(|it| it.read(100).is_some_and(|start| start == pattern(100)))
}

fn finalized_copies(cluster: &Cluster, length: u64) -> usize {
    cluster.nodes.iter().filter_map(replica).filter(|it| it.length == Some(length)).count()
}

fn damage(node: &Node, offset: u64) {
    replica(node).unwrap().damage(offset);
}

#[tokio::test]
async fn appends_of_any_size_follow_each_other() {
    for workers in [0, 2] {
        let ((_cluster, files), bytes) = (start(workers).await, pattern(4 * BLOCK));
        files.write(PATH, "").await.unwrap();
        let ends = [0, 1, 2, 512, 700, 700, BLOCK - 1, BLOCK, BLOCK, BLOCK + 9, 4 * BLOCK - 1];
        for (start, end) in [0].into_iter().chain(ends).zip(ends) {
            append(&files, bytes.slice(start..end)).await;
            assert!(files.read(PATH).await.unwrap() == bytes[..end], "{end} bytes");
            assert_eq!(files.stat(PATH).await.unwrap().len(), end as u64);
        }
    }
}

#[tokio::test]
async fn an_append_shuts_out_other_writers_but_no_reader() {
    let ((cluster, files), bytes) = (start(2).await, pattern(2000));
    files.write(PATH, bytes.slice(..700)).await.unwrap();
    let early = files.open(PATH).await.unwrap();
    let mut writer = files.append(PATH).await.unwrap();
    let rival = cluster.client().await.files().append(PATH).await;
    assert_eq!(rival.unwrap_err().kind(), ErrorKind::FileBusy);
    for end in [700, 710, 720, 1030, 2000] {
        writer.write_bytes(bytes.slice(writer.position() as usize..end)).await.unwrap();
        writer.flush().await.unwrap();
        assert_eq!(files.read(PATH).await.unwrap(), bytes[..end]);
        assert_eq!(early.read_at(0, BLOCK).await.unwrap(), bytes[..700]);
    }
    writer.close().await.unwrap();
    assert_eq!(early.read_at(0, BLOCK).await.unwrap(), bytes[..700]);
}

#[tokio::test]
async fn a_holder_that_misses_an_append_loses_its_replica() {
    let ((mut cluster, files), bytes) = (start(2).await, pattern(2000));
    files.write(PATH, bytes.slice(..700)).await.unwrap();
    cluster.nodes[1].kill();
    append(&files, bytes.slice(700..)).await;
    assert_eq!((finalized_copies(&cluster, 700), finalized_copies(&cluster, 2000)), (1, 2));
    cluster.start_all().await;
    eventually("it is deleted", async || (finalized_copies(&cluster, 700) == 0).then_some(()))
        .await;
    assert_eq!(files.read(PATH).await.unwrap(), bytes);
}

#[tokio::test]
async fn the_only_holder_that_answers_is_copied_before_an_append() {
    let ((mut cluster, files), bytes) = (start(1).await, pattern(2000));
    files.write(PATH, bytes.slice(..700)).await.unwrap();
    cluster.add_worker().await;
    cluster.nodes[1].kill();
    append(&files, bytes.slice(700..)).await;
    assert_eq!(finalized_copies(&cluster, 2000), 2);
    damage(&cluster.nodes[0], 200);
    assert_eq!(files.read(PATH).await.unwrap(), bytes);
}

#[tokio::test]
async fn an_append_that_is_cut_short_keeps_what_was_there_and_what_was_synced() {
    let ((mut cluster, files), bytes) = (start(2).await, pattern(2000));
    files.write(PATH, bytes.slice(..700)).await.unwrap();
    let mut idle = files.append(PATH).await.unwrap();
    files.recover_lease(PATH).await.unwrap();
    idle.write_bytes(bytes.slice(700..)).await.unwrap();
    assert_eq!(idle.close().await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(files.read(PATH).await.unwrap(), bytes[..700]);

    let _writer = synced(files.append(PATH).await.unwrap(), bytes.slice(700..900)).await;
    cluster.kill_all();
    cluster.start_all().await;
    files.recover_lease(PATH).await.unwrap();
    append(&files, bytes.slice(900..)).await;
    assert_eq!(files.read(PATH).await.unwrap(), bytes);
}

#[tokio::test]
async fn a_truncated_file_takes_other_bytes() {
    let ((cluster, files), bytes) = (start(2).await, pattern(2 * BLOCK + 9));
    files.write(PATH, bytes.clone()).await.unwrap();
    damage(&cluster.nodes[1], 200);
    files.truncate(PATH, 700).await.unwrap();
    assert_eq!(finalized_copies(&cluster, 700), 3);
    append(&files, "other".into()).await;
    damage(&cluster.nodes[0], 200);
    damage(&cluster.nodes[2], 200);
    assert_eq!(files.read(PATH).await.unwrap(), [&bytes[..700], b"other"].concat());
}

#[tokio::test]
async fn recovery_brings_short_replicas_up_to_the_longest() {
    let ((mut cluster, files), bytes) = (start(2).await, pattern(2000));
    // A writer that outlived the cluster would start the recovery before all nodes were back.
    let (doomed, hosts) = (tokio::runtime::Runtime::new().unwrap(), cluster.hosts());
    let create = async move { Client::connect(&hosts).await?.files().create(PATH).await };
    // The second sync moves the replicas out of their packs.
    let writer = synced(doomed.spawn(create).await.unwrap().unwrap(), bytes.slice(..100)).await;
    let mut writer = synced(writer, bytes.slice(100..700)).await;
    let paths = [0, 1].map(|node| replica(&cluster.nodes[node]).unwrap().path);
    let durable = paths.map(|path| (fs::read(&path).unwrap(), path));
    writer.write_bytes(bytes.slice(700..)).await.unwrap();
    writer.flush().await.unwrap();
    tokio::task::spawn_blocking(|| drop(doomed)).await.unwrap();

    // Two nodes lose the flush, as in a power cut.
    cluster.kill_all();
    durable.iter().for_each(|(contents, path)| fs::write(path, contents).unwrap());
    cluster.start_all().await;
    files.recover_lease(PATH).await.unwrap();
    assert_eq!(finalized_copies(&cluster, 2000), 3);
    cluster.nodes[2].kill();
    assert_eq!(files.read(PATH).await.unwrap(), bytes);
}

/// A file whose last sync is damaged on the founder, while the worker that has it whole is down.
async fn in_doubt(bytes: &Bytes) -> (Cluster, FileSystem) {
    let (mut cluster, files) = start(1).await;
    let writer = synced(files.create(PATH).await.unwrap(), bytes.slice(..700)).await;
    let _writer = synced(writer, bytes.slice(700..)).await;
    cluster.kill_all();
    damage(&cluster.nodes[0], 1500);
    cluster.nodes[0].start();
    // It cannot say that it serves, with one of two data nodes down.
    eventually("the name node answers", async || files.stat(PATH).await.ok()).await;
    let hasty = cluster.client().await.with_timeout(Duration::from_secs(5)).unwrap().files();
    assert_eq!(hasty.recover_lease(PATH).await.unwrap_err().kind(), ErrorKind::TimedOut);
    (cluster, files)
}

#[tokio::test]
async fn a_doubtful_replica_waits_for_a_sound_one() {
    let bytes = pattern(2000);
    let (mut cluster, files) = in_doubt(&bytes).await;
    cluster.start_all().await;
    files.recover_lease(PATH).await.unwrap();
    cluster.nodes[1].kill();
    assert_eq!(files.read(PATH).await.unwrap(), bytes);
}

#[tokio::test]
async fn a_doubtful_replica_does_not_wait_for_a_node_that_was_wiped() {
    let bytes = pattern(2000);
    let (mut cluster, files) = in_doubt(&bytes).await;
    cluster.nodes[1].wipe();
    cluster.start_all().await;
    files.recover_lease(PATH).await.unwrap();
    assert_eq!(files.read(PATH).await.unwrap(), bytes[..700]);
}

#[tokio::test]
async fn a_file_that_was_abandoned_unheard_is_closed_while_its_client_lives() {
    let settings = ["namenode.lease=20s", "namenode.lease_limit=20s"];
    let mut cluster = Cluster::start_with(1, &settings).await;
    let client = cluster.client().await;
    let (files, hasty) = (client.files(), client.with_timeout(Duration::from_secs(3)).unwrap());
    let (kept, lost) = (files.create("/kept").await, hasty.files().create(PATH).await);
    cluster.kill_all();
    lost.unwrap().abandon().await;
    cluster.start_all().await;
    eventually("it is closed", async || (!files.stat(PATH).await.ok()?.is_open()).then_some(()))
        .await;
    kept.unwrap().close().await.unwrap();
}

#[tokio::test]
async fn checksums_are_those_of_hdfs_however_the_file_was_written() {
    let ((mut cluster, files), bytes) = (start(2).await, pattern(10_000));
    let sums = async || {
        let md5 = files.checksum(PATH, ChecksumKind::Md5).await.unwrap();
        let crc = files.checksum(PATH, ChecksumKind::CompositeCrc).await.unwrap();
        [md5.to_string(), crc.to_string()]
    };
    files.write(PATH, "").await.unwrap();
    let empty = "MD5-of-0MD5-of-0CRC32 00000000000000000000000070bc8f4b72a86921468bf8e8441dce51";
    assert_eq!(sums().await, [empty; 2]);

    let one_block = [
        "MD5-of-0MD5-of-512CRC32C 0000020000000000000000005398e0bf4dd7d043de555fd13485c7ab",
        "COMPOSITE-CRC32C 11f66220",
    ];
    append(&files, bytes.slice(..1000)).await;
    assert_eq!(sums().await, one_block);

    let writer = synced(files.append(PATH).await.unwrap(), bytes.slice(1000..)).await;
    let busy = files.checksum(PATH, ChecksumKind::Md5).await.unwrap_err();
    assert_eq!(busy.kind(), ErrorKind::FileBusy);
    writer.close().await.unwrap();
    cluster.nodes[1].kill();
    let three_blocks = [
        "MD5-of-8MD5-of-512CRC32C 0000020000000000000000081cd4237057661a2f7f913156707a7078",
        "COMPOSITE-CRC32C d3716c83",
    ];
    assert_eq!(sums().await, three_blocks);
    files.truncate(PATH, 1000).await.unwrap();
    assert_eq!(sums().await, one_block);
}
