//! The cluster as a whole, and the features of HDFS that clients ask about but Basalt lacks.

use basalt_proto::namenode::{BlockCounts, DataNodeHealth, GetDefaults, GetHealth, Health};
use basalt_proto::transfer::Algorithm;
use basalt_proto::{Result, error};

use super::NameNodeCall;
use super::reading::if_present;
use crate::ipc::convert;
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::wire::{self, Empty, NodeFilter};
use crate::reports::{AdminState, HOT, live_total, missing_blocks, storage_id};

/// Stands for a count that the name node does not have, where 0 would claim health.
const NOT_COUNTED: i64 = -1;

impl NameNodeCall<'_> {
    pub async fn get_server_defaults(
        &self,
        _: Empty,
    ) -> Outcome<wire::GetServerDefaultsResponseProto> {
        let ours = self.ask(GetDefaults {}).await?;
        let defaults = wire::FsServerDefaultsProto {
            block_size: ours.block_size,
            chunk_bytes: 512,
            packet_bytes: 64 << 10,
            replication: ours.replication,
            buffer_bytes: 4096,
            encrypts_transfers: self.encrypts_transfers().then_some(true),
            trash_minutes: Some(ours.trash_minutes),
            checksum: Some(Algorithm::Crc32c.into()),
            key_provider: Some(String::new()),
            policy_id: Some(HOT.1.into()),
        };
        Ok(wire::GetServerDefaultsResponseProto { defaults })
    }

    pub async fn get_fs_stats(&self, _: Empty) -> Outcome<wire::GetFsStatsResponseProto> {
        let Health { data_nodes: nodes, blocks, .. } = self.ask(GetHealth {}).await?;
        let [blocks_short_of_replicas, blocks_corrupt, blocks_missing] = faults(blocks);
        Ok(wire::GetFsStatsResponseProto {
            capacity: live_total(&nodes, |usage| usage.capacity),
            used: live_total(&nodes, |usage| usage.used),
            available: live_total(&nodes, |usage| usage.available),
            blocks_short_of_replicas,
            blocks_corrupt,
            blocks_missing,
            missing_only_replica: Some(NOT_COUNTED),
            awaiting_deletion: Some(NOT_COUNTED),
        })
    }

    pub async fn get_fs_replicated_block_stats(
        &self,
        _: Empty,
    ) -> Outcome<wire::GetFsReplicatedBlockStatsResponseProto> {
        let [short_of_replicas, corrupt, missing] = faults(self.ask(GetHealth {}).await?.blocks);
        Ok(wire::GetFsReplicatedBlockStatsResponseProto {
            short_of_replicas,
            corrupt,
            missing,
            missing_only_replica: NOT_COUNTED,
            from_the_future: NOT_COUNTED,
            awaiting_deletion: NOT_COUNTED,
        })
    }

    pub async fn get_datanode_report(
        &self,
        call: wire::GetDatanodeReportRequestProto,
    ) -> Outcome<wire::DatanodeReportResponse> {
        let filter = NodeFilter::try_from(call.filter)
            .map_err(|_| error!(InvalidArgument, "{} is not a kind of report", call.filter))?;
        let mut nodes = self.ask(GetHealth {}).await?.data_nodes;
        nodes.retain(|node| match filter {
            NodeFilter::All => true,
            NodeFilter::Live => node.alive,
            NodeFilter::Dead => !node.alive,
            NodeFilter::Decommissioning => AdminState::of(node) == AdminState::Decommissioning,
            NodeFilter::EnteringMaintenance | NodeFilter::InMaintenance => false,
        });
        // An initial member that has never been heard from has no block transfer address.
        nodes.retain(|health| health.node.as_ref().is_some_and(|n| !n.transfer_address.is_empty()));
        Ok(wire::DatanodeReportResponse {
            nodes: nodes.into_iter().map(node_report).collect::<Result<_>>()?,
        })
    }

    pub async fn get_datanode_storage_report(
        &self,
        call: wire::GetDatanodeReportRequestProto,
    ) -> Outcome<wire::StorageReportResponse> {
        let nodes = self.get_datanode_report(call).await?.nodes.into_iter().map(storage_report);
        Ok(wire::StorageReportResponse { nodes: nodes.collect::<Result<_>>()? })
    }

    /// Every read sees every finished change already.
    pub async fn msync(&self, _: Empty) -> Outcome<Empty> {
        Ok(Empty {})
    }

    /// Any member that can reach a leader answers any call.
    pub async fn get_ha_service_state(
        &self,
        _: Empty,
    ) -> Outcome<wire::HaServiceStateResponseProto> {
        self.ask(GetHealth {}).await?;
        Ok(wire::HaServiceStateResponseProto { duty: wire::Duty::Active.into() })
    }

    pub async fn get_ez_for_path(&self, call: wire::PathRequest) -> Outcome<Empty> {
        if_present(self.stat(&call.path).await)?;
        Ok(Empty {})
    }

    pub async fn list_encryption_zones(
        &self,
        _: Empty,
    ) -> Outcome<wire::ListEncryptionZonesResponseProto> {
        Ok(wire::ListEncryptionZonesResponseProto { more: false })
    }

    /// Only an encryption zone would be a root of its own.
    pub async fn get_enclosing_root(
        &self,
        call: wire::EnclosingRoot,
    ) -> Outcome<wire::EnclosingRoot> {
        if_present(self.stat(call.path()).await)?;
        Ok(wire::EnclosingRoot { path: Some("/".to_owned()) })
    }

    pub async fn get_erasure_coding_policy(&self, call: wire::PathRequest) -> Outcome<Empty> {
        self.stat(&call.path).await?;
        Ok(Empty {})
    }

    pub async fn get_erasure_coding_policies(&self, _: Empty) -> Outcome<Empty> {
        Ok(Empty {})
    }

    pub async fn set_erasure_coding_policy(
        &self,
        call: wire::SetErasureCodingPolicyRequestProto,
    ) -> Outcome<Empty> {
        check_coding(call.coding.as_deref().unwrap_or("default"))?;
        if !self.stat(&call.path).await?.is_directory {
            return Err(
                error!(Io, "{} is a file, and only directories have a policy", call.path).into()
            );
        }
        Ok(Empty {})
    }

    pub async fn get_fs_ec_block_group_stats(
        &self,
        _: Empty,
    ) -> Outcome<wire::GetFsEcBlockGroupStatsResponseProto> {
        Ok(wire::GetFsEcBlockGroupStatsResponseProto::default())
    }

    pub async fn get_slow_datanode_report(
        &self,
        _: Empty,
    ) -> Outcome<wire::DatanodeReportResponse> {
        Ok(wire::DatanodeReportResponse::default())
    }
}

