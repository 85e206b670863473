//! With two data nodes, a write is on both disks or is not acknowledged.

use std::time::Duration;

use basalt_client::{Client, CreateOptions, FileSystem};
use basalt_harness::{Cluster, eventually};
use basalt_proto::layout::LOG_DIR;
use futures::TryStreamExt;

async fn hasty(cluster: &Cluster) -> Client {
    cluster.client().await.with_timeout(Duration::from_secs(4)).unwrap()
}

#[tokio::test]
async fn no_write_is_acknowledged_while_one_of_two_data_nodes_is_down() {
    let mut cluster = Cluster::plan(1, &["namenode.dead_after=2s"]);
    cluster.plan_node().args.push("--roles=datanode".into());
    cluster.start_all().await;
    let (client, hasty) = (cluster.client().await, hasty(&cluster).await);
    let table = client.create_table("t", ["f"]).await.unwrap();
    client.files().write("/closed", "x").await.unwrap();
    let mut open = hasty.files().create("/open").await.unwrap();
    open.write_bytes("x".into()).await.unwrap();
    open.sync().await.unwrap();
    until_the_log_is_on_both(&client).await;

    cluster.nodes[1].kill();
    let (files, hasty_table) = (hasty.files(), hasty.table("t"));
    let append = async {
        let mut writer = files.append("/closed").await?;
        writer.write_bytes("y".into()).await?;
        writer.sync().await
    };
    let sync = async {
        open.write_bytes("y".into()).await?;
        open.sync().await
    };
    let (new, append, sync, put) =
        tokio::join!(files.write("/new", "x"), append, sync, hasty_table.put("r", "f", "q", "v"));
    assert_eq!([new.is_ok(), append.is_ok(), sync.is_ok(), put.is_ok()], [false; 4]);
    cluster.fails("status", "1 of 2, and a block needs two").await;
    let single = client.files().create_with("/single", CreateOptions::new().replication(1)).await;
    let mut single = single.unwrap();
    single.write_bytes("x".into()).await.unwrap();
    single.close().await.unwrap();

    cluster.ok(&format!("admin forget {}", cluster.nodes[1].host)).await;
    client.files().write("/alone", "x").await.unwrap();
    table.put("r", "f", "q", "v").await.unwrap();
}

#[tokio::test]
async fn blocks_that_were_begun_on_a_lone_node_move_to_two_when_another_joins() {
    let mut cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    let (files, mut written) = (client.files(), Vec::new());
    let mut open = files.create("/open").await.unwrap();
    let mut sync_more = async || {
        open.write_bytes("more".into()).await.unwrap();
        open.sync().await.unwrap();
        written.extend_from_slice(b"more");
    };
    sync_more().await;
    cluster.plan_node().args.push("--roles=datanode".into());
    cluster.start_all().await;
    eventually("the open block is on both", async || {
        sync_more().await;
        (width(&files, "/open").await == Some(2)).then_some(())
    })
    .await;
    open.close().await.unwrap();
    assert_eq!(files.read("/open").await.unwrap(), written);
    until_the_log_is_on_both(&client).await;
}

async fn until_the_log_is_on_both(client: &Client) {
    let (files, table) = (client.files(), client.create_table("busy", ["f"]).await.unwrap());
    let last_in = async |dir: &str| {
        let entries: Vec<_> = files.list(dir).try_collect().await.ok()?;
        Some(entries.last()?.path().to_owned())
    };
    eventually("the log is on both", async || {
        table.put("r", "f", "q", "v").await.unwrap();
        let log = last_in(&last_in(LOG_DIR).await?).await?;
        (width(&files, &log).await? == 2).then_some(())
    })
    .await;
}

/// How many nodes the file's last block is on.
async fn width(files: &FileSystem, path: &str) -> Option<usize> {
    Some(files.block_locations(path, 0..u64::MAX).await.ok()?.last()?.holders.len())
}
