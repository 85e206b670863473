//! Nodes that are stopped for a while, and then go on.

use std::time::Duration;

use basalt_client::Durability;
use basalt_harness::Cluster;
use basalt_proto::master::GetHealth;
use rustix::process::Signal;

/// Longer than the master and the name node wait for a silent node.
const PAUSE: Duration = Duration::from_secs(5);
/// The leading master wakes first, and so has heard from nobody when it looks.
const HEAD_START: Duration = Duration::from_millis(100);

async fn nobody_is_blamed_for_a_pause_of_all(size: usize) {
    let settings = ["namenode.dead_after=4s", "namenode.repair_after=4s"];
    let cluster = Cluster::start_with(size, &settings).await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    let mut writer = client.files().create("/open").await.unwrap();
    cluster.ok("status --healthy --wait 60").await;
    let incarnations = async || {
        let servers = client.ask(GetHealth {}).await.unwrap().servers;
        Vec::from_iter(servers.iter().map(|server| server.incarnation))
    };
    let leader = cluster.position(&client.status().await.unwrap().masters.leader.unwrap()).unwrap();
    let before = incarnations().await;
    table.with_durability(Durability::Skip).put("r", "f", "q", "v").await.unwrap();

    cluster.nodes.iter().for_each(|node| node.signal(Signal::STOP));
    // This call is among the first that the nodes find, before any heartbeat.
    let resume = async {
        tokio::time::sleep(PAUSE).await;
        cluster.nodes[leader].signal(Signal::CONT);
        tokio::time::sleep(HEAD_START).await;
        cluster.nodes.iter().for_each(|node| node.signal(Signal::CONT));
    };
    let (data_nodes, ()) = tokio::join!(async { client.files().data_nodes().await }, resume);
    assert!(data_nodes.unwrap().iter().all(|node| node.alive));

    writer.write_bytes("after".into()).await.unwrap();
    writer.close().await.unwrap();
    table.put("other", "f", "q", "v").await.unwrap();
    cluster.ok("status --healthy --wait 60").await;
    assert!(table.get("r").await.unwrap().is_some(), "the write that skipped the log is lost");
    assert_eq!(incarnations().await, before);
}

#[tokio::test]
async fn a_lone_node_does_not_fence_itself_after_a_pause() {
    nobody_is_blamed_for_a_pause_of_all(1).await;
}

#[tokio::test]
async fn nodes_that_were_paused_together_do_not_fence_each_other() {
    nobody_is_blamed_for_a_pause_of_all(3).await;
}
