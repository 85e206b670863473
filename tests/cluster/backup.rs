//! Backups, restores and images.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use basalt_client::{FileSystem, Mutation, Rights, Scan};
use basalt_harness::{Cluster, eventually};
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

use crate::attributes::pattern;
use crate::holdings::{describe, describe_files, fill};
use crate::repair::write_rotten;

pub fn shelf(cluster: &Cluster) -> String {
    cluster.scratch().join("backups").display().to_string()
}

pub fn chunks(shelf: &str) -> Vec<PathBuf> {
    let files =
        walkdir::WalkDir::new(Path::new(shelf).join("chunks")).min_depth(2).sort_by_file_name();
    files.into_iter().map(|file| file.unwrap().into_path()).collect()
}

/// Runs `meanwhile` while a command waits to read the only chunk on a shelf.
pub async fn holding_up_a_read<T>(
    shelf: &str,
    command: impl Future<Output = T>,
    meanwhile: impl Future<Output = ()>,
) -> T {
    let [chunk] = <[_; 1]>::try_from(chunks(shelf)).unwrap();
    let aside = Path::new(shelf).with_extension("aside");
    std::fs::rename(&chunk, &aside).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &chunk, rustix::fs::Mode::RWXU).unwrap();
    let hold = async {
        let mut pipe = tokio::fs::File::create(&chunk).await.unwrap().into_std().await;
        std::fs::rename(&aside, &chunk).unwrap();
        meanwhile.await;
        std::io::copy(&mut std::fs::File::open(&chunk).unwrap(), &mut pipe).unwrap();
    };
    tokio::join!(command, hold).0
}

pub async fn secure() -> Cluster {
    let mut cluster = Cluster::plan(1, &[]).secured();
    cluster.start_all().await;
    cluster
}

