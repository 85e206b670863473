//! Results as the rows of a Markdown table.

use super::contest::{Contender, Heat, Run};
use crate::spread::{Spread, short};

/// A cell with several figures has one for each contender. The ratios are Basalt's through Java.
pub const HEADING: &str = "\
| Workload | Speed | CPU | p99 | A second | Server CPU, µs each | p50, ms | p99, ms | Resident, MiB |
|---|---|---|---|---|---|---|---|---|";

pub fn print(
    Heat { workload, level, compacts }: Heat,
    shows_level: bool,
    results: &[(Contender, Vec<Run>)],
) {
    type Figure = fn(&Run) -> f64;
    let [speed, cpu, p50, p99, resident]: [Figure; 5] = [
        |run| run.figures.per_second(),
        |run| run.cpu_per_operation() * 1e6,
        |run| run.figures.p50.as_secs_f64() * 1e3,
        |run| run.figures.p99.as_secs_f64() * 1e3,
        |run| (run.used.resident_bytes >> 20) as f64,
    ];
    let spreads = |figure| results.iter().map(move |(_, runs)| Spread::of(runs.iter().map(figure)));
    let median = |figure, wanted| {
        let place = results.iter().position(|(contender, _)| *contender == wanted)?;
        Some(spreads(figure).nth(place)?.median)
    };
    let ratios = [speed, cpu, p99].map(|figure| {
        let both = median(figure, Contender::Java).zip(median(figure, Contender::Peer));
        both.map(|(basalt, peer)| format!("{:.2}", basalt / peer)).unwrap_or_default()
    });
    let each = |figure, show: fn(Spread) -> String| {
        spreads(figure).map(show).collect::<Vec<_>>().join(" / ")
    };
    let ranges = [speed, cpu].map(|figure| each(figure, |it| it.to_string()));
    let medians = [p50, p99, resident].map(|figure| each(figure, |it| short(it.median)));

    let mut title = format!("`{workload}`");
    title.extend(shows_level.then(|| format!(", {level}")));
    title.extend(compacts.then_some(", compacting"));
    println!("| {title} | {} |", [&ratios[..], &ranges, &medians].concat().join(" | "));
}
