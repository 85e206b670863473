//! Replicas that are lost, damaged, surplus or in the wrong place.

use std::collections::BTreeSet;
use std::fs;

use basalt_client::{BlockLocation, CreateOptions, FileSystem};
use basalt_harness::{Cluster, Node, StoredReplica, eventually};
use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const BLOCK: usize = 64 << 10;
const QUICK: [&str; 3] =
    ["namenode.block_size=64KiB", "namenode.dead_after=3s", "namenode.repair_after=4s"];

/// Three founders, or one, and workers.
async fn start(size: usize, settings: &[&str]) -> (Cluster, FileSystem) {
    let mut cluster = Cluster::plan(if size < 3 { 1 } else { 3 }, settings);
    while cluster.nodes.len() < size {
        cluster.plan_node();
    }
    cluster.start_all().await;
    let files = cluster.client().await.files();
    (cluster, files)
}

fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(length as u64).fill(&mut bytes[..]);
    bytes.into()
}

async fn blocks(files: &FileSystem, path: &str) -> Vec<BlockLocation> {
    files.block_locations(path, 0..u64::MAX).await.unwrap()
}

fn replica(node: &Node, block: &BlockLocation) -> Option<StoredReplica> {
    node.replica(block.id, block.generation, block.length)
}

fn damage(node: &Node, block: &BlockLocation, offset: u64) {
    replica(node, block).unwrap().damage(offset);
}

/// A file whose only replica is damaged.
pub async fn write_rotten(cluster: &Cluster, path: &str) {
    let files = cluster.client().await.files();
    files.write(path, "about to rot").await.unwrap();
    damage(&cluster.nodes[0], &blocks(&files, path).await[0], 0);
}

/// Until each block has just `count` replicas on the disks of `nodes`, and the name node knows it.
async fn until_replicated(files: &FileSystem, path: &str, nodes: &[Node], count: usize) {
    let is_right = |block: &BlockLocation| {
        let on_disk = nodes.iter().filter(|node| replica(node, block).is_some()).count();
        on_disk == count && block.sound >= count && block.damaged == 0
    };
    let all_right = async || blocks(files, path).await.iter().all(is_right).then_some(());
    eventually(&format!("{path} has {count} replicas"), all_right).await;
}

async fn fsck(cluster: &Cluster, args: &[&str]) -> String {
    cluster.cli([&["fs", "fsck"], args].concat()).await.text()
}

#[tokio::test]
async fn a_lost_node_is_made_up_for_and_its_return_is_trimmed() {
    let (mut cluster, files) = start(5, &QUICK).await;
    let contents = noise(30 * BLOCK + 1);
    files.write("/f", contents.clone()).await.unwrap();
    cluster.nodes[0].kill();
    until_replicated(&files, "/f", &cluster.nodes[1..], 3).await;
    assert!(fsck(&cluster, &["--verify", "/f"]).await.contains("31 finished blocks: 0 short"));

    cluster.start_all().await;
    until_replicated(&files, "/f", &cluster.nodes, 3).await;
    for replication in [1, 5] {
        files.set_replication("/f", replication).await.unwrap();
        until_replicated(&files, "/f", &cluster.nodes, replication as usize).await;
        assert!(files.read("/f").await.unwrap() == contents);
    }
}

#[tokio::test]
async fn two_damaged_replicas_of_three_are_read_around_and_repaired() {
    let (cluster, files) = start(3, &QUICK[..1]).await;
    let contents = noise(BLOCK);
    files.write("/f", contents.clone()).await.unwrap();
    let block = &blocks(&files, "/f").await[0];
    // The reader's first two choices.
    let is_first = |node: &&Node| block.holders[..2].iter().any(|holder| holder.host == node.host);
    cluster.nodes.iter().filter(is_first).for_each(|node| damage(node, block, 1000));

    assert!(files.read("/f").await.unwrap() == contents);
    let is_whole = |node| {
        let stored = replica(node, block).and_then(|it| it.read(BLOCK));
        stored.is_some_and(|stored| stored == contents)
    };
    eventually("both are repaired", async || cluster.nodes.iter().all(is_whole).then_some(()))
        .await;
    until_replicated(&files, "/f", &cluster.nodes, 3).await;
}

