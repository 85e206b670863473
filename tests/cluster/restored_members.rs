//! Nodes that are started on an older copy of their data directory.

use std::ops::Range;

use basalt_harness::{Cluster, eventually};
use futures::TryStreamExt;
use rustix::process::Signal;

use crate::quorum::{assert_says, leader};

pub async fn write_files(cluster: &Cluster, numbers: Range<u32>) {
    let files = cluster.client().await.files();
    for number in numbers {
        files.write(&format!("/{number:03}"), format!("file {number:03}")).await.unwrap();
    }
}

pub async fn assert_files_are(cluster: &Cluster, numbers: Range<u32>) {
    let files = cluster.client().await.files();
    let listed: Vec<_> = files.list("/").try_collect().await.unwrap();
    let names = Vec::from_iter(listed.iter().map(|file| file.name().parse::<u32>().unwrap()));
    assert_eq!(names, Vec::from_iter(numbers.clone()));
    for number in numbers {
        assert_eq!(
            files.read(&format!("/{number:03}")).await.unwrap(),
            format!("file {number:03}")
        );
    }
}

async fn take_image(cluster: &mut Cluster, position: usize) {
    cluster.nodes[position].terminate().await;
    cluster.nodes[position].take_image();
    cluster.start_all().await;
    cluster.ok("status --healthy --wait 80").await;
}

/// The first node alone keeps files 0 to 9, and the other founders go on to write files 10 to 24, and
/// to delete the only one that they knew.
async fn split_history(cluster: &mut Cluster, stop: Signal) {
    write_files(cluster, 0..1).await;
    take_image(cluster, 1).await;
    cluster.nodes[2].terminate().await;
    write_files(cluster, 1..10).await;
    cluster.nodes[1].terminate().await;
    cluster.nodes[0].signal(stop);
    cluster.nodes[0].exit().await;
    cluster.nodes[1].put_back("");
    cluster.nodes[1..3].iter_mut().for_each(|node| node.start());
    cluster.ready().await;
    write_files(cluster, 10..25).await;
    cluster.client().await.files().remove("/000").await.unwrap();
}

async fn a_member_with_changes_that_the_others_lost_stops(stop: Signal) {
    let mut cluster = Cluster::start(3).await;
    split_history(&mut cluster, stop).await;
    // The second time, it knows before it meets the others.
    for _ in 0..2 {
        cluster.nodes[0].start();
        let ended = cluster.nodes[0].exit().await;
        assert_eq!(ended.status.code(), Some(1));
        assert_says(ended.stderr.lines().last().unwrap(), "that the other members have lost");
    }
    assert_files_are(&cluster, 10..25).await;
    cluster.ok("fs fsck --verify /").await;

    // What it has kept is enough to go on from.
    cluster.kill_all();
    let dir = cluster.nodes[0].dir.display();
    cluster.ok(&format!("admin quorum recover --dir {dir} --accept-data-loss")).await;
    cluster.nodes[0].start();
    eventually("the survivor leads", async || {
        let client = basalt_client::Client::connect(&cluster.nodes[0].host).await.ok()?;
        client.files().stat("/").await.ok()
    })
    .await;
    assert_files_are(&cluster, 0..10).await;
}

#[tokio::test]
async fn a_stopped_member_with_changes_that_the_others_lost_keeps_them_and_says_so() {
    a_member_with_changes_that_the_others_lost_stops(Signal::TERM).await;
}

#[tokio::test]
async fn a_killed_member_with_changes_that_the_others_lost_keeps_them_and_says_so() {
    a_member_with_changes_that_the_others_lost_stops(Signal::KILL).await;
}

#[tokio::test]
async fn a_workers_replicas_of_lost_files_are_an_alarm_and_are_not_taken_for_new_ones() {
    let mut cluster = Cluster::start(3).await;
    cluster.plan_node().args.push("--roles=datanode".into());
    cluster.start_all().await;
    split_history(&mut cluster, Signal::TERM).await;
    cluster.nodes[0].wipe();
    cluster.start_all().await;
    cluster.fails("status --healthy", "The namespace has lost changes").await;
    assert_files_are(&cluster, 10..25).await;

    cluster.ok("admin quorum accept-loss").await;
    cluster.ok("status --healthy --wait 80").await;
    cluster.fails("admin quorum accept-loss", "no live node holds").await;
}

#[tokio::test]
async fn a_follower_on_an_older_copy_catches_up_before_the_cluster_is_healthy() {
    let mut cluster = Cluster::start(3).await;
    let restored = (leader(&cluster).await + 1) % 3;
    take_image(&mut cluster, restored).await;
    write_files(&cluster, 0..10).await;
    cluster.nodes[restored].put_back("");
    cluster.start_all().await;
    for (step, position) in (0..).zip([restored + 1, restored + 2]) {
        cluster.ok("status --healthy --wait 80").await;
        cluster.nodes[position % 3].terminate().await;
        write_files(&cluster, 10 + step..11 + step).await;
        cluster.start_all().await;
    }
    assert_files_are(&cluster, 0..12).await;
    cluster.ok("admin quorum check").await;
}

async fn lone_node_with_a_disk() -> Cluster {
    let mut cluster = Cluster::plan(1, &[]);
    let disks = [cluster.scratch().join("disk")];
    cluster.nodes[0].args.push(format!("--set=datanode.disks={disks:?}"));
    cluster.start_all().await;
    write_files(&cluster, 0..3).await;
    take_image(&mut cluster, 0).await;
    cluster
}

#[tokio::test]
async fn a_lone_node_that_is_older_than_its_disks_refuses_to_start_and_reuses_no_id() {
    let mut cluster = lone_node_with_a_disk().await;
    write_files(&cluster, 3..6).await;
    let block_of = async |cluster: &Cluster, path| {
        cluster.client().await.files().block_locations(path, 0..1).await.unwrap()[0].id
    };
    let lost = block_of(&cluster, "/005").await;
    cluster.nodes[0].terminate().await;
    cluster.nodes[0].put_back("");
    assert_says(&cluster.nodes[0].refusal().await, "is older than the node's other files");

    // The replicas give it away too, as they must for the disks of another node.
    for quorum in ["namenode", "master"] {
        std::fs::remove_file(cluster.scratch().join(format!("disk/{quorum}.synced"))).unwrap();
    }
    for _ in 0..2 {
        cluster.nodes[0].start();
        let ended = cluster.nodes[0].exit().await;
        assert_says(ended.stderr.lines().last().unwrap(), "is older than the disks of");
        assert!(ended.stdout.is_empty());
    }

    let dir = cluster.nodes[0].dir.display();
    cluster.ok(&format!("admin quorum recover --dir {dir} --accept-data-loss")).await;
    cluster.start_all().await;
    write_files(&cluster, 3..4).await;
    assert!(block_of(&cluster, "/003").await > lost);
    assert_files_are(&cluster, 0..4).await;
}

#[tokio::test]
async fn a_lone_node_with_an_older_catalog_than_its_namespace_refuses_to_start() {
    let mut cluster = lone_node_with_a_disk().await;
    cluster.ok("table create t f").await;
    cluster.nodes[0].terminate().await;
    cluster.nodes[0].put_back("master");
    assert_says(&cluster.nodes[0].refusal().await, "master is older than the node's other files");
}
