//! Files, through the SDK and the shell.

use std::fs;
use std::io::SeekFrom;
use std::path::Path;
use std::time::Duration;

use basalt_client::{CreateOptions, ErrorKind, FileSystem};
use basalt_harness::{Cluster, Node, eventually};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

const BLOCK: usize = 64 << 10;
/// Fills the files whose replicas a test looks for on the nodes' disks.
const MARK: &str = "[a marked replica]";

async fn start(size: usize) -> (Cluster, FileSystem) {
    let cluster = Cluster::start_with(size, &["namenode.block_size=64KiB"]).await;
    let files = cluster.client().await.files();
    (cluster, files)
}

fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(length as u64).fill(&mut bytes[..]);
    bytes.into()
}

fn marked(length: usize) -> Bytes {
    MARK.bytes().cycle().take(length).collect()
}

fn marked_replicas(node: &Node) -> usize {
    fn count(path: &Path) -> usize {
        match fs::read_dir(path) {
            Ok(entries) => entries.flatten().map(|entry| count(&entry.path())).sum(),
            Err(_) => fs::read(path)
                .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(MARK))
                .into(),
        }
    }
    count(&node.dir)
}

async fn until_no_marked_replicas(nodes: &[Node]) {
    let gone = async || nodes.iter().all(|node| marked_replicas(node) == 0).then_some(());
    eventually("the replicas are deleted", gone).await;
}

async fn names(files: &FileSystem, path: &str) -> Vec<String> {
    files.list(path).map_ok(|entry| entry.name().to_owned()).try_collect().await.unwrap()
}

async fn round_trips(size: usize, blocks: usize) {
    let (_cluster, files) = start(size).await;
    for length in [0, 1, 513, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK] {
        files.write("/sized", noise(length)).await.unwrap();
        assert_eq!(files.stat("/sized").await.unwrap().len(), length as u64);
        assert!(files.read("/sized").await.unwrap() == noise(length), "{length} bytes");
    }

    let contents = noise(blocks * 4096 + 77);
    let mut writer =
        files.create_with("/a/b/long", CreateOptions::new().block_size(4096)).await.unwrap();
    for piece in contents.chunks(10_007) {
        writer.write_all(piece).await.unwrap();
    }
    writer.close().await.unwrap();
    assert!(files.read("/a/b/long").await.unwrap() == contents);

    let mut reader = files.open("/a/b/long").await.unwrap();
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..40 {
        let start = rng.random_range(0..=contents.len());
        let wanted = rng.random_range(0..20_000);
        let expected = contents.slice(start..contents.len().min(start + wanted));
        assert!(
            reader.read_at(start as u64, wanted).await.unwrap() == expected,
            "{wanted} at {start}"
        );
        let mut read = Vec::new();
        reader.seek(SeekFrom::Start(start as u64)).await.unwrap();
        (&mut reader).take(wanted as u64).read_to_end(&mut read).await.unwrap();
        assert!(read == expected, "{wanted} after a seek to {start}");
    }
}

#[tokio::test]
async fn bytes_round_trip_across_blocks_on_one_node() {
    // More blocks than one look-up returns.
    round_trips(1, 270).await;
}

#[tokio::test]
async fn bytes_round_trip_across_blocks_on_three_nodes() {
    round_trips(3, 20).await;
}

#[tokio::test]
async fn a_listing_of_several_pages_is_complete_and_in_order() {
    let (_cluster, files) = start(1).await;
    let expected: Vec<_> = (0..2100).map(|number| format!("{number:04}")).collect();
    let make = async |name: &String| files.mkdir_all(&format!("/wide/{name}")).await.unwrap();
    stream::iter(expected.iter().rev()).for_each_concurrent(200, make).await;
    assert_eq!(names(&files, "//wide/").await, expected);
    assert_eq!(files.summarize("/").await.unwrap().directories, 2102);

    files.remove_all("/wide").await.unwrap();
    assert_eq!(names(&files, "/").await, [""; 0]);
}

