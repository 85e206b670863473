use basalt_proto::{Result, bail};
use bytesize::ByteSize;
use documented::DocumentedFields;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize, DocumentedFields)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The memory for memstores, the block cache, requests and scanners. None is taken until it is
    /// needed. From 1MiB.
    pub memory: ByteSize,
    /// A region's memstore is flushed when it reaches this size, or `split_size` if that is less.
    /// From 4KiB.
    pub flush_size: ByteSize,
    /// A region splits when its store files outgrow this. From 16KiB.
    pub split_size: ByteSize,
    /// Regions are flushed so that a recovery has about this much log to replay, at most. From
    /// 64KiB.
    pub log_size: ByteSize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            memory: ByteSize::gib(1),
            flush_size: ByteSize::mib(128),
            split_size: ByteSize::gib(1),
            log_size: ByteSize::mib(256),
        }
    }
}

impl Config {
    pub fn check(&self) -> Result<()> {
        for (key, size, least) in [
            ("memory", self.memory, ByteSize::mib(1)),
            ("flush_size", self.flush_size, ByteSize::kib(4)),
            ("split_size", self.split_size, ByteSize::kib(16)),
            ("log_size", self.log_size, ByteSize::kib(64)),
        ] {
            if size < least {
                bail!(InvalidArgument, "regionserver.{key} must be at least {least}, not {size}");
            }
        }
        Ok(())
    }

    /// The block cache's size, which includes the indexes and Bloom filters of open files.
    pub(crate) fn block_cache_bytes(&self) -> u64 {
        self.memory.as_u64() / 5 * 2
    }

    pub(crate) fn memstore_bytes(&self) -> u64 {
        self.memory.as_u64() / 5 * 2
    }

    pub(crate) fn request_bytes(&self) -> u64 {
        self.memory.as_u64() / 10
    }

    pub(crate) fn scanner_bytes(&self) -> u64 {
        self.memory.as_u64() / 20
    }

    pub(crate) fn flush_bytes(&self) -> u64 {
        self.flush_size.min(self.split_size).as_u64()
    }

    /// WAL files are deleted whole, so each holds only a small part of `log_size`.
    pub(crate) fn roll_bytes(&self) -> u64 {
        self.log_size.as_u64() / 8
    }
}
