mod undo;

use basalt_consensus::MemoryState;
use basalt_proto::ErrorKind;
use basalt_proto::master::*;
use basalt_proto::node::Member;
use basalt_proto::table::{Family, FileId, FileRef, Outcome, RetryCacheEntry};

use super::{Op, *};

/// A catalog with table `t`, whose one region is owned by server 1 of two.
struct Fixture(MemoryState);

impl Fixture {
    fn new() -> Self {
        let mut catalog = Self(MemoryState::default());
        catalog.register(101);
        catalog.register(102);
        catalog.run(create("t", &["f"]));
        catalog.run(Assign { region: 1, server: 1 });
        catalog
    }

    fn try_run(&mut self, op: impl Into<Op>) -> Result<(), ErrorKind> {
        self.try_at(0, 0, op)
    }

    /// Like the Raft group, this discards what a refused command wrote.
    fn try_at(&mut self, now_ms: i64, undo_ms: u64, op: impl Into<Op>) -> Result<(), ErrorKind> {
        let mut state = self.0.clone();
        let command = Command { op: Some(op.into()), actor: None, undo_ms }.encode_to_vec();
        Catalog.apply(&mut state, now_ms, &command).map_err(|error| error.kind())?;
        self.0 = state;
        Ok(())
    }

    #[track_caller]
    fn run(&mut self, op: impl Into<Op>) {
        self.try_run(op).unwrap();
    }

    fn register(&mut self, id: u64) {
        self.run(Register {
            node: Some(Member { id, address: format!("node{id}") }),
            ..Default::default()
        });
    }

    fn region(&self, row: &str) -> RegionRecord {
        queries::regions(
            &self.0,
            queries::any_table(&self.0, "t").unwrap().unwrap().id(),
            row.as_bytes(),
            1,
        )
        .unwrap()
        .remove(0)
    }

    fn claim(&self, row: &str) -> Option<RegionEpoch> {
        self.region(row).claim()
    }

    /// Commit `number` of the region, which adds a file of that number.
    fn commit(&self, row: &str, number: u64, removed: &[FileId]) -> (CommitFiles, FileId) {
        let claim = self.claim(row);
        let id = FileId { epoch: claim.unwrap().epoch, number };
        let added =
            vec![FileRef { id: Some(id), family: 1, range: self.region(row).range, length: 100 }];
        let mut held = queries::region_state(&self.0, claim).unwrap().files;
        held.retain(|file| removed.contains(&file.file_id()));
        let checkpoint = removed.is_empty().then(Checkpoint::default);
        (CommitFiles { claim, number, added, removed: held, checkpoint, major_compacted_ms: 0 }, id)
    }

    fn write(&mut self, row: &str, number: u64, removed: &[FileId]) -> FileId {
        let (commit, id) = self.commit(row, number, removed);
        self.run(commit);
        id
    }

    fn files(&self, row: &str) -> Vec<FileId> {
        let state = queries::region_state(&self.0, self.claim(row)).unwrap();
        state.files.iter().map(FileRef::file_id).collect()
    }

    fn condemned(&self) -> Vec<FileId> {
        queries::condemned(&self.0, usize::MAX).unwrap()
    }

    fn split(&mut self, row: &'static str) {
        self.run(CommitSplit { claim: self.claim(row), row: row.into() });
    }

    fn release(&mut self, row: &str) {
        self.run(Release { claim: self.claim(row) });
    }

    fn assign(&mut self, row: &str, server: u64) {
        self.run(Assign { region: self.region(row).id, server });
    }

    fn fence(&mut self, server: u64) {
        self.run(Expire { server });
        self.run(Fenced { server });
    }
}

fn families(names: &[&str]) -> Vec<Family> {
    names
        .iter()
        .map(|&name| Family { name: name.into(), max_versions: 1, ..Family::default() })
        .collect()
}

fn create(name: &str, family_names: &[&str]) -> CreateTable {
    CreateTable { name: name.into(), families: families(family_names), ..CreateTable::default() }
}

