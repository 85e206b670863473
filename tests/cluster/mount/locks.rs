//! Locks across mounts.

use std::os::fd::AsRawFd;
use std::time::Instant;

use basalt_proto::namenode::{LockRange, OpenLockSession, OwnedLocks, SetLocks, TestLocks};
use libc::{F_GETLK, F_OFD_SETLK, F_RDLCK, F_SETLK, F_SETLKW, F_UNLCK, F_WRLCK, c_int};
use rustix::fs::{FlockOperation, flock};
use rustix::process::Signal;

use super::*;

/// The kind, start and length that `fcntl` leaves in its argument.
#[allow(unsafe_code, reason = "no safe wrapper locks a range")]
fn fcntl(file: &File, command: c_int, lock: (c_int, i64, i64)) -> io::Result<(c_int, i64, i64)> {
    let (kind, l_start, l_len) = lock;
    let mut lock = libc::flock { l_type: kind as _, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: these commands take a pointer to one `flock`, and do not keep it.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok((lock.l_type.into(), lock.l_start, lock.l_len)),
        _ => Err(io::Error::last_os_error()),
    }
}

#[tokio::test]
async fn locks_hold_across_mounts_and_carry_what_was_written() {
    use FlockOperation::*;

    let cluster = Cluster::start(1).await;
    let [here, mut there] = [(); 2].map(|()| Mount::start(&cluster, LONG_CACHE));
    fs::write(here.path("f"), "old").unwrap();
    let (one, other) = (edit(&here, "f"), edit(&there, "f"));
    assert_eq!(io::read_to_string(&other).unwrap(), "old");

    flock(&one, LockExclusive).unwrap();
    assert_eq!(flock(&other, NonBlockingLockShared), Err(Errno::AGAIN));
    assert_eq!(flock(edit(&here, "f"), NonBlockingLockShared), Err(Errno::AGAIN));
    // The wait ends with the signal, and leaves no lock behind.
    assert_eq!(run(&there, "flock -w 0.2 $1/f true || echo gave up"), "gave up\n");
    one.write_all_at(b"newer", 0).unwrap();
    flock(&one, LockShared).unwrap();
    flock(&other, NonBlockingLockShared).unwrap();
    let mut read = [0; 9];
    assert_eq!((other.read_at(&mut read, 0).unwrap(), &read[..5]), (5, &b"newer"[..]));
    assert_eq!(flock(&other, NonBlockingLockExclusive), Err(Errno::AGAIN));

    fcntl(&one, F_SETLK, (F_WRLCK, 10, 30)).unwrap();
    fcntl(&one, F_SETLK, (F_UNLCK, 20, 5)).unwrap();
    fcntl(&one, F_SETLK, (F_RDLCK, 30, 10)).unwrap();
    assert_eq!(fcntl(&other, F_GETLK, (F_RDLCK, 22, 0)).unwrap(), (F_WRLCK, 25, 5));
    assert_eq!(fcntl(&other, F_GETLK, (F_WRLCK, 35, 1)).unwrap(), (F_RDLCK, 30, 10));
    assert_eq!(fcntl(&other, F_GETLK, (F_RDLCK, 30, 0)).unwrap().0, F_UNLCK);
    assert_eq!(errno(fcntl(&other, F_SETLK, (F_RDLCK, 0, 11))), Errno::AGAIN);
    fcntl(&other, F_SETLK, (F_WRLCK, 20, 5)).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| fcntl(&other, F_SETLKW, (F_WRLCK, 0, 0)));
        // To close any descriptor of the file releases the process's locks.
        drop(File::open(here.path("f")).unwrap());
        waiter.join().unwrap().unwrap();
    });
    assert_eq!(fcntl(&one, F_GETLK, (F_RDLCK, 7, 1)).unwrap(), (F_WRLCK, 0, 0));
    fcntl(&other, F_SETLK, (F_UNLCK, 0, 0)).unwrap();

    // These two kinds go with the open file, even one that has been deleted.
    fcntl(&one, F_OFD_SETLK, (F_WRLCK, 0, 1)).unwrap();
    fs::remove_file(here.path("f")).unwrap();
    assert_eq!(errno(fcntl(&other, F_SETLK, (F_WRLCK, 0, 1))), Errno::AGAIN);
    drop(one);
    fcntl(&other, F_SETLKW, (F_WRLCK, 0, 1)).unwrap();
    flock(&other, LockExclusive).unwrap();

    // Whoever made a file does not keep it from the one who wins its lock.
    let (maker, winner) = (edit(&here, "new"), edit(&there, "new"));
    flock(&winner, LockExclusive).unwrap();
    assert_eq!(flock(&maker, NonBlockingLockExclusive), Err(Errno::AGAIN));
    winner.write_all_at(b"mine", 0).unwrap();

    let mut holder = Script::start(&there, "exec 3>$1/g; flock 3; echo held; read || true");
    assert_eq!(holder.line(), "held");
    assert!(there.interrupt().success());
    run(&here, "flock -n $1/g true");
}

