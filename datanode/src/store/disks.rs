//! Opening the disks at startup, and dropping one that fails.

use std::path::PathBuf;
use std::sync::Arc;

use basalt_proto::{Error, ErrorKind, Result, bail, error};
use parking_lot::Mutex;

use super::index::Index;
use super::manifest::{Enrolled, VolumeManifest};
use super::volume::{Label, Volume, is_fault};
use super::{Reserves, Store, load, names};
use crate::disk::Disk;

/// Where a disk is expected.
#[derive(Clone)]
pub struct Mount {
    pub path: String,
    pub disk: Arc<dyn Disk>,
}

impl Store {
    /// Finds the replicas on those of `disks` that work. `home` may be one of them.
    pub fn open(node: u64, home: Mount, disks: &[Mount], reserves: Reserves) -> Result<Self> {
        let opening = |mount: &Mount| format!("cannot open {}", mount.path);
        let at_home = |cause: Error| cause.context(opening(&home));
        let (own, former) = open_home(node, &home).map_err(at_home)?;
        let (mut volumes, mut index, mut has_lost) = (Vec::new(), Index::default(), false);
        for mount in disks {
            let taken = take(mount, &own, &former, &volumes).and_then(|volume| {
                has_lost |= load::replicas(&volume, &mut index)?;
                Ok(volume)
            });
            match taken {
                Ok(volume) => volumes.push(volume),
                Err(cause) if is_fault(&cause) => announce_failure(&mount.path, &cause),
                Err(cause) => return Err(cause.context(opening(mount))),
            }
        }
        let is_listed = disks.iter().any(|mount| mount.path == home.path)
            || volumes.iter().any(|volume| Arc::ptr_eq(volume, &own));
        load::fences(&own, is_listed, &mut index).map_err(at_home)?;

        let mut manifest = updated_manifest(&former, disks, &volumes);
        manifest.highest_id = manifest.highest_id.max(index.highest_id());
        if has_lost {
            // A damaged slot does not say which block it described.
            manifest.highest_lost_id = manifest.highest_lost_id.max(manifest.highest_id);
        }
        if manifest != former {
            manifest.save(&*own.disk).map_err(at_home)?;
        }
        index.highest_lost_id = manifest.highest_lost_id;
        let store = Self {
            home: own,
            volumes,
            listed: disks.len(),
            reserves,
            starting: Default::default(),
            may_pack: Default::default(),
            manifest: Mutex::new(manifest),
            stride: Default::default(),
            index: Mutex::new(index),
            turns: std::array::from_fn(|_| Mutex::new(())),
            cuts: std::array::from_fn(|_| Default::default()),
            ticket: Mutex::default(),
            suspects: Default::default(),
        };
        store.announce_if_diskless();
        Ok(store)
    }

    /// Closes the packs, and records the exact highest block id in the manifest. Call it once no
    /// more replicas can come.
    pub fn close(&self) -> Result<()> {
        self.working().for_each(|volume| volume.packs.retire_current());
        let closed = self.working().map(|volume| volume.close_packs()).fold(Ok(()), Result::and);
        let (mut manifest, highest_id) = (self.manifest.lock(), self.index.lock().highest_id());
        if manifest.highest_id == highest_id {
            return closed;
        }
        manifest.highest_id = highest_id;
        self.save(&mut manifest).and(closed)
    }

    pub fn working(&self) -> impl Iterator<Item = &Arc<Volume>> {
        self.volumes.iter().filter(|volume| !volume.has_failed())
    }

    /// The paths that lead to working disks at this moment, apart from the node's own directory.
    pub fn working_paths(&self) -> Vec<PathBuf> {
        let others = self.working().filter(|volume| !Arc::ptr_eq(volume, &self.home));
        others
            .filter(|volume| volume.check_label().is_ok())
            .map(|volume| PathBuf::from(&volume.path))
            .collect()
    }

    /// Drops the disk if it is gone. With `thoroughly`, or after a failed operation, it also drops
    /// a disk that cannot be written and read.
    pub fn examine(&self, volume: &Arc<Volume>, thoroughly: bool) {
        let is_thorough = volume.take_doubt() || thoroughly;
        match if is_thorough { volume.probe() } else { volume.check_label() } {
            Err(cause) if is_fault(&cause) => self.drop_volume(volume, &cause),
            _ => {}
        }
    }

    /// Fails if a replica of the block may have been on a disk that this node has lost.
    pub(super) fn vouch_for_absence(&self, id: i64) -> Result<()> {
        if Some(id) <= self.index.lock().highest_lost_id {
            bail!(Corrupt, "block {id} may have had a replica on a disk that this node has lost");
        }
        Ok(())
    }