#[test]
fn bad_schemas_are_refused() {
    let mut catalog = Fixture::new();
    assert_eq!(catalog.try_run(create("t", &["f"])), Err(ErrorKind::AlreadyExists));
    assert_eq!(catalog.try_run(create("u", &["f", "f"])), Err(ErrorKind::AlreadyExists));
    for bad in [create("u", &[]), create("", &["f"]), create("a b", &["f"]), create("u", &["f:q"])]
    {
        assert_eq!(catalog.try_run(bad), Err(ErrorKind::InvalidArgument));
    }
    assert_eq!(
        catalog.try_run(DropTable { name: "u".into(), ..Default::default() }),
        Err(ErrorKind::TableNotFound)
    );
}

#[test]
fn splits_leave_meta_without_gap_or_overlap() {
    let mut catalog = Fixture::new();
    for row in ["m", "c", "t", "m\0"] {
        catalog.run(CommitSplit { claim: catalog.claim(row), row: row.into() });
    }
    let located =
        queries::locate(&catalog.0, &LocateRegions { table: "t".into(), ..Default::default() })
            .unwrap()
            .regions;
    let bounds: Vec<_> = located.into_iter().flat_map(|region| region.range).collect();
    let bounds: Vec<_> = bounds.iter().flat_map(|range| [&range.start, &range.end]).collect();
    assert_eq!(bounds, ["", "c", "c", "m", "m", "m\0", "m\0", "t", "t", ""]);
    for row in ["", "b", "c", "m", "m\0", "s", "t", "z"] {
        assert!(catalog.region(row).rows().contains(row.as_bytes()), "{row:?}");
    }
    let on_a_boundary = CommitSplit { claim: catalog.claim("m"), row: "m".into() };
    assert_eq!(catalog.try_run(on_a_boundary), Err(ErrorKind::InvalidArgument));
}

#[test]
fn a_shared_file_is_condemned_when_its_last_holder_lets_go() {
    let mut catalog = Fixture::new();
    let shared = catalog.write("", 1, &[]);
    catalog.run(CommitSplit { claim: catalog.claim(""), row: "m".into() });
    assert_eq!((catalog.files("a"), catalog.files("z")), (vec![shared], vec![shared]));

    catalog.write("a", 1, &[shared]);
    assert_eq!(catalog.condemned(), []);
    catalog.write("z", 1, &[shared]);
    assert_eq!(catalog.condemned(), [shared]);
}

#[test]
fn a_compaction_keeps_its_place_and_a_late_retry_changes_nothing() {
    let mut catalog = Fixture::new();
    let (first_flush, first) = catalog.commit("", 1, &[]);
    catalog.run(first_flush.clone());
    let [second, third] = [2, 3].map(|number| catalog.write("", number, &[]));
    let merged = catalog.write("", 4, &[first, second]);
    catalog.run(first_flush);
    assert_eq!(catalog.files(""), [merged, third]);
}

#[test]
fn a_former_owner_commits_nothing_and_its_files_become_orphans() {
    let mut catalog = Fixture::new();
    let committed = catalog.write("", 1, &[]);
    let (late, orphan) = catalog.commit("", 2, &[]);
    let unborn = FileId { epoch: 99, number: 1 };
    let sweep = Condemn { files: vec![committed, orphan, unborn] };
    catalog.run(sweep.clone());
    assert_eq!(catalog.condemned(), []);

    catalog.fence(1);
    catalog.run(Assign { region: 1, server: 2 });
    assert_eq!(catalog.try_run(Release { claim: late.claim }), Err(ErrorKind::Fenced));
    assert_eq!(catalog.try_run(late), Err(ErrorKind::Fenced));
    catalog.run(sweep);
    assert_eq!(catalog.condemned(), [orphan]);
}

