//! What a cluster must come back to once the faults are over.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use basalt_client::{ErrorKind, FileSystem};
use basalt_harness::Node;
use basalt_proto::layout::{LOG_DIR, SYSTEM_DIR};
use futures::TryStreamExt;
use serde::Deserialize;

use crate::lab::Lab;
use crate::load::{self, Load};
use crate::network::NODES;
use crate::note;

#[derive(Debug, Deserialize)]
struct Member {
    role: String,
    address: String,
    state: String,
    answers: bool,
    needs_checkpoint: bool,
}

pub async fn everything(lab: &mut Lab, load: Load) -> Result<()> {
    load.progress(lab).await?;
    load.judge(lab).await?;
    is_whole(lab).await?;
    let members = lab.until("the seats are listed", async |lab| members(lab).await).await?;
    ensure!(members.len() == 2 * NODES, "the seats are {members:?}");
    let unissued = lab.observer.status().await?.unissued_blocks;
    ensure!(unissued == 0, "{unissued} blocks were never issued");
    nothing_leaked(lab).await
}

/// Every node plays its roles, and every region is served.
pub async fn serves(lab: &mut Lab) -> Result<()> {
    lab.until("every node serves", async |lab| {
        let status = lab.observer.status().await?;
        ensure!(status.is_ready(), "{:?}, {:?}", status.files_problem, status.tables_problem);
        let sound = status.data_nodes.iter().filter(|node| node.alive && node.failed_disks == 0);
        ensure!(sound.count() == NODES, "{:?}", status.data_nodes);
        ensure!(status.region_servers.len() == NODES, "{:?}", status.region_servers);
        Ok(())
    })
    .await
}

/// The cluster can bear the loss of a disk again.
pub async fn is_whole(lab: &mut Lab) -> Result<()> {
    serves(lab).await?;
    lab.until("every member votes", async |lab| members_vote(lab).await).await?;
    // This also finds damage that no call has met yet, before the next fault adds to it.
    lab.until("the members' states agree", async |lab| command(lab, "admin quorum check").await)
        .await?;
    lab.until("every member votes", async |lab| members_vote(lab).await).await?;
    lab.until("every block has all its replicas", async |lab| {
        let report = command(lab, "fs fsck --verify /").await?;
        ensure!(report.lines().count() == 1, "{report}");
        Ok(())
    })
    .await?;
    note!("the cluster is whole");
    Ok(())
}

pub async fn members_vote(lab: &Lab) -> Result<()> {
    for Member { role, address, state, answers, needs_checkpoint } in members(lab).await? {
        ensure!(answers && !needs_checkpoint && state != "learner", "the {role} at {address} lags");
    }
    Ok(())
}

async fn members(lab: &Lab) -> Result<Vec<Member>> {
    let lines = command(lab, "admin quorum list --json").await?;
    Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

async fn command(lab: &Lab, line: &str) -> Result<String> {
    let output = lab.cluster.cli(line.split(' ')).await;
    let text = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "{text}{}", output.stderr);
    Ok(text)
}

/// With the tables and the files gone, only the servers' logs may be left, in the namespace or on a disk.
async fn nothing_leaked(lab: &mut Lab) -> Result<()> {
    let files = lab.observer.files();
    lab.until("the tables are dropped", async |lab| {
        for snapshot in lab.observer.list_snapshots().await? {
            lab.observer.drop_snapshot(snapshot.name()).await?;
        }
        let tables = lab.observer.list_tables().await?;
        for table in &tables {
            lab.observer.without_undo().drop_table(table.name()).await?;
        }
        ensure!(tables.is_empty(), "there were {} tables", tables.len());
        Ok(())
    })
    .await?;
    for root in files.snapshot_roots().await? {
        for snapshot in files.snapshots(&root.path).await? {
            files.drop_snapshot(&root.path, &snapshot.name).await?;
        }
    }
    files.remove_all(load::HOME).await?;
    // The master looks for files that were never committed when a server goes, or in ten minutes.
    lab.node(0).terminate().await;
    lab.node(0).start();
    serves(lab).await?;
    lab.until("nothing has leaked", async |lab| {
        let (mut blocks, mut logs) = (BTreeSet::new(), BTreeSet::new());
        for path in files_below(&files, SYSTEM_DIR).await? {
            ensure!(path.starts_with(LOG_DIR), "{path} is left");
            blocks.extend(files.block_locations(&path, 0..u64::MAX).await?.iter().map(|it| it.id));
            logs.extend(Path::new(&path).parent().map(Path::to_owned));
        }
        ensure!(logs.len() <= NODES, "there are logs in {logs:?}");
        for (node, disk) in (1..).zip(&lab.disks) {
            for path in disk.files() {
                let is_needed = block_of(&path).is_none_or(|block| blocks.contains(&block));
                ensure!(is_needed, "node {node} still has {}", path.display());
            }
        }
        for replica in lab.cluster.nodes.iter().flat_map(Node::replicas) {
            ensure!(blocks.contains(&replica.id), "{replica:?} is left");
        }
        Ok(())
    })
    .await
}

async fn files_below(files: &FileSystem, top: &str) -> Result<Vec<String>> {
    let (mut found, mut directories) = (Vec::new(), vec![top.to_owned()]);
    while let Some(directory) = directories.pop() {
        let entries: Vec<_> = match files.list(&directory).try_collect().await {
            Err(gone) if gone.kind() == ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let list = if entry.is_dir() { &mut directories } else { &mut found };
            list.push(entry.path().to_owned());
        }
    }
    Ok(found)
}

/// The block of which a file on a node's disk is a replica. A fence is none: it is empty, and expires.
pub fn block_of(path: &Path) -> Option<i64> {
    let name = path.strip_prefix("data/datanode").ok()?.file_name()?.to_str()?;
    name.split_once('_').filter(|_| !name.ends_with(".fence"))?.0.parse().ok()
}

pub fn holds_replicas(path: &Path) -> bool {
    block_of(path).is_some() || path.starts_with("data/datanode/packs")
}