#[tokio::test]
async fn locks_die_with_their_lease_and_their_holder_can_change_nothing() {
    let cluster = Cluster::start_with(1, &["namenode.lease=20s"]).await;
    let [frozen, mut killed, live, next] = [(); 4].map(|()| Mount::start(&cluster, &[]));
    let files = cluster.client().await.files();
    let hold = |mount, name, then| {
        let text = format!("exec 3>$1/{name}; flock 3; echo held; read; {then}");
        let mut script = Script::start(mount, &text);
        assert_eq!(script.line(), "held");
        script
    };
    let changes = "echo late >&3 || echo refused; echo late >$1/data || echo refused
        mv $1/data $1/moved || echo refused; flock -u 3 2>&- || true; echo after >$1/after";
    let (mut late, mut patient) = (hold(&frozen, "a", changes), hold(&live, "c", "echo ok >&3"));
    let _gone = hold(&killed, "b", "");
    assert_eq!(run(&next, "flock -n $1/a true || flock -n $1/b true || echo busy"), "busy\n");
    frozen.signal(Signal::STOP);
    killed.kill();

    run(&next, "flock $1/a flock $1/b bash -c 'echo next | tee $0/a >$0/data' $1");
    assert_eq!(run(&next, "flock -n $1/c true || echo busy"), "busy\n");
    frozen.signal(Signal::CONT);
    late.feed("\n");
    assert_eq!(late.finish(), "refused\n".repeat(3));
    patient.feed("\n");
    patient.finish();
    for (path, text) in [("/a", "next"), ("/data", "next"), ("/c", "ok"), ("/after", "after")] {
        assert_eq!(files.read(path).await.unwrap(), format!("{text}\n"));
    }
}

#[tokio::test]
async fn locks_are_bounded_and_need_a_right_to_the_file() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    let (files, bob) = (client.files(), client.with_user("bob").unwrap());
    let mut ids = Vec::new();
    for (path, mode) in [("/private", 0o600), ("/public", 0o644)] {
        files.write(path, "").await.unwrap();
        files.set_mode(path, mode).await.unwrap();
        ids.push(files.stat(path).await.unwrap().id());
    }
    let session = bob.change(OpenLockSession { client: "c".into() }).await.unwrap().id;
    let locks = |count: u64, is_exclusive| {
        let ranges = (0..count).map(|n| LockRange { first: 2 * n, last: 2 * n, is_exclusive });
        Some(OwnedLocks { session, ranges: ranges.collect(), ..OwnedLocks::default() })
    };
    let set =
        async |file, locks| bob.change(SetLocks { file, locks }).await.map_err(|it| it.kind());
    assert_eq!(set(ids[0], locks(1, false)).await, Err(ErrorKind::PermissionDenied));
    assert_eq!(set(ids[1], locks(1, true)).await, Err(ErrorKind::PermissionDenied));
    let test = TestLocks { file: ids[0], locks: locks(1, false), wait: false };
    assert_eq!(bob.ask(test).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(set(ids[1], locks(1000, false)).await.unwrap().range, None);
    let unlock = SetLocks { file: ids[1], locks: locks(0, false) };
    let by_another = client.with_user("eve").unwrap().change(unlock).await;
    assert_eq!(by_another.unwrap_err().kind(), ErrorKind::Fenced);

    let mount = Mount::start(&cluster, &[]);
    assert_eq!(errno(fcntl(&edit(&mount, "public"), F_SETLK, (F_RDLCK, 0, 1))), Errno::NOLCK);
}

#[tokio::test]
async fn a_database_in_wal_mode_is_used_by_one_machine_at_a_time() {
    let cluster = Cluster::start(1).await;
    let [here, there] = [(); 2].map(|()| Mount::start(&cluster, &[]));
    let mut first = Script::start(&here, "exec sqlite3 -bail $1/db");
    first.feed("PRAGMA journal_mode = wal; CREATE TABLE t (n); SELECT 'made';\n");
    assert_eq!([first.line(), first.line()], ["wal", "made"]);
    let insert = "sqlite3 $1/db 'INSERT INTO t VALUES (1)' 2>/dev/null || echo refused";
    assert_eq!([run(&here, insert), run(&there, insert)], ["", "refused\n"]);
    first.finish();
    assert_eq!(run(&there, insert), "");
    assert_eq!(run(&here, "sqlite3 $1/db 'SELECT count(*) FROM t'"), "2\n");
}

