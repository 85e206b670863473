//! The calls that may have to take a file from its last writer.

use std::time::Duration;

use basalt_proto::layout::path_by_id;
use basalt_proto::namenode::{Append, Create, RecoverLease, Reply, Reserve, Truncate};
use basalt_proto::{ErrorKind, Result, version};
use tokio::time::{Instant, timeout_at};

use super::{NameNode, admit};
use crate::access::WRITE;
use crate::commands::{self, command::Op};
use crate::journal::Call;

/// How long a new writer waits for the last one's file to close, before it is told to try again.
pub(super) const RECOVERY_WAIT: Duration = Duration::from_secs(5);

impl NameNode {
    pub(super) async fn create(&self, call: &Call, op: Create) -> Result<Reply> {
        let path = op.path.clone();
        let create = admit::create(op, &self.blocks.config, self.journal.raft_group.version())?;
        self.once_closed(call, &path, || async { create.clone() }).await
    }

    pub(super) async fn append(&self, call: &Call, op: Append) -> Result<Reply> {
        let (path, holder, new_block) =
            (admit::path(&op.path)?, admit::holder(op.holder)?, op.new_block);
        let atomic = op.atomic && self.journal.raft_group.version() >= version::SECOND;
        let attempt = || async {
            let location_hint =
                if new_block { None } else { self.blocks.locate_last_block(call, &path).await };
            let (path, holder) = (path.clone(), holder.clone());
            commands::Append { path, holder, new_block, location_hint, atomic }
        };
        self.once_closed(call, &path, attempt).await
    }

    pub(super) async fn truncate(&self, call: &Call, op: Truncate) -> Result<Reply> {
        let (path, length) = (admit::path(&op.path)?, op.length);
        let attempt = || async {
            let location_hint = self.blocks.locate_block(call, &path, length, |_, _, _| true).await;
            commands::Truncate { path: path.clone(), length, location_hint }
        };
        self.once_closed(call, &path, attempt).await
    }

    pub(super) async fn reserve(&self, call: &Call, op: Reserve) -> Result<Reply> {
        version::require(self.journal.raft_group.version(), version::SECOND, "reserving a file")?;
        let Reserve { file, holder, length } = op;
        let reserve = commands::Reserve { file, holder: admit::holder(holder)?, length };
        self.once_closed(call, &path_by_id(file), || async { reserve.clone() }).await
    }

    /// Makes an edit that needs a closed file. If it meets an open one, it waits for any recovery,
    /// starting one if the lease has lapsed, and tries once more.
    pub(super) async fn once_closed<F: Future<Output: Into<Op> + Send>>(
        &self,
        call: &Call,
        path: &str,
        edit: impl Fn() -> F,
    ) -> Result<Reply> {
        match self.journal.edit_patiently(call, edit().await).await {
            Err(open) if open.kind() == ErrorKind::Busy => {}
            outcome => return outcome,
        }
        match self.inode(call, path).await {
            Ok(inode) => self.take_if_lapsed(inode.id, call.deadline).await?,
            Err(passing) if passing.is_transient() => return Err(passing),
            // The edit reports the error, and records it in the retry cache.
            Err(_) => {}
        }
        self.journal.edit(call, edit().await).await
    }

    async fn take_if_lapsed(&self, file: u64, deadline: Instant) -> Result<()> {
        if let Some(holder) = self.leases.lapsed_holder(file) {
            let holder = holder.to_string();
            self.journal.edit_as_leader(commands::Abandon { file, holder }).await?;
        }
        self.await_recovery(file, deadline.min(Instant::now() + RECOVERY_WAIT)).await.map(drop)
    }

    /// Says whether the file is closed.
    pub(super) async fn recover_lease(&self, call: &Call, op: RecoverLease) -> Result<bool> {
        let look = self.journal.look(call, &op.path, |_, caller, walk| {
            walk.require_live()?;
            let allowed = caller.require_outside_system(walk.path.is_system());
            allowed.map_err(|error| error.context(&walk.path))?;
            if !walk.file()?.open {
                return Ok(None);
            }
            caller.require_on(WRITE, &walk)?;
            Ok(Some(walk.existing()?.id))
        });
        let Some(file) = look.await? else { return Ok(true) };
        if !self.leases.is_recovering(file) {
            self.journal.edit(call, commands::StartRecovery { file, replaces: 0 }).await?;
        }
        let closed = self
            .await_recovery(file, if op.no_wait { Instant::now() } else { call.deadline })
            .await?;
        // A file that was deleted meanwhile has not been recovered.
        self.inode(call, &path_by_id(file))
            .await
            .map_err(|error| error.context(op.path.escape_debug()))?;
        Ok(closed)
    }

    /// Waits until the file is not under recovery, and reads show that.
    pub(super) async fn await_recovery(&self, file: u64, deadline: Instant) -> Result<bool> {
        let mut recovering = self.leases.recovering();
        let done = async { recovering.wait_for(|files| !files.contains(&file)).await.is_ok() };
        if timeout_at(deadline, done).await != Ok(true) {
            return Ok(false);
        }
        let recovered = self.journal.read_when(deadline, move |namespace| {
            Ok(namespace.open_file(file)?.is_none_or(|open| open.recovery_stamp == 0).then_some(()))
        });
        Ok(recovered.await?.is_some())
    }
}
