//! Appends, reads and copies give all or nothing.

use std::fs;
use std::os::unix::net::UnixListener;

use basalt_client::{CreateOptions, FileSystem};
use basalt_harness::{Cluster, binary, eventually};
use futures::TryStreamExt;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::attributes::pattern;

const MIB: usize = 1 << 20;

async fn write(files: &FileSystem, path: &str, block_size: usize, bytes: Vec<u8>) {
    let layout = CreateOptions::new().block_size(block_size as u64).overwrite(true);
    let mut writer = files.create_with(path, layout).await.unwrap();
    writer.write_bytes(bytes.into()).await.unwrap();
    writer.close().await.unwrap();
}

async fn append(files: &FileSystem, path: &str, bytes: Vec<u8>) {
    let mut writer = files.append(path).await.unwrap();
    writer.write_bytes(bytes.into()).await.unwrap();
    writer.close().await.unwrap();
}

#[tokio::test]
async fn an_append_that_is_interrupted_or_killed_leaves_nothing() {
    let shell = Cluster::start(1).await;
    let files = shell.client().await.files();
    // It ends within its first block, or goes on beyond it, or begins at a block's edge.
    for (signal, block_size, length) in [
        (Signal::INT, 64 * MIB, 700),
        (Signal::INT, MIB, 700),
        (Signal::KILL, MIB, 700),
        (Signal::TERM, MIB, MIB),
    ] {
        write(&files, "/log", block_size, pattern(length)).await;
        let mut command = shell.command(["fs", "append", "-", "/log"]).spawn().unwrap();
        let mut input = command.stdin.take().unwrap();
        // That is more than the command can hold, so some has reached the data nodes.
        input.write_all(&vec![7; 24 * MIB]).await.unwrap();
        assert_eq!(files.read("/log").await.unwrap().len(), length);
        assert_eq!(files.stat("/log").await.unwrap().len(), length as u64);
        kill_process(Pid::from_raw(command.id().unwrap() as i32).unwrap(), signal).unwrap();
        assert!(!command.wait().await.unwrap().success());
        if signal == Signal::KILL {
            files.recover_lease("/log").await.unwrap();
        }
        shell.cli_with_input(["fs", "append", "-", "/log"], b"again").await.text();
        assert!(files.read("/log").await.unwrap() == [&pattern(length)[..], b"again"].concat());
        assert_eq!(files.summarize("/").await.unwrap().length, length as u64 + 5);
    }
    shell.ok("fs fsck --verify /").await;
}

