//! Validates calls and turns them into commands. Whatever can be refused without the namespace is
//! refused here, and never reaches the log.

use basalt_proto::namenode::{self as calls, AclChange, AclKind};
use basalt_proto::version::{self, SECOND};
use basalt_proto::{Result, bail, error};

use crate::Config;
use crate::access::{ALL, STICKY, acl};
use crate::commands::{self, Caller};
use crate::config::{check_layout, check_replication};
use crate::path::Path;
use crate::records::{Destination, Modes};

/// The longest name of a user, a group or a lease holder.
const MAX_IDENTITY_BYTES: usize = 512;
/// The limit on an attribute's name, without its namespace, and its value together.
const MAX_XATTR_BYTES: usize = 16 << 10;
/// The longest target of a symbolic link, as on Linux.
const MAX_LINK_BYTES: usize = 4095;
const MAX_CONCAT_SOURCES: usize = 10_000;
const MAX_MODE: u32 = STICKY | 0o777;

pub fn path(given: &str) -> Result<String> {
    Path::parse(given).map(String::from)
}

pub fn identity(what: &str, name: &str) -> Result<()> {
    if name.len() > MAX_IDENTITY_BYTES {
        bail!(InvalidArgument, "{what} may have at most {MAX_IDENTITY_BYTES} bytes");
    }
    Ok(())
}

fn name(what: &str, name: String) -> Result<String> {
    if name.is_empty() {
        bail!(InvalidArgument, "{what} cannot be empty");
    }
    identity(what, &name).map(|()| name)
}

pub fn holder(holder: String) -> Result<String> {
    name("a lease holder's name", holder)
}

fn mode(mode: u32) -> Result<u32> {
    if mode > MAX_MODE {
        bail!(
            InvalidArgument,
            "a mode may be at most {MAX_MODE:o}, not {mode:o}: there are no set-id bits"
        );
    }
    Ok(mode)
}

/// A caller that gives no mode has a umask of 022.
fn modes_or(open: u32, masked: Option<u32>, unmasked: Option<u32>) -> Result<Modes> {
    let (masked, unmasked) = match masked {
        Some(masked) => (masked, unmasked),
        None => (open & !0o022, unmasked.or(Some(open))),
    };
    Ok(Modes {
        masked: mode(masked)?,
        unmasked: unmasked.map(mode).transpose()?,
        parents_umask: None,
    })
}

pub fn make_directory(call: calls::MakeDirectory, version: u32) -> Result<commands::MakeDirectory> {
    let parents_umask = (version >= SECOND).then_some(call.parents_umask);
    let modes = Some(Modes { parents_umask, ..modes_or(0o777, call.mode, call.unmasked_mode)? });
    Ok(commands::MakeDirectory { path: path(&call.path)?, parents: call.parents, modes })
}

pub fn rename(call: calls::Rename) -> Result<commands::Rename> {
    let calls::Rename { from, to, overwrite, into_directory, to_trash, keeper, only_file } = call;
    identity("a keeper's name", &keeper)?;
    let (from, to) = (path(&from)?, path(&to)?);
    Ok(commands::Rename {
        from,
        to,
        overwrite,
        into_directory,
        to_trash,
        keeper,
        only_file,
        surveyed: 0,
    })
}

pub fn delete(call: calls::Delete) -> Result<commands::Delete> {
    let calls::Delete { recursive, keeper, only_file, .. } = call;
    identity("a keeper's name", &keeper)?;
    Ok(commands::Delete { path: path(&call.path)?, recursive, keeper, only_file, surveyed: 0 })
}

pub fn make_link(call: calls::MakeLink) -> Result<commands::MakeLink> {
    if !(1..=MAX_LINK_BYTES).contains(&call.target.len()) || call.target.contains('\0') {
        bail!(InvalidArgument, "a link's target has from 1 to {MAX_LINK_BYTES} bytes, and no NUL");
    }
    Ok(commands::MakeLink { path: path(&call.path)?, target: call.target })
}

pub fn create(call: calls::Create, defaults: &Config, version: u32) -> Result<commands::Create> {
    let calls::Create { overwrite, parents, must_exist, replication, block_size, atomic, .. } =
        call;
    let (path, rewrites) = (Path::parse(&call.path)?, call.rewrites);
    if rewrites.is_some() && !atomic {
        bail!(InvalidArgument, "only an atomic file can rewrite {path}");
    }
    let replication = if replication == 0 { defaults.replication } else { replication };
    let block_size = if block_size == 0 { defaults.block_size.as_u64() } else { block_size };
    check_layout(replication, block_size).map_err(|error| error.context(&path))?;
    let [parents_umask, keeps_rights] =
        [Some(call.parents_umask), call.keeps_rights].map(|it| it.filter(|_| version >= SECOND));
    let modes = Some(Modes { parents_umask, ..modes_or(0o666, call.mode, call.unmasked_mode)? });
    let path = path.into();
    let destination =
        Some(Destination { path, overwrite, parents, modes, must_exist, rewrites, keeps_rights });
    Ok(commands::Create {
        destination,
        holder: holder(call.holder)?,
        replication,
        block_size,
        atomic,
    })
}

