use basalt_proto::{Result, bail};
use bytesize::ByteSize;
use serde::Deserialize;

/// The data node's settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Free space that replicas leave on their disk, so that the quorums' logs can still be written.
    pub reserved_space: ByteSize,
    /// The most block-transfer connections served at once. Each takes up to two threads and three
    /// file descriptors.
    pub max_connections: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { reserved_space: ByteSize::mib(512), max_connections: 4096 }
    }
}

impl Config {
    pub fn check(&self) -> Result<()> {
        let connections = self.max_connections;
        if !(1..=65_536).contains(&connections) {
            bail!(InvalidArgument, "datanode.max_connections is 1 to 65536, not {connections}");
        }
        Ok(())
    }
}
