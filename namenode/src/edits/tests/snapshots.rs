//! Snapshots, schedules and copies.

use ErrorKind::*;
use basalt_proto::namenode::{
    AllowSnapshots, DiffSnapshots, DifferenceKind, Quota, RenameSnapshot, ScheduleSnapshots,
    SnapshotSchedule, UnscheduleSnapshots,
};

use super::*;

impl Sandbox {
    fn snapshot(&mut self, path: &str, name: &str) {
        self.edit(snapshot(path, name)).unwrap();
    }

    pub(super) fn diff(
        &self,
        path: &str,
        from: &str,
        to: &str,
    ) -> Result<Vec<(DifferenceKind, String, String)>> {
        self.diff_as(&superuser(), path, from, to)
    }

    fn diff_as(
        &self,
        caller: &Caller,
        path: &str,
        from: &str,
        to: &str,
    ) -> Result<Vec<(DifferenceKind, String, String)>> {
        let mut call = DiffSnapshots { from: from.into(), to: to.into(), ..<_>::default() };
        let mut found = Vec::new();
        loop {
            let page = crate::diff::page(self.read(), caller, self.walk(path)?, &call)?;
            found.extend(page.differences.into_iter().map(|it| (it.kind(), it.path, it.target)));
            call.cursor = page.cursor;
            if call.cursor.is_empty() {
                return Ok(found);
            }
        }
    }

    /// How many keys an edit writes or deletes.
    fn cost(&mut self, op: impl Into<Op>) -> usize {
        let records = |fs: &Self| {
            let mut all = std::collections::BTreeSet::new();
            let mut visit = |key: &[u8], value: &[u8]| {
                all.insert((key.to_vec(), value.to_vec()));
                Ok(ControlFlow::Continue(()))
            };
            fs.state.scan(&[], &[], &mut visit).unwrap();
            all
        };
        let before = records(self);
        self.edit(op).unwrap();
        records(self).symmetric_difference(&before).count()
    }
}

fn snapshot(path: &str, name: &str) -> CreateSnapshot {
    CreateSnapshot { path: path.into(), name: name.into(), must_be_allowed: false }
}

fn drop_snapshot(path: &str, name: &str) -> DropSnapshot {
    DropSnapshot { path: path.into(), name: name.into() }
}

fn bob() -> Caller {
    Caller { name: "bob".into(), ..Caller::default() }
}

fn give_to_bob(path: &str) -> SetAttributes {
    SetAttributes { path: path.into(), owner: Some("bob".into()), ..<_>::default() }
}

#[test]
fn a_snapshot_cannot_be_changed_and_holds_its_directory_in_place() {
    let mut fs = Sandbox::default();
    let file = fs.write("/up/d/f", &[10]);
    fs.mkdirs("/empty");
    fs.snapshot("/up/d", "s");
    fs.snapshot("/empty", "s");
    let by_id = basalt_proto::layout::path_by_ids(file, 1);
    for path in ["/up/d/.snapshot/s/f", "/up/d/.snapshot/new", "/up/d/.snapshot", &by_id] {
        assert_refused(fs.edit(delete(path, true)), ReadOnly, "read-only");
        assert_refused(fs.edit(create_with(path, true, true)), ReadOnly, "read-only");
        assert_refused(fs.edit(rename(path, "/x", true)), ReadOnly, "read-only");
        assert_refused(fs.edit(rename("/up/d/f", path, true)), ReadOnly, "read-only");
    }
    assert_refused(fs.edit(delete("/up", true)), SnapshotConflict, "deleted");
    assert_refused(fs.edit(rename("/up", "/down", true)), SnapshotConflict, "renamed");
    fs.mkdirs("/other");
    assert_refused(fs.edit(rename("/other", "/empty", true)), SnapshotConflict, "replaced");
    assert_refused(fs.edit(snapshot("/up/d", "s")), AlreadyExists, "\"s\"");
    assert_refused(fs.edit(snapshot("/up/d/f", "s")), NotADirectory, "is a file");
    fs.mkdirs("/user/ada/.Trash/Current");
    assert_refused(fs.edit(snapshot("/user/ada/.Trash/Current", "s")), SnapshotConflict, "trash");

    fs.edit(RenameSnapshot { path: "/up/d".into(), from: "s".into(), to: "t".into() }).unwrap();
    assert_eq!(
        (fs.names("/up/d"), fs.names("/up/d/.snapshot")),
        (vec!["f".into()], vec!["t".into()])
    );
    assert_eq!(fs.stat(&by_id).unwrap().length, 10);
    assert_refused(fs.edit(drop_snapshot("/up/d", "s")), SnapshotNotFound, "\"s\"");
    fs.edit(drop_snapshot("/up/d", "t")).unwrap();
    assert_refused(fs.stat(&by_id), NotFound, "no such file");
    fs.edit(delete("/up", true)).unwrap();
}

