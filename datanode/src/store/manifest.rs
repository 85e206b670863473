//! The volume manifest: a record of a node's disks, from which it knows what it may lose with one.
//!
//! Block ids only grow. So a bound on the ids that the disks hold, kept in the node's own directory,
//! tells the blocks that may have been on a lost disk from those that came later.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use basalt_proto::{ErrorKind, Result};
use parking_lot::Mutex;

use super::Volume;
use super::record::Record;
use crate::disk::Disk;

/// The volume manifest is called the roster on the disk and in messages.
const PREFIX: &str = "roster.";
/// How far `highest_id` is raised at a time, so that a new replica seldom waits for a save.
const STRIDES: RangeInclusive<i64> = 256..=16_384;
const OFTEN: Duration = Duration::from_secs(1);

/// The last raise of `highest_id`, and when it was. It doubles while blocks come fast.
#[derive(Default)]
pub struct Stride(Mutex<Option<(i64, Instant)>>);

impl Stride {
    fn next(&self) -> i64 {
        let mut last = self.0.lock();
        let doubled = last.filter(|(_, at)| at.elapsed() < OFTEN).map_or(0, |(ids, _)| 2 * ids);
        last.insert((doubled.clamp(*STRIDES.start(), *STRIDES.end()), Instant::now())).0
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct VolumeManifest {
    /// The number in the file's name. Each change is saved as a new file.
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(message, repeated, tag = "2")]
    pub disks: Vec<Enrolled>,
    /// No working disk has a replica with a higher id.
    #[prost(int64, optional, tag = "3")]
    pub highest_id: Option<i64>,
    /// No lost disk had a replica with a higher id.
    #[prost(int64, optional, tag = "4")]
    pub highest_lost_id: Option<i64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Enrolled {
    #[prost(fixed64, tag = "1")]
    pub disk: u64,
    #[prost(string, tag = "2")]
    pub path: String,
    /// The disk is lost, and `highest_lost_id` covers its replicas.
    #[prost(bool, tag = "3")]
    pub lost: bool,
}

impl Record for VolumeManifest {
    const MAGIC: [u8; 8] = *b"BASALTro";
}

impl VolumeManifest {
    /// Loads the latest manifest that is intact.
    pub fn load(home: &dyn Disk) -> Result<Option<Self>> {
        for number in numbers(home)?.into_iter().rev() {
            match Self::read(home, &path(number)) {
                Err(torn) if torn.kind() == ErrorKind::Corrupt => {}
                whole => return whole,
            }
        }
        Ok(None)
    }

    pub fn save(&mut self, home: &dyn Disk) -> Result<()> {
        let former = numbers(home)?;
        self.number = former.last().map_or(1, |last| last.saturating_add(1));
        let written = self.write(home, &path(self.number)).and_then(|file| Ok(file.sync()?));
        written.inspect_err(|_| drop(home.remove(&path(self.number))))?;
        home.sync_dir("")?;
        former.into_iter().try_for_each(|number| home.remove(&path(number)))?;
        // An old file must not come back, or it would be used if the new one became corrupt.
        Ok(home.sync_dir("")?)
    }

    /// Durably raises `highest_id` to cover block `id`, if it does not already.
    pub fn reach(&mut self, home: &Volume, id: i64, stride: &Stride) -> Result<()> {
        if self.highest_id < Some(id) {
            let mut raised =
                Self { highest_id: Some(id.saturating_add(stride.next())), ..self.clone() };
            home.check_label()?;
            raised.save(&*home.disk).inspect_err(|cause| home.doubt(cause))?;
            *self = raised;
        }
        Ok(())
    }
}

fn path(number: u64) -> String {
    format!("{PREFIX}{number}")
}

fn numbers(home: &dyn Disk) -> Result<Vec<u64>> {
    let number = |name: &String| {
        name.strip_prefix(PREFIX)?.parse().ok().filter(|number| path(*number) == *name)
    };
    let mut numbers: Vec<_> = home.list("")?.iter().filter_map(number).collect();
    numbers.sort_unstable();
    Ok(numbers)
}
