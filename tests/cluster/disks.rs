//! Disks that are added, lost, damaged and full.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use basalt_client::{Client, DataNodeStatus, Durability, ErrorKind};
use basalt_harness::{Cluster, eventually};
use tempfile::TempDir;

const MIB: usize = 1 << 20;

/// A file system with little room.
pub struct SmallDisk {
    pub path: PathBuf,
    /// What must be reserved to make it so.
    pub excess: u64,
    /// Its mount namespace lasts until this has read all its input.
    keeper: Option<Child>,
    _dir: TempDir,
    /// Two that shared /dev/shm would fill each other.
    _alone: Option<MutexGuard<'static, ()>>,
}

impl SmallDisk {
    /// A tmpfs with these options, if one can be mounted.
    pub fn mounted(options: &str) -> Option<Self> {
        let dir = TempDir::new_in("/dev/shm").unwrap();
        let script = format!("mount -t tmpfs -o {options} none \"$0\" && echo && exec cat");
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(dir.path());
        let mut keeper = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
        let said = keeper.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let path = format!("/proc/{}/root{}", keeper.id(), dir.path().display()).into();
        let disk = Self { path, excess: 0, keeper: Some(keeper), _dir: dir, _alone: None };
        matches!(said, Some(Ok(_))).then_some(disk)
    }

    pub fn new(bytes: usize) -> Self {
        if let Some(mounted) = Self::mounted(&format!("size={bytes}")) {
            return mounted;
        }
        let dir = TempDir::new_in("/dev/shm").unwrap();
        eprintln!("no tmpfs can be mounted, so most of /dev/shm is reserved instead");
        static SHARED: Mutex<()> = Mutex::new(());
        let _alone = Some(SHARED.lock().unwrap_or_else(PoisonError::into_inner));
        let stats = rustix::fs::statvfs(dir.path()).unwrap();
        let excess = (stats.f_bavail * stats.f_frsize).checked_sub(bytes as u64).unwrap();
        Self { path: dir.path().into(), excess, keeper: None, _dir: dir, _alone }
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.keeper.as_mut().map(Child::wait);
    }
}

pub fn disks_setting(disks: &[&Path]) -> String {
    format!("--set=datanode.disks={disks:?}")
}

/// Starts the only node again, with these disks.
fn restart_with(cluster: &mut Cluster, disks: &[&Path]) {
    let node = &mut cluster.nodes[0];
    node.kill();
    node.args = vec!["--roles=namenode,datanode".into(), disks_setting(disks)];
    node.start();
}

async fn data_node_once(client: &Client, what: &str, holds: impl Fn(&DataNodeStatus) -> bool) {
    eventually(what, async || {
        client.files().data_nodes().await.ok()?.pop().filter(|node| node.alive && holds(node))
    })
    .await;
}

#[tokio::test]
async fn a_lost_disk_is_reported_and_its_synced_block_is_never_taken_for_empty() {
    let mut cluster = Cluster::plan(1, &[]);
    let [a, b, away] = ["a", "b", "away"].map(|name| cluster.scratch().join(name));
    restart_with(&mut cluster, &[&a]);
    let client = cluster.client().await;
    let files = client.files();
    let mut writer = files.create("/open").await.unwrap();
    writer.write_bytes("synced".into()).await.unwrap();
    writer.sync().await.unwrap();

    // What an unmounting leaves.
    fs::rename(&a, &away).unwrap();
    fs::create_dir(&a).unwrap();
    data_node_once(&client, "no disk is left", |node| (node.failed_disks, node.replicas) == (1, 0))
        .await;
    restart_with(&mut cluster, &[&a, &b]);
    data_node_once(&client, "the new disk serves", |node| {
        node.failed_disks == 1 && node.available > 0
    })
    .await;
    files.write("/later", "bytes").await.unwrap();
    assert_eq!(fs::read_dir(&a).unwrap().count(), 0);

    restart_with(&mut cluster, &[&b]);
    data_node_once(&client, "the disk is off the list", |node| {
        node.failed_disks == 0 && node.replicas == 1
    })
    .await;
    let doubt = files.read("/open").await.unwrap_err().to_string();
    assert!(doubt.contains("a disk that this node has lost"), "{doubt}");
    drop(writer);
    let stuck =
        async || cluster.nodes[0].stderr().contains("damaged, stale or short").then_some(());
    eventually("recovery declines to drop the block", stuck).await;

    restart_with(&mut cluster, &[&b, &away]);
    files.recover_lease("/open").await.unwrap();
    assert_eq!(files.read("/open").await.unwrap(), "synced");
}

