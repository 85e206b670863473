//! Many cursors as one, in key order. It knows nothing of versions or deletes.

use basalt_proto::Result;
use futures::future::try_join_all;

use crate::block::BlockCursor;
use crate::cell::Place;
use crate::cursor::{Cursor, State};

/// A seek costs about as much as this many steps, so short gaps are walked.
const STEPS_BEFORE_SEEK: u32 = 8;

pub(crate) struct Merge {
    cursors: Vec<Cursor>,
    /// The unfinished cursors, least key first. They are few, and the first tends to stay first,
    /// so a sorted list beats a heap.
    order: Vec<usize>,
    /// The other cursors are known to be in later rows than the first.
    leads_by_a_row: bool,
}

/// Whether a step reached a cell or the end, or needs [`Merge::refill`] to get there.
#[must_use]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// The step is done, and is known to have stayed in the same row.
    InRow,
    Done,
    NeedsBlock,
}

impl Merge {
    pub async fn open(mut cursors: Vec<Cursor>) -> Result<Self> {
        try_join_all(cursors.iter_mut().map(Cursor::open)).await?;
        let mut merge =
            Self { order: Vec::with_capacity(cursors.len()), cursors, leads_by_a_row: false };
        for index in 0..merge.cursors.len() {
            merge.order.insert(0, index);
            merge.place_first();
        }
        Ok(merge)
    }

    #[inline]
    pub fn cell(&self) -> Option<&BlockCursor> {
        self.order.first().map(|&first| self.cursors[first].cell())
    }

    /// Moves past [`cell`](Self::cell), which must exist.
    #[inline]
    pub fn step(&mut self) -> Result<Step> {
        let first = &mut self.cursors[self.order[0]];
        first.step()?;
        if first.state() == State::BetweenBlocks {
            return Ok(Step::NeedsBlock);
        }
        let is_in_row = first.state() == State::AtCell && !first.cell().row_may_differ();
        if !(is_in_row && self.leads_by_a_row) {
            self.place_first();
        }
        Ok(if is_in_row { Step::InRow } else { Step::Done })
    }

    pub async fn refill(&mut self) -> Result<()> {
        self.cursors[self.order[0]].refill().await?;
        self.place_first();
        Ok(())
    }

    /// Moves past every cell before `place`.
    pub async fn seek(&mut self, place: &Place<'_>) -> Result<()> {
        let mut steps = 0;
        while self.cell().is_some_and(|cell| place.follows(&cell.key())) {
            if steps == STEPS_BEFORE_SEEK {
                self.cursors[self.order[0]].seek(place).await?;
                self.place_first();
            } else {
                steps += 1;
                if self.step()? == Step::NeedsBlock {
                    self.refill().await?;
                }
            }
        }
        Ok(())
    }

    pub fn buffered_bytes(&self) -> usize {
        self.cursors.iter().map(Cursor::buffered_bytes).sum()
    }

    pub fn cursors(&mut self) -> &mut [Cursor] {
        &mut self.cursors
    }

    /// Restores the order after the first cursor has moved.
    #[inline]
    fn place_first(&mut self) {
        let moved = &self.cursors[self.order[0]];
        if moved.state() == State::Finished {
            self.order.remove(0);
            self.leads_by_a_row = false;
            return;
        }
        let (key, second) = (moved.cell().key(), self.order.get(1).map(|&it| &self.cursors[it]));
        self.leads_by_a_row = second.is_none_or(|it| key.row < it.cell().key().row);
        if !self.leads_by_a_row {
            let ahead = |&&other: &&usize| self.cursors[other].cell().key().precedes(&key);
            let place = self.order[1..].iter().take_while(ahead).count();
            self.order[..=place].rotate_left(1);
        }
    }
}