#[tokio::test]
async fn everything_comes_back_in_a_new_cluster_and_takes_new_writes() {
    let (source, mut target) = tokio::join!(secure(), secure());
    fill(&source).await;
    let (old, new, shelf) = (source.client().await, target.client().await, shelf(&source));
    old.files().write("/large", pattern(9 << 20)).await.unwrap();
    old.table("t").grant("alice", Rights::READ).await.unwrap();
    let told = source.ok(&format!("backup {shelf}")).await;
    assert!(told.starts_with("Backup 1 holds 7 files, 4 tables and 3 snapshots"), "{told}");
    source.fails(&format!("restore {shelf}"), "only into an empty cluster").await;
    target.ok(&format!("restore {shelf}")).await;
    assert_eq!(describe(&new).await, describe(&old).await);

    // A delete hides only what came before it, so the old cells must count as earlier.
    let table = new.table("t");
    table.delete("row05").await.unwrap();
    table.put("row03", "f", "q", "again").await.unwrap();
    assert_eq!(table.increment("counter", "g", "n", 1).await.unwrap(), 42);
    assert!(
        table.get("row05").await.unwrap().is_none() && table.get("row03").await.unwrap().is_some()
    );
    let expected = describe(&new).await;
    table.compact().await.unwrap();
    target.nodes[0].restart().await;
    assert_eq!(describe(&new).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_under_load_has_each_table_as_of_its_snapshot_and_each_closed_file() {
    let (source, target) =
        tokio::join!(Cluster::start_with(3, &["regionserver.flush_size=64KiB"]), Cluster::start(1));
    let (client, shelf) = (source.client().await, shelf(&source));
    let (files, table) = (client.files(), client.create_table("t", ["f"]).await.unwrap());
    table.split_at("5").await.unwrap();
    for number in 0..40 {
        files.write(&format!("/still/{number}"), pattern(number * 20_000)).await.unwrap();
    }
    files.write("/a/moving", "here all along").await.unwrap();
    files.write("/swapped", vec![0; 100_000]).await.unwrap();
    let (rows, stop) = ([0, 9].map(|_| AtomicU64::new(0)), CancellationToken::new());
    let write = async |lane: usize| {
        while !stop.is_cancelled() {
            let number = rows[lane].load(SeqCst);
            let row = Mutation::new(format!("{}-{number:08}", lane * 9))
                .put("f", "a", [b'a'; 500])
                .put("f", "b", number.to_string());
            table.mutate(row).await.unwrap();
            rows[lane].fetch_add(1, SeqCst);
        }
    };
    let churn = async {
        let mut log = files.create("/log").await.unwrap();
        for turn in (0..=u8::MAX).cycle().take_while(|_| !stop.is_cancelled()) {
            let (from, to) = if turn % 2 == 0 { ("/a", "/z") } else { ("/z", "/a") };
            files.rename(from, to).await.unwrap();
            files.write("/swapped", vec![turn; 100_000]).await.unwrap();
            log.write_bytes(vec![b'x'; 1000].into()).await.unwrap();
            log.flush().await.unwrap();
            if turn % 16 == 15 {
                table.compact().await.unwrap();
            }
        }
    };
    let counts = || rows.each_ref().map(|count| count.load(SeqCst));
    let back_up = async {
        let _stop = stop.clone().drop_guard();
        eventually("there are rows", async || {
            counts().iter().all(|&count| count > 200).then_some(())
        })
        .await;
        source.ok(&format!("backup {shelf}")).await;
        let before = counts();
        source.ok(&format!("backup {shelf}")).await;
        (before, counts())
    };
    let (_, _, _, (before, after)) = tokio::join!(write(0), write(1), churn, back_up);
    assert!(before[0] < after[0] && client.list_snapshots().await.unwrap().is_empty());

    target.ok(&format!("restore {shelf}")).await;
    let restored = target.client().await;
    for lane in 0..2 {
        let found = restored.table("t").scan(Scan::all().prefix((lane * 9).to_string()));
        let found: Vec<_> = found.try_collect().await.unwrap();
        assert!(
            (before[lane]..=after[lane] + 1).contains(&(found.len() as u64)),
            "{} rows",
            found.len()
        );
        for (number, row) in found.iter().enumerate() {
            assert_eq!(
                (row.cells().len(), row.value("f", "b").unwrap()),
                (2, number.to_string().as_bytes())
            );
        }
    }
    assert_eq!(describe_files(&restored, "/still").await, describe_files(&client, "/still").await);
    let files = restored.files();
    let moving = [files.read("/a/moving").await, files.read("/z/moving").await];
    assert_eq!(Vec::from_iter(moving.into_iter().flatten()), ["here all along"]);
    let (swapped, log) = (files.read("/swapped").await.unwrap(), files.read("/log").await.unwrap());
    assert!(swapped == vec![swapped[0]; 100_000]);
    assert!(!log.is_empty() && log.iter().all(|&byte| byte == b'x'));
}

#[tokio::test]
async fn a_second_backup_fetches_and_stores_only_what_is_new_and_the_first_stays() {
    let (source, target) = tokio::join!(Cluster::start(1), Cluster::start(1));
    fill(&source).await;
    let (client, shelf) = (source.client().await, shelf(&source));
    source.ok("table compact t").await;
    source.ok(&format!("backup {shelf}")).await;
    let (first, stored) = (describe(&client).await, chunks(&shelf));
    let fetched = async || {
        let page = crate::http::get(&source.hosts(), "/metrics").await.text;
        page.lines()
            .find_map(|line| {
                line.strip_prefix("basalt_datanode_read_bytes_total ")?.parse::<u64>().ok()
            })
            .unwrap()
    };
    // The same length, and the same name.
    let files = client.files();
    files.truncate("/data/deep.txt", 10).await.unwrap();
    let mut appender = files.append("/data/deep.txt").await.unwrap();
    appender.write_bytes(".doc".into()).await.unwrap();
    appender.close().await.unwrap();
    files.remove("/data/blocks").await.unwrap();
    let before = fetched().await;
    assert!(source.ok(&format!("backup {shelf}")).await.ends_with("It added 14 B.\n"));
    assert_eq!((fetched().await - before, chunks(&shelf).len()), (14, stored.len() + 1));
    assert_eq!(source.ok(&format!("backup {shelf} --list")).await.lines().count(), 2);

    target.ok(&format!("restore {shelf} --number 1")).await;
    assert_eq!(describe(&target.client().await).await, first);
    source.ok(&format!("backup {shelf} --quick --keep 1")).await;
    assert_eq!(chunks(&shelf).len(), stored.len() - 1);
    assert!(source.ok(&format!("backup {shelf} --check")).await.ends_with("Verified 1 backup.\n"));
    target.fails(&format!("restore {shelf} --number 1"), "has no backup 1").await;

    // As when the nightly run finds an empty cluster where the old one was.
    let empty = Cluster::start(1).await;
    empty.ok(&format!("backup {shelf} --keep 1")).await;
    empty.fails(&format!("restore {shelf}"), "several clusters").await;
    empty.ok(&format!("restore {shelf} --number 3")).await;
    assert_eq!(empty.ok("fs cat /data/deep.txt").await, "/data/deep.doc");
}

#[tokio::test]
async fn a_damaged_backup_is_refused_by_name_and_the_next_run_mends_it() {
    let (source, target) = tokio::join!(Cluster::start(1), Cluster::start(1));
    let shelf = shelf(&source);
    source.client().await.files().write("/precious", "irreplaceable").await.unwrap();
    for line in ["table create t f", "put t r f:q=v", &format!("backup {shelf}")] {
        source.ok(line).await;
    }
    let manifest = Path::new(&shelf).join("manifests/000001");
    for file in chunks(&shelf).iter().chain([&manifest]) {
        let (sound, name) = (std::fs::read(file).unwrap(), file.to_str().unwrap());
        let mut flipped = sound.clone();
        flipped[sound.len() / 2] ^= 1;
        for damaged in [&flipped, &sound[1..]] {
            std::fs::write(file, damaged).unwrap();
            target.fails(&format!("restore {shelf}"), name).await;
            target.fails(&format!("backup {shelf} --check"), name).await;
        }
        std::fs::write(file, sound).unwrap();
    }
    let chunk = chunks(&shelf)
        .into_iter()
        .find(|it| std::fs::read(it).unwrap() == b"irreplaceable")
        .unwrap();
    std::fs::remove_file(&chunk).unwrap();
    target.fails(&format!("restore {shelf}"), "in /precious").await;
    assert_eq!(target.ok("fs ls /").await + &target.ok("table list").await, "");

    std::fs::write(chunk, "irreplaceablE").unwrap();
    source.ok(&format!("backup {shelf}")).await;
    target.ok(&format!("restore {shelf} --number 1")).await;
    assert_eq!(target.ok("fs cat /precious").await, "irreplaceable");
    source.fails(&format!("backup {}", source.nodes[0].dir.display()), "is not empty").await;
    source.fails("backup .", "is not empty").await;
    target.fails("restore .", "holds no backups").await;
}

#[tokio::test]
async fn the_files_are_of_one_instant_and_a_restore_adopts_no_strangers_file() {
    let (source, target) = tokio::join!(Cluster::start(1), Cluster::start(1));
    let (files, shelf) = (source.client().await.files(), shelf(&source));
    let (back_up, restore) = (format!("backup {shelf}"), format!("restore {shelf}"));
    files.write("/first", "ours").await.unwrap();
    source.ok(&back_up).await;
    let intrude = async { target.client().await.files().write("/first", "mine").await.unwrap() };
    holding_up_a_read(&shelf, target.fails(&restore, "only into an empty cluster"), intrude).await;
    target.ok("fs rm --skip-trash /first").await;

    // More than are copied at once, so that what follows them has to wait too.
    for number in 0..40 {
        files.mkdir(&format!("/in-between-{number}")).await.unwrap();
    }
    for path in ["/log", "/output/part-0", "/swapped"] {
        files.write(path, path).await.unwrap();
    }
    let before = describe_files(&source.client().await, "/").await;
    let change = async {
        source.fails(&back_up, "in use").await;
        files.write("/log.1", "/log").await.unwrap();
        files.truncate("/log", 0).await.unwrap();
        files.remove_all("/output").await.unwrap();
        files.write("/output/part-1", "again").await.unwrap();
        files.write("/swapped", "another").await.unwrap();
    };
    let told = holding_up_a_read(&shelf, source.ok(&back_up), change).await;
    assert!(!told.contains("without") && files.snapshots("/").await.unwrap().is_empty(), "{told}");
    target.ok(&restore).await;
    assert_eq!(describe_files(&target.client().await, "/").await, before);
}

#[tokio::test]
async fn an_open_file_is_kept_as_far_as_it_was_flushed_and_never_with_later_bytes_in_its_place() {
    let cluster = Cluster::start(1).await;
    let (files, shelf) = (cluster.client().await.files(), shelf(&cluster));
    let mut log = files.create("/log").await.unwrap();
    for piece in ["one ", "two ", "three"] {
        log.write_bytes(piece.into()).await.unwrap();
        log.flush().await.unwrap();
    }
    let back_up = format!("backup {shelf} --keep 1");
    assert!(!cluster.ok(&back_up).await.contains("without"));
    cluster.ok(&format!("restore {shelf} --path /log --to /whole")).await;
    assert_eq!(files.read("/whole").await.unwrap(), "one two three");
    files.remove("/whole").await.unwrap();

    let rotate = async {
        log.close().await.unwrap();
        files.truncate("/log", 0).await.unwrap();
        let mut log = files.append("/log").await.unwrap();
        log.write_bytes("the next day's lines".into()).await.unwrap();
        log.close().await.unwrap();
    };
    let told = holding_up_a_read(&shelf, cluster.ok(&back_up), rotate).await;
    assert!(told.contains("without the end of 1 open file"), "{told}");
    assert_eq!(cluster.ok(&format!("backup {shelf} --list")).await.lines().count(), 2);
    let restored = cluster.cli(["restore", &shelf, "--path", "/log", "--to", "/part"]).await;
    assert!(restored.stderr.contains("/log was being written"), "{}", restored.stderr);
    assert!(b"one two three".starts_with(&files.read("/part").await.unwrap()));
}

#[tokio::test]
async fn a_run_drops_the_snapshot_of_a_killed_one_and_not_that_of_one_into_another_place() {
    let cluster = Cluster::start(1).await;
    let (files, shelf) = (cluster.client().await.files(), shelf(&cluster));
    let (back_up, snapshots) =
        (format!("backup {shelf}"), async || files.snapshots("/").await.unwrap());
    files.write("/file", "bytes").await.unwrap();
    cluster.ok(&back_up).await;
    let elsewhere = async {
        let running = snapshots().await;
        assert!(!cluster.ok("backup elsewhere").await.contains("without"));
        assert!(running.len() == 1 && snapshots().await == running);
    };
    holding_up_a_read(&shelf, cluster.ok(&back_up), elsewhere).await;

    let drop_it = async { files.drop_snapshot("/", &snapshots().await[0].name).await.unwrap() };
    holding_up_a_read(&shelf, cluster.fails(&back_up, "has been dropped"), drop_it).await;

    let [chunk] = <[_; 1]>::try_from(chunks(&shelf)).unwrap();
    std::fs::remove_file(&chunk).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &chunk, rustix::fs::Mode::RWXU).unwrap();
    let mut killed = cluster.command(["backup", &shelf]).spawn().unwrap();
    eventually("it has its snapshot", async || snapshots().await.pop()).await;
    killed.kill().await.unwrap();
    std::fs::remove_file(&chunk).unwrap();
    cluster.ok(&back_up).await;
    assert_eq!(snapshots().await, []);
}

#[tokio::test]
async fn schedules_come_back_and_the_contents_of_snapshots_are_said_not_to() {
    let (source, target) = tokio::join!(Cluster::start(1), Cluster::start(1));
    let (old, new) = (source.client().await.files(), target.client().await.files());
    for path in ["/allowed/file", "/scheduled/file"] {
        old.write(path, path).await.unwrap();
    }
    old.allow_snapshots("/allowed", true).await.unwrap();
    old.schedule_snapshots("/scheduled", "yearly", Duration::from_hours(24 * 365), 7)
        .await
        .unwrap();
    eventually("the schedule has begun", async || old.snapshots("/scheduled").await.unwrap().pop())
        .await;
    old.create_snapshot("/allowed", "mine").await.unwrap();
    let told = source.ok(&format!("backup {}", shelf(&source))).await;
    assert!(told.contains("without the contents of 2 directory snapshots"), "{told}");

    let restored = target.cli(["restore", &shelf(&source)]).await;
    assert!(restored.stderr.contains("/allowed had snapshots"), "{}", restored.stderr);
    let settings = async |files: &FileSystem| {
        let roots = files.snapshot_roots().await.unwrap().into_iter();
        Vec::from_iter(roots.map(|root| (root.path, root.is_allowed, root.schedules)))
    };
    assert_eq!(settings(&new).await.len(), 2);
    assert_eq!(settings(&new).await, settings(&old).await);
}

#[tokio::test]
async fn a_restore_that_is_killed_at_any_point_is_finished_by_the_next() {
    let (source, target) = tokio::join!(Cluster::start(1), Cluster::start(1));
    fill(&source).await;
    let (shelf, client) = (shelf(&source), target.client().await);
    source.ok(&format!("backup {shelf}")).await;
    let has_path = async |path| client.files().stat(path).await.is_ok();
    let mut is_finished = false;
    for stage in 0..4 {
        let mut restore = target.command(["restore", &shelf]).spawn().unwrap();
        let has_reached = async || match stage {
            0 => has_path("/data/deep").await,
            1 => has_path("/data/blocks").await,
            2 => !client.list_snapshots().await.unwrap().is_empty(),
            _ => !client.list_tables().await.unwrap().is_empty(),
        };
        eventually("the restore gets there", async || has_reached().await.then_some(())).await;
        restore.kill().await.unwrap();
        is_finished = !has_path("/.basalt-restore").await;
        if is_finished {
            break;
        }
    }
    if !is_finished {
        target.ok(&format!("restore {shelf}")).await;
    }
    assert_eq!(describe(&client).await, describe(&source.client().await).await);
}

#[tokio::test]
async fn an_image_lists_what_the_cluster_listed_and_needs_no_cluster() {
    let mut cluster = Cluster::start(1).await;
    fill(&cluster).await;
    // Enough for several pages, which end at all depths.
    let files = cluster.client().await.files();
    for number in 0..200 {
        let path = format!("/wide/{}/{number}", number % 7);
        files.mkdir_all(&path).await.unwrap();
        files
            .set_xattr(&path, "user.bulk", vec![0; 16_000], basalt_client::XattrWrite::Create)
            .await
            .unwrap();
    }
    cluster.ok("admin fsimage save image").await;
    cluster.fails("admin fsimage save image", "already exists").await;
    let (listed, wide) = (cluster.json("fs ls -R /").await, cluster.json("fs ls -R /wide/3").await);
    cluster.kill_all();
    assert_eq!(cluster.json("admin fsimage ls image").await[1..], listed);
    assert_eq!(cluster.json("admin fsimage ls image /wide/3").await[1..], wide);
    let totals = cluster.json("admin fsimage stat image").await.remove(0);
    assert_eq!(
        ["files", "links", "blocks", "directories"].map(|it| totals[it].as_u64().unwrap()),
        [5, 1, 7, 213]
    );
    cluster.fails("admin fsimage ls image /wid", "nothing at /wid").await;
}

#[tokio::test]
async fn what_cannot_be_read_fails_a_backup_or_is_left_out_by_name_and_prunes_nothing() {
    let (source, target) = tokio::join!(Cluster::start(1), Cluster::start(1));
    let (files, shelf) = (source.client().await.files(), shelf(&source));
    source.ok(&format!("backup {shelf}")).await;
    files.write("/sound", "sound").await.unwrap();
    write_rotten(&source, "/rotten").await;
    source.fails(&format!("backup {shelf} --keep 1"), "cannot back up /rotten").await;
    let told = source.ok(&format!("backup {shelf} --keep 1 --skip-unreadable")).await;
    assert!(told.contains("without 1 that could not be read"), "{told}");
    assert_eq!(source.ok(&format!("backup {shelf} --list")).await.lines().count(), 2);
    assert!(target.cli(["restore", &shelf]).await.stderr.contains("/rotten could not be read"));
    assert_eq!(target.ok("fs cat /sound").await, "sound");
}
