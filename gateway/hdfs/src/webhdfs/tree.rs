//! The mkdirs, rename, concat, truncate and delete calls. Several of them fail by answering false.

use crate::java;
use axum::response::IntoResponse;
use basalt_client::ErrorKind::*;
use basalt_client::{MkdirOptions, RenameOptions};

use super::exception::{Exception, Outcome};
use super::query::missing;
use super::{Call, boolean, done, given_path};
use crate::names;

impl Call<'_> {
    pub async fn mkdirs(&self) -> Outcome {
        names::check_new_path(&given_path(self.head)?)?;
        let (mode, umask) = self.mode_and_umask(0o755)?;
        let options = MkdirOptions::new().parents(true).mode(mode).umask(umask);
        self.files.mkdir_with(&self.path, options).await.map_err(Exception::of_creation)?;
        boolean(true)
    }

    /// Java sends a new mode both before and after its umask.
    pub fn mode_and_umask(&self, usual: u32) -> Outcome<(u32, u32)> {
        let masked = self.query.octal("permission")?.unwrap_or(usual);
        let unmasked = self.query.octal("unmaskedpermission")?.unwrap_or(masked);
        if masked & !unmasked != 0 {
            return Err(Exception::parameter(
                "permission",
                "has bits that unmaskedpermission lacks",
            ));
        }
        Ok((unmasked, unmasked & !masked))
    }

    pub async fn rename(&self) -> Outcome {
        let to = self.query.required("destination")?;
        names::check_new_path(to)?;
        if !to.starts_with('/') {
            return Err(Exception::parameter("destination", "must start with /"));
        }
        let chosen = self.query.keywords("renameoptions", ["NONE", "OVERWRITE", "TO_TRASH"])?;
        let options = match chosen {
            Some([_, overwrite, trash]) => {
                RenameOptions::new().overwrite(overwrite).trashing(trash)
            }
            None => RenameOptions::new().move_inside(true),
        };
        let to = names::stored(to);
        match self.files.rename_with(&self.path, &to, options).await {
            Ok(()) if chosen.is_some() => Ok(().into_response()),
            Ok(()) => boolean(true),
            Err(error)
                if chosen.is_none()
                    && matches!(error.kind(), NotFound | AlreadyExists | InvalidArgument) =>
            {
                boolean(false)
            }
            Err(error) => {
                let (from, to) = (self.files.stat(&self.path), self.files.stat(&to));
                let class = java::class_of_rename(error.kind(), from, to).await;
                Err(Exception::new(class, java::message_of(&error)))
            }
        }
    }

    pub async fn delete(&self) -> Outcome {
        let deleted = match self.query.flag("recursive")? {
            Some(true) => self.files.remove_all(&self.path).await,
            _ => self.files.remove(&self.path).await,
        };
        match deleted {
            Ok(()) => boolean(true),
            // `InvalidArgument` means that the path is the root.
            Err(error) if matches!(error.kind(), NotFound | NameTooLong | InvalidArgument) => {
                boolean(false)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Truncation finishes before the reply, so the result is always true and clients need not
    /// wait.
    pub async fn truncate(&self) -> Outcome {
        let length = self.query.parsed("newlength")?.ok_or_else(|| missing("newlength"))?;
        self.files.truncate(&self.path, length).await?;
        boolean(true)
    }

    pub async fn concat(&self) -> Outcome {
        let sources = names::stored(self.query.required("sources")?);
        let sources: Vec<_> = sources.split(',').collect();
        done(self.files.concat(&self.path, sources).await)
    }
}
