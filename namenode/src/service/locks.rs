//! The calls that take, test and wait for locks.

use basalt_proto::namenode::{
    CloseLockSession, LockConflict, OpenLockSession, OwnedLocks, Reply, SetLocks, TestLocks,
};
use basalt_proto::rpc::Empty;
use basalt_proto::{Result, bail, version};
use tokio::time::{Instant, timeout_at};

use super::takeover::RECOVERY_WAIT;
use super::{NameNode, admit};
use crate::commands;
use crate::journal::Call;
use crate::locks::{self, MAX_LOCKS_PER_FILE};

impl NameNode {
    /// Refuses a lock session before cluster version 2, since an older member would ignore it.
    pub(super) fn admit_fence(&self, session: u64) -> Result<u64> {
        if session != 0 {
            self.require_locks()?;
        }
        Ok(session)
    }

    pub(super) async fn open_lock_session(
        &self,
        call: &Call,
        op: OpenLockSession,
    ) -> Result<Reply> {
        self.require_locks()?;
        let client = admit::holder(op.client)?;
        self.journal.edit(call, commands::OpenLockSession { client }).await
    }

    pub(super) async fn close_lock_session(
        &self,
        call: &Call,
        CloseLockSession { session }: CloseLockSession,
    ) -> Result<Reply> {
        self.require_locks()?;
        self.journal.edit(call, commands::CloseLockSession { session, has_expired: false }).await
    }

    pub(super) async fn renew_locks(&self, call: &Call, session: u64) -> Result<Empty> {
        let caller = call.caller.clone();
        self.journal.read(move |namespace| namespace.lock_session(session, &caller)).await?;
        self.locks.leases.renew(&call.caller.name, &[session], Instant::now());
        Ok(Empty {})
    }

    pub(super) async fn set_locks(&self, call: &Call, op: SetLocks) -> Result<Reply> {
        let (file, wanted) = (op.file, self.admit_locks(op.locks)?);
        self.renew_locks(call, wanted.session).await?;
        if !wanted.ranges.is_empty() {
            self.find_live_conflict(file, &wanted).await?;
            // Until recovery ends, it is not settled how much the last holder wrote.
            if self.leases.is_recovering(file) {
                self.await_recovery(file, call.deadline.min(Instant::now() + RECOVERY_WAIT))
                    .await?;
            }
        }
        self.journal.edit(call, commands::SetLocks { file, locks: Some(wanted) }).await
    }

    pub(super) async fn test_locks(&self, call: &Call, op: TestLocks) -> Result<LockConflict> {
        let wanted = self.admit_locks(op.locks)?;
        // Testing a lock needs only the permissions that holding a `flock` does.
        let (caller, asked) =
            (call.caller.clone(), OwnedLocks { is_flock: true, ..wanted.clone() });
        self.journal.read(move |at| at.require_to_lock(op.file, &caller, &asked)).await?;
        loop {
            let (conflict, next_stamp) = self.find_live_conflict(op.file, &wanted).await?;
            let changed = self.locks.changed_since(op.file, next_stamp);
            if !op.wait
                || conflict.range.is_none()
                || Instant::now() >= call.deadline
                || timeout_at(call.deadline, changed).await.is_err()
            {
                return Ok(conflict);
            }
        }
    }

    /// Ends any lapsed sessions that conflict. Returns the first conflict that remains, and the
    /// namespace's next generation stamp.
    async fn find_live_conflict(
        &self,
        file: u64,
        wanted: &OwnedLocks,
    ) -> Result<(LockConflict, u64)> {
        loop {
            let read = self.journal.read(move |namespace| {
                Ok((namespace.file_locks(file)?, namespace.superblock()?.next_stamp))
            });
            let (held, next_stamp) = read.await?;
            let lapsed = held.conflicts(wanted).find_map(|(other, _)| {
                Some((other.session, self.locks.leases.lapsed_holder(other.session)?))
            });
            match lapsed {
                Some((session, user)) => locks::expire(&self.journal, session, &user).await?,
                None => return Ok((held.first_conflict(wanted), next_stamp)),
            }
        }
    }

    fn admit_locks(&self, locks: Option<OwnedLocks>) -> Result<OwnedLocks> {
        self.require_locks()?;
        let locks = locks.unwrap_or_default();
        admit::identity("a client's name", &locks.confined_to)?;
        if locks.ranges.len() > MAX_LOCKS_PER_FILE {
            bail!(InvalidArgument, "a file may have {MAX_LOCKS_PER_FILE} locks");
        }
        if locks.ranges.iter().any(|range| range.first > range.last)
            || !locks.ranges.is_sorted_by(|one, next| one.last < next.first)
        {
            bail!(InvalidArgument, "locked ranges must be in order, and must not overlap");
        }
        Ok(locks)
    }

    fn require_locks(&self) -> Result<()> {
        version::require(self.journal.raft_group.version(), version::SECOND, "locking a file")
    }
}
