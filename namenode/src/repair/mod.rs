//! Keeps each finished block on the right number of the right nodes. The leader drives it.
//!
//! Events mark single blocks for a recheck, and a change among the nodes starts a `pass` over
//! their blocks. Either way `plan` says how urgent a block is, it waits in the `queue`, `replicate`
//! re-replicates it, and `trim` removes excess replicas. Decommissioning a node and balancing are
//! the same work at a lower urgency.

mod balance;
mod pass;
mod plan;
mod queue;
mod replicate;
#[cfg(test)]
mod tests;
mod trim;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use self::balance::Balancer;
pub use self::pass::BlockStats;
use self::plan::DataNodeStates;
use self::queue::Queue;
pub use self::queue::RecheckQueue;
use self::trim::Trimmer;
use crate::Config;
use crate::data_nodes::DataNodes;
use crate::journal::Journal;
use crate::leases::Leases;

const TICK: Duration = Duration::from_millis(500);
/// A new leader ticks this fast at first, since a cluster is not healthy until blocks are counted.
const FIRST_TICKS: Duration = Duration::from_millis(25);
const FIRST_TICKS_FOR: Duration = Duration::from_secs(5);
/// Faults that cannot be repaired are recounted after this many times as long as a pass takes.
const RECOUNT_REST: u32 = 10;
/// The longest time between passes over all blocks, unless no block or replica has changed.
const PASS_INTERVAL: Duration = Duration::from_mins(10);
/// After this long without work, the nodes' heartbeats show what the work did.
const SETTLING: Duration = Duration::from_secs(2);
/// For this long, and while there is no news, the same states of the nodes serve for any block.
const RECENT: Duration = Duration::from_millis(100);
const RECHECKS_PER_READ: usize = 200;
/// Lets blocks to recheck accumulate, so that a stream of small files costs few reads.
const RECHECK_PAUSE: Duration = Duration::from_millis(50);
const JOBS_PER_NODE: usize = 4;
const MOST_JOBS: usize = 1024;

pub struct Repairer {
    journal: Journal,
    nodes: Arc<DataNodes>,
    leases: Arc<Leases>,
    config: Config,
    queue: Mutex<Queue>,
    queued: Notify,
    listening_since: Instant,
    /// The nodes' states as last taken, with the time and the registry's count of news.
    recent: Mutex<Option<(Arc<DataNodeStates>, Instant, u64)>>,
    /// The latest block counts, and how many times they have been invalidated.
    stats: Mutex<(Option<BlockStats>, u64)>,
    /// An event has shown a fault since the last pass began.
    has_uncounted: AtomicBool,
}

/// Clears the block counts and the queue when this member stops leading.
struct Leading<'a>(&'a Repairer);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.recount();
        *self.0.queue.lock() = Queue::default();
    }
}

impl Repairer {
    pub fn new(
        journal: Journal,
        nodes: Arc<DataNodes>,
        leases: Arc<Leases>,
        config: Config,
    ) -> Self {
        let (queue, queued, recent, stats, has_uncounted) = Default::default();
        let listening_since = Instant::now();
        Self {
            journal,
            nodes,
            leases,
            config,
            queue,
            queued,
            listening_since,
            recent,
            stats,
            has_uncounted,
        }
    }

    pub fn stats(&self) -> Option<BlockStats> {
        let mut stats = self.stats.lock().0.clone()?;
        // A report that ends between these two looks changes the roll.
        let is_doubted = self.nodes.lock().doubts_locations(Instant::now());
        stats.blocks.is_outdated = is_doubted || stats.roll != self.node_states().roll();
        Some(stats)
    }

    /// Drops the block counts, and those of any pass under way.
    pub fn recount(&self) {
        let mut stats = self.stats.lock();
        *stats = (None, stats.1 + 1);
    }

    /// Runs for as long as this member leads.
    pub async fn run(&self) {
        let _guards = (Leading(self), self.nodes.rechecks.collect());
        let (trimmer, rounds) = Trimmer::new(&self.journal, &self.nodes);
        tokio::join!(rounds, self.work(&trimmer), self.recheck_blocks(), self.make_passes());
    }

    fn node_states(&self) -> Arc<DataNodeStates> {
        self.node_states_within(Duration::ZERO)
    }

    /// The states for work on single blocks, which is too frequent to take them afresh.
    fn recent_node_states(&self) -> Arc<DataNodeStates> {
        self.node_states_within(RECENT)
    }

    fn node_states_within(&self, age: Duration) -> Arc<DataNodeStates> {
        let (mut recent, nodes, now) = (self.recent.lock(), self.nodes.lock(), Instant::now());
        if let Some((states, taken, news)) = &*recent
            && now - *taken < age
            && *news == nodes.news
        {
            return states.clone();
        }
        let (all, news) = (nodes.node_states(now), nodes.news);
        drop(nodes);
        let states = DataNodeStates::new(all, now, self.listening_since, self.config.repair_after);
        recent.insert((Arc::new(states), now, news)).0.clone()
    }

