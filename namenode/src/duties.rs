//! The leader's background work. Each duty starts afresh whenever a member begins to lead.

use std::sync::Arc;
use std::time::Duration;

use basalt_clock::{Backoff, now_ms};
use basalt_proto::version::FIRST;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::commands::{Abandon, Migrate, Reclaim, Register, RunSchedule};
use crate::data_nodes::{DataNodes, Registry};
use crate::journal::Journal;
use crate::leases::Leases;
use crate::machine::Machine;
use crate::open_lengths::OpenLengths;
use crate::recovery::Recoverer;
use crate::repair::Repairer;
use crate::state::FORMAT;
use crate::{Config, trash};

/// Small enough that calls queued behind one such edit barely notice it.
const RECLAIM_BUDGET: u32 = 256;
const MIGRATION_BUDGET: u32 = 256;
const SCHEDULE_CHECK: Duration = Duration::from_millis(500);
const SCHEDULES_AT_ONCE: usize = 32;
pub const CHECKS_PER_LEASE: u32 = 20;
pub const EXPIRIES_AT_ONCE: usize = 64;
const PREALLOCATION_CHECK: Duration = Duration::from_secs(2);
const REGISTRATION_CHECK: Duration = Duration::from_secs(60);

/// Runs every duty whenever this member leads, until the Raft group stops.
pub async fn run(
    journal: Journal,
    machine: Machine,
    repairer: Arc<Repairer>,
    evictions: Arc<trash::Evictions>,
    open_lengths: OpenLengths,
    config: Config,
) {
    let Machine { leases, locks, data_nodes, garbage_queued } = machine;
    let recoverer = Recoverer::new(journal.clone(), leases.clone(), data_nodes.clone());
    let duties = || async {
        tokio::join!(
            recoverer.run(),
            repairer.run(),
            expire_leases(&journal, &leases, &config),
            end_preallocations(&journal),
            locks.expire_sessions(&journal, &config),
            trash::run(&journal, config.trash),
            evictions.run(&journal, &data_nodes, &config),
            reclaim_garbage(&journal, &garbage_queued),
            register_data_nodes(&journal, &data_nodes),
            migrate(&journal),
            run_schedules(&journal, &open_lengths),
        );
    };
    journal.raft_group.while_leading(duties).await;
}

async fn expire_leases(journal: &Journal, leases: &Leases, config: &Config) {
    leases.renew_all(Instant::now());
    loop {
        sleep(config.lease / CHECKS_PER_LEASE).await;
        let expire = |(file, holder): (u64, Arc<str>)| async move {
            tracing::info!("the lease of {holder:?} on file {file} has run out");
            let abandon = Abandon { file, holder: holder.to_string() };
            if let Err(cause) = journal.edit_as_leader(abandon).await {
                tracing::debug!("cannot take file {file} from its writer: {cause}");
            }
        };
        stream::iter(leases.review(Instant::now(), config.lease, config.lease_limit))
            .for_each_concurrent(EXPIRIES_AT_ONCE, expire)
            .await;
    }
}

async fn end_preallocations(journal: &Journal) {
    loop {
        let expired = journal.read(|it| it.expired_preallocations(basalt_clock::now_ms(), 1)).await;
        let is_due = expired.is_ok_and(|expired| !expired.is_empty());
        if !is_due || journal.edit_as_leader(crate::commands::EndPreallocations {}).await.is_err() {
            sleep(PREALLOCATION_CHECK).await;
        }
    }
}

async fn reclaim_garbage(journal: &Journal, queued: &Notify) {
    let mut backoff = Backoff::default();
    loop {
        if journal.read(|namespace| namespace.has_garbage()).await == Ok(false) {
            // The notification can come before the garbage is readable, so do not check again.
            queued.notified().await;
        }
        if let Err(cause) = journal.edit_as_leader(Reclaim { budget: RECLAIM_BUDGET }).await {
            tracing::debug!("cannot reclaim deleted files: {cause}");
            backoff.pause().await;
        }
    }
}

async fn migrate(journal: &Journal) {
    journal.raft_group.version_after(FIRST).await;
    let (mut backoff, mut told) = (Backoff::default(), None);
    loop {
        if let Ok(counters) = journal.read(|namespace| namespace.superblock()).await {
            let (next, end) = (counters.first_unmigrated, counters.end_of_unmigrated);
            let percent = (100 * u128::from(next)).checked_div(end.into()).unwrap_or(0);
            if (next < end || told.is_some()) && told.replace(percent / 10) != Some(percent / 10) {
                tracing::info!("the namespace is {percent}% migrated to format {FORMAT}");
            }
            if next == end && counters.version == FORMAT {
                return;
            }
        }
        if let Err(cause) = journal.edit_as_leader(Migrate { budget: MIGRATION_BUDGET }).await {
            tracing::debug!("cannot migrate the namespace: {cause}");
            backoff.pause().await;
        }
    }
}

async fn run_schedules(journal: &Journal, open_lengths: &OpenLengths) {
    loop {
        let due = journal.read(|namespace| namespace.due_schedules(now_ms(), SCHEDULES_AT_ONCE));
        let due = due.await.unwrap_or_default();
        let has_more = due.len() == SCHEDULES_AT_ONCE;
        open_lengths.record(due.iter().map(|(directory, _)| *directory).collect()).await;
        let run = |(directory, name)| journal.edit_as_leader(RunSchedule { directory, name });
        let outcome = try_join_all(due.into_iter().map(run)).await;
        if let Err(cause) = &outcome {
            tracing::debug!("cannot take a scheduled snapshot: {cause}");
        }
        if !has_more || outcome.is_err() {
            sleep(SCHEDULE_CHECK).await;
        }
    }
}

async fn register_data_nodes(journal: &Journal, data_nodes: &DataNodes) {
    let mut backoff = Backoff::default();
    loop {
        let mut nodes = Vec::new();
        let found = |registry: &Registry, now| {
            nodes = registry.to_register(now);
            !nodes.is_empty()
        };
        data_nodes.wait(Instant::now() + REGISTRATION_CHECK, found).await;
        if !nodes.is_empty()
            && let Err(cause) = journal.edit_as_leader(Register { nodes }).await
        {
            tracing::debug!("cannot register data nodes: {cause}");
            backoff.pause().await;
        }
    }
}
