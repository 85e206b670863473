"""Clients that are not Hadoop's Java: pyarrow, hdfs-native and Go's."""

import getpass
import json
import os
import random
import subprocess
import sys

import hdfs_native
import pytest
from harness.tools import HERE, class_path, go_client, libhdfs

DATA = random.Random(3).randbytes(3_000_000)


def test_hdfs_native(cluster, home):
    client = hdfs_native.Client(cluster.uri)
    path = f"{home}/d/a+%b"
    with client.create(path, hdfs_native.WriteOptions(block_size=1 << 20)) as writer:
        writer.write(DATA[:1_500_001])
    for part in [b"", DATA[1_500_001:1_500_100], DATA[1_500_100:]]:
        with client.append(path) as writer:
            writer.write(part)
    with client.read(path) as reader:
        assert reader.read_range(1_048_000, 1000) == DATA[1_048_000:1_049_000]
        assert reader.read() == DATA

    client.rename(path, f"{home}/f", False)
    client.set_permission(f"{home}/f", 0o600)
    client.set_owner(f"{home}/f", "alice", "staff")
    client.set_times(f"{home}/f", 5000, 6000)
    assert client.set_replication(f"{home}/f", 2)
    status = client.get_file_info(f"{home}/f")
    assert (status.length, status.permission, status.owner) == (len(DATA), 0o600, "alice")
    assert (status.modification_time, status.replication) == (5000, 2)
    assert sorted(entry.path for entry in client.list_status(home, True)) == [
        f"{home}/d",
        f"{home}/f",
    ]
    assert client.get_content_summary(home).space_consumed == 2 * len(DATA)
    with pytest.raises(FileExistsError):
        client.create(f"{home}/f")
    assert client.delete(home, True)
    with pytest.raises(FileNotFoundError):
        client.get_file_info(home)


def test_go(cluster, home, tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    address = f"{cluster.host}:{cluster.rpc_port}"
    command = [go_client(), address, getpass.getuser(), home, tmp_path / "data"]
    assert json.loads(subprocess.check_output(command)) == {
        "appended": True,
        "checksum": "82dbcd850d390d0592ffb8c1fd91b098",
        "exists": True,
        "listing": ["moved 1048576 -rw-------"],
        "missing": True,
        "readAt": True,
        "xattrs": {"user.colour": "blue"},
    }


def test_pyarrow(cluster, home, tmp_path):
    environment = os.environ | libhdfs() | {"CLASSPATH": class_path("runtime")}
    program = [sys.executable, HERE / "programs/arrow_parquet.py", f"{cluster.uri}{home}"]
    printed = subprocess.check_output(program, cwd=tmp_path, env=environment)
    assert json.loads(printed) == {
        "rows": 100_000,
        "sum": sum(range(1, 100_000, 4)),
        "log": "onetwo",
        "files": 5,
    }
