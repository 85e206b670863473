import glob
import os
import shutil
import subprocess

import pytest
from harness.clusters import eventually

PATH = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])
CLIENT = ["-h", "127.0.0.1", "-U", "sqoop", "-d", "postgres"]


def program(name):
    """PostgreSQL refuses to run as root, which is who we seem to be."""
    return ["unshare", "--map-user=1", shutil.which(name, path=PATH)]


@pytest.fixture
def sql(tmp_path):
    data = tmp_path / "postgres"
    subprocess.run([*program("initdb"), "-A", "trust", "-U", "sqoop", "-N", data], check=True)
    with subprocess.Popen(
        [*program("postgres"), "-D", data, "-h", "127.0.0.1", "-k", ""]
    ) as server:
        try:
            ready = [*program("pg_isready"), *CLIENT]
            eventually("PostgreSQL serves", lambda: subprocess.call(ready) == 0)
            yield lambda text: subprocess.run([*program("psql"), *CLIENT, "-c", text], check=True)
        finally:
            server.terminate()


@pytest.mark.jars("sqoop", "clients")
def test_an_import_and_an_incremental_one(engine, cluster, sql, home, tmp_path):
    def fetch(*options):
        source = ["--connect", "jdbc:postgresql://127.0.0.1/postgres", "--username", "sqoop"]
        target = ["--table", "people", "--target-dir", home, "--bindir", tmp_path, "-m", 3]
        # Without an installation, Sqoop has no directory of jars to send with the job.
        engine.run(
            "org.apache.sqoop.Sqoop", "import", *source, *target, "--skip-dist-cache", *options
        )

    insert = "INSERT INTO people SELECT n, 'Zoë ' || n FROM generate_series({}, {}) n"
    sql("CREATE TABLE people (id int PRIMARY KEY, name text)")
    sql(insert.format(1, 5000))
    fetch()
    sql(insert.format(5001, 6000))
    fetch("--incremental", "append", "--check-column", "id", "--last-value", 5000)
    assert cluster.lines(f"{home}/part-m-*") == sorted(f"{n},Zoë {n}" for n in range(1, 6001))
