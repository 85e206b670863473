//! Runs the small calls of one connection in one task. Those that are ready together are then
//! answered together, with one write, and no other thread is woken for them.

use std::future::{pending, poll_fn};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::{BoxFuture, Either};
use futures::stream::FuturesUnordered;
use tokio::sync::mpsc;

/// A larger request, or a call that runs for longer in one poll, gets a task of its own.
const SMALL_BYTES: usize = 16 << 10;
const SHORT_TURN: Duration = Duration::from_micros(200);

type Work = BoxFuture<'static, ()>;

/// Runs one connection's calls, whose number its owner must bound. They finish even if it is
/// dropped.
pub struct InlineExecutor(mpsc::UnboundedSender<Work>);

impl InlineExecutor {
    pub fn open() -> Self {
        let (calls, queue) = mpsc::unbounded_channel();
        tokio::spawn(run(queue));
        Self(calls)
    }

    pub fn start(&self, request_bytes: usize, call: impl Future<Output = ()> + Send + 'static) {
        match request_bytes {
            ..=SMALL_BYTES => drop(self.0.send(Box::pin(call))),
            _ => drop(tokio::spawn(call)),
        }
    }
}

async fn run(mut queue: mpsc::UnboundedReceiver<Work>) {
    // A `FuturesUnordered` that has polled all its futures wakes itself, and so another thread. The
    // pending future prevents that, as it is never polled again. It also keeps the set from being
    // empty, which would make the loop spin.
    let mut running = FuturesUnordered::from_iter([Either::Left(pending())]);
    loop {
        tokio::select! {
            biased;
            call = queue.recv() => match call {
                Some(call) => running.push(Either::Right(while_short(call))),
                None => break,
            },
            _ = running.next() => {}
        }
    }
    while running.len() > 1 {
        running.next().await;
    }
}

async fn while_short(mut call: Work) {
    let is_long = poll_fn(|cx| {
        let started = Instant::now();
        match call.as_mut().poll(cx) {
            Poll::Pending if started.elapsed() < SHORT_TURN => Poll::Pending,
            progress => Poll::Ready(progress.is_pending()),
        }
    });
    if is_long.await {
        tokio::spawn(call);
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_call_that_waits_holds_up_no_other_and_outlives_its_lane() {
        let (executor, (release, released), (finish, finished)) =
            (InlineExecutor::open(), oneshot::channel(), oneshot::channel());
        executor.start(0, async { finish.send(released.await).unwrap() });
        executor.start(0, async { release.send(7).unwrap() });
        drop(executor);
        assert_eq!(finished.await, Ok(Ok(7)));
    }
}
