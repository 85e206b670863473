//! Saving files that stay open, and what has been written to their mappings.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::opening::Descriptor;
use crate::volume::Volume;

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// This interval plus a file's write-back delay stays under five seconds.
const COLLECT_EVERY: Duration = Duration::from_secs(2);

impl Volume {
    /// Runs for as long as the mount does.
    pub async fn write_back(self: Arc<Self>) {
        let files = async {
            loop {
                sleep(CHECK_EVERY).await;
                for (file, _) in self.open_files.lock().values().filter(|it| it.0.take_if_due()) {
                    let file = file.clone();
                    tokio::spawn(async move { file.write_back().await });
                }
            }
        };
        let mappings = async {
            loop {
                sleep(COLLECT_EVERY).await;
                let open = self.descriptors.matching(|open| open.mapper.is_some());
                self.collect(open.iter().filter_map(|it| Some((it.mapper?, it.file.id))).collect())
                    .await;
            }
        };
        tokio::join!(files, mappings);
    }

    pub async fn collect_mapping(&self, open: &Descriptor) {
        self.collect(Vec::from_iter(open.mapper.map(|pid| (pid, open.file.id)))).await;
    }

    /// The kernel hands over a file's dirty pages only by discarding all of its pages, and does
    /// not say which files are mapped. So this asks about the processes that opened them.
    async fn collect(&self, opened: Vec<(u32, u64)>) {
        if opened.is_empty() {
            return;
        }
        let mapped = spawn_blocking(move || {
            let mut mappings = HashMap::new();
            let may_be_mapped = |(pid, file): &(u32, u64)| {
                let files = mappings.entry(*pid).or_insert_with(|| shared_mappings(*pid));
                files.as_ref().is_none_or(|files| files.contains(file))
            };
            opened.into_iter().filter(may_be_mapped).map(|(_, file)| file).collect::<HashSet<_>>()
        });
        for file in mapped.await.unwrap_or_default() {
            let _ = self.cache.discard(file).await;
        }
    }
}

/// The inode numbers of what a process has mapped as shared, unless it has gone or cannot be seen.
fn shared_mappings(pid: u32) -> Option<HashSet<u64>> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).ok().filter(|maps| !maps.is_empty())?;
    let inode = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        fields.nth(1).filter(|rights| rights.ends_with('s'))?;
        fields.nth(2)?.parse().ok()
    };
    Some(String::from_utf8_lossy(&maps).lines().filter_map(inode).collect())
}