#[test]
fn pending_logs_accumulate_until_a_flush() {
    let mut catalog = Fixture::new();
    catalog.fence(1);
    catalog.run(Assign { region: 1, server: 1 });
    assert_eq!(catalog.claim(""), None, "a fenced server takes no region");
    catalog.run(Assign { region: 1, server: 2 });
    catalog.register(102);
    catalog.run(Fenced { server: 2 });
    catalog.run(Assign { region: 1, server: 3 });
    assert_eq!(catalog.region("").pending_logs, [1, 2]);

    let split = CommitSplit { claim: catalog.claim(""), row: "m".into() };
    assert_eq!(catalog.try_run(split), Err(ErrorKind::InvalidArgument));
    let servers = |catalog: &Fixture| queries::all_servers(&catalog.0).unwrap().len();
    catalog.run(Forget { server: 1 });
    assert_eq!(servers(&catalog), 3);
    catalog.write("", 1, &[]);
    catalog.run(Forget { server: 1 });
    assert_eq!((catalog.region("").pending_logs, servers(&catalog)), (vec![], 2));
}

#[test]
fn altering_hands_each_region_back_to_its_server() {
    let mut catalog = Fixture::new();
    let before = catalog.claim("");
    catalog.run(AlterTable { name: "t".into(), add: families(&["a"]), ..Default::default() });
    assert_eq!(catalog.region("").owner.unwrap().intent(), Intent::HandOver);
    catalog.run(Release { claim: before });
    assert!(catalog.region("").is_owned_by(1));

    let schema = queries::region_state(&catalog.0, catalog.claim("")).unwrap().schema.unwrap();
    let ids: Vec<_> = schema.families.iter().map(|family| (&*family.name, family.id)).collect();
    assert_eq!(ids, [("a", 2), ("f", 1)]);
}

#[test]
fn a_dropped_table_keeps_its_name_until_no_server_has_it() {
    let mut catalog = Fixture::new();
    let file = catalog.write("", 1, &[]);
    catalog.run(DropTable { name: "t".into(), ..Default::default() });
    catalog.run(RemoveTable { table: 1 });
    assert_eq!(catalog.try_run(create("t", &["f"])), Err(ErrorKind::Busy));
    assert_eq!(queries::list_tables(&catalog.0, "").unwrap().tables, []);

    catalog.run(Release { claim: catalog.claim("") });
    catalog.run(RemoveTable { table: 1 });
    assert_eq!(catalog.condemned(), [file]);
    assert_eq!(queries::all_regions(&catalog.0).unwrap(), []);
    catalog.run(create("t", &["f"]));
    assert_eq!(queries::table(&catalog.0, "t").unwrap().id(), 2);
}

#[test]
fn an_unknown_command_stops_the_member() {
    let field_99 = [0x9a, 0x06, 0x00];
    let refused = Catalog.apply(&mut MemoryState::default(), 0, &field_99).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::NewerFormat);
}

#[test]
fn after_a_loss_ids_leap_and_leftovers_are_spared_for_a_while() {
    let mut catalog = Fixture::new();
    let before = queries::root(&catalog.0).unwrap();
    Catalog.after_loss(&mut catalog.0, 100).unwrap();
    catalog.run(create("u", &["f"]));
    catalog.register(103);

    let after = queries::root(&catalog.0).unwrap();
    assert_eq!(after.last_table, before.last_table + ID_GAP + 1);
    assert_eq!(after.last_region, before.last_region + ID_GAP + 1);
    assert_eq!(after.last_server, before.last_server + ID_GAP + 1);
    assert_eq!(after.spared(99), (before.last_epoch + ID_GAP, before.last_server + ID_GAP));
    assert_eq!(after.spared(100), (0, 0));
}

fn merge_at(row: &'static str) -> MergeRegions {
    MergeRegions { table: "t".into(), row: row.into() }
}

