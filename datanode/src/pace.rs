//! Keeps blocking work to a rate, and ends it when the node stops.

use std::time::{Duration, Instant};

use basalt_proto::{Result, bail};
use bytesize::ByteSize;
use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Halt {
    is_called: Mutex<bool>,
    called: Condvar,
}

impl Halt {
    pub fn call(&self) {
        *self.is_called.lock() = true;
        self.called.notify_all();
    }

    /// Sleeps, and fails as soon as the node stops.
    pub fn pause(&self, duration: Duration) -> Result<()> {
        let mut is_called = self.is_called.lock();
        if !duration.is_zero() {
            self.called.wait_while_for(&mut is_called, |is_called| !*is_called, duration);
        }
        if *is_called {
            bail!(Unavailable, "the data node is stopping");
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        self.pause(Duration::ZERO)
    }
}

/// A rate that any number of threads share.
pub struct Pace {
    bytes_per_second: f64,
    /// The time by which all the bytes booked so far may have been moved.
    clear_at: Mutex<Instant>,
}

impl Pace {
    pub fn new(rate: ByteSize) -> Self {
        Self { bytes_per_second: rate.as_u64() as f64, clear_at: Mutex::new(Instant::now()) }
    }

    /// How long to wait before moving `bytes`.
    pub fn book(&self, bytes: u64, now: Instant) -> Duration {
        let mut clear_at = self.clear_at.lock();
        let start = now.max(*clear_at);
        *clear_at = start + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
        start - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bookings_queue_up_and_idle_time_earns_nothing() {
        let (pace, second) = (Pace::new(ByteSize(100)), Duration::from_secs(1));
        let now = Instant::now();
        assert_eq!(
            [200, 100, 100].map(|bytes| pace.book(bytes, now)),
            [0, 2, 3].map(|n| n * second)
        );
        assert_eq!(
            [100, 100].map(|bytes| pace.book(bytes, now + 60 * second)),
            [Duration::ZERO, second]
        );
    }
}
