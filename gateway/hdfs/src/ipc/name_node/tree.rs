//! The mkdirs, rename, concat, truncate and delete calls.

use basalt_proto::ErrorKind::*;
use basalt_proto::namenode::{Concat, Delete, MakeDirectory, Rename, Truncate};
use basalt_proto::{Error, error};

use super::NameNodeCall;
use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::{convert, wire};
use crate::java;
use crate::names::check_new_path;

impl NameNodeCall<'_> {
    pub async fn mkdirs(&self, call: wire::MkdirsRequestProto) -> Outcome<wire::BoolResponse> {
        let wire::MkdirsRequestProto { path, mode, parents, unmasked_mode } = call;
        check_new_path(&path)?;
        let make = MakeDirectory {
            parents_umask: 0,
            path: path.clone(),
            parents,
            mode: Some(convert::mode_from(mode)),
            unmasked_mode: unmasked_mode.map(convert::mode_from),
        };
        match self.change(make).await {
            Ok(_) => {}
            // Hadoop accepts a directory that exists even when it may not make parents.
            Err(error)
                if error.kind() == AlreadyExists
                    && self.stat(&path).await.is_ok_and(|found| found.is_directory) => {}
            Err(error) => return Err(creation_failure(error)),
        }
        Ok(wire::BoolResponse { value: true })
    }

    pub async fn delete(&self, call: wire::DeleteRequestProto) -> Outcome<wire::BoolResponse> {
        let wire::DeleteRequestProto { path, recursive } = call;
        let value = match self.change_once(Delete { path, recursive, ..Delete::default() }).await {
            Ok(_) => true,
            // `InvalidArgument` means that the path is the root.
            Err(error) if matches!(error.kind(), NotFound | NameTooLong | InvalidArgument) => false,
            Err(error) => return Err(error.into()),
        };
        Ok(wire::BoolResponse { value })
    }

    /// The rename of `FileSystem`, which moves into a directory and mostly fails by saying false.
    pub async fn rename(
        &self,
        wire::RenameRequestProto { from, to }: wire::RenameRequestProto,
    ) -> Outcome<wire::BoolResponse> {
        check_new_path(&to)?;
        let rename = Rename { from, to, into_directory: true, ..Rename::default() };
        let value = match self.change_once(rename.clone()).await {
            Ok(_) => true,
            Err(error) if matches!(error.kind(), NotFound | AlreadyExists | InvalidArgument) => {
                false
            }
            Err(error) => return Err(self.rename_failure(&rename, error).await),
        };
        Ok(wire::BoolResponse { value })
    }

    pub async fn rename2(&self, call: wire::Rename2RequestProto) -> Outcome<wire::Empty> {
        let to_trash = call.to_trash();
        let wire::Rename2RequestProto { from, to, overwrite, .. } = call;
        check_new_path(&to)?;
        let rename = Rename { from, to, overwrite, to_trash, ..Rename::default() };
        match self.change_once(rename.clone()).await {
            Ok(_) => Ok(wire::Empty {}),
            Err(error) => Err(self.rename_failure(&rename, error).await),
        }
    }

    async fn rename_failure(&self, rename: &Rename, error: Error) -> Exception {
        let (from, to) = (self.stat(&rename.from), self.stat(&rename.to));
        let class = java::class_of_rename(error.kind(), from, to).await;
        Exception::new(class, java::message_of(&error))
    }

    pub async fn concat(&self, call: wire::ConcatRequestProto) -> Outcome<wire::Empty> {
        let wire::ConcatRequestProto { target, sources } = call;
        if sources.is_empty() {
            let message = format!("no files were given to add to {target}");
            return Err(Exception::new(class::ILLEGAL_ARGUMENT, message));
        }
        self.change_once(Concat { target, sources }).await?;
        Ok(wire::Empty {})
    }

    pub async fn truncate(&self, call: wire::TruncateRequestProto) -> Outcome<wire::BoolResponse> {
        let wire::TruncateRequestProto { path, length } = call;
        let length = u64::try_from(length)
            .map_err(|_| error!(InvalidArgument, "{path} cannot be cut to {length} bytes"))?;
        Ok(wire::BoolResponse { value: self.change_once(Truncate { path, length }).await?.closed })
    }
}

pub(super) fn creation_failure(error: Error) -> Exception {
    let special = [
        (NotADirectory, class::PARENT_NOT_DIRECTORY),
        (IsADirectory, class::ALREADY_EXISTS),
        (InvalidArgument, class::IO),
    ];
    Exception::among(error, &special)
}
