//! Counting the rows that replace an earlier one, in bounded memory.

use std::collections::HashSet;
use std::hash::BuildHasher;

use crate::commands::text::counted;

const MAX_KEYS: usize = 5_000_000;

#[derive(Default)]
pub struct Repeats<const MAX: usize = MAX_KEYS> {
    hashes: HashSet<u64>,
    overflowed: bool,
    count: u64,
    first: Option<(u64, String)>,
}

impl<const MAX: usize> Repeats<MAX> {
    pub fn see(&mut self, key: &str, line: u64) {
        let hash = self.hashes.hasher().hash_one(key);
        if self.hashes.contains(&hash) {
            self.count += 1;
            self.first.get_or_insert_with(|| (line, key.to_owned()));
        } else if self.hashes.len() < MAX {
            self.hashes.insert(hash);
        } else {
            self.overflowed = true;
        }
    }

    pub fn report(&self) -> impl Iterator<Item = String> {
        let repeated = self.first.as_ref().map(|(line, key)| {
            format!(
                "{} replaced an earlier one with the same key, first on line {line} ({key}); \
                 to keep every row, name more columns in --key",
                counted(self.count, "row")
            )
        });
        let unchecked = format!("only repeats of the first {MAX} keys were looked for");
        repeated.into_iter().chain(self.overflowed.then_some(unchecked))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_admits_what_it_could_not_check() {
        let mut repeats = Repeats::<2>::default();
        (1..).zip(["a", "b"]).for_each(|(line, key)| repeats.see(key, line));
        assert_eq!(repeats.report().count(), 0);
        (3..).zip(["b", "c", "c", "a"]).for_each(|(line, key)| repeats.see(key, line));
        let report: Vec<_> = repeats.report().collect();
        assert!(report[0].starts_with("2 rows replaced") && report[0].contains("line 3 (b)"));
        assert_eq!(report[1], "only repeats of the first 2 keys were looked for");
    }
}
