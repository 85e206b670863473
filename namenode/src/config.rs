//! The name node's settings.

use std::time::Duration;

use basalt_proto::{Result, bail, error};
use bytesize::ByteSize;
use documented::DocumentedFields;
use serde::{Deserialize, Serialize};

const MAX_REPLICATION: u32 = 512;
const MIN_BLOCK_SIZE: u64 = CHUNK_BYTES;
const MAX_BLOCK_SIZE: u64 = 16 << 30;
/// Blocks hold whole checksum chunks.
const CHUNK_BYTES: u64 = 512;
/// Twice the interval at which writers renew their leases.
const MIN_LEASE: Duration = Duration::from_secs(20);
/// Twice the interval between heartbeats.
const MIN_DEAD_AFTER: Duration = Duration::from_secs(2);

/// The name node's settings.
#[derive(Clone, Debug, Deserialize, Serialize, DocumentedFields)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The replicas of each block, for a file that does not say. From 1 to 512.
    pub replication: u32,
    /// The most bytes in a block, for a file that does not say. A multiple of 512, up to 16GiB.
    pub block_size: ByteSize,
    /// How long a writer may be silent before another can take its file by writing to it. From 20s.
    #[serde(with = "humantime_serde")]
    pub lease: Duration,
    /// How long a writer may be silent before its file is closed unasked. From `lease`.
    #[serde(with = "humantime_serde")]
    pub lease_limit: Duration,
    /// How long a silent data node still counts as alive, and is given new blocks. From 2s.
    #[serde(with = "humantime_serde")]
    pub dead_after: Duration,
    /// How long a data node may be silent before its replicas are made again elsewhere. From
    /// `dead_after`.
    #[serde(with = "humantime_serde")]
    pub repair_after: Duration,
    /// Whether replicas move from fuller nodes to emptier ones.
    pub balance: bool,
    /// Replicas are balanced only when a node is off its share by a tenth, and by this much.
    pub balance_slack: ByteSize,
    /// How long deleted files stay in the trash, in whole minutes. With 0s there is none.
    #[serde(with = "humantime_serde")]
    pub trash: Duration,
    /// Whether modes and ACLs are enforced. If not, every caller is a superuser, which secure mode
    /// refuses.
    pub permissions: bool,
    /// Who passes every check. Unless set, `admin` in secure mode, and otherwise whoever starts the
    /// node.
    pub superuser: Option<String>,
    /// The group whose members pass every check.
    pub supergroup: String,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            replication: 3,
            block_size: ByteSize::mib(64),
            lease: Duration::from_secs(60),
            lease_limit: Duration::from_mins(20),
            dead_after: Duration::from_secs(10),
            repair_after: Duration::from_secs(60),
            balance: true,
            balance_slack: ByteSize::gib(1),
            trash: Duration::from_hours(24),
            permissions: true,
            superuser: None,
            supergroup: "supergroup".to_owned(),
        }
    }
}

impl Config {
    /// Refuses a setting that cannot work.
    pub fn check(&self) -> Result<()> {
        check_layout(self.replication, self.block_size.as_u64())?;
        let times = [
            ("lease", self.lease, MIN_LEASE),
            ("lease_limit", self.lease_limit, self.lease),
            ("dead_after", self.dead_after, MIN_DEAD_AFTER),
            ("repair_after", self.repair_after, self.dead_after),
        ];
        for (key, time, least) in times {
            if time < least {
                bail!(InvalidArgument, "{key} must be at least {least:?}, not {time:?}");
            }
        }
        // Hadoop's clients are told the time in minutes.
        if !self.trash.as_nanos().is_multiple_of(Duration::from_mins(1).as_nanos()) {
            bail!(InvalidArgument, "trash must be a whole number of minutes, not {:?}", self.trash);
        }
        Ok(())
    }

    /// The superuser's name.
    pub fn superuser(&self) -> Result<String> {
        self.superuser.clone().map_or_else(whoami::username, Ok).map_err(|cause| {
            error!(InvalidArgument, "cannot tell who runs Basalt ({cause}): set namenode.superuser")
        })
    }
}

pub(crate) fn check_replication(replication: u32) -> Result<()> {
    if !(1..=MAX_REPLICATION).contains(&replication) {
        bail!(
            InvalidArgument,
            "replication must be from 1 to {MAX_REPLICATION}, not {replication}"
        );
    }
    Ok(())
}

/// Refuses a replication or block size that no file may have.
pub(crate) fn check_layout(replication: u32, block_size: u64) -> Result<()> {
    check_replication(replication)?;
    if !(MIN_BLOCK_SIZE..=MAX_BLOCK_SIZE).contains(&block_size)
        || !block_size.is_multiple_of(CHUNK_BYTES)
    {
        let (least, most) = (ByteSize(MIN_BLOCK_SIZE), ByteSize(MAX_BLOCK_SIZE));
        bail!(
            InvalidArgument,
            "block_size must be a multiple of {CHUNK_BYTES} from {least} to {most}, not {block_size}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absurd_settings_are_refused_by_name() {
        let good = Config::default;
        assert_eq!(good().check(), Ok(()));
        for (key, config) in [
            ("replication", Config { replication: 0, ..good() }),
            ("block_size", Config { block_size: ByteSize(0), ..good() }),
            ("block_size", Config { block_size: ByteSize(1_000_000), ..good() }),
            ("lease", Config { lease: Duration::from_secs(10), ..good() }),
            ("lease_limit", Config { lease_limit: Duration::from_secs(59), ..good() }),
            ("trash", Config { trash: Duration::from_secs(90), ..good() }),
            ("dead_after", Config { dead_after: Duration::ZERO, ..good() }),
        ] {
            assert!(config.check().unwrap_err().to_string().starts_with(key));
        }
    }
}
