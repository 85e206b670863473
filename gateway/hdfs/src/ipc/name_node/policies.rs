//! Storage policies. Every file has the one that HDFS calls `HOT`.

use basalt_proto::namenode::CheckAccess;

use super::NameNodeCall;
use crate::ipc::advice::FEWER_REPLICAS;
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::wire::{self, Access, Empty};
use crate::reports::HOT;

impl NameNodeCall<'_> {
    pub async fn get_storage_policies(
        &self,
        _: Empty,
    ) -> Outcome<wire::GetStoragePoliciesResponseProto> {
        Ok(wire::GetStoragePoliciesResponseProto { policies: vec![hot()] })
    }

    pub async fn get_storage_policy(
        &self,
        call: wire::PathRequest,
    ) -> Outcome<wire::GetStoragePolicyResponseProto> {
        self.ask(CheckAccess { path: call.path, access: Access::R as u32 }).await?;
        Ok(wire::GetStoragePolicyResponseProto { policy: hot() })
    }

    pub async fn set_storage_policy(
        &self,
        call: wire::SetStoragePolicyRequestProto,
    ) -> Outcome<Empty> {
        check_storage_policy(&call.storage_policy)?;
        self.unset_storage_policy(wire::PathRequest { path: call.path }).await
    }

    pub async fn unset_storage_policy(&self, call: wire::PathRequest) -> Outcome<Empty> {
        self.ask(CheckAccess { path: call.path, access: Access::W as u32 }).await?;
        Ok(Empty {})
    }
}

pub(super) fn check_storage_policy(name: &str) -> Outcome<()> {
    if !name.eq_ignore_ascii_case(HOT.0) {
        let feature = format_args!("the storage policy {name:?}: {FEWER_REPLICAS}");
        return Err(Exception::unsupported(feature));
    }
    Ok(())
}

fn hot() -> wire::BlockStoragePolicyProto {
    let placement = wire::StorageTypesProto { media: vec![wire::Medium::Disk.into()] };
    wire::BlockStoragePolicyProto { id: HOT.1.into(), name: HOT.0.to_owned(), placement }
}
