//! Edits to advisory locks, and to the sessions that hold them.

use basalt_proto::namenode::{self, LockConflict};
use basalt_proto::rpc::Empty;
use basalt_proto::{Result, bail};

use super::{Change, Effect, files};
use crate::commands::command::Op;
use crate::commands::{Abandon, CloseLockSession, OpenLockSession, SetLocks};
use crate::locks::{LockEvent, MAX_LOCKS_PER_FILE};
use crate::records::{FileLocks, LockSession, LockUsage};
use crate::state::keys;

/// A session's locks are limited because one edit releases them all.
const MAX_LOCKS_PER_SESSION: u32 = 10_000;
const MAX_PER_USER: LockUsage = LockUsage { sessions: 10_000, locks: 100_000 };
const MAX_IN_ALL: LockUsage = LockUsage { sessions: 100_000, locks: 1_000_000 };

/// Refuses a change that relies on locks which have been lost. Abandoning a file is still allowed.
pub fn check_fence(change: &Change, op: &Op) -> Result<()> {
    let session = change.caller.lock_session;
    if session != 0 && !matches!(op, Op::Abandon(_)) {
        change.read().lock_session(session, change.caller)?;
    }
    Ok(())
}

pub fn open_session(change: &mut Change, op: OpenLockSession) -> Result<namenode::LockSession> {
    let (id, user) = (change.new_stamp(), change.caller.name.clone());
    count(change, &user, 1, 0)?;
    let session = LockSession { user: user.clone(), client: op.client, locks: 0 };
    change.put(keys::lock_session(id), &session);
    change.effects.push(Effect::Lock(LockEvent::Opened { session: id, user }));
    Ok(namenode::LockSession { id })
}

/// Does nothing if the session has ended already.
pub fn close_session(change: &mut Change, op: CloseLockSession) -> Result<()> {
    let id = op.session;
    let session = change.read().get::<LockSession>(&keys::lock_session(id))?;
    let may_close = |session: &LockSession| op.has_expired || session.user == change.caller.name;
    let Some(session) = session.filter(may_close) else { return Ok(()) };
    for (key, Empty {}) in change.read().page(keys::locked_files(id), usize::MAX)? {
        let file = keys::second_number(&key)?;
        let mut locks = change.read().file_locks(file)?;
        locks.owners.retain(|held| held.session != id);
        store(change, id, file, &locks);
    }
    change.delete(keys::lock_session(id));
    count(change, &session.user, -1, -session.locks.cast_signed())?;
    change.effects.push(Effect::Lock(LockEvent::Closed { session: id }));
    if op.has_expired && session.locks > 0 {
        fence_writers(change, &session)?;
    }
    Ok(())
}

/// Takes the session's open files from their writers. Refusing their edits is not enough, because
/// their bytes go straight to the data nodes.
fn fence_writers(change: &mut Change, session: &LockSession) -> Result<()> {
    let prefix = format!("{}/", session.client);
    for (file, open) in change.read().open_files()? {
        if open.user == session.user && open.holder.starts_with(&prefix) {
            files::abandon(change, Abandon { file, holder: open.holder })?;
        }
    }
    Ok(())
}

pub fn set(change: &mut Change, op: SetLocks) -> Result<LockConflict> {
    let (file, wanted) = (op.file, op.locks.unwrap_or_default());
    let id = wanted.session;
    let mut session = change.read().lock_session(id, change.caller)?;
    let mut locks = change.read().file_locks(file)?;
    let gain = locks.gain(&wanted);
    if !gain.ranges.is_empty() {
        change.read().require_to_lock(file, change.caller, &gain)?;
        let conflict = locks.first_conflict(&gain);
        if conflict.range.is_some() {
            return Ok(conflict);
        }
    }

    let before = locks.count();
    locks.replace(wanted);
    let added = locks.count() as i32 - before as i32;
    session.locks = session.locks.saturating_add_signed(added);
    if locks.count() > MAX_LOCKS_PER_FILE {
        bail!(InvalidArgument, "a file may have {MAX_LOCKS_PER_FILE} locks");
    }
    if session.locks > MAX_LOCKS_PER_SESSION {
        bail!(InvalidArgument, "one user of a mount may hold {MAX_LOCKS_PER_SESSION} locks");
    }
    count(change, &session.user, 0, added)?;
    change.put(keys::lock_session(id), &session);
    store(change, id, file, &locks);
    Ok(LockConflict::default())
}

/// Stores a file's locks after a change to those of `session`.
fn store(change: &mut Change, session: u64, file: u64, locks: &FileLocks) {
    match locks.owners.is_empty() {
        true => change.delete(keys::file_locks(file)),
        false => change.put(keys::file_locks(file), locks),
    }
    match locks.owners.iter().any(|held| held.session == session) {
        true => change.put(keys::locked_file(session, file), &Empty {}),
        false => change.delete(keys::locked_file(session, file)),
    }
    let gen_stamp = change.new_stamp();
    change.effects.push(Effect::Lock(LockEvent::Changed { file, gen_stamp }));
}

fn count(change: &mut Change, user: &str, sessions: i32, locks: i32) -> Result<()> {
    let limits = [(Some(user), "a user", MAX_PER_USER), (None, "the cluster", MAX_IN_ALL)];
    for (user, who, most) in limits {
        let key = keys::lock_usage(user);
        let mut usage = change.read().get::<LockUsage>(&key)?.unwrap_or_default();
        usage.sessions = usage.sessions.saturating_add_signed(sessions);
        usage.locks = usage.locks.saturating_add_signed(locks);
        if usage.sessions > most.sessions || usage.locks > most.locks {
            let LockUsage { sessions, locks } = most;
            bail!(InvalidArgument, "{who} may hold {locks} locks, in {sessions} sessions");
        }
        match usage.sessions {
            0 => change.delete(key),
            _ => change.put(key, &usage),
        }
    }
    Ok(())
}
