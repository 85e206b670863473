//! The cluster version. `make upgrade` tests a rolling upgrade from the last release's program.

use std::time::Duration;

use basalt_harness::Cluster;
use basalt_proto::rpc::{self, Header};
use basalt_proto::version::NEWEST;
use basalt_proto::{master, namenode};
use basalt_rpc::Connection;
use serde_json::json;

use crate::quorum::assert_says;

#[tokio::test]
async fn a_new_cluster_is_at_the_newest_version_and_takes_no_node_that_cannot_run_it() {
    let cluster = Cluster::start(1).await;
    let address = format!("{}:7420", cluster.nodes[0].host);
    let nodes = json!([{ "address": address, "newest_version": NEWEST }]);
    let status =
        |held| json!({ "version": NEWEST, "held": held, "finished": true, "nodes": nodes });
    assert_eq!(cluster.json("admin upgrade status").await, [status(false)]);
    cluster.ok("admin upgrade hold").await;
    assert_eq!(cluster.json("admin upgrade status").await, [status(true)]);
    for _ in 0..2 {
        assert_says(&cluster.ok("admin upgrade finish").await, &format!("at version {NEWEST}"));
    }
    assert_eq!(cluster.json("admin upgrade status").await, [status(false)]);
    assert_eq!(cluster.json("status").await[0]["cluster_version"], NEWEST);

    let node = Connection::new(&Default::default(), &address);
    let old = Header { newest_version: 0, ..Header::system(0, Duration::from_secs(30)) };
    let as_data_node = rpc::call(&node, old.clone(), namenode::Heartbeat::default()).await.err();
    let as_region_server = rpc::call(&node, old, master::Register::default()).await.err();
    for refusal in [as_data_node, as_region_server] {
        assert_says(&refusal.unwrap().to_string(), "the node's program runs only 1");
    }

    for verb in ["hold", "finish"] {
        let mut command = cluster.command(["admin", "upgrade", verb]);
        let refused = command.env("BASALT_USER", "somebody").output().await.unwrap();
        assert_says(&String::from_utf8_lossy(&refused.stderr), "superuser");
    }
}
