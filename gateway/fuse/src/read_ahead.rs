//! Serving a run of the kernel's reads from one stream, which the data node keeps full.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use basalt_client::{FileReader, Result};
use bytes::Bytes;
use futures::StreamExt;
use tokio::sync::{Mutex, mpsc};

/// The kernel has several reads under way, and they may get here out of order by this much.
const DISORDER_BYTES: u64 = 2 << 20;
const PIECES_AHEAD: usize = 2;

#[derive(Default)]
pub struct ReadAhead(Mutex<State>);

#[derive(Default)]
struct State {
    run: Option<Run>,
    /// Where the last read that was not part of a run ended.
    last_end: Option<u64>,
}

struct Run {
    reader: Arc<FileReader>,
    stream: mpsc::Receiver<Result<Bytes>>,
    /// The latest pieces from the stream, each with its offset.
    pieces: VecDeque<(u64, Bytes)>,
    end: u64,
}

impl ReadAhead {
    pub async fn read(&self, reader: Arc<FileReader>, offset: u64, size: u32) -> Result<Bytes> {
        let range = offset..offset.saturating_add(size.into()).min(reader.len());
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let mut state = self.0.lock().await;
        let is_next = state.last_end.is_some_and(|end| offset.abs_diff(end) <= size.into());
        let mut run = match state.run.take_if(|run| run.reaches(&reader, offset)) {
            Some(run) => run,
            None if is_next && range.end < reader.len() => Run::start(reader, offset),
            None => {
                state.last_end = Some(range.end);
                drop(state);
                return reader.read_at(offset, size as usize).await;
            }
        };
        let bytes = run.read(range).await?;
        state.run = Some(run);
        Ok(bytes)
    }
}

impl Run {
    fn start(reader: Arc<FileReader>, offset: u64) -> Self {
        let (mut pieces, (sender, stream)) =
            (reader.stream(offset..u64::MAX), mpsc::channel(PIECES_AHEAD));
        // One core receives and verifies while another copies to the kernel.
        tokio::spawn(async move {
            while let Ok(place) = sender.reserve().await
                && let Some(piece) = pieces.next().await
            {
                place.send(piece);
            }
        });
        Self { reader, stream, pieces: VecDeque::new(), end: offset }
    }

    fn reaches(&self, reader: &Arc<FileReader>, offset: u64) -> bool {
        let start = self.pieces.front().map_or(self.end, |(start, _)| *start);
        Arc::ptr_eq(reader, &self.reader) && (start..=self.end + DISORDER_BYTES).contains(&offset)
    }

    async fn read(&mut self, range: Range<u64>) -> Result<Bytes> {
        let is_spent = |(start, piece): &mut (u64, Bytes)| {
            *start + piece.len() as u64 + DISORDER_BYTES <= range.start
        };
        while self.pieces.pop_front_if(is_spent).is_some() {}
        while self.end < range.end
            && let Some(piece) = self.stream.recv().await.transpose()?
        {
            let start = self.end;
            self.end += piece.len() as u64;
            self.pieces.push_back((start, piece));
        }
        let part = |(start, piece): &(u64, Bytes)| {
            let within =
                |offset: u64| offset.saturating_sub(*start).min(piece.len() as u64) as usize;
            Some(piece.slice(within(range.start)..within(range.end))).filter(|it| !it.is_empty())
        };
        Ok(match &self.pieces.iter().filter_map(part).collect::<Vec<_>>()[..] {
            [whole] => whole.clone(),
            parts => parts.concat().into(),
        })
    }
}
