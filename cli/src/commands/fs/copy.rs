//! Moving bytes between this machine and the cluster.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use basalt_client::{CreateOptions, FileReader, FileSystem, FileWriter};
use bytes::Bytes;
use futures::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::attributes::create_if_missing;
use super::{inside, last_name, means_directory};

const STDIO: &str = "-";
const READ_BYTES: usize = 1 << 20;
const READS_AHEAD: usize = 4;

pub async fn put(fs: &FileSystem, local: &Path, path: &str, force: bool) -> Result<()> {
    let (source, name) = open_local(local)?;
    let path = match local.file_name().and_then(|name| name.to_str()).filter(|_| local != STDIO) {
        _ if !means_directory(fs, path).await? => path.to_owned(),
        Some(file_name) => inside(path, file_name),
        None => bail!("{path} is a directory, and {name} has no name that a file can take"),
    };

    let writer = fs.create_with(&path, CreateOptions::new().atomic(true).overwrite(force)).await?;
    store(source, &name, writer).await
}

pub async fn append(fs: &FileSystem, local: &Path, path: &str) -> Result<()> {
    let (source, name) = open_local(local)?;
    create_if_missing(fs, path).await?;
    let writer = fs.append(path).await?;
    let before = writer.position();
    let stored = store(source, &name, writer).await;
    stored
        .with_context(|| format!("{path} had {before} bytes, and may now have part of {name} too"))
}

/// With its name for messages.
fn open_local(local: &Path) -> Result<(File, String)> {
    let name = if local == STDIO { "standard input".into() } else { local.display().to_string() };
    let unreadable = || format!("cannot read {name}");
    let source = if local == STDIO { duplicate(io::stdin()) } else { File::open(local) };
    let source = source.with_context(unreadable)?;
    if source.metadata().with_context(unreadable)?.is_dir() {
        bail!("{name} is a directory, and only one file can be stored");
    }
    Ok((source, name))
}

async fn store(source: File, name: &str, mut writer: FileWriter) -> Result<()> {
    let outcome = unless_interrupted(upload(source, name, &mut writer)).await;
    if outcome.is_err() {
        // Its lease would end the file too, so a second interruption need not wait for this.
        let _ = unless_interrupted(writer.abandon().map(Ok)).await;
    }
    outcome
}

async fn upload(source: File, name: &str, writer: &mut FileWriter) -> Result<()> {
    let (sender, mut pieces) = mpsc::channel(READS_AHEAD);
    // Not one of the runtime's threads, which it would wait for while a terminal stays silent.
    std::thread::spawn(move || {
        loop {
            let mut piece = Vec::with_capacity(READ_BYTES);
            let read = (&source).take(READ_BYTES as u64).read_to_end(&mut piece);
            let last = !matches!(read, Ok(READ_BYTES));
            if sender.blocking_send(read.map(|_| Bytes::from(piece))).is_err() || last {
                break;
            }
        }
    });
    while let Some(piece) = pieces.recv().await {
        writer.write_bytes(piece.with_context(|| format!("cannot read {name}"))?).await?;
    }
    Ok(writer.shutdown().await?)
}

pub async fn cat(fs: &FileSystem, path: &str) -> Result<()> {
    // The standard library's handle would search all the bytes for line ends.
    download(fs.open(path).await?, &duplicate(io::stdout())?, "standard output").await
}

pub async fn get(fs: &FileSystem, path: &str, local: &Path, force: bool) -> Result<()> {
    if local == STDIO {
        return cat(fs, path).await;
    }
    let reader = fs.open(path).await?;
    let is_directory = local.is_dir() || local.as_os_str().as_encoded_bytes().ends_with(b"/");
    let local = if is_directory { local.join(last_name(path)) } else { local.to_owned() };
    let name = local.display().to_string();
    let unwritable = |cause: io::Error| anyhow!("cannot write {name}: {cause}");

    let (target, permissions) = match local.metadata() {
        Ok(existing) if existing.is_dir() => bail!("{name} is a directory"),
        Ok(existing) if !existing.is_file() => {
            let device = File::options().write(true).open(&local).map_err(unwritable)?;
            return download(reader, &device, &name).await;
        }
        Ok(_) if !force => bail!("{name} already exists; -f replaces it"),
        // A symbolic link stays, and what it points to is replaced.
        Ok(existing) => (local.canonicalize().map_err(unwritable)?, existing.permissions()),
        Err(_) => (std::path::absolute(&local).map_err(unwritable)?, Permissions::from_mode(0o666)),
    };
    let directory = target.parent().unwrap_or(&target);
    directory.metadata().map_err(unwritable)?;
    let fetch = async {
        let temporary = tempfile::Builder::new()
            .prefix(".basalt-get-")
            .permissions(permissions)
            .tempfile_in(directory)
            // The whole error would name the temporary file.
            .map_err(|cause| unwritable(cause.kind().into()))?;
        download(reader, temporary.as_file(), &name).await?;
        let kept =
            if force { temporary.persist(&target) } else { temporary.persist_noclobber(&target) };
        kept.map(drop).map_err(|failure| unwritable(failure.error))
    };
    unless_interrupted(fetch).await
}

/// One thread writes while another receives and verifies.
async fn download(mut reader: FileReader, sink: &File, name: &str) -> Result<()> {
    let unwritable = || format!("cannot write {name}");
    let mut sink = sink.try_clone().with_context(unwritable)?;
    let (sender, mut pieces) = mpsc::channel::<Bytes>(READS_AHEAD);
    let writing = tokio::task::spawn_blocking(move || {
        std::iter::from_fn(|| pieces.blocking_recv()).try_for_each(|piece| sink.write_all(&piece))
    });
    let read = loop {
        match reader.read_bytes().await {
            Ok(piece) if !piece.is_empty() && sender.send(piece.clone()).await.is_ok() => {}
            end => break end,
        }
    };
    drop(sender);
    writing.await?.with_context(unwritable)?;
    Ok(read.map(drop)?)
}

/// Turns Ctrl-C and SIGTERM into an error, so that what `work` has begun is cleared away.
async fn unless_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        biased;
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        outcome = work => outcome,
    }
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}
