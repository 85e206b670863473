//! Counting the rows that replace an earlier one, in little memory: the keys' hashes go to a temporary
//! file in sorted runs, which are merged at the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::commands::text::counted;

/// A key's hash and then its row's number, big-endian so that they sort as bytes.
type Entry = [u8; 24];
const HASH_BYTES: usize = 16;
/// The merge holds this many entries of each run.
const PAGE: usize = 128;
const NO_ROOM: &str = "cannot count repeated keys in the temporary directory";

pub struct Repeats {
    /// A multiple of `PAGE`.
    run_length: usize,
    newest: Vec<Entry>,
    spilled: Option<File>,
    runs: usize,
}

struct Run {
    /// Backwards.
    page: Vec<Entry>,
    unread: std::ops::Range<usize>,
}

impl Default for Repeats {
    fn default() -> Self {
        Self { run_length: 1 << 18, newest: Vec::new(), spilled: None, runs: 0 }
    }
}

impl Repeats {
    pub fn see(&mut self, key: &[u8], number: u64) -> Result<()> {
        if self.newest.len() == self.run_length {
            self.spill().context(NO_ROOM)?;
        }
        let mut entry = [0; size_of::<Entry>()];
        entry[..HASH_BYTES].copy_from_slice(&xxh3_128(key).to_be_bytes());
        entry[HASH_BYTES..].copy_from_slice(&number.to_be_bytes());
        self.newest.push(entry);
        Ok(())
    }

    pub fn report(self, unit: &str) -> Result<Option<String>> {
        let (mut count, mut first, mut previous) = (0, None, None::<Entry>);
        let number =
            |entry: Entry| u64::from_be_bytes(*entry.last_chunk().expect("it is long enough"));
        let merged = self.merge(|entry| {
            if let Some(earlier) =
                previous.replace(entry).filter(|it| it[..HASH_BYTES] == entry[..HASH_BYTES])
            {
                count += 1;
                first = first.into_iter().chain([(number(entry), number(earlier))]).min();
            }
        });
        merged.context(NO_ROOM)?;
        Ok(first.map(|(later, earlier)| {
            format!(
                "{} replaced an earlier one with the same key, first on {unit} {later} (as on {unit} {earlier}); \
                 to keep every row, name more columns in --key",
                counted(count, "row")
            )
        }))
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match self.spilled.take() {
            Some(file) => file,
            None => tempfile::tempfile()?,
        };
        self.newest.sort_unstable();
        self.spilled.insert(file).write_all(self.newest.as_flattened())?;
        self.newest.clear();
        self.runs += 1;
        Ok(())
    }

    fn merge(self, mut take: impl FnMut(Entry)) -> io::Result<()> {
        let Self { run_length, mut newest, spilled, runs } = self;
        newest.sort_unstable_by_key(|&entry| Reverse(entry));
        let on_disk = (0..runs)
            .map(|n| Run { page: Vec::new(), unread: n * run_length..(n + 1) * run_length });
        let mut runs = Vec::from_iter(on_disk.chain([Run { page: newest, unread: 0..0 }]));
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(spilled.as_ref())?.map(|entry| Reverse((entry, index))));
        }
        while let Some(Reverse((entry, index))) = heads.pop() {
            take(entry);
            heads.extend(runs[index].next(spilled.as_ref())?.map(|entry| Reverse((entry, index))));
        }
        Ok(())
    }
}

impl Run {
    fn next(&mut self, file: Option<&File>) -> io::Result<Option<Entry>> {
        if let Some(file) = file.filter(|_| self.page.is_empty() && !self.unread.is_empty()) {
            self.page.resize(PAGE, Entry::default());
            let offset = self.unread.start * size_of::<Entry>();
            file.read_exact_at(self.page.as_flattened_mut(), offset as u64)?;
            self.page.reverse();
            self.unread.start += PAGE;
        }
        Ok(self.page.pop())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_found_within_runs_and_across_them() {
        let report = |rows: u64, distinct: u64| {
            let mut repeats = Repeats { run_length: 2 * PAGE, ..Repeats::default() };
            (0..rows)
                .for_each(|row| repeats.see(&(row % distinct).to_le_bytes(), row + 1).unwrap());
            repeats.report("line").unwrap()
        };
        assert_eq!([report(0, 1), report(3000, 3000)], [None, None]);
        for (rows, distinct) in [(5, 3), (512, 3), (3000, 1700)] {
            let (text, later) = (report(rows, distinct).unwrap(), distinct + 1);
            assert!(text.starts_with(&format!("{} rows replaced", rows - distinct)), "{text}");
            assert!(text.contains(&format!("first on line {later} (as on line 1)")), "{text}");
        }
    }
}
