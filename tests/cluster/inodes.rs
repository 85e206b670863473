//! Disks that have bytes to spare, and no inodes.

use std::fs::{self, File};

use basalt_client::ErrorKind;
use basalt_harness::{Cluster, eventually};

use crate::disks::SmallDisk;

const INODES: usize = 400;
/// A file of these bytes is too large for a pack.
const UNPACKED: &[u8] = &[7; 64 << 10];

/// One node, with all that it stores on a disk of few inodes.
async fn start() -> (Cluster, SmallDisk) {
    let disk = SmallDisk::mounted(&format!("size=4g,nr_inodes={INODES}"));
    let (mut cluster, disk) = (Cluster::plan(1, &[]), disk.expect("a tmpfs can be mounted"));
    cluster.nodes[0].dir = disk.path.join("data");
    cluster.start_all().await;
    // A check borrows a few inodes, and would otherwise come in the midst of the test.
    cluster.ok("admin quorum check").await;
    (cluster, disk)
}

#[tokio::test]
async fn files_leave_inodes_for_tables_and_tables_for_the_quorums() {
    let (mut cluster, _disk) = start().await;
    let client = cluster.client().await;
    let (files, table) = (client.files(), client.create_table("t", ["f"]).await.unwrap());
    files.mkdir("/bulk").await.unwrap();
    let mut count = 0;
    let refusal = loop {
        count += 1;
        if let Err(refusal) = files.write(&format!("/bulk/{count}"), UNPACKED).await {
            break refusal;
        }
    };
    assert!(refusal.kind() == ErrorKind::NoSpace && count > INODES / 2, "{count}: {refusal}");
    assert!(refusal.to_string().contains("inodes"), "{refusal}");
    let is_full = async || (files.data_nodes().await.ok()?[0].available == 0).then_some(());
    eventually("the node offers no room", is_full).await;
    let refusal = files.write("/more", "bytes").await.unwrap_err();
    assert!(refusal.kind() == ErrorKind::NoSpace && refusal.to_string().contains("inodes"));
    assert!(!cluster.cli(["status", "--healthy"]).await.status.success());

    // Tables go on until they have used their own. Each has a store file, so none is compacted.
    table.put("row", "f", "q", "value").await.unwrap();
    table.flush().await.unwrap();
    let mut tables = 0;
    let refusal = loop {
        tables += 1;
        let filled = async {
            let table = client.create_table(&format!("t{tables}"), ["f"]).await?;
            table.put("row", "f", "q", "value").await?;
            table.flush().await
        };
        if let Err(refusal) = filled.await {
            break refusal;
        }
    };
    assert!(tables > 4 && refusal.to_string().contains("inodes"), "{tables}: {refusal}");

    cluster.nodes[0].kill();
    cluster.nodes[0].start();
    assert_eq!(files.read("/bulk/1").await.unwrap(), UNPACKED);
    assert!(table.get("row").await.unwrap().is_some());
    files.remove_all("/bulk").await.unwrap();
    eventually("files take writes", async || files.write("/later", "bytes").await.ok()).await;
    eventually("tables take writes", async || table.put("later", "f", "q", "v").await.ok()).await;
}

#[tokio::test]
async fn a_node_starts_on_a_disk_whose_last_inode_another_program_took() {
    let (mut cluster, disk) = start().await;
    let files = cluster.client().await.files();
    files.mkdir("/bulk").await.unwrap();
    for number in 0..120 {
        files.write(&format!("/bulk/{number}"), UNPACKED).await.unwrap();
    }
    cluster.nodes[0].kill();
    let foreign = disk.path.join("foreign");
    fs::create_dir(&foreign).unwrap();
    let made = (0..INODES).take_while(|it| File::create(foreign.join(it.to_string())).is_ok());
    assert!(made.count() < INODES);

    cluster.nodes[0].start();
    assert_eq!(files.read("/bulk/0").await.unwrap(), UNPACKED);
    files.remove_all("/bulk").await.unwrap();
    eventually("files take writes", async || files.write("/later", "bytes").await.ok()).await;
    cluster.ready().await;
}
