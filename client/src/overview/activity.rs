//! The nodes' samples, added up.

use std::ops::Range;
use std::time::Duration;

use basalt_proto::activity::{BUCKETS, PERIOD, quantile};
use basalt_proto::node::Sample;

use super::Overview;

/// What a whole cluster did over some time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// Bytes of block data read per second.
    pub read_rate: f64,
    /// Bytes of block data written per second, counting every replica.
    pub write_rate: f64,
    /// Users' calls to name nodes.
    pub files: Calls,
    /// Their calls to region servers.
    pub rows: Calls,
}

/// Calls of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    /// Calls per second.
    pub rate: f64,
    /// The median latency, if there were any calls.
    pub median: Option<Duration>,
    /// The 99th percentile of latency, if there were any calls.
    pub tail: Option<Duration>,
}

impl Overview {
    /// The activity over the samples in `ages`, where 0 is the latest. It is `None` if no node has
    /// given one.
    pub fn activity(&self, ages: Range<usize>) -> Option<Activity> {
        let kept = self.reports().map(|(_, report)| report.samples.len()).max()?;
        let ages = Some(ages.start..ages.end.min(kept)).filter(|ages| !ages.is_empty())?;
        let seconds = PERIOD.as_secs_f64() * ages.len() as f64;
        let samples = (self.reports())
            .flat_map(|(_, report)| report.samples.iter().skip(ages.start).take(ages.len()));
        let rate = |of: fn(&Sample) -> u64| samples.clone().map(of).sum::<u64>() as f64 / seconds;
        let calls = |of: fn(&Sample) -> &[u64]| {
            let mut counts = [0; BUCKETS.len() + 1];
            for sample in samples.clone() {
                counts.iter_mut().zip(of(sample)).for_each(|(sum, count)| *sum += count);
            }
            let rate = counts.iter().sum::<u64>() as f64 / seconds;
            Calls { rate, median: quantile(&counts, 0.5), tail: quantile(&counts, 0.99) }
        };
        Some(Activity {
            read_rate: rate(|sample| sample.read_bytes),
            write_rate: rate(|sample| sample.written_bytes),
            files: calls(|sample| &sample.file_calls),
            rows: calls(|sample| &sample.row_calls),
        })
    }
}
