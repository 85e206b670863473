//! Threads that stay a while for more work. Starting one costs as much as storing a small block.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const STACK_BYTES: usize = 256 << 10;
const IDLE_LIMIT: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Threads {
    waiting: Mutex<Waiting>,
    has_job: Condvar,
}

/// There are never more jobs than idle threads.
#[derive(Default)]
struct Waiting {
    jobs: Vec<Job>,
    threads: usize,
}

impl Threads {
    /// Starts `job` at once.
    pub fn run(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut waiting = self.waiting.lock();
        if waiting.jobs.len() < waiting.threads {
            waiting.jobs.push(Box::new(job));
            self.has_job.notify_one();
            return Ok(());
        }
        drop(waiting);
        let (threads, builder) = (self.clone(), std::thread::Builder::new());
        let work = move || {
            job();
            std::iter::from_fn(|| threads.next_job()).for_each(|job| job());
        };
        builder.name("transfer".into()).stack_size(STACK_BYTES).spawn(work).map(drop)
    }

    fn next_job(&self) -> Option<Job> {
        let mut waiting = self.waiting.lock();
        waiting.threads += 1;
        self.has_job.wait_while_for(&mut waiting, |it| it.jobs.is_empty(), IDLE_LIMIT);
        waiting.threads -= 1;
        waiting.jobs.pop()
    }
}
