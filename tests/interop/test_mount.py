"""Ordinary tools on the mount. A second mount checks what they leave, so that no cache can."""

import mmap
import os
import random
import subprocess
from contextlib import suppress

import pytest

pytestmark = pytest.mark.basalt_only

LISTING = (
    "find . -printf '%p %y %m %u %g %l\\n' | sort; find . ! -type l -printf '%p %Ts\\n' | sort"
)


def sh(directory, script):
    return subprocess.check_output(["bash", "-euc", script], cwd=directory, text=True)


@pytest.fixture
def mounts(cluster, home):
    with cluster.mounted(home) as one, cluster.mounted(home, "--cache", "0s") as other:
        yield one, other


@pytest.fixture
def tree(tmp_path):
    chance = random.Random(1)
    for number in range(60):
        file = tmp_path / "tree" / f"d{number % 3}" / f"é {number % 5}" / f"file{number}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(chance.randbytes(chance.choice([0, 10, 5000, 1_500_000])))
        os.setxattr(file, "user.number", b"%d" % number)
        file.chmod(chance.choice([0o444, 0o600, 0o755]))
        os.utime(file, (number, 1_000_000 + number))
    (tmp_path / "tree/link").symlink_to("d0")
    (tmp_path / "tree/dangling").symlink_to("../nowhere")
    return tmp_path / "tree"


@pytest.mark.parametrize(
    "script",
    [
        "cp -a {} copy",
        "rsync -aX {}/ copy",
        "mkdir copy; tar c --xattrs -C {} . | tar x --xattrs -C copy",
    ],
    ids=["cp", "rsync", "tar"],
)
def test_a_tree_is_copied_with_its_attributes(mounts, tree, script):
    sh(mounts[0], script.format(tree))
    for mount in mounts:
        sh(mount, f"diff -r --no-dereference copy {tree}")
        assert sh(mount / "copy", LISTING) == sh(tree, LISTING)
        assert os.getxattr(mount / "copy/d1/é 2/file7", "user.number") == b"7"


def test_rsync_updates_in_place(mounts, tree):
    sh(mounts[0], f"rsync -a {tree}/ copy")
    sh(tree, 'chmod -R u+w .; for f in d0/*/*; do echo new 1<>"$f"; done; rm -r d1')
    sh(mounts[0], f"rsync -a --inplace --no-whole-file --delete {tree}/ copy")
    sh(mounts[1], f"diff -r --no-dereference copy {tree}")


def test_git_clones_commits_and_packs(mounts, tree):
    git = "git -c user.name=test -c user.email=test@localhost"
    sh(tree, f"git init -q; git add .; {git} commit -qm first")
    sh(mounts[0], f"git clone -q {tree} clone; cd clone; mv d0 moved; git add -A")
    sh(mounts[0] / "clone", f"{git} commit -qm second; git gc -q")
    for mount in mounts:
        checks = "git fsck --full --strict; git status --short; git log --format=%s"
        assert sh(mount / "clone", checks) == "second\nfirst\n"


def test_sed_edits_in_place(mounts):
    sh(mounts[0], "seq 3 > file; chmod 640 file; sed -i s/2/two/ file; echo 4 >> file")
    assert sh(mounts[1], "cat file; stat -c %a file; ls -A") == "1\ntwo\n3\n4\n640\nfile\n"


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_commits_and_rolls_back(mounts, journal):
    statements = f"""PRAGMA journal_mode = {journal};
        CREATE TABLE t AS SELECT value AS n, randomblob(100) AS b FROM generate_series(1, 20000);
        CREATE INDEX i ON t (b); UPDATE t SET n = 0 WHERE n % 2; DELETE FROM t WHERE n > 10000;
        BEGIN; DELETE FROM t; ROLLBACK; VACUUM;"""
    sh(mounts[0], f"sqlite3 -bail db '{statements}'")
    checks = "sqlite3 db 'PRAGMA integrity_check; SELECT count(*), sum(n) FROM t'"
    assert sh(mounts[1], checks) == f"ok\n15000|{sum(range(2, 10001, 2))}\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="it switches between users")
def test_a_deleted_file_is_not_opened_again_by_a_stranger(cluster, home):
    with cluster.mounted(home, "--allow-other") as mount:
        sh(mount, "echo private > file; chmod 600 file")
        with open(mount / "file") as file:
            (mount / "file").unlink()
            cat = ["cat", "/proc/self/fd/0"]
            assert subprocess.check_output(cat, stdin=file) == b"private\n"
            stranger = subprocess.run(
                cat, stdin=file, user="nobody", capture_output=True, check=False
            )
            assert stranger.stdout == b"" and b"Permission denied" in stranger.stderr


def test_what_is_written_to_a_mapping_is_saved_when_the_mount_is_stopped(cluster, home):
    with cluster.mounted(home) as mount:
        (mount / "mapped").write_text("before")
        descriptor = os.open(mount / "mapped", os.O_RDWR)
        mapping = mmap.mmap(descriptor, 0)
        mapping[:] = b"after!"
    with suppress(OSError):
        mapping.close()
    with suppress(OSError):
        os.close(descriptor)
    assert cluster.cli("fs", "cat", f"{home}/mapped") == b"after!"


@pytest.mark.skipif(os.geteuid() != 0, reason="it switches between users")
def test_a_stranger_learns_no_name_from_the_kernels_cache(cluster, home):
    with cluster.mounted(home, "--allow-other", "--cache", "1h") as mount:
        sh(mount, "mkdir -m 700 private; echo text > private/name; ls -l private")
        stat = ["stat", "-c", "%s", mount / "private/name"]
        stranger = subprocess.run(stat, user="nobody", capture_output=True, check=False)
        assert stranger.stdout == b"" and b"Permission denied" in stranger.stderr
