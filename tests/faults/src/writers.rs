//! Thousands of files that are open for writing and idle, beside a bystander.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use basalt_client::{Client, CreateOptions, FileWriter};
use basalt_harness::{Cluster, raise_open_files_limit};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

const AT_ONCE: usize = 32;
/// Long enough for three heartbeats of each writer.
const IDLENESS: Duration = Duration::from_secs(35);
const QUICKLY: Duration = Duration::from_secs(8);

pub async fn run(nodes: usize, files: usize) -> Result<()> {
    raise_open_files_limit();
    let mut cluster = Cluster::start(nodes).await;
    let (hog, bystander) = (cluster.client().await, cluster.client().await.with_timeout(QUICKLY)?);
    bystander.create_table("t", ["f"]).await?;
    report(&cluster, "At the start");

    let opened = stream::iter(0..files).map(|number| open(&hog, number));
    let writers: Vec<_> = opened.buffered(AT_ONCE).try_collect().await?;
    let (start, mut rounds, mut slowest) = (Instant::now(), 0, Duration::ZERO);
    while start.elapsed() < IDLENESS {
        let began = Instant::now();
        stand_by(&cluster, &bystander, rounds).await.context("the bystander")?;
        (rounds, slowest) = (rounds + 1, slowest.max(began.elapsed()));
        sleep(Duration::from_millis(200)).await;
    }
    println!("A bystander had {rounds} rounds of calls, the slowest in {slowest:.1?}");
    report(&cluster, &format!("With {files} idle files"));
    for node in &cluster.nodes {
        let threads = node.threads("");
        ensure!(threads < 100 + files / 10, "{} has {threads} threads", node.host);
    }

    let finished = stream::iter(writers).enumerate().map(|(number, it)| finish(&hog, number, it));
    finished.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    ensure!(cluster.nodes.iter_mut().all(|node| node.is_running()), "a node has exited");
    println!("Every writer went on, and every file is whole");
    Ok(())
}

async fn open(client: &Client, number: usize) -> Result<FileWriter> {
    // A pipeline that the SDK had to set up again would be the end of a Java writer on one node.
    let options = CreateOptions::new().without_pipeline_recovery();
    let mut writer = client.files().create_with(&format!("/open/{number}"), options).await?;
    writer.write_bytes(vec![number as u8; 1000].into()).await?;
    writer.sync().await.with_context(|| format!("opening file {number}"))?;
    Ok(writer)
}

async fn finish(client: &Client, number: usize, mut writer: FileWriter) -> Result<()> {
    let closed = async {
        writer.write_bytes(vec![number as u8; 1000].into()).await?;
        writer.close().await
    };
    closed.await.with_context(|| format!("closing file {number}"))?;
    let bytes = client.files().read(&format!("/open/{number}")).await?;
    ensure!(bytes == vec![number as u8; 2000], "file {number} has other bytes");
    Ok(())
}

async fn stand_by(cluster: &Cluster, client: &Client, round: usize) -> Result<()> {
    let (table, name) = (client.table("t"), format!("/{round}"));
    table.put(name.clone(), "f", "q", "value").await?;
    table.flush().await?;
    ensure!(table.get(name.clone()).await?.is_some(), "row {name} is missing");
    client.files().write(&name, "bytes").await?;
    ensure!(cluster.ok(&format!("fs cat {name}")).await == "bytes", "{name} has other bytes");
    Ok(())
}

fn report(cluster: &Cluster, when: &str) {
    for (number, node) in (1..).zip(&cluster.nodes) {
        let (threads, descriptors) = (node.threads(""), node.descriptors());
        let [resident, most] = ["VmRSS", "VmHWM"].map(|figure| node.memory(figure));
        println!(
            "{when}, node {number} has {threads} threads, {descriptors} descriptors and {resident} MiB (at most {most})"
        );
    }
}