/// Passes only the policy that asks for plain replicas, which every file has.
pub(super) fn check_coding(policy: &str) -> Outcome<()> {
    match policy {
        "replication" => Ok(()),
        _ => Err(Exception::unsupported(format_args!("the erasure coding policy {policy:?}"))),
    }
}

fn faults(counts: Option<BlockCounts>) -> [i64; 3] {
    counts.map_or([NOT_COUNTED; 3], |counts| {
        [counts.short, counts.damaged, missing_blocks(counts)].map(u64::cast_signed)
    })
}

fn node_report(health: DataNodeHealth) -> Result<wire::DatanodeInfoProto> {
    let usage = health.usage.unwrap_or_default();
    let admin_state = match AdminState::of(&health) {
        AdminState::InService => wire::AdminState::Normal,
        AdminState::Decommissioning => wire::AdminState::Decommissioning,
        AdminState::Decommissioned => wire::AdminState::Decommissioned,
    };
    Ok(wire::DatanodeInfoProto {
        capacity: Some(usage.capacity),
        used: Some(usage.used),
        available: Some(usage.available),
        used_by_pool: Some(usage.used),
        last_heard_ms: Some(health.last_heard_ms),
        transfers: Some(NOT_COUNTED as i32),
        admin_state: Some(admin_state.into()),
        replicas: Some(usage.replicas.min(i32::MAX as u64) as u32),
        ..convert::node(&health.node.unwrap_or_default())?
    })
}

fn storage_report(node: wire::DatanodeInfoProto) -> Result<wire::DatanodeStorageReportProto> {
    let wire::DatanodeInfoProto { capacity, used, available, used_by_pool, .. } = node;
    let uuid = storage_id(convert::node_id_from(&node.endpoint)?);
    let storages = vec![wire::StorageReportProto { uuid, capacity, used, available, used_by_pool }];
    Ok(wire::DatanodeStorageReportProto { node, storages })
}
