//! What writers notice when one node of three is killed or frozen.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use basalt_client::{Client, FileSystem};
use basalt_harness::Cluster;
use bytes::Bytes;
use rand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

/// The streaming writer syncs after each piece of this size, and a small file is one piece.
const PIECE_BYTES: usize = 50_000;
const PIECES: usize = 251;
const BEFORE: Duration = Duration::from_secs(1);
/// Longer than it takes the name node to count a silent node as dead.
const AFTER: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Killed,
    Frozen,
}

/// How one writer's calls fared.
#[derive(Default)]
struct Tally {
    calls: usize,
    failed: usize,
    longest: Duration,
}

impl Tally {
    async fn time<T>(&mut self, call: impl Future<Output = basalt_client::Result<T>>) -> Option<T> {
        let started = Instant::now();
        let outcome = call.await.inspect_err(|failure| eprintln!("{failure}")).ok();
        self.calls += 1;
        self.failed += usize::from(outcome.is_none());
        self.longest = self.longest.max(started.elapsed());
        outcome
    }
}

pub async fn run(mut cluster: Cluster) -> Result<()> {
    let mut pattern = vec![0; PIECES * PIECE_BYTES];
    rand::rng().fill_bytes(&mut pattern);
    let pattern = Bytes::from(pattern);

    println!("Failover: three nodes, one writer that syncs a stream and one of small files");
    println!("  {:<28}{:>8}{:>8}   longest pause: stream, small file", "", "calls", "failed");
    for mishap in [Mishap::Killed, Mishap::Frozen] {
        let mut spared: Vec<_> = (0..cluster.nodes.len()).collect();
        while !spared.is_empty() {
            let client = cluster.client().await;
            let leader = leader(&cluster, &client).await?;
            // The leader goes first, or else it might never be the one.
            let victim = spared.remove(spared.iter().position(|node| *node == leader).unwrap_or(0));
            let [stream, small] = trial(&mut cluster, &client, victim, mishap, &pattern).await?;
            let role = if victim == leader { "leader" } else { "follower" };
            println!(
                "  {:<28}{:>8}{:>8}{:>22.2} s{:>10.2} s",
                format!("{mishap:?}: node {}, {role}", victim + 1),
                stream.calls + small.calls,
                stream.failed + small.failed,
                stream.longest.as_secs_f64(),
                small.longest.as_secs_f64(),
            );
        }
    }
    println!("  Every acknowledged byte was read back.");
    Ok(())
}

async fn leader(cluster: &Cluster, client: &Client) -> Result<usize> {
    let address = client.status().await?.name_nodes.leader.unwrap_or_default();
    let leads =
        cluster.nodes.iter().position(|node| address.starts_with(&format!("{}:", node.host)));
    leads.context("no name node leads")
}

async fn trial(
    cluster: &mut Cluster,
    client: &Client,
    victim: usize,
    mishap: Mishap,
    pattern: &Bytes,
) -> Result<[Tally; 2]> {
    let (files, end) = (client.files(), Instant::now() + BEFORE + AFTER);
    let stream = tokio::spawn(stream(files.clone(), pattern.clone(), end));
    let small = tokio::spawn(small_files(files.clone(), pattern.clone(), end));
    sleep(BEFORE).await;
    match mishap {
        Mishap::Killed => cluster.nodes[victim].kill(),
        Mishap::Frozen => cluster.nodes[victim].signal(Signal::STOP),
    }
    let ((stream, synced), (small, written)) = (stream.await?, small.await?);
    if let Mishap::Frozen = mishap {
        cluster.nodes[victim].signal(Signal::CONT);
    }
    cluster.start_all().await;

    let reader = files.open("/failover/stream").await?;
    for number in 0..synced {
        let read = reader.read_at((number * PIECE_BYTES) as u64, PIECE_BYTES).await?;
        ensure!(read == piece(pattern, number), "piece {number} of the stream is wrong");
    }
    for number in written {
        let read = files.read(&format!("/failover/{number}")).await?;
        ensure!(read == piece(pattern, number), "small file {number} is wrong");
    }
    files.remove_all("/failover").await?;
    Ok([stream, small])
}

/// Also gives the number of pieces that were synced.
async fn stream(files: FileSystem, pattern: Bytes, end: Instant) -> (Tally, usize) {
    let (mut tally, mut synced) = (Tally::default(), 0);
    let Some(mut writer) = tally.time(files.create("/failover/stream")).await else {
        return (tally, synced);
    };
    while Instant::now() < end {
        let write = async {
            writer.write_bytes(piece(&pattern, synced)).await?;
            writer.sync().await
        };
        match tally.time(write).await {
            Some(()) => synced += 1,
            None => return (tally, synced),
        }
    }
    tally.time(writer.close()).await;
    (tally, synced)
}

/// Also gives the numbers of the files that were written. Each counts as one call.
async fn small_files(files: FileSystem, pattern: Bytes, end: Instant) -> (Tally, Vec<usize>) {
    let (mut tally, mut written) = (Tally::default(), Vec::new());
    for number in (0..).take_while(|_| Instant::now() < end) {
        let path = format!("/failover/{number}");
        let outcome = tally.time(files.write(&path, piece(&pattern, number))).await;
        written.extend(outcome.map(|()| number));
    }
    (tally, written)
}

fn piece(pattern: &Bytes, number: usize) -> Bytes {
    pattern.slice(number % PIECES * PIECE_BYTES..).slice(..PIECE_BYTES)
}
