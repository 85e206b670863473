//! Directory snapshots, shared blocks and events, through the SDK.

use std::time::Duration;

use basalt_client::{ChecksumKind, Client, CreateOptions, ErrorKind, FileSystem};
use basalt_harness::{Cluster, eventually};
use basalt_proto::namenode::{EventKind, GetEvents};

use crate::attributes::pattern;

const BLOCK: usize = 1024;

fn small_blocks() -> CreateOptions {
    CreateOptions::new().block_size(BLOCK as u64).overwrite(true)
}

async fn write(files: &FileSystem, path: &str, bytes: &[u8]) {
    let mut writer = files.create_with(path, small_blocks()).await.unwrap();
    writer.write_bytes(bytes.to_vec().into()).await.unwrap();
    writer.close().await.unwrap();
}

async fn append(files: &FileSystem, path: &str, bytes: &'static [u8]) {
    let mut writer = files.append(path).await.unwrap();
    writer.write_bytes(bytes.into()).await.unwrap();
    writer.close().await.unwrap();
}

async fn until_no_block_is_left(client: &Client) {
    eventually("the data nodes have deleted every user's block", async || {
        let files = client.files();
        let held = files.summarize("/").await.ok()?.snapshot_space;
        let logs = files.summarize("/.basalt").await.ok()?.files;
        let nodes = files.data_nodes().await.ok()?;
        (held == 0 && nodes.iter().all(|node| node.replicas <= logs)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_snapshot_and_a_copy_keep_their_bytes_through_every_change_and_a_crash() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client().await;
    let (files, bytes) = (client.files(), pattern(300 * BLOCK + 700));
    let names = ["appended", "cut", "deleted", "joined", "moved", "replaced"];
    write(&files, "/source", &bytes).await;
    let checksum = files.checksum("/source", ChecksumKind::Md5).await.unwrap();
    for name in names {
        files.copy("/source", &format!("/d/{name}"), CreateOptions::new()).await.unwrap();
    }
    let snapshot = files.create_snapshot("/d", "s").await.unwrap();
    // It has located only its first page of blocks.
    let reader = files.open("/d/.snapshot/s/cut").await.unwrap();

    append(&files, "/d/appended", b"more").await;
    files.truncate("/d/cut", 1500).await.unwrap();
    append(&files, "/d/cut", b"other").await;
    files.remove("/d/deleted").await.unwrap();
    files.concat("/d/appended", ["/d/joined"]).await.unwrap();
    files.rename("/d/moved", "/moved").await.unwrap();
    files.truncate("/moved", 0).await.unwrap();
    files.write("/d/replaced", "new").await.unwrap();
    files.remove("/source").await.unwrap();
    files.rename_snapshot("/d", "s", "t").await.unwrap();
    files.create_snapshot("/d", "s").await.unwrap();
    cluster.kill_all();
    cluster.start_all().await;

    assert_eq!(reader.read_at(0, bytes.len()).await.unwrap(), bytes);
    for name in names {
        let path = format!("/d/.snapshot/t/{name}");
        assert_eq!(files.read(&path).await.unwrap(), bytes, "{name}");
        assert_eq!(files.stat(&path).await.unwrap().snapshot(), Some(snapshot.id));
    }
    assert_eq!(files.checksum("/d/.snapshot/t/cut", ChecksumKind::Md5).await.unwrap(), checksum);
    assert_eq!(files.read("/d/appended").await.unwrap(), [&bytes[..], b"more", &bytes].concat());
    let cut = [&bytes[..1500], b"other"].concat();
    assert_eq!(files.read("/d/cut").await.unwrap(), cut);
    write(&files, "/plain", &cut).await;
    let crc = |path| files.checksum(path, ChecksumKind::CompositeCrc);
    assert_eq!(crc("/d/cut").await.unwrap(), crc("/plain").await.unwrap());
    cluster.ok("fs fsck --verify /d").await;

    assert_eq!(files.remove_all("/d").await.unwrap_err().kind(), ErrorKind::SnapshotConflict);
    for name in ["t", "s"] {
        files.drop_snapshot("/d", name).await.unwrap();
    }
    for path in ["/d", "/plain"] {
        files.remove_all(path).await.unwrap();
    }
    until_no_block_is_left(&client).await;
}

#[tokio::test]
async fn a_snapshot_has_what_open_files_had_flushed_whatever_becomes_of_them() {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    let client = cluster.client().await;
    let (files, flushed) = (client.files(), pattern(BLOCK + 100));
    let (names, mut writers) = (["closed", "deleted", "open"], Vec::new());
    for name in names {
        let mut writer = files.create_with(&format!("/d/{name}"), small_blocks()).await.unwrap();
        writer.write_bytes(flushed.clone().into()).await.unwrap();
        writer.flush().await.unwrap();
        writers.push(writer);
    }
    files.create_snapshot("/d", "s").await.unwrap();
    for writer in &mut writers {
        writer.write_bytes("later".into()).await.unwrap();
        writer.flush().await.unwrap();
    }
    writers.remove(0).close().await.unwrap();
    files.remove("/d/deleted").await.unwrap();
    assert!(writers.remove(0).close().await.is_err());

    for name in names {
        let path = format!("/d/.snapshot/s/{name}");
        assert_eq!(files.read(&path).await.unwrap(), flushed, "{name}");
        assert!(!files.stat(&path).await.unwrap().is_open());
    }
    writers.remove(0).close().await.unwrap();
    files.remove("/d/open").await.unwrap();
    cluster.nodes[0].restart().await;
    for name in names {
        assert_eq!(files.read(&format!("/d/.snapshot/s/{name}")).await.unwrap(), flushed, "{name}");
    }
    files.drop_snapshot("/d", "s").await.unwrap();
    files.remove_all("/d").await.unwrap();
    until_no_block_is_left(&client).await;
}

#[tokio::test]
async fn a_schedule_goes_on_after_a_restart_and_keeps_only_its_latest() {
    let mut cluster = Cluster::start(1).await;
    let files = cluster.client().await.files();
    files.mkdir("/d").await.unwrap();
    let second = Duration::from_secs(1);
    for (name, every, keep) in [("a/b", second, 1), ("s", second / 2, 1), ("s", second, 0)] {
        let refusal = files.schedule_snapshots("/d", name, every, keep).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
    }
    files.schedule_snapshots("/d", "often", second, 2).await.unwrap();
    let first = eventually("there is one", async || files.snapshots("/d").await.ok()?.pop()).await;
    assert_eq!(first.schedule.as_deref(), Some("often"));
    cluster.nodes[0].restart().await;
    let later = async || files.snapshots("/d").await.ok().filter(|all| all[0].id > first.id);
    assert_eq!(eventually("the first is dropped", later).await.len(), 2);
    assert_eq!(files.snapshot_roots().await.unwrap()[0].schedules[0].keep, 2);
}

#[tokio::test]
async fn events_are_recorded_once_asked_for_and_outlast_a_crash() {
    use EventKind::*;
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    let client = cluster.client().await;
    let files = client.files();
    files.mkdir("/before").await.unwrap();
    let after = Some(client.ask(GetEvents { after: None }).await.unwrap().latest);
    files.write("/a/f", "x").await.unwrap();
    client.create_table("t", ["f"]).await.unwrap().put("r", "f", "q", "v").await.unwrap();
    files.rename("/a/f", "/a/g").await.unwrap();
    files.mkdir("/a/g").await.unwrap_err();
    files.remove_all("/a").await.unwrap();
    cluster.kill_all();
    cluster.start_all().await;

    let found = client.ask(GetEvents { after }).await.unwrap();
    assert_eq!(Vec::from_iter(found.batches.iter().map(|batch| batch.id)), [1, 2, 3]);
    let events = found.batches.iter().flat_map(|batch| &batch.events);
    assert_eq!(
        Vec::from_iter(events.map(|event| (event.kind(), &*event.path))),
        [(Create, "/a"), (Create, "/a/f"), (Close, "/a/f"), (Rename, "/a/f"), (Unlink, "/a")]
    );
    let refusal = cluster.client_as("bob").await.ask(GetEvents { after }).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
}
