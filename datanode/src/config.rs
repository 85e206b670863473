use std::path::PathBuf;
use std::time::Duration;

use basalt_proto::{Result, bail};
use bytesize::ByteSize;
use documented::DocumentedFields;
use serde::{Deserialize, Serialize};

const SLOWEST_RATE: ByteSize = ByteSize::kib(64);
const MAX_RACK_BYTES: usize = 255;

/// The data node's settings.
#[derive(Clone, Debug, Deserialize, Serialize, DocumentedFields)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The absolute path of a directory on each disk that is to hold replicas. With none, the
    /// node's own directory does.
    pub disks: Vec<PathBuf>,
    /// One word that names the nodes which may fail together.
    pub rack: String,
    /// Free space that replicas leave on each disk, so that the quorums' logs can still be written.
    pub reserved_space: ByteSize,
    /// Further space on each disk that only tables' files may take.
    pub table_space: ByteSize,
    /// The most bytes a second that the node fetches for repair. From 64KiB.
    pub repair_rate: ByteSize,
    /// How often each finalized replica is verified. From 1s.
    #[serde(with = "humantime_serde")]
    pub scrub_period: Duration,
    /// The most bytes a second that this reads from each disk. From 64KiB.
    pub scrub_rate: ByteSize,
    /// The most reads and writes of users that are served at once, each on a thread, from 1
    /// to 65536. Idle writers and the cluster's own transfers do not count.
    pub max_connections: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            disks: Vec::new(),
            rack: String::new(),
            reserved_space: ByteSize::mib(512),
            table_space: ByteSize::mib(512),
            repair_rate: ByteSize::mib(100),
            scrub_period: Duration::from_secs(14 * 24 * 60 * 60),
            scrub_rate: ByteSize::mib(8),
            max_connections: 4096,
        }
    }
}

impl Config {
    pub fn check(&self) -> Result<()> {
        let connections = self.max_connections;
        if !(1..=65_536).contains(&connections) {
            bail!(InvalidArgument, "datanode.max_connections is 1 to 65536, not {connections}");
        }
        for (key, rate) in [("repair_rate", self.repair_rate), ("scrub_rate", self.scrub_rate)] {
            if rate < SLOWEST_RATE {
                bail!(
                    InvalidArgument,
                    "datanode.{key} must be at least {SLOWEST_RATE}, not {rate}"
                );
            }
        }
        if self.scrub_period < Duration::from_secs(1) {
            bail!(InvalidArgument, "datanode.scrub_period must be at least 1s");
        }
        let is_unfit = |c: char| c.is_whitespace() || c.is_control();
        if self.rack.len() > MAX_RACK_BYTES || self.rack.contains(is_unfit) {
            bail!(InvalidArgument, "datanode.rack is one word of up to {MAX_RACK_BYTES} bytes");
        }
        for (place, disk) in self.disks.iter().enumerate() {
            if !disk.is_absolute() {
                bail!(InvalidArgument, "datanode.disks takes absolute paths, not {disk:?}");
            }
            if self.disks[..place].contains(disk) {
                bail!(InvalidArgument, "datanode.disks names {} twice", disk.display());
            }
        }
        Ok(())
    }
}
