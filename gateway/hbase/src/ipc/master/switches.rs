//! The cluster's switches. A call that turns one answers with the position that it had.

use basalt_client::internal::Wire;
use basalt_proto::master::{GetSwitches, SetSwitch, Switch};

use crate::ipc::MasterCall;
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::wire::{self, BoolResponse, Empty, MasterSwitchType};

const NORMALIZATION_ENABLED: &str = "NORMALIZATION_ENABLED";

impl MasterCall<'_> {
    pub async fn is_split_or_merge_enabled(
        &self,
        request: wire::IsSplitOrMergeEnabledRequest,
    ) -> Outcome<BoolResponse> {
        self.is_on(split_or_merge(request.switch_type)?).await
    }

    pub async fn set_split_or_merge_enabled(
        &self,
        request: wire::SetSplitOrMergeEnabledRequest,
    ) -> Outcome<wire::SetSplitOrMergeEnabledResponse> {
        let mut prev_value = Vec::new();
        for code in request.switch_types {
            prev_value.push(self.turn(split_or_merge(code)?, request.enabled).await?.is_set);
        }
        Ok(wire::SetSplitOrMergeEnabledResponse { prev_value })
    }

    pub async fn is_normalizer_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        self.is_on(Switch::Normalizer).await
    }

    pub async fn set_normalizer_running(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        self.turn(Switch::Normalizer, to.is_set).await
    }

    /// Basalt has no normalizer, so it can claim to have run one only if no table asks for it.
    pub async fn normalize(&self, _: Empty) -> Outcome<BoolResponse> {
        let is_on = self.is_on(Switch::Normalizer).await?;
        let tables = self.client()?.list_tables().await?.into_iter().map(Wire::into_wire);
        for table in tables.filter(|_| is_on.is_set) {
            let mut set = table.attributes.iter().filter(|it| it.name == NORMALIZATION_ENABLED);
            if set.any(|it| it.value.eq_ignore_ascii_case("true")) {
                return Err(Exception::unsupported(format_args!(
                    "normalizing regions, which table {} asks for with {NORMALIZATION_ENABLED}",
                    table.name
                )));
            }
        }
        Ok(is_on)
    }

    pub async fn is_catalog_janitor_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        self.is_on(Switch::CatalogJanitor).await
    }

    pub async fn enable_catalog_janitor(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        self.turn(Switch::CatalogJanitor, to.is_set).await
    }

    /// The catalog forgets a region as it is split or merged, so a scan finds none to clean up.
    pub async fn run_catalog_scan(&self, _: Empty) -> Outcome<wire::RunCatalogScanResponse> {
        Ok(wire::RunCatalogScanResponse { scan_result: Some(0) })
    }

    pub async fn is_cleaner_chore_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        self.is_on(Switch::Cleaner).await
    }

    pub async fn set_cleaner_chore_running(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        self.turn(Switch::Cleaner, to.is_set).await
    }

    /// The master deletes unused files all the time, unless that is off.
    pub async fn run_cleaner_chore(&self, _: Empty) -> Outcome<BoolResponse> {
        Ok(BoolResponse { is_set: self.client()?.ask(GetSwitches {}).await?.deletes_files() })
    }

    pub async fn is_snapshot_cleanup_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        self.is_on(Switch::SnapshotCleanup).await
    }

    pub async fn switch_snapshot_cleanup(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        self.turn(Switch::SnapshotCleanup, to.is_set).await
    }

    /// Quotas are refused, so the throttle has none to enforce in either position.
    pub async fn is_rpc_throttle_enabled(&self, _: Empty) -> Outcome<BoolResponse> {
        self.is_on(Switch::RpcThrottle).await
    }

    pub async fn switch_rpc_throttle(&self, to: BoolResponse) -> Outcome<BoolResponse> {
        self.turn(Switch::RpcThrottle, to.is_set).await
    }

    async fn is_on(&self, switch: Switch) -> Outcome<BoolResponse> {
        Ok(BoolResponse { is_set: self.client()?.ask(GetSwitches {}).await?.is_on(switch) })
    }

    async fn turn(&self, switch: Switch, is_on: bool) -> Outcome<BoolResponse> {
        let before = self.client()?.change(SetSwitch { switch: switch.into(), is_on }).await?;
        Ok(BoolResponse { is_set: before.is_on(switch) })
    }
}

fn split_or_merge(code: i32) -> Outcome<Switch> {
    Ok(match MasterSwitchType::try_from(code).map_err(Exception::refusal)? {
        MasterSwitchType::Split => Switch::Splits,
        MasterSwitchType::Merge => Switch::Merges,
    })
}
