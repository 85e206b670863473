//! Namespaces, schemas, snapshots and durability.

use std::fmt::Debug;

use basalt_client::{
    Alteration, Client, Compression, Durability, Error, ErrorKind, Family, Mutation, Select, Table,
    TableOptions,
};
use basalt_harness::{Cluster, eventually};

use crate::tables::{files_in, load, show, verify};

const STORE: &str = "/.basalt/store";

#[track_caller]
fn assert_fails<T: Debug>(result: basalt_client::Result<T>, kind: ErrorKind) {
    assert_eq!(result.unwrap_err().kind(), kind);
}

async fn starts(table: &Table) -> Vec<Vec<u8>> {
    table.regions().await.unwrap().iter().map(|region| region.start().to_vec()).collect()
}

async fn until_store_has(client: &Client, files: usize) {
    let has = async || (files_in(client, STORE).await.len() == files).then_some(());
    eventually(&format!("{files} store files are left"), has).await;
}

#[tokio::test]
async fn namespaces_keep_tables_of_one_name_apart() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    assert_fails(client.create_table("app:t", ["f"]).await, ErrorKind::NamespaceNotFound);
    for name in ["app", "apps"] {
        client.create_namespace(name).await.unwrap();
    }
    assert_fails(client.create_namespace("default").await, ErrorKind::AlreadyExists);
    assert_fails(client.create_table("app:t:u", ["f"]).await, ErrorKind::InvalidArgument);
    assert_eq!(client.list_namespaces().await.unwrap(), ["app", "apps", "default"]);
    for name in ["apps:t", "default:t"] {
        client.create_table(name, ["f"]).await.unwrap().put("r", "f", "q", name).await.unwrap();
    }
    assert_eq!(show(&client.table("t"), "r", Select::all()).await, "f:q=default:t");
    let tables = client.list_tables().await.unwrap();
    assert_eq!(tables.iter().map(|schema| schema.name()).collect::<Vec<_>>(), ["apps:t", "t"]);

    client.drop_namespace("app").await.unwrap();
    assert_fails(client.drop_namespace("apps").await, ErrorKind::NamespaceNotEmpty);
    client.drop_table("apps:t").await.unwrap();
    client.drop_namespace("apps").await.unwrap();
}

#[tokio::test]
async fn a_disabled_table_keeps_its_rows_and_a_truncated_one_its_schema() {
    let cluster = Cluster::start(1).await;
    let (client, stale) = (cluster.client().await, cluster.client().await.table("t"));
    let options = TableOptions::new().split_at(["m", "c", "m"]);
    let table = client
        .create_table_with("t", [Family::new("f").with_max_versions(2)], options)
        .await
        .unwrap();
    let (schema, regions) = (table.schema().await.unwrap().families(), starts(&table).await);
    assert_eq!(regions, [&b""[..], b"c", b"m"]);
    load(&stale, 0..10, 10).await;

    table.disable().await.unwrap();
    assert_fails(stale.put("r", "f", "q", "v").await, ErrorKind::TableDisabled);
    assert_fails(stale.count().await, ErrorKind::TableDisabled);
    table.snapshot("s").await.unwrap();
    table.enable().await.unwrap();
    verify(&stale, 0..10, 10).await;
    verify(&client.clone_snapshot("s", "u").await.unwrap(), 0..10, 10).await;

    table.truncate_keeping_regions().await.unwrap();
    assert_eq!((stale.count().await, starts(&table).await), (Ok(0), regions));
    load(&stale, 0..10, 10).await;
    table.truncate().await.unwrap();
    assert_eq!((stale.count().await, starts(&table).await.len()), (Ok(0), 1));
    assert_eq!(table.schema().await.unwrap().families(), schema);
}

#[tokio::test]
async fn a_write_that_a_disable_refuses_has_not_taken_effect() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    let count =
        async || table.get("r").await.unwrap().map_or(0, |row| row.counter("f", "n").unwrap());
    // Each increment of a batch is applied apart, so the region can close between two.
    let write = async {
        let mut acknowledged = 0;
        loop {
            let batch = (0..5000).map(|_| Mutation::new("r").increment("f", "n", 1));
            match table.batch(batch).await {
                Ok(applied) => acknowledged += applied.len(),
                Err(failed) => return (acknowledged, failed),
            }
        }
    };
    let disable = async {
        eventually("writes are under way", async || (count().await > 0).then_some(())).await;
        table.disable().await.unwrap();
    };
    let ((acknowledged, failed), ()) = tokio::join!(write, disable);
    table.enable().await.unwrap();

    let kinds = || failed.results().iter().map(|result| result.as_ref().err().map(Error::kind));
    let least = acknowledged + kinds().filter(Option::is_none).count();
    let most = least + kinds().filter(|kind| *kind == Some(ErrorKind::TimedOut)).count();
    let count = count().await as usize;
    assert!((least..=most).contains(&count), "{count} is not in {least}..={most}: {failed}");
}

