//! Hands commands to Raft a batch at a time, so that they share its work as well as its sync.

use std::sync::Arc;
use std::time::Duration;

use basalt_clock::steady_ms;
use futures::{StreamExt, stream};
use openraft::raft::WriteResult;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::sleep;

use crate::{Raft, Types, wire};

const BATCH_COMMANDS: usize = 128;
/// This many commands do not wait for the previous batch's results, but are synced while that one
/// is applied. Fewer would spend more on their own sync than they gain.
const PIPELINED_COMMANDS: usize = 48;
/// The next batch waits for the previous one's results for at most this long.
const TIMEOUT: Duration = Duration::from_millis(5);
/// Caps a command's `elapsed_ms`, since other leaders may have counted that time already.
const LONGEST_LAP_MS: i64 = 1000;

type Proposal = (wire::Command, oneshot::Sender<WriteResult<Types>>);

pub struct Proposals {
    queue: mpsc::Sender<Proposal>,
    has_grown: Arc<Notify>,
}

impl Proposals {
    pub fn start(raft: Raft) -> Self {
        let ((queue, waiting), has_grown) =
            (mpsc::channel(BATCH_COMMANDS), Arc::<Notify>::default());
        tokio::spawn(propose(raft, waiting, has_grown.clone()));
        Self { queue, has_grown }
    }

    /// Proposes `command` and waits for its result. Returns `None` if Raft has stopped.
    pub async fn submit(&self, command: wire::Command) -> Option<WriteResult<Types>> {
        let (proposer, result) = oneshot::channel();
        self.queue.send((command, proposer)).await.ok()?;
        if BATCH_COMMANDS - self.queue.capacity() >= PIPELINED_COMMANDS {
            self.has_grown.notify_one();
        }
        result.await.ok()
    }
}

async fn propose(raft: Raft, mut queue: mpsc::Receiver<Proposal>, has_grown: Arc<Notify>) {
    let (mut batch, mut last_ms) = (Vec::new(), steady_ms());
    while queue.recv_many(&mut batch, BATCH_COMMANDS).await > 0 {
        let (mut commands, proposers): (Vec<wire::Command>, Vec<_>) =
            batch.drain(..).filter(|(_, proposer)| !proposer.is_closed()).unzip();
        let (Some(first), now_ms) = (commands.first_mut(), steady_ms()) else { continue };
        first.elapsed_ms = (now_ms - last_ms).min(LONGEST_LAP_MS) as u32;
        last_ms = now_ms;
        let Ok(results) = raft.client_write_many(commands, Default::default()).await else {
            return;
        };
        let mut answering = Box::pin(async move {
            let mut results = results.zip(stream::iter(proposers));
            while let Some((Ok(result), proposer)) = results.next().await {
                let _ = proposer.send(result);
            }
        });
        let enough_wait = async {
            while queue.len() < PIPELINED_COMMANDS {
                has_grown.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = &mut answering => continue,
            () = enough_wait => {}
            () = sleep(TIMEOUT) => {}
        }
        tokio::spawn(answering);
    }
}
