//! What writers of a table notice when one node of three is killed, frozen or cut off.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use basalt_client::{Client, Table, TableOptions};
use basalt_harness::{Cluster, eventually};
use futures::future::try_join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use super::{edges, key, put_row};
use crate::network::Network;

const REGIONS: u64 = 12;
const COUNTERS: u64 = 48;
const LOADERS: usize = 2;
const BATCH_ROWS: u64 = 100;
const VALUE_BYTES: usize = 1000;
const BEFORE: Duration = Duration::from_secs(10);
const AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Mishap<'a> {
    Killed,
    Frozen,
    CutOff(&'a Network),
}

pub async fn run(mut cluster: Cluster, mishaps: &[Mishap<'_>]) -> Result<()> {
    println!("Table failover: three nodes, {REGIONS} regions, {COUNTERS} counters and a bulk load");
    println!("  {:<32}{:>12}{:>12}{:>16}", "", "increments", "MB/s before", "longest call");
    for &mishap in mishaps {
        for leads in [false, true] {
            let client = cluster.client().await;
            let victim = choose(&mut cluster, &client, leads).await?;
            let options = TableOptions::new().split_at(edges(REGIONS));
            let table = client.create_table_with("failover", ["f"], options).await?;
            trial(&mut cluster, &table, victim, mishap, leads).await?;
            client.without_undo().drop_table("failover").await?;
        }
    }
    println!("  No call failed, every counter was exact, and every row was there.");
    Ok(())
}

/// A node that leads both quorums, or neither.
async fn choose(cluster: &mut Cluster, client: &Client, leads: bool) -> Result<usize> {
    loop {
        let status = client.status().await?;
        let leaders =
            [status.name_nodes.leader, status.masters.leader].map(|it| cluster.position(&it?));
        match leaders {
            [Some(files), Some(tables)] if !leads => {
                return (0..3).find(|node| ![files, tables].contains(node)).context("all lead");
            }
            [Some(files), Some(tables)] if files == tables => return Ok(files),
            // Stopping hands the leadership on.
            [Some(one), _] => cluster.nodes[one].terminate().await,
            _ => {}
        }
        cluster.start_all().await;
    }
}

async fn trial(
    cluster: &mut Cluster,
    table: &Table,
    victim: usize,
    mishap: Mishap<'_>,
    leads: bool,
) -> Result<()> {
    let (end, loaded) = (Instant::now() + BEFORE + AFTER, AtomicU64::new(0));
    let count = async |row: u64| {
        let (mut count, mut longest) = (0, Duration::ZERO);
        while Instant::now() < end {
            let began = Instant::now();
            count += 1;
            ensure!(table.increment(key(row), "f", "n", 1).await? == count, "a counter is wrong");
            longest = longest.max(began.elapsed());
        }
        Ok((count, longest))
    };
    let load = async |_| {
        while Instant::now() < end {
            let first = loaded.fetch_add(BATCH_ROWS, Relaxed);
            table.batch((first..first + BATCH_ROWS).map(|row| put_row(row, VALUE_BYTES))).await?;
        }
        anyhow::Ok(())
    };
    let strike = async {
        sleep(BEFORE).await;
        let regions = table.regions().await?;
        let is_victims = |region: &basalt_client::Region| {
            region.server().and_then(|it| cluster.position(it)) == Some(victim)
        };
        ensure!(regions.iter().any(is_victims), "the victim has no region");
        match mishap {
            Mishap::Killed => cluster.nodes[victim].kill(),
            Mishap::Frozen => cluster.nodes[victim].signal(Signal::STOP),
            Mishap::CutOff(network) => network.connect(victim, false)?,
        }
        Ok(loaded.load(Relaxed) as f64 * VALUE_BYTES as f64 / 1e6 / BEFORE.as_secs_f64())
    };
    let (counters, _, rate) = tokio::try_join!(
        try_join_all((0..COUNTERS).map(&count)),
        try_join_all((0..LOADERS).map(&load)),
        strike
    )?;
    let name = match mishap {
        Mishap::Killed => "killed",
        Mishap::Frozen => {
            cluster.nodes[victim].signal(Signal::CONT);
            "frozen"
        }
        Mishap::CutOff(network) => network.connect(victim, true).map(|()| "cut off")?,
    };
    let client = cluster.client().await;
    if let Mishap::Frozen | Mishap::CutOff(_) = mishap {
        eventually("it rejoins", async || {
            (client.status().await.ok()?.region_servers.len() == 3).then_some(())
        })
        .await;
    }
    cluster.start_all().await;
    ensure!(table.count().await? == loaded.load(Relaxed), "rows are missing");
    println!(
        "  {:<32}{:>12}{rate:>12.0}{:>14.2} s",
        format!("{name}, {}", if leads { "leading both quorums" } else { "leading neither" }),
        counters.iter().map(|(count, _)| count).sum::<i64>(),
        counters.iter().map(|(_, longest)| longest.as_secs_f64()).fold(0.0, f64::max),
    );
    Ok(())
}
