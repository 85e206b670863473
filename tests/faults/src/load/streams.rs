//! Files that grow by syncs and appends. Each must hold what was synced, and only what was written.

use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;

use super::HOME;
use crate::clients::{Call, Client, Outcome};

#[derive(Default)]
pub struct Streams {
    files: Mutex<Vec<Lengths>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Lengths {
    /// None until the file is known to exist.
    least: Option<u64>,
    most: u64,
}

pub fn path(file: usize) -> String {
    format!("{HOME}/streams/{file}")
}

impl Streams {
    /// Writes a file to its end, or until it fails or is taken away.
    pub async fn write(&self, client: &mut Client, random: &mut StdRng) -> bool {
        let Some(file) = self.create(client).await else { return false };
        let written = async {
            for _ in 0..random.random_range(1..20) {
                tokio::time::sleep(Duration::from_millis(random.random_range(0..200))).await;
                if random.random_ratio(1, 5) {
                    self.extend(file, client, Call::Close, random).await?;
                    client.call(&Call::Append(path(file))).await.is_done().then_some(())?;
                }
                self.extend(file, client, Call::Sync, random).await?;
            }
            Some(())
        };
        if written.await.is_none() {
            return self.settle(file, client).await.is_done();
        }
        if random.random_ratio(2, 3) {
            return self.extend(file, client, Call::Close, random).await.is_some();
        }
        self.settle(file, client).await.is_done() && {
            client.call(&Call::Write(0, 1000)).await;
            let sync = client.call(&Call::Sync).await;
            assert!(!sync.is_done(), "{} took a sync after it was recovered", path(file));
            true
        }
    }

    pub async fn create(&self, client: &mut Client) -> Option<usize> {
        let file = {
            let mut files = self.files.lock();
            files.push(Lengths::default());
            files.len() - 1
        };
        let outcome = client.call(&Call::Create(path(file))).await;
        assert!(outcome != Outcome::Clash, "{} was there before it was created", path(file));
        outcome.is_done().then(|| self.files.lock()[file].least = Some(0))?;
        Some(file)
    }

    /// Writes some more, and then makes the call that promises it.
    pub async fn extend(
        &self,
        file: usize,
        client: &mut Client,
        promise: Call,
        random: &mut StdRng,
    ) -> Option<()> {
        let (from, length) = (self.files.lock()[file].most, 1 << random.random_range(0..16));
        let length = length + random.random_range(0..length);
        self.files.lock()[file].most += length;
        for call in [Call::Write(from, length), promise] {
            client.call(&call).await.is_done().then_some(())?;
        }
        self.files.lock()[file].least = Some(from + length);
        Some(())
    }

    /// Takes a file from its writer. The length that it then has is its length for good.
    pub async fn settle(&self, file: usize, client: &mut Client) -> Outcome {
        let recovery = client.call(&Call::Recover(path(file))).await;
        if !recovery.is_done() {
            return recovery;
        }
        let outcome = self.read(file, client).await;
        if let Some(length) = outcome.length() {
            self.files.lock()[file] = Lengths { least: Some(length), most: length };
        }
        outcome
    }

    pub async fn read_any(&self, client: &mut Client, random: &mut StdRng) -> bool {
        let back = if random.random() { 5 } else { usize::MAX };
        let count = self.files.lock().len();
        let file = random.random_range(count.saturating_sub(back)..count.max(1));
        count > 0 && self.read(file, client).await.is_done()
    }

    async fn read(&self, file: usize, client: &mut Client) -> Outcome {
        let (before, path) = (self.files.lock()[file], path(file));
        let outcome = client.call(&Call::Read(path.clone())).await;
        // Recovery may since have dropped bytes that were never synced.
        let (least, most) = (before.least, before.most.max(self.files.lock()[file].most));
        assert!(outcome != Outcome::Clash || least.is_none(), "{path} is lost");
        if let Some(length) = outcome.length() {
            let allowed = least.unwrap_or(0)..=most;
            assert!(allowed.contains(&length), "{path} has {length} bytes, and not {allowed:?}");
            assert!(outcome == Outcome::read_of(length), "{path} has the wrong bytes");
        }
        outcome
    }

    pub async fn read_back(&self, client: &mut Client) -> Result<()> {
        let files = self.files.lock().clone();
        for (file, _) in files.iter().enumerate().filter(|(_, lengths)| lengths.least.is_some()) {
            let outcome = self.settle(file, client).await;
            ensure!(outcome.is_done(), "cannot read {}: {outcome:?}", path(file));
        }
        Ok(())
    }
}
