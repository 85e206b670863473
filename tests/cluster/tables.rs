//! Tables through the SDK, on a healthy cluster.

use std::time::Duration;

use basalt_client::{
    Alteration, Client, Compare, Condition, ErrorKind, Family, Filter, Mutation, Operator, Row,
    Scan, Select, Table, TableOptions,
};
use basalt_harness::{Cluster, eventually};
use futures::TryStreamExt;
use futures::future::try_join_all;
use rand::prelude::*;

/// A row as `family:qualifier=value` words.
fn words(row: &Row) -> String {
    let word = |cell: basalt_client::Cell| {
        let (qualifier, value) = (cell.qualifier().escape_ascii(), cell.value().escape_ascii());
        format!("{}:{qualifier}={value}", cell.family())
    };
    row.cells().map(word).collect::<Vec<_>>().join(" ")
}

pub async fn show(table: &Table, row: &str, select: Select) -> String {
    table.get_with(row, select).await.unwrap().as_ref().map(words).unwrap_or_default()
}

pub async fn keys(table: &Table, scan: Scan) -> Vec<String> {
    let keys = table.scan(scan).map_ok(|row| row.key().escape_ascii().to_string());
    keys.try_collect().await.unwrap()
}

pub async fn files_in(client: &Client, dir: &str) -> Vec<String> {
    let paths = client.files().list(dir).map_ok(|file| file.path().to_owned());
    paths.try_collect().await.unwrap()
}

/// A value that does not compress, and that its key determines.
pub fn noise(key: u64, length: usize) -> Vec<u8> {
    StdRng::seed_from_u64(key).random_iter().take(length).collect()
}

/// Writes rows of [`noise`] in batches.
pub async fn load(table: &Table, rows: std::ops::Range<u64>, length: usize) {
    let put = |&key: &u64| Mutation::new(key.to_be_bytes()).put("f", "q", noise(key, length));
    for batch in rows.collect::<Vec<_>>().chunks(100) {
        table.batch(batch.iter().map(put)).await.unwrap();
    }
}

/// The table has exactly what [`load`] wrote.
pub async fn verify(table: &Table, mut rows: std::ops::Range<u64>, length: usize) {
    let mut found = table.scan(Scan::all());
    while let Some(row) = found.try_next().await.unwrap() {
        let key = rows.next().expect("no row is extra");
        assert_eq!(row.key(), key.to_be_bytes());
        assert!(row.value("f", "q") == Some(&noise(key, length)), "row {key} has changed");
    }
    assert_eq!(rows.next(), None, "a row is missing");
}

#[tokio::test]
async fn cells_versions_and_deletes_read_the_same_wherever_they_are_stored() {
    let cluster = Cluster::start(1).await;
    let families = [Family::new("a").with_max_versions(2), Family::new("b")];
    let table = cluster.client().await.create_table("t", families).await.unwrap();
    let mutations = [
        Mutation::new("versions").at(1).put("a", "q", "1").at(3).put("a", "q", "3"),
        Mutation::new("versions").at(2).put("a", "q", "2").put("b", "", ""),
        Mutation::new("parts").put("a", "x", "1").put("a", "y", "2").put("b", "z", "3"),
        Mutation::new("parts").delete_column("a", "x").delete_family("b"),
        Mutation::new("again").put("a", "old", "1").put("b", "old", "1"),
        Mutation::new("again").delete_row().at(5).put("a", "new", "2"),
        Mutation::new("gone").put("b", "q", "1"),
        Mutation::new("gone").delete_row(),
    ];
    table.batch(mutations).await.unwrap();

    for stored_in in ["the memstore", "flushed files", "compacted files"] {
        let all = || Select::all().versions(9);
        assert_eq!(show(&table, "versions", all()).await, "a:q=3 a:q=2 b:=", "in {stored_in}");
        assert_eq!(show(&table, "versions", Select::all().column("a", "q")).await, "a:q=3");
        assert_eq!(show(&table, "parts", all()).await, "a:y=2");
        assert_eq!(show(&table, "again", all()).await, "a:new=2");
        assert_eq!(table.get("gone").await.unwrap(), None);
        assert_eq!(keys(&table, Scan::all()).await, ["again", "parts", "versions"]);
        assert_eq!(keys(&table, Scan::all().select(Select::all().family("b"))).await, ["versions"]);
        match stored_in {
            "the memstore" => table.flush().await.unwrap(),
            _ => table.compact().await.unwrap(),
        }
    }
}

