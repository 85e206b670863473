//! A member's in-memory state for locks: their sessions' leases, and notifications for waiters.

use std::sync::Arc;

use basalt_proto::Result;
use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Config;
use crate::commands::CloseLockSession;
use crate::duties::{CHECKS_PER_LEASE, EXPIRIES_AT_ONCE};
use crate::journal::Journal;
use crate::leases::Leases;
use crate::records::{LockSession, OpenFile};

/// A file's locks are limited because they are one record, which each change rewrites.
pub const MAX_LOCKS_PER_FILE: usize = 1000;
const STRIPES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub enum LockEvent {
    Opened {
        session: u64,
        user: String,
    },
    Closed {
        session: u64,
    },
    /// The file's locks changed, in the edit that took this generation stamp.
    Changed {
        file: u64,
        gen_stamp: u64,
    },
}

pub struct Locks {
    /// The leases are keyed by session, with the session's user as the holder.
    pub leases: Leases,
    /// The generation stamp of the latest lock change to any file of each stripe.
    changes: [watch::Sender<u64>; STRIPES],
}

impl Default for Locks {
    fn default() -> Self {
        Self { leases: Leases::default(), changes: std::array::from_fn(|_| <_>::default()) }
    }
}

impl Locks {
    pub fn restore(&self, sessions: Vec<(u64, LockSession)>) {
        let lease = |(id, session): (u64, LockSession)| {
            (id, OpenFile { holder: session.user, ..OpenFile::default() })
        };
        self.leases.restore(sessions.into_iter().map(lease).collect(), Instant::now());
    }

    pub fn follow(&self, event: LockEvent) {
        match event {
            LockEvent::Opened { session, user } => {
                self.leases.grant(session, &user, Instant::now())
            }
            LockEvent::Closed { session } => self.leases.release(session),
            LockEvent::Changed { file, gen_stamp } => {
                self.stripe(file).send_replace(gen_stamp);
            }
        }
    }

    /// Resolves once the file's locks may have changed since the namespace was at `next_stamp`.
    pub async fn changed_since(&self, file: u64, next_stamp: u64) {
        let _ = self.stripe(file).subscribe().wait_for(|&gen_stamp| gen_stamp >= next_stamp).await;
    }

    /// Ends sessions past the hard limit, on the leader. A session that is only past the soft limit
    /// lasts until another wants one of its locks.
    pub async fn expire_sessions(&self, journal: &Journal, config: &Config) {
        self.leases.renew_all(Instant::now());
        loop {
            sleep(config.lease / CHECKS_PER_LEASE).await;
            let end = |(session, user): (u64, Arc<str>)| async move {
                if let Err(cause) = expire(journal, session, &user).await {
                    tracing::debug!("cannot end lock session {session}: {cause}");
                }
            };
            stream::iter(self.leases.review(Instant::now(), config.lease, config.lease_limit))
                .for_each_concurrent(EXPIRIES_AT_ONCE, end)
                .await;
        }
    }

    fn stripe(&self, file: u64) -> &watch::Sender<u64> {
        &self.changes[file as usize % STRIPES]
    }
}

pub async fn expire(journal: &Journal, session: u64, user: &str) -> Result<()> {
    tracing::info!("the lease of {user:?} on lock session {session} has run out");
    journal.edit_as_leader(CloseLockSession { session, has_expired: true }).await
}
