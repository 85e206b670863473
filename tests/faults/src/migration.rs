//! The migration of the last release's namespace, with the node killed again and again on the way.

use std::path::Path;

use anyhow::{Result, ensure};
use basalt_harness::{Cluster, Node, eventually};
use futures::{StreamExt, TryStreamExt, stream};

const NAMES: usize = 60_000;
/// The node is killed once it has reported each of these percentages.
const KILLS: [u32; 2] = [20, 50];

pub async fn run(release: &Path) -> Result<()> {
    let mut cluster = Cluster::plan(1, &[]);
    let new = std::mem::replace(&mut cluster.nodes[0].binary, release.join("basalt"));
    cluster.start_all().await;
    let files = &cluster.client().await.files();
    let make = async |number: usize| {
        let path = format!("/{}/{number}", number % 100);
        match number % 97 {
            0 => files.write(&path, path.clone()).await,
            _ => files.mkdir_all(&path).await,
        }
    };
    stream::iter(0..NAMES).map(Ok).try_for_each_concurrent(128, make).await?;
    let before = listing(&cluster).await;

    let node = &mut cluster.nodes[0];
    node.kill();
    node.binary = new;
    node.args.push("--set=log.level=info".into());
    for percent in KILLS {
        node.start();
        let reached = async || progress(node).pop().filter(|&it| it >= percent);
        eventually("the migration is under way", reached).await;
        node.kill();
        ensure!(!progress(node).contains(&100), "the migration ended before the kill");
    }
    node.start();
    eventually("the migration ends", async || progress(node).contains(&100).then_some(())).await;
    let resumed = progress(node)[0];
    ensure!(resumed >= KILLS[KILLS.len() - 1], "the migration went back to {resumed}%");

    cluster.ready().await;
    ensure!(listing(&cluster).await == before, "the migration has changed the namespace");
    ensure!(files.read("/97/97").await? == "/97/97", "the migration has changed a file");
    println!("The migration of {NAMES} names resumed at {resumed}%, and changed none");
    Ok(())
}

/// The percentages that this run of the node has logged.
fn progress(node: &Node) -> Vec<u32> {
    let percent = |line: &str| line.split_once("% migrated")?.0.rsplit(' ').next()?.parse().ok();
    node.stderr().lines().filter_map(percent).collect()
}

async fn listing(cluster: &Cluster) -> String {
    cluster.ok("admin fsimage save -f image").await;
    cluster.ok("admin fsimage ls image --json").await
}
