//! Namespace images, like HDFS's fsimage: read a page at a time from a checkpoint or a snapshot.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use basalt_consensus::Frozen;
use basalt_proto::namenode::{ImageEntry, ImagePage, ReadImage};
use basalt_proto::{Result, bail, error};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;

use super::NameNode;
use crate::journal::Call;
use crate::path::Path;
use crate::records::Inode;
use crate::state::{Moment, Namespace, ROOT};

/// Open images are limited because each pins files on disk that the state no longer needs.
const IMAGES_AT_ONCE: usize = 8;
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const PAGE_BYTES: usize = 1 << 20;

/// The open images by id, each with when it was last read.
type Open = Mutex<HashMap<u64, (Arc<Frozen>, Instant)>>;

#[derive(Default)]
pub struct Images(Arc<Open>);

impl Images {
    fn keep(&self, image: Frozen) -> Result<u64> {
        let (id, mut open) = (rand::random_range(1..=u64::MAX), self.0.lock());
        if open.len() >= IMAGES_AT_ONCE {
            bail!(Busy, "{IMAGES_AT_ONCE} images of the namespace are being read already");
        }
        open.insert(id, (Arc::new(image), Instant::now()));
        tokio::spawn(close_when_idle(Arc::downgrade(&self.0), id));
        Ok(id)
    }

    fn get(&self, id: u64) -> Result<Arc<Frozen>> {
        let mut open = self.0.lock();
        let gone = || {
            error!(Expired, "the image has been left too long, or its name node no longer leads")
        };
        let (image, read) = open.get_mut(&id).ok_or_else(gone)?;
        *read = Instant::now();
        Ok(image.clone())
    }
}

async fn close_when_idle(open: Weak<Open>, id: u64) {
    while let Some(read) = open.upgrade().and_then(|open| Some(open.lock().get(&id)?.1)) {
        if read.elapsed() >= IDLE_LIMIT {
            return drop(open.upgrade().map(|open| open.lock().remove(&id)));
        }
        tokio::time::sleep_until(read + IDLE_LIMIT).await;
    }
}

impl NameNode {
    pub(super) async fn read_image(&self, call: &Call, op: ReadImage) -> Result<ImagePage> {
        call.caller.require_superuser("read an image of the namespace")?;
        if op.snapshot != 0 {
            let entries = self.journal.read(move |live| snapshot_page(live, &op)).await?;
            return Ok(ImagePage { image: 0, entries });
        }
        let image = match op.image {
            0 => self.images.keep(self.journal.raft_group.freeze().await?)?,
            image => image,
        };
        let frozen = self.images.get(image)?;
        let read = move || frozen.read(|view| page(Namespace(view), ROOT, &op.after));
        let entries = tokio::task::spawn_blocking(read).await;
        let entries = entries.map_err(|_| error!(Unavailable, "the name node is stopping"))??;
        if entries.is_empty() {
            self.images.0.lock().remove(&image);
        }
        Ok(ImagePage { image, entries })
    }
}

/// A directory that is being traversed.
struct Level {
    id: u64,
    /// The directory's path, with no trailing slash.
    path: String,
    last_name: String,
}

fn snapshot_page(live: Namespace, op: &ReadImage) -> Result<Vec<ImageEntry>> {
    let Some(snapshot) = live.snapshot(op.snapshot)? else {
        bail!(SnapshotNotFound, "the snapshot has been dropped");
    };
    let root = snapshot.directory;
    live.at(Some(Moment { root, snapshot: snapshot.id }), |past| page(past, root, &op.after))
}

fn page(namespace: Namespace, top: u64, after: &str) -> Result<Vec<ImageEntry>> {
    if after.is_empty() {
        return Ok(vec![describe(namespace, "/".into(), namespace.inode(top)?)?]);
    }
    let (after, mut id) = (Path::parse(after)?, top);
    let (mut levels, mut path) = (Vec::new(), String::new());
    for name in after.names() {
        levels.push(Level { id, path: path.clone(), last_name: name.into() });
        let missing = || error!(NotFound, "the image has no {after}");
        (id, path) = (namespace.child(id, name)?.ok_or_else(missing)?.id, format!("{path}/{name}"));
    }
    levels.push(Level { id, path, last_name: String::new() });

    let (mut entries, mut bytes) = (Vec::new(), 0);
    while let Some(level) = levels.last_mut().filter(|_| bytes < PAGE_BYTES) {
        let Some(inode) = namespace.children_after(level.id, &level.last_name, 1)?.pop() else {
            levels.pop();
            continue;
        };
        level.last_name.clone_from(&inode.name);
        let path = format!("{}/{}", level.path, inode.name);
        if inode.has_entries() {
            levels.push(Level { id: inode.id, path: path.clone(), last_name: String::new() });
        }
        bytes += entries.push_mut(describe(namespace, path, inode)?).encoded_len();
    }
    Ok(entries)
}

fn describe(namespace: Namespace, path: String, inode: Inode) -> Result<ImageEntry> {
    let count = inode.file().map_or(0, |file| file.blocks as usize);
    let blocks = namespace.extents_from(inode.id, 0, count)?;
    Ok(ImageEntry {
        path,
        acl: inode.acl.clone(),
        xattrs: namespace.xattrs(&inode)?,
        name_quota: inode.directory().and_then(|directory| directory.name_quota),
        space_quota: inode.directory().and_then(|directory| directory.space_quota),
        blocks: blocks.into_iter().map(|(_, extent)| extent.visible()).collect(),
        status: Some(inode.into_status()),
    })
}
