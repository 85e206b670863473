//! Results as Markdown tables: the ratios as each is measured, and then the figures behind them.

use super::contest::{Contender, Heat, Run};
use crate::spread::{Spread, short};

type Figure = fn(&Run) -> f64;
type Results = [(Contender, Vec<Run>)];

const SPEED: Figure = |run| run.figures.per_second();
const CPU: Figure = |run| run.cpu_per_operation() * 1e6;
const P50: Figure = |run| run.figures.p50.as_secs_f64() * 1e3;
const P99: Figure = |run| run.figures.p99.as_secs_f64() * 1e3;
const RESIDENT: Figure = |run| (run.used.resident_bytes >> 20) as f64;

pub const WIDE_HEADING: &str = "| Workload | Speed | Server CPU | p99 \
    | HDFS, a second | Basalt, a second | HDFS's CPU, µs each | Basalt's CPU, µs each |\n\
    |---|---|---|---|---|---|---|---|";

pub struct Report {
    /// What Basalt is compared with.
    peer: &'static str,
    details: Vec<String>,
}

impl Report {
    pub fn start(peer: &'static str) -> Self {
        println!("| Workload | Speed | Server CPU | p99 |\n|---|---|---|---|");
        Self { peer, details: Vec::new() }
    }

    /// Prints Basalt's ratios to the peer, both through the Java client.
    pub fn add(&mut self, heat: Heat, shows_level: bool, results: &Results) {
        let mut title = title(heat, shows_level);
        println!("| {title} | {} |", ratios(results));

        for (contender, runs) in results {
            let side = match contender {
                Contender::Peer => self.peer,
                Contender::Java => "Java",
                Contender::Sdk => "SDK",
                Contender::Sdk256 => "SDK, 256",
            };
            let ranges = [SPEED, CPU].map(|figure| spread(runs, figure).to_string());
            let medians = [P50, P99, RESIDENT].map(|figure| short(spread(runs, figure).median));
            let figures = [&ranges[..], &medians].concat().join(" | ");
            self.details.push(format!("| {} | {side} | {figures} |", std::mem::take(&mut title)));
        }
    }

    pub fn finish(self) {
        println!(
            "\n| Workload | Side | Operations a second | Server CPU, µs each | p50, ms | p99, ms | Resident, MiB |\n\
             |---|---|---|---|---|---|---|\n{}\n",
            self.details.join("\n")
        );
    }
}

pub fn title(heat: Heat, shows_level: bool) -> String {
    let mut title = format!("`{}`", heat.workload);
    title.extend(shows_level.then(|| format!(", {}", heat.level)));
    title.extend(heat.compacts.then_some(", compacting"));
    title
}

/// The ratios and the figures behind them, in one row under [`WIDE_HEADING`].
pub fn wide_row(title: &str, results: &Results) -> String {
    let speeds = sides(results, SPEED).map(|side| side.map(|it| it.to_string()));
    let cpu = sides(results, CPU).map(|side| side.map(|it| short(it.median)));
    let figures = [speeds, cpu].map(|both| both.map(Option::unwrap_or_default)).concat();
    format!("| {title} | {} | {} |", ratios(results), figures.join(" | "))
}

fn ratios(results: &Results) -> String {
    let ratio = |figure| match sides(results, figure) {
        [Some(peer), Some(basalt)] => format!("{:.2}", basalt.median / peer.median),
        _ => String::new(),
    };
    [SPEED, CPU, P99].map(ratio).join(" | ")
}

/// The peer's figure and Basalt's, both through the Java client.
fn sides(results: &Results, figure: Figure) -> [Option<Spread>; 2] {
    [Contender::Peer, Contender::Java].map(|wanted| {
        let (_, runs) = results.iter().find(|(contender, _)| *contender == wanted)?;
        Some(spread(runs, figure))
    })
}

fn spread(runs: &[Run], figure: Figure) -> Spread {
    Spread::of(runs.iter().map(figure))
}
