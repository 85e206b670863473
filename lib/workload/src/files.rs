//! Workloads on files and directories.

use anyhow::{Result, ensure};
use basalt_client::{Client, ErrorKind, FileSystem};
use bytes::Bytes;
use futures::TryStreamExt;
use rand::Rng;
use tokio::io::AsyncReadExt;

use crate::meter::{Meter, each};
use crate::{Level, Sizes, Workload};

const MIB: usize = 1 << 20;
const PAGE: usize = 4 << 10;
/// The large file repeats a random pattern that is too large for the processor's caches.
const PATTERN_MIB: usize = 64;
const PER_DIRECTORY: u64 = 100;

pub struct Files {
    files: FileSystem,
    root: String,
    sizes: Sizes,
    pattern: Bytes,
    /// Each run has a directory of its own.
    runs: u64,
    has_large: bool,
    has_stock: bool,
}

impl Files {
    pub fn new(client: &Client, root: &str, sizes: Sizes) -> Self {
        let mut pattern = vec![0; PATTERN_MIB * MIB];
        rand::rng().fill_bytes(&mut pattern);
        let (files, root, pattern) = (client.files(), root.to_owned(), pattern.into());
        Self { files, root, sizes, pattern, runs: 0, has_large: false, has_stock: false }
    }

    pub async fn prepare(&mut self, workload: Workload) -> Result<()> {
        self.runs += 1;
        self.files.mkdir_all(&self.here()).await?;
        match workload {
            Workload::Write if self.has_large => self.files.remove(&self.large()).await?,
            Workload::Write => self.has_large = true,
            Workload::Read | Workload::RandomRead if !self.has_large => {
                self.write(&Meter::start(Default::default())).await?;
                self.has_large = true;
            }
            Workload::Stat | Workload::List if !self.has_stock => {
                self.stock(&self.shelf()).await?;
                self.has_stock = true;
            }
            Workload::Rename | Workload::Delete => self.stock(&self.here()).await?,
            _ => {}
        }
        Ok(())
    }

    pub async fn run(&self, workload: Workload, level: Level, meter: &Meter) -> Result<()> {
        let (files, here, shelf, stock) =
            (&self.files, &self.here(), &self.shelf(), self.sizes.files);
        let any = || rand::random_range(0..stock);
        let call = async |number: u64| {
            match workload {
                Workload::SmallFiles => {
                    files.write(&format!("{here}/{number}"), self.pattern.slice(..PAGE)).await?
                }
                Workload::Mkdir => files.mkdir(&format!("{here}/{number}")).await?,
                Workload::Create => files.write(&format!("{here}/{number}"), "").await?,
                Workload::Stat => drop(files.stat(&stocked(shelf, any())).await?),
                Workload::List => {
                    let directory = format!("{shelf}/{}", any() / PER_DIRECTORY);
                    let entries: Vec<_> = files.list(&directory).try_collect().await?;
                    ensure!(!entries.is_empty(), "{directory} is empty");
                }
                Workload::Rename => {
                    files.rename(&stocked(here, number), &format!("{here}/moved{number}")).await?
                }
                _ => files.remove(&stocked(here, number)).await?,
            }
            Ok(())
        };
        match workload {
            Workload::Write => self.write(meter).await,
            Workload::Read => self.read(meter).await,
            Workload::RandomRead => self.read_at_random(meter).await,
            Workload::Flush => self.flush(level, meter).await,
            Workload::Rename | Workload::Delete => meter.repeat(stock, call).await,
            _ => meter.repeat(u64::MAX, call).await,
        }
    }

    pub async fn clean(&self) -> Result<()> {
        match self.files.remove_all(&self.root).await {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }

    fn here(&self) -> String {
        format!("{}/{}", self.root, self.runs)
    }

    fn large(&self) -> String {
        format!("{}/large", self.root)
    }

    /// Files that are only looked at.
    fn shelf(&self) -> String {
        format!("{}/shelf", self.root)
    }

    async fn stock(&self, under: &str) -> Result<()> {
        let directories = self.sizes.files.div_ceil(PER_DIRECTORY);
        each(directories, async |it| Ok(self.files.mkdir_all(&format!("{under}/{it}")).await?))
            .await?;
        each(self.sizes.files, async |it| Ok(self.files.write(&stocked(under, it), "").await?))
            .await
    }

    async fn write(&self, meter: &Meter) -> Result<()> {
        let mut writer = self.files.create(&self.large()).await?;
        for piece in 0..self.sizes.file_mib as usize {
            let piece = self.pattern.slice(piece % PATTERN_MIB * MIB..).slice(..MIB);
            meter.time(writer.write_bytes(piece)).await?;
        }
        Ok(writer.close().await?)
    }

    async fn read(&self, meter: &Meter) -> Result<()> {
        let mut piece = vec![0; MIB];
        while meter.has_time() {
            let mut reader = self.files.open(&self.large()).await?;
            for _ in 0..self.sizes.file_mib {
                meter.time(reader.read_exact(&mut piece)).await?;
            }
        }
        Ok(())
    }

    async fn read_at_random(&self, meter: &Meter) -> Result<()> {
        let reader = self.files.open(&self.large()).await?;
        let read = async |_| {
            let offset = rand::random_range(0..reader.len() as usize / PAGE) * PAGE;
            let page = reader.read_at(offset as u64, PAGE).await?;
            ensure!(
                page == self.pattern[offset % self.pattern.len()..][..PAGE],
                "the file came back changed"
            );
            Ok(())
        };
        meter.repeat(u64::MAX, read).await
    }

    async fn flush(&self, level: Level, meter: &Meter) -> Result<()> {
        let mut writer = self.files.create(&format!("{}/log", self.here())).await?;
        while meter.has_time() {
            let record = async {
                writer.write_bytes(self.pattern.slice(..1 << 10)).await?;
                match level {
                    Level::Flush => writer.flush().await,
                    Level::Sync => writer.sync().await,
                }
            };
            meter.time(record).await?;
        }
        Ok(writer.close().await?)
    }
}

fn stocked(under: &str, number: u64) -> String {
    format!("{under}/{}/{number}", number / PER_DIRECTORY)
}
