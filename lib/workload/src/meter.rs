//! Counting and timing operations.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use hdrhistogram::Histogram;

use crate::LANES;

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    pub operations: u64,
    pub took: Duration,
    pub p50: Duration,
    pub p99: Duration,
}

impl Figures {
    pub fn per_second(&self) -> f64 {
        self.operations as f64 / self.took.as_secs_f64()
    }
}

pub struct Meter {
    started: Instant,
    time: Duration,
    lanes: usize,
    nanoseconds: RefCell<Histogram<u64>>,
}

impl Meter {
    pub fn start(time: Duration) -> Self {
        let nanoseconds = Histogram::new(3).expect("three digits are allowed").into();
        Self { started: Instant::now(), time, lanes: LANES, nanoseconds }
    }

    pub fn with_lanes(self, lanes: usize) -> Self {
        Self { lanes, ..self }
    }

    pub fn has_time(&self) -> bool {
        self.started.elapsed() < self.time
    }

    pub async fn time<T, E>(&self, operation: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let started = Instant::now();
        let done = operation.await?;
        *self.nanoseconds.borrow_mut() += started.elapsed().as_nanos() as u64;
        Ok(done)
    }

    /// Times `operation` in every lane, giving it the numbers below `count`, while there is time.
    pub async fn repeat(
        &self,
        count: u64,
        operation: impl AsyncFn(u64) -> Result<()>,
    ) -> Result<()> {
        let next = Cell::new(0);
        let lane = async || {
            while next.get() < count && self.has_time() {
                self.time(operation(next.replace(next.get() + 1))).await?;
            }
            Ok(())
        };
        (0..self.lanes).map(|_| lane()).collect::<FuturesUnordered<_>>().try_collect().await
    }

    pub fn figures(self) -> Figures {
        let (took, times) = (self.started.elapsed(), self.nanoseconds.into_inner());
        let [p50, p99] =
            [0.5, 0.99].map(|share| Duration::from_nanos(times.value_at_quantile(share)));
        Figures { operations: times.len(), took, p50, p99 }
    }
}

/// All of them, untimed.
pub async fn each(count: u64, operation: impl AsyncFn(u64) -> Result<()>) -> Result<()> {
    Meter::start(Duration::MAX).repeat(count, operation).await
}
