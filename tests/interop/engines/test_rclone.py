"""rclone, whose HDFS backend is an older release of the Go client."""

import getpass
import random
import subprocess

import pytest
from harness.tools import conda_program


def program():
    return conda_program("rclone", "1.73.3")


@pytest.mark.fetches(by=program)
def test_rclone_syncs_a_tree_in_and_out(cluster, home, tmp_path):
    if not program():
        pytest.skip("rclone comes from conda-forge, and needs micromamba, mamba or conda")
    draw = random.Random(1)
    sizes = {"empty": 0, "a/small": 100, "a/b/é x": (5 << 20) + 7}
    files = {name: draw.randbytes(size) for name, size in sizes.items()}
    for name, content in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)

    def rclone(*args):
        name_nodes = ",".join(f"{host}:8020" for host in cluster.hosts)
        options = ["--config=", f"--hdfs-namenode={name_nodes}", "--retries=1"]
        options += [f"--hdfs-username={getpass.getuser()}", "--low-level-retries=1"]
        subprocess.run([program(), *options, *args], cwd=tmp_path, check=True, timeout=60)

    rclone("sync", "in", f":hdfs:{home}")
    assert {name: cluster.cli("fs", "cat", f"{home}/{name}") for name in files} == files

    (tmp_path / "in/empty").unlink()
    (tmp_path / "in/a/small").write_bytes(b"changed")
    rclone("sync", "in", f":hdfs:{home}")
    rclone("move", f":hdfs:{home}/a", f":hdfs:{home}/moved")
    rclone("copy", f":hdfs:{home}", "out")
    rclone("check", "--download", "in/a", "out/moved")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["moved"]
