//! Streaming one large file, through the SDK and through a bare loopback socket.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use basalt_client::Client;
use basalt_harness::eventually;
use bytes::Bytes;
use rand::Rng;
use tokio::io::AsyncReadExt;

use crate::memory;

pub const FILE_BYTES: usize = 1 << 30;
/// The SDK is given, and asked for, this much at a time.
pub const PIECE_BYTES: usize = 1 << 20;
/// A bare socket's speed depends on how much is received at a time, so it gets the best of these.
const RECEIVE_BYTES: [usize; 3] = [64 << 10, 256 << 10, 1 << 20];
/// The file repeats a random pattern that is too large for the processor's caches.
pub const PATTERN_BYTES: usize = 64 << 20;
const ROUNDS: usize = 3;
pub const PATH: &str = "/bench/stream";

struct Round {
    write: Duration,
    read: Duration,
    uncopied_read: Duration,
    bare: Bare,
}

struct Bare {
    write: Duration,
    synced_write: Duration,
    read: Duration,
}

pub async fn run(client: &Client, dir: &Path) -> Result<()> {
    let mut pattern = vec![0; PATTERN_BYTES];
    rand::rng().fill_bytes(&mut pattern);
    let pattern = Bytes::from(pattern);

    // The first round warms the machine and compares every byte; its times are not counted.
    let mut rounds = Vec::new();
    for round in 0..=ROUNDS {
        let bare = tokio::task::block_in_place(|| best_bare(&dir.join("bare"), &pattern))?;
        memory::warm(2 * FILE_BYTES);
        let write = tokio::spawn(write(client.clone(), pattern.clone())).await??;
        let read =
            tokio::spawn(read(client.clone(), (round == 0).then(|| pattern.clone()))).await??;
        let uncopied_read = tokio::spawn(read_uncopied(client.clone())).await??;
        remove(client, PATH).await?;
        rounds.extend((round > 0).then_some(Round { write, read, uncopied_read, bare }));
    }

    let speed = |time: fn(&Round) -> Duration| {
        let mut times: Vec<_> = rounds.iter().map(time).collect();
        times.sort();
        (FILE_BYTES >> 20) as f64 / times[ROUNDS / 2].as_secs_f64()
    };
    let (write, read) = (speed(|round| round.write), speed(|round| round.read));
    let limit = |what: &str, limit: f64, basalt: f64| {
        println!("    {what:<40}{limit:>7.0} MiB/s   Basalt reaches {:.2} of it", basalt / limit);
    };
    println!("Files: 1 GiB on one node, the median of {ROUNDS} rounds");
    println!("  {:<42}{write:>7.0} MiB/s", "streaming write, synced");
    limit("loopback TCP into a file", speed(|round| round.bare.write), write);
    limit("the same, then fdatasync", speed(|round| round.bare.synced_write), write);
    println!("  {:<42}{read:>7.0} MiB/s", "streaming read, cached, verified");
    limit("sendfile to a loopback socket", speed(|round| round.bare.read), read);
    let uncopied = speed(|round| round.uncopied_read);
    println!("  {:<42}{uncopied:>7.0} MiB/s", "the same with read_bytes");
    limit("sendfile to a loopback socket", speed(|round| round.bare.read), uncopied);
    Ok(())
}

pub fn pieces(pattern: &Bytes) -> impl Iterator<Item = Bytes> {
    let starts = (0..FILE_BYTES).step_by(PIECE_BYTES);
    starts.map(|start| pattern.slice(start % PATTERN_BYTES..).slice(..PIECE_BYTES))
}

pub async fn write(client: Client, pattern: Bytes) -> Result<Duration> {
    let started = Instant::now();
    let mut writer = client.files().create(PATH).await?;
    for piece in pieces(&pattern) {
        writer.write_bytes(piece).await?;
    }
    writer.close().await?;
    Ok(started.elapsed())
}

pub async fn read(client: Client, pattern: Option<Bytes>) -> Result<Duration> {
    let (mut buffer, mut expected) = (vec![0; PIECE_BYTES], pattern.as_ref().map(pieces));
    let started = Instant::now();
    let mut reader = client.files().open(PATH).await?;
    for _ in 0..FILE_BYTES / PIECE_BYTES {
        reader.read_exact(&mut buffer).await?;
        let expected = expected.as_mut().and_then(Iterator::next);
        ensure!(expected.is_none_or(|piece| piece == buffer), "the file came back changed");
    }
    Ok(started.elapsed())
}

async fn read_uncopied(client: Client) -> Result<Duration> {
    let started = Instant::now();
    let (mut reader, mut bytes) = (client.files().open(PATH).await?, 0);
    while let length @ 1.. = reader.read_bytes().await?.len() {
        bytes += length;
    }
    ensure!(bytes == FILE_BYTES, "the file came back changed");
    Ok(started.elapsed())
}

/// Waits for the space to come back too, so that the deletion does not slow what is measured next.
pub async fn remove(client: &Client, path: &str) -> Result<()> {
    client.files().remove(path).await?;
    eventually("the file's replicas are deleted", async || {
        let nodes = client.status().await.ok()?.data_nodes;
        nodes.iter().all(|node| node.used < PIECE_BYTES as u64).then_some(())
    })
    .await;
    Ok(())
}

fn best_bare(path: &Path, pattern: &Bytes) -> Result<Bare> {
    let mut best = Bare { write: Duration::MAX, synced_write: Duration::MAX, read: Duration::MAX };
    for receive_bytes in RECEIVE_BYTES {
        let Bare { write, synced_write, read } = bare(path, pattern, receive_bytes)?;
        best.write = best.write.min(write);
        best.synced_write = best.synced_write.min(synced_write);
        best.read = best.read.min(read);
    }
    Ok(best)
}

fn bare(path: &Path, pattern: &Bytes, receive_bytes: usize) -> Result<Bare> {
    let file = File::create_new(path)?;
    memory::warm(2 * FILE_BYTES);
    let write = over_loopback(
        receive_bytes,
        |mut socket| pieces(pattern).try_for_each(|piece| socket.write_all(&piece)),
        |piece| (&file).write_all(piece),
    )?;
    let syncing = Instant::now();
    file.sync_data()?;
    let synced_write = write + syncing.elapsed();

    let send_file = |socket: TcpStream| {
        let mut sent = 0;
        while sent < FILE_BYTES as u64
            && rustix::fs::sendfile(&socket, &file, Some(&mut sent), FILE_BYTES)? > 0
        {}
        Ok(())
    };
    let read = over_loopback(receive_bytes, send_file, |_| Ok(()))?;
    fs::remove_file(path)?;
    drop(file);
    File::open(path.with_file_name("."))?.sync_all()?;
    Ok(Bare { write, synced_write, read })
}

/// How long one thread takes to `send` a file's worth to another, which gives each piece to `take`.
fn over_loopback(
    receive_bytes: usize,
    send: impl FnOnce(TcpStream) -> io::Result<()> + Send,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<Duration> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let sending = TcpStream::connect(listener.local_addr()?)?;
    let (mut receiving, mut buffer) = (listener.accept()?.0, vec![0; receive_bytes]);
    let started = Instant::now();
    thread::scope(move |scope| {
        let sender = scope.spawn(|| send(sending));
        let received = (0..FILE_BYTES / receive_bytes)
            .try_for_each(|_| receiving.read_exact(&mut buffer).and_then(|()| take(&buffer)));
        // Frees a sender that would otherwise wait for ever on a receiver that failed.
        drop(receiving);
        received.and(sender.join().expect("the sender does not panic"))
    })?;
    Ok(started.elapsed())
}
