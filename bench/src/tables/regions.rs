//! Merging, splitting and a rolling restart, under writes and scans.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use basalt_client::{Scan, Table, TableOptions};
use basalt_harness::Cluster;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::{edges, key, put_row};

const REGIONS: u64 = 256;
const MERGED: u64 = 32;
const ROWS: u64 = 100_000;
const VALUE_BYTES: usize = 200;
const WRITERS: u64 = 16;
const AT_ONCE: usize = 8;

pub async fn run(mut cluster: Cluster) -> Result<()> {
    println!("Regions: three nodes, {ROWS} rows, {WRITERS} writers of counters and a scanner");
    let options = TableOptions::new().split_at(edges(REGIONS));
    let table = cluster.client().await.create_table_with("regions", ["f"], options).await?;
    for first in (0..ROWS).step_by(10_000) {
        table.batch((first..first + 10_000).map(|row| put_row(row, VALUE_BYTES))).await?;
    }
    let (done, longest, calls, scans) =
        (Cell::new(false), Cell::new(Duration::ZERO), Cell::new(0), Cell::new(0));
    let write = async |writer: u64| {
        let own: Vec<_> = (writer..2048).step_by(WRITERS as usize).map(key).collect();
        let turns = (1..).flat_map(|round| own.iter().map(move |row| (round, row)));
        for (round, row) in turns.take_while(|_| !done.get()) {
            let began = Instant::now();
            ensure!(table.increment(row, "f", "n", 1).await? == round, "a counter is wrong");
            longest.set(longest.get().max(began.elapsed()));
            calls.set(calls.get() + 1);
        }
        Ok(())
    };
    let scan = async {
        while !done.get() {
            sees_each_row_once(&table).await?;
            scans.set(scans.get() + 1);
        }
        anyhow::Ok(())
    };
    let report = async |what: &str, began: Instant, regions: u64| {
        ensure!(table.regions().await?.len() as u64 == regions, "the number of regions is wrong");
        let (took, longest, calls, scans) =
            (began.elapsed(), longest.take(), calls.take(), scans.take());
        println!(
            "  {what:<28}{took:>8.1?}; {calls} writes, the longest {longest:.2?}; {scans} whole scans"
        );
        Ok(())
    };
    let upheave = async {
        let kept: Vec<_> = edges(MERGED).collect();
        let mut others: Vec<_> = edges(REGIONS).filter(|edge| !kept.contains(edge)).collect();
        // Neighbours would wait for each other.
        others.sort_by_key(|edge| edge.as_bytes()[1] % 8);
        let each = || stream::iter(&others).map(Ok);
        let began = Instant::now();
        each().try_for_each_concurrent(AT_ONCE, |edge| table.merge_at(edge)).await?;
        report(&format!("merge {REGIONS} to {MERGED}"), began, MERGED).await?;
        let began = Instant::now();
        each().try_for_each_concurrent(AT_ONCE, |edge| table.split_at(edge)).await?;
        report("split back", began, REGIONS).await?;
        let began = Instant::now();
        for node in 0..cluster.nodes.len() {
            cluster.nodes[node].terminate().await;
            cluster.start_all().await;
        }
        report("restart each server", began, REGIONS).await?;
        done.set(true);
        anyhow::Ok(())
    };
    tokio::try_join!(try_join_all((0..WRITERS).map(&write)), scan, upheave)?;
    println!("  No call failed, every counter was exact, and every scan saw each row once.");
    Ok(())
}

async fn sees_each_row_once(table: &Table) -> Result<()> {
    let (mut rows, mut last, mut count) = (table.scan(Scan::all()), Vec::new(), 0);
    while let Some(row) = rows.try_next().await? {
        ensure!(row.key() > &last[..], "a scan repeated a row");
        row.key().clone_into(&mut last);
        count += 1;
    }
    ensure!(count == ROWS, "a scan saw {count} of {ROWS} rows");
    Ok(())
}
