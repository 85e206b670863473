//! Writing many rows without waiting for each.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use basalt_proto::{Error, Result, error};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::{Mutation, Table};

/// A row always uses the same queue (a lane), and each lane sends one batch at a time.
const LANES: usize = 4;
const BUFFER_BYTES: u32 = 16 << 20;
const BATCH_MUTATIONS: usize = 2048;

type Queued = (Mutation, OwnedSemaphorePermit);

/// Sends mutations in batches, in the background. From [`Table::writer`].
///
/// It holds up to 16 MiB, and [`write`](Self::write) waits while that is full. Mutations of one row
/// take effect in the order written. Only [`flush`](Self::flush) says that they have: after a failure
/// nothing more is sent, and every call fails.
///
/// ```
/// # use basalt_client::Mutation;
/// # basalt_harness::example(async |client| {
/// let squares = client.create_table("squares", ["f"]).await?;
/// let mut writer = squares.writer();
/// for n in 0..1000_u32 {
///     writer.write(Mutation::new(n.to_be_bytes()).put("f", "square", (n * n).to_string())).await?;
/// }
/// writer.flush().await?;
/// assert_eq!(squares.count().await?, 1000);
/// # Ok(()) });
/// ```
#[must_use = "only `flush` tells whether the rows were written"]
pub struct TableWriter {
    /// The queues are bounded by `room`.
    lanes: [mpsc::UnboundedSender<Queued>; LANES],
    hasher: RandomState,
    room: Arc<Semaphore>,
    taken: u64,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    written: AtomicU64,
    failure: OnceLock<Error>,
}

impl Table {
    /// A writer for loading many rows.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn writer(&self) -> TableWriter {
        let progress = Arc::new(Progress::default());
        let lanes = [(); LANES].map(|()| {
            let (lane, queue) = mpsc::unbounded_channel();
            tokio::spawn(send(self.clone(), queue, progress.clone()));
            lane
        });
        let room = Arc::new(Semaphore::new(BUFFER_BYTES as usize));
        TableWriter { lanes, hasher: RandomState::new(), room, taken: 0, progress }
    }
}

impl TableWriter {
    /// Queues a mutation. One that is malformed is refused at once, which does not end the writer.
    /// If cancelled, it has queued nothing.
    pub async fn write(&mut self, mutation: Mutation) -> Result<()> {
        mutation.check()?;
        let room = self.reserve(mutation.footprint().min(BUFFER_BYTES as usize) as u32).await?;
        let lane = &self.lanes[self.hasher.hash_one(mutation.row()) as usize % LANES];
        lane.send((mutation, room)).map_err(|_| shut_down())?;
        self.taken += 1;
        Ok(())
    }

    /// Waits until every mutation has been answered, and fails unless all were accepted.
    pub async fn flush(&mut self) -> Result<()> {
        drop(self.reserve(BUFFER_BYTES).await?);
        if self.written() == self.taken { Ok(()) } else { Err(shut_down()) }
    }

    /// How many mutations have been accepted so far. After a failure, those need not be the first
    /// ones, and others that timed out may have taken effect too.
    pub fn written(&self) -> u64 {
        self.progress.written.load(Ordering::Relaxed)
    }

    async fn reserve(&self, bytes: u32) -> Result<OwnedSemaphorePermit> {
        let room = self.room.clone().acquire_many_owned(bytes).await.map_err(|_| shut_down())?;
        self.progress.failure.get().cloned().map_or(Ok(room), Err)
    }
}

/// Sends whatever is queued as one batch, so a light load goes at once and a heavy one in large
/// batches.
async fn send(table: Table, mut queue: mpsc::UnboundedReceiver<Queued>, progress: Arc<Progress>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, BATCH_MUTATIONS).await > 0 {
        let (mutations, _room): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        if progress.failure.get().is_some() {
            continue;
        }
        let written = match table.batch(mutations).await {
            Ok(applied) => applied.len(),
            Err(failure) => {
                let written = failure.results().iter().flatten().count();
                progress.failure.get_or_init(|| failure.into());
                written
            }
        };
        progress.written.fetch_add(written as u64, Ordering::Relaxed);
    }
}

fn shut_down() -> Error {
    error!(Unavailable, "the writer's runtime has shut down")
}

impl fmt::Debug for TableWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableWriter({} of {} written)", self.written(), self.taken)
    }
}
