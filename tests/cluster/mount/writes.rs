//! What becomes of a write that has returned, and of a read while another machine writes.

use std::os::fd::AsRawFd;

use basalt_client::FileSystem;

use super::*;

/// Overwrites the start of a file with what it is fed, and echoes each piece once it is written.
fn overwriter(mount: &Mount, name: &str) -> Script {
    let text = format!(
        "exec 3<>$1/{name}; exec perl -e '$| = 1; open F, \">&=3\"; while (<STDIN>) {{ chomp; syswrite F, $_ or die; print \"written\\n\" }}'"
    );
    Script::start(mount, &text)
}

fn overwrite(script: &mut Script, text: &str) {
    script.feed(format!("{text}\n"));
    assert_eq!(script.line(), "written");
}

async fn until_it_has(files: &FileSystem, path: &str, text: &str) {
    let has_it = async || files.read(path).await.is_ok_and(|it| it == text).then_some(());
    eventually(&format!("{path} is written back"), has_it).await;
}

#[tokio::test]
async fn files_that_stay_open_are_written_back_before_the_mount_dies() {
    let cluster = Cluster::start(1).await;
    let (mut mount, files) = (Mount::start(&cluster, &[]), cluster.client().await.files());
    files.write("/edited", "abcdef").await.unwrap();
    let (mut log, mut editor) = (overwriter(&mount, "log"), overwriter(&mount, "edited"));
    let lines = "eleven long".repeat(1000);
    overwrite(&mut log, &lines);
    overwrite(&mut editor, "AB");
    until_it_has(&files, "/log", &lines).await;
    until_it_has(&files, "/edited", "ABcdef").await;
    overwrite(&mut editor, "CDEFGH");
    until_it_has(&files, "/edited", "ABCDEFGH").await;
    let is_listed = async || (files.stat("/log").await.unwrap().len() == 11_000).then_some(());
    eventually("a listing has the log's length", is_listed).await;
    mount.kill();
    files.recover_lease("/log").await.unwrap();
    assert_eq!(files.read("/log").await.unwrap(), lines);
}

#[tokio::test]
#[allow(unsafe_code, reason = "a mapping is reached through a pointer")]
async fn a_mapping_is_written_back_sooner_than_the_kernel_would() {
    let cluster = Cluster::start(1).await;
    let (mount, files) = (Mount::start(&cluster, &[]), cluster.client().await.files());
    files.write("/f", "abc").await.unwrap();
    let file = edit(&mount, "f");
    let (rights, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
    // SAFETY: the mapping is new, and the file has the byte that is written.
    let mapping = unsafe {
        let mapping = libc::mmap(std::ptr::null_mut(), 3, rights, libc::MAP_SHARED, fd, 0);
        assert_ne!(mapping, libc::MAP_FAILED);
        drop(file);
        mapping.cast::<u8>().write_volatile(b'A');
        mapping
    };
    until_it_has(&files, "/f", "Abc").await;
    // SAFETY: nothing refers to the mapping any more.
    unsafe { libc::munmap(mapping, 3) };
}

#[tokio::test]
async fn a_write_that_has_returned_survives_other_writers() {
    let cluster = Cluster::start(1).await;
    let [here, there] = [(); 2].map(|()| Mount::start(&cluster, LONG_CACHE));
    let files = cluster.client().await.files();
    files.write("/f", "abcdef").await.unwrap();
    let mut first = overwriter(&here, "f");
    overwrite(&mut first, "A");
    run(&there, "printf ' more' >>$1/f");
    overwrite(&mut first, "B");
    run(&there, "printf E | dd of=$1/f bs=1 seek=4 conv=notrunc status=none");

    // Even a client that takes the file by force loses neither's bytes.
    overwrite(&mut first, "C");
    files.recover_lease("/f").await.unwrap();
    let append = async || files.append("/f").await.ok();
    let mut appender = eventually("the file is free", append).await;
    appender.write_bytes(", most".into()).await.unwrap();
    appender.close().await.unwrap();
    first.finish();
    assert_eq!(files.read("/f").await.unwrap(), "ABCdEf more, most");
    assert_eq!(run(&here, "cat $1/f"), "ABCdEf more, most");

    let _streaming = files.append("/f").await.unwrap();
    assert_eq!(errno(edit(&there, "f").write_all_at(b"!", 0)), Errno::BUSY);
}

#[tokio::test]
async fn a_quota_refuses_the_write_that_does_not_fit_and_keeps_those_that_did() {
    const BLOCK: usize = 1 << 20;
    let cluster = Cluster::start_with(1, &[SMALL_BLOCKS, "namenode.replication=1"]).await;
    let (mount, files) = (Mount::start(&cluster, &[]), cluster.client().await.files());
    let allow = async |bytes: usize| {
        files.set_quota("/q", QuotaChange::new().space(Some(bytes as u64))).await.unwrap();
    };
    files.write("/q/small", "abc").await.unwrap();
    allow(10).await;
    assert_eq!(run(&mount, "echo new 2>&- >$1/q/new || echo refused"), "refused\n");
    let small = edit(&mount, "q/small");
    assert_eq!(errno(small.write_all_at(b"A", 0)), Errno::DQUOT);
    assert_eq!(errno(small.set_len(100)), Errno::DQUOT);

    allow(2 * BLOCK).await;
    small.write_all_at(b"A", 0).unwrap();
    assert_eq!(errno(small.write_all_at(b"far", 2 * BLOCK as u64)), Errno::DQUOT);
    allow(10).await;
    small.sync_all().unwrap();
    assert_eq!(files.read("/q/small").await.unwrap(), "Abc");

    allow(2 * BLOCK + 3).await;
    let (mut long, mut length) = (edit(&mount, "q/long"), 0);
    let refusal = loop {
        match long.write(&[b'x'; 300_000]) {
            Ok(count) if length <= 2 * BLOCK => length += count,
            outcome => break outcome,
        }
    };
    assert_eq!((errno(refusal), length), (Errno::DQUOT, 2 * BLOCK));
    allow(4 * BLOCK).await;
    long.write_all(b"x").and_then(|()| long.sync_all()).unwrap();
    assert!(files.read("/q/long").await.unwrap() == vec![b'x'; length + 1]);
}

#[tokio::test]
async fn a_read_never_goes_on_in_another_version() {
    const LENGTH: usize = 3 << 20;
    let cluster = Cluster::start_with(1, &[SMALL_BLOCKS]).await;
    let [here, there] = [(); 2].map(|()| Mount::start(&cluster, &[]));
    let changes: [(usize, &dyn Fn()); 3] = [
        (10, &|| fs::write(there.path("f"), vec![b'n'; LENGTH]).unwrap()),
        (1_100_000, &|| fs::write(there.path("f"), "n").unwrap()),
        (1_100_000, &|| edit(&there, "f").write_all_at(&vec![b'n'; LENGTH], 0).unwrap()),
    ];
    for (first, change) in changes {
        fs::write(there.path("f"), vec![b'o'; LENGTH]).unwrap();
        let mut file = File::open(here.path("f")).unwrap();
        file.read_exact(&mut vec![0; first]).unwrap();
        change();
        // Another reader fills the kernel's cache with the new bytes.
        assert!(fs::read(here.path("f")).unwrap().iter().all(|&byte| byte == b'n'));
        assert_eq!(errno(file.read(&mut [0; 1])), Errno::STALE);
        let mut start = [0];
        file.read_exact_at(&mut start, 0).unwrap();
        assert_eq!(&start, b"n");
    }
}
