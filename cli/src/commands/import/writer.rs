//! Several batches in flight. A key always takes the same lane, and a lane sends one batch at a
//! time, so of two rows with one key the later wins.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::ops::ControlFlow;

use basalt_client::{Mutation, Table};
use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinSet};

const LANES: usize = 4;
const BATCH_BYTES: usize = 1 << 20;
/// About what a cell of a mutation takes in memory beyond its text.
pub const CELL_BYTES: usize = 128;

/// The rows that were acknowledged, and why the rest were not.
type Written = (u64, basalt_client::Result<()>);

/// For a blocking thread. Dropping it sends what is left.
pub struct Batcher {
    queues: Vec<Queue>,
    hasher: RandomState,
}

struct Queue {
    lane: mpsc::Sender<Vec<Mutation>>,
    batch: Vec<Mutation>,
    bytes: usize,
}

pub struct Lanes(JoinSet<Written>);

pub fn start(table: &Table) -> (Batcher, Lanes) {
    let mut lanes = JoinSet::new();
    let queue = |_| {
        let (lane, batches) = mpsc::channel(1);
        lanes.spawn(write(table.clone(), batches));
        Queue { lane, batch: Vec::new(), bytes: 0 }
    };
    let queues = (0..LANES).map(queue).collect();
    (Batcher { queues, hasher: RandomState::new() }, Lanes(lanes))
}

async fn write(table: Table, mut batches: mpsc::Receiver<Vec<Mutation>>) -> Written {
    let mut rows = 0;
    while let Some(batch) = batches.recv().await {
        match table.batch(batch).await {
            Ok(applied) => rows += applied.len() as u64,
            Err(error) => {
                let applied = error.results().iter().flatten().count();
                return (rows + applied as u64, Err(error.into()));
            }
        }
    }
    (rows, Ok(()))
}

impl Batcher {
    /// Waits while the row's lane is full. Breaks if the lane has failed.
    pub fn push(&mut self, mutation: Mutation, bytes: usize) -> ControlFlow<()> {
        let queue = &mut self.queues[self.hasher.hash_one(mutation.row()) as usize % LANES];
        queue.batch.push(mutation);
        queue.bytes += bytes;
        if queue.bytes >= BATCH_BYTES {
            queue.send();
        }
        if queue.lane.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Drop for Batcher {
    fn drop(&mut self) {
        self.queues.iter_mut().filter(|queue| !queue.batch.is_empty()).for_each(Queue::send);
    }
}

impl Queue {
    fn send(&mut self) {
        self.bytes = 0;
        // A lane closes only by failing, which it reports itself.
        let _ = self.lane.blocking_send(mem::take(&mut self.batch));
    }
}

impl Lanes {
    /// Waits for every batch of a dropped [`Batcher`].
    pub async fn finish(mut self) -> Result<Written, JoinError> {
        let (mut rows, mut outcome) = (0, Ok(()));
        while let Some((more, result)) = self.0.join_next().await.transpose()? {
            (rows, outcome) = (rows + more, outcome.and(result));
        }
        Ok((rows, outcome))
    }
}
