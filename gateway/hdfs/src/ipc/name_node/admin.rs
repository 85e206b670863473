//! The calls of `dfsadmin`, `haadmin` and `groups` that this member answers for itself.

use std::time::Duration;

use async_trait::async_trait;
use basalt_proto::namenode::GetHealth;
use basalt_proto::{Result, error};
use basalt_rpc::security::audit_refusal;

use super::{NameNodeCall, Terms};
use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::wire::{self, Empty, OpenFilesKind, SafeModeAction};
use crate::names;

/// `haadmin` waits 20 seconds for a health check.
const HEALTH_LIMIT: Duration = Duration::from_secs(5);

/// The name node in this process. Paths are those that are stored.
#[async_trait]
pub trait LocalMember: Send + Sync {
    /// Whether it is the leader. Every member serves, but operators' tools expect one to be active.
    fn is_active(&self) -> bool;
    async fn groups(&self, user: &str) -> Result<Vec<String>>;
    async fn require_superuser(&self, user: &str, action: &str) -> Result<()>;
    /// The next few open files under `top` with ids above `after`, and none once all are listed.
    /// With `only_draining`, they are those that hold up a decommissioning node.
    async fn open_files(&self, top: &str, after: u64, only_draining: bool)
    -> Result<Vec<OpenFile>>;
    /// Likewise the blocks that cannot be read, from the id `first` on, each with its file's path.
    async fn unreadable_blocks(&self, top: &str, first: i64) -> Result<Vec<(i64, String)>>;
}

pub struct OpenFile {
    pub id: u64,
    pub path: String,
    pub holder: String,
}

impl NameNodeCall<'_> {
    /// Basalt is never in safe mode, so leaving it succeeds as soon as there is a leader.
    pub async fn set_safe_mode(
        &self,
        call: wire::SetSafeModeRequestProto,
    ) -> Outcome<wire::BoolResponse> {
        match SafeModeAction::try_from(call.action) {
            Ok(SafeModeAction::Get) => {}
            Ok(SafeModeAction::Leave | SafeModeAction::ForceExit) => {
                self.require_superuser("leave safe mode").await?;
            }
            Ok(SafeModeAction::Enter) | Err(_) => {
                return Err(Exception::unsupported(
                    "entering safe mode: `basalt backup` and `basalt admin fsimage save` work while the cluster is written to",
                ));
            }
        }
        self.ask(GetHealth {}).await?;
        Ok(wire::BoolResponse { value: false })
    }

    pub async fn list_open_files(
        &self,
        call: wire::ListOpenFilesRequestProto,
    ) -> Outcome<wire::ListOpenFilesResponseProto> {
        self.require_superuser("list the open files").await?;
        let top = names::stored(call.path.as_deref().unwrap_or("/"));
        let has = |kind: OpenFilesKind| call.kinds.contains(&kind.into());
        let only_draining = has(OpenFilesKind::BlockingDecommission) && !has(OpenFilesKind::All);
        let after = call.after_id.try_into().unwrap_or(0);
        let found = self.protocol.member.open_files(&top, after, only_draining).await?;
        let describe = |OpenFile { id, path, holder }| wire::OpenFileProto {
            id: id.cast_signed(),
            path: names::shown(&path).into_owned(),
            holder,
            // Basalt does not record it, and a blank would shift the columns of `dfsadmin`.
            machine: "unknown".to_owned(),
        };
        let entries: Vec<_> = found.into_iter().map(describe).collect();
        Ok(wire::ListOpenFilesResponseProto {
            more: !entries.is_empty(),
            entries,
            kinds: call.kinds,
        })
    }

    /// As in HDFS, a file is named once for each such block.
    pub async fn list_corrupt_file_blocks(
        &self,
        call: wire::ListCorruptFileBlocksRequestProto,
    ) -> Outcome<wire::ListCorruptFileBlocksResponseProto> {
        self.require_superuser("list the corrupt files").await?;
        let first: i64 = match call.cookie() {
            "" => 0,
            cookie => {
                cookie.parse().map_err(|_| error!(InvalidArgument, "bad cookie {cookie:?}"))?
            }
        };
        let top = names::stored(&call.path);
        let found = self.protocol.member.unreadable_blocks(&top, first.max(0)).await?;
        let page = wire::CorruptFileBlocksProto {
            cookie: found.last().map_or(first, |(id, _)| id + 1).to_string(),
            paths: found.iter().map(|(_, path)| names::shown(path).into_owned()).collect(),
        };
        Ok(wire::ListCorruptFileBlocksResponseProto { page })
    }

    async fn require_superuser(&self, action: &str) -> Result<()> {
        let allowed =
            self.protocol.member.require_superuser(&self.request.caller.user, action).await;
        allowed.inspect_err(|cause| audit_refusal(self.request.peer, cause))
    }
}

/// A call of `HAServiceProtocol`.
pub struct HaServiceCall<'a>(pub NameNodeCall<'a>);

impl HaServiceCall<'_> {
    pub async fn get_service_status(&self, _: Empty) -> Outcome<wire::HaServiceStateResponseProto> {
        let is_active = self.0.protocol.member.is_active();
        let duty = if is_active { wire::Duty::Active } else { wire::Duty::Standby };
        Ok(wire::HaServiceStateResponseProto { duty: duty.into() })
    }

    pub async fn monitor_health(&self, _: Empty) -> Outcome<Empty> {
        let terms = Terms { attempt: HEALTH_LIMIT, total: HEALTH_LIMIT, ..Terms::read() };
        match self.0.call(terms, GetHealth {}).await {
            Ok(_) => Ok(Empty {}),
            Err(cause) => Err(Exception::new(class::UNHEALTHY, cause)),
        }
    }
}

/// A call of `GetUserMappingsProtocol`.
pub struct UserMappingsCall<'a>(pub &'a dyn LocalMember);

impl UserMappingsCall<'_> {
    pub async fn get_groups_for_user(
        &self,
        call: wire::GetGroupsForUserRequestProto,
    ) -> Outcome<wire::GetGroupsForUserResponseProto> {
        Ok(wire::GetGroupsForUserResponseProto { groups: self.0.groups(&call.user).await? })
    }
}
