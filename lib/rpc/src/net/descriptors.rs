//! How a node divides its limit on file descriptors between its own work and its listeners.

use std::sync::OnceLock;

use basalt_proto::{Result, bail};

/// Below this, a node's own files and connections would leave users next to none.
const LEAST: usize = 512;
/// The highest limit that Linux allows. A program that is not a node assumes this limit.
const MOST: usize = 1 << 30;

static LIMIT: OnceLock<Descriptors> = OnceLock::new();

/// The process's limit on open files.
#[derive(Clone, Copy)]
pub struct Descriptors(usize);

impl Descriptors {
    /// Sets the limit for good, before anything listens. `None` is no limit.
    pub fn declare(limit: Option<u64>) -> Result<Self> {
        let limit = limit.map_or(MOST, |limit| limit.min(MOST as u64) as usize);
        if limit < LEAST {
            bail!(
                InvalidArgument,
                "the limit on open files is {limit}, and a node needs {LEAST}: raise `ulimit -n`, or LimitNOFILE under systemd"
            );
        }
        Ok(*LIMIT.get_or_init(|| Self(limit)))
    }

    pub fn of_process() -> Self {
        LIMIT.get().copied().unwrap_or(Self(MOST))
    }

    pub fn limit(self) -> usize {
        self.0
    }

    /// The descriptors for all listeners' connections, with the files and onward connections that
    /// they bring. The rest are for the three uses below, Raft's logs, and the node's own calls.
    pub fn for_connections(self) -> usize {
        self.0 - 320 - self.0 / 32
    }

    /// How many files each Raft group's database keeps open.
    pub fn for_a_database(self) -> usize {
        (self.0 / 128).max(32)
    }

    /// How many reads of store files are under way at once.
    pub fn for_store_reads(self) -> usize {
        (self.0 / 64).max(32)
    }

    /// How many idle connections to data nodes each client, and each data node, keeps.
    pub fn for_a_pool(self) -> usize {
        (self.0 / 64).min(64)
    }
}
