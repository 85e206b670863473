//! What the kernel says that some processes have used.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use procfs::process::{Process, Stat};

/// Servers count as quiet once they use less than this share of a core for a while, and write little.
/// Nine idle JVMs come near it.
const QUIET_SHARE: f64 = 0.25;
const QUIET_BYTES: u64 = 1 << 20;
const QUIET_FOR: Duration = Duration::from_millis(300);
/// A large table's compactions take minutes.
const QUIET_WITHIN: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Less that of a JVM's compilers, which a long-lived server no longer pays.
    pub cpu: Duration,
    pub compiling: Duration,
    pub resident_bytes: u64,
    /// To a disk, so none on tmpfs.
    pub written_bytes: u64,
}

impl Usage {
    pub fn of(pids: &[u32]) -> Result<Self> {
        let mut sum = Self::default();
        for &pid in pids {
            let process = Process::new(pid as i32)?;
            let stat = process.stat()?;
            ensure!(stat.state != 'Z', "the server {} has ended", stat.comm);
            let threads = process.tasks()?.filter_map(|thread| thread.ok()?.stat().ok());
            let compilers = threads.filter(|thread| thread.comm.contains("CompilerThre"));
            let compiling = compilers.map(|thread| cpu(&thread)).sum();
            sum.cpu += cpu(&stat).saturating_sub(compiling);
            sum.compiling += compiling;
            sum.resident_bytes += stat.rss * procfs::page_size();
            sum.written_bytes += process.io()?.write_bytes;
        }
        Ok(sum)
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            cpu: self.cpu.saturating_sub(before.cpu),
            compiling: self.compiling - before.compiling,
            written_bytes: self.written_bytes - before.written_bytes,
            ..self
        }
    }

    /// As it was when they fell quiet, so work that they had put off is counted.
    pub async fn once_quiet(pids: &[u32]) -> Result<Self> {
        let (started, mut before) = (Instant::now(), Self::of(pids)?);
        loop {
            tokio::time::sleep(QUIET_FOR).await;
            let now = Self::of(pids)?;
            let used = now.since(before);
            if used.cpu + used.compiling < QUIET_FOR.mul_f64(QUIET_SHARE)
                && used.written_bytes < QUIET_BYTES
            {
                return Ok(before);
            }
            ensure!(started.elapsed() < QUIET_WITHIN, "the servers do not fall quiet");
            before = now;
        }
    }
}

fn cpu(stat: &Stat) -> Duration {
    Duration::from_secs(stat.utime + stat.stime) / procfs::ticks_per_second() as u32
}
