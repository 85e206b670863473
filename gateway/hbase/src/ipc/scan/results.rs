//! Rows that have been read, and how they are cut into results.

use std::collections::VecDeque;

use basalt_proto::table::PackedRow;
use bytes::Bytes;

use super::{End, ScanBatch};
use crate::ipc::cells;
use crate::ipc::exception::{Exception, Outcome, class};
use crate::ipc::rows::{MAX_ROW_BYTES, too_big};

/// What a reply still has room for.
pub struct Wants {
    pub results: usize,
    /// The number of whole rows left before the scan's limit.
    pub rows: usize,
    pub bytes: usize,
    /// The most cells in one result.
    pub batch: usize,
    /// A row may be cut anywhere.
    pub takes_pieces: bool,
}

impl Wants {
    pub fn is_met(&self) -> bool {
        self.results == 0 || self.rows == 0 || self.bytes == 0
    }

    /// How many of the row's first `most` cells go in one result, and their weight.
    fn share_of(&self, row: &PackedRow, most: usize) -> (usize, usize) {
        let (most, whole) = (most.min(self.batch), cells::row_weight(row));
        if most == row.count as usize && whole <= self.bytes {
            return (most, whole);
        }
        let (mut count, mut bytes) = (0, 0);
        for cell in row.iter().take(most) {
            if self.takes_pieces && bytes >= self.bytes {
                break;
            }
            (count, bytes) = (count + 1, bytes + cells::weight(&row.key, cell));
        }
        (count, bytes)
    }
}

#[derive(Default)]
pub struct Results {
    /// The buffered rows, none empty. One cell of an unfinished row always stays here, so a result
    /// is flagged as partial exactly when more of its row follows.
    rows: VecDeque<PackedRow>,
    /// The last row may have more cells.
    unfinished: bool,
    /// Part of the first row has been sent.
    is_begun: bool,
    end: Option<End>,
}

impl Results {
    pub fn add(
        &mut self,
        ScanBatch { mut rows, continues, unfinished, end, .. }: ScanBatch,
    ) -> Outcome<()> {
        if self.unfinished && !continues {
            if self.is_begun && self.rows.len() == 1 {
                return Err(Exception::new(
                    class::SCANNER_RESET,
                    "the scanner lost its place within a row",
                ));
            }
            self.rows.pop_back();
        } else if let Some((open, first)) = self.rows.back_mut().zip(rows.first_mut())
            && open.key == first.key
        {
            open.append(first);
        }
        self.rows.extend(rows.into_iter().filter(|row| !row.is_empty()));
        (self.unfinished, self.end) = (unfinished && end.is_none(), end);
        Ok(())
    }

    /// Adds to `results`, each with whether it is partial.
    pub fn take(&mut self, wants: &mut Wants, results: &mut Vec<(PackedRow, bool)>) -> Outcome<()> {
        while !wants.is_met() {
            let is_open = self.unfinished && self.rows.len() == 1;
            let Some(row) = self.rows.front_mut() else { break };
            let (count, bytes) = wants.share_of(row, row.count as usize - usize::from(is_open));
            if bytes > MAX_ROW_BYTES {
                return Err(too_big(row));
            }
            self.is_begun = match count {
                _ if count == row.count as usize => false,
                1.. if count == wants.batch || wants.takes_pieces => true,
                _ => break,
            };
            let piece = match self.is_begun {
                true => row.split_to(count),
                false => self.rows.pop_front().unwrap_or_default(),
            };
            results.push((piece, self.is_begun));
            wants.results -= 1;
            wants.rows -= usize::from(!self.is_begun);
            wants.bytes = wants.bytes.saturating_sub(bytes);
        }
        Ok(())
    }

    /// How the source has ended, once all its rows have been taken.
    pub fn end(&self) -> Option<End> {
        self.end.filter(|_| self.rows.is_empty())
    }

    pub fn next_key(&self) -> Option<Bytes> {
        self.rows.front().map(|row| row.key.clone())
    }

    pub fn weight(&self) -> usize {
        self.rows.iter().map(|row| size_of_val(row) + row.key.len() + row.cells.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use basalt_proto::table::{Cell, Row};

    use super::*;

    /// Each row is spelled as its key and then its qualifiers.
    fn scanned(rows: &[&'static str], continues: bool, unfinished: bool) -> ScanBatch {
        let cell = |qualifier| Cell { qualifier: vec![qualifier].into(), ..Cell::default() };
        let row = |text: &&'static str| Row {
            key: text[..1].into(),
            cells: text.bytes().skip(1).map(cell).collect(),
        };
        ScanBatch {
            counts: Default::default(),
            rows: rows.iter().map(row).map(Row::pack).collect(),
            continues,
            unfinished,
            end: None,
        }
    }

    /// A partial result ends with a plus.
    fn take(results: &mut Results, batch: usize, takes_pieces: bool) -> Vec<String> {
        let (mut taken, most) = (Vec::new(), usize::MAX);
        results
            .take(
                &mut Wants { results: most, rows: most, bytes: most, batch, takes_pieces },
                &mut taken,
            )
            .unwrap();
        let spell = |(row, is_partial): (PackedRow, bool)| {
            let qualifiers = row.iter().map(|cell| cell.qualifier[0]);
            row.key
                .iter()
                .copied()
                .chain(qualifiers)
                .chain(is_partial.then_some(b'+'))
                .map(char::from)
                .collect()
        };
        taken.into_iter().map(spell).collect()
    }

    #[test]
    fn a_result_is_partial_only_if_more_follows() {
        for (batch, takes_pieces, expected) in [
            (usize::MAX, true, &["a12", "b12+", "b3+", "b4", "c1"][..]),
            (usize::MAX, false, &["a12", "b1234", "c1"]),
            (2, false, &["a12", "b12+", "b34", "c1"]),
        ] {
            let (mut results, mut taken) = (Results::default(), Vec::new());
            for (rows, unfinished) in
                [(&["a12", "b123"][..], true), (&[], true), (&["b4"], true), (&["c1"], false)]
            {
                results.add(scanned(rows, true, unfinished)).unwrap();
                taken.extend(take(&mut results, batch, takes_pieces));
            }
            assert_eq!(taken, expected);
        }
    }

    #[test]
    fn a_row_that_begins_afresh_is_never_joined_to_its_old_start() {
        let mut results = Results::default();
        results.add(scanned(&["a123"], false, true)).unwrap();
        assert!(take(&mut results, usize::MAX, false).is_empty());
        results.add(scanned(&["a23"], false, true)).unwrap();
        assert_eq!(take(&mut results, usize::MAX, true), ["a2+"]);
        assert_eq!(
            results.add(scanned(&["a234"], false, false)).unwrap_err().class,
            class::SCANNER_RESET
        );
    }
}
