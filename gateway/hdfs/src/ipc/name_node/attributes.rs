//! Owners, modes, times, quotas, ACLs and extended attributes.

use basalt_proto::ErrorKind::*;
use basalt_proto::namenode::{
    AclChange, AclEntry, AclKind, ChangeAcl, CheckAccess, GetAcl, GetXattrs, Quota, RemoveXattr,
    SetAttributes, SetQuota, SetXattr, Xattr,
};
use basalt_proto::{Result, error};

use super::NameNodeCall;
use crate::ipc::convert;
use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::wire::{self, AclScope, Empty, Namespace, XattrFlag};

const STICKY: u32 = 0o1000;

const ACL_KINDS: [(wire::AclKind, AclKind); 4] = [
    (wire::AclKind::User, AclKind::User),
    (wire::AclKind::Group, AclKind::Group),
    (wire::AclKind::Mask, AclKind::Mask),
    (wire::AclKind::Other, AclKind::Other),
];

const NAMESPACES: [(Namespace, &str); 5] = [
    (Namespace::User, "user."),
    (Namespace::Trusted, "trusted."),
    (Namespace::Security, "security."),
    (Namespace::System, "system."),
    (Namespace::Raw, "raw."),
];

impl NameNodeCall<'_> {
    pub async fn set_permission(&self, call: wire::SetPermissionRequestProto) -> Outcome<Empty> {
        let mode = Some(convert::mode_from(call.mode));
        self.set(SetAttributes { path: call.path, mode, ..SetAttributes::default() }).await
    }

    pub async fn set_owner(&self, call: wire::SetOwnerRequestProto) -> Outcome<Empty> {
        let wire::SetOwnerRequestProto { path, owner, group } = call;
        // Some clients send an empty owner or group to leave it unchanged.
        let [owner, group] = [owner, group].map(|name| name.filter(|name| !name.is_empty()));
        self.set(SetAttributes { path, owner, group, ..SetAttributes::default() }).await
    }

    pub async fn set_times(&self, call: wire::SetTimesRequestProto) -> Outcome<Empty> {
        let [modified_ms, accessed_ms] =
            [call.modified_ms, call.accessed_ms].map(|time| (time >= 0).then_some(time));
        let path = call.path;
        self.set(SetAttributes { path, modified_ms, accessed_ms, ..SetAttributes::default() }).await
    }

    async fn set(&self, attributes: SetAttributes) -> Outcome<Empty> {
        self.change(attributes).await?;
        Ok(Empty {})
    }

    pub async fn set_replication(
        &self,
        call: wire::SetReplicationRequestProto,
    ) -> Outcome<wire::BoolResponse> {
        let (path, replication) = (call.path, Some(call.replication));
        match self.change(SetAttributes { path, replication, ..SetAttributes::default() }).await {
            Ok(_) => Ok(wire::BoolResponse { value: true }),
            Err(error) if matches!(error.kind(), NotFound | IsADirectory) => {
                Ok(wire::BoolResponse { value: false })
            }
            Err(error) => Err(Exception::among(error, &[(InvalidArgument, class::IO)])),
        }
    }

    pub async fn set_quota(&self, call: wire::SetQuotaRequestProto) -> Outcome<Empty> {
        if call.medium.is_some() {
            return Err(Exception::unsupported("quotas by storage type"));
        }
        let (names, space) = (quota_from(call.names)?, quota_from(call.space)?);
        match self.change(SetQuota { path: call.path.clone(), names, space }).await {
            Ok(_) => Ok(Empty {}),
            Err(error) if error.kind() == NotADirectory && self.stat(&call.path).await.is_ok() => {
                Err(Exception::new(class::NOT_DIRECTORY, error))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn check_access(&self, call: wire::CheckAccessRequestProto) -> Outcome<Empty> {
        self.ask(CheckAccess { access: access_from(call.access)?, path: call.path }).await?;
        Ok(Empty {})
    }

    pub async fn get_acl_status(
        &self,
        call: wire::PathRequest,
    ) -> Outcome<wire::GetAclStatusResponseProto> {
        let found = self.ask(GetAcl { path: call.path }).await?;
        let status = found.status.unwrap_or_default();
        let acl = wire::AclStatusProto {
            owner: status.owner,
            group: status.group,
            sticky: status.mode & STICKY != 0,
            entries: found.entries.into_iter().map(acl_entry).collect::<Result<_>>()?,
            mode: Some(wire::FsPermissionProto { bits: status.mode }),
        };
        Ok(wire::GetAclStatusResponseProto { acl })
    }

    pub async fn set_acl(&self, call: wire::AclRequest) -> Outcome<Empty> {
        self.change_acl(call.path, AclChange::Set, call.entries).await
    }

    pub async fn modify_acl_entries(&self, call: wire::AclRequest) -> Outcome<Empty> {
        self.change_acl(call.path, AclChange::Modify, call.entries).await
    }

    pub async fn remove_acl_entries(&self, call: wire::AclRequest) -> Outcome<Empty> {
        self.change_acl(call.path, AclChange::RemoveEntries, call.entries).await
    }

    pub async fn remove_default_acl(&self, call: wire::PathRequest) -> Outcome<Empty> {
        self.change_acl(call.path, AclChange::RemoveDefault, Vec::new()).await
    }

    pub async fn remove_acl(&self, call: wire::PathRequest) -> Outcome<Empty> {
        self.change_acl(call.path, AclChange::RemoveAll, Vec::new()).await
    }

    async fn change_acl(
        &self,
        path: String,
        change: AclChange,
        entries: Vec<wire::AclEntryProto>,
    ) -> Outcome<Empty> {
        let entries = entries.into_iter().map(acl_entry_from).collect::<Result<_>>()?;
        self.change(ChangeAcl { path, change: change.into(), entries }).await?;
        Ok(Empty {})
    }

    pub async fn set_x_attr(&self, call: wire::SetXAttrRequestProto) -> Outcome<Empty> {
        let [may_create, may_replace] =
            [XattrFlag::Create, XattrFlag::Replace].map(|flag| call.flags() & flag as u32 != 0);
        let given = call.xattr.unwrap_or_default();
        let xattr = Xattr { name: xattr_name(&given)?, value: given.value.unwrap_or_default() };
        let set = SetXattr { path: call.path, xattr: Some(xattr), may_create, may_replace };
        let special = [(AlreadyExists, class::IO), (NoSuchAttribute, class::IO)];
        self.change_once(set).await.map_err(|error| Exception::among(error, &special))?;
        Ok(Empty {})
    }

    pub async fn remove_x_attr(&self, call: wire::RemoveXAttrRequestProto) -> Outcome<Empty> {
        let name = xattr_name(&call.xattr.unwrap_or_default())?;
        let removed = self.change_once(RemoveXattr { path: call.path, name }).await;
        removed.map_err(|error| Exception::among(error, &[(NoSuchAttribute, class::IO)]))?;
        Ok(Empty {})
    }

    pub async fn get_x_attrs(
        &self,
        call: wire::GetXAttrsRequestProto,
    ) -> Outcome<wire::XAttrsResponse> {
        let names = call.wanted.iter().map(xattr_name).collect::<Result<_>>()?;
        self.xattrs(GetXattrs { path: call.path, names, names_only: false }).await
    }

    pub async fn list_x_attrs(&self, call: wire::PathRequest) -> Outcome<wire::XAttrsResponse> {
        self.xattrs(GetXattrs { path: call.path, names: Vec::new(), names_only: true }).await
    }

    async fn xattrs(&self, get: GetXattrs) -> Outcome<wire::XAttrsResponse> {
        let found = self.ask(get).await?.xattrs;
        Ok(wire::XAttrsResponse { xattrs: found.into_iter().map(xattr).collect::<Result<_>>()? })
    }
}

fn quota_from(given: i64) -> Outcome<Option<Quota>> {
    match given {
        i64::MAX => Ok(None),
        -1.. => Ok(Some(Quota { limit: given.try_into().ok() })),
        _ => Err(Exception::new(class::ILLEGAL_ARGUMENT, format!("{given} is not a quota"))),
    }
}

fn access_from(given: i32) -> Result<u32> {
    let access = wire::Access::try_from(given).map(|access| access as u32);
    access.map_err(|_| error!(InvalidArgument, "{given} is not a kind of access"))
}

pub(super) fn acl_entry(entry: AclEntry) -> Result<wire::AclEntryProto> {
    let (kind, _) = (ACL_KINDS.into_iter().find(|(_, ours)| *ours as i32 == entry.kind))
        .ok_or_else(|| error!(Internal, "Hadoop has no ACL entry of kind {}", entry.kind))?;
    Ok(wire::AclEntryProto {
        kind: kind.into(),
        scope: if entry.is_default { AclScope::Default } else { AclScope::Access }.into(),
        access: entry.access as i32,
        name: Some(entry.name).filter(|name| !name.is_empty()),
    })
}

fn acl_entry_from(entry: wire::AclEntryProto) -> Result<AclEntry> {
    let kind = ACL_KINDS.into_iter().find(|(theirs, _)| *theirs as i32 == entry.kind);
    let (Some((_, kind)), Ok(scope)) = (kind, AclScope::try_from(entry.scope)) else {
        return Err(error!(InvalidAcl, "an ACL entry has an unknown type or scope"));
    };
    Ok(AclEntry {
        kind: kind.into(),
        name: entry.name.unwrap_or_default(),
        access: access_from(entry.access)?,
        is_default: scope == AclScope::Default,
    })
}

pub(super) fn xattr(Xattr { name, value }: Xattr) -> Result<wire::XAttrProto> {
    let (namespace, rest) = (NAMESPACES.into_iter())
        .find_map(|(namespace, prefix)| Some((namespace, name.strip_prefix(prefix)?)))
        .ok_or_else(|| error!(Internal, "Hadoop has no namespace for the attribute {name:?}"))?;
    Ok(wire::XAttrProto { namespace: namespace.into(), name: rest.to_owned(), value: Some(value) })
}

fn xattr_name(xattr: &wire::XAttrProto) -> Result<String> {
    let (_, prefix) = (NAMESPACES.into_iter().find(|(known, _)| *known as i32 == xattr.namespace))
        .ok_or_else(|| error!(InvalidArgument, "{} is not a namespace", xattr.namespace))?;
    Ok(format!("{prefix}{}", xattr.name))
}
