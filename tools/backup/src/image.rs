//! An image (HDFS's fsimage): the metadata of every file, at one moment.

use std::fs::File;
use std::io::Seek;

use anyhow::Result;
use basalt_client::{Client, ErrorKind};
use basalt_clock::now_ms;
use basalt_proto::namenode::{ImageEntry, ReadImage};

use crate::records::{Head, Reader, Record, Writer};

pub type Image = Reader<ImageEntry>;

/// Saving is retried, because an image in progress is lost when the name nodes' leader changes.
const ATTEMPTS: usize = 5;

impl Record for ImageEntry {
    const MAGIC: &[u8; 8] = b"BSLTIMAG";
    const KIND: &str = "image";
}

/// Saves an image to `file`, which must be empty and not a pipe.
pub async fn save(client: &Client, file: &File) -> Result<()> {
    save_from(client, 0, file).await
}

/// Saves an image of a snapshot, or of the namespace as it is if `snapshot` is 0.
pub(crate) async fn save_from(client: &Client, snapshot: u64, mut file: &File) -> Result<()> {
    let is_lost = |failure: &anyhow::Error| {
        failure
            .downcast_ref::<basalt_client::Error>()
            .is_some_and(|it| it.kind() == ErrorKind::Expired)
    };
    for _ in 1..ATTEMPTS {
        match attempt(client, snapshot, file).await {
            Err(failure) if is_lost(&failure) => file.set_len(0).and_then(|()| file.rewind())?,
            outcome => return outcome,
        }
    }
    attempt(client, snapshot, file).await
}

async fn attempt(client: &Client, snapshot: u64, file: &File) -> Result<()> {
    let mut writer =
        Writer::new(file.try_clone()?, Head { cluster: client.cluster(), time_ms: now_ms() })?;
    let mut next = ReadImage { snapshot, ..ReadImage::default() };
    loop {
        let page = client.ask(next).await?;
        page.entries.iter().try_for_each(|entry| writer.add(entry))?;
        let Some(last) = page.entries.last() else { return writer.finish().map(drop) };
        next = ReadImage { image: page.image, after: last.path.clone(), snapshot };
    }
}