    async fn work(&self, trimmer: &Trimmer) {
        let mut jobs = FuturesUnordered::new();
        let mut quiet_until = Instant::now();
        loop {
            let limit = (JOBS_PER_NODE * self.nodes.lock().registered().len()).min(MOST_JOBS);
            while let Some((id, planned)) = self.queue.lock().start(limit) {
                jobs.push(async move { (id, self.replicate(trimmer, id, planned).await) });
            }
            tokio::select! {
                () = self.queued.notified() => {}
                Some((id, outcome)) = jobs.next() => {
                    // A move that stops halfway leaves a block that no pass has seen unsettled.
                    self.nodes.rechecks.note_unsettled([id]);
                    let mut queue = self.queue.lock();
                    queue.finish(id);
                    queue.has_leftovers |= outcome.is_err();
                    if let (Err(cause), true) = (outcome, Instant::now() >= quiet_until) {
                        tracing::warn!("block {id} cannot be repaired yet: {cause}");
                        quiet_until = Instant::now() + Duration::from_mins(1);
                    }
                }
            }
        }
    }

    async fn recheck_blocks(&self) {
        loop {
            let ids = self.nodes.rechecks.take(RECHECKS_PER_READ);
            if ids.is_empty() {
                self.nodes.rechecks.arrived.notified().await;
                sleep(RECHECK_PAUSE).await;
                continue;
            }
            match self.look_up(ids).await {
                Ok(records) => {
                    let mut found = BlockStats::default();
                    self.assess(&self.recent_node_states(), &records, &mut found, &mut None);
                    self.has_uncounted.fetch_or(found.has_faults(), Relaxed);
                }
                Err(_) => self.queue.lock().has_leftovers = true,
            }
        }
    }

    async fn make_passes(&self) {
        let (mut outline, mut ended, mut busy_at) =
            (Default::default(), Instant::now(), Instant::now());
        // A pass that found work is followed by another, which counts afresh and may balance.
        let (mut follow_up, mut retry_after) = (false, SETTLING);
        let (began, mut recount_after, mut has_failed) = (Instant::now(), SETTLING, false);
        loop {
            sleep(if began.elapsed() < FIRST_TICKS_FOR { FIRST_TICKS } else { TICK }).await;
            let (node_states, now) = (self.node_states(), Instant::now());
            if !self.queue.lock().is_idle() {
                (busy_at, follow_up) = (now, true);
            }
            let is_settled = now - busy_at.max(ended) >= SETTLING;
            let (stats, edition) = self.stats.lock().clone();
            let mut dependents = stats.iter().flat_map(|stats| stats.dependents.values());
            let is_draining = dependents.any(|on| on.blocks + on.open_files > 0);
            let pause = match self.queue.lock().has_leftovers {
                // Decommissioning is recounted at its own pace, whatever else keeps failing.
                true if is_draining || stats.is_none() => SETTLING,
                true => retry_after,
                false if follow_up || is_draining || stats.is_none() => SETTLING,
                false => Duration::MAX,
            };
            // The count is kept current even if repair can do nothing, as when a node is gone.
            let has_faults = self.has_uncounted.load(Relaxed)
                || stats.as_ref().is_some_and(BlockStats::has_faults);
            let pause = if has_faults { pause.min(recount_after) } else { pause };
            let has_changed = node_states.outline() != outline
                || stats.as_ref().is_some_and(|it| it.roll != node_states.roll());
            let is_stale = stats.as_ref().and_then(|it| it.scanned).is_some_and(|(at, changes)| {
                now - at >= PASS_INTERVAL && changes != self.nodes.lock().changes
            });
            let is_overdue = is_stale && (!has_failed || now - ended >= PASS_INTERVAL);
            let is_due = has_changed || is_overdue || (is_settled && now - ended >= pause);
            if !node_states.are_known() || !(is_due || self.nodes.rechecks.take_overflow()) {
                continue;
            }

            let is_retry = std::mem::take(&mut self.queue.lock().has_leftovers) && !has_changed;
            retry_after = if is_retry { (retry_after * 2).min(PASS_INTERVAL) } else { SETTLING };
            let balancer = Balancer::new(&node_states, self.config.balance_slack.as_u64());
            let balancer = balancer.filter(|_| self.config.balance && node_states.are_all_here());
            follow_up = balancer.is_some() && !is_settled;
            outline = node_states.outline();
            self.has_uncounted.store(false, Relaxed);
            let mut balancer = balancer.filter(|_| is_settled);
            // A pass that failed has taken the unsettled blocks with it.
            let previous = stats.filter(|_| !is_stale && !has_failed && balancer.is_none());
            let outcome = self.pass(previous.as_ref(), &mut balancer).await;
            has_failed = outcome.is_err();
            match outcome {
                Ok(stats) => {
                    let mut kept = self.stats.lock();
                    kept.0 = (kept.1 == edition).then_some(stats);
                }
                Err(_) => self.queue.lock().has_leftovers = true,
            }
            follow_up |= !self.queue.lock().is_idle();
            ended = Instant::now();
            recount_after = ((ended - now) * RECOUNT_REST).max(SETTLING);
        }
    }
}