#[tokio::test]
async fn readers_and_writers_follow_renames() {
    let (_cluster, files) = start(3).await;
    let contents = noise(3 * BLOCK);
    files.write("/final", "old").await.unwrap();
    let mut writer = files.create("/work/part").await.unwrap();
    writer.write_bytes(contents.slice(..BLOCK + 5)).await.unwrap();
    writer.flush().await.unwrap();
    let reader = files.open("/work/part").await.unwrap();
    files.rename("/work", "/done").await.unwrap();
    writer.write_bytes(contents.slice(BLOCK + 5..)).await.unwrap();
    writer.close().await.unwrap();

    assert_eq!(
        files.rename("/done/part", "/final").await.unwrap_err().kind(),
        ErrorKind::AlreadyExists
    );
    assert_eq!(files.read("/final").await.unwrap(), "old");
    files.rename_over("/done/part", "/final").await.unwrap();
    assert!(files.read("/final").await.unwrap() == contents);
    assert!(reader.read_at(0, contents.len()).await.unwrap() == contents[..BLOCK + 5]);
    assert_eq!(names(&files, "/").await, ["done", "final"]);
}

async fn synced_bytes_survive(size: usize) {
    let (mut cluster, files) = start(size).await;
    let contents = noise(2 * BLOCK + 1234);
    files.write("/closed", contents.clone()).await.unwrap();
    let mut writer = files.create("/open").await.unwrap();
    for piece in contents.chunks(50_001) {
        writer.write_all(piece).await.unwrap();
        writer.sync().await.unwrap();
    }
    // Dropping it would start the recovery.
    std::mem::forget(writer);
    cluster.kill_all();
    cluster.start_all().await;

    let files = cluster.client().await.files();
    assert!(files.read("/closed").await.unwrap() == contents);
    assert!(files.read("/open").await.unwrap() == contents);
    files.recover_lease("/open").await.unwrap();
    let status = files.stat("/open").await.unwrap();
    assert_eq!((status.is_open(), status.len()), (false, contents.len() as u64));
    cluster.kill_all();
    cluster.start_all().await;
    assert!(files.read("/open").await.unwrap() == contents);
}

#[tokio::test]
async fn a_synced_open_file_survives_a_kill_of_its_only_node() {
    synced_bytes_survive(1).await;
}

#[tokio::test]
async fn a_synced_open_file_survives_a_kill_of_all_three_nodes() {
    synced_bytes_survive(3).await;
}

