//! The log's index in memory, which is built from the changes in its files.

use std::collections::VecDeque;
use std::ops::Range;

use basalt_proto::{Result, bail};

use super::frame::Position;
use crate::codec::required;
use crate::wire::change::Kind;
use crate::{LogId, Vote, wire};

/// Entries that are in one frame.
#[derive(Clone)]
pub struct Run {
    pub indexes: Range<u64>,
    pub at: Position,
    pub frame_bytes: usize,
}

#[derive(Default)]
pub struct Contents {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    /// The runs are in index order, and none is empty.
    pub runs: VecDeque<Run>,
}

impl Contents {
    pub fn add(&mut self, frame: &wire::Frame, at: Position, frame_bytes: usize) -> Result<()> {
        for change in &frame.changes {
            match &change.kind {
                Some(Kind::Append(entry)) => {
                    let LogId { index, .. } = required(entry.id)?;
                    self.truncate_from(index);
                    match self.runs.back_mut() {
                        Some(run) if run.at == at && run.indexes.end == index => {
                            run.indexes.end += 1;
                        }
                        _ => {
                            self.runs.push_back(Run { indexes: index..index + 1, at, frame_bytes })
                        }
                    }
                }
                Some(Kind::Vote(vote)) => self.vote = Some((*vote).into()),
                Some(Kind::TruncateFrom(index)) => self.truncate_from(*index),
                Some(Kind::Purge(last)) => self.purge((*last).into()),
                None => bail!(NewerFormat, "it holds a change from a newer version of Basalt"),
            }
        }
        Ok(())
    }

    /// Returns the changes that carry the vote and the purge point over to a new segment.
    pub fn restate(&self) -> Vec<wire::Change> {
        let vote = self.vote.map(|vote| Kind::Vote(vote.into()));
        let purge = self.purged.map(|last| Kind::Purge(last.into()));
        vote.into_iter().chain(purge).map(|kind| wire::Change { kind: Some(kind) }).collect()
    }

    /// The first entries in `range`.
    pub fn first_run(&self, range: &Range<u64>) -> Option<Run> {
        let run = self.runs.get(self.runs.partition_point(|run| run.indexes.end <= range.start))?;
        let indexes = run.indexes.start.max(range.start)..run.indexes.end.min(range.end);
        (!indexes.is_empty()).then_some(Run { indexes, ..*run })
    }

    fn truncate_from(&mut self, index: u64) {
        while self.runs.pop_back_if(|run| run.indexes.start >= index).is_some() {}
        if let Some(Run { indexes, .. }) = self.runs.back_mut() {
            indexes.end = indexes.end.min(index);
        }
    }

    fn purge(&mut self, last: LogId) {
        self.purged = Some(last);
        while self.runs.pop_front_if(|run| run.indexes.end <= last.index + 1).is_some() {}
        if let Some(Run { indexes, .. }) = self.runs.front_mut() {
            indexes.start = indexes.start.max(last.index + 1);
        }
    }
}
