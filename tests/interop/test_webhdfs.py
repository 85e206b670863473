"""WebHDFS, through Python's `hdfs`, fsspec and Hadoop's own client."""

import getpass
import random

import fsspec
import hdfs
import pytest
from harness.tools import java_client

DATA = random.Random(2).randbytes(3_000_000)
NAMES = ["plain", "a b", "100%", "%41", "a+b", "k=v&w", "é日本", "q?#"]


@pytest.fixture
def client(cluster):
    return hdfs.InsecureClient(cluster.http, user=getpass.getuser())


def read(client, path, **options):
    with client.read(path, **options) as reader:
        return reader.read()


def test_hdfs_writes_and_reads(client, home):
    client.write(f"{home}/f", DATA[:1000], blocksize=1 << 20, permission="600", replication=2)
    client.write(
        f"{home}/f", (DATA[at : at + 999] for at in range(1000, len(DATA), 999)), append=True
    )
    assert read(client, f"{home}/f") == DATA
    assert read(client, f"{home}/f", offset=1_048_000, length=1000) == DATA[1_048_000:1_049_000]
    status = client.status(f"{home}/f")
    assert (status["length"], status["permission"], status["replication"]) == (len(DATA), "600", 2)
    assert client.content(home)["spaceConsumed"] == 2 * len(DATA)
    assert client.checksum(f"{home}/f")["algorithm"] == "MD5-of-2048MD5-of-512CRC32C"
    with pytest.raises(hdfs.HdfsError) as refusal:
        client.write(f"{home}/f", b"")
    assert refusal.value.exception == "FileAlreadyExistsException"
    assert client.delete(home, recursive=True) and client.status(home, strict=False) is None


def test_hdfs_sets_attributes(cluster, client, home):
    client.makedirs(home, permission="700")
    client.set_owner(home, owner="alice", group="staff")
    client.set_times(home, modification_time=5000)
    client.set_acl(home, "user:bob:r-x", clear=False)
    status = client.status(home)
    assert (status["owner"], status["group"], status["modificationTime"]) == (
        "alice",
        "staff",
        5000,
    )
    assert client.acl_status(home)["entries"] == ["user:bob:r-x", "group::---"]
    assert hdfs.InsecureClient(cluster.http, user="bob").list(home) == []
    with pytest.raises(hdfs.HdfsError) as refusal:
        hdfs.InsecureClient(cluster.http, user="eve").list(home)
    assert refusal.value.exception == "AccessControlException"


@pytest.mark.basalt_only
def test_every_name_round_trips(cluster, client, home):
    for name in NAMES:
        client.write(f"{home}/new/{name}", name.encode())
        client.rename(f"{home}/new/{name}", f"{home}/{name}")
        assert read(client, f"{home}/{name}") == name.encode()
        assert cluster.cli("fs", "cat", f"{home}/{name}") == name.encode()
    assert client.list(home) == sorted([*NAMES, "new"], key=str.encode)


def test_fsspec(cluster, home):
    fs = fsspec.filesystem(
        "webhdfs", host=cluster.host, port=cluster.http_port, user=getpass.getuser()
    )
    fs.makedirs(f"{home}/d")
    with fs.open(f"{home}/d/f", "wb", block_size=1 << 20) as file:
        for at in range(0, len(DATA), 700_000):
            file.write(DATA[at : at + 700_000])
    fs.mv(f"{home}/d/f", f"{home}/d/g")
    with fs.open(f"{home}/d/g") as file:
        file.seek(2_000_000)
        assert file.read(10) == DATA[2_000_000:2_000_010]
    assert fs.cat(f"{home}/d/g") == DATA
    assert fs.find(home) == [f"{home}/d/g"] and fs.du(home) == len(DATA)
    with pytest.raises(FileNotFoundError):
        fs.info(f"{home}/d/f")
    fs.rm(home, recursive=True)
    assert not fs.exists(home)


def test_java_sees_the_same_through_both_protocols(cluster, home):
    web, rpc = f"webhdfs://{cluster.host}:{cluster.http_port}{home}", f"{cluster.uri}{home}"
    with java_client() as java:
        for name in NAMES:
            for verb in ["create", "append"]:
                java(verb, f"{web}/{name}")
                java("write", f"{web}/{name}", name)
                java("close", f"{web}/{name}")
            assert java("read", f"{web}/{name}") == java("read", f"{rpc}/{name}") == name * 2
        for command in [["-ls", "-R"], ["-count", "-q"], ["-getfacl"], ["-checksum"]]:
            last = "/plain" if command == ["-checksum"] else ""
            seen = [java("shell", *command, top + last) for top in (web, rpc)]
            assert seen[0]["status"] == 0, seen[0]["err"]
            assert seen[0]["out"].replace(web, rpc) == seen[1]["out"]
