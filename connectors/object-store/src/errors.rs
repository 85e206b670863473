//! The SDK's errors as an object store's.

use basalt_client::ErrorKind;
use object_store::path::Path;
use object_store::{Error, Result};

const STORE: &str = "Basalt";

pub trait AtPath<T> {
    /// For a call on an object that should exist.
    fn at(self, location: &Path) -> Result<T>;
    /// For a call that makes one.
    fn making(self, location: &Path) -> Result<T>;
}

impl<T> AtPath<T> for basalt_client::Result<T> {
    fn at(self, location: &Path) -> Result<T> {
        use ErrorKind::{DirectoryNotEmpty, IsADirectory, NotADirectory};
        match self {
            Err(error)
                if matches!(error.kind(), DirectoryNotEmpty | IsADirectory | NotADirectory) =>
            {
                Err(Error::NotFound { path: location.to_string(), source: error.into() })
            }
            other => other.making(location),
        }
    }

    fn making(self, location: &Path) -> Result<T> {
        self.map_err(|error| {
            let (kind, path, source) = (error.kind(), location.to_string(), error.into());
            match kind {
                ErrorKind::NotFound => Error::NotFound { path, source },
                ErrorKind::AlreadyExists => Error::AlreadyExists { path, source },
                ErrorKind::PermissionDenied => Error::PermissionDenied { path, source },
                _ => generic(source),
            }
        })
    }
}

pub fn generic(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: STORE, source: source.into() }
}

pub fn not_an_object(location: &Path) -> Error {
    Error::NotFound { path: location.to_string(), source: "it is a directory or a link".into() }
}

pub fn not_implemented(operation: &str) -> Error {
    Error::NotImplemented { operation: operation.into(), implementer: STORE.into() }
}
