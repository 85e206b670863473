//! Threads for connections. A connection's handler, or conversation, may block freely. It is a
//! future only so that it can be parked: it then gives its thread back, and waits on tokio.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

const STACK_BYTES: usize = 256 << 10;
/// How long an idle thread waits for work. Starting one costs as much as storing a small block.
const IDLE_LIMIT: Duration = Duration::from_secs(2);

pub struct Threads {
    /// The latest to fall idle is used first, so that a trickle of work does not keep them all.
    idle: Mutex<Vec<(ThreadId, mpsc::Sender<Job>)>>,
    runtime: Handle,
}

struct Job {
    conversation: Pin<Box<dyn Future<Output = ()> + Send>>,
    parking: Parking,
}

#[derive(Clone, Default)]
pub struct Parking {
    wants_thread: Arc<AtomicBool>,
}

impl Parking {
    /// Awaits `event` without a thread. A conversation must await nothing but this.
    pub async fn park<T>(&self, event: impl Future<Output = T>) -> T {
        suspend().await;
        let outcome = event.await;
        self.wants_thread.store(true, Relaxed);
        suspend().await;
        outcome
    }
}

/// Returns to whoever polls, which then moves the conversation off its thread or onto one.
async fn suspend() {
    let mut has_moved = false;
    let moved = |_: &mut Context| match std::mem::replace(&mut has_moved, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    };
    poll_fn(moved).await;
}

impl Threads {
    pub fn new(runtime: Handle) -> Arc<Self> {
        Arc::new(Self { idle: Mutex::default(), runtime })
    }

    /// Starts the conversation at once.
    pub fn start<F>(self: &Arc<Self>, converse: impl FnOnce(Parking) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let parking = Parking::default();
        self.run(Job { conversation: Box::pin(converse(parking.clone())), parking });
    }

    fn run(self: &Arc<Self>, job: Job) {
        let idle = self.idle.lock().pop();
        if let Some((_, thread)) = idle {
            return drop(thread.send(job));
        }
        let (threads, builder) = (self.clone(), thread::Builder::new());
        let builder = builder.name("transfer".into()).stack_size(STACK_BYTES);
        if let Err(cause) = builder.spawn(move || threads.work(job)) {
            tracing::warn!("cannot start a thread for a block transfer: {cause}");
        }
    }

    fn work(self: Arc<Self>, first: Job) {
        let (me, (sender, jobs)) = (thread::current().id(), mpsc::channel());
        let next = || {
            self.idle.lock().push((me, sender.clone()));
            jobs.recv_timeout(IDLE_LIMIT).ok().or_else(|| {
                let unclaimed = self.idle.lock().extract_if(.., |(id, _)| *id == me).next();
                if unclaimed.is_some() { None } else { jobs.recv().ok() }
            })
        };
        for mut job in std::iter::once(first).chain(std::iter::from_fn(next)) {
            if job.conversation.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
            {
                self.runtime.spawn(self.clone().keep_parked(job));
            }
        }
    }

    async fn keep_parked(self: Arc<Self>, mut job: Job) {
        let wakes = poll_fn(|context| match job.conversation.as_mut().poll(context) {
            Poll::Ready(()) => Poll::Ready(false),
            Poll::Pending if job.parking.wants_thread.swap(false, Relaxed) => Poll::Ready(true),
            Poll::Pending => Poll::Pending,
        });
        if wakes.await {
            self.run(job);
        }
    }
}
