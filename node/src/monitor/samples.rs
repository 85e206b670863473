//! The last few minutes of a node's activity.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use basalt_datanode::Traffic;
use basalt_proto::activity::{BUCKETS, KEPT_SAMPLES};
use basalt_proto::node::Sample;
use basalt_proto::rpc::Role;
use parking_lot::Mutex;

type Counts = [AtomicU64; BUCKETS.len() + 1];

#[derive(Default)]
pub struct Samples {
    file_calls: Counts,
    row_calls: Counts,
    /// The finished samples, latest first, and the traffic totals at the end of the latest.
    closed: Mutex<(VecDeque<Sample>, Traffic)>,
}

impl Samples {
    pub fn count(&self, role: Role, took: Duration) {
        let counts = match role {
            Role::NameNode => &self.file_calls,
            Role::RegionServer => &self.row_calls,
            _ => return,
        };
        counts[BUCKETS.partition_point(|&bound| bound < took.as_secs_f64())].fetch_add(1, Relaxed);
    }

    pub fn close_one(&self, traffic: Traffic) {
        let take = |counts: &Counts| counts.iter().map(|count| count.swap(0, Relaxed)).collect();
        let (samples, counted) = &mut *self.closed.lock();
        samples.push_front(Sample {
            read_bytes: traffic.read_bytes - counted.read_bytes,
            written_bytes: traffic.written_bytes - counted.written_bytes,
            file_calls: take(&self.file_calls),
            row_calls: take(&self.row_calls),
        });
        samples.truncate(KEPT_SAMPLES);
        *counted = traffic;
    }

    pub fn latest(&self, count: usize) -> Vec<Sample> {
        self.closed.lock().0.iter().take(count).cloned().collect()
    }
}
