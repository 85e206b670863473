"""Trino, with its Hive and Iceberg connectors. Their metastores are files in Basalt too."""

import getpass
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests
from harness.clusters import eventually
from harness.tools import conda_program

PORT = 18080
URL = f"http://127.0.0.1:{PORT}"
METASTORES = {
    "hive": {"hive.metastore": "file"},
    "iceberg": {"iceberg.catalog.type": "TESTING_FILE_METASTORE"},
}


def program():
    return conda_program("trino-server", "434")


def write_properties(path, properties):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))


def is_serving(server):
    assert server.poll() is None, "Trino exited: see its standard error"
    try:
        info = requests.get(f"{URL}/v1/info", timeout=60)
    except requests.ConnectionError:
        return False
    return info.ok and not info.json()["starting"]


@contextmanager
def trino(directory, home):
    """Runs one server in `directory`, which has Hadoop's site files."""
    prefix = program().parent.parent
    installed = prefix / "opt/trino-server"
    # Loading every plugin would take minutes.
    (directory / "plugin").mkdir()
    for name, metastore in METASTORES.items():
        (directory / "plugin" / name).symlink_to(installed / "plugin" / name)
        catalog = {
            "connector.name": name,
            "hive.config.resources": f"{directory}/core-site.xml,{directory}/hdfs-site.xml",
            "hive.metastore.catalog.dir": f"hdfs://basalt{home}/{name}",
            "hive.metastore.user": getpass.getuser(),
        }
        write_properties(directory / f"etc/catalog/{name}.properties", catalog | metastore)
    settings = {
        "node.environment": "test",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": PORT,
        "discovery.uri": URL,
    }
    write_properties(directory / "etc/config.properties", settings)
    command = [prefix / "bin/java", "-Xmx2g", "-XX:TieredStopAtLevel=1"]
    command += ["-Djdk.attach.allowAttachSelf=true", f"-Djava.io.tmpdir={directory}"]
    command += ["-Dconfig=etc/config.properties", "-cp", installed / "lib/*"]
    with subprocess.Popen([*command, "io.trino.server.TrinoServer"], cwd=directory) as server:
        try:
            eventually("Trino serves", lambda: is_serving(server))
            yield
        finally:
            server.kill()


def sql(statement):
    user, rows = {"X-Trino-User": getpass.getuser()}, []
    page = requests.post(f"{URL}/v1/statement", statement, headers=user, timeout=60).json()
    while True:
        assert "error" not in page, page["error"]
        rows += page.get("data", [])
        if "nextUri" not in page:
            return rows
        page = requests.get(page["nextUri"], headers=user, timeout=60).json()


def numbers(start, end):
    return f"SELECT id, id % 3 AS part FROM UNNEST(sequence({start}, {end - 1})) AS t(id)"


@pytest.mark.fetches(by=program)
def test_trino_writes_changes_and_reads_tables(cluster, home, tmp_path):
    if not program():
        pytest.skip("Trino comes from conda-forge, and needs micromamba, mamba or conda")
    cluster.cli("config", "hadoop", "--out", tmp_path)
    with trino(tmp_path, home):
        sql("CREATE SCHEMA hive.db")
        sql(f"CREATE TABLE hive.db.t WITH (partitioned_by = ARRAY['part']) AS {numbers(0, 600)}")
        sql(f"INSERT INTO hive.db.t {numbers(600, 900)}")
        sql("DELETE FROM hive.db.t WHERE part = 2")
        kept = [n for n in range(900) if n % 3 != 2]
        assert sql("SELECT count(*), sum(id) FROM hive.db.t") == [[len(kept), sum(kept)]]

        sql("CREATE SCHEMA iceberg.db")
        sql("CREATE TABLE iceberg.db.t AS SELECT * FROM hive.db.t")
        inserts = [f"INSERT INTO iceberg.db.t {numbers(at, at + 50)}" for at in (900, 950)]
        with ThreadPoolExecutor() as writers:
            list(writers.map(sql, inserts))
        sql("UPDATE iceberg.db.t SET id = -id WHERE id >= 990")
        kept += [*range(900, 990), *range(-999, -989)]
        assert sql("SELECT count(*), sum(id) FROM iceberg.db.t") == [[len(kept), sum(kept)]]
    stored = cluster.cli("fs", "ls", "-R", home)
    assert b"/hive/db/t/part=1/" in stored and b"part=2" not in stored and b".parquet" in stored