#[tokio::test]
async fn counters_are_exact_and_refuse_other_cells() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();

    let increments = (0..500).map(|_| table.increment("hot", "f", "n", 1));
    let mut seen = try_join_all(increments).await.unwrap();
    seen.sort_unstable();
    assert_eq!(seen, (1..=500).collect::<Vec<_>>());

    let in_order = Mutation::new("hot")
        .increment("f", "n", 1)
        .delete_row()
        .increment("f", "n", -2)
        .put("f", "n", i64::MAX.to_be_bytes())
        .increment("f", "n", 1);
    assert_eq!(table.mutate(in_order).await.unwrap().counters(), [501, -2, i64::MIN]);

    let future = Mutation::new("early").at(i64::MAX - 1).put("f", "n", 7i64.to_be_bytes());
    table.mutate(future).await.unwrap();
    assert_eq!(table.increment("early", "f", "n", 1).await, Ok(8));
    assert_eq!(table.get("early").await.unwrap().unwrap().counter("f", "n"), Some(8));

    table.put("text", "f", "n", "7").await.unwrap();
    let refused = table.mutate(Mutation::new("text").put("f", "x", "1").increment("f", "n", 1));
    assert_eq!(
        refused.await.unwrap_err().to_string(),
        "f:n is not a counter: it has 1 bytes, not 8"
    );
    assert_eq!(show(&table, "text", Select::all()).await, "f:n=7");
}

#[tokio::test]
async fn a_batch_reports_each_mutation() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    table.split_at("m").await.unwrap();
    let batch = [
        Mutation::new("a").increment("f", "n", 2),
        Mutation::new("z").put("nope", "q", "1"),
        Mutation::new("").put("f", "q", "1"),
        Mutation::new("z").put("f", "q", vec![0; (10 << 20) + 1]),
        Mutation::new("z"),
        Mutation::new("z").increment("f", "n", 3),
    ];
    let failed = table.batch(batch).await.unwrap_err();
    let results: Vec<_> = (failed.results().iter())
        .map(|result| result.as_ref().map(|done| done.counters()[0]).map_err(|error| error.kind()))
        .collect();
    let invalid = Err(ErrorKind::InvalidArgument);
    assert_eq!(results, [Ok(2), Err(ErrorKind::FamilyNotFound), invalid, invalid, invalid, Ok(3)]);

    let largest = noise(1, 10 << 20);
    table.put(vec![b'k'; 32_767], "f", "q", &largest).await.unwrap();
    table.flush().await.unwrap();
    let row = table.get(vec![b'k'; 32_767]).await.unwrap().unwrap();
    assert!(row.value("f", "q") == Some(&largest));
}

#[tokio::test]
async fn scans_keep_their_bounds_across_regions() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    let rows: [&[u8]; 7] = [b"a", b"b", b"b\0", b"b\xff", b"c", b"d", b"\xff"];
    table.batch(rows.map(|row| Mutation::new(row).put("f", "q", "v"))).await.unwrap();
    for row in ["b\0", "c", "ca", "cb", "c"] {
        table.split_at(row).await.unwrap();
    }
    assert_eq!(table.regions().await.unwrap().len(), 5);

    assert_eq!(table.count().await, Ok(7));
    assert_eq!(keys(&table, Scan::all().prefix("b")).await, ["b", "b\\x00", "b\\xff"]);
    assert_eq!(keys(&table, Scan::all().prefix(b"\xff")).await, ["\\xff"]);
    assert_eq!(keys(&table, Scan::all().start("b\0").stop("c")).await, ["b\\x00", "b\\xff"]);
    assert_eq!(keys(&table, Scan::all().start(b"b\xff").limit(3)).await, ["b\\xff", "c", "d"]);
    for nothing in [Scan::all().start("c").stop("c"), Scan::all().start("d").stop("a")] {
        assert_eq!(keys(&table, nothing).await, [""; 0]);
    }
    assert_eq!(keys(&table, Scan::all().limit(0)).await, [""; 0]);
}

