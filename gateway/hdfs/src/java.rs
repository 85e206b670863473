//! Failures as Hadoop's clients know them: by the exact name of a Java class.

use basalt_proto::{Error, ErrorKind};

pub mod class {
    pub const ACCESS_CONTROL: &str = "org.apache.hadoop.security.AccessControlException";
    pub const ACL: &str = "org.apache.hadoop.hdfs.protocol.AclException";
    pub const ALREADY_EXISTS: &str = "org.apache.hadoop.fs.FileAlreadyExistsException";
    pub const AUTHORIZATION: &str = "org.apache.hadoop.security.authorize.AuthorizationException";
    pub const BEING_CREATED: &str = "org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException";
    pub const EOF: &str = "java.io.EOFException";
    pub const HADOOP_ILLEGAL_ARGUMENT: &str = "org.apache.hadoop.HadoopIllegalArgumentException";
    pub const ILLEGAL_ARGUMENT: &str = "java.lang.IllegalArgumentException";
    pub const INVALID_PATH: &str = "org.apache.hadoop.fs.InvalidPathException";
    pub const INVALID_TOKEN: &str = "org.apache.hadoop.security.token.SecretManager$InvalidToken";
    pub const IO: &str = "java.io.IOException";
    pub const LEASE_EXPIRED: &str = "org.apache.hadoop.hdfs.server.namenode.LeaseExpiredException";
    pub const NAME_QUOTA: &str = "org.apache.hadoop.hdfs.protocol.NSQuotaExceededException";
    pub const NAME_TOO_LONG: &str =
        "org.apache.hadoop.hdfs.protocol.FSLimitException$PathComponentTooLongException";
    pub const NO_SUCH_METHOD: &str = "org.apache.hadoop.ipc.RpcNoSuchMethodException";
    pub const NO_SUCH_PROTOCOL: &str = "org.apache.hadoop.ipc.RpcNoSuchProtocolException";
    pub const NOT_DIRECTORY: &str = "org.apache.hadoop.fs.PathIsNotDirectoryException";
    pub const NOT_EMPTY: &str = "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException";
    pub const NOT_FOUND: &str = "java.io.FileNotFoundException";
    pub const PARENT_NOT_DIRECTORY: &str = "org.apache.hadoop.fs.ParentNotDirectoryException";
    pub const RECOVERING: &str = "org.apache.hadoop.hdfs.protocol.RecoveryInProgressException";
    pub const REPLICA_NOT_FOUND: &str =
        "org.apache.hadoop.hdfs.server.datanode.ReplicaNotFoundException";
    pub const RETRIABLE: &str = "org.apache.hadoop.ipc.RetriableException";
    pub const RPC_SERVER: &str = "org.apache.hadoop.ipc.RpcServerException";
    pub const SNAPSHOT: &str = "org.apache.hadoop.hdfs.protocol.SnapshotException";
    pub const SNAPSHOT_ACCESS: &str =
        "org.apache.hadoop.hdfs.protocol.SnapshotAccessControlException";
    pub const SPACE_QUOTA: &str = "org.apache.hadoop.hdfs.protocol.DSQuotaExceededException";
    pub const STANDBY: &str = "org.apache.hadoop.ipc.StandbyException";
    pub const UNHEALTHY: &str = "org.apache.hadoop.ha.HealthCheckFailedException";
    pub const UNSUPPORTED: &str = "java.lang.UnsupportedOperationException";
    pub const VERSION_MISMATCH: &str = "org.apache.hadoop.ipc.RPC$VersionMismatch";
    pub const XATTR_NOT_FOUND: &str = "org.apache.hadoop.hdfs.protocol.XAttrNotFoundException";
}

/// The default exception class for an error. Some calls use another.
pub fn class_of(kind: ErrorKind) -> &'static str {
    use ErrorKind::*;
    match kind {
        // To HDFS, a file on the way to a path is a directory that may not be searched.
        PermissionDenied | NotADirectory => class::ACCESS_CONTROL,
        NotFound | IsADirectory => class::NOT_FOUND,
        AlreadyExists => class::ALREADY_EXISTS,
        DirectoryNotEmpty => class::NOT_EMPTY,
        FileBusy => class::BEING_CREATED,
        RecoveryInProgress => class::RECOVERING,
        Fenced => class::LEASE_EXPIRED,
        NameQuotaExceeded => class::NAME_QUOTA,
        SpaceQuotaExceeded => class::SPACE_QUOTA,
        InvalidArgument => class::HADOOP_ILLEGAL_ARGUMENT,
        InvalidPath => class::INVALID_PATH,
        NameTooLong => class::NAME_TOO_LONG,
        InvalidAcl => class::ACL,
        NoSuchAttribute => class::XATTR_NOT_FOUND,
        ReadOnly => class::SNAPSHOT_ACCESS,
        SnapshotConflict | SnapshotNotFound => class::SNAPSHOT,
        Unsupported => class::UNSUPPORTED,
        // This member has given up, so clients that know of other name nodes should fail over.
        Unavailable | NotLeader | TimedOut => class::STANDBY,
        Busy => class::RETRIABLE,
        _ => class::IO,
    }
}

/// The class for a failure that has to do with a delegation token.
pub fn class_of_token(kind: ErrorKind) -> &'static str {
    if kind == ErrorKind::Expired { class::INVALID_TOKEN } else { class_of(kind) }
}

/// The class for a failed rename. HDFS has one for each place where a file is found instead of a
/// directory, so the lookups of its two paths are run if that is what happened.
pub async fn class_of_rename<T>(
    kind: ErrorKind,
    from: impl Future<Output = Result<T, Error>>,
    to: impl Future<Output = Result<T, Error>>,
) -> &'static str {
    use ErrorKind::*;
    let is_under_file = |found: Result<T, Error>| found.is_err_and(|it| it.kind() == NotADirectory);
    match kind {
        NotADirectory if is_under_file(from.await) => class::ACCESS_CONTROL,
        NotADirectory if is_under_file(to.await) => class::PARENT_NOT_DIRECTORY,
        NotADirectory | IsADirectory | DirectoryNotEmpty | InvalidArgument => class::IO,
        _ => class_of(kind),
    }
}

/// The class for a failed call about a directory's snapshots. The directory's lookup is run if a
/// file was met, since HDFS has another class for one on the way there.
pub async fn class_of_snapshot<T>(
    kind: ErrorKind,
    directory: impl Future<Output = Result<T, Error>>,
) -> &'static str {
    match kind {
        ErrorKind::NotADirectory if directory.await.is_ok() => class::NOT_DIRECTORY,
        ErrorKind::AlreadyExists => class::SNAPSHOT,
        _ => class_of(kind),
    }
}

/// The error's message, with the wording that Hadoop programs look for.
pub fn message_of(error: &Error) -> String {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::NotFound => {
            format!(
                "File does not exist: {}",
                message.trim_end_matches(": no such file or directory")
            )
        }
        ErrorKind::IsADirectory => format!("Path is not a file: {error}"),
        _ => message,
    }
}