#[tokio::test]
async fn replicas_damaged_in_different_places_make_a_whole_one_and_in_the_same_are_reported() {
    let (cluster, files) = start(3, &QUICK[..1]).await;
    for (path, step) in [("/apart", 10_000), ("/alike", 0)] {
        files.write(path, noise(BLOCK)).await.unwrap();
        let block = &blocks(&files, path).await[0];
        (0..).zip(&cluster.nodes).for_each(|(place, node)| damage(node, block, place * step));
        files.verify_block(block).await.unwrap();
    }
    until_replicated(&files, "/apart", &cluster.nodes, 3).await;
    assert!(fsck(&cluster, &["--verify", "/apart"]).await.contains("0 short"));

    let report = cluster.cli(["fs", "fsck"]).await;
    let listed = String::from_utf8(report.stdout.clone()).unwrap();
    assert!(
        listed.starts_with("/alike: block") && listed.contains("0 of 3 replicas sound, 3 damaged"),
        "{listed}"
    );
    assert!(!report.status.success() && report.stderr.contains("sound replica of 1 block"));
}

#[tokio::test]
async fn a_close_outlives_a_pipeline_node_and_replication_is_restored() {
    let (mut cluster, files) = start(3, &QUICK[..1]).await;
    let mut writer = files.create("/f").await.unwrap();
    writer.write_bytes(noise(1000)).await.unwrap();
    writer.flush().await.unwrap();
    cluster.nodes[1].kill();
    writer.close().await.unwrap();
    cluster.start_all().await;
    until_replicated(&files, "/f", &cluster.nodes, 3).await;
    assert!(files.read("/f").await.unwrap() == noise(1000));
}

#[tokio::test]
async fn a_growing_cluster_copies_its_blocks_out_and_evens_them() {
    let (mut cluster, files) = start(1, &[QUICK[0], "namenode.balance_slack=64KiB"]).await;
    files.write("/three", noise(2 * BLOCK)).await.unwrap();
    let mut writer = files.create_with("/one", CreateOptions::new().replication(1)).await.unwrap();
    writer.write_bytes(noise(30 * BLOCK)).await.unwrap();
    writer.close().await.unwrap();
    for _ in 0..2 {
        cluster.add_worker().await;
    }
    until_replicated(&files, "/three", &cluster.nodes, 3).await;
    let is_even = async || {
        let blocks = blocks(&files, "/one").await;
        let held = |node| blocks.iter().filter(|block| replica(node, block).is_some()).count();
        cluster.nodes.iter().all(|node| (8..=12).contains(&held(node))).then_some(())
    };
    eventually("the nodes are even", is_even).await;
    until_replicated(&files, "/one", &cluster.nodes, 1).await;
    assert!(files.read("/one").await.unwrap() == noise(30 * BLOCK));
}

#[tokio::test]
async fn a_drained_node_loses_nothing_while_files_are_open_on_it() {
    let (mut cluster, files) = start(5, &QUICK[..1]).await;
    let drained = cluster.nodes[4].host.clone();
    let mut lonely =
        files.create_with("/lonely", CreateOptions::new().replication(1)).await.unwrap();
    lonely.write_bytes(noise(40 * BLOCK)).await.unwrap();
    lonely.close().await.unwrap();
    let mut writers = Vec::new();
    while writers.len() < 3 {
        let path = format!("/open-{}", writers.len());
        let mut writer =
            files.create_with(&path, CreateOptions::new().overwrite(true)).await.unwrap();
        writer.write_bytes(noise(BLOCK + 700)).await.unwrap();
        writer.sync().await.unwrap();
        if blocks(&files, &path).await[1].holders.iter().any(|holder| holder.host == drained) {
            writers.push((path, writer));
        }
    }

    assert!(cluster.cli(["admin", "forget", &drained]).await.error().contains("stop it first"));
    assert!(cluster.cli(["admin", "drain", &drained]).await.text().contains("is drained"));
    assert!(cluster.cli(["status"]).await.text().contains(", drained"));
    cluster.nodes.pop().unwrap().kill();
    assert!(fsck(&cluster, &[]).await.contains("0 short of replicas, 0 with no sound one"));
    for (path, mut writer) in writers {
        writer.write_bytes(noise(9)).await.unwrap();
        writer.close().await.unwrap();
        assert!(files.read(&path).await.unwrap() == [noise(BLOCK + 700), noise(9)].concat());
        until_replicated(&files, &path, &cluster.nodes, 3).await;
    }
    until_replicated(&files, "/lonely", &cluster.nodes, 1).await;
    assert!(files.read("/lonely").await.unwrap() == noise(40 * BLOCK));

    files.forget_data_node(&drained).await.unwrap();
    cluster.cli(["admin", "drain", "--no-wait", &cluster.nodes[3].host]).await.text();
    let refusal = cluster.cli(["admin", "drain", &cluster.nodes[2].host]).await.error();
    assert!(refusal.contains("only 2 live data nodes would remain"), "{refusal}");
}

