//! The cost of each level of protection, beside HDFS at the same level.

use std::path::Path;

use anyhow::{Result, ensure};
use basalt_workload::{Sizes, Workload};
use clap::ValueEnum;
use tempfile::TempDir;

use super::contest::{Contender, Contest};
use super::kdc::Kdc;
use super::report::{WIDE_HEADING, title, wide_row};
use super::side::Shape;
use super::{Options, SIZES, heats};

const WORKLOADS: [Workload; 3] = [Workload::Write, Workload::Read, Workload::Stat];
const FILES: u64 = 1000;
/// A write ends only with its file, so the file is about what a run has time for.
const MIB_PER_SECOND: u64 = 128;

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
    /// As Hadoop's settings spell it.
    fn name(self) -> String {
        self.to_possible_value().expect("no value is skipped").get_name().to_owned()
    }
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
    let file_mib = options.seconds.saturating_mul(MIB_PER_SECOND).min(SIZES.file_mib);
    let sizes = Sizes { file_mib, files: FILES, ..SIZES };
    // One pair of clusters serves every level of Kerberos, so that its JVMs warm up only once.
    let (open, secure): (Vec<_>, Vec<_>) =
        options.protections.iter().copied().partition(|&it| it == Protection::None);
    for protections in [open, secure].into_iter().filter(|it| !it.is_empty()) {
        let (scratch, mut kdc) = (TempDir::new_in(dir)?, None);
        if protections[0] != Protection::None {
            kdc = Some(Kdc::start(scratch.path().join("kdc")).await?);
        }
        let mut contest =
            Contest::start(&options, scratch.path(), sizes, Shape::Files, kdc.as_ref()).await?;
        for (&(heat, shows_level), rows) in heats.iter().zip(&mut rows) {
            for protection in protections.iter().map(|it| it.name()) {
                let title = format!("{}, {protection}", title(heat, shows_level));
                eprintln!("Measuring {title}");
                if kdc.is_some() {
                    contest.protect(&protection)?;
                }
                rows.push(wide_row(&title, &contest.hold(heat).await?));
            }
        }
    }
    println!("{WIDE_HEADING}\n{}\n", rows.concat().join("\n"));
    Ok(())
}
