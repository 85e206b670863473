//! What earlier versions stored still opens, whole. `tests/fixtures/README.md` says how to add to this.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use basalt_client::Client;
use basalt_harness::{Cluster, eventually};
use basalt_proto::namenode::GetEvents;
use basalt_proto::version;

use crate::credentials::{issue_token, look_up_token};
use crate::holdings::{LASTING_UNDO, describe, describe_files, describe_tables, fill};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures")
}

fn tar(cluster: &Cluster, action: &str, archive: &Path, members: &[&str]) {
    let mut tar = Command::new("tar");
    tar.current_dir(cluster.scratch())
        .args(["--numeric-owner", "--no-same-owner", action])
        .arg(archive)
        .args(members);
    assert!(tar.status().unwrap().success());
}

/// It is secure, so that it holds grants and its owners are the same on every machine.
fn plan(settings: &[&str]) -> Cluster {
    let mut cluster = Cluster::plan(1, settings).secured();
    cluster.nodes[0].dir = cluster.scratch().join("data");
    cluster
}

#[tokio::test]
async fn every_fixture_opens_whole() {
    let archives = std::fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path());
    let archives =
        Vec::from_iter(archives.filter(|path| path.extension().is_some_and(|it| it == "tgz")));
    assert!(!archives.is_empty());
    for archive in archives {
        let (mut old, mut new) = (plan(&[]), plan(&[]));
        tar(&old, "-xzf", &archive, &[]);
        let read = |name| std::fs::read_to_string(old.scratch().join(name)).unwrap();
        let (backed_up, listed) = (read("backed-up.txt"), read("listed.txt"));
        tokio::join!(old.start_all(), new.start_all());

        let client = old.client().await;
        client.files().recover_lease("/open").await.unwrap();
        assert_eq!(client.files().read("/open").await.unwrap(), "synced", "{archive:?}");
        assert_eq!(
            client.table("late").get("r").await.unwrap().unwrap().counter("f", "n"),
            Some(7)
        );
        client.files().remove("/open").await.unwrap();
        client.drop_table("late").await.unwrap();
        if let Ok(frozen) = std::fs::read_to_string(old.scratch().join("frozen.txt")) {
            check_snapshots(&client, &frozen).await;
        }
        // The first line is the root's, whose time has just changed.
        assert_eq!(
            describe(&client).await.split_once('\n').unwrap().1,
            backed_up.split_once('\n').unwrap().1,
            "{archive:?}"
        );
        assert_eq!(client.table("t").increment("counter", "g", "n", 1).await.unwrap(), 42);
        old.ok("fs fsck --verify /").await;
        eventually("the version rises by itself", async || {
            (old.json("admin upgrade status").await[0]["finished"] == true).then_some(())
        })
        .await;
        old.ok("admin quorum check").await;
        // Earlier fixtures have no such listing.
        let off =
            std::fs::read_to_string(old.scratch().join("switched-off.txt")).unwrap_or_default();
        assert_eq!(client.status().await.unwrap().switches_off.concat(), off, "{archive:?}");

        let revoked =
            std::fs::read_to_string(old.scratch().join("revoked.txt")).unwrap_or_default();
        assert_eq!(old.ok("admin revoke").await.trim(), revoked, "{archive:?}");
        if !revoked.is_empty() {
            // The first token has expired by now, and the next one reads its record to sweep it away.
            assert_eq!(issue_token(&old, "bob").await.id, 3, "{archive:?}");
            assert!(look_up_token(&old, 2).await.is_err());
        }

        new.ok(&format!("restore {}", old.scratch().join("backups").display())).await;
        assert_eq!(describe(&new.client().await).await, backed_up, "{archive:?}");
        let paths = old
            .json("admin fsimage ls image")
            .await
            .into_iter()
            .map(|it| format!("{}\n", it["path"]));
        assert_eq!(paths.collect::<String>(), listed, "{archive:?}");
    }
}

/// Leaves a snapshot whose files have since changed in every way, and returns what it holds.
async fn fill_snapshots(client: &Client) -> String {
    let files = client.files();
    client.ask(GetEvents { after: None }).await.unwrap();
    for name in ["cut", "deleted", "moved"] {
        files.copy("/data/blocks", &format!("/versions/{name}"), <_>::default()).await.unwrap();
    }
    let mut writer = files.create("/versions/open").await.unwrap();
    writer.write_bytes("flushed".into()).await.unwrap();
    writer.flush().await.unwrap();
    files.create_snapshot("/versions", "first").await.unwrap();
    writer.write_bytes(" later".into()).await.unwrap();
    writer.close().await.unwrap();
    files.truncate("/versions/cut", 1500).await.unwrap();
    files.remove("/versions/deleted").await.unwrap();
    files.rename("/versions/moved", "/versions/elsewhere").await.unwrap();
    files.schedule_snapshots("/versions", "rare", Duration::from_hours(1 << 24), 3).await.unwrap();
    let is_taken = async || files.snapshots("/versions").await.ok()?.get(1).map(drop);
    eventually("the schedule has taken a snapshot", is_taken).await;
    describe_files(client, "/versions/.snapshot").await
}