#[test]
fn a_merge_waits_for_both_owners_and_keeps_their_files_and_receipts() {
    let mut catalog = Fixture::new();
    let shared = catalog.write("", 1, &[]);
    catalog.split("m");
    let retry_entry = |session: &'static str, serial, index| RetryCacheEntry {
        session: session.into(),
        serial,
        age_ms: 0,
        applied: vec![index],
        outcomes: vec![Outcome { index, skipped: true, ..Outcome::default() }],
    };
    let own = [("a", 1), ("z", 0)].map(|(row, index)| {
        let (mut commit, file) = catalog.commit(row, 1, &[]);
        let retry_cache = vec![
            retry_entry("both", 7, index),
            retry_entry("moved on", 5 + u64::from(index), index),
        ];
        commit.checkpoint = Some(Checkpoint { retry_cache, ..Checkpoint::default() });
        catalog.run(commit);
        file
    });
    catalog.run(merge_at("m"));
    catalog.release("a");
    catalog.assign("a", 2);
    assert_eq!(catalog.claim("a"), None, "a half that is ready must wait");
    catalog.release("z");

    assert_eq!(catalog.region("a"), catalog.region("z"));
    assert_eq!(catalog.files(""), [shared, own[0], shared, own[1]]);
    let state = queries::region_state(&catalog.0, catalog.claim("")).unwrap();
    let retry_cache = state.checkpoint.unwrap().retry_cache;
    assert_eq!((&retry_cache[0].applied, retry_cache[0].outcomes.len()), (&vec![0, 1], 2));
    assert_eq!(retry_cache[1], retry_entry("moved on", 6, 1));
    catalog.write("", 1, &[shared]);
    assert_eq!(catalog.condemned(), [shared]);
}

#[test]
fn a_failure_or_a_split_calls_a_merge_off() {
    for interrupt in
        [|catalog: &mut Fixture| catalog.fence(1), |catalog: &mut Fixture| catalog.split("x")]
    {
        let mut catalog = Fixture::new();
        catalog.split("m");
        catalog.run(merge_at("m"));
        catalog.release("a");
        interrupt(&mut catalog);
        catalog.assign("a", 2);
        assert!(catalog.region("a").is_owned_by(2));
        assert!(
            queries::all_regions(&catalog.0).unwrap().iter().all(|region| region.merging_with == 0)
        );
    }
}

#[test]
fn a_disabled_table_gets_an_owner_only_to_replay_its_logs() {
    let mut catalog = Fixture::new();
    catalog.run(SetEnabled { name: "t".into(), enabled: false, must_change: true });
    catalog.fence(1);
    let snapshot = CreateSnapshot { name: "s".into(), table: "t".into(), is_flushed: false };
    assert_eq!(catalog.try_run(snapshot.clone()), Err(ErrorKind::Busy));
    catalog.assign("", 2);
    assert_eq!(catalog.region("").owner.unwrap().intent(), Intent::Settle);
    catalog.write("", 1, &[]);
    catalog.release("");
    catalog.assign("", 2);
    assert!(catalog.region("").is_at_rest());
    catalog.run(snapshot);
}

#[test]
fn a_snapshot_holds_its_files_through_a_compaction_and_a_restore() {
    let mut catalog = Fixture::new();
    let old = catalog.write("", 1, &[]);
    catalog.run(CreateSnapshot { name: "s".into(), table: "t".into(), is_flushed: true });
    let compacted = catalog.write("", 2, &[old]);
    catalog.run(RestoreSnapshot { name: "s".into(), ..Default::default() });
    catalog.run(DropSnapshot { name: "s".into() });
    assert_eq!(queries::table(&catalog.0, "t").unwrap_err().kind(), ErrorKind::Unavailable);
    catalog.release("");
    catalog.run(RemoveTable { table: 1 });
    catalog.assign("", 2);
    assert_eq!((catalog.files(""), catalog.condemned()), (vec![old], vec![compacted]));
}

#[test]
fn a_family_that_comes_back_has_none_of_its_files() {
    let mut catalog = Fixture::new();
    let file = catalog.write("", 1, &[]);
    catalog.run(AlterTable {
        name: "t".into(),
        drop: vec!["f".into()],
        add: families(&["f"]),
        ..Default::default()
    });
    let stale = queries::region_state(&catalog.0, catalog.claim(""));
    assert_eq!(stale.unwrap_err().kind(), ErrorKind::Fenced);
    catalog.release("");
    assert_eq!((catalog.files(""), catalog.condemned()), (vec![], vec![file]));
}
