//! One disk in use: whose it is, and whether it still works.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use basalt_proto::{Error, ErrorKind, Result, bail};
use parking_lot::Mutex;

use super::Mount;
use super::names::{Name, dir_of};
use super::packs::Packs;
use super::record::Record;
use crate::disk::{Disk, Space};

const LABEL: &str = "label";
const NEW_LABEL: &str = "label.new";
const PROBE: &str = "probe";
/// The label's version on a disk that may have packs. The first release refuses such a disk.
const WITH_PACKS: u32 = 2;

/// The ids of a disk and its node, written once when the node first uses the disk.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Label {
    #[prost(fixed64, tag = "1")]
    pub node: u64,
    #[prost(fixed64, tag = "2")]
    pub disk: u64,
}

impl Record for Label {
    const MAGIC: [u8; 8] = *b"BASALTdk";
    const NEWEST: u32 = WITH_PACKS;
}

impl Label {
    pub fn of(disk: &dyn Disk) -> Result<Option<Self>> {
        Self::read(disk, LABEL)
    }

    pub fn attach(disk: &dyn Disk, node: u64) -> Result<Self> {
        let label = Self { node, disk: rand::random() };
        label.write(disk, NEW_LABEL)?.sync()?;
        put_label_in_place(disk).map(|()| label)
    }

    /// Durably raises the label's version, so that no program overlooks the disk's packs.
    pub fn admit_packs(self, disk: &dyn Disk) -> Result<()> {
        if Self::read_with_version(disk, LABEL)? == Some((self, WITH_PACKS)) {
            return Ok(disk.sync_dir("")?);
        }
        self.write_as(WITH_PACKS, disk, NEW_LABEL)?.sync()?;
        put_label_in_place(disk)
    }
}

fn put_label_in_place(disk: &dyn Disk) -> Result<()> {
    disk.rename(NEW_LABEL, LABEL)?;
    Ok(disk.sync_dir("")?)
}

pub struct Volume {
    pub(super) path: String,
    pub(super) disk: Arc<dyn Disk>,
    pub(super) label: Label,
    /// The directories that are known to be on the disk.
    pub(super) dirs: Mutex<HashSet<String>>,
    pub(super) packs: Packs,
    /// Whether the disk has failed. It is set under the index's lock, and never cleared.
    failed: AtomicBool,
    /// An operation has failed since the last probe.
    doubted: AtomicBool,
    probing: Mutex<()>,
}

impl Volume {
    pub(super) fn new(Mount { path, disk }: Mount, label: Label) -> Self {
        let (dirs, packs, failed, doubted, probing) = Default::default();
        Self { path, disk, label, dirs, packs, failed, doubted, probing }
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::SeqCst)
    }

    pub(super) fn check_working(&self) -> Result<()> {
        if self.has_failed() {
            bail!(Io, "disk {} has failed", self.path);
        }
        Ok(())
    }

    /// Marks the disk as failed, and returns false if it already was.
    pub(super) fn mark_failed(&self) -> bool {
        !self.failed.swap(true, Ordering::SeqCst)
    }

    /// Schedules a probe of the disk, if `cause` may be its fault.
    pub(super) fn doubt(&self, cause: &Error) {
        if is_fault(cause) {
            self.doubted.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn take_doubt(&self) -> bool {
        self.doubted.swap(false, Ordering::Relaxed)
    }

    /// Fails if the path no longer leads to this disk.
    pub(super) fn check_label(&self) -> Result<()> {
        if Label::of(&*self.disk)? != Some(self.label) {
            bail!(Io, "its label is gone, as if it had been unmounted");
        }
        Ok(())
    }

    /// Tells a bad disk from a bad file: a new file must reach the disk and come back.
    pub(super) fn probe(&self) -> Result<()> {
        let _alone = self.probing.lock();
        self.check_label()?;
        self.remove_path(PROBE)?;
        let (written, mut read) = (rand::random::<[u8; 32]>(), [0; 32]);
        let mut file = self.disk.create(PROBE)?;
        file.write_at(&written, 0)?;
        file.sync()?;
        file.bypass_cache();
        file.read_at(&mut read, 0)?;
        if read != written {
            bail!(Io, "it does not return what is written to it");
        }
        self.remove_path(PROBE)
    }

    pub(super) fn space(&self) -> Result<Space> {
        self.disk.space().map_err(Error::from).inspect_err(|cause| self.doubt(cause))
    }

    pub(super) fn make_dir(&self, id: i64) -> Result<()> {
        let dir = dir_of(id);
        if !self.dirs.lock().contains(&dir) {
            // Without this check, the directory could be created in an empty mount point.
            self.check_label()?;
            self.disk.make_dir(&dir)?;
            self.disk.sync_dir("")?;
            self.dirs.lock().insert(dir);
        }
        Ok(())
    }

    pub(super) fn remove(&self, name: Name) -> Result<()> {
        self.remove_path(&name.path()).inspect_err(|cause| self.doubt(cause))
    }

    pub(super) fn remove_path(&self, path: &str) -> Result<()> {
        match self.disk.remove(path) {
            Err(failure) if failure.kind() != io::ErrorKind::NotFound => Err(failure.into()),
            _ => Ok(()),
        }
    }
}

/// Whether a disk or a file may be to blame. A lack of space or descriptors is not their fault.
pub fn is_fault(cause: &Error) -> bool {
    matches!(cause.kind(), ErrorKind::Io | ErrorKind::Corrupt)
}
