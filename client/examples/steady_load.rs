//! Calls a cluster without a rest until its input ends, and checks every answer. It prints the name of
//! a lane after each of its turns, and fails at the first call that does.
//!
//! `make upgrade` builds it with the last release's SDK, and runs it through a rolling upgrade.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use basalt_client::{Client, FileSystem, Result, Scan, Table, TableOptions};
use futures::TryStreamExt;
use futures::future::try_join_all;

const ROWS: [&str; 4] = ["a", "b", "c", "d"];

static HAS_ENDED: AtomicBool = AtomicBool::new(false);

#[tokio::main]
async fn main() -> Result<()> {
    let client =
        Client::connect(&std::env::args().nth(1).expect("give the cluster's hosts")).await?;
    let options = TableOptions::new().split_at(ROWS[1..].to_vec());
    let (files, table) = (client.files(), client.create_table_with("sdk", ["f"], options).await?);
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(drop);
        HAS_ENDED.store(true, SeqCst);
    });
    let counters = try_join_all(ROWS.map(|row| count(&table, row)));
    tokio::try_join!(counters, whole_files(&files), one_stream(&files)).map(drop)
}

fn turns(lane: &str) -> impl Iterator<Item = usize> {
    (0..).take_while(|_| !HAS_ENDED.load(SeqCst)).inspect(move |_| println!("{lane}"))
}

fn contents(turn: usize) -> Vec<u8> {
    vec![turn as u8; 1000 + turn]
}

async fn count(table: &Table, row: &str) -> Result<()> {
    for (expected, _) in (1..).zip(turns(row)) {
        assert_eq!(table.increment(row, "f", "n", 1).await?, expected);
        assert_eq!(table.get(row).await?.and_then(|row| row.counter("f", "n")), Some(expected));
        let rows: Vec<_> = table.scan(Scan::all()).try_collect().await?;
        assert!(rows.iter().any(|row| row.counter("f", "n") == Some(expected)));
    }
    Ok(())
}

async fn whole_files(files: &FileSystem) -> Result<()> {
    let (path, mut written) = (|turn| format!("/sdk/{turn}"), 0);
    for turn in turns("files") {
        files.write(&path(turn), contents(turn)).await?;
        assert!(files.read(&path(turn / 2)).await? == contents(turn / 2));
        written += 1;
    }
    for turn in 0..written {
        assert!(files.read(&path(turn)).await? == contents(turn));
    }
    Ok(())
}

async fn one_stream(files: &FileSystem) -> Result<()> {
    let (mut writer, mut expected) = (files.create("/sdk-stream").await?, Vec::new());
    for turn in turns("stream") {
        expected.extend([turn as u8; 100]);
        writer.write_bytes(vec![turn as u8; 100].into()).await?;
        writer.sync().await?;
    }
    writer.close().await?;
    assert!(files.read("/sdk-stream").await? == expected);
    Ok(())
}
