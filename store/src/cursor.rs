//! The cells of one family in one memstore or file, within a range of rows.

use std::sync::Arc;

use basalt_proto::budget::meter::{self, LARGE_BLOCK_BYTES};
use basalt_proto::table::KeyRange;
use basalt_proto::{Error, Result, error};

use crate::block::{BlockCursor, Flaw};
use crate::cell::{InRow, Place};
use crate::file::{Caching, FileFeed};
use crate::memstore::{MemoryFeed, Memstore, Thinning};
use crate::share::Share;

enum Feed {
    Memory(MemoryFeed),
    File(FileFeed),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    AtCell,
    BetweenBlocks,
    Finished,
}

pub(crate) struct Cursor {
    feed: Feed,
    range: KeyRange,
    cells: BlockCursor,
    state: State,
    is_shed: bool,
}

impl Cursor {
    pub fn of_memstore(
        memstore: &Arc<Memstore>,
        family: u32,
        range: &KeyRange,
        thinning: Option<Thinning>,
    ) -> Self {
        Self::new(Feed::Memory(MemoryFeed::new(memstore.clone(), family, thinning)), range.clone())
    }

    pub fn of_share(share: &Share, range: &KeyRange, caching: Caching) -> Self {
        let feed = FileFeed::new(share.file.clone(), caching);
        Self::new(Feed::File(feed), share.range.intersect(range))
    }

    fn new(feed: Feed, range: KeyRange) -> Self {
        Self {
            feed,
            range,
            cells: BlockCursor::default(),
            state: State::BetweenBlocks,
            is_shed: false,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    #[inline]
    pub fn cell(&self) -> &BlockCursor {
        &self.cells
    }

    pub fn buffered_bytes(&self) -> usize {
        let ahead = match &self.feed {
            Feed::File(feed) => feed.buffered_bytes(),
            Feed::Memory(_) => 0,
        };
        self.cells.block_size() + ahead
    }

    /// Lets go of a large block. It must be [restored](Self::restore) before it is used again.
    pub fn shed(&mut self) {
        match self.state {
            _ if self.cells.block_size() <= LARGE_BLOCK_BYTES => {}
            State::AtCell => {
                self.cells.keep_only_key();
                match &mut self.feed {
                    Feed::File(feed) => feed.rewind(),
                    Feed::Memory(feed) => feed.rewind(),
                }
                self.is_shed = true;
            }
            State::Finished => self.cells = BlockCursor::default(),
            State::BetweenBlocks => {}
        }
    }

    /// Returns to the cell at which it was shed, if it was.
    pub async fn restore(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_shed) {
            return Ok(());
        }
        let shed = std::mem::take(&mut self.cells);
        self.state = State::BetweenBlocks;
        self.fetch(Some(&Place { row: shed.key().row, in_row: InRow::Before(shed.key()) })).await
    }

    /// Moves to the first cell.
    pub async fn open(&mut self) -> Result<()> {
        let start = self.range.start.clone();
        self.fetch(Some(&Place::before_row(&start))).await
    }

    /// Moves to the next cell, or stops between blocks until it is [refilled](Self::refill).
    #[inline]
    pub fn step(&mut self) -> Result<()> {
        let moved = self.cells.step();
        self.settle(moved)
    }

    pub async fn refill(&mut self) -> Result<()> {
        self.fetch(None).await
    }

    /// Moves to the first cell after `place`, which must follow the present one.
    pub async fn seek(&mut self, place: &Place<'_>) -> Result<()> {
        let moved = self.cells.seek(place);
        self.settle(moved)?;
        if let (Feed::Memory(feed), State::BetweenBlocks) = (&mut self.feed, self.state) {
            feed.note_skip();
        }
        self.fetch(Some(place)).await
    }

    async fn fetch(&mut self, place: Option<&Place<'_>>) -> Result<()> {
        while self.state == State::BetweenBlocks {
            // Blocks in memory never make a reader wait, and other tasks need this thread too.
            tokio::task::coop::consume_budget().await;
            let end = &self.range.end;
            let block = match (&mut self.feed, place) {
                (Feed::Memory(feed), None) => feed.next(&Place::after(self.cells.key()), end),
                (Feed::Memory(feed), Some(place)) => feed.next(place, end),
                (Feed::File(feed), _) => {
                    place.inspect(|place| feed.skip_to(place));
                    feed.next(end).await?
                }
            };
            let Some(block) = block else {
                self.state = State::Finished;
                break;
            };
            if let Feed::Memory(_) = self.feed {
                meter::count_block(block.size())?;
            }
            self.cells.load(block);
            let moved = match place {
                Some(place) => self.cells.seek(place),
                None => self.cells.step(),
            };
            self.settle(moved)?;
        }
        Ok(())
    }

    #[inline]
    fn settle(&mut self, moved: Result<bool, Flaw>) -> Result<()> {
        self.state = match moved {
            Ok(true) if self.cells.row_may_differ() && self.range.ends_by(self.cells.key().row) => {
                State::Finished
            }
            Ok(true) => State::AtCell,
            Ok(false) => State::BetweenBlocks,
            Err(flaw) => return Err(self.error(flaw)),
        };
        Ok(())
    }

    #[cold]
    fn error(&self, flaw: Flaw) -> Error {
        match &self.feed {
            Feed::File(feed) => feed.error(flaw),
            Feed::Memory(_) => error!(Internal, "a memstore made a bad block: {flaw:?}"),
        }
    }
}
