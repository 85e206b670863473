//! The process's limit on open files, which the listeners then keep within.

use anyhow::Result;
use basalt_rpc::net::{Descriptors, MAX_CONNECTIONS};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the limit as far as it goes. Fails if a node cannot run within it.
pub fn claim() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {cause}");
    }
    let descriptors = Descriptors::declare(getrlimit(Resource::Nofile).current)?;
    let (limit, connections) = (descriptors.limit(), descriptors.for_connections());
    if connections < 2 * MAX_CONNECTIONS {
        tracing::warn!(
            "the limit on open files is {limit}, so all ports together take at most {connections} connections: raise `ulimit -n`, or LimitNOFILE under systemd"
        );
    }
    Ok(())
}
