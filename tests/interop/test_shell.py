"""`hadoop fs`. These pass on real HDFS too, under --hdfs."""

import os
import random
import re

import pytest
from harness.tools import JavaError, java_client

DATA = random.Random(1).randbytes(2_500_000)


@pytest.fixture(scope="module")
def java(cluster):
    with java_client(f"fs.defaultFS={cluster.uri}") as java:
        yield java


@pytest.fixture
def fs(java, home, tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    (tmp_path / "text").write_text("one\ntwo\n")

    def run(*args, status=0, client=java):
        ran = client("shell", *args)
        assert ran["status"] == status, ran["err"]
        return ran["err"] if status else ran["out"]

    run("-mkdir", "-p", home)
    return run


def test_files_go_in_and_come_out(fs, home, tmp_path):
    fs("-D", "dfs.blocksize=1m", "-put", tmp_path / "data", tmp_path / "text", home)
    assert "File exists" in fs("-put", tmp_path / "text", home, status=1)
    fs("-cp", "-p", f"{home}/data", f"{home}/copy")
    fs("-mv", f"{home}/copy", f"{home}/moved")
    fs("-get", f"{home}/moved", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == DATA
    assert fs("-cat", f"{home}/t*") == fs("-tail", f"{home}/text") == "one\ntwo\n"
    listing = [line.split() for line in fs("-ls", home).splitlines()[1:]]
    assert [(row[0], row[1], row[4], row[7]) for row in listing] == [
        ("-rw-r--r--", "3", "2500000", f"{home}/data"),
        ("-rw-r--r--", "3", "2500000", f"{home}/moved"),
        ("-rw-r--r--", "3", "8", f"{home}/text"),
    ]
    assert fs("-du", "-s", home).split() == ["5000008", "15000024", home]
    assert fs("-count", home).split() == ["1", "3", "5000008", home]
    assert fs("-find", home, "-name", "m*") == f"{home}/moved\n"
    assert int(fs("-df", "/").splitlines()[1].split()[1]) > 0
    assert "not empty" in fs("-rmdir", home, status=1)
    fs("-rm", "-r", home)
    fs("-test", "-e", home, status=1)


def test_files_grow_shrink_and_join(fs, home, tmp_path):
    for name in "ab":
        fs("-put", tmp_path / "text", f"{home}/{name}")
    fs("-appendToFile", tmp_path / "text", f"{home}/a")
    fs("-truncate", "-w", 12, f"{home}/a")
    fs("-touchz", f"{home}/all")
    fs("-concat", f"{home}/all", f"{home}/a", f"{home}/b")
    assert fs("-cat", f"{home}/*") == "one\ntwo\none\none\ntwo\n"


def test_checksums_are_those_of_hdfs(fs, home, tmp_path):
    fs("-D", "dfs.blocksize=1m", "-put", tmp_path / "data", home)
    assert fs("-checksum", f"{home}/data").split()[1:] == [
        "MD5-of-2048MD5-of-512CRC32C",
        "000002000000000000000800d5c4ce6ef63810ead719aab390e8de9c",
    ]


def test_attributes(fs, home, tmp_path):
    path = f"{home}/text"
    fs("-put", tmp_path / "text", path)
    fs("-chmod", "640", path)
    fs("-chown", "alice:staff", path)
    fs("-setrep", 2, path)
    fs("-touch", "-m", "-t", "20200102:030405", path)
    assert re.fullmatch(
        r"640 alice staff 2 2020-01-0[12] .*\n", fs("-stat", "%a %u %g %r %y", path)
    )
    fs("-setfacl", "-m", "user:bob:rw-", path)
    assert fs("-getfacl", path).splitlines()[3:8] == [
        "user::rw-",
        "user:bob:rw-",
        "group::r--",
        "mask::rw-",
        "other::---",
    ]
    fs("-setfattr", "-n", "user.colour", "-v", "blue", path)
    assert fs("-getfattr", "-d", path).splitlines()[1:] == ['user.colour="blue"']


def test_another_user_is_refused(fs, cluster, home, tmp_path):
    fs("-put", tmp_path / "text", home)
    as_bob = os.environ | {"HADOOP_USER_NAME": "bob"}
    with java_client(f"fs.defaultFS={cluster.uri}", env=as_bob) as bob:
        assert fs("-cat", f"{home}/text", client=bob) == "one\ntwo\n"
        assert "ermission denied" in fs("-rm", f"{home}/text", status=1, client=bob)
        fs("-test", "-w", f"{home}/text", status=1, client=bob)


@pytest.mark.basalt_only
def test_the_clusters_trash_is_used_with_or_without_a_home(start_cluster, tmp_path):
    with (
        start_cluster(1, "namenode.superuser=ada") as cluster,
        java_client(
            f"fs.defaultFS={cluster.uri}", env=os.environ | {"HADOOP_USER_NAME": "ada"}
        ) as java,
    ):
        for args in [("-mkdir", "/a"), ("-touchz", "/a/file"), ("-rm", "/a/file")]:
            assert java("shell", *args)["status"] == 0
        assert java("read", "/user/ada/.Trash/Current/a/file") == ""
        assert java("shell", "-chmod", "777", "/a")["status"] == 0
        as_bob = os.environ | {"HADOOP_USER_NAME": "bob"}
        with java_client(f"fs.defaultFS={cluster.uri}", env=as_bob) as bob:
            for args in [("-touchz", "/a/his"), ("-rm", "/a/his")]:
                assert bob("shell", *args)["status"] == 0
            assert bob("read", "/user/bob/.Trash/Current/a/his") == ""


@pytest.mark.basalt_only
def test_an_unknown_method_is_named(java, home):
    with pytest.raises(JavaError, match='method "satisfyStoragePolicy"'):
        java("satisfy", home)