/// Checks what `fill_snapshots` left, and removes it.
async fn check_snapshots(client: &Client, frozen: &str) {
    let files = client.files();
    assert_eq!(describe_files(client, "/versions/.snapshot").await, frozen);
    assert_eq!(files.snapshot_roots().await.unwrap()[0].schedules[0].keep, 3);
    let events = client.ask(GetEvents { after: Some(0) }).await.unwrap();
    assert_eq!(events.batches[0].events[0].path, "/versions");
    files.unschedule_snapshots("/versions", "rare").await.unwrap();
    for snapshot in files.snapshots("/versions").await.unwrap() {
        files.drop_snapshot("/versions", &snapshot.name).await.unwrap();
    }
    files.remove_all("/versions").await.unwrap();
}

#[tokio::test]
async fn a_cluster_that_is_held_at_the_first_version_is_backed_up() {
    let (mut old, mut new) = (plan(&[]), plan(&[]));
    tar(&old, "-xzf", &fixtures().join("format-1.tgz"), &[]);
    // The version cannot rise while no master runs.
    old.nodes[0].args.push("--roles=namenode,datanode".into());
    old.nodes[0].start();
    basalt_node::upgrade::hold(&old.client().await, version::FIRST).await.unwrap();
    old.nodes[0].kill();
    old.nodes[0].args.pop();
    tokio::join!(old.start_all(), new.start_all());

    let client = old.client().await;
    client.files().recover_lease("/open").await.unwrap();
    let made = old.cli(["backup", "held"]).await;
    assert!(made.stderr.contains("not of one instant"), "{}", made.stderr);
    new.ok(&format!("restore {}", old.scratch().join("held").display())).await;
    assert_eq!(new.ok("fs cat /open").await, "synced");
    let restored = new.client().await;
    assert_eq!(
        describe_files(&restored, "/data/deep").await,
        describe_files(&client, "/data/deep").await
    );
    assert_eq!(describe_tables(&restored).await, describe_tables(&client).await);
}

#[tokio::test]
#[ignore = "it writes the fixture that FIXTURE names"]
async fn write_a_fixture() {
    let archive = fixtures().join(std::env::var("FIXTURE").unwrap()).with_extension("tgz");
    assert!(!archive.exists(), "a fixture is never replaced");
    let mut cluster = plan(&[LASTING_UNDO]);
    cluster.start_all().await;
    fill(&cluster).await;
    cluster.ok("table grant t alice read").await;
    cluster.ok("admin switch merges off").await;
    std::fs::write(cluster.scratch().join("switched-off.txt"), "merges").unwrap();
    cluster.ok("admin revoke 1234567890abcdef").await;
    std::fs::write(cluster.scratch().join("revoked.txt"), "1234567890abcdef").unwrap();
    issue_token(&cluster, "alice").await;
    let cancelled = issue_token(&cluster, "alice").await.id;
    cluster.ok(&format!("admin revoke --delegation-token {cancelled}")).await;
    // The quorums' states get onto the disk, and all that follows is only in logs.
    cluster.nodes[0].terminate().await;
    cluster.start_all().await;
    let client = cluster.client().await;
    cluster.ok("backup backups").await;
    cluster.ok("admin fsimage save image").await;
    let paths = cluster
        .json("admin fsimage ls image")
        .await
        .into_iter()
        .map(|it| format!("{}\n", it["path"]));
    std::fs::write(cluster.scratch().join("listed.txt"), paths.collect::<String>()).unwrap();
    std::fs::write(cluster.scratch().join("backed-up.txt"), describe(&client).await).unwrap();

    std::fs::write(cluster.scratch().join("frozen.txt"), fill_snapshots(&client).await).unwrap();
    let mut writer = client.files().create("/open").await.unwrap();
    writer.write_bytes("synced".into()).await.unwrap();
    writer.sync().await.unwrap();
    // It must stay as it was.
    let mut appender = client.files().append_atomically("/data/blocks").await.unwrap();
    appender.write_bytes(vec![1; 2000].into()).await.unwrap();
    appender.sync().await.unwrap();
    client.create_table("late", ["f"]).await.unwrap().increment("r", "f", "n", 7).await.unwrap();
    cluster.kill_all();
    // RocksDB's diaries name the place where it ran, and the clock's file names that machine's boot.
    tar(
        &cluster,
        "-czf",
        &archive,
        &[
            "--exclude=LOG*",
            "--exclude=data/logs",
            "--exclude=data/clock",
            "data",
            "backups",
            "image",
            "listed.txt",
            "backed-up.txt",
            "switched-off.txt",
            "revoked.txt",
            "frozen.txt",
        ],
    );
}
