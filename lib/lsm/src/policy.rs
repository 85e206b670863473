//! Which of a family's files to compact: size tiers, as a plain function of their sizes.

use std::cmp::Reverse;
use std::ops::Range;

const MIN_FILES: usize = 4;
const MAX_FILES: usize = 12;
/// From this many files on, reads suffer enough to merge files of unlike sizes.
const CROWDED_FILES: usize = 10;
/// Smaller files count as this large: rewriting them costs next to nothing.
const SMALL_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub owned_bytes: u64,
    pub file_bytes: u64,
    /// All its values have outlived their TTL.
    pub expired: bool,
}

impl Candidate {
    fn weight(&self) -> u64 {
        self.owned_bytes.max(SMALL_BYTES)
    }

    /// Whether a third or more of the file belongs to other regions.
    fn is_much_foreign(&self) -> bool {
        3 * self.owned_bytes <= 2 * self.file_bytes
    }
}

/// The run of `files`, which are oldest first, that is most worth merging.
pub(crate) fn minor(files: &[Candidate]) -> Option<Range<usize>> {
    let weight = |run: &Range<usize>| files[run.clone()].iter().map(Candidate::weight).sum::<u64>();
    // No file outweighs the rest by more than a fifth, so each rewrite nearly doubles a cell's file.
    let is_tier = |run: &Range<usize>| {
        let total = weight(run);
        files[run.clone()].iter().all(|file| 5 * file.weight() <= 6 * (total - file.weight()))
    };
    let runs = || {
        let ending_at = |end| (MIN_FILES..=MAX_FILES.min(end)).map(move |count| end - count..end);
        (0..=files.len()).flat_map(ending_at)
    };
    let expired = files.iter().position(|file| file.expired).map(|at| at..at + 1);
    (expired.or_else(|| runs().filter(is_tier).min_by_key(|run| (Reverse(run.len()), weight(run)))))
        .or_else(|| runs().filter(|_| files.len() >= CROWDED_FILES).min_by_key(weight))
        .or_else(|| left_by_split(files))
}

fn left_by_split(files: &[Candidate]) -> Option<Range<usize>> {
    let first = files.iter().position(Candidate::is_much_foreign)?;
    let last = files[first..].iter().take(MAX_FILES).rposition(Candidate::is_much_foreign)?;
    Some(first..first + last + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(mebibytes: &[u64]) -> Vec<Candidate> {
        let file =
            |size| Candidate { owned_bytes: size << 20, file_bytes: size << 20, expired: false };
        mebibytes.iter().copied().map(file).collect()
    }

    #[test]
    fn it_merges_files_of_like_size_and_leaves_a_large_one() {
        assert_eq!(minor(&files(&[10, 10, 10])), None);
        assert_eq!(minor(&files(&[900, 10, 10, 10])), None);
        assert_eq!(minor(&files(&[900, 10, 12, 9, 10])), Some(1..5));
        assert_eq!(minor(&files(&[40, 10, 12, 9, 10])), Some(0..5));
        assert_eq!(minor(&files(&[5; 30])).map(|run| run.len()), Some(MAX_FILES));
    }

    #[test]
    fn a_crowded_family_merges_its_cheapest_run() {
        let sizes: Vec<_> = (0..10).rev().map(|power| 4u64.pow(power)).collect();
        assert_eq!(minor(&files(&sizes[1..])), None);
        assert_eq!(minor(&files(&sizes)), Some(6..10));
    }

    #[test]
    fn files_halved_by_a_split_are_rewritten() {
        let mut files = files(&[900, 100, 10]);
        files[0].owned_bytes /= 2;
        files[1].owned_bytes /= 2;
        assert_eq!(minor(&files), Some(0..2));
    }

    #[test]
    fn steady_flushes_keep_files_few_and_rewrites_rare() {
        let (mut sizes, mut rewritten) = (Vec::new(), 0);
        for _ in 0..1000 {
            sizes.push(16);
            while let Some(run) = minor(&files(&sizes)) {
                let merged: u64 = sizes[run.clone()].iter().sum();
                rewritten += merged;
                sizes.splice(run, [merged]);
            }
            assert!(sizes.len() < CROWDED_FILES);
        }
        assert!(rewritten < 8 * 16_000, "{rewritten} MiB rewritten");
    }

    #[test]
    fn an_expired_file_goes_first_and_alone() {
        let mut files = files(&[5; 6]);
        files[1].expired = true;
        assert_eq!(minor(&files), Some(1..2));
    }
}
