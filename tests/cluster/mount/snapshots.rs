//! Snapshots under `.snapshot`.

use rustix::fs::{FlockOperation, flock};

use super::*;

#[tokio::test]
async fn a_file_is_never_taken_for_its_past_self() {
    let cluster = Cluster::start(1).await;
    let (mount, files) = (Mount::start(&cluster, LONG_CACHE), cluster.client().await.files());
    let script = "mkdir -p $1/d/sub; cd $1/d; echo one > sub/f; ln -s sub/f link; exec 3< sub/f
        read; cat .snapshot/a/sub/f
        echo two > sub/f; mkdir .snapshot/b; exec 4<> sub/f; echo six >&4; echo more >&4
        cat sub/f .snapshot/*/link; stat -c %i sub/f .snapshot/*/sub/f | sort -u | wc -l
        exec 4>&-; rm -r sub; ls -A . .snapshot; cat .snapshot/a/sub/f";
    let mut script = Script::start(&mount, script);
    eventually("the link", async || files.stat("/d/link").await.ok()).await;
    files.create_snapshot("/d", "a").await.unwrap();
    script.feed("\n");
    assert_eq!(script.finish(), "one\nsix\nmore\none\ntwo\n3\n.:\nlink\n\n.snapshot:\na\nb\none\n");

    // The kernel still has the name, which now belongs to another snapshot.
    files.write("/d/sub/f", "ten\n").await.unwrap();
    files.drop_snapshot("/d", "a").await.unwrap();
    files.create_snapshot("/d", "a").await.unwrap();
    assert_eq!(run(&mount, "cat $1/d/.snapshot/a/sub/f"), "ten\n");
    let past = Mount::start(&cluster, &["--root", "/d/.snapshot/b"]);
    assert_eq!(run(&past, "cat $1/link; ! touch $1/new"), "two\n");
    let all = Mount::start(&cluster, &["--root", "/d/.snapshot"]);
    assert_eq!(run(&all, "cat $1/*/link"), "ten\ntwo\n");
}

#[tokio::test]
async fn only_whole_snapshots_can_be_changed() {
    let cluster = Cluster::start(1).await;
    let (mount, files) = (Mount::start(&cluster, &[]), cluster.client().await.files());
    files.write("/d/f", "old").await.unwrap();
    files.allow_snapshots("/d", true).await.unwrap();
    run(
        &mount,
        "cd $1/d/.snapshot; mkdir first other; mv first s; rmdir other; ls -laR >/dev/null",
    );
    let names = files.snapshots("/d").await.unwrap().into_iter().map(|it| it.name);
    assert_eq!(Vec::from_iter(names), ["s"]);

    let path = |name: &str| mount.path(format!("d/.snapshot/{name}"));
    let marked = setxattr(path("s/f"), "user.a", b"", XattrFlags::empty());
    for outcome in [
        fs::write(path("s/f"), "new"),
        fs::write(path("s/new"), "new"),
        fs::write(path("new"), "new"),
        fs::remove_file(path("s/f")),
        fs::create_dir(path("s/new")),
        fs::rename(path("s/f"), mount.path("d/out")),
        fs::rename(mount.path("d/f"), path("s/in")),
        fs::rename(path("s"), mount.path("d/out")),
        fs::set_permissions(path("s/f"), Permissions::from_mode(0o600)),
        fs::set_permissions(path(""), Permissions::from_mode(0o700)),
        symlink("f", path("s/link")),
        marked.map_err(io::Error::from),
    ] {
        assert_eq!(errno(outcome), Errno::ROFS);
    }
    let [live, past] = [mount.path("d/f"), path("s/f")].map(|it| File::open(it).unwrap());
    flock(&live, FlockOperation::LockExclusive).unwrap();
    flock(&past, FlockOperation::NonBlockingLockShared).unwrap();
    assert_eq!(flock(&past, FlockOperation::LockExclusive), Err(Errno::ROFS));

    run(&mount, "cd $1/d; test ! -w .snapshot/s/f; rm f; cp -a .snapshot/s/f .");
    assert_eq!(files.read("/d/f").await.unwrap(), "old");
    assert_eq!(errno(fs::rename(mount.path("d"), mount.path("e"))), Errno::PERM);
}