#[test]
fn an_owner_needs_leave_and_a_snapshot_keeps_its_permissions() {
    let mut fs = Sandbox::default();
    fs.write("/d/secret/f", &[10]);
    fs.edit(give_to_bob("/d")).unwrap();
    let mode =
        |mode| SetAttributes { path: "/d/secret".into(), mode: Some(mode), ..<_>::default() };
    fs.edit(mode(0o700)).unwrap();
    assert_refused(
        fs.edit_as(&bob(), snapshot("/d", "s")),
        SnapshotConflict,
        "not a snapshottable",
    );
    let of_hadoop = CreateSnapshot { must_be_allowed: true, ..snapshot("/d", "s") };
    assert_refused(fs.edit(of_hadoop), SnapshotConflict, "not a snapshottable");
    fs.snapshot("/d", "admins");
    assert_refused(fs.edit_as(&bob(), drop_snapshot("/d", "admins")), SnapshotConflict, "allow");

    let allow = |allow| AllowSnapshots { path: "/d".into(), allow };
    assert_refused(fs.edit_as(&bob(), allow(true)), PermissionDenied, "superuser");
    fs.edit(allow(true)).unwrap();
    fs.edit_as(&bob(), snapshot("/d", "s")).unwrap();
    assert_refused(fs.edit(allow(false)), SnapshotConflict, "2 snapshots");

    fs.edit(mode(0o755)).unwrap();
    let hidden = fs.stat("/d/.snapshot/s/secret/f").unwrap();
    for path in
        ["/d/.snapshot/s/secret/f", &basalt_proto::layout::path_by_ids(hidden.id, hidden.snapshot)]
    {
        let walk = fs.read().walk(&Path::parse(path).unwrap(), &bob()).map(drop);
        assert_refused(walk, PermissionDenied, "/d/.snapshot/s/secret");
        let copy =
            CopyFile { from: path.into(), destination: create("/d/c").destination, replication: 1 };
        assert_refused(fs.edit_as(&bob(), copy), PermissionDenied, "secret");
    }
    assert_refused(fs.diff_as(&bob(), "/d", "s", ""), PermissionDenied, "/d/secret");
}

#[test]
fn what_snapshots_hold_counts_against_the_quota_until_they_are_dropped() {
    let mut fs = Sandbox::default();
    fs.write("/q/d/f", &[BLOCK_SIZE]);
    let space = Some(Quota { limit: Some(3 * BLOCK_SIZE) });
    fs.edit(SetQuota { path: "/q".into(), names: None, space }).unwrap();
    fs.snapshot("/q/d", "s");
    let draft = fs.open(Create { atomic: true, ..create_with("/q/d/f", true, true) }).unwrap();
    assert_refused(fs.add_block(draft, None, 1), SpaceQuotaExceeded, "/q has");
    fs.edit(delete("/q/d/f", false)).unwrap();
    let held = Totals {
        snapshots: 1,
        snapshot_length: BLOCK_SIZE,
        snapshot_space: 3 * BLOCK_SIZE,
        ..<_>::default()
    };
    assert_eq!(fs.totals("/q"), Totals { directories: 2, ..held });
    assert_refused(fs.add_block(draft, None, 1), SpaceQuotaExceeded, "what snapshots hold");

    fs.edit(drop_snapshot("/q/d", "s")).unwrap();
    fs.reclaim_all(100);
    fs.add_block(draft, None, 1).unwrap();
}

