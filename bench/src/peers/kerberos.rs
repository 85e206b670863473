//! The cost of each level of protection, beside HDFS at the same level.

use std::path::Path;

use anyhow::{Result, ensure};
use basalt_workload::{Sizes, Workload};
use clap::ValueEnum;
use tempfile::TempDir;

use super::contest::{Contender, Contest};
use super::kdc::Kdc;
use super::report::{WIDE_HEADING, title, wide_row};
use super::{Options, SIZES, heats};

const WORKLOADS: [Workload; 3] = [Workload::Write, Workload::Read, Workload::Stat];
const FILES: u64 = 1000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Protection {
    /// No Kerberos, and no TLS
    None,
    Authentication,
    Integrity,
    /// With AES for blocks
    Privacy,
}

impl Protection {
    /// As both sides' settings spell it.
    pub fn name(self) -> String {
        self.to_possible_value().expect("no value is skipped").get_name().to_owned()
    }

    /// A write ends only with its file, so the file is what a slow machine writes in that time.
    fn file_mib(self, seconds: u64) -> u64 {
        let mib_per_second = if self == Self::Integrity { 64 } else { 128 };
        seconds.saturating_mul(mib_per_second).min(SIZES.file_mib)
    }
}

/// How one pair of clusters is secured.
pub struct Security {
    pub kdc: Kdc,
    pub protection: Protection,
}

pub async fn run(options: &Options, dir: &Path) -> Result<()> {
    let mut options = options.clone();
    options.contenders.retain(|&it| it != Contender::Sdk);
    ensure!(!options.contenders.is_empty(), "kerberos measures only the contenders peer and java");
    ensure!(options.only.iter().all(|it| it.is_of_files()), "kerberos measures only files");
    if options.only.is_empty() {
        options.only = WORKLOADS.into();
    }
    let heats = heats(&options, Workload::is_of_files);
    let mut rows = vec![Vec::new(); heats.len()];
    for &protection in &options.protections {
        // Each level has clusters of its own, since HDFS's data nodes use it among themselves too.
        let scratch = TempDir::new_in(dir)?;
        let security = match protection {
            Protection::None => None,
            _ => Some(Security { kdc: Kdc::start(scratch.path().join("kdc")).await?, protection }),
        };
        let sizes = Sizes { file_mib: protection.file_mib(options.seconds), files: FILES, ..SIZES };
        let mut contest =
            Contest::start(&options, scratch.path(), sizes, false, security.as_ref()).await?;
        for (&(heat, shows_level), rows) in heats.iter().zip(&mut rows) {
            let title = format!("{}, {}", title(heat, shows_level), protection.name());
            eprintln!("Measuring {title}");
            rows.push(wide_row(&title, &contest.hold(heat).await?));
        }
    }
    println!("{WIDE_HEADING}\n{}\n", rows.concat().join("\n"));
    Ok(())
}
