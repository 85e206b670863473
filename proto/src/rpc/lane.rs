//! Runs the small calls of one connection in one task. Those that are ready together are then
//! answered together, with one write, and no other thread is woken for them.

use futures::StreamExt;
use futures::future::{BoxFuture, pending};
use futures::stream::FuturesUnordered;
use tokio::sync::mpsc;

/// A larger request is worth a task, which may have a core of its own.
const SMALL_BYTES: usize = 16 << 10;

type Work = BoxFuture<'static, ()>;

/// Its owner bounds the calls. They run to their end even if it is dropped.
pub struct Lane(mpsc::UnboundedSender<Work>);

impl Lane {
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
    // A set that has polled all its members wakes itself, and so another thread. This one is
    // never polled again.
    let mut running = FuturesUnordered::from_iter([Box::pin(pending()) as Work]);
    loop {
        tokio::select! {
            biased;
            call = queue.recv() => match call {
                Some(call) => running.push(call),
                None => break,
            },
            _ = running.next() => {}
        }
    }
    while running.len() > 1 {
        running.next().await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_call_that_waits_holds_up_no_other_and_outlives_its_lane() {
        let (lane, (release, released), (finish, finished)) =
            (Lane::open(), oneshot::channel(), oneshot::channel());
        lane.start(0, async { finish.send(released.await).unwrap() });
        lane.start(0, async { release.send(7).unwrap() });
        drop(lane);
        assert_eq!(finished.await, Ok(Ok(7)));
    }
}
