//! Results as the rows of a Markdown table.

use super::contest::{Contender, Heat, Run};

pub const HEADING: &str = "\
| Workload | Through | A second | p50, ms | p99, ms | Server CPU, µs each | Resident, MiB | Speed | p99 | CPU |
|---|---|---|---|---|---|---|---|---|---|";

/// The median of some figures, and their range.
pub struct Spread {
    pub median: f64,
    low: f64,
    high: f64,
}

impl Spread {
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        Self { median: sorted[sorted.len() / 2], low: sorted[0], high: sorted[sorted.len() - 1] }
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} ({}–{})", short(self.median), short(self.low), short(self.high))
    }
}

/// To three digits.
pub fn short(figure: f64) -> String {
    let excess = if figure.is_normal() { figure.log10().floor() as i32 - 2 } else { 0 };
    let unit = 10f64.powi(excess);
    format!("{:.*}", (-excess).clamp(0, 3) as usize, (figure / unit).round() * unit)
}

/// The last three columns are ratios to the peer's medians.
pub fn print(
    Heat { workload, level, compacts }: Heat,
    shows_level: bool,
    results: &[(Contender, Vec<Run>)],
) {
    let figures = |runs: &[Run]| {
        let figures: [fn(&Run) -> f64; 5] = [
            |run| run.figures.per_second(),
            |run| run.figures.p50.as_secs_f64() * 1e3,
            |run| run.figures.p99.as_secs_f64() * 1e3,
            |run| run.cpu_per_operation() * 1e6,
            |run| (run.used.resident_bytes >> 20) as f64,
        ];
        figures.map(|figure| Spread::of(runs.iter().map(figure)))
    };
    let peer = results.iter().find(|(it, _)| *it == Contender::Peer).map(|(_, runs)| figures(runs));
    let mut title = format!("`{workload}`");
    title.extend(shows_level.then(|| format!(", {level}")));
    title.extend(compacts.then_some(", compacting"));
    for (contender, runs) in results {
        let own = figures(runs);
        let peer = peer.as_ref().filter(|_| *contender != Contender::Peer);
        let ratios =
            [0, 2, 3].map(|it| peer.map(|peer| format!("{:.2}", own[it].median / peer[it].median)));
        let name = match contender {
            Contender::Peer if workload.is_of_files() => "HDFS",
            Contender::Peer => "HBase",
            Contender::Java => "Basalt, Java",
            Contender::Sdk => "Basalt, SDK",
        };
        let [speed, p50, p99, cpu, resident] = &own;
        let [p50, p99, resident] = [p50, p99, resident].map(|it| short(it.median));
        let ratios = ratios.map(Option::unwrap_or_default).join(" | ");
        println!(
            "| {} | {name} | {speed} | {p50} | {p99} | {cpu} | {resident} | {ratios} |",
            std::mem::take(&mut title)
        );
    }
}
