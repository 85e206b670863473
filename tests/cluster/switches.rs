//! The cluster's switches, and the truncation of one region.

use basalt_client::{Durability, ErrorKind, TableOptions};
use basalt_harness::{Cluster, eventually};
use basalt_proto::master::TruncateRegion;
use serde_json::json;

use crate::tables::{files_in, load, verify};

const STORE: &str = "/.basalt/store";

#[tokio::test]
async fn switches_stop_splits_and_merges_and_outlive_a_restart() {
    let mut cluster = Cluster::start_with(1, &["regionserver.split_size=1MiB"]).await;
    cluster.ok("table create t f --split-at zz").await;
    cluster.ok("admin switch splits off").await;
    cluster.ok("admin switch merges off").await;
    cluster.nodes[0].restart().await;
    cluster.ready().await;
    assert_eq!(cluster.json("status").await[0]["switches_off"], json!(["splits", "merges"]));

    let table = cluster.client().await.table("t");
    load(&table, 0..300, 10_000).await;
    table.compact().await.unwrap();
    cluster.fails("table split t", "splits are switched off").await;
    cluster.fails("table split t m", "splits are switched off").await;
    cluster.fails("table merge t zz", "merges are switched off").await;
    assert_eq!(table.regions().await.unwrap().len(), 2);

    cluster.ok("admin switch splits on").await;
    load(&table, 0..1, 10_000).await;
    table.flush().await.unwrap();
    let has_split = async || (table.regions().await.unwrap().len() > 2).then_some(());
    eventually("the large region splits", has_split).await;
    verify(&table, 0..300, 10_000).await;
}

#[tokio::test]
async fn the_cleaner_switch_keeps_the_files_of_a_dropped_table() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    cluster.ok("table create t f").await;
    cluster.ok("put t r f:q=1").await;
    cluster.ok("table flush t").await;
    let files = files_in(&client, STORE).await;
    cluster.ok("admin switch cleaner off").await;
    cluster.ok("table drop t --skip-undo").await;
    for _ in 0..20 {
        assert!(cluster.ok("status").await.contains("cleaner"));
        assert_eq!(files_in(&client, STORE).await, files);
    }
    cluster.ok("admin switch cleaner on").await;
    let is_deleted = async || (files_in(&client, STORE).await != files).then_some(());
    eventually("the file is deleted", is_deleted).await;
}

#[tokio::test]
async fn a_truncated_region_stays_empty_through_a_failure_and_can_be_undone() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client().await;
    client.set_balancer(false).await.unwrap();
    let options = TableOptions::new().split_at(["m"]);
    let table = client.create_table_with("t", ["f"], options).await.unwrap();
    table.move_region("a", &cluster.nodes[2].host).await.unwrap();
    table.move_region("z", &cluster.nodes[1].host).await.unwrap();
    table.put("a", "f", "q", "flushed").await.unwrap();
    table.flush().await.unwrap();
    table.put("b", "f", "q", "logged").await.unwrap();
    table.clone().with_durability(Durability::Skip).put("z", "f", "q", "kept").await.unwrap();
    let before = cluster.ok("scan t").await;
    let region = table.locations().await.unwrap().regions[0].region;

    // The region's WAL has yet to be replayed, and must not bring its rows back.
    cluster.nodes[2].kill();
    client.change(TruncateRegion { table: "t".into(), region }).await.unwrap();
    table.put("c", "f", "q", "new").await.unwrap();
    cluster.kill_all();
    cluster.start_all().await;
    assert_eq!(cluster.ok("scan t").await, "c\tf:q\tnew\nz\tf:q\tkept\n");

    let undo = cluster.json("snapshot list").await.remove(0);
    cluster.ok(&format!("snapshot restore {}", undo["snapshot"].as_str().unwrap())).await;
    assert_eq!(cluster.ok("scan t").await, before);
    let stale = client.change(TruncateRegion { table: "t".into(), region }).await.unwrap_err();
    assert_eq!(stale.kind(), ErrorKind::NotFound);
}
