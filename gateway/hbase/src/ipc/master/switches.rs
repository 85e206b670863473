//! The switches of HBase's background work that have only one position here. A request for the
//! other position is refused.

use crate::ipc::MasterCall;
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::wire::{self, BoolResponse, Empty};

struct Switch {
    is_on: bool,
    /// Why it cannot be turned.
    reason: &'static str,
}

const SPLITS_AND_MERGES: Switch =
    Switch { is_on: true, reason: "splits and merges cannot be turned off for the whole cluster" };
const NORMALIZER: Switch = Switch { is_on: false, reason: "there is no region normalizer" };
const CATALOG_JANITOR: Switch = Switch {
    is_on: true,
    reason: "the catalog always forgets a region once it is split or merged",
};
const CLEANER: Switch = Switch { is_on: true, reason: "unused files are always deleted" };
const SNAPSHOT_CLEANUP: Switch =
    Switch { is_on: true, reason: "expired snapshots are always deleted" };
const RPC_THROTTLE: Switch = Switch { is_on: false, reason: "there are no quotas to throttle by" };

impl Switch {
    fn get(self) -> Outcome<BoolResponse> {
        Ok(BoolResponse { is_set: self.is_on })
    }

    /// Returns the position that it had.
    fn set(self, is_on: bool) -> Outcome<BoolResponse> {
        if is_on != self.is_on {
            return Err(Exception::unsupported(format_args!(
                "turning this switch: {}",
                self.reason
            )));
        }
        self.get()
    }
}

impl MasterCall<'_> {
    pub async fn is_split_or_merge_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        SPLITS_AND_MERGES.get()
    }

    pub async fn set_split_or_merge_enabled(
        &self,
        request: wire::SetSplitOrMergeEnabledRequest,
    ) -> Outcome<wire::SetSplitOrMergeEnabledResponse> {
        let before = SPLITS_AND_MERGES.set(request.enabled)?.is_set;
        let prev_value = vec![before; request.switch_types.len()];
        Ok(wire::SetSplitOrMergeEnabledResponse { prev_value })
    }

    pub async fn is_normalizer_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        NORMALIZER.get()
    }

    pub async fn set_normalizer_running(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        NORMALIZER.set(to.is_set)
    }

    /// Says whether the normalizer ran, which it does not while it is off.
    pub async fn normalize(&self, _: Empty) -> Outcome<BoolResponse> {
        NORMALIZER.get()
    }

    pub async fn is_catalog_janitor_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        CATALOG_JANITOR.get()
    }

    pub async fn enable_catalog_janitor(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        CATALOG_JANITOR.set(to.is_set)
    }

    pub async fn is_cleaner_chore_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        CLEANER.get()
    }

    pub async fn set_cleaner_chore_running(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        CLEANER.set(to.is_set)
    }

    pub async fn is_snapshot_cleanup_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        SNAPSHOT_CLEANUP.get()
    }

    pub async fn switch_snapshot_cleanup(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        SNAPSHOT_CLEANUP.set(to.is_set)
    }

    pub async fn is_rpc_throttle_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        RPC_THROTTLE.get()
    }

    pub async fn switch_rpc_throttle(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        RPC_THROTTLE.set(to.is_set)
    }
}
