//! Hedged reads: a replica that is slow to answer is raced by another.

use std::time::Duration;

use basalt_proto::block::DataNodeInfo;
use basalt_proto::{Error, Result};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::Client;

const SHORTEST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
const MOST_RACERS: usize = 3;
/// Each answer earns one credit and an early hedge costs this many, so that a cluster which is slow
/// everywhere gets 5% more reads and not twice as many.
const HEDGE_COST: u32 = 20;
const MOST_CREDIT: u32 = 16 * HEDGE_COST;

/// How long a client's reads usually wait, and how many hedges it can afford.
#[derive(Default)]
pub(crate) struct Hedging(Mutex<Pace>);

#[derive(Default)]
struct Pace {
    /// Moving averages of the wait and its deviation, like TCP's round-trip estimates.
    mean: Duration,
    deviation: Duration,
    spent: u32,
}

impl Pace {
    fn answered(&mut self, after: Duration) {
        self.deviation = (self.deviation * 3 + self.mean.abs_diff(after)) / 4;
        self.mean = (self.mean * 7 + after) / 8;
        self.spent = self.spent.saturating_sub(1);
    }

    fn delay(&self) -> Duration {
        (self.mean * 2 + self.deviation * 4).clamp(SHORTEST_DELAY, LONGEST_DELAY)
    }

    fn afford_hedge(&mut self) -> bool {
        let affordable = self.spent + HEDGE_COST <= MOST_CREDIT;
        self.spent += if affordable { HEDGE_COST } else { 0 };
        affordable
    }
}

impl Hedging {
    /// Resolves when another hedged read is due. Without credit it waits longer, but still
    /// resolves, so that a frozen node is left behind.
    async fn due(&self) {
        let delay = self.0.lock().delay();
        sleep(delay).await;
        if !self.0.lock().afford_hedge() {
            sleep(LONGEST_DELAY).await;
        }
    }
}

/// The first success of `attempt` at any of `nodes`. They are tried in order, each when those before
/// it have failed or are overdue. Every failure is added to `failed`.
pub(crate) async fn race<'a, T, F: Future<Output = Result<T>>>(
    client: &Client,
    nodes: &[&'a DataNodeInfo],
    failed: &mut Vec<(u64, Error)>,
    mut attempt: impl FnMut(&'a DataNodeInfo) -> F,
) -> Option<(u64, T)> {
    let (hedging, excluded_nodes) = (&client.shared.hedging, &client.shared.excluded_nodes);
    let (mut racers, mut running) = (FuturesUnordered::new(), Vec::new());
    let mut waiting = nodes.iter().copied();
    loop {
        if let Some(node) = waiting.next() {
            let started = Instant::now();
            racers.push(attempt(node).map(move |outcome| (node, started, outcome)));
            running.push(node.id);
        }
        let may_hedge = waiting.len() > 0 && running.len() < MOST_RACERS;
        let (node, started, outcome) = tokio::select! {
            biased;
            finished = racers.next() => finished?,
            () = hedging.due(), if may_hedge => continue,
        };
        match outcome {
            Ok(value) => {
                hedging.0.lock().answered(started.elapsed());
                let overtaken = running.into_iter().take_while(|id| *id != node.id);
                overtaken.for_each(|id| excluded_nodes.note_slow(id));
                return Some((node.id, value));
            }
            Err(cause) => {
                if cause.is_transient() {
                    excluded_nodes.note_slow(node.id);
                }
                running.retain(|id| *id != node.id);
                let at = format_args!("data node {}", node.transfer_address);
                failed.push((node.id, cause.context(at)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use basalt_proto::bail;

    use super::*;

    #[test]
    fn the_delay_follows_the_answers_and_hedges_are_rationed() {
        let mut pace = Pace::default();
        assert_eq!(pace.delay(), SHORTEST_DELAY);
        (0..100).for_each(|_| pace.answered(Duration::from_millis(200)));
        assert!((390..420).contains(&pace.delay().as_millis()), "{:?}", pace.delay());

        assert_eq!((0..100).filter(|_| pace.afford_hedge()).count(), 16);
        (0..40).for_each(|_| pace.answered(Duration::from_secs(9)));
        assert_eq!((0..100).filter(|_| pace.afford_hedge()).count(), 2);
        assert_eq!(pace.delay(), LONGEST_DELAY);
    }

    #[tokio::test]
    async fn a_silent_node_is_overtaken_and_remembered_and_no_spare_is_asked() {
        let client = crate::client::system_client(&Default::default(), 0);
        let nodes = [1, 2, 3, 4].map(|id| DataNodeInfo { id, ..Default::default() });
        let mut failed = Vec::new();
        let attempt = async |node: &DataNodeInfo| match node.id {
            1 => std::future::pending().await,
            2 => bail!(Corrupt, "damaged"),
            3 => Ok("bytes"),
            _ => unreachable!("the race was over"),
        };
        let won = race(&client, &nodes.each_ref(), &mut failed, attempt).await;
        assert_eq!((won, failed.len(), failed[0].0), (Some((3, "bytes")), 1, 2));
        let doubted = [1, 2, 3].map(|node| client.shared.excluded_nodes.doubt(node).is_some());
        assert_eq!(doubted, [true, false, false]);
    }
}
