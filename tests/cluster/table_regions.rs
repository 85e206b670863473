//! Regions that merge, split, move and are drained while their table is in use.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use basalt_client::{Alteration, Family, Mutation, Scan, Select, Table, TableOptions};
use basalt_harness::{Cluster, eventually};
use futures::TryStreamExt;
use futures::future::try_join_all;

use crate::tables::{files_in, load, verify};

const ROWS: u64 = 64;

/// Runs `disturb` while batches increment every row and scans go both ways. No call may fail, every
/// counter must be exact, and each scan must see each row once.
async fn under_load(table: &Table, disturb: impl AsyncFnOnce(&dyn Fn() -> u64)) {
    let keys = || (0..ROWS).map(u64::to_be_bytes);
    let (done, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let round = async || {
        let applied =
            table.batch(keys().map(|key| Mutation::new(key).increment("f", "n", 1))).await.unwrap();
        let expected = rounds.fetch_add(1, Relaxed) as i64 + 1;
        assert!(
            applied.iter().all(|one| one.counters() == [expected]),
            "round {expected}: {applied:?}"
        );
    };
    round().await;
    let write = async {
        while !done.load(Relaxed) {
            round().await;
        }
    };
    let read = async |reversed: bool| {
        while !done.load(Relaxed) {
            let acknowledged = rounds.load(Relaxed) as i64;
            let scan = Scan::all().select(Select::all().family("f"));
            let mut rows: Vec<_> = table
                .scan(if reversed { scan.reversed() } else { scan })
                .try_collect()
                .await
                .unwrap();
            if reversed {
                rows.reverse();
            }
            assert!(rows.iter().map(|row| row.key().to_vec()).eq(keys().map(Vec::from)));
            assert!(rows.iter().all(|row| row.counter("f", "n") >= Some(acknowledged)));
        }
    };
    let disturb = async {
        disturb(&|| rounds.load(Relaxed)).await;
        done.store(true, Relaxed);
    };
    tokio::join!(write, read(false), read(true), disturb);
}

fn edges(every: usize) -> impl Iterator<Item = [u8; 8]> {
    (0..ROWS).step_by(every).skip(1).map(u64::to_be_bytes)
}

async fn servers(cluster: &Cluster, table: &Table) -> Option<Vec<usize>> {
    table.regions().await.ok()?.iter().map(|region| cluster.position(region.server()?)).collect()
}

#[tokio::test]
async fn merges_splits_and_a_rolling_restart_fail_no_call() {
    let mut cluster = Cluster::start(3).await;
    let options = TableOptions::new().split_at(edges(4));
    let table = cluster.client().await.create_table_with("t", ["f"], options).await.unwrap();
    under_load(&table, async |_| {
        try_join_all(edges(4).map(|row| table.merge_at(row))).await.unwrap();
        assert_eq!(table.regions().await.unwrap().len(), 1);
        try_join_all(edges(8).map(|row| table.split_at(row))).await.unwrap();
        assert_eq!(table.regions().await.unwrap().len(), 8);
        for node in 0..3 {
            cluster.nodes[node].terminate().await;
            cluster.start_all().await;
        }
    })
    .await;
}

#[tokio::test]
async fn every_operation_outlives_the_leading_master() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    let (done, cycles) = (AtomicBool::new(false), AtomicU64::new(0));
    let operate = async {
        while !done.load(Relaxed) {
            let row = (ROWS / 2).to_be_bytes();
            table.split_at(row).await.unwrap();
            table.alter(Alteration::new().add_family(Family::new("g"))).await.unwrap();
            table.snapshot("s").await.unwrap();
            table.merge_at(row).await.unwrap();
            table.alter(Alteration::new().drop_family("g")).await.unwrap();
            let clone = client.clone_snapshot("s", "u").await.unwrap();
            assert_eq!(clone.count().await, Ok(ROWS));
            clone.disable().await.unwrap();
            clone.truncate().await.unwrap();
            client.drop_table("u").await.unwrap();
            client.drop_snapshot("s").await.unwrap();
            cycles.fetch_add(1, Relaxed);
        }
    };
    let mut kill = async |rounds: &dyn Fn() -> u64| {
        for more in [3, 7, 12, 20] {
            let goal = (rounds() + more, cycles.load(Relaxed) + 1);
            let has_moved_on =
                async || (rounds() >= goal.0 && cycles.load(Relaxed) >= goal.1).then_some(());
            eventually("the work moves on", has_moved_on).await;
            let leader = async || cluster.position(&client.status().await.ok()?.masters.leader?);
            let leader = eventually("a master leads", leader).await;
            cluster.nodes[leader].kill();
            cluster.start_all().await;
        }
        done.store(true, Relaxed);
    };
    under_load(&table, async |rounds| tokio::join!(operate, kill(rounds)).0).await;
}

#[tokio::test]
async fn merging_and_moving_copy_nothing_and_the_balancer_respects_the_operator() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    load(&table, 0..ROWS, 100).await;
    table.flush().await.unwrap();
    let files = files_in(&client, "/.basalt/store").await;

    client.set_balancer(false).await.unwrap();
    table.move_region("", &cluster.nodes[2].host).await.unwrap();
    try_join_all(edges(8).map(|row| table.split_at(row))).await.unwrap();
    try_join_all(edges(8).take(2).map(|row| table.merge_at(row))).await.unwrap();
    assert_eq!(servers(&cluster, &table).await, Some(vec![2; 6]));
    assert_eq!(files_in(&client, "/.basalt/store").await, files);

    table.move_region("", &cluster.nodes[2].host).await.unwrap();
    client.set_balancer(true).await.unwrap();
    let even = eventually("each server has two regions", async || {
        let servers = servers(&cluster, &table).await?;
        (0..3).all(|node| servers.iter().filter(|it| **it == node).count() == 2).then_some(servers)
    });
    assert_eq!(even.await[0], 2);
    verify(&table, 0..ROWS, 100).await;
    let refusal = table.move_region("", "elsewhere").await.unwrap_err();
    assert!(refusal.to_string().contains("no region server at \"elsewhere\""), "{refusal}");
}

#[tokio::test]
async fn a_drained_node_hands_its_regions_over() {
    let mut cluster = Cluster::start(3).await;
    cluster.add_worker().await;
    let options = TableOptions::new().split_at(edges(8));
    let table = cluster.client().await.create_table_with("t", ["f"], options).await.unwrap();
    under_load(&table, async |_| {
        let host = cluster.nodes[3].host.clone();
        table.move_region("", &host).await.unwrap();
        cluster.cli(["admin", "drain", &host]).await.text();
        let servers =
            eventually("every region has a server", async || servers(&cluster, &table).await);
        assert!(!servers.await.contains(&3));
        cluster.nodes[3].kill();
    })
    .await;
}
