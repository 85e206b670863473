//! `basalt fs tail`.

use std::time::Duration;

use anyhow::Result;
use basalt_client::{ErrorKind, FileReader, FileSystem};
use clap::Args;

use super::transfer::print;
use super::usage;
use basalt_local::output::note;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const SEARCH_BYTES: u64 = 256 << 10;

#[derive(Args, Debug)]
pub struct TailArgs {
    /// How many lines to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10, value_parser = line_count)]
    lines: u64,
    /// Print this many bytes instead, as in 4KiB
    #[arg(short = 'c', long, value_name = "SIZE", conflicts_with = "lines", value_parser = usage::bytes)]
    bytes: Option<u64>,
    /// Go on printing what is flushed to it, until Ctrl-C
    #[arg(short, long)]
    follow: bool,
    pub path: String,
}

/// Parses a line count. It refuses `+N`, which to the system's `tail` counts from the start.
fn line_count(typed: &str) -> Result<u64> {
    anyhow::ensure!(!typed.starts_with('+'), "lines are counted only from the end");
    Ok(typed.parse()?)
}

pub async fn run(fs: &FileSystem, TailArgs { lines, bytes, follow, path }: TailArgs) -> Result<()> {
    let mut reader = fs.open(&path).await?;
    let start = match bytes {
        Some(bytes) => reader.len().saturating_sub(bytes),
        None => start_of_last_lines(&reader, lines).await?,
    };
    print(&reader, start).await?;
    if !follow {
        return Ok(());
    }
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        // The name is looked up first, so that a log's last lines are read after it was moved away.
        let named = open_if_there(fs, &path).await?;
        let (before, mut printed) = (reader.status(), reader.len());
        let successor = match named {
            Some(named) if named.status().path_by_id() == before.path_by_id() => {
                reader = named;
                None
            }
            other => {
                let moved = open_if_there(fs, &before.path_by_id()).await?;
                reader = moved.unwrap_or(reader);
                other
            }
        };
        // The file may have been truncated and then have grown past its old length.
        if reader.status().into_record().cuts != before.clone().into_record().cuts
            || reader.len() < printed
        {
            note(&format!("{path} has been cut short, and is printed from its start"));
            printed = 0;
        }
        print(&reader, printed).await?;
        if let Some(successor) = successor {
            note(&format!("{path} has been replaced, and the new file is printed from its start"));
            reader = successor;
            print(&reader, 0).await?;
        }
    }
}

async fn open_if_there(fs: &FileSystem, path: &str) -> Result<Option<FileReader>> {
    match fs.open(path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

async fn start_of_last_lines(reader: &FileReader, mut lines: u64) -> Result<u64> {
    if lines == 0 {
        return Ok(reader.len());
    }
    // A line feed at the very end starts no line.
    let mut end = reader.len().saturating_sub(1);
    while end > 0 {
        let start = end.saturating_sub(SEARCH_BYTES);
        let bytes = reader.read_at(start, (end - start) as usize).await?;
        for at in (0..bytes.len()).rev().filter(|&at| bytes[at] == b'\n') {
            lines -= 1;
            if lines == 0 {
                return Ok(start + at as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}
