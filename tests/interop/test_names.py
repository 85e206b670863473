"""Names and links that Basalt's own tools make, as Hadoop's clients see them."""

import pytest
from harness.tools import JavaError, java_client

pytestmark = pytest.mark.basalt_only

COLON, ESCAPE = "\uf03a", "\uf05c"
# Each stored name, and how it is shown.
NAMES = {
    "run-10:00.log": f"run-10{COLON}00.log",
    f"run-10{COLON}00.log": f"run-10{ESCAPE}{COLON}00.log",
    "run-10%3A00.log": "run-10%3A00.log",
    "at:9/:": f"at{COLON}9/{COLON}",
}


@pytest.fixture(scope="module")
def java(cluster, tmp_path_factory):
    conf = tmp_path_factory.mktemp("conf")
    cluster.cli("config", "hadoop", "--out", conf)
    # Concat needs the copies to have the block size of the files that Basalt made.
    with java_client("dfs.blocksize=64m", conf=conf) as java:
        yield java


@pytest.fixture(params=["hdfs://basalt", "webhdfs://basalt"])
def root(request, home):
    return request.param + home


def shell(java, *args):
    ran = java("shell", *args)
    assert ran["status"] == 0, ran["err"]
    return ran["out"]


def test_a_name_with_a_colon_can_be_listed_read_and_changed(java, cluster, root, home, tmp_path):
    for name in NAMES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    cluster.cli("fs", "put", "-r", tmp_path, home)

    assert sorted(java("listFiles", root)) == sorted(f"{home}/{it}" for it in NAMES.values())
    assert len(shell(java, "-ls", "-R", root).splitlines()) == len(NAMES) + 1
    shell(java, "-cp", root, f"{root}-copy")
    for stored, shown in NAMES.items():
        assert java("read", f"{root}/{shown}") == stored
        assert cluster.cli("fs", "cat", f"{home}-copy/{stored}").decode() == stored

    path, other = f"{root}/at{COLON}9/{COLON}", f"{root}/at{COLON}9/b{COLON}"
    (tmp_path / "more").write_text("more")
    for change in [
        ("-appendToFile", tmp_path / "more", path),
        ("-truncate", "-w", 8, path),
        ("-chmod", "600", path),
        ("-setfacl", "-m", "user:bob:r--", path),
        ("-getfacl", path),
        ("-setfattr", "-n", "user.a", "-v", "b", path),
        ("-getfattr", "-n", "user.a", path),
        ("-setfattr", "-x", "user.a", path),
        ("-test", "-r", path),
        ("-count", path),
        ("-checksum", path),
        ("-mv", f"{root}/run-10{COLON}00.log", other),
        ("-cp", other, f"{other}2"),
        ("-concat", path, other, f"{other}2"),
    ]:
        shell(java, *change)
    assert cluster.cli("fs", "cat", f"{home}/at:9/*").decode() == "at:9/:mo" + "run-10:00.log" * 2
    shell(java, "-rm", "-r", "-skipTrash", f"{root}/at{COLON}9")
    assert b"at:9" not in cluster.cli("fs", "ls", home)


def test_a_listing_resumes_after_a_name_with_a_colon(java, cluster):
    # They sort the other way round as they are shown, and there are more than fit on a page.
    names = [f"{number:04}{last}" for number in range(501) for last in ":a"]
    cluster.cli("fs", "mkdir", *(f"/paged/{name}" for name in ["", "0", *names]))
    shown = [f"/paged/{name.replace(':', COLON)}" for name in ["0", *names]]
    assert java("listLocated", "/paged") == shown
    assert shell(java, "-ls", "-C", "webhdfs://basalt/paged").count("\n") == len(shown)


def test_links_are_listed_and_never_read_as_empty_files(java, cluster, root, home, tmp_path):
    (tmp_path / "file").write_text("text")
    targets = {"a": "file", "b": ".", "c": "10:00", "d": "//nowhere/else"}
    for name, target in targets.items():
        (tmp_path / name).symlink_to(target)
    cluster.cli("fs", "put", "-r", tmp_path, home)

    listed = ["file", "", f"10{COLON}00", "/nowhere/else", f"{home}/file"]
    assert java("listLocated", root) == listed
    assert java("listFiles", root) == [f"{home}/file"]
    assert len(shell(java, "-ls", "-R", root).splitlines()) == len(listed)
    with pytest.raises(JavaError, match="symbolic link"):
        java("read", f"{root}/a")