#[tokio::test]
async fn an_atomic_append_is_rolled_back_after_a_restart_of_every_node() {
    let mut cluster = Cluster::start(3).await;
    let files = cluster.client().await.files();
    write(&files, "/log", 4096, pattern(700)).await;
    let mut writer = files.append_atomically("/log").await.unwrap();
    writer.write_bytes(vec![7; 10_000].into()).await.unwrap();
    writer.sync().await.unwrap();
    assert_eq!(files.read("/log").await.unwrap().len(), 700);
    cluster.kill_all();
    cluster.start_all().await;
    files.recover_lease("/log").await.unwrap();
    assert!(writer.close().await.is_err());
    assert_eq!(files.read("/log").await.unwrap(), pattern(700));
    eventually("the block has its replicas", async || {
        let blocks = files.block_locations("/log", 0..u64::MAX).await.unwrap();
        (blocks.len() == 1 && blocks[0].holders.len() == 3).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_read_never_joins_two_versions_of_a_file() {
    let cluster = Cluster::start(1).await;
    let files = cluster.client().await.files();
    // The new bytes come in other blocks, or in the same one before it is opened or while it is read.
    for (block_size, length, has_begun) in
        [(MIB, 3 * MIB, true), (64 * MIB, MIB, false), (64 * MIB, 48 * MIB, true)]
    {
        write(&files, "/f", block_size, vec![1; length]).await;
        let reader = files.open("/f").await.unwrap();
        let mut pieces = reader.stream(0..reader.len());
        if has_begun {
            pieces.try_next().await.unwrap();
        }
        files.truncate("/f", 1000).await.unwrap();
        append(&files, "/f", vec![2; length]).await;
        // Until the old blocks are deleted, they may be read to their end.
        eventually("the old blocks are deleted", async || {
            (files.data_nodes().await.unwrap()[0].used < (length + MIB / 2) as u64).then_some(())
        })
        .await;
        let failure = loop {
            match pieces.try_next().await {
                Ok(piece) => assert!(!piece.expect("it fails").contains(&2), "it has new bytes"),
                Err(failure) => break failure,
            }
        };
        assert!(failure.to_string().contains("truncated since it was opened"), "{failure}");
    }

    write(&files, "/f", MIB, pattern(1000)).await;
    let reader = files.open("/f").await.unwrap();
    append(&files, "/f", vec![2; 1000]).await;
    assert_eq!(
        reader.read_at(0, 5000).await.unwrap(),
        pattern(1000),
        "an append is no new version"
    );
}

#[tokio::test]
async fn running_a_failed_tree_copy_again_completes_it() {
    let shell = Cluster::start(1).await;
    let (files, local) = (shell.client().await.files(), |name: &str| shell.scratch().join(name));
    fs::create_dir_all(local("photos/old")).unwrap();
    for number in 0..20 {
        fs::write(local(&format!("photos/old/{number}")), format!("photo {number}")).unwrap();
    }
    let list = async |top: &str| shell.ok(&format!("fs ls -R {top}")).await.lines().count();
    for (top, again) in [("/forced", "-rf"), ("/plain", "-r")] {
        let obstacle = UnixListener::bind(local("photos/old/socket")).unwrap();
        shell.fails(&format!("fs put -r -j 1 photos {top}"), "socket").await;
        drop(obstacle);
        fs::remove_file(local("photos/old/socket")).unwrap();
        shell.ok(&format!("fs put {again} photos {top}")).await;
        assert_eq!(files.read(&format!("{top}/old/19")).await.unwrap(), "photo 19");
        assert_eq!((list(top).await, files.xattrs(top).await.unwrap().len()), (21, 0));
    }

    // A merge into a directory that was there is completed too, and so are files beside a tree.
    fs::write(local("index"), "index").unwrap();
    files.write("/merged/photos/old/3", "photo 3").await.unwrap();
    files.write("/merged/index", "index").await.unwrap();
    shell.ok("fs put -r index photos /merged").await;
    assert_eq!(list("/merged").await, 23);
    shell.fails("fs put -r index photos /merged", "already exists").await;

    // Only `-f` replaces what has changed in an unfinished copy since.
    files.write("/plain/zz", "").await.unwrap();
    shell.ok("fs chmod 600 /plain/zz").await;
    let get_as_bob =
        || shell.command("fs get -r -j 1 /plain out".split(' ')).env("BASALT_USER", "bob").output();
    assert!(!get_as_bob().await.unwrap().status.success());
    fs::write(local("out/old/3"), "photo 4").unwrap();
    shell.fails("fs get -r /plain out", "out/old/3 already exists").await;
    fs::remove_file(local("out/old/3")).unwrap();
    shell.ok("fs get -r /plain out").await;
    assert_eq!(walkdir::WalkDir::new(local("out")).into_iter().count(), 23);

    // A finished copy is a directory like any other.
    shell.ok("fs put -r photos /forced").await;
    assert_eq!(list("/forced/photos").await, 21);
}

#[tokio::test]
async fn a_url_is_never_a_local_path_and_one_of_this_cluster_is_a_path() {
    let shell = Cluster::start(1).await;
    let host = shell.hosts();
    shell.ok("table create t f").await;
    shell.client().await.files().write("/dir/file", "text").await.unwrap();
    for line in ["backup URL", "export t URL.csv", "fs get -r /dir URL", "config hadoop --out URL"]
    {
        shell
            .fails(&line.replace("URL", &format!("hdfs://{host}:8020/offsite")), "not a URL")
            .await;
    }
    assert!(!shell.scratch().join("hdfs:").exists());

    for start in [
        format!("hdfs://{host}:8020"),
        format!("hdfs://{host}"),
        "hdfs://basalt".into(),
        "hdfs://".into(),
    ] {
        assert_eq!(shell.ok(&format!("fs cat {start}/dir/f*")).await, "text");
    }
    let line = ["fs", "cat", &format!("hdfs://{host}:8020/dir/file")];
    assert_eq!(
        shell.command(line).env_remove("BASALT_CLUSTER").output().await.unwrap().stdout,
        b"text"
    );
    for other in [format!("{host}:9000"), format!("{host}9:8020")] {
        shell.fails(&format!("fs rm hdfs://{other}/dir/file"), "no name node of the cluster").await;
    }
    shell.fails("fs rm s3a://bucket/dir/file", "nor an hdfs:// address").await;
    assert_eq!(shell.ok("fs cat /dir/file").await, "text");
}

#[tokio::test]
async fn a_local_file_is_synced_before_it_replaces_another() {
    let shell = Cluster::start(1).await;
    shell.client().await.files().write("/file", "text").await.unwrap();
    shell.ok("table create t f").await;
    fs::write(shell.scratch().join("out.csv"), "old").unwrap();
    for line in ["fs get -f /file out.csv", "export -f t out.csv"] {
        let mut strace = Command::new("strace");
        strace.args(["-f", "-qq", "-e", "trace=/sync$|^rename", "-o", "calls"]).arg(binary());
        strace
            .args(line.split(' '))
            .env("BASALT_CLUSTER", shell.hosts())
            .current_dir(shell.scratch());
        let output = strace.output().await.expect("run `scripts/install-packages.sh strace`");
        assert!(output.status.success(), "{output:?}");
        let calls = fs::read_to_string(shell.scratch().join("calls")).unwrap();
        let is_rename = calls.lines().filter(|it| it.contains('(')).map(|it| it.contains("rename"));
        assert_eq!(Vec::from_iter(is_rename), [false, true, false], "{calls}");
    }
}
