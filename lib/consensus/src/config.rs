use std::time::Duration;

use basalt_proto::{Result, bail, error};
use bytesize::ByteSize;
use documented::DocumentedFields;
use openraft::SnapshotPolicy;
use serde::{Deserialize, Serialize};

/// A member may lag by this many snapshot intervals and still catch up from the log.
const INTERVALS_KEPT: u64 = 10;

/// The settings of a quorum. Give all its members the same timings.
#[derive(Clone, Debug, Deserialize, Serialize, DocumentedFields)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How often a leader contacts each follower, and how long it waits for the answer. From 10ms.
    #[serde(with = "humantime_serde")]
    pub heartbeat_interval: Duration,
    /// A silent leader is replaced after two to three times this, and a dead one after 4/3 of it.
    /// From three heartbeats to 60s.
    #[serde(with = "humantime_serde")]
    pub election_timeout: Duration,
    /// The state is made durable after this many entries, which bounds the replay after a crash.
    /// From 1 to 100000000.
    pub snapshot_interval: u64,
    /// The most memory that each quorum uses to cache its state. From 1MiB.
    pub cache_size: ByteSize,
    /// How often the members read their whole states, and compare checksums of them. From 1s.
    #[serde(with = "humantime_serde")]
    pub check_interval: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            heartbeat_interval: Duration::from_millis(200),
            election_timeout: Duration::from_millis(750),
            snapshot_interval: 10_000,
            cache_size: ByteSize::mib(128),
            check_interval: Duration::from_hours(1),
        }
    }
}

impl Config {
    pub fn check(&self) -> Result<()> {
        if self.heartbeat_interval < Duration::from_millis(10) {
            bail!(InvalidArgument, "consensus.heartbeat_interval must be at least 10ms");
        }
        if self.election_timeout > Duration::from_secs(60) {
            bail!(InvalidArgument, "consensus.election_timeout must be at most 60s");
        }
        if self.election_timeout / 3 < self.heartbeat_interval {
            bail!(
                InvalidArgument,
                "consensus.election_timeout must be at least three times heartbeat_interval"
            );
        }
        if !(1..=100_000_000).contains(&self.snapshot_interval) {
            bail!(InvalidArgument, "consensus.snapshot_interval must be from 1 to 100000000");
        }
        if self.cache_size < ByteSize::mib(1) {
            bail!(InvalidArgument, "consensus.cache_size must be at least 1MiB");
        }
        if self.check_interval < Duration::from_secs(1) {
            bail!(InvalidArgument, "consensus.check_interval must be at least 1s");
        }
        Ok(())
    }

    /// How long a leader answers reads after a quorum last confirmed it. Followers refuse to vote
    /// for twice as long, which leaves room for clocks that run at different rates.
    pub(crate) fn read_lease(&self) -> Duration {
        self.election_timeout * 2 / 3
    }

    pub(crate) fn for_raft(&self, name: &str) -> Result<openraft::Config> {
        let election_ms = self.election_timeout.as_millis() as u64;
        let config = openraft::Config {
            cluster_name: name.to_owned(),
            heartbeat_interval: self.heartbeat_interval.as_millis() as u64,
            election_timeout_min: election_ms,
            election_timeout_max: election_ms * 4 / 3,
            enable_pre_vote: Some(true),
            // A leader may have sent entries that it lost in a crash. In a new term it cannot write
            // others under the same ids, and its first entry marks where replay has caught up.
            enable_leader_restore: Some(false),
            // A follower that was put back from an older copy is sent again what it has lost.
            allow_log_reversion: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(self.snapshot_interval),
            max_in_snapshot_log_to_keep: self.snapshot_interval * INTERVALS_KEPT,
            max_payload_entries: 4096,
            backoff: Some("10ms 20ms ...200ms".to_owned()),
            ..Default::default()
        };
        config.validate().map_err(|cause| error!(InvalidArgument, "consensus settings: {cause}"))
    }
}