pub fn copy(call: calls::CopyFile, defaults: &Config, version: u32) -> Result<commands::CopyFile> {
    version::require(version, SECOND, "sharing a file's blocks")?;
    // A copy is never open, so its holder and its own block size are not used.
    let to = calls::Create { holder: "copy".into(), atomic: false, ..call.to.unwrap_or_default() };
    let commands::Create { destination, replication, .. } = create(to, defaults, version)?;
    Ok(commands::CopyFile { from: path(&call.from)?, destination, replication })
}

pub fn concat(call: calls::Concat) -> Result<commands::Concat> {
    if !(1..=MAX_CONCAT_SOURCES).contains(&call.sources.len()) {
        bail!(InvalidArgument, "concat takes from 1 to {MAX_CONCAT_SOURCES} files");
    }
    let sources = call.sources.iter().map(|source| path(source)).collect::<Result<_>>()?;
    Ok(commands::Concat { target: path(&call.target)?, sources })
}

pub fn set_attributes(call: calls::SetAttributes) -> Result<commands::SetAttributes> {
    let calls::SetAttributes { modified_ms, accessed_ms, replication, .. } = call;
    replication.map(check_replication).transpose()?;
    if [modified_ms, accessed_ms].iter().flatten().any(|&time| time < 0) {
        bail!(InvalidArgument, "a time cannot be before 1970");
    }
    Ok(commands::SetAttributes {
        path: path(&call.path)?,
        mode: call.mode.map(mode).transpose()?,
        owner: call.owner.map(|owner| name("an owner", owner)).transpose()?,
        group: call.group.map(|group| name("a group", group)).transpose()?,
        modified_ms,
        accessed_ms,
        replication,
    })
}

pub fn set_quota(call: calls::SetQuota) -> Result<commands::SetQuota> {
    if call.names.is_some_and(|quota| quota.limit == Some(0)) {
        bail!(InvalidArgument, "a quota of names must be at least 1: the directory itself counts");
    }
    Ok(commands::SetQuota { path: path(&call.path)?, names: call.names, space: call.space })
}

pub fn change_acl(call: calls::ChangeAcl) -> Result<commands::ChangeAcl> {
    let calls::ChangeAcl { change, entries, .. } = call;
    AclChange::try_from(change).map_err(|_| error!(Unsupported, "unknown change of an ACL"))?;
    if entries.len() > 2 * acl::MAX_ENTRIES {
        bail!(
            InvalidAcl,
            "an ACL may have {} access entries, and as many default ones",
            acl::MAX_ENTRIES
        );
    }
    for entry in &entries {
        identity("a name in an ACL", &entry.name)?;
        if entry.access > ALL || AclKind::try_from(entry.kind).is_err() {
            bail!(InvalidAcl, "an ACL entry has an unknown kind or right");
        }
    }
    Ok(commands::ChangeAcl { path: path(&call.path)?, change, entries })
}

pub fn set_xattr(call: calls::SetXattr, caller: &Caller) -> Result<commands::ChangeXattr> {
    let calls::SetXattr { may_create, may_replace, .. } = call;
    let calls::Xattr { name, value } = call.xattr.unwrap_or_default();
    check_xattr(&name, value.len(), caller)?;
    let (path, value) = (path(&call.path)?, Some(value.into()));
    Ok(commands::ChangeXattr { path, name, value, may_create, may_replace })
}

pub fn remove_xattr(call: calls::RemoveXattr, caller: &Caller) -> Result<commands::ChangeXattr> {
    check_xattr(&call.name, 0, caller)?;
    Ok(commands::ChangeXattr { path: path(&call.path)?, name: call.name, ..Default::default() })
}

pub fn check_xattr(name: &str, value_bytes: usize, caller: &Caller) -> Result<()> {
    let Some((_, rest)) = name.split_once('.').filter(|(_, rest)| !rest.is_empty()) else {
        bail!(
            InvalidArgument,
            "an attribute's name must start with \"user.\" or \"trusted.\" and go on"
        );
    };
    let bytes = rest.len() + value_bytes;
    if bytes > MAX_XATTR_BYTES {
        bail!(
            InvalidArgument,
            "an attribute may have {MAX_XATTR_BYTES} bytes of name and value, not {bytes}"
        );
    }
    if !caller.may_use_xattr(name) {
        bail!(
            PermissionDenied,
            "permission denied: only \"user.\" attributes, and for a superuser \"trusted.\" ones, can be used"
        );
    }
    Ok(())
}
