"""The suites of other tests, and further clients, on a cluster that has Kerberos and privacy."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import requests
import test_contract
import test_hbase_java
import test_hbase_releases
import test_releases
from gateways import real
from harness import hbase
from harness.clusters import eventually
from harness.tools import HERE, compiled, dialogue
from harness.users import Users, holding

pytestmark = pytest.mark.basalt_only

LEVELS = {"authentication": "auth", "integrity": "auth-int", "privacy": "auth-conf"}
# Hadoop before 3.2 reads the default realm from a class that Java has since hidden.
OLD_JAVA = {"JDK_JAVA_OPTIONS": "--add-exports=java.security.jgss/sun.security.krb5=ALL-UNNAMED"}
SECRET = "what nobody may overhear"


@pytest.fixture(scope="module")
def users(start_cluster, kdc, tmp_path_factory):
    with start_cluster(3, "hbase.scanner_lease=2s", kdc=kdc) as cluster:
        yield Users(kdc, cluster, tmp_path_factory.mktemp("conf"))


@pytest.fixture(scope="module")
def lenient(start_cluster, kdc, tmp_path_factory):
    with start_cluster(1, "security.protection=authentication", kdc=kdc) as cluster:
        cluster.cli("table", "create", "t", "f")
        yield Users(kdc, cluster, tmp_path_factory.mktemp("conf"))


@contextmanager
def overheard(cluster, directory):
    """Gives a function that says which of some texts crossed the network to or from the cluster."""
    file, network = directory / "capture", cluster.host.rsplit(".", 1)[0] + ".0/24"
    command = ["tcpdump", "-i", "lo", "-B", "262144", "-U", "-w", "-", f"tcp and net {network}"]
    with (
        open(file, "wb") as out,
        subprocess.Popen(command, stdout=out, stderr=subprocess.PIPE, text=True) as tcpdump,
    ):
        try:
            assert "listening" in tcpdump.stderr.readline()
            yield lambda *texts: [it for it in texts if it.encode() in file.read_bytes()]
            # The last packet shows that the capture has all that came before.
            requests.get(f"http://{cluster.host}:9870/healthz?the-end", timeout=60)
            eventually("the capture is whole", lambda: b"the-end" in file.read_bytes()[-1 << 22 :])
        finally:
            tcpdump.send_signal(signal.SIGINT)
        assert "\n0 packets dropped by kernel" in tcpdump.stderr.read()


def store_secrets(users, *settings):
    with users.hadoop("admin", *settings) as java:
        for step in [("create",), ("write", SECRET), ("close",)]:
            java(step[0], "/secret-path", *step[1:])
        assert java("read", "/secret-path") == SECRET
        java("delete", "/secret-path")


def test_the_capture_shows_what_is_not_encrypted(lenient, tmp_path):
    with overheard(lenient.cluster, tmp_path) as heard:
        store_secrets(lenient)
    assert heard(SECRET, "/secret-path") == [SECRET, "/secret-path"]


def test_hadoops_contract_tests_and_nothing_is_overheard(start_cluster, kdc, tmp_path, figures):
    with start_cluster(1, kdc=kdc) as cluster:
        users, passed = Users(kdc, cluster, tmp_path), 0
        command = test_contract.runner("hdfs://basalt", conf=tmp_path)
        with overheard(cluster, tmp_path) as heard:
            with dialogue(command, cwd=tmp_path, env=users.env("admin")) as runner:
                for suite in test_contract.SUITES:
                    cases = runner.ask(suite)
                    test_contract.judge(suite, cases)
                    passed += sum(case["outcome"] == "passed" for case in cases)
            store_secrets(users)
    # The tests' files count through the alphabet, or through all bytes.
    counting = bytes(range(40, 60)).decode()
    assert (
        heard(SECRET, "/secret-path", "/test/", "abcdefghijklmnop", counting, "getFileInfo") == []
    )
    megabytes = (tmp_path / "capture").stat().st_size >> 20
    figures.append(f"contract at privacy: {passed} passed, with {megabytes} MiB captured")


def test_hbases_suites_and_nothing_is_overheard(users, tmp_path, figures):
    cases, command = (
        [it.values for it in test_hbase_java.cases()],
        hbase.java("suites.Suite", {}, conf=users.conf),
    )
    with overheard(users.cluster, tmp_path) as heard:
        with dialogue(command, env=users.env("admin")) as java:
            assert {case: failures for case in cases if (failures := java.ask(case))} == {}
        users.cluster.cli("table", "create", "secret-table", "f")
        with users.hbase("admin") as java:
            java("put", "secret-table", "secret-row", SECRET)
            assert java("get", "secret-table", "secret-row") == SECRET
    assert heard(SECRET, "secret-row", "secret-table", "00001", "ClientService", "Mutate") == []
    figures.append(f"HBase's suites at privacy: {len(cases)} passed")


@pytest.mark.parametrize("release", test_releases.RELEASES)
def test_a_release_of_hadoops_client(users, release, tmp_path):
    (tmp_path / "data").write_text(SECRET * 100_000)
    with users.hadoop("admin") as java:
        java("getToken", "/", "yarn", tmp_path / "tokens")
    command = ["java", *hbase.OPTIONS, "-cp", f"{users.conf}:{test_releases.jars(release)}"]
    command += ["org.apache.hadoop.fs.FsShell"]
    subprocess.run(
        [*command, "-put", tmp_path / "data", f"/{release}"],
        env=users.env("admin") | OLD_JAVA,
        check=True,
    )
    task = users.env(holding(tmp_path / "tokens")) | OLD_JAVA
    assert (
        subprocess.check_output([*command, "-cat", f"/{release}"], env=task, text=True)
        == SECRET * 100_000
    )


@pytest.mark.parametrize("release", test_hbase_releases.RELEASES)
def test_a_release_of_hbases_client(users, release, table_name):
    test_hbase_releases.check(
        release, table_name, {}, conf=users.conf, env=users.env("admin") | OLD_JAVA
    )


@pytest.mark.parametrize("who", ["ticket", "token"])
def test_hdfs_native(users, who, tmp_path):
    with users.hadoop("admin") as java:
        java("getToken", "/", "yarn", tmp_path / "tokens")
    env = users.env("admin" if who == "ticket" else holding(tmp_path / "tokens"))
    program = [sys.executable, HERE / "programs/native_round_trip.py", f"/native-{who}"]
    printed = subprocess.check_output(program, env=env)
    assert printed == users.cluster.cli("fs", "cat", f"/native-{who}") and len(printed) == 3_000_000


@pytest.mark.parametrize("level", LEVELS)
def test_thrifts_sasl_transport(lenient, level):
    classes = compiled(
        "sasl-thrift", [HERE / "gateways/SaslThrift.java"], real.POM, real.class_path()
    )
    command = ["java", *hbase.OPTIONS, "-Djavax.security.auth.useSubjectCredsOnly=false"]
    command += ["-cp", f"{classes}:{real.class_path()}", "SaslThrift", lenient.cluster.host]
    printed = subprocess.check_output([*command, LEVELS[level], "t"], env=lenient.env("admin"))
    assert printed.strip() == b"true"