#[test]
fn a_snapshot_holds_nothing_that_came_after_it_or_lies_elsewhere() {
    let mut fs = Sandbox::default();
    for path in ["/in/kept", "/out/old", "/out/visitor"] {
        fs.write(path, &[1]);
    }
    fs.snapshot("/in", "s");
    fs.write("/in/new", &[1]);
    fs.edit(rename("/out/visitor", "/in/visitor", false)).unwrap();
    fs.edit(rename("/in/kept", "/out/kept", false)).unwrap();
    for path in ["/in/new", "/in/visitor", "/out"] {
        fs.edit(delete(path, true)).unwrap();
    }
    assert_eq!((fs.count_keys(b'b'), fs.stat("/in/.snapshot/s/kept").unwrap().length), (1, 1));
}

#[test]
fn costs_depend_neither_on_the_tree_nor_on_the_number_of_snapshots() {
    let costs = [1, 40].map(|count| {
        let mut fs = Sandbox::default();
        for number in 0..count {
            fs.write(&format!("/d/{number}"), &[1]);
            fs.snapshot("/d", &number.to_string());
        }
        [
            fs.cost(snapshot("/d", "s")),
            fs.cost(mkdir("/d/new", false)),
            fs.cost(delete("/d/0", false)),
        ]
    });
    assert_eq!(costs[0], costs[1]);
}

#[test]
fn a_long_diff_comes_in_pages_and_can_be_reversed() {
    let mut fs = Sandbox::default();
    fs.mkdirs("/d/old/sub");
    fs.mkdirs("/d/z");
    fs.snapshot("/d", "s");
    fs.edit(rename("/d/old", "/d/new", false)).unwrap();
    let made = Vec::from_iter((0..1100).map(|number| format!("sub/{number:04}")));
    made.iter().for_each(|path| fs.mkdirs(&format!("/d/new/{path}")));
    fs.edit(delete("/d/z", false)).unwrap();

    let entry = |kind, path: &str, target: &str| (kind, path.to_owned(), target.to_owned());
    let mut expected = vec![
        entry(DifferenceKind::Modified, "", ""),
        entry(DifferenceKind::Renamed, "old", "new"),
        entry(DifferenceKind::Modified, "old/sub", ""),
    ];
    expected.extend(made.iter().map(|it| entry(DifferenceKind::Created, &format!("old/{it}"), "")));
    expected.push(entry(DifferenceKind::Deleted, "z", ""));
    assert_eq!(fs.diff("/d", "s", "").unwrap(), expected);
    let reversed = fs.diff("/d", "", "s").unwrap();
    assert_eq!(reversed[1], entry(DifferenceKind::Renamed, "new", "old"));
    assert_eq!(reversed.last(), Some(&entry(DifferenceKind::Created, "z", "")));
    assert_eq!(fs.diff("/d", "s", "s").unwrap(), []);
}

#[test]
fn a_schedule_drops_only_its_own_oldest_and_only_after_taking_another() {
    const HOUR_MS: i64 = 3_600_000;
    let mut fs = Sandbox::default();
    fs.mkdirs("/d");
    fs.snapshot("/d", "manual");
    let rule = SnapshotSchedule { name: "h".into(), every_ms: HOUR_MS as u64, keep: 2, last_ms: 0 };
    fs.edit(ScheduleSnapshots { path: "/d".into(), schedule: Some(rule) }).unwrap();
    let run_at = |fs: &mut Sandbox, now_ms| {
        fs.now_ms = now_ms;
        for (directory, name) in fs.read().due_schedules(now_ms, 10).unwrap() {
            fs.edit(RunSchedule { directory, name }).unwrap();
        }
        fs.names("/d/.snapshot").join(" ")
    };
    assert_eq!(run_at(&mut fs, 1000), "h-19700101-000001 manual");
    assert_eq!(run_at(&mut fs, HOUR_MS - 2), "h-19700101-000001 manual");
    let keep =
        RenameSnapshot { path: "/d".into(), from: "h-19700101-000001".into(), to: "kept".into() };
    fs.edit(keep).unwrap();
    run_at(&mut fs, HOUR_MS);
    run_at(&mut fs, 2 * HOUR_MS);
    assert_eq!(
        run_at(&mut fs, 24 * 365 * HOUR_MS),
        "h-19700101-020000 h-19710101-000000 kept manual"
    );

    fs.edit(UnscheduleSnapshots { path: "/d".into(), name: "h".into() }).unwrap();
    assert_eq!(run_at(&mut fs, i64::MAX / 2).split(' ').count(), 4);
    assert_eq!(b"CD".map(|tag| fs.count_keys(tag)), [0, 0]);
}

