//! The largest reads of each port, many at once, from a node whose memory is capped.

mod reads;
mod wire;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use basalt_client::Client;
use basalt_harness::{Cluster, Node};
use clap::{Args, ValueEnum};
use futures::future::try_join_all;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::reads::{Kind, Pace};

const READERS: usize = 64;
const MOST_MEBIBYTES: u64 = 4096;
/// Long enough for the node to drop several of them.
const LAGGARDS_STAY: Duration = Duration::from_secs(20);
const BYSTANDER_TIMEOUT: Duration = Duration::from_secs(8);
const EAGER_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Args)]
pub struct Options {
    /// The reads to try, each on a node of its own [default: all]
    kinds: Vec<Kind>,
    /// How many of the 64 readers take their whole reply. The others read slowly or not at all.
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u8).range(1..=64))]
    eager: u8,
}

pub async fn run(Options { kinds, eager }: Options) -> Result<()> {
    for &kind in if kinds.is_empty() { Kind::value_variants() } else { &kinds } {
        let cluster = Cluster::start(1).await;
        let outcome = check(&cluster, kind, eager.into()).await;
        outcome
            .inspect_err(|_| eprintln!("{}", cluster.nodes[0].stderr()))
            .with_context(|| format!("{kind:?}"))?;
    }
    Ok(())
}

async fn check(cluster: &Cluster, kind: Kind, eager: usize) -> Result<()> {
    let node = &cluster.nodes[0];
    // This needs no privilege, as a cgroup would, and counts memory that is not yet touched too.
    let cap = Some(MOST_MEBIBYTES << 20);
    prlimit(
        Pid::from_raw(node.pid() as i32),
        Resource::Data,
        Rlimit { current: cap, maximum: cap },
    )?;
    let client = cluster.client().await;
    let read = kind.prepare(&client, &node.host).await?;
    let (before, start) = (node.memory("VmHWM"), Instant::now());

    let readers = (0..READERS).map(|number| {
        let read = read.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            if number * eager % READERS < eager {
                return timeout(EAGER_TIMEOUT, read.take(Pace::Eager)).await?;
            }
            // The node may drop these, or refuse them.
            let pace = if number % 3 == 0 { Pace::Slow } else { Pace::Stalled };
            let _ = timeout(LAGGARDS_STAY, read.take(pace)).await;
            Ok(())
        }))
    });
    let mut longest = Duration::ZERO;
    tokio::select! {
        done = try_join_all(readers.map(async |reader| reader.await?)) => done.map(drop)?,
        failed = bystand(&client, node, &mut longest) => failed.context("the bystander")?,
    }
    println!(
        "{kind:?}: {eager} of {READERS} read to the end in {:.0?}. The node's peak went from {before} \
         to {} MiB. A bystander's put and get took {longest:.1?} at most.",
        start.elapsed(),
        node.memory("VmHWM"),
    );
    Ok(())
}

/// It is the same user as the readers, and uses a gateway too.
async fn bystand(client: &Client, node: &Node, longest: &mut Duration) -> Result<()> {
    let table = client.with_timeout(BYSTANDER_TIMEOUT)?.table("t");
    for count in 0u64.. {
        let start = Instant::now();
        table.put("bystander", "f", "q", count.to_be_bytes()).await?;
        let got = table.get("bystander").await?.and_then(|row| row.counter("f", "q"));
        ensure!(got == Some(count as i64), "it read {got:?}, and not {count}");
        let reply = timeout(BYSTANDER_TIMEOUT, wire::fetch(&node.host, "/t/bystander")).await??;
        ensure!(reply.contains("200 OK"), "REST answered {reply}");
        *longest = start.elapsed().max(*longest);
        ensure!(node.memory("VmHWM") < MOST_MEBIBYTES, "the node took over {MOST_MEBIBYTES} MiB");
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