/// Has two mounts do `step` `total` times between them, and kills the leading name node on the way.
async fn share_work(total: usize, setup: &str, step: &str, check: &str) -> String {
    let mut cluster = Cluster::start(3).await;
    let mounts = [(); 2].map(|()| Mount::start(&cluster, &[]));
    let leader = cluster.client().await.status().await.unwrap().name_nodes.leader.unwrap();
    let leader = cluster.position(&leader).unwrap();
    run(&mounts[0], setup);
    let text = format!("cd $1; for i in $(seq {}); do {step}; echo; done", total / 2);
    let started = Instant::now();
    let mut workers = mounts.each_ref().map(|mount| Script::start(mount, &text));
    (0..total / 6).for_each(|_| drop(workers[0].line()));
    cluster.nodes[leader].kill();
    workers.into_iter().for_each(|worker| drop(worker.finish()));
    let (took, result) = (started.elapsed(), run(&Mount::start(&cluster, &[]), check));
    println!("{total} times `{step}` took {took:.1?}, and left {result:?}");
    result
}

async fn count_under_flock(total: usize) {
    let step = "flock n bash -ec 'n=$(<n); echo $((n + 1)) >n'";
    assert_eq!(share_work(total, "echo 0 >$1/n", step, "cat $1/n").await, format!("{total}\n"));
}

async fn commit_to_sqlite(total: usize) {
    let setup = "sqlite3 $1/db 'CREATE TABLE t (n, filler)'";
    let step = "sqlite3 -bail -cmd '.timeout 120000' db \
        'BEGIN IMMEDIATE; INSERT INTO t SELECT count(*), randomblob(200) FROM t; COMMIT'";
    let check = "sqlite3 $1/db 'PRAGMA integrity_check; SELECT count(*), count(DISTINCT n) FROM t'";
    assert_eq!(share_work(total, setup, step, check).await, format!("ok\n{total}|{total}\n"));
}

#[tokio::test]
async fn no_increment_under_flock_is_lost_with_a_node() {
    count_under_flock(30).await;
}

#[tokio::test]
async fn no_sqlite_commit_is_lost_with_a_node() {
    commit_to_sqlite(24).await;
}

#[tokio::test]
#[ignore = "it is slow: `make mount-locks` runs it"]
async fn a_thousand_increments() {
    count_under_flock(1000).await;
}

#[tokio::test]
#[ignore = "it is slow: `make mount-locks` runs it"]
async fn a_thousand_commits() {
    commit_to_sqlite(1000).await;
}

#[tokio::test]
async fn a_name_is_opened_as_it_is_now_and_a_locked_record_stays_readable() {
    let cluster = Cluster::start(1).await;
    let mounts = [(); 2].map(|()| Mount::start(&cluster, LONG_CACHE));
    let [here, there] = &mounts;
    fs::write(here.path("n"), "0\n").unwrap();
    for mount in mounts.iter().cycle().take(6) {
        run(mount, r#"cd $1; flock L sh -c 'n=$(cat n); sed -i.bak s/.*/$((n + 1))/ n'"#);
    }
    assert_eq!(fs::read_to_string(here.path("n")).unwrap(), "6\n");
    let kept = File::open(here.path("n")).unwrap();
    cluster.ok("fs rm /n").await;
    fs::write(here.path("n"), "new").unwrap();
    assert_eq!(cluster.ok("fs cat /n").await, "new");
    assert_eq!(fs::read_to_string(format!("/proc/self/fd/{}", kept.as_raw_fd())).unwrap(), "6\n");

    // It may be a number that another mount gave to a name.
    assert_eq!(errno(std::os::unix::fs::chown(here.path("n"), Some(70_000), None)), Errno::PERM);

    fs::write(here.path("records"), vec![b'o'; 1 << 20]).unwrap();
    let (one, other) = (edit(here, "records"), edit(there, "records"));
    fcntl(&one, F_OFD_SETLK, (F_WRLCK, 500_000, 100)).unwrap();
    other.write_all_at(b"n", 0).unwrap();
    drop(other);
    assert_eq!(fs::read(here.path("records")).unwrap()[0], b'n');
    one.read_exact_at(&mut [0; 100], 500_000).unwrap();
}
