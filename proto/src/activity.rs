//! How nodes measure what they do, so that their samples can be added up.

use std::time::Duration;

/// What one sample covers.
pub const PERIOD: Duration = Duration::from_secs(2);
pub const KEPT_SAMPLES: usize = 150;
/// The upper bounds of the buckets in which calls are counted, in seconds. A final bucket has no
/// bound.
pub const BUCKETS: [f64; 18] = [
    0.000_025, 0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1,
    0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
];

/// The time within which this share of the calls ended, assuming an even spread within each bucket.
pub fn quantile(counts: &[u64], share: f64) -> Option<Duration> {
    let mut left = counts.iter().sum::<u64>() as f64 * share;
    for (place, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
        if left <= count as f64 {
            let bound = |place: usize| BUCKETS[place.min(BUCKETS.len() - 1)];
            let lower = place.checked_sub(1).map_or(0.0, bound);
            let seconds = lower + (bound(place) - lower) * left / count as f64;
            return Some(Duration::from_secs_f64(seconds));
        }
        left -= count as f64;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_lie_within_their_buckets() {
        let mut counts = [0; BUCKETS.len() + 1];
        assert_eq!(quantile(&counts, 0.5), None);
        (counts[5], counts[BUCKETS.len()]) = (50, 50);
        assert_eq!(quantile(&counts, 0.25), Some(Duration::from_micros(750)));
        assert_eq!(quantile(&counts, 0.99), Some(Duration::from_secs(10)));
    }
}