#[tokio::test]
async fn a_scan_under_way_outlives_splits_and_compactions() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    load(&table, 0..600, 16 << 10).await;
    table.flush().await.unwrap();

    let mut rows = table.scan(Scan::all());
    for key in 0..600u64 {
        assert_eq!(rows.try_next().await.unwrap().unwrap().key(), key.to_be_bytes());
        if key == 10 {
            table.split().await.unwrap();
            table.compact().await.unwrap();
        }
    }
    assert_eq!(rows.try_next().await, Ok(None));
}

#[tokio::test]
async fn a_stale_handle_follows_alter_drop_and_create() {
    let cluster = Cluster::start(1).await;
    let (admin, other) = (cluster.client().await, cluster.client().await);
    let stale = other.table("t");
    assert_eq!(stale.get("r").await.unwrap_err().kind(), ErrorKind::TableNotFound);

    let table = admin.create_table("t", ["f"]).await.unwrap();
    stale.put("r", "f", "q", "1").await.unwrap();
    table.alter(Alteration::new().add_family("g")).await.unwrap();
    stale.put("r", "g", "q", "2").await.unwrap();
    assert_eq!(show(&stale, "r", Select::all()).await, "f:q=1 g:q=2");

    admin.drop_table("t").await.unwrap();
    assert_eq!(stale.delete("r").await.unwrap_err().kind(), ErrorKind::TableNotFound);
    assert_eq!(admin.list_tables().await.unwrap(), []);
    admin.create_table("t", ["f"]).await.unwrap();
    assert_eq!(stale.count().await, Ok(0));
}

