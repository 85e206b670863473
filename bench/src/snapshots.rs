//! What snapshots cost: taking one, and the live calls in a directory that has many.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use basalt_client::{CreateOptions, FileSystem};
use futures::future::try_join_all;

const FILES: u64 = 1_000_000;
const SNAPSHOTS: u64 = 1000;
const IN_FLIGHT: usize = 16;
const ROUNDS: u64 = 7;
/// The calls of each kind in a round.
const CALLS: u64 = 5000;
const PER_DIRECTORY: u64 = 100;
const KINDS: [&str; 8] =
    ["mkdir", "create", "stat", "list", "rename", "delete", "rename, held", "delete, held"];

/// `plain` is a cluster that never has a snapshot.
pub async fn run(files: &FileSystem, plain: &FileSystem) -> Result<()> {
    live_calls(files, plain).await?;
    fill(files, "/ten", 10).await?;
    fill(files, "/million", FILES).await?;
    let mut times = [Vec::new(), Vec::new()];
    for number in 0..200 {
        for (top, times) in ["/ten", "/million"].iter().zip(&mut times) {
            let started = Instant::now();
            files.create_snapshot(top, &number.to_string()).await?;
            times.push(started.elapsed());
        }
    }
    let [ten, million] = times.map(median);
    let ratio = million.div_duration_f64(ten);
    println!(
        "  a snapshot of 10 files takes {ten:.2?}, and of {FILES} {million:.2?}: {ratio:.2} times"
    );
    Ok(())
}

/// The calls that are "held" change files that a snapshot has, so each adds to the history.
async fn live_calls(files: &FileSystem, plain: &FileSystem) -> Result<()> {
    for side in [files, plain] {
        side.write("/source", "x").await?;
        for round in 0..ROUNDS {
            for kind in ["renamed", "deleted"] {
                fill(side, &format!("/top/{round}/{kind}"), CALLS).await?;
            }
        }
    }
    for number in 0..SNAPSHOTS {
        for side in [files, plain] {
            side.mkdir_all(&format!("/top/between/{number}")).await?;
        }
        files.create_snapshot("/top", &number.to_string()).await?;
    }
    let mut times = KINDS.map(|_| [Vec::new(), Vec::new()]);
    for round in 0..ROUNDS {
        for (kind, times) in KINDS.iter().zip(&mut times) {
            // The two sides take turns to go first.
            for side in [round % 2, 1 - round % 2].map(|side| side as usize) {
                let call = async |number| call([files, plain][side], kind, round, number).await;
                times[side].push(each(CALLS, IN_FLIGHT, call).await?);
            }
        }
    }
    println!("\nSnapshots: calls a second under {SNAPSHOTS}, with none, and their ratio");
    for (kind, times) in KINDS.iter().zip(times) {
        let [under, none] = times.map(|times| CALLS as f64 / median(times).as_secs_f64());
        println!("  {kind:<14} {under:>8.0} {none:>8.0} {:>6.2}", under / none);
    }
    Ok(())
}

async fn call(files: &FileSystem, kind: &str, round: u64, number: u64) -> Result<()> {
    let at = |name: &str| path(&format!("/top/{round}/{name}"), number);
    match kind {
        "mkdir" => files.mkdir_all(&at("directories")).await?,
        "create" => files.write(&at("new"), "").await?,
        "stat" => drop(files.stat(&at("renamed")).await?),
        "list" => drop(
            files
                .list_page(&format!("/top/{round}/renamed/{}", number / PER_DIRECTORY), "")
                .await?,
        ),
        "rename" => files.rename(&at("new"), &(at("new") + "-moved")).await?,
        "delete" => files.remove(&(at("new") + "-moved")).await?,
        "rename, held" => files.rename(&at("renamed"), &(at("renamed") + "-moved")).await?,
        _ => files.remove(&at("deleted")).await?,
    }
    Ok(())
}

fn path(top: &str, number: u64) -> String {
    format!("{top}/{}/{}", number / PER_DIRECTORY, number % PER_DIRECTORY)
}

/// The files are copies, which need no data node.
async fn fill(files: &FileSystem, top: &str, count: u64) -> Result<()> {
    let copy = async |number| {
        Ok(files.copy("/source", &path(top, number), CreateOptions::new()).await.map(drop)?)
    };
    each(count, 256, copy).await.map(drop)
}

async fn each(
    count: u64,
    in_flight: usize,
    call: impl AsyncFn(u64) -> Result<()>,
) -> Result<Duration> {
    let (started, next) = (Instant::now(), AtomicU64::new(0));
    let caller = async |_| {
        while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|&it| it < count) {
            call(number).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..in_flight).map(&caller)).await?;
    Ok(started.elapsed())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
