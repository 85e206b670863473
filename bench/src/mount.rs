//! Streaming one large file through the mount, beside the SDK.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use basalt_client::Client;
use basalt_harness::{Cluster, Mount};
use bytes::Bytes;
use rand::Rng;
use rustix::fs::{Advice, fadvise};
use tokio::task::block_in_place;

use crate::files::{self, FILE_BYTES, PATH, PATTERN_BYTES, PIECE_BYTES};
use crate::memory;
use crate::spread::Spread;

const ROUNDS: usize = 5;

pub async fn run(cluster: Cluster) -> Result<()> {
    let mut pattern = vec![0; PATTERN_BYTES];
    rand::rng().fill_bytes(&mut pattern);
    let (pattern, client) = (Bytes::from(pattern), cluster.client().await);
    let (mount, mut rounds) = (Mount::start(&cluster, &[]), Vec::new());
    for _ in 0..ROUNDS {
        rounds.push(round(&client, &mount, &pattern).await?);
    }
    println!("| | SDK, MiB/s | Mount, MiB/s | Of the SDK |\n|---|---|---|---|");
    for (place, name) in ["Write", "Read"].into_iter().enumerate() {
        let of = |figure: fn([f64; 2]) -> f64| {
            Spread::of(rounds.iter().map(|round| figure(round[place])))
        };
        let (sdk, mount, share) = (of(|it| it[0]), of(|it| it[1]), of(|it| it[1] / it[0]));
        println!("| {name} | {sdk} | {mount} | {share} |");
    }
    Ok(())
}

/// For writing and then for reading, the speeds of the SDK and of the mount.
async fn round(client: &Client, mount: &Mount, pattern: &Bytes) -> Result<[[f64; 2]; 2]> {
    let path = mount.path(&PATH[1..]);
    memory::warm(2 * FILE_BYTES);
    let sdk_write = tokio::spawn(files::write(client.clone(), pattern.clone())).await??;
    let sdk_read = tokio::spawn(files::read(client.clone(), None)).await??;
    memory::warm(2 * FILE_BYTES);
    let mount_read = block_in_place(|| {
        let (started, mut piece) = (Instant::now(), vec![0; PIECE_BYTES]);
        let mut file = File::open(&path)?;
        (0..FILE_BYTES / PIECE_BYTES).try_for_each(|_| file.read_exact(&mut piece))?;
        let took = started.elapsed();
        ensure!(
            files::pieces(pattern).last().is_some_and(|last| last == piece),
            "it came back changed"
        );
        fadvise(&file, 0, None, Advice::DontNeed)?;
        Ok(took)
    })?;
    files::remove(client, PATH).await?;

    memory::warm(2 * FILE_BYTES);
    let mount_write = block_in_place(|| {
        let (started, mut file) = (Instant::now(), File::create(&path)?);
        files::pieces(pattern).try_for_each(|piece| file.write_all(&piece))?;
        file.sync_all().map(|()| started.elapsed())
    })?;
    files::remove(client, PATH).await?;
    let times = [[sdk_write, mount_write], [sdk_read, mount_read]];
    Ok(times.map(|pair| pair.map(|time| (FILE_BYTES >> 20) as f64 / time.as_secs_f64())))
}
