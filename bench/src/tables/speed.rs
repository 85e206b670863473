//! Table operations per second, through the SDK. Every write is synced before it is acknowledged.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use basalt_client::{Client, Mutation, Scan, Table};
use futures::TryStreamExt;
use futures::future::try_join_all;
use rand::prelude::*;

use super::{key, put_row};

const ROWS: u64 = 1_000_000;
const VALUE_BYTES: usize = 100;
const BATCH_ROWS: u64 = 1000;
const LOADERS: u64 = 4;
const CALLERS: u64 = 64;
const RUN: Duration = Duration::from_secs(3);

pub async fn run(client: &Client) -> Result<()> {
    println!("\nTables: {ROWS} rows with a {VALUE_BYTES}-byte value, in random order");
    let table = client.create_table("bench", ["f"]).await?;
    report(&format!("load, batches of {BATCH_ROWS}"), "rows", load(&table).await?);
    table.compact().await?;
    scan(&table).await?;

    report("scan", "rows", scan(&table).await?);
    for callers in [1, CALLERS] {
        report(&format!("get, {callers} at a time"), "gets", repeat(&table, callers, get).await?);
    }
    for callers in [1, CALLERS] {
        report(&format!("put, {callers} at a time"), "puts", repeat(&table, callers, put).await?);
    }
    let hot = repeat(&table, CALLERS, increment).await?;
    report(&format!("one counter, {CALLERS} at a time"), "increments", hot);
    Ok(())
}

fn report(what: &str, unit: &str, rate: f64) {
    println!("  {what:<36}{rate:>10.0} {unit}/s");
}

fn mutation(row: u64) -> Mutation {
    put_row(row, VALUE_BYTES)
}

async fn load(table: &Table) -> Result<f64> {
    let started = Instant::now();
    let loader = async |first: u64| {
        for batch in (first..ROWS / BATCH_ROWS).step_by(LOADERS as usize) {
            table.batch((batch * BATCH_ROWS..(batch + 1) * BATCH_ROWS).map(mutation)).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..LOADERS).map(&loader)).await?;
    Ok(ROWS as f64 / started.elapsed().as_secs_f64())
}

async fn scan(table: &Table) -> Result<f64> {
    let started = Instant::now();
    let rows = table.scan(Scan::all()).try_fold(0, |rows, _| async move { Ok(rows + 1) }).await?;
    ensure!(rows == ROWS, "the scan returned {rows} of {ROWS} rows");
    Ok(ROWS as f64 / started.elapsed().as_secs_f64())
}

async fn get(table: &Table, row: u64) -> Result<()> {
    ensure!(table.get(key(row)).await?.is_some(), "row {row} is missing");
    Ok(())
}

async fn put(table: &Table, row: u64) -> Result<()> {
    table.mutate(mutation(row)).await?;
    Ok(())
}

async fn increment(table: &Table, _row: u64) -> Result<()> {
    table.increment("hot", "f", "count", 1).await?;
    Ok(())
}

/// Calls per second, with each caller waiting for one call on a random row before the next.
async fn repeat(
    table: &Table,
    callers: u64,
    call: impl AsyncFn(&Table, u64) -> Result<()>,
) -> Result<f64> {
    let started = Instant::now();
    let caller = async |seed| {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut calls = 0u64;
        while started.elapsed() < RUN {
            call(table, random.random_range(0..ROWS)).await?;
            calls += 1;
        }
        anyhow::Ok(calls)
    };
    let calls: u64 = try_join_all((0..callers).map(&caller)).await?.into_iter().sum();
    Ok(calls as f64 / started.elapsed().as_secs_f64())
}
