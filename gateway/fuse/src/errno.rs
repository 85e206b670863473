//! The SDK's errors as system calls give them.

use basalt_client::{Error, ErrorKind};
use fuser::Errno;

pub trait OrErrno<T> {
    /// Converts the error of a call that names a directory entry.
    fn or_errno(self) -> Result<T, Errno>;
    /// Converts the error of a call on an inode. `ESTALE` makes the kernel repeat its lookup.
    fn or_stale(self) -> Result<T, Errno>;
}

impl<T> OrErrno<T> for basalt_client::Result<T> {
    fn or_errno(self) -> Result<T, Errno> {
        self.map_err(|error| errno(&error))
    }

    fn or_stale(self) -> Result<T, Errno> {
        self.or_errno().map_err(|errno| if errno == Errno::ENOENT { Errno::ESTALE } else { errno })
    }
}

fn errno(error: &Error) -> Errno {
    use ErrorKind::*;
    let vague = match error.kind() {
        NotFound | SnapshotNotFound => return Errno::ENOENT,
        AlreadyExists => return Errno::EEXIST,
        NotADirectory => return Errno::ENOTDIR,
        IsADirectory => return Errno::EISDIR,
        DirectoryNotEmpty => return Errno::ENOTEMPTY,
        PermissionDenied => return Errno::EACCES,
        NameTooLong => return Errno::ENAMETOOLONG,
        NoSuchAttribute => return Errno::NO_XATTR,
        ReadOnly => return Errno::EROFS,
        SnapshotConflict => Errno::EPERM,
        InvalidArgument | InvalidPath | InvalidAcl => Errno::EINVAL,
        Unsupported => Errno::EOPNOTSUPP,
        NoSpace => Errno::ENOSPC,
        NameQuotaExceeded | SpaceQuotaExceeded => Errno::EDQUOT,
        FileBusy | RecoveryInProgress => Errno::EBUSY,
        Fenced => Errno::ESTALE,
        _ => Errno::EIO,
    };
    // The program gets only a number, which does not name the cause.
    tracing::warn!("{error}");
    vague
}
