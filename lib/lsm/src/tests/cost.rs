//! What operations cost, counted in reads, blocks and bytes.

use std::task::Poll;

use basalt_proto::table::Columns;
use xxhash_rust::xxh3::xxh3_128;

use super::*;

const ROWS: u64 = 60_000;

fn row(number: u64) -> Bytes {
    format!("row{number:08}").into()
}

/// Even rows, inserted out of order, with values that do not compress. Also returns their memory.
fn loaded() -> (Store, usize) {
    let store = Store::new(schema(), KeyRange::default(), Vec::new());
    let insert = |counter: u64| {
        let row = row(counter * 7919 % ROWS * 2);
        let value = [&row[..], &row[1..]].map(|seed| xxh3_128(seed).to_le_bytes()).concat();
        store.insert(sequence(counter), &row, &[put("q", 1, value)])
    };
    let memory = (0..ROWS).map(insert).sum();
    (store, memory)
}

#[tokio::test]
async fn a_large_file_is_read_in_few_round_trips() {
    let (disk, (store, memory)) = (Disk::new(64 << 20), loaded());
    let payload = ROWS as usize * (11 + 1 + 32);
    assert!((payload..payload + 64 * ROWS as usize).contains(&memory), "{memory} bytes");
    let rows = scan_all(&store).await.unwrap();
    assert!(rows.iter().map(|row| row.key.clone()).eq((0..ROWS).map(|number| row(2 * number))));

    disk.flush(&store).await;
    assert_eq!(disk.reads(), 2, "opening");
    let (snapshot, query) = (store.snapshot(), everything());
    for absent in (0..500).map(|number| row(number * 240 + 1)) {
        assert_eq!(snapshot.get(&absent, &query, LATEST).await.unwrap().unpack().cells, []);
    }
    assert!(disk.reads() < 15, "gets of absent rows");

    assert_eq!(scan_all(&store).await.unwrap(), rows);
    assert!(disk.reads() < 20, "a first scan");
    assert_eq!(snapshot.get(&row(500), &query, LATEST).await.unwrap().unpack(), rows[250]);
    assert_eq!(disk.reads(), 0, "a get from the cache");

    let middle = store.split_row().unwrap();
    assert!((row(ROWS * 49 / 50)..row(ROWS * 51 / 50)).contains(&middle), "{middle:?}");
    let upper = KeyRange { start: middle.clone(), end: Bytes::new() };
    let half = Store::new(schema(), upper, store.files());
    assert!((48..=52).contains(&(100 * half.file_bytes() / store.file_bytes())));
    disk.compact(&half, half.plan_compaction(0).unwrap()).await;
    assert!((2..6).contains(&disk.reads()), "a compaction, which bypasses the cache");
    assert!(half.plan_compaction(0).is_none());
    assert_eq!(
        scan_all(&half).await.unwrap(),
        rows[rows.partition_point(|row| row.key < middle)..]
    );
}

#[tokio::test]
async fn a_get_seeks_past_overwritten_versions() {
    let store = Store::new(schema(), KeyRange::default(), Vec::new());
    store.insert(sequence(0), b"hot", &[put("z", 0, "last")]);
    for counter in 1..=30_000 {
        store.insert(sequence(counter), b"hot", &[put("n", counter as i64, vec![1; 200])]);
    }
    // Each block spends some of the task's budget, so a walk over these would have to yield.
    tokio::task::yield_now().await;
    let (snapshot, key, query) = (store.snapshot(), "hot".into(), everything());
    let Poll::Ready(row) = futures::poll!(Box::pin(snapshot.get(&key, &query, LATEST))) else {
        panic!("the get walked the old versions");
    };
    let timestamps: Vec<_> = row.unwrap().iter().map(|cell| cell.timestamp).collect();
    assert_eq!(timestamps, [30_000, 0]);
    let early = ReadPoint { sequence: sequence(1), now_ms: 0 };
    assert!(futures::poll!(Box::pin(snapshot.get(&key, &query, early))).is_pending());
}

#[tokio::test]
async fn one_column_of_a_wide_row_takes_three_blocks_at_most() {
    let (disk, store) = (Disk::new(0), Store::new(schema(), KeyRange::default(), Vec::new()));
    let writes: Vec<_> = (0..20_000).map(|column| put(row(column), 1, vec![2; 100])).collect();
    store.insert(sequence(1), b"wide", &writes);
    disk.flush(&store).await;
    assert_eq!(store.split_row(), None);

    disk.reads();
    let columns = vec![Columns { family: "a".into(), qualifiers: vec![row(12_345)] }];
    let query = Query::new(&schema(), &Selection { columns, ..Selection::default() }).unwrap();
    let found = store.snapshot().get(&"wide".into(), &query, LATEST).await.unwrap().unpack();
    assert!(matches!(&found.cells[..], [cell] if cell.qualifier == row(12_345)));
    assert!(disk.reads() <= 3);
}

fn filtered(text: &str, reversed: bool) -> Query {
    let filter = Some(basalt_proto::filter::parse(text.as_bytes()).unwrap());
    Query::directed(&schema(), &Selection { filter, ..Selection::default() }, reversed).unwrap()
}

#[tokio::test]
async fn filters_of_keys_seek() {
    let (disk, (store, _)) = (Disk::new(64 << 20), loaded());
    disk.flush(&store).await;
    for reversed in [false, true] {
        disk.reads();
        let query =
            filtered("PrefixFilter('row0001000') OR RowFilter(=, 'binary:row00090000')", reversed);
        let rows = drain(store.snapshot().scan(KeyRange::default(), query, LATEST)).await.unwrap();
        assert_eq!(rows.iter().filter(|row| !row.cells.is_empty()).count(), 6);
        assert!(rows.len() <= 9 && disk.reads() <= 8, "{} rows were visited", rows.len());
    }
}

#[tokio::test]
async fn a_wide_row_comes_in_bounded_pieces_even_if_nothing_matches() {
    let store = Store::new(schema(), KeyRange::default(), Vec::new());
    let writes: Vec<_> = (0..20_000).map(|column| put(row(column), 1, "v")).collect();
    store.insert(sequence(1), b"wide", &writes);
    for (filter, pieces, cells) in [
        ("ValueFilter(=, 'binary:v')", 5, 20_000),
        ("ValueFilter(=, 'binary:w')", 5, 0),
        ("SKIP ValueFilter(=, 'binary:v')", 5, 20_000),
        ("ColumnPrefixFilter('row0001999')", 1, 10),
    ] {
        let mut scanner =
            store.snapshot().scan(KeyRange::default(), filtered(filter, false), LATEST);
        let mut found = (0, 0);
        while let Some(piece) = scanner.next().await.unwrap() {
            found = (found.0 + 1, found.1 + piece.row.iter().len());
            assert_eq!(piece.is_last, found.0 == pieces, "{filter}");
        }
        assert_eq!(found, (pieces, cells), "{filter}");
    }
}

#[tokio::test]
async fn a_file_that_has_expired_is_dropped_unread() {
    let mut schema = Schema::clone(&schema());
    schema.families[0].ttl_ms = 10;
    let (disk, store) = (Disk::new(0), Store::new(schema.into(), KeyRange::default(), Vec::new()));
    store.insert(sequence(1), b"r", &[put("q", 100, "v")]);
    disk.flush(&store).await;
    disk.reads();
    assert!(store.plan_compaction(110).is_none());
    disk.compact(&store, store.plan_compaction(111).unwrap()).await;
    assert_eq!((store.files().len(), disk.reads()), (0, 0));
}
