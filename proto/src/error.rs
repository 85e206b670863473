use std::sync::Arc;
use std::{fmt, io};

use crate::rpc::{ErrorKind, Failure};

/// Messages are limited because they quote callers' input, and go into replies, retry caches and
/// logs.
const MESSAGE_BYTES: usize = 32 << 10;

/// A result whose error is Basalt's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a [kind](ErrorKind) to act on, and one line that names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// Builds an [`Error`] from a kind and a format string: `error!(NotFound, "no file {path}")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`error!`] from the enclosing function.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

impl Error {
    /// An error of `kind`, worded by `message`.
    pub fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        let mut message = message.into();
        if message.len() > MESSAGE_BYTES {
            message = format!("{}…", &message[..message.floor_char_boundary(MESSAGE_BYTES)]).into();
        }
        Self { kind, message }
    }

    /// What went wrong, for programs.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may succeed a moment later.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::*;
        matches!(self.kind, Unavailable | Busy | NotLeader | WrongRegion | TimedOut)
    }

    /// The same error, with what was being done put before its message.
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{doing}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: error.kind.into(), message: error.message.to_string() }
    }
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind(), failure.message)
    }
}

#[doc(hidden)]
impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::new(ErrorKind::Corrupt, error.to_string())
    }
}

/// An [`Error`] that was wrapped for `AsyncRead` or a similar trait is recovered unchanged.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::StorageFull => Self::new(ErrorKind::NoSpace, error.to_string()),
            _ => Self::new(ErrorKind::Io, error.to_string()),
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::InvalidArgument | ErrorKind::InvalidAcl => io::ErrorKind::InvalidInput,
            ErrorKind::InvalidPath | ErrorKind::NameTooLong => io::ErrorKind::InvalidFilename,
            ErrorKind::NameQuotaExceeded | ErrorKind::SpaceQuotaExceeded => {
                io::ErrorKind::QuotaExceeded
            }
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::AlreadyExists => io::ErrorKind::AlreadyExists,
            ErrorKind::NotADirectory => io::ErrorKind::NotADirectory,
            ErrorKind::IsADirectory => io::ErrorKind::IsADirectory,
            ErrorKind::DirectoryNotEmpty => io::ErrorKind::DirectoryNotEmpty,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Corrupt => io::ErrorKind::InvalidData,
            ErrorKind::NoSpace => io::ErrorKind::StorageFull,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
