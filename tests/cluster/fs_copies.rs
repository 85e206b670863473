//! The commands of `basalt fs` that take trees and patterns, and `tail`.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use basalt_harness::{Cluster, TIMEOUT};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

/// Each entry's name, mode, time and contents.
fn describe(path: &Path) -> String {
    let metadata = path.symlink_metadata().unwrap();
    if metadata.is_symlink() {
        return format!("-> {:?}", path.read_link().unwrap());
    }
    let contents = match path.read_dir() {
        Ok(entries) => {
            let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
            paths.sort();
            paths.iter().map(|it| format!("{:?} {}\n", it.file_name(), describe(it))).collect()
        }
        Err(_) => fs::read_to_string(path).unwrap(),
    };
    format!("{:o} {:?} [{contents}]", metadata.permissions().mode(), metadata.modified().unwrap())
}

fn stamp(path: &Path, mode: u32, second: u64) {
    let file = File::open(path).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    file.set_permissions(Permissions::from_mode(mode)).unwrap();
}

async fn paths(shell: &Cluster, line: &str) -> Value {
    shell.json(line).await.iter().map(|entry| entry["path"].clone()).collect()
}

#[tokio::test]
async fn a_tree_goes_in_across_and_out_unchanged() {
    let shell = Cluster::start(1).await;
    let tree = shell.scratch().join("tree");
    fs::create_dir_all(tree.join("a b/empty")).unwrap();
    for number in 0..40 {
        let file = tree.join(format!("a b/[{number}]é"));
        fs::write(&file, "text".repeat(number * number * number)).unwrap();
        stamp(&file, [0o400, 0o755, 0o640][number % 3], number as u64 + 1);
    }
    symlink("../nowhere", tree.join("link")).unwrap();
    for (directory, mode) in [("a b/empty", 0o1777), ("a b", 0o700), ("", 0o750)] {
        stamp(&tree.join(directory), mode, mode.into());
    }

    shell.ok("fs put -rp tree /in/").await;
    shell.ok("fs cp -rp -j 3 /in/tree /across").await;
    shell.ok("fs get -rp /across out").await;
    assert_eq!(describe(&shell.scratch().join("out")), describe(&tree));

    shell.fails("fs put -r tree /in", "already exists").await;
    shell.ok("fs put -rf tree/. /across").await;
    assert_eq!(paths(&shell, "fs ls /across").await, json!(["/across/a b", "/across/link"]));
    assert_eq!(shell.json("fs stat /across/link").await[0]["target"], "../nowhere");
    assert_eq!(
        shell.json("fs du /across").await[0]["length"],
        shell.json("fs du /in").await[0]["length"]
    );
    assert_eq!(shell.ok("fs du -h /in").await, "2.3 MiB\t/in\n");
    shell.fails("fs cp /in /other", "/in is a directory; -r copies it").await;
    shell.fails("fs cp -r /in //in/tree", "into itself").await;
    shell.fails("fs get -r /in -", "needs a place").await;
}

#[tokio::test]
async fn a_copy_does_not_follow_a_link_out_of_its_tree() {
    let shell = Cluster::start(1).await;
    let (files, local) = (shell.client().await.files(), |name| shell.scratch().join(name));
    files.write("/tree/dir/file", "new").await.unwrap();
    files.write("/flat/file", "new").await.unwrap();
    for directory in ["tree", "flat", "outside"] {
        fs::create_dir(local(directory)).unwrap();
    }
    fs::write(local("outside/file"), "old").unwrap();
    symlink("../outside", local("tree/dir")).unwrap();
    symlink("../outside/file", local("flat/file")).unwrap();
    shell.fails("fs get -rf /tree .", "tree/dir is a symbolic link").await;
    shell.ok("fs get -rf /flat .").await;
    assert_eq!(
        ["outside/file", "flat/file"].map(|name| fs::read_to_string(local(name)).unwrap()),
        ["old", "new"]
    );
}

#[tokio::test]
async fn patterns_match_as_in_a_shell_and_a_name_that_exists_wins() {
    let shell = Cluster::start(1).await;
    let files = shell.client().await.files();
    for path in ["/a/part-1", "/a/part-é", "/a/.hidden", "/b/part-1", "/c", "/odd/[x]", "/odd/x"] {
        files.write(path, format!("{path} ")).await.unwrap();
    }
    assert_eq!(shell.ok("fs cat /*/part-?").await, "/a/part-1 /a/part-é /b/part-1 ");
    assert_eq!(shell.ok("fs cat /[!b]/part-1 /odd/[x]").await, "/a/part-1 /odd/[x] ");
    assert_eq!(shell.ok("fs cat /[^a]/part-1").await, "/b/part-1 ");
    assert_eq!(paths(&shell, "fs stat /?/ /a/.*").await, json!(["/a", "/b", "/a/.hidden"]));
    for (line, cause) in [
        ("rm /a/part-1 /c/*", "nothing matches /c/*"),
        ("rm /**/part-1", "** is not supported"),
        ("tail /a/*", "matches 2 paths"),
        ("mv /a/* /new", "/new is not a directory"),
        ("mv -f /*/part-1 /odd", "two of the sources are called part-1"),
        ("get -f /*/part-1 .", "two of the sources are called part-1"),
    ] {
        shell.fails(&format!("fs {line}"), cause).await;
    }
    shell.ok("fs chmod 600 /a/*").await;
    shell.ok("fs mv /a/* /odd").await;
    shell.ok("fs rm /odd/[x] /odd/*1").await;
    assert_eq!(
        paths(&shell, "fs ls /a /odd").await,
        json!(["/a/.hidden", "/odd/part-é", "/odd/x"])
    );
    assert_eq!(files.stat("/odd/part-é").await.unwrap().mode(), 0o600);
}

#[tokio::test]
async fn tail_prints_the_end_and_follows_a_log_through_rotation() {
    let shell = Cluster::start(1).await;
    let files = shell.client().await.files();
    let long = "x".repeat(600_000);
    files.write("/text", format!("one\n{long}\n\nlast")).await.unwrap();
    assert_eq!(shell.ok("fs tail -n 3 /text").await, format!("{long}\n\nlast"));
    assert!(shell.ok("fs tail /text").await.starts_with("one\n"));
    assert_eq!(
        [shell.ok("fs tail -c 2 /text").await, shell.ok("fs tail -n 0 /text").await],
        ["st", ""]
    );

    let mut log = files.create("/log").await.unwrap();
    let mut add = async |text: &'static str| {
        log.write_bytes(text.into()).await.unwrap();
        log.flush().await.unwrap();
    };
    add("old\nfirst\n").await;
    let mut tail = shell.command("fs tail -f -n 1 /log".split(' ')).spawn().unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines();
    let mut next =
        async || tokio::time::timeout(TIMEOUT, lines.next_line()).await.unwrap().unwrap().unwrap();
    assert_eq!(next().await, "first");
    add("second\n").await;
    assert_eq!(next().await, "second");
    files.rename("/log", "/log.1").await.unwrap();
    add("third\n").await;
    files.write("/log", "a new log\n").await.unwrap();
    assert_eq!([next().await, next().await], ["third", "a new log"]);
}