#[tokio::test]
async fn a_growing_table_splits_spreads_and_gives_its_space_back() {
    let settings = ["regionserver.split_size=512KiB", "regionserver.log_size=256KiB"];
    let cluster = Cluster::start_with(3, &settings).await;
    let client = cluster.client().await;
    let table = client.create_table("t", ["f"]).await.unwrap();
    load(&table, 0..4000, 1000).await;

    eventually("each server has two regions", async || {
        let servers = client.status().await.ok()?.region_servers;
        (servers.len() == 3 && servers.iter().all(|server| server.regions >= 2)).then_some(())
    })
    .await;
    verify(&table, 0..4000, 1000).await;

    client.without_undo().drop_table("t").await.unwrap();
    eventually("only each server's newest log is left", async || {
        let logs = client.files().summarize("/.basalt/logs").await.ok()?.files;
        (files_in(&client, "/.basalt/store").await.is_empty() && logs <= 3).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_load_far_beyond_memory_is_slowed_and_finishes() {
    let cluster = Cluster::start_with(1, &["regionserver.memory=1MiB"]).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    futures::future::join_all(
        [0, 1, 2, 3].map(|part| load(&table, part * 2000..(part + 1) * 2000, 1000)),
    )
    .await;
    verify(&table, 0..8000, 1000).await;
}

#[tokio::test]
async fn of_many_rivals_one_wins_each_check_and_mutate() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    for round in 0..5u8 {
        let claim = |rival: u8| {
            let free = if round == 0 {
                !Condition::exists("f", "round")
            } else {
                Condition::equals("f", "round", [round - 1])
            };
            table.check_and_mutate(
                free,
                Mutation::new("r").put("f", "round", [round]).append("f", "winners", [rival]),
            )
        };
        let won = try_join_all((0..20).map(claim)).await.unwrap();
        assert_eq!(won.iter().filter(|won| **won).count(), 1);
    }
    assert_eq!(table.get("r").await.unwrap().unwrap().value("f", "winners").unwrap().len(), 5);
}

#[tokio::test]
async fn a_condition_tests_only_the_newest_version() {
    let cluster = Cluster::start(1).await;
    let table = cluster
        .client()
        .await
        .create_table("t", [Family::new("f").with_max_versions(3)])
        .await
        .unwrap();
    table
        .mutate(Mutation::new("r").at(1).put("f", "q", "old").at(2).put("f", "q", "new"))
        .await
        .unwrap();
    for (value, holds) in [("old", false), ("new", true)] {
        let mark = Mutation::new("r").put("f", "mark", "");
        assert_eq!(
            table.check_and_mutate(Condition::equals("f", "q", value), mark).await,
            Ok(holds)
        );
    }
}

#[tokio::test]
async fn cells_expire_by_the_servers_clock() {
    let cluster = Cluster::start(1).await;
    let brief = Duration::from_millis(50);
    let families = [
        Family::new("f"),
        Family::new("g").with_ttl(brief),
        Family::new("h").with_ttl(brief).with_min_versions(1),
    ];
    let table = cluster.client().await.create_table("t", families).await.unwrap();
    let lasting = Mutation::new("r").put("f", "a", "1").put("g", "b", "2").put("h", "c", "3");
    table.mutate(lasting.ttl(brief).put("f", "d", "4")).await.unwrap();
    eventually("two cells expire", async || {
        (show(&table, "r", Select::all()).await == "f:a=1 h:c=3").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_row_too_wide_for_a_get_is_scanned_whole_or_in_pieces() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    let value = |column: u8| vec![column; 1 << 20];
    table
        .batch((0..50).map(|column| Mutation::new("wide").put("f", [column], value(column))))
        .await
        .unwrap();
    table.put("x", "f", "q", "next").await.unwrap();
    assert!(table.get("wide").await.unwrap_err().to_string().contains("limit of 48 MiB"));

    let whole: Vec<_> = table.scan(Scan::all().reversed()).try_collect().await.unwrap();
    assert_eq!(whole.iter().map(|row| row.cells().len()).collect::<Vec<_>>(), [1, 50]);
    let (mut pieces, mut column) = (table.scan(Scan::all().limit(1).in_pieces()), 0);
    while let Some(piece) = pieces.try_next().await.unwrap() {
        assert!(piece.key() == b"wide" && piece.cells().len() <= 2);
        for cell in piece.cells() {
            assert!(cell.value() == value(column), "column {column}");
            column += 1;
        }
        if column == 10 {
            table.split_at("a").await.unwrap();
        }
    }
    assert_eq!(column, 50);
}

#[tokio::test]
async fn a_filter_is_applied_across_regions_and_many_rows_are_got_in_order() {
    let cluster = Cluster::start(1).await;
    let options = TableOptions::new().split_at([3000u64, 1000].map(u64::to_be_bytes));
    let table = cluster.client().await.create_table_with("t", ["f"], options).await.unwrap();
    load(&table, 0..4000, 2000).await;
    let count =
        async |filter| keys(&table, Scan::all().select(Select::all().filter(filter))).await.len();
    assert_eq!(count(Filter::value(Compare::bytes(Operator::Equal, "nothing"))).await, 0);
    assert_eq!(count(Filter::page(1500)).await, 1500);

    let wanted = || (0..5000u64).rev().chain([7, 7]);
    let found = table.get_many(wanted().map(u64::to_be_bytes), Select::all()).await.unwrap();
    let values = found.iter().map(|row| Some(row.as_ref()?.value("f", "q")?.to_vec()));
    assert!(values.eq(wanted().map(|key| (key < 4000).then(|| noise(key, 2000)))));
}

#[tokio::test]
async fn each_limit_is_reached_and_then_refused_by_name() {
    let cluster = Cluster::start(1).await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    let refused = |error: basalt_client::Error, cause: &str| {
        assert!(
            error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(cause),
            "{error}"
        );
    };
    let (key, value) = (vec![b'k'; 32_767], vec![0; 10 << 20]);
    table.put(&key, "f", "q", &value).await.unwrap();
    refused(
        table.put([&key[..], b"k"].concat(), "f", "q", "").await.unwrap_err(),
        "limit of 32767",
    );
    let longer = Mutation::new(&key).put("f", "other", "").append("f", "q", "!");
    refused(table.mutate(longer).await.unwrap_err(), "a value of 10485761 bytes");
    refused(table.get_many(vec!["r"; 100_001], Select::all()).await.unwrap_err(), "at most 100000");

    let nested = |depth| {
        Select::all().filter((1..depth).fold(Filter::key_only(), |inner, _| Filter::all([inner])))
    };
    assert_eq!(show(&table, "absent", nested(40)).await, "");
    let deep = Mutation::new(&key).when(Condition::matches(nested(40))).delete_column("f", "other");
    assert!(!table.mutate(deep).await.unwrap().is_skipped());
    refused(table.get_with(&key, nested(41)).await.unwrap_err(), "at most 40 deep");
    let unusable = Select::all().filter(Filter::row(Compare::regex(Operator::Equal, "(")));
    refused(table.get_with(&key, unusable).await.unwrap_err(), "regular expression");
    assert_eq!(table.get(&key).await.unwrap().unwrap().cells().len(), 1);
}
