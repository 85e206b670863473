//! The log's files after restarts, power cuts and damage.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use basalt_proto::ErrorKind;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::disk::{Change, Disk};
use super::frame::SECTOR_BYTES;
use crate::storage_tests::entry;
use crate::{Entry, LeaderId, Vote};

fn all_entries(disk: &Disk) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    loop {
        let next = entries.last().map_or(0, |last| last.log_id.index + 1);
        match disk.batch(next..u64::MAX).unwrap() {
            batch if batch.is_empty() => return entries,
            batch => entries.extend(batch),
        }
    }
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths
}

fn refusal(dir: &Path) -> Option<ErrorKind> {
    Disk::open(dir, false).err().map(|error| error.kind())
}

/// Writes a frame for each entry, and returns the segment's bytes from before the last write.
fn write_each(dir: &Path, entries: &[Entry]) -> Vec<u8> {
    let (mut disk, mut before) = (Disk::open(dir, true).unwrap(), Vec::new());
    for entry in entries {
        before = fs::read(segments(dir).pop().unwrap()).unwrap();
        disk.write([Change::Append(vec![entry.clone()])]).unwrap();
    }
    before
}

#[test]
fn a_log_reads_like_a_map_given_the_same_changes() {
    for seed in 0..4 {
        let (dir, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let mut disk = Disk::open(dir.path(), true).unwrap();
        let (mut model, mut kept, mut vote, mut purged) = (BTreeMap::new(), 0..0, None, None);
        for step in 0..60 {
            let mut changes = Vec::new();
            for _ in 0..random.random_range(1..6) {
                let (index, term) = (random.random_range(kept.start..=kept.end), step as u64);
                changes.push(match random.random_range(0..10) {
                    0 => Change::Vote(*vote.insert(Vote {
                        leader_id: LeaderId { term, node_id: 1 },
                        committed: true,
                    })),
                    1 => {
                        kept.end = index;
                        Change::TruncateFrom(index)
                    }
                    2 if index < kept.end => {
                        kept.start = index + 1;
                        Change::Purge(*purged.insert(entry(index, 0, "").log_id))
                    }
                    _ => {
                        let body = vec![step as u8; 1 << random.random_range(0..21)];
                        let new = entry(kept.end, step, body);
                        model.insert(kept.end, new.clone());
                        kept.end += 1;
                        Change::Append(vec![new])
                    }
                });
            }
            disk.write(changes).unwrap();
            if random.random_ratio(1, 8) {
                drop(disk);
                disk = Disk::open(dir.path(), false).unwrap();
            }
            model.retain(|index, _| kept.contains(index));
            assert!(all_entries(&disk).iter().eq(model.values()), "seed {seed}, step {step}");
            assert_eq!(disk.last_id().unwrap(), model.values().last().map(|last| last.log_id));
            assert_eq!((disk.vote(), disk.last_purged()), (vote, purged));
        }
    }
}

#[test]
fn a_frame_that_lacks_any_of_its_sectors_is_dropped_and_leaves_no_trace() {
    let dir = tempfile::tempdir().unwrap();
    let entries = [entry(0, 0, "kept"), entry(1, 0, vec![1; 3 * SECTOR_BYTES])];
    let before = write_each(dir.path(), &entries);
    let path = &segments(dir.path())[0];
    let after = fs::read(path).unwrap();
    for written in 0..15 {
        let mut torn = before.clone();
        for sector in (0..4).filter(|sector| written & 1 << sector != 0) {
            let bytes = (2 + sector) * SECTOR_BYTES..(3 + sector) * SECTOR_BYTES;
            torn[bytes.clone()].copy_from_slice(&after[bytes]);
        }
        fs::write(path, torn).unwrap();
        let mut disk = Disk::open(dir.path(), false).unwrap();
        assert_eq!(all_entries(&disk), entries[..1]);
        disk.write([Change::Append(vec![entry(1, 0, "other")])]).unwrap();
        drop(disk);
        let reopened = Disk::open(dir.path(), false).unwrap();
        assert_eq!(all_entries(&reopened), [entries[0].clone(), entry(1, 0, "other")]);
    }
}

#[test]
fn a_flipped_bit_is_refused_anywhere_and_a_lost_sector_before_the_last_frame() {
    let dir = tempfile::tempdir().unwrap();
    write_each(dir.path(), &[entry(0, 0, vec![0; SECTOR_BYTES]), entry(1, 0, "last")]);
    let path = &segments(dir.path())[0];
    let sound = fs::read(path).unwrap()[..5 * SECTOR_BYTES].to_vec();
    for place in (0..12).chain((12..sound.len()).step_by(7)) {
        let mut flipped = sound.clone();
        flipped[place] ^= 1;
        fs::write(path, flipped).unwrap();
        assert_eq!(refusal(dir.path()), Some(ErrorKind::Corrupt), "byte {place}");
    }
    for sector in 0..3 {
        let mut holed = sound.clone();
        holed[sector * SECTOR_BYTES..][..SECTOR_BYTES].fill(0);
        fs::write(path, holed).unwrap();
        assert_eq!(refusal(dir.path()), Some(ErrorKind::Corrupt), "sector {sector}");
    }
}

#[test]
fn only_purged_segments_may_be_missing() {
    let dir = tempfile::tempdir().unwrap();
    let entries: Vec<_> = (0..5).map(|index| entry(index, 0, vec![7; 4 << 20])).collect();
    write_each(dir.path(), &entries);
    let paths = segments(dir.path());
    assert_eq!(paths.len(), 3);
    for path in &paths {
        let sound = fs::read(path).unwrap();
        fs::remove_file(path).unwrap();
        assert_eq!(refusal(dir.path()), Some(ErrorKind::Corrupt));
        if Some(path) != paths.last() {
            fs::write(path, &sound[..6 << 20]).unwrap();
            assert_eq!(refusal(dir.path()), Some(ErrorKind::Corrupt));
        }
        fs::write(path, sound).unwrap();
    }
    Disk::open(dir.path(), false).unwrap().write([Change::Purge(entries[2].log_id)]).unwrap();
    assert_eq!(segments(dir.path()), paths[1..]);
    assert!(all_entries(&Disk::open(dir.path(), false).unwrap()) == entries[3..]);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    write_each(dir.path(), &[]);
    fs::write(&segments(dir.path())[0], b"BSLTRLOG\0\0\0\x02").unwrap();
    assert_eq!(refusal(dir.path()), Some(ErrorKind::NewerFormat));
}
