//! Timed workloads through the SDK. `bench/java` has the same ones for Hadoop's and HBase's clients.

mod files;
mod meter;
mod tables;
mod ycsb;

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use basalt_client::Client;
use clap::ValueEnum;

use crate::files::Files;
pub use crate::meter::Figures;
use crate::meter::Meter;
use crate::tables::Tables;

/// How many calls are under way at once, unless a workload is one stream.
pub const LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Workload {
    /// Stream one large file out
    Write,
    /// Stream it back
    Read,
    /// Read 4 KiB at random places in it
    RandomRead,
    /// Write 1 KiB and flush or sync it
    Flush,
    /// Write files of 4 KiB
    SmallFiles,
    /// Make directories
    Mkdir,
    /// Make empty files
    Create,
    /// Look files up
    Stat,
    /// List directories of 100 files
    List,
    /// Rename files
    Rename,
    /// Delete empty files
    Delete,
    /// Insert YCSB's rows of 1 kB, one at a time
    Load,
    /// Half gets, half updates
    YcsbA,
    /// 95% gets, 5% updates
    YcsbB,
    /// Gets
    YcsbC,
    /// 95% gets of recent rows, 5% inserts
    YcsbD,
    /// 95% scans of up to 100 rows, 5% inserts
    YcsbE,
    /// Half gets, half a get and then an update
    YcsbF,
    /// Scan a whole table
    Scan,
    /// Increment one counter
    Counter,
}

impl Workload {
    pub fn is_of_files(self) -> bool {
        (self as u8) < Self::Load as u8
    }

    /// What one operation is.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Write | Self::Read => "MiB",
            Self::Scan => "100 rows",
            _ => "call",
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}

/// When a write is acknowledged. Closing a file always syncs it.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Level {
    /// Once it is in every replica's memory
    Flush,
    /// Once it is on every replica's disk
    Sync,
}

impl fmt::Display for Level {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}

/// The data that the workloads run on.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub file_mib: u64,
    pub files: u64,
    pub rows: u64,
}

pub struct Driver {
    files: Files,
    tables: Tables,
    /// How many calls a run keeps under way.
    pub lanes: usize,
}

impl Driver {
    /// It keeps its files under `directory`, and its tables' names begin with `table`.
    pub fn new(client: &Client, directory: &str, table: &str, sizes: Sizes) -> Self {
        Self {
            files: Files::new(client, directory, sizes),
            tables: Tables::new(client, table, sizes.rows),
            lanes: LANES,
        }
    }

    /// Makes what the next run needs.
    pub async fn prepare(&mut self, workload: Workload) -> Result<()> {
        match workload.is_of_files() {
            true => self.files.prepare(workload).await,
            false => self.tables.prepare(workload).await,
        }
    }

    /// It ends sooner if it uses up what was prepared, and `Write` always writes its whole file.
    pub async fn run(&self, workload: Workload, level: Level, time: Duration) -> Result<Figures> {
        let meter = Meter::start(time).with_lanes(self.lanes);
        match workload.is_of_files() {
            true => self.files.run(workload, level, &meter).await?,
            false => self.tables.run(workload, level, &meter).await?,
        }
        Ok(meter.figures())
    }

    /// Removes all that it has made.
    pub async fn clean(&self) -> Result<()> {
        let (files, tables) = tokio::join!(self.files.clean(), self.tables.clean());
        files.and(tables)
    }
}
