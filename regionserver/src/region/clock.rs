//! A region's timestamps never go back, whichever servers' clocks they have come from.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

/// How far the times of two servers may be apart.
const SKEW_MS: i64 = 2000;

/// A region's clock. Each method takes the node's time, and those that change the clock are called
/// under the sequencer's lock.
pub struct RegionClock {
    /// The latest timestamp that the region has assigned, or the time of its last flush if later.
    latest_ms: AtomicI64,
    /// The node's time when the region last assigned a timestamp.
    stamped_at_ms: AtomicI64,
}

impl RegionClock {
    /// A checkpoint far in the future came from a wrong clock. It is honoured only to just past
    /// `newest_ms`, the newest cell or tombstone in the region's files, which could hide a write
    /// that is no later.
    pub fn new(checkpoint_ms: i64, newest_ms: i64, now_ms: i64) -> Self {
        let is_far = checkpoint_ms > now_ms + SKEW_MS;
        let latest_ms =
            if is_far { checkpoint_ms.min(newest_ms.saturating_add(1)) } else { checkpoint_ms };
        Self { latest_ms: latest_ms.into(), stamped_at_ms: 0.into() }
    }

    /// The time by which cells expire. Timestamps that are far ahead do not bring it forward.
    pub fn expiry_ms(&self, now_ms: i64) -> i64 {
        self.latest_ms.load(SeqCst).clamp(now_ms, now_ms + SKEW_MS)
    }

    /// Assigns the timestamp of a write. The clock advances even when it is far ahead of the node's
    /// time, so that writes in different milliseconds make different versions.
    pub fn stamp(&self, now_ms: i64) -> i64 {
        let latest_ms = self.latest_ms.load(SeqCst);
        let has_moved = self.stamped_at_ms.swap(now_ms, SeqCst) != now_ms;
        let tick = has_moved && latest_ms > now_ms + SKEW_MS;
        self.advance(now_ms.max(latest_ms.saturating_add(tick.into())))
    }

    /// Advances the clock to at least `time_ms`, and returns its time.
    pub fn advance(&self, time_ms: i64) -> i64 {
        self.latest_ms.fetch_max(time_ms, SeqCst).max(time_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_000_000;
    const FAR: i64 = 9_000_000;

    #[test]
    fn a_server_that_is_a_little_behind_the_last_takes_nothing_back() {
        let clock = RegionClock::new(NOW + 500, 0, NOW);
        assert_eq!([clock.expiry_ms(NOW), clock.stamp(NOW), clock.stamp(NOW + 1)], [NOW + 500; 3]);
        assert_eq!([clock.expiry_ms(FAR), clock.stamp(NOW + 600)], [FAR, NOW + 600]);
    }

    #[test]
    fn cells_from_the_future_hold_timestamps_ahead_and_expire_nothing() {
        let clock = RegionClock::new(FAR + 99, FAR, NOW);
        assert_eq!(clock.expiry_ms(NOW), NOW + SKEW_MS);
        assert_eq!([NOW, NOW, NOW + 7].map(|now| clock.stamp(now)), [FAR + 2, FAR + 2, FAR + 3]);
    }

    #[test]
    fn a_tombstone_that_is_a_little_ahead_hides_no_new_put() {
        assert_eq!(RegionClock::new(FAR, NOW + 500, NOW).stamp(NOW), NOW + 501);
    }

    #[test]
    fn without_such_cells_a_checkpoint_far_ahead_is_forgotten() {
        let clock = RegionClock::new(FAR, NOW - 5, NOW);
        assert_eq!([clock.expiry_ms(NOW), clock.stamp(NOW)], [NOW; 2]);
    }
}
