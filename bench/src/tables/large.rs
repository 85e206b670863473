//! A load of ten times the memory budget, into a table that starts as one region.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use basalt_client::{Client, Scan, Table};
use basalt_harness::{Cluster, eventually};
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::{put_row, value};

const GIBIBYTES: u64 = 10;
/// With its key, a row is 1 KiB.
const VALUE_BYTES: usize = 1008;
const ROWS_PER_GIB: u64 = 1 << 20;
const BATCH_ROWS: u64 = 1024;
const LOADERS: usize = 4;

pub async fn run(cluster: Cluster) -> Result<()> {
    println!("Large load: {GIBIBYTES} GiB of 1 KiB rows in random order, one node, a 1 GiB budget");
    let (client, node) = (cluster.client().await, &cluster.nodes[0]);
    let table = client.create_table("large", ["f"]).await?;
    let mut rates = Vec::new();
    for part in 0..GIBIBYTES {
        let (began, next) = (Instant::now(), Arc::new(AtomicU64::new(part * ROWS_PER_GIB)));
        let loaders = (0..LOADERS)
            .map(|_| tokio::spawn(load(table.clone(), next.clone(), (part + 1) * ROWS_PER_GIB)));
        try_join_all(loaders).await?.into_iter().collect::<Result<()>>()?;
        let rate = rates.push_mut(1024.0 / began.elapsed().as_secs_f64());
        let regions = table.regions().await?.len();
        println!(
            "  GiB {:<4}{rate:>6.0} MiB/s{regions:>4} regions{:>6} MiB resident",
            part + 1,
            node.memory("VmRSS")
        );
    }
    println!("  the last GiB at {:.2} of the rate of the first", rates[rates.len() - 1] / rates[0]);

    let (began, mut rows, mut last, mut count) =
        (Instant::now(), table.scan(Scan::all()), String::new(), 0);
    while let Some(row) = rows.try_next().await? {
        let key = str::from_utf8(row.key())?;
        ensure!(
            *key > *last && row.value("f", "q") == Some(&value(key, VALUE_BYTES)),
            "row {key} is wrong"
        );
        key.clone_into(&mut last);
        count += 1;
    }
    ensure!(count == GIBIBYTES * ROWS_PER_GIB, "only {count} rows are there");
    println!(
        "  every row verified in {:.0?}; at most {} MiB resident",
        began.elapsed(),
        node.memory("VmHWM")
    );

    let (began, before) = (Instant::now(), used(&client).await.unwrap_or(0));
    client.without_undo().drop_table("large").await?;
    let after =
        eventually("the space is back", async || used(&client).await.filter(|&used| used < 64))
            .await;
    println!("  a drop took the disk from {before} MiB to {after} in {:.1?}", began.elapsed());
    Ok(())
}

async fn load(table: Table, next: Arc<AtomicU64>, end: u64) -> Result<()> {
    while let first = next.fetch_add(BATCH_ROWS, Relaxed)
        && first < end
    {
        table.batch((first..first + BATCH_ROWS).map(|row| put_row(row, VALUE_BYTES))).await?;
    }
    Ok(())
}

/// MiB in replicas.
async fn used(client: &Client) -> Option<u64> {
    Some(client.status().await.ok()?.data_nodes.first()?.used >> 20)
}
