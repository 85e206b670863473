//! The cost of secure mode: the same workloads on two clusters, which take turns.

use std::time::Duration;

use anyhow::Result;
use basalt_harness::Cluster;
use basalt_workload::{Driver, Level, Sizes, Workload};

use crate::memory;
use crate::spread::Spread;

const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_secs(1);
const SIZES: Sizes = Sizes { file_mib: 256, files: 5000, rows: 50_000 };

pub async fn run(open: Cluster, secure: Cluster) -> Result<()> {
    use Workload::*;
    let clients = [open.client().await, secure.client().await];
    let mut drivers = clients.map(|client| Driver::new(&client, "/bench", "bench", SIZES));
    println!("| Workload | Open, a second | Secure, a second | Ratio |\n|---|---|---|---|");
    for workload in [Write, Read, RandomRead, Flush, SmallFiles, Mkdir, Stat, YcsbA, YcsbC, Scan] {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let mut rates = [0.0; 2];
            for (driver, rate) in drivers.iter_mut().zip(&mut rates) {
                driver.prepare(workload).await?;
                memory::warm(if workload == Write { 1 << 30 } else { 64 << 20 });
                *rate = driver.run(workload, Level::Sync, TURN).await?.per_second();
            }
            rounds.push(rates);
        }
        let of = |figure: fn(&[f64; 2]) -> f64| Spread::of(rounds.iter().map(figure));
        println!(
            "| `{workload}` | {} | {} | {} |",
            of(|it| it[0]),
            of(|it| it[1]),
            of(|it| it[1] / it[0])
        );
    }
    Ok(())
}