    fn drop_volume(&self, volume: &Arc<Volume>, cause: &Error) {
        let mut index = self.index.lock();
        if !volume.mark_failed() {
            return;
        }
        let lost = index.from(i64::MIN).filter(|(_, entry)| Arc::ptr_eq(&entry.volume, volume));
        let lost: Vec<_> = lost.map(|(id, entry)| (id, entry.open().cloned())).collect();
        // One lock covers all this, so no fence finds a replica gone but its writer still active.
        for (id, open) in lost {
            open.inspect(|open| open.evict(error!(Io, "disk {} has failed", volume.path)));
            index.set(id, None);
            index.announce(id, true);
            index.highest_lost_id = index.highest_lost_id.max(Some(id));
        }
        drop(index);
        announce_failure(&volume.path, cause);
        self.announce_if_diskless();
        // Without this, the next start assumes that the disk may have held any block so far.
        if let Err(failure) = self.save(&mut self.manifest.lock()) {
            tracing::warn!("cannot record the failure of disk {}: {failure}", volume.path);
        }
    }

    /// Saves `manifest`, with the losses up to now.
    fn save(&self, manifest: &mut VolumeManifest) -> Result<()> {
        let index = self.index.lock();
        manifest.highest_lost_id = index.highest_lost_id;
        for registered in &mut manifest.disks {
            registered.lost = self.working().all(|volume| volume.label.disk != registered.disk);
        }
        drop(index);
        self.home.check_label()?;
        manifest.save(&*self.home.disk)
    }

    fn announce_if_diskless(&self) {
        if self.working().next().is_none() {
            tracing::error!("the data node has no working disk, and serves nothing");
        }
    }
}

fn announce_failure(path: &str, cause: &Error) {
    tracing::error!("disk {path} has failed, and is not used: {cause}");
}

fn open_home(node: u64, home: &Mount) -> Result<(Arc<Volume>, VolumeManifest)> {
    let disk = &*home.disk;
    disk.make_dir("")?;
    let (label, manifest) = match (Label::of(disk)?, VolumeManifest::load(disk)?) {
        (Some(label), Some(manifest)) => (label, manifest),
        (Some(_), None) => bail!(Corrupt, "its manifest of disks is missing or damaged"),
        (None, manifest) => {
            let mut manifest = manifest.unwrap_or_default();
            manifest.save(disk)?;
            (Label::attach(disk, node)?, manifest)
        }
    };
    check_owner(label, node)?;
    Ok((Arc::new(Volume::new(home.clone(), label)), manifest))
}

/// Opens one disk. A [fault](is_fault) leaves it out, and the operator must fix any other failure.
fn take(
    mount: &Mount,
    home: &Arc<Volume>,
    manifest: &VolumeManifest,
    taken: &[Arc<Volume>],
) -> Result<Arc<Volume>> {
    let (disk, node) = (&*mount.disk, home.label.node);
    let label = match Label::of(disk)? {
        Some(label) => label,
        None if manifest.disks.iter().any(|known| known.path == mount.path) => {
            bail!(Io, "it has no label: it is not mounted, or it has been emptied");
        }
        None => {
            disk.make_dir("")?;
            if disk.list("")?.iter().any(|name| names::is_dir(name) || name == names::PACKS) {
                bail!(InvalidArgument, "it has directories of replicas, and no label");
            }
            Label::attach(disk, node)?
        }
    };
    check_owner(label, node)?;
    disk.make_private()?;
    if let Some(twin) = taken.iter().find(|other| other.label == label) {
        bail!(InvalidArgument, "it is the same disk as {}", twin.path);
    }
    let volume = match label == home.label {
        true => home.clone(),
        false => Arc::new(Volume::new(mount.clone(), label)),
    };
    match volume.probe() {
        Err(cause) if cause.kind() != ErrorKind::NoSpace => Err(cause),
        _ => Ok(volume),
    }
}

fn check_owner(Label { node: owner, .. }: Label, node: u64) -> Result<()> {
    if owner != node {
        bail!(InvalidArgument, "it belongs to node {owner:016x}, and this is node {node:016x}");
    }
    Ok(())
}

/// The manifest of `working` disks, and of the lost ones whose paths are still `listed`.
fn updated_manifest(
    former: &VolumeManifest,
    listed: &[Mount],
    working: &[Arc<Volume>],
) -> VolumeManifest {
    let mut manifest = former.clone();
    let register = |volume: &Arc<Volume>| Enrolled {
        disk: volume.label.disk,
        path: volume.path.clone(),
        lost: false,
    };
    manifest.disks = working.iter().map(register).collect();
    for known in &former.disks {
        if working.iter().any(|volume| volume.label.disk == known.disk) {
            continue;
        }
        if !known.lost {
            manifest.highest_lost_id = manifest.highest_lost_id.max(former.highest_id);
        }
        if listed.iter().any(|mount| mount.path == known.path) {
            manifest.disks.push(Enrolled { lost: true, ..known.clone() });
        }
    }
    manifest
}
