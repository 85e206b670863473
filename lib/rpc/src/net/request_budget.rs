//! A memory budget for requests that are still arriving. When full it refuses rather than waits,
//! since requests that each waited for more room could deadlock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use basalt_proto::{Result, bail};
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};

/// This much of each request is not counted, so that small ones always get through.
const ALLOWANCE: usize = 16 << 10;
const LONGEST_READ: usize = 256 << 10;

/// The memory for arriving requests, which a listener's connections share.
#[derive(Clone)]
pub struct MemoryBudget {
    held: Arc<AtomicUsize>,
    limit: usize,
}

/// What one request holds of a [`MemoryBudget`], until this is dropped.
pub struct RequestMemory {
    request_budget: MemoryBudget,
    bytes: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Self {
        Self { held: Arc::default(), limit }
    }

    pub fn begin(&self) -> RequestMemory {
        RequestMemory { request_budget: self.clone(), bytes: 0 }
    }
}

impl RequestMemory {
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        let (MemoryBudget { held, limit }, before) = (&self.request_budget, self.counted());
        let more = self.bytes.saturating_add(bytes).saturating_sub(ALLOWANCE) - before;
        let with_more = |held: usize| held.checked_add(more).filter(|sum| sum <= limit);
        if more > 0 && held.try_update(Relaxed, Relaxed, with_more).is_err() {
            bail!(Busy, "the server is taking in its limit of {} MiB of requests", limit >> 20);
        }
        self.bytes += bytes;
        Ok(())
    }

    /// Gives back all that it holds.
    pub fn clear(&mut self) {
        if self.counted() > 0 {
            self.request_budget.held.fetch_sub(self.counted(), Relaxed);
        }
        self.bytes = 0;
    }

    pub async fn read(
        &mut self,
        input: &mut (impl AsyncRead + Unpin),
        length: usize,
    ) -> io::Result<Bytes> {
        read_in_steps(input, length, |step| self.add(step)).await
    }

    fn counted(&self) -> usize {
        self.bytes.saturating_sub(ALLOWANCE)
    }
}

impl Drop for RequestMemory {
    fn drop(&mut self) {
        self.clear();
    }
}

/// The buffer grows with what arrives, not with what is announced, and each step must be admitted.
pub async fn read_in_steps(
    input: &mut (impl AsyncRead + Unpin),
    length: usize,
    mut admit: impl FnMut(usize) -> Result<()>,
) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    while bytes.len() < length {
        let step = (length - bytes.len()).min(bytes.len().clamp(ALLOWANCE, LONGEST_READ));
        admit(step)?;
        bytes.reserve(step);
        if input.take(step as u64).read_to_end(&mut bytes).await? < step {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(bytes.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use basalt_proto::{Error, ErrorKind};

    #[tokio::test]
    async fn a_full_intake_takes_only_small_requests_until_room_comes_back() {
        let (request_budget, input) = (MemoryBudget::new(1 << 20), vec![7; 1 << 20]);
        let read = async |length| request_budget.begin().read(&mut &input[..], length).await;
        let mut hog = request_budget.begin();
        hog.add(ALLOWANCE + (1 << 20)).unwrap();
        assert_eq!(read(ALLOWANCE).await.unwrap(), input[..ALLOWANCE]);
        assert_eq!(Error::from(read(ALLOWANCE + 1).await.unwrap_err()).kind(), ErrorKind::Busy);
        drop(hog);
        assert_eq!(read(input.len()).await.unwrap(), input);
        assert_eq!(read(input.len() + 1).await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        assert_eq!(request_budget.held.load(Relaxed), 0);
    }
}
