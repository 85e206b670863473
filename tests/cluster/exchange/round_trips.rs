//! An export, imported, is the same table.

use std::collections::BTreeMap;

use basalt_client::{Mutation, Scan, Table};
use basalt_harness::Cluster;
use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::cells;
use crate::shell::with_table;

/// What means something to one of the formats, to a spreadsheet, or to the search for a header.
const PIECES: [&str; 30] = [
    "a", "row", "f:", "7", " ", ",", ";", "|", "\t", "\n", "\r", "\r\n", "\"", "\"\"", "\\",
    "\\\"", "\\x41", "'", "'=", "=", "+", "-", "@", "＝", "#", "é", "\u{feff}", "\0", "{\"",
    "null",
];

/// Values by key, family and qualifier.
type Cells = BTreeMap<(Vec<u8>, String, Vec<u8>), Vec<u8>>;

#[tokio::test]
async fn the_formula_guard_is_taken_out_again() {
    let shell = with_table().await;
    let row = Mutation::new("@ann").put("f", "phone", "+44 20 7946 0000").put("f", "typed", "'=1");
    shell.client().await.table("t").mutate(row.put("f", "list", "to do:\n- milk")).await.unwrap();
    let text = shell.ok("export t -").await;
    assert!(text.contains("\n'@ann,\"to do:\n'- milk\",'+44 20 7946 0000,"), "{text}");
    let wanted =
        [r"@ann f:list to do:\x0a- milk", "@ann f:phone +44 20 7946 0000", "@ann f:typed '=1"];
    assert_eq!(cells(&shell, "copy", "--key row", text.as_bytes()).await, wanted);
}

#[tokio::test]
async fn random_tables_come_back_the_same_through_every_format() {
    let shell = Cluster::start(1).await;
    let client = shell.client().await;
    let mut pairs = Vec::new();
    for (name, families) in [("one", &["f"][..]), ("two", &["f", "g"])] {
        let create = async |name: &str| client.create_table(name, families.to_vec()).await.unwrap();
        pairs.push((create(name).await, create(&format!("{name}_copy")).await, families));
    }
    for seed in 0..24 {
        let (table, copy, families) = &pairs[seed % 2];
        let is_binary = seed % 3 == 2;
        let wanted = random_cells(&mut StdRng::seed_from_u64(seed as u64), families, is_binary);
        let puts = wanted.iter().map(|((key, family, qualifier), value)| {
            Mutation::new(key).put(family, qualifier, value)
        });
        table.batch(puts).await.unwrap();
        for format in ["csv", "tsv", "jsonl", "parquet"] {
            let file = format!("{seed}.{format} --key row{}", if is_binary { " -e" } else { "" });
            shell.ok(&format!("export {} {file}", table.name())).await;
            shell.ok(&format!("import {} {file}", copy.name())).await;
            assert_eq!(take_all(copy).await, wanted, "{file}");
        }
        take_all(table).await;
    }
}

/// Each table has only some of the pieces, so that one kind of trouble does not hide another.
fn random_cells(random: &mut StdRng, families: &[&str], is_binary: bool) -> Cells {
    let count = *[1, 2, 4, PIECES.len()].choose(random).unwrap();
    let mut pieces = Vec::from_iter(PIECES.sample(random, count).map(|piece| piece.as_bytes()));
    pieces.extend(if is_binary { b"\xff\xc3" } else { b"kv" }.chunks(1));
    let text = |random: &mut StdRng, least: usize| -> Vec<u8> {
        let count = random.random_range(least..4);
        (0..count).flat_map(|_| pieces.choose(random).unwrap().to_vec()).collect()
    };
    let column = |number: u8| {
        let qualifier = if random.random_bool(0.3) { text(random, 0) } else { vec![b'a' + number] };
        (*families.choose(random).unwrap(), qualifier)
    };
    let columns = Vec::from_iter((0..3).map(column));
    let (density, mut cells) = (*[0.6, 1.0, 1.0].choose(random).unwrap(), Cells::new());
    for _ in 0..random.random_range(3..40) {
        let key = text(random, 1);
        for (family, qualifier) in &columns {
            if random.random_bool(density) {
                cells.insert((key.clone(), (*family).into(), qualifier.clone()), text(random, 0));
            }
        }
    }
    cells
}

/// Empties the table, and gives what it had.
async fn take_all(table: &Table) -> Cells {
    let rows: Vec<_> = table.scan(Scan::all()).try_collect().await.unwrap();
    table.batch(rows.iter().map(|row| Mutation::new(row.key()).delete_row())).await.unwrap();
    let cells = rows.iter().flat_map(|row| {
        row.cells().map(|it| {
            ((row.key().into(), it.family().into(), it.qualifier().into()), it.value().into())
        })
    });
    cells.collect()
}