#[tokio::test]
async fn a_writer_whose_file_was_recovered_or_deleted_is_fenced() {
    let (cluster, files) = start(3).await;
    let other = cluster.client().await.files();
    let mut writer = files.create("/log").await.unwrap();
    writer.write_all(b"kept").await.unwrap();
    writer.sync().await.unwrap();
    assert_eq!(other.create("/log").await.unwrap_err().kind(), ErrorKind::FileBusy);
    other.recover_lease("/log").await.unwrap();
    writer.write_all(b", and more").await.unwrap();
    assert_eq!(writer.sync().await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(writer.close().await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(other.read("/log").await.unwrap(), "kept");

    let mut writer = files.create("/a/b/doomed").await.unwrap();
    writer.write_all(b"lost").await.unwrap();
    writer.sync().await.unwrap();
    other.remove_all("/a").await.unwrap();
    assert_eq!(writer.close().await.unwrap_err().kind(), ErrorKind::Fenced);
}

#[tokio::test]
async fn an_interrupted_put_leaves_nothing_and_spares_the_old_file() {
    let (cluster, files) = start(1).await;
    let node = &cluster.nodes[0];
    files.write("/old", "intact").await.unwrap();
    for (signal, path) in
        [(Signal::INT, "/new/file"), (Signal::KILL, "/new/file"), (Signal::KILL, "/old")]
    {
        let before = marked_replicas(node);
        let mut put = cluster.command(["fs", "put", "-f", "-", path]).spawn().unwrap();
        let mut input = put.stdin.take().unwrap();
        input.write_all(&marked(3 << 19)).await.unwrap();
        eventually("blocks arrive", async || (marked_replicas(node) > before + 1).then_some(()))
            .await;
        kill_process(Pid::from_raw(put.id().unwrap() as i32).unwrap(), signal).unwrap();
        assert!(!put.wait().await.unwrap().success());
        assert_eq!(names(&files, "/").await, ["old"]);
        assert_eq!(files.read("/old").await.unwrap(), "intact");
        if signal == Signal::INT {
            until_no_marked_replicas(&cluster.nodes).await;
        }
    }
    cluster.cli_with_input(["fs", "put", "-", "/new/file"], b"again").await.text();
    assert_eq!(files.read("/new/file").await.unwrap(), "again");
}

#[tokio::test]
async fn deleted_files_give_their_space_back_even_on_a_node_that_was_down() {
    let (mut cluster, files) = start(3).await;
    files.write("/kept", noise(BLOCK)).await.unwrap();
    files.write("/replaced", marked(BLOCK)).await.unwrap();
    files.write("/tree/a/closed", marked(40 * BLOCK)).await.unwrap();
    let mut writer = files.create("/tree/b/open").await.unwrap();
    writer.write_bytes(marked(1000)).await.unwrap();
    writer.sync().await.unwrap();
    std::mem::forget(writer);
    assert_eq!(cluster.nodes.iter().map(marked_replicas).collect::<Vec<_>>(), [42; 3]);

    cluster.nodes[2].kill();
    files.remove_all("/tree").await.unwrap();
    files.write("/replaced", "new").await.unwrap();
    until_no_marked_replicas(&cluster.nodes[..2]).await;
    cluster.start_all().await;
    until_no_marked_replicas(&cluster.nodes).await;
    assert!(files.read("/kept").await.unwrap() == noise(BLOCK));
}

#[tokio::test]
async fn any_one_node_of_three_can_be_lost() {
    let (mut cluster, files) = start(3).await;
    let contents = noise(5 * BLOCK + 9);
    files.write("/before", contents.clone()).await.unwrap();
    for lost in 0..3 {
        let (open, written) = (format!("/open-{lost}"), format!("/without-{lost}"));
        let mut writer = files.create(&open).await.unwrap();
        writer.write_all(b"synced").await.unwrap();
        writer.sync().await.unwrap();
        std::mem::forget(writer);

        cluster.nodes[lost].kill();
        files.write(&written, contents.clone()).await.unwrap();
        files.recover_lease(&open).await.unwrap();
        assert!(files.read("/before").await.unwrap() == contents);
        for earlier in 0..=lost {
            assert!(files.read(&format!("/without-{earlier}")).await.unwrap() == contents);
            assert_eq!(files.read(&format!("/open-{earlier}")).await.unwrap(), "synced");
        }
        cluster.start_all().await;
    }
}

#[tokio::test]
async fn one_live_data_node_of_three_takes_only_files_that_ask_for_one_replica() {
    // The two that die are workers, so the quorum stays.
    let mut cluster = Cluster::start_with(1, &["namenode.dead_after=3s"]).await;
    for _ in 0..2 {
        cluster.add_worker().await;
    }
    cluster.nodes[1..].iter_mut().for_each(Node::kill);
    let client = cluster.client().await;
    let problem = eventually("the deaths are noticed", async || {
        client
            .status()
            .await
            .ok()?
            .files_problem
            .filter(|problem| problem.contains("alive: 1 of 3"))
    });
    problem.await;

    let files = client.files();
    let hasty = client.with_timeout(Duration::from_secs(3)).unwrap().files();
    let refusal = hasty.write("/file", "two copies").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::TimedOut, "{refusal}");
    assert_eq!(names(&files, "/").await, [""; 0]);
    let mut writer = files.create_with("/file", CreateOptions::new().replication(1)).await.unwrap();
    writer.write_all(b"one copy").await.unwrap();
    writer.close().await.unwrap();
    assert_eq!(files.read("/file").await.unwrap(), "one copy");
}

#[tokio::test]
async fn the_shell_stores_lists_moves_and_fetches() {
    let (cluster, files) = start(1).await;
    let shell = async |line: &str| cluster.cli(["fs"].into_iter().chain(line.split(' '))).await;
    let local = |name: &str| cluster.scratch().join(name);
    let contents = noise((2 << 20) + 3);
    fs::write(local("data.bin"), &contents).unwrap();
    fs::create_dir(local("out")).unwrap();

    for line in ["mkdir -p /a/b /c", "put data.bin /a/b", "mv /a/b /c", "get /c/b/data.bin out"] {
        assert_eq!(shell(line).await.text(), "");
    }
    assert!(fs::read(local("out/data.bin")).unwrap() == contents);
    assert!(shell("cat /c/b/data.bin").await.bytes() == contents);
    shell("get /c/b/data.bin /dev/null").await.text();
    assert_eq!(shell("du /c").await.text(), format!("{}\t/c\n", contents.len()));
    assert!(
        shell("stat /c/b/data.bin")
            .await
            .text()
            .contains(&format!("length       {}\n", contents.len()))
    );

    files.write("/a/two\nlines", "x").await.unwrap();
    let listing = shell("ls -R").await.text();
    let paths: Vec<_> = listing.lines().filter_map(|line| line.split(' ').next_back()).collect();
    assert_eq!(paths, ["/a", r"/a/two\x0alines", "/c", "/c/b", "/c/b/data.bin"]);

    cluster.cli_with_input(["fs", "put", "-", "/note"], b"short").await.text();
    shell("mv -f /note /c/b/data.bin").await.text();
    shell("get -f /c/b/data.bin out").await.text();
    assert_eq!(fs::read(local("out/data.bin")).unwrap(), b"short");
    assert_eq!(shell("get /c/b/data.bin -").await.text(), "short");
    shell("rm -r --skip-trash /a /c").await.text();
    assert_eq!(shell("ls").await.text(), "");
}

#[tokio::test]
async fn the_shell_fails_in_one_line_that_names_the_cause() {
    let (cluster, files) = start(1).await;
    files.write("/dir/file", "bytes").await.unwrap();
    let out = cluster.scratch().join("out");
    fs::create_dir(&out).unwrap();
    fs::write(out.join("local"), "mine").unwrap();
    let missing = "/nowhere: no such file or directory";
    let under_a_file = "/dir/file is a file, not a directory";
    for (line, cause) in [
        ("cat /nowhere", missing),
        ("get /nowhere out/new", missing),
        ("ls /nowhere", missing),
        ("stat /nowhere", missing),
        ("du /nowhere", missing),
        ("rm -r /nowhere", missing),
        ("mv /nowhere /dir", missing),
        ("mkdir /nowhere/x", "the directory /nowhere does not exist"),
        ("mv /dir/file /nowhere/", "the directory /nowhere does not exist"),
        ("put out/local /dir/file/x", under_a_file),
        ("mkdir -p /dir/file/x/y", under_a_file),
        ("cat /dir/file/x", under_a_file),
        ("cat /dir", "/dir is a directory"),
        ("rm /dir", "not empty"),
        ("ls relative", "must start with /"),
        ("put out/local /dir/file", "/dir/file already exists"),
        ("put out /x", "out is a directory"),
        ("put absent /x", "cannot read absent"),
        ("put - /dir", "standard input has no name"),
        ("get /dir/file out/local", "out/local already exists"),
        ("get /dir/file absent/x", "cannot write absent/x: No such file"),
        ("rm -r /.basalt/logs", "only Basalt itself"),
    ] {
        let error = cluster.cli(["fs"].into_iter().chain(line.split(' '))).await.error();
        assert!(error.contains(cause), "{line}: {error}");
    }
    assert_eq!(
        (fs::read_dir(&out).unwrap().count(), fs::read(out.join("local")).unwrap()),
        (1, b"mine".into())
    );
    assert_eq!(names(&files, "/").await, ["dir"]);
}
