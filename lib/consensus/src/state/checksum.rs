//! Reading a whole state, which finds any damage to its files and gives a checksum to compare.

use std::sync::Arc;
use std::time::{Duration, Instant};

use basalt_proto::node::StateChecksum;
use basalt_proto::{Result, bail};
use rocksdb::DB;
use xxhash_rust::xxh3::Xxh3;

use super::view::MACHINE_PREFIX;
use super::{Checkpoint, Image, State, options};
use crate::database::failed;

/// A cache of its own makes the scan read the disk, and leaves the state's cache as it is.
const CACHE_BYTES: usize = 1 << 20;
const KEYS_PER_STEP: usize = 4096;
/// A check sleeps this many times as long as it works.
const REST: u32 = 3;

#[derive(Clone, Copy, Default)]
pub struct Checks {
    /// The entry whose checksum is being taken. A later check, or a stop, cancels it.
    pub running: Option<u64>,
    pub latest: Option<StateChecksum>,
    /// When the latest check began, and how long it took.
    pub began: Option<Instant>,
    pub took: Duration,
}

impl State {
    /// Takes a checksum of the state as `apply` leaves it, which is as of the entry at `index`.
    pub(super) fn check_after(
        self: &Arc<Self>,
        index: u64,
        apply: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.checks.send_modify(|checks| checks.running = Some(index));
        apply()?;
        let (state, checkpoint) = (self.clone(), Image::Live(self.clone()).into_checkpoint());
        tokio::task::spawn_blocking(move || {
            let (began, mut rested) = (Instant::now(), Instant::now());
            let is_wanted = || state.checks.borrow().running == Some(index);
            let pace = || {
                std::thread::sleep((rested.elapsed() * REST).min(Duration::from_secs(1)));
                rested = Instant::now();
                is_wanted()
            };
            let value = checkpoint.and_then(|checkpoint| checkpoint.checksum(pace));
            if !is_wanted() {
                return;
            }
            if let Err(cause) = &value {
                tracing::warn!("cannot check the state in {}: {cause}", state.dir.display());
                state.suspect(cause);
            }
            state.checks.send_modify(|checks| {
                checks.running.take_if(|running| *running == index);
                if let Ok(value) = value {
                    checks.latest = Some(StateChecksum { index, value });
                    (checks.began, checks.took) = (Some(began), began.elapsed());
                }
            });
        });
        Ok(())
    }
}

impl Checkpoint {
    /// Reads every key, for as long as `go_on` returns true. Only the state machine's keys count,
    /// since two releases may word a refusal in the retry cache differently.
    pub fn checksum(&self, mut go_on: impl FnMut() -> bool) -> Result<u64> {
        let db =
            DB::open_for_read_only(&options(CACHE_BYTES), self.path(), false).map_err(failed)?;
        let (mut cursor, mut hasher, mut keys) = (db.raw_iterator(), Xxh3::new(), 0);
        cursor.seek_to_first();
        while let Some((key, value)) = cursor.item() {
            if key.starts_with(&[MACHINE_PREFIX]) {
                for part in [key, value] {
                    hasher.update(&(part.len() as u64).to_be_bytes());
                    hasher.update(part);
                }
            }
            keys += 1;
            if keys % KEYS_PER_STEP == 0 && !go_on() {
                bail!(Unavailable, "the check was called off");
            }
            cursor.next();
        }
        cursor.status().map_err(failed)?;
        Ok(hasher.digest())
    }
}
