//! The cluster version: which commands, fields and file formats the nodes may use.
//!
//! A binary drops a field that it does not know, so a member that applied a newer command would
//! silently diverge. Whatever a version adds is therefore used only once that version is committed.

use crate::{Result, bail};

/// The first release. Its binaries state no version.
pub const FIRST: u32 = 1;
/// The second version. `docs/upgrading.md` lists what it adds.
pub const SECOND: u32 = 2;
/// The newest version that this binary can run.
pub const NEWEST: u32 = SECOND;

/// The version that a field stands for. The field is 0 if a binary of the first release wrote it.
pub fn stated(field: u32) -> u32 {
    field.max(FIRST)
}

/// Refuses a `feature` that the cluster's `current` version does not allow yet.
pub fn require(current: u32, needed: u32, feature: &str) -> Result<()> {
    if current < needed {
        bail!(
            Unsupported,
            "{feature} needs cluster version {needed}, and the cluster is at {current}: \
             finish the upgrade with `basalt admin upgrade finish`"
        );
    }
    Ok(())
}

/// Refuses a node whose binary can run nothing later than `newest`, if the cluster is past that.
pub fn admit(current: u32, newest: u32) -> Result<()> {
    let newest = stated(newest);
    if newest < current {
        bail!(
            Unsupported,
            "the cluster is at version {current}, and the node's program runs only {newest}: upgrade it"
        );
    }
    Ok(())
}
