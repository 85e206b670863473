//! The calls that read what is at a path.

use basalt_proto::layout::SYSTEM_PRINCIPAL;
use basalt_proto::namenode::{Acl, CheckAccess, FileStatus, GetXattrs, Xattrs};
use basalt_proto::rpc::Empty;
use basalt_proto::{Result, bail};
use tokio::time::Instant;

use super::{NameNode, admit};
use crate::access::{ALL, Purpose, SubtreeCheck};
use crate::journal::Call;
use crate::queries;
use crate::records::Inode;
use crate::state::ROOT;

const SURVEY_STEP: usize = 4000;

impl NameNode {
    pub(super) async fn stat(&self, call: &Call, path: &str) -> Result<FileStatus> {
        Ok(self.inode(call, path).await?.into_status())
    }

    pub(super) async fn acl(&self, call: &Call, path: &str) -> Result<Acl> {
        let inode = self.inode(call, path).await?;
        Ok(Acl { entries: inode.acl.clone(), status: Some(inode.into_status()) })
    }

    pub(super) async fn inode(&self, call: &Call, path: &str) -> Result<Inode> {
        let mut inode = self.journal.look(call, path, |_, _, walk| walk.into_existing()).await?;
        // Until its owner is changed, the root (with its `.snapshot`) belongs to whoever is the superuser now.
        if inode.id <= ROOT && inode.owner == SYSTEM_PRINCIPAL {
            inode.owner.clone_from(&self.users.superuser);
        }
        Ok(inode)
    }

    pub(super) async fn xattrs(&self, call: &Call, get: GetXattrs) -> Result<Xattrs> {
        get.names.iter().try_for_each(|name| admit::check_xattr(name, 0, &call.caller))?;
        let path = get.path.clone();
        self.journal
            .look(call, &path, move |at, who, walk| queries::xattrs(at, who, walk, &get))
            .await
    }

    pub(super) async fn check_access(&self, call: &Call, check: CheckAccess) -> Result<Empty> {
        let CheckAccess { path, access } = check;
        if access > ALL {
            bail!(InvalidArgument, "{access} is not a sum of read 4, write 2 and execute 1");
        }
        let look = self.journal.look(call, &path, move |_, caller, walk| {
            walk.existing()?;
            caller.require_on(access, &walk)
        });
        look.await.map(|()| Empty {})
    }

    /// The inode at `path`, if the caller has the permissions that `purpose` needs throughout it.
    pub(super) async fn subtree_check(
        &self,
        call: &Call,
        path: &str,
        purpose: Purpose,
    ) -> Result<Inode> {
        let start = self.journal.look(call, path, move |_, caller, walk| {
            Ok((SubtreeCheck::start(caller, purpose, &walk)?, walk.into_existing()?))
        });
        let (mut subtree_check, top) = start.await?;
        while !subtree_check.is_done() {
            if Instant::now() >= call.deadline {
                bail!(TimedOut, "{path:?} has too many directories to check in the time allowed");
            }
            subtree_check =
                self.journal.read(move |at| subtree_check.clone().advance(at, SURVEY_STEP)).await?;
        }
        Ok(top)
    }
}
