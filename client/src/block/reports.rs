//! Tells the name node of replicas that failed their checksums, without holding up the read.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use basalt_proto::block::Block;
use basalt_proto::namenode::Suspect;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::Client;

/// Past this many reports in `PERIOD`, corrupt replicas are left to later reads and to the
/// scrubbers.
const MOST_REPORTS: usize = 256;
const PERIOD: Duration = Duration::from_secs(60);
/// How long a report is retried.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Reports {
    /// The block, node and time of each recent report, oldest first.
    recent: Mutex<VecDeque<(Block, u64, Instant)>>,
    sending: TaskTracker,
}

impl Default for Reports {
    fn default() -> Self {
        let sending = TaskTracker::new();
        // A closed tracker still takes tasks, and can be waited for.
        sending.close();
        Self { recent: Mutex::default(), sending }
    }
}

impl Reports {
    pub fn send(&self, client: &Client, block: Block, node: u64) {
        if !self.admit(block, node, Instant::now()) {
            return;
        }
        let client = client.with_timeout(TIMEOUT).unwrap_or_else(|_| client.clone());
        self.sending.spawn(async move {
            let suspect = Suspect { block: Some(block), nodes: vec![node], wait: false };
            if let Err(failure) = client.ask(suspect).await {
                tracing::warn!("cannot report a damaged replica of block {}: {failure}", block.id);
            }
        });
    }

    pub async fn sent(&self) {
        self.sending.wait().await;
    }

    fn admit(&self, block: Block, node: u64, now: Instant) -> bool {
        let mut recent = self.recent.lock();
        while recent.pop_front_if(|(.., at)| now - *at > PERIOD).is_some() {}
        let is_due = recent.len() < MOST_REPORTS
            && !recent.iter().any(|report| (report.0, report.1) == (block, node));
        recent.extend(is_due.then_some((block, node, now)));
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_are_neither_repeated_nor_unlimited() {
        let (reports, now) = (Reports::default(), Instant::now());
        let admit = |id, at| reports.admit(Block { id, gen_stamp: 1, length: 1 }, 7, at);
        assert!(admit(0, now) && !admit(0, now));
        assert_eq!((1..1000).filter(|&id| admit(id, now)).count(), MOST_REPORTS - 1);
        assert!(admit(0, now + 2 * PERIOD));
    }
}