#[tokio::test]
async fn odd_appends_race_with_copies_trims_and_tail_reads() {
    let (cluster, files) = start(4, &QUICK[..1]).await;
    let contents = noise(3 * BLOCK);
    files.write("/f", contents.slice(..1)).await.unwrap();
    let append = async {
        let (mut rng, mut at) = (StdRng::seed_from_u64(1), 1);
        while at < contents.len() {
            files.set_replication("/f", rng.random_range(2..=4)).await.unwrap();
            let end = contents.len().min(at + rng.random_range(1..4000));
            let mut writer = files.append("/f").await.unwrap();
            writer.write_bytes(contents.slice(at..end)).await.unwrap();
            writer.close().await.unwrap();
            at = end;
        }
    };
    let tail = async {
        let mut seen = 0;
        while seen < contents.len() {
            let reader = files.open("/f").await.unwrap();
            let (from, length) = (seen.saturating_sub(700), reader.len() as usize);
            assert!(length >= seen);
            assert!(
                reader.read_at(from as u64, BLOCK * 3).await.unwrap() == contents[from..length]
            );
            seen = length;
        }
    };
    tokio::join!(append, tail);
    files.set_replication("/f", 3).await.unwrap();
    until_replicated(&files, "/f", &cluster.nodes, 3).await;
    assert!(fsck(&cluster, &["--verify", "/f"]).await.starts_with("1 file"));
    assert!(cluster.nodes.iter().all(|node| !node.stderr().contains("checksum")));
}

#[tokio::test]
async fn a_name_node_that_restarts_and_leads_misses_nothing_and_copies_nothing() {
    let mut cluster = Cluster::plan(3, &QUICK[..1]);
    cluster.nodes.iter_mut().for_each(|node| node.args.push("--roles=namenode,master".into()));
    (0..4).for_each(|_| _ = cluster.plan_node());
    cluster.start_all().await;
    let client = cluster.client().await;
    let files = client.files();
    files.write("/f", noise(20 * BLOCK)).await.unwrap();
    until_replicated(&files, "/f", &cluster.nodes[3..], 3).await;
    let placed = |cluster: &Cluster, blocks: &[BlockLocation]| -> BTreeSet<_> {
        let copies = cluster.nodes[3..]
            .iter()
            .flat_map(|node| blocks.iter().flat_map(|block| replica(node, block)));
        copies.map(|it| (fs::metadata(&it.path).unwrap().modified().unwrap(), it.path)).collect()
    };
    let before = placed(&cluster, &blocks(&files, "/f").await);

    // With every member restarted, whichever leads has just started.
    cluster.nodes[..3].iter_mut().for_each(Node::kill);
    cluster.nodes[..3].iter_mut().for_each(Node::start);
    assert!(files.read("/f").await.unwrap() == noise(20 * BLOCK));
    let counts =
        eventually("the blocks are counted", async || client.status().await.ok()?.blocks).await;
    assert_eq!((counts.short, counts.damaged, counts.missing), (0, 0, 0));
    assert_eq!(placed(&cluster, &blocks(&files, "/f").await), before);
}

#[tokio::test]
async fn a_cluster_is_not_called_healthy_before_a_wiped_node_has_been_filled_again() {
    let (mut cluster, files) = start(3, &["namenode.block_size=64KiB"]).await;
    files.write("/f", noise(100 * BLOCK)).await.unwrap();
    // One of them leads.
    for node in 0..3 {
        cluster.ok("status --healthy --wait 60").await;
        cluster.nodes[node].kill();
        cluster.nodes[node].wipe();
        cluster.nodes[node].start();
        cluster.ok("status --healthy --wait 60").await;
        let blocks = blocks(&files, "/f").await;
        assert!(blocks.iter().all(|block| replica(&cluster.nodes[node], block).is_some()));
    }
}
