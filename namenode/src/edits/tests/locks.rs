//! Locks, their sessions, and reservations.

use basalt_proto::namenode::{self, LockConflict, LockRange, OwnedLocks, Quota};

use super::*;

impl Sandbox {
    fn session(&mut self, client: &str) -> u64 {
        let opened = self.edit(OpenLockSession { client: client.into() }).unwrap();
        namenode::LockSession::try_from(opened).unwrap().id
    }

    /// Locks `count` non-adjacent bytes, and says whether it could.
    fn lock(&mut self, session: u64, file: u64, count: u64) -> Result<bool> {
        let ranges =
            (0..count).map(|n| LockRange { first: 2 * n, last: 2 * n, is_exclusive: true });
        let locks = Some(OwnedLocks { session, ranges: ranges.collect(), ..<_>::default() });
        let conflict = LockConflict::try_from(self.edit(SetLocks { file, locks })?).unwrap();
        Ok(conflict.range.is_none())
    }
}

#[test]
fn a_session_that_expires_frees_its_locks_and_fences_its_client() {
    let mut sandbox = Sandbox::default();
    let [late, next] = ["late", "next"].map(|client| sandbox.session(client));
    let [own, _] = [("/own", "late/1"), ("/other", "later/1")].map(|(path, holder)| {
        sandbox.open(Create { holder: holder.into(), ..create(path) }).unwrap()
    });
    assert_eq!([sandbox.lock(late, own, 2), sandbox.lock(next, own, 1)], [Ok(true), Ok(false)]);
    let holder = Caller { lock_session: late, ..superuser() };
    sandbox.edit_as(&holder, mkdir("/in time", false)).unwrap();

    sandbox.edit(CloseLockSession { session: late, has_expired: true }).unwrap();
    assert_eq!(["/own", "/other"].map(|path| sandbox.stat(path).unwrap().is_open), [false, true]);
    assert_refused(sandbox.edit_as(&holder, mkdir("/late", false)), ErrorKind::Fenced, "run out");
    assert_refused(sandbox.lock(late, own, 1), ErrorKind::Fenced, "run out");
    assert_eq!(sandbox.lock(next, own, 1), Ok(true));
    sandbox.edit(CloseLockSession { session: next, has_expired: false }).unwrap();
    assert_eq!(b"klmc".map(|tag| sandbox.count_keys(tag)), [0; 4]);
}

#[test]
fn a_session_holds_no_more_than_one_edit_can_release() {
    let mut sandbox = Sandbox::default();
    let session = sandbox.session("client");
    (100..110).for_each(|file| assert_eq!(sandbox.lock(session, file, 1000), Ok(true)));
    assert_refused(sandbox.lock(session, 110, 1), ErrorKind::InvalidArgument, "10000 locks");
    assert_eq!(
        [sandbox.lock(session, 100, 999), sandbox.lock(session, 110, 1)],
        [Ok(true), Ok(true)]
    );
}

#[test]
fn a_reservation_keeps_a_file_and_its_room_until_it_is_rewritten_or_abandoned() {
    let mut sandbox = Sandbox::default();
    let file = sandbox.write("/q/f", &[5]);
    let space = Some(Quota { limit: Some(3 * 2 * BLOCK_SIZE) });
    sandbox.edit(SetQuota { path: "/q".into(), names: None, space }).unwrap();
    let reserve = |holder: &str, length| Reserve { file, holder: holder.into(), length };
    sandbox.edit(reserve(HOLDER, BLOCK_SIZE + 1)).unwrap();
    assert_eq!(sandbox.totals("/q").space, 3 * 2 * BLOCK_SIZE);
    let too_long = sandbox.edit(reserve(HOLDER, 2 * BLOCK_SIZE + 1));
    assert_refused(too_long, ErrorKind::SpaceQuotaExceeded, "/q");
    assert_refused(sandbox.edit(reserve("other", 0)), ErrorKind::FileBusy, "being written");
    let by_another = Create { holder: "other".into(), ..contents::draft_of(&sandbox, file) };
    assert_refused(sandbox.open(by_another), ErrorKind::FileBusy, "being written");

    let draft = sandbox.open(contents::draft_of(&sandbox, file)).unwrap();
    let block = sandbox.add_block(draft, None, 7).unwrap();
    sandbox.complete(draft, Some(block)).unwrap();
    assert_eq!((sandbox.totals("/q").space, sandbox.stat("/q/f").unwrap().is_open), (21, false));
    sandbox.edit(reserve("other", 0)).unwrap();
    sandbox.edit(Abandon { file, holder: "other".into() }).unwrap();
    assert_eq!(sandbox.totals("/q").space, 21);
    sandbox.edit(reserve(HOLDER, 0)).unwrap();
    sandbox.edit(delete("/q", true)).unwrap();
    sandbox.reclaim_all(10);
    sandbox.assert_only_roots_remain();
}