#[tokio::test]
async fn a_damaged_tail_can_be_truncated_away() {
    let cluster = Cluster::start(1).await;
    let (files, bytes) = (cluster.client().await.files(), vec![7; 9000]);
    files.write("/file", bytes.clone()).await.unwrap();
    cluster.nodes[0].replicas().iter().find(|it| it.length == Some(9000)).unwrap().damage(8000);
    assert_eq!(files.read("/file").await.unwrap_err().kind(), ErrorKind::Corrupt);

    files.truncate("/file", 7000).await.unwrap();
    assert_eq!(files.read("/file").await.unwrap(), bytes[..7000]);
}

#[tokio::test]
async fn a_full_disk_refuses_writes_serves_reads_and_recovers() {
    let disk = SmallDisk::new(56 * MIB);
    let reserved = format!("datanode.reserved_space={}", disk.excess + MIB as u64);
    let mut cluster =
        Cluster::plan(1, &[&reserved, "datanode.table_space=40MiB", "namenode.block_size=2MiB"]);
    cluster.nodes[0].args.push(disks_setting(&[&disk.path]));
    cluster.start_all().await;
    let client = cluster.client().await;
    let (files, table) = (client.files(), client.create_table("t", ["f"]).await.unwrap());
    let contents = || {
        let mut bytes = vec![0; MIB / 2];
        rand::fill(&mut bytes[..]);
        bytes
    };
    let kept = contents();
    files.write("/kept", kept.clone()).await.unwrap();

    files.mkdir("/bulk").await.unwrap();
    let mut count = 0;
    let refusal = loop {
        count += 1;
        if let Err(refusal) = files.write(&format!("/bulk/{count}"), contents()).await {
            break refusal;
        }
    };
    assert!(refusal.kind() == ErrorKind::NoSpace && count < 32, "{count}: {refusal}");
    data_node_once(&client, "users have no room", |node| node.available < 2 * MIB as u64).await;
    assert_eq!(files.write("/small", "bytes").await.unwrap_err().kind(), ErrorKind::NoSpace);

    // Tables go on, into their own space, until that is gone too.
    table.put("kept", "f", "q", "value").await.unwrap();
    table.flush().await.unwrap();
    let mut rows = 0;
    let refusal = loop {
        match table.put(format!("row{rows}"), "f", "q", contents()).await {
            Ok(_) => rows += 1,
            Err(refusal) => break refusal,
        }
    };
    assert!(refusal.kind() == ErrorKind::NoSpace && rows > 2, "{rows}: {refusal}");

    for is_restarted in [false, true] {
        if is_restarted {
            cluster.nodes[0].kill();
            cluster.nodes[0].start();
        }
        assert!(files.read("/kept").await.unwrap() == kept);
        for row in ["kept".to_owned(), format!("row{}", rows - 1)] {
            assert!(table.get(row).await.unwrap().is_some());
        }
        assert!(table.get(format!("row{rows}")).await.unwrap().is_none());
    }

    files.remove_all("/bulk").await.unwrap();
    eventually("tables take writes", async || table.put("later", "f", "q", "value").await.ok())
        .await;
    client.drop_table("t").await.unwrap();
    eventually("files take writes", async || files.write("/later", "bytes").await.ok()).await;
}

#[tokio::test]
async fn a_compaction_leaves_the_last_of_a_disk_to_writers() {
    let disk = SmallDisk::new(72 * MIB);
    let reserved = format!("datanode.reserved_space={}", disk.excess + MIB as u64);
    let mut cluster =
        Cluster::plan(1, &[&reserved, "datanode.table_space=40MiB", "namenode.block_size=2MiB"]);
    cluster.nodes[0].args.push(disks_setting(&[&disk.path]));
    cluster.start_all().await;
    let table = cluster.client().await.create_table("t", ["f"]).await.unwrap();
    let table = table.with_durability(Durability::Skip);
    // Four files that are due to be merged. That would fit, but writers need 34 MiB.
    for row in 0..4 {
        let mut value = vec![0; 6 * MIB];
        rand::fill(&mut value[..]);
        table.put([row], "f", "q", value).await.unwrap();
        table.flush().await.unwrap();
    }
    let is_put_off = || cluster.nodes[0].stderr().contains("would leave no room for writes");
    eventually("the compaction is put off", async || is_put_off().then_some(())).await;
    table.put("later", "f", "q", "value").await.unwrap();
}
