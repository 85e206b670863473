//! Whatever happens to a file's bytes, a reader gets the right answer or an error.

use basalt_proto::ErrorKind;

use super::*;
use crate::block::{Block, BlockBuilder, BlockCursor, Flaw};
use crate::cell::{Key, Place};

const ROWS: u64 = 12;

/// Several blocks, some compressed and some raw.
async fn small_file() -> Vec<u8> {
    let store = Store::new(schema(), KeyRange::default(), Vec::new());
    for row in 0..ROWS {
        let value = if row % 4 == 0 { "ab".repeat(40) } else { row.to_string() };
        let delete = Write { kind: Kind::DeleteColumn, ..put("gone", 5, "") };
        store.insert(sequence(row), format!("row{row}").as_bytes(), &[put("q", 5, value), delete]);
    }
    let mut sink = Written::default();
    let family = Family { block_bytes: 60, ..schema().families[0].clone() };
    store.freeze(0).write(&family, &mut sink).await.unwrap();
    sink.0.concat()
}

/// Every row by get, and then by scan.
async fn read(bytes: &[u8], length: usize) -> Result<Vec<Row>> {
    let file_ref = Disk::new(0).open(2, bytes.to_vec(), length as u64).await?;
    let store = Store::new(schema(), KeyRange::default(), vec![file_ref]);
    let mut rows = Vec::new();
    for row in 0..ROWS {
        rows.push(
            store
                .snapshot()
                .get(&format!("row{row}").into(), &everything(), LATEST)
                .await?
                .unpack(),
        );
    }
    rows.extend(scan_all(&store).await?);
    Ok(rows)
}

fn assert_corrupt(result: Result<Vec<Row>>, damage: String) {
    let error = result.expect_err(&damage);
    assert_eq!(error.kind(), ErrorKind::Corrupt, "{damage}: {error}");
    assert!(error.to_string().contains("/store/7-0 "), "{damage}: {error}");
}

#[tokio::test]
async fn every_changed_byte_is_noticed() {
    let file = small_file().await;
    let rows = read(&file, file.len()).await.unwrap();
    assert!(rows.len() as u64 == 2 * ROWS && rows.iter().all(|row| row.cells.len() == 1));
    for offset in 0..file.len() {
        for mask in [0x01, 0x80, 0xff] {
            let mut damaged = file.clone();
            damaged[offset] ^= mask;
            assert_corrupt(read(&damaged, file.len()).await, format!("byte {offset} ^ {mask}"));
        }
    }
}

#[tokio::test]
async fn every_truncation_is_noticed() {
    let file = small_file().await;
    for kept in 0..file.len() {
        for claimed in [kept, file.len()] {
            assert_corrupt(
                read(&file[..kept], claimed).await,
                format!("{kept} of {claimed} bytes"),
            );
        }
    }
}

#[tokio::test]
async fn a_newer_version_is_refused_by_name() {
    let mut file = small_file().await;
    let stamp = file.len() - 16;
    file[stamp + 8] = 2;
    let checksum = crc32fast::hash(&file[stamp..stamp + 12]);
    file[stamp + 12..].copy_from_slice(&checksum.to_le_bytes());
    let error = read(&file, file.len()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NewerFormat);
    assert!(error.to_string().contains("7-0 has format version 2"), "{error}");
}

#[tokio::test]
async fn a_scan_does_not_go_on_past_damage() {
    let mut file = small_file().await;
    file[150] ^= 1;
    let length = file.len() as u64;
    let file_ref = Disk::new(0).open(2, file, length).await.unwrap();
    let snapshot = Store::new(schema(), KeyRange::default(), vec![file_ref]).snapshot();
    let mut scanner = snapshot.scan(KeyRange::default(), everything(), LATEST);
    while let Ok(row) = scanner.next().await {
        assert!(row.is_some());
    }
    assert!(scanner.next().await.is_err());
}

/// Under a valid checksum, bad bytes can only come from a bad writer. They must not panic a reader.
#[test]
fn a_malformed_block_is_refused_or_read_to_its_end() {
    let mut builder = BlockBuilder::default();
    for number in 0..40 {
        let (row, sequence) = (&[b'r', number / 2], sequence(number.into()));
        let key =
            Key { row, qualifier: &[number], timestamp: 9, kind: Kind::Put, sequence, expires: 20 };
        builder.push(&key, b"value");
    }
    let sound = builder.seal().to_vec();
    let count_from = |bytes: Vec<u8>, row: &[u8]| {
        let mut cursor = BlockCursor::default();
        cursor.load(Block::parse(bytes.into())?);
        let mut cells = u32::from(cursor.seek(&Place::before_row(row))?);
        while cursor.step()? {
            cells += 1;
        }
        Ok(cells)
    };
    assert_eq!(count_from(sound.clone(), b"r\x0a"), Ok(20));
    for (offset, mask) in (0..sound.len()).flat_map(|offset| (0..8).map(move |n| (offset, 1 << n)))
    {
        let mut bytes = sound.clone();
        bytes[offset] ^= mask;
        for row in [&b""[..], b"r\x0a"] {
            assert!(count_from(bytes.clone(), row).unwrap_or(0) as usize <= sound.len() / 3);
        }
    }

    let mut tagged = sound;
    tagged[0] |= 1 << 7;
    assert_eq!(count_from(tagged, b""), Err(Flaw::NewerCells));
}
