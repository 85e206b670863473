//! `basalt fs snapshot`, and copies that share blocks.

use basalt_client::{CreateOptions, FileSystem};
use basalt_harness::{Cluster, eventually};
use serde_json::json;

use crate::attributes::pattern;

async fn blocks(files: &FileSystem, path: &str) -> Vec<i64> {
    files.block_locations(path, 0..u64::MAX).await.unwrap().iter().map(|it| it.id).collect()
}

#[tokio::test]
async fn a_snapshot_shows_a_mistake_and_undoes_it() {
    let shell = Cluster::start_with(1, &["namenode.replication=2"]).await;
    let files = shell.client().await.files();
    for path in ["/d/.hidden", "/d/log", "/d/old", "/d/tree/file"] {
        files.write(path, "12345").await.unwrap();
    }
    assert_eq!(shell.ok("fs snapshot create /d a").await, "/d/.snapshot/a\n");
    shell.fails("fs snapshot create /d a", "/d").await;
    shell.ok("fs rm -r --skip-trash /d/tree /d/.hidden").await;
    shell.ok("fs mv /d/old /d/new").await;
    shell.cli_with_input(["fs", "append", "-", "/d/log"], b"6").await.text();
    let unnamed = shell.ok("fs snapshot create /d").await;
    let unnamed = unnamed.trim_end().strip_prefix("/d/.snapshot/").unwrap();
    shell.ok(&format!("fs snapshot rename /d {unnamed} b")).await;

    let listed = shell.ok("fs snapshot list /d").await;
    assert_eq!(Vec::from_iter(listed.lines().map(|line| &line[..4])), ["a\t20", "b\t20"]);
    assert_eq!(shell.json("fs snapshot list /d").await[1]["path"], "/d/.snapshot/b");
    for line in ["fs snapshot diff /d a b", "fs snapshot diff /d a"] {
        let printed = shell.ok(line).await;
        let mut lines = Vec::from_iter(printed.lines());
        lines.sort_unstable();
        assert_eq!(lines, ["-\t./.hidden", "-\t./tree", "M\t.", "M\t./log", "R\t./old -> ./new"]);
    }
    let renamed = json!({ "change": "renamed", "path": "new", "to": "old", "directory": false });
    assert!(shell.json("fs snapshot diff /d . a").await.contains(&renamed));
    shell.fails("fs snapshot diff /d a absent", "absent").await;
    assert_eq!(shell.ok("fs tail /d/.snapshot/a/log").await, "12345");

    eventually("the snapshots' bytes to be counted", async || {
        (shell.ok("fs du --snapshots /d").await == "11\t10\t/d\n").then_some(())
    })
    .await;
    assert_eq!(shell.ok("fs quota /d").await, "names\t3\tnone\nspace\t42\tnone\nsnapshots\t20\n");
    for line in
        ["rm -r /d", "rm -r --skip-trash /d", "rm /d/.snapshot/a/log", "rm -r /d/.snapshot/a"]
    {
        shell.fails(&format!("fs {line}"), "`basalt fs snapshot drop`").await;
    }

    shell.ok("fs cp -rp /d/.snapshot/a/tree /d/").await;
    assert_eq!(
        blocks(&files, "/d/tree/file").await,
        blocks(&files, "/d/.snapshot/a/tree/file").await
    );
    shell.ok("fs cp -rpf /d/.snapshot/a/. /d").await;
    for name in ["a", "b"] {
        shell.ok(&format!("fs snapshot drop /d {name}")).await;
    }
    assert_eq!(shell.ok("fs cat /d/.hidden /d/log /d/tree/file").await, "12345".repeat(3));
    shell.ok("fs rm -r /d").await;
}

#[tokio::test]
async fn an_owner_who_is_allowed_schedules_snapshots() {
    let shell = Cluster::start(1).await;
    shell.ok("fs mkdir /d").await;
    shell.ok("fs chown ann /d").await;
    let schedule = async || {
        let mut command =
            shell.command("fs snapshot schedule /d hourly --every 1h --keep 2".split(' '));
        command.env("BASALT_USER", "ann").output().await.unwrap().status.success()
    };
    assert!(!schedule().await);
    shell.ok("fs snapshot allow /d").await;
    assert!(schedule().await);
    let first =
        eventually("a snapshot", async || shell.json("fs snapshot list /d").await.pop()).await;
    assert_eq!(first["schedule"], "hourly");
    let listed = shell.ok("fs snapshot list").await;
    assert!(
        listed.starts_with("/d\t") && listed.ends_with("\tallowed\thourly: every 1h, keep 2\n"),
        "{listed}"
    );
    let schedules = json!([{ "name": "hourly", "every_seconds": 3600.0, "keep": 2 }]);
    assert_eq!(shell.json("fs snapshot list").await[0]["schedules"], schedules);

    shell.fails("fs snapshot disallow /d", "snapshots").await;
    shell.ok("fs snapshot unschedule /d hourly").await;
    for snapshot in shell.json("fs snapshot list /d").await {
        shell.ok(&format!("fs snapshot drop /d {}", snapshot["snapshot"].as_str().unwrap())).await;
    }
    shell.ok("fs snapshot disallow /d").await;
    assert_eq!(shell.ok("fs snapshot list").await, "");
}

#[tokio::test]
async fn a_copy_shares_blocks_unless_it_must_not() {
    let shell = Cluster::start(1).await;
    let (files, bytes) = (shell.client().await.files(), pattern(3000));
    let small_blocks = CreateOptions::new().block_size(1024);
    let mut source = files.create_with("/in/f", small_blocks).await.unwrap();
    source.write_bytes(bytes.clone().into()).await.unwrap();
    source.flush().await.unwrap();
    shell.ok("fs cp /in/f /while-open").await;
    source.close().await.unwrap();

    files.write("/replaced", "old").await.unwrap();
    shell.fails("fs cp /in/f /replaced", "already exists").await;
    shell.ok("fs cp -f /in/f /replaced").await;
    shell.ok("fs cp --block-size 1KiB /in/f /alike").await;
    shell.ok("fs cp --block-size 2KiB /in/f /larger").await;
    files.mkdir("/out").await.unwrap();
    shell.ok("fs cp -r /in /out").await;
    shell.fails("fs cp -r /in /out", "as does all the rest").await;

    let original = blocks(&files, "/in/f").await;
    files.remove_all("/in").await.unwrap();
    for (path, count, is_shared) in [
        ("/replaced", 3, true),
        ("/alike", 3, true),
        ("/out/in/f", 3, true),
        ("/while-open", 3, false),
        ("/larger", 2, false),
    ] {
        let found = blocks(&files, path).await;
        assert_eq!((found.len(), found == original), (count, is_shared), "{path}");
        assert_eq!(files.read(path).await.unwrap(), bytes, "{path}");
    }
}
