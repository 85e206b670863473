//! The mount, through the kernel.

mod locks;
mod rights;
mod snapshots;
mod writes;

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::process::{Child, ChildStdout, Command, Stdio};

use basalt_client::{ErrorKind, QuotaChange};
use basalt_harness::{Cluster, Mount, eventually, spawn};
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;

const SMALL_BLOCKS: &str = "namenode.block_size=1MiB";
/// So that a test shows what an `open` sees, and not what has had time to expire.
const LONG_CACHE: &[&str] = &["--cache", "1h"];

fn noise(random: &mut StdRng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    random.fill_bytes(&mut bytes);
    bytes
}

fn edit(mount: &Mount, name: &str) -> File {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(mount.path(name))
        .unwrap()
}

/// A bash script that has the mount's directory as `$1`. What it opens stays open, whereas a file of
/// this process's is flushed whenever another test starts a program.
struct Script {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Script {
    fn start(mount: &Mount, text: &str) -> Self {
        let mut bash = Command::new("bash");
        bash.args(["-euc", text, "bash"]).arg(mount.path(""));
        bash.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = spawn(bash);
        Self { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn feed(&mut self, bytes: impl AsRef<[u8]>) {
        self.process.stdin.as_ref().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    /// Ends its input, and returns the rest of its output.
    #[track_caller]
    fn finish(mut self) -> String {
        drop(self.process.stdin.take());
        let rest = io::read_to_string(&mut self.output).unwrap();
        assert!(self.process.wait().unwrap().success(), "the script failed after {rest:?}");
        rest
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = self.process.kill();
    }
}

#[track_caller]
fn run(mount: &Mount, text: &str) -> String {
    Script::start(mount, text).finish()
}

#[track_caller]
fn errno<T: std::fmt::Debug>(outcome: io::Result<T>) -> Errno {
    Errno::from_io_error(&outcome.unwrap_err()).unwrap()
}

#[tokio::test]
async fn a_file_changed_anywhere_is_like_a_vector_given_the_same_changes() {
    let cluster = Cluster::start_with(1, &[SMALL_BLOCKS]).await;
    let (mount, files) = (Mount::start(&cluster, &[]), cluster.client().await.files());
    let (mut random, mut model) = (StdRng::seed_from_u64(1), Vec::new());
    let mut file = edit(&mount, "f");
    let id = file.metadata().unwrap().ino();
    for step in 0..200 {
        let (anywhere, length) = (random.random_range(0..3 << 19), random.random_range(1..90_000));
        match random.random_range(0..10) {
            choice @ 0..5 => {
                let offset = if choice == 0 { anywhere } else { model.len() };
                let bytes = noise(&mut random, length);
                file.write_all_at(&bytes, offset as u64).unwrap();
                model.resize(model.len().max(offset + length), 0);
                model[offset..offset + length].copy_from_slice(&bytes);
            }
            5 => {
                file.set_len(anywhere as u64).unwrap();
                model.resize(anywhere, 0);
            }
            6 => {
                rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
                assert!(fs::read(mount.path("f")).unwrap() == model, "step {step}");
            }
            choice => {
                if choice == 7 {
                    file.sync_all().unwrap();
                } else {
                    drop(file);
                    file = edit(&mount, "f");
                }
                assert!(files.read("/f").await.unwrap() == model, "step {step}");
            }
        }
        assert_eq!(file.metadata().unwrap().len(), model.len() as u64, "step {step}");
    }
    assert_eq!(files.stat("/f").await.unwrap().id(), id);
}

#[tokio::test]
async fn ordinary_tools_keep_contents_links_modes_and_times() {
    let cluster = Cluster::start(1).await;
    let mount = Mount::start(&cluster, &[]);
    let script = r#"
        mkdir -p tree/sub; cd tree; seq 100000 >sub/numbers; echo old >note; : >empty
        ln -s sub/numbers link; chmod 444 note; chmod 750 sub
        find . -exec touch -h -d '2001-02-03 04:05:06.789' {} +
        describe() { (cd "$1"; find . -printf '%p %M %u %l %T@\n' | sort); }
        cp -a . "$1/copy"
        mkdir "$1/unpacked"; tar c --format=pax . | tar x -C "$1/unpacked"
        for copy in "$1/copy" "$1/unpacked"; do
            diff -r . "$copy"
            diff <(describe .) <(describe "$copy")
        done
        cd "$1/copy"; sed -i s/old/new/ note; echo more >>empty; echo most >>empty
        cat note empty; tail -1 link; df --output=source . | tail -1
        cd ..; rm -rf copy unpacked; ls -A
    "#;
    let mut bash = Command::new("bash");
    bash.args(["-euc", script, "bash"]).arg(mount.path(""));
    let output = bash.current_dir(cluster.scratch()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_eq!(str::from_utf8(&output.stdout), Ok("new\nmore\nmost\n100000\nbasalt:/\n"));
}

#[tokio::test]
async fn an_open_file_outlives_its_name() {
    let cluster = Cluster::start_with(1, &[SMALL_BLOCKS]).await;
    let (mount, files) = (Mount::start(&cluster, &[]), cluster.client().await.files());
    let bytes = noise(&mut StdRng::seed_from_u64(2), 3 << 20);
    for path in ["/d/deleted", "/d/replaced"] {
        files.write(path, bytes.clone()).await.unwrap();
    }
    let open = ["d/deleted", "d/replaced"].map(|name| edit(&mount, name));
    fs::remove_file(mount.path("d/deleted")).unwrap();
    fs::write(mount.path("d/new"), "new").unwrap();
    fs::rename(mount.path("d/new"), mount.path("d/replaced")).unwrap();
    assert_eq!(files.read("/d/replaced").await.unwrap(), "new");
    fs::remove_dir_all(mount.path("d")).unwrap();

    for mut file in open {
        let mut read = Vec::new();
        file.read_to_end(&mut read).unwrap();
        assert!(read == bytes);
        file.write_all(b"more").unwrap();
        file.sync_all().unwrap();
        let status = file.metadata().unwrap();
        assert_eq!((status.len(), status.nlink()), ((3 << 20) + 4, 0));
    }
    let is_freed = async || (files.space().await.unwrap().used < 1 << 20).then_some(());
    eventually("the deleted files' blocks are freed", is_freed).await;
}

#[tokio::test]
async fn what_one_machine_closes_the_next_open_on_another_sees() {
    let cluster = Cluster::start(1).await;
    let [here, there] = [(); 2].map(|()| Mount::start(&cluster, LONG_CACHE));
    let seen = || fs::read_to_string(there.path("f")).unwrap();
    assert!(!there.path("f").exists());
    for text in ["first", "other", "much longer", ""] {
        fs::write(here.path("f"), text).unwrap();
        assert_eq!(seen(), text);
    }
    fs::write(here.path("g"), "renamed").unwrap();
    fs::rename(here.path("g"), here.path("f")).unwrap();
    assert_eq!(seen(), "renamed");

    let append = |mount: &Mount| File::options().append(true).open(mount.path("f")).unwrap();
    let (mut first, mut second) = (append(&here), append(&there));
    first.write_all(b" here").unwrap();
    drop(first);
    second.write_all(b" there").unwrap();
    drop(second);
    assert_eq!(seen(), "renamed here there");
}

#[tokio::test]
async fn a_file_that_stays_open_follows_another_machines_changes() {
    let cluster = Cluster::start(1).await;
    let [here, there] =
        [&["--cache", "50ms"], LONG_CACHE].map(|options| Mount::start(&cluster, options));
    let start = |file: &File| {
        let mut bytes = [0; 3];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
    };
    let change = |mount: &Mount, bytes| edit(mount, "f").write_all_at(bytes, 0).unwrap();
    fs::write(there.path("f"), [b'-'; 10_000]).unwrap();
    let watching = edit(&here, "f");
    assert_eq!(&start(&watching), b"---");
    change(&there, b"one");
    eventually("the change shows", async || (&start(&watching) == b"one").then_some(())).await;

    let holding = edit(&there, "f");
    assert_eq!(&start(&holding), b"one");
    change(&here, b"two");
    holding.set_len(10_000).unwrap();
    assert_eq!(&start(&edit(&there, "f")), b"two");

    change(&here, b"end");
    fs::remove_file(there.path("f")).unwrap();
    eventually("what was deleted is read", async || (&start(&holding) == b"end").then_some(()))
        .await;
}

#[tokio::test]
async fn a_cut_does_not_bring_back_a_saved_copy_that_another_machine_has_outdated() {
    let cluster = Cluster::start(1).await;
    let [here, there] = [(); 2].map(|()| Mount::start(&cluster, LONG_CACHE));
    fs::write(here.path("f"), "------").unwrap();
    let holding = edit(&here, "f");
    holding.write_all_at(b"one", 0).and_then(|()| holding.sync_all()).unwrap();
    edit(&there, "f").write_all_at(b"two", 0).unwrap();
    holding.set_len(4).unwrap();
    assert_eq!(fs::read_to_string(here.path("f")).unwrap(), "two-");
    holding.sync_all().unwrap();
    assert_eq!(cluster.client().await.files().read("/f").await.unwrap(), "two-");
}

#[tokio::test]
async fn every_write_that_succeeds_before_ctrl_c_is_saved() {
    let cluster = Cluster::start(1).await;
    let mut mount = Mount::start(&cluster, &[]);
    let mut file = edit(&mount, "f");
    file.write_all(b"x").unwrap();
    let writing = std::thread::spawn(move || (1_u64..).find(|_| file.write_all(b"x").is_err()));
    assert!(mount.interrupt().success());
    let status = cluster.client().await.files().stat("/f").await.unwrap();
    assert_eq!((Some(status.len()), status.is_open()), (writing.join().unwrap(), false));
}

#[tokio::test]
async fn a_long_listing_has_each_name_once_while_they_are_deleted() {
    let cluster = Cluster::start(1).await;
    let files = cluster.client().await.files();
    files.mkdir("/many").await.unwrap();
    let names: Vec<_> = (0..2100).map(|number| format!("{number:04}")).collect();
    let make = async |name| files.mkdir(&format!("/many/{name}")).await.unwrap();
    for some in names.chunks(100) {
        futures::future::join_all(some.iter().map(make)).await;
    }
    let mount = Mount::start(&cluster, &["--root", "/many"]);
    let mut listed = Vec::new();
    for entry in fs::read_dir(mount.path("")).unwrap().map(Result::unwrap) {
        listed.push(entry.file_name().into_string().unwrap());
        if listed.len() % 100 == 0 {
            fs::remove_dir(entry.path()).unwrap();
        }
    }
    assert_eq!(listed, names);
}

#[tokio::test]
async fn what_cannot_be_done_gets_its_errno() {
    let cluster = Cluster::start(1).await;
    let files = cluster.client().await.files();
    for directory in ["/home", "/home/small"] {
        files.mkdir(directory).await.unwrap();
        files.set_owner(directory, Some("ann"), None).await.unwrap();
    }
    files.set_quota("/home/small", QuotaChange::new().space(Some(1))).await.unwrap();
    let mount = Mount::start_as(&cluster, "ann", &[]);
    let path = |name| mount.path("home").join(name);
    assert_eq!(errno(fs::write(mount.path("f"), "")), Errno::ACCESS);

    let file = edit(&mount, "home/f");
    file.set_permissions(Permissions::from_mode(0o400)).unwrap();
    file.write_all_at(b"still writable", 1).unwrap();
    file.sync_all().unwrap();
    assert_eq!(errno(fs::write(path("f"), "")), Errno::ACCESS);
    assert_eq!(errno(file.set_permissions(Permissions::from_mode(0o4755))), Errno::PERM);
    assert_eq!(errno(std::os::unix::fs::chown(path("f"), Some(4242), None)), Errno::PERM);
    assert_eq!(errno(fs::hard_link(path("f"), path("g"))), Errno::PERM);
    assert_eq!(errno(file.set_len(1 << 60)), Errno::FBIG);
    assert_eq!(errno(fs::create_dir(mount.path("x".repeat(256)))), Errno::NAMETOOLONG);

    setxattr(path("small"), "user.colour", b"grey", XattrFlags::CREATE).unwrap();
    assert_eq!(files.xattr("/home/small", "user.colour").await.unwrap(), "grey");
    assert_eq!(getxattr(path("small"), "user.colour", &mut [0; 9]), Ok(4));
    assert_eq!(getxattr(path("small"), "user.size", &mut [0; 9]), Err(Errno::NODATA));
    symlink("f", path("link")).unwrap();
    assert_eq!(files.read("/home/link").await.unwrap_err().kind(), ErrorKind::Unsupported);

    let mut over_quota = edit(&mount, "home/small/f");
    assert_eq!(errno(over_quota.write_all(b"no room")), Errno::DQUOT);
    let read_only = Mount::start(&cluster, &["--read-only"]);
    assert_eq!(errno(fs::remove_file(read_only.path("home/f"))), Errno::ROFS);
}

#[tokio::test]
async fn a_write_rides_out_a_failover_and_ctrl_c_saves_it() {
    let mut cluster = Cluster::start_with(3, &[SMALL_BLOCKS]).await;
    let (mut mount, client) = (Mount::start(&cluster, &[]), cluster.client().await);
    let bytes = noise(&mut StdRng::seed_from_u64(3), 5 << 20);
    let (before, after) = bytes.split_at(1_500_000);
    let mut file = edit(&mount, "f");
    file.write_all(before).unwrap();
    let leader = client.status().await.unwrap().name_nodes.leader.unwrap();
    let leader = cluster.position(&leader).unwrap();
    cluster.nodes[leader].kill();
    file.write_all(after).unwrap();

    assert!(mount.interrupt().success());
    assert_eq!(fs::read_dir(mount.path("")).unwrap().count(), 0);
    assert!(!client.files().stat("/f").await.unwrap().is_open());
    assert!(client.files().read("/f").await.unwrap() == bytes);
}
