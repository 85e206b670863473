//! Undo snapshots, while regions split, merge and fail.

use super::*;

const KEEP_MS: u64 = 1000;

fn named(name: &str) -> Option<Undo> {
    Some(Undo { name: name.into(), skip: false })
}

fn drop_t(undo: &str) -> DropTable {
    DropTable { name: "t".into(), only_disabled: false, undo: named(undo) }
}

fn replace_f() -> AlterTable {
    let (drop, add) = (vec!["f".into()], families(&["g"]));
    AlterTable { name: "t".into(), drop, add, undo: named("u"), ..Default::default() }
}

impl Fixture {
    fn discard(&mut self, op: impl Into<Op>) {
        self.try_at(0, KEEP_MS, op).unwrap();
    }

    /// The files of each of the snapshot's regions.
    fn saved(&self, name: &str) -> Result<Vec<Vec<FileId>>, ErrorKind> {
        let regions = queries::export(&self.0, name).map_err(|error| error.kind())?.regions;
        Ok(regions.iter().map(|it| it.files.iter().map(FileRef::file_id).collect()).collect())
    }

    fn snapshots(&self) -> Vec<String> {
        queries::list_snapshots(&self.0, "")
            .unwrap()
            .snapshots
            .into_iter()
            .map(|it| it.name)
            .collect()
    }
}

#[test]
fn a_drop_keeps_the_last_flush_of_each_region_even_one_that_splits() {
    let mut catalog = Fixture::new();
    catalog.split("m");
    catalog.discard(drop_t("u"));
    assert_eq!(catalog.region("a").owner.unwrap().intent(), Intent::HandOver);
    let [lower, upper] = ["a", "z"].map(|row| catalog.write(row, 1, &[]));
    catalog.split("t");
    catalog.run(RemoveTable { table: 1 });
    assert_eq!(catalog.saved("u"), Err(ErrorKind::Busy));
    catalog.release("a");
    catalog.run(RemoveTable { table: 1 });
    assert_eq!(queries::all_regions(&catalog.0).unwrap(), []);
    assert_eq!(
        (catalog.saved("u"), catalog.condemned()),
        (Ok(vec![vec![lower], vec![upper]]), vec![])
    );
}

#[test]
fn a_dead_servers_log_is_replayed_under_the_old_schema() {
    let mut catalog = Fixture::new();
    let flushed = catalog.write("", 1, &[]);
    catalog.discard(replace_f());
    catalog.fence(1);
    catalog.assign("", 2);
    assert_eq!(catalog.region("").owner.unwrap().intent(), Intent::Settle);
    let family = |catalog: &Fixture| {
        let state = queries::region_state(&catalog.0, catalog.claim("")).unwrap();
        state.schema.unwrap().families.remove(0).name
    };
    assert_eq!(family(&catalog), "f");
    assert_eq!(catalog.try_at(0, KEEP_MS, drop_t("v")), Err(ErrorKind::Busy));
    let replayed = catalog.write("", 1, &[]);
    catalog.release("");
    catalog.assign("", 2);
    assert_eq!((family(&catalog), catalog.files("")), ("g".into(), vec![]));
    assert_eq!(catalog.saved("u"), Ok(vec![vec![flushed, replayed]]));
}

#[test]
fn regions_that_are_merging_are_saved_apart() {
    let mut catalog = Fixture::new();
    catalog.split("m");
    let [lower, upper] = ["a", "z"].map(|row| catalog.write(row, 1, &[]));
    catalog.run(merge_at("m"));
    catalog.release("a");
    catalog.discard(replace_f());
    catalog.release("z");
    assert_eq!(catalog.region("a"), catalog.region("z"));
    assert_eq!(catalog.saved("u"), Ok(vec![vec![lower], vec![upper]]));
}

#[test]
fn dropping_an_unfinished_snapshot_lets_the_table_go() {
    let mut catalog = Fixture::new();
    let file = catalog.write("", 1, &[]);
    catalog.fence(1);
    catalog.discard(drop_t("u"));
    catalog.run(RemoveTable { table: 1 });
    assert_eq!(catalog.condemned(), []);
    catalog.run(DropSnapshot { name: "u".into() });
    catalog.run(RemoveTable { table: 1 });
    assert_eq!((catalog.condemned(), catalog.snapshots()), (vec![file], vec![]));
}

#[test]
fn only_a_change_that_can_discard_cells_leaves_a_snapshot() {
    let family = |(max_versions, min_versions, ttl_ms)| Family {
        max_versions,
        min_versions,
        ttl_ms,
        ..families(&["f"]).remove(0)
    };
    for (limits, discards) in [
        ((2, 1, 50), true),
        ((3, 0, 50), true),
        ((3, 1, 49), true),
        ((4, 2, 51), false),
        ((3, 0, 0), false),
    ] {
        let mut catalog = Fixture::new();
        let change = |limits| AlterTable {
            name: "t".into(),
            change: vec![family(limits)],
            ..Default::default()
        };
        catalog.run(change((3, 1, 50)));
        catalog.discard(change(limits));
        assert_eq!(
            catalog.snapshots(),
            Vec::from_iter(discards.then_some("undo-t-2")),
            "{limits:?}"
        );
    }
}

#[test]
fn they_go_in_their_time_or_oldest_first_for_room() {
    let mut catalog = Fixture::new();
    for (now_ms, name) in [(0, "c"), (10, "b"), (20, "a")] {
        catalog.write("", 1, &[]);
        let table = queries::table(&catalog.0, "t").unwrap().id();
        let truncate = TruncateTable { name: "t".into(), undo: named(name), ..Default::default() };
        catalog.try_at(now_ms, KEEP_MS, truncate).unwrap();
        catalog.release("");
        catalog.run(RemoveTable { table });
        catalog.assign("", 1);
    }
    let mut expire = |now_ms, wanted_bytes| {
        catalog.try_at(now_ms, 0, ExpireUndo { wanted_bytes, taken_before_ms: i64::MAX }).unwrap();
        (catalog.snapshots().concat(), queries::root(&catalog.0).unwrap().undo_evictions)
    };
    assert_eq!(expire(999, 0), ("abc".into(), 0));
    assert_eq!(expire(1000, 0), ("ab".into(), 0));
    assert_eq!(expire(1000, 100), ("a".into(), 1));
    assert_eq!(
        (catalog.condemned().len(), queries::root(&catalog.0).unwrap().undo_snapshots),
        (2, 1)
    );
}