#[test]
fn a_migration_changes_nothing_that_can_be_seen() {
    let mut fs = Sandbox::of_format_1();
    let paths = ["/a/b/f", "/a/g", "/gone/x/y", "/h"];
    paths.iter().for_each(|path| _ = fs.write(path, &[7]));
    fs.open(Create { atomic: true, ..create("/draft") }).unwrap();
    let seen =
        |fs: &Sandbox| (paths.map(|path| fs.stat(path)), fs.list("/a", "", 0), fs.totals("/"));
    let is_migrated =
        |fs: &Sandbox, path: &str| fs.walk(path).unwrap().existing().unwrap().is_in_entry;
    let before = seen(&fs);
    assert!(!paths.iter().any(|path| is_migrated(&fs, path)));

    fs.upgrade();
    while fs.read().superblock().is_ok_and(|it| it.first_unmigrated < it.end_of_unmigrated) {
        fs.edit(Migrate { budget: 2 }).unwrap();
        assert_eq!(seen(&fs), before);
    }
    assert!(paths.iter().chain(&["/a", "/a/b"]).all(|path| is_migrated(&fs, path)));
}

#[test]
fn nothing_that_a_writer_does_weakens_a_snapshot() {
    let mut fs = Sandbox::default();
    let closed = fs.write("/d/closed", &[10]);
    let (file, holder) = (fs.open(create("/d/open")).unwrap(), || HOLDER.to_owned());
    let block = fs.add_block(file, None, 100).unwrap();
    fs.edit(SetOpenLength { file, holder: holder(), length: 100, block: 0 }).unwrap();
    fs.snapshot("/d", "s");
    let abandon = AbandonBlock { file, holder: holder(), block: block.id };
    assert_refused(fs.edit(abandon), InvalidArgument, "a snapshot has more");
    let shorter = Some(Block { length: 99, ..block });
    assert_refused(fs.complete(file, shorter), InvalidArgument, "a snapshot has more");
    fs.complete(file, Some(block)).unwrap();

    fs.edit(SetAttributes { path: "/d/closed".into(), replication: Some(1), ..<_>::default() })
        .unwrap();
    let id = fs.locate(closed, 0).unwrap().blocks[0].block.unwrap().id;
    let replication = |fs: &Sandbox| fs.read().block(id).unwrap().unwrap().replication;
    assert_eq!(replication(&fs), 3);
    fs.edit(drop_snapshot("/d", "s")).unwrap();
    fs.reclaim_all(100);
    assert_eq!(replication(&fs), 1);
}

#[test]
fn a_file_that_is_cut_inside_a_shared_block_is_charged_for_all_of_it() {
    let mut fs = Sandbox::default();
    fs.write("/f", &[BLOCK_SIZE]);
    fs.edit(CopyFile { from: "/f".into(), destination: create("/g").destination, replication: 1 })
        .unwrap();
    fs.edit(Truncate { path: "/g".into(), length: 1, location_hint: None }).unwrap();
    fs.edit(delete("/f", false)).unwrap();
    assert_eq!((fs.totals("/").length, fs.totals("/").space), (1, BLOCK_SIZE));
    fs.edit(Truncate { path: "/g".into(), length: 0, location_hint: None }).unwrap();
    assert_eq!((fs.totals("/").space, fs.count_keys(b'b')), (0, 0));
}

#[test]
fn a_made_up_cursor_does_not_lead_into_a_closed_directory() {
    let mut fs = Sandbox::default();
    fs.mkdirs("/d/moved");
    fs.snapshot("/d", "s");
    fs.mkdirs("/d/private");
    fs.edit(SetAttributes { path: "/d/private".into(), mode: Some(0o700), ..<_>::default() })
        .unwrap();
    fs.edit(rename("/d/moved", "/d/private/moved", false)).unwrap();
    let cursor = crate::records::DiffCursor {
        from: 1,
        to: u64::MAX,
        names: vec!["moved".into(), String::new()],
    };
    let call =
        DiffSnapshots { from: "s".into(), cursor: cursor.encode_to_vec().into(), ..<_>::default() };
    let page = crate::diff::page(fs.read(), &bob(), fs.walk("/d").unwrap(), &call);
    assert_refused(page, PermissionDenied, "/d/private");
}
