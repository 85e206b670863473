//! Small files that are made in one step, and mostly deleted again, so that packs are compacted.
//! Each must be whole or absent, and stay as its last acknowledged change left it.

use anyhow::{Result, ensure};
use basalt_client::{ErrorKind, FileSystem};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;

use super::HOME;

const AT_ONCE: usize = 6;
const KEPT: usize = 60;

#[derive(Default)]
pub struct SmallFiles {
    files: Mutex<Vec<Fate>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// A change is under way, or its outcome is not known.
    Unknown,
    Present,
    Absent,
}

impl SmallFiles {
    /// Writes a few files at once, and checks and deletes some older ones.
    pub async fn take_turn(&self, files: &FileSystem, random: &mut StdRng) -> bool {
        let written = futures::future::join_all((0..AT_ONCE).map(|_| self.write(files))).await;
        while let Some(number) = self.choose_victim(random) {
            let is_there = check(files, number, Fate::Present).await.is_ok();
            if !is_there || files.remove(&path(number)).await.is_err() {
                return false;
            }
            self.files.lock()[number] = Fate::Absent;
        }
        written.into_iter().all(|is_written| is_written)
    }

    pub async fn read_back(&self, files: &FileSystem) -> Result<()> {
        let fates = self.files.lock().clone();
        ensure!(fates.contains(&Fate::Present), "no small file was written");
        for (number, fate) in fates.into_iter().enumerate() {
            check(files, number, fate).await?;
        }
        Ok(())
    }

    async fn write(&self, files: &FileSystem) -> bool {
        let number = {
            let mut fates = self.files.lock();
            fates.push(Fate::Unknown);
            fates.len() - 1
        };
        let is_written = files.write(&path(number), contents(number)).await.is_ok();
        if is_written {
            self.files.lock()[number] = Fate::Present;
        }
        is_written
    }

    fn choose_victim(&self, random: &mut StdRng) -> Option<usize> {
        let mut fates = self.files.lock();
        let present: Vec<_> = (0..fates.len()).filter(|it| fates[*it] == Fate::Present).collect();
        let victim =
            (present.len() > KEPT).then(|| present[random.random_range(0..present.len())])?;
        fates[victim] = Fate::Unknown;
        Some(victim)
    }
}

/// Fails if the file cannot be read just now, and panics if it is wrong.
async fn check(files: &FileSystem, number: usize, fate: Fate) -> Result<()> {
    let path = &path(number);
    match files.read(path).await {
        Ok(read) => assert!(read == contents(number) && fate != Fate::Absent, "{path} is {fate:?}"),
        Err(gone) if gone.kind() == ErrorKind::NotFound => {
            ensure!(files.stat(path).await.is_err_and(|it| it.kind() == gone.kind()), "{gone}");
            assert_ne!(fate, Fate::Present, "{path} is lost: {gone}");
        }
        Err(cause) => return Err(cause.into()),
    }
    Ok(())
}

fn path(number: usize) -> String {
    format!("{HOME}/small/{number}")
}

/// One in four is large enough that a few dozen deletions have a pack compacted.
fn contents(number: usize) -> Vec<u8> {
    let length = if number.is_multiple_of(4) { 60_000 } else { 1 + number * 37 % 5000 };
    format!("file {number} ").bytes().cycle().take(length).collect()
}
