//! Snapshots and copies, which must keep their bytes while the files that they share them with change.

use anyhow::ensure;
use basalt_client::{CreateOptions, ErrorKind, FileSystem, Result};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;

use super::HOME;

const BLOCK_BYTES: usize = 4096;
/// The oldest snapshot is dropped once there are more.
const KEPT: usize = 4;

/// The snapshots that were acknowledged and that no drop was tried on, with their one file's bytes.
#[derive(Default)]
pub struct Snapshots(Mutex<Vec<(String, Vec<u8>)>>);

fn root() -> String {
    format!("{HOME}/versions")
}

impl Snapshots {
    /// A call that fails ends the turn, and leaves what it made for the audit to clear away.
    pub async fn take_turn(&self, files: &FileSystem, random: &mut StdRng) -> bool {
        let outcome = self.turn(files, random).await;
        let is_bug = |kind| matches!(kind, ErrorKind::Internal | ErrorKind::Corrupt);
        assert!(!outcome.as_ref().is_err_and(|it| is_bug(it.kind())), "{outcome:?}");
        outcome.is_ok()
    }

    async fn turn(&self, files: &FileSystem, random: &mut StdRng) -> Result<()> {
        let name = format!("{:016x}", random.random::<u64>());
        let (path, copy) = (format!("{}/{name}", root()), format!("{HOME}/copy-{name}"));
        let bytes = name.repeat(random.random_range(1..600)).into_bytes();
        let layout = CreateOptions::new().block_size(BLOCK_BYTES as u64);
        let mut writer = files.create_with(&path, layout).await?;
        writer.write_bytes(bytes.clone().into()).await?;
        writer.sync().await?;
        files.create_snapshot(&root(), &name).await?;
        let frozen = format!("{}/.snapshot/{name}/{name}", root());
        // A snapshot that reached no data node of the open block has only the logged length.
        let length = files.stat(&frozen).await?.len() as usize;
        assert!(
            length >= (bytes.len() - 1) / BLOCK_BYTES * BLOCK_BYTES,
            "{frozen} has {length} bytes"
        );
        self.0.lock().push((name, bytes[..length].to_vec()));

        writer.write_bytes("later".into()).await?;
        if random.random() {
            writer.close().await?;
            files.copy(&path, &copy, CreateOptions::new()).await?;
            files.truncate(&path, random.random_range(0..bytes.len() as u64)).await?;
            files.remove(&path).await?;
            assert_eq!(files.read(&copy).await?, [&bytes[..], b"later"].concat(), "{copy}");
            files.remove(&copy).await?;
        } else {
            files.remove(&path).await?;
        }

        let oldest = {
            let mut all = self.0.lock();
            (all.len() > KEPT).then(|| all.remove(0))
        };
        if let Some((name, bytes)) = oldest {
            assert_eq!(read(files, &name).await?, bytes, "snapshot {name} has changed");
            files.drop_snapshot(&root(), &name).await?;
        }
        Ok(())
    }

    pub async fn read_back(&self, files: &FileSystem) -> anyhow::Result<()> {
        let all = self.0.lock().clone();
        for (name, bytes) in all {
            ensure!(read(files, &name).await? == bytes, "snapshot {name} has changed");
        }
        Ok(())
    }
}

async fn read(files: &FileSystem, name: &str) -> Result<Vec<u8>> {
    let read = files.read(&format!("{}/.snapshot/{name}/{name}", root())).await;
    assert!(!read.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound), "{name} is lost");
    read.map(Vec::from)
}
