//! Moving one file's bytes. Reading and writing each have their own thread.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use basalt_client::{FileReader, FileSystem, FileWriter};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::attributes::create_if_missing;
use crate::commands::interrupt::{unless_interrupted, until_stopped};
use crate::commands::local::{Draft, Input, STDIO};
use crate::commands::output::progress_in_bytes;

const READ_BYTES: usize = 1 << 20;
const READS_AHEAD: usize = 4;

pub type Pieces = BoxStream<'static, Result<Bytes>>;

pub async fn append(fs: &FileSystem, local: &Path, path: &str) -> Result<()> {
    let input = Input::open(local)?;
    let (name, progress) = (input.name.clone(), progress_in_bytes(input.length));
    create_if_missing(fs, path).await?;
    let writer = fs.append(path).await?;
    let (before, stop) = (writer.position(), CancellationToken::new());
    let pieces = of_local(input).inspect_ok(move |piece| progress.inc(piece.len() as u64));
    let stored = unless_interrupted(&stop, upload(pieces.boxed(), writer, &stop)).await;
    stored
        .with_context(|| format!("{path} had {before} bytes, and may now have part of {name} too"))
}

/// Writes the file, from `offset` on, to standard output.
pub async fn print(reader: &FileReader, offset: u64) -> Result<()> {
    download(of_cluster(reader, offset), &Draft::through(STDIO.as_ref(), false)?).await
}

pub fn of_cluster(reader: &FileReader, offset: u64) -> Pieces {
    reader.stream(offset.min(reader.len())..reader.len()).err_into().boxed()
}

pub fn of_local(Input { file, name, length }: Input) -> Pieces {
    let (sender, mut pieces) = mpsc::channel(READS_AHEAD);
    let expected = length.map_or(READ_BYTES, |length| length.min(READ_BYTES as u64) as usize);
    tokio::task::spawn_blocking(move || {
        loop {
            let mut piece = Vec::with_capacity(expected);
            let read = (&file).take(READ_BYTES as u64).read_to_end(&mut piece);
            let last = !matches!(read, Ok(READ_BYTES));
            let read = read.map(|_| piece.into()).with_context(|| format!("cannot read {name}"));
            if sender.blocking_send(read).is_err() || last {
                break;
            }
        }
    });
    stream::poll_fn(move |cx| pieces.poll_recv(cx)).boxed()
}

/// Closes the file, or else abandons it.
pub async fn upload(
    mut pieces: Pieces,
    mut writer: FileWriter,
    stop: &CancellationToken,
) -> Result<()> {
    let write = async {
        while let Some(piece) = pieces.try_next().await? {
            writer.write_bytes(piece).await?;
        }
        Ok(writer.shutdown().await?)
    };
    let outcome = until_stopped(stop, write).await;
    if outcome.is_err() {
        writer.abandon().await;
    }
    outcome
}

pub async fn download(mut pieces: Pieces, draft: &Draft) -> Result<()> {
    let unwritable = || format!("cannot write {}", draft.name);
    let mut sink = draft.file.try_clone().with_context(unwritable)?;
    let (sender, mut queue) = mpsc::channel::<Bytes>(READS_AHEAD);
    let writing = tokio::task::spawn_blocking(move || {
        std::iter::from_fn(|| queue.blocking_recv()).try_for_each(|piece| sink.write_all(&piece))
    });
    let read = loop {
        match pieces.try_next().await {
            Ok(Some(piece)) if sender.send(piece.clone()).await.is_ok() => {}
            end => break end,
        }
    };
    drop(sender);
    writing.await?.with_context(unwritable)?;
    read.map(drop)
}