#[tokio::test]
async fn a_familys_settings_shape_its_files_and_a_dropped_one_frees_them() {
    let cluster = Cluster::start_with(1, &["master.undo=0s"]).await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f", "g"]).await.unwrap();
    table.put("r", "f", "q", vec![0; 100_000]).await.unwrap();
    let stored = async || {
        table.compact().await.unwrap();
        until_store_has(&client, 1).await;
        client.files().stat(&files_in(&client, STORE).await[0]).await.unwrap().len()
    };
    assert!(stored().await < 2000);
    let raw = Family::new("f")
        .with_compression(Compression::None)
        .with_block_size(4096)
        .with_bloom_filter(false);
    assert_eq!(
        table.alter(Alteration::new().change_family(raw.clone())).await.unwrap().family("f"),
        Ok(raw)
    );
    assert!(stored().await > 100_000);

    assert_fails(
        table.alter(Alteration::new().drop_family("f").drop_family("g")).await,
        ErrorKind::InvalidArgument,
    );
    assert_fails(
        table.alter(Alteration::new().change_family("h".into())).await,
        ErrorKind::FamilyNotFound,
    );
    table.put("s", "f", "q", "in memory").await.unwrap();
    table.alter(Alteration::new().drop_family("f").add_family("f")).await.unwrap();
    assert_eq!(table.count().await, Ok(0));
    until_store_has(&client, 0).await;
}

#[tokio::test]
async fn snapshots_copy_nothing_and_their_files_go_with_the_last_user() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client().await.without_undo();
    let table = client.create_table("t", ["f"]).await.unwrap();
    load(&table, 0..100, 100).await;
    table.snapshot("s").await.unwrap();
    assert_fails(table.snapshot("s").await, ErrorKind::AlreadyExists);
    let files = files_in(&client, STORE).await;
    let clone = client.clone_snapshot("s", "u").await.unwrap();
    verify(&clone, 0..100, 100).await;
    assert_eq!(files_in(&client, STORE).await, files);

    load(&clone, 100..150, 100).await;
    load(&table, 0..200, 7).await;
    table.compact().await.unwrap();
    client.restore_snapshot("s").await.unwrap();
    verify(&table, 0..100, 100).await;
    client.drop_table("t").await.unwrap();
    client.restore_snapshot("s").await.unwrap();
    client.drop_snapshot("s").await.unwrap();
    assert_fails(client.restore_snapshot("s").await, ErrorKind::SnapshotNotFound);
    until_store_has(&client, 1).await;
    verify(&table, 0..100, 100).await;
    verify(&clone, 0..150, 100).await;

    for name in ["t", "u"] {
        client.drop_table(name).await.unwrap();
    }
    until_store_has(&client, 0).await;
}

#[tokio::test]
async fn each_durability_survives_what_it_promises() {
    let mut cluster = Cluster::start(1).await;
    let options = TableOptions::new().durability(Durability::Skip);
    let table = cluster.client().await.create_table_with("t", ["f"], options).await.unwrap();
    let write = async |row: &str| {
        table.put(row, "f", "skip", "").await.unwrap();
        for (name, level) in [("async", Durability::Async), ("flush", Durability::Flush)] {
            table.with_durability(level).put(row, "f", name, "").await.unwrap();
        }
        assert_eq!(show(&table, row, Select::all()).await, "f:async= f:flush= f:skip=");
    };
    write("stopped").await;
    cluster.nodes[0].terminate().await;
    cluster.start_all().await;
    write("killed").await;
    cluster.nodes[0].restart().await;
    assert_eq!(show(&table, "stopped", Select::all()).await, "f:async= f:flush= f:skip=");
    // The log keeps its order, so the later write has taken the earlier along.
    assert_eq!(show(&table, "killed", Select::all()).await, "f:async= f:flush=");
}
