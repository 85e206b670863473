"""Other people's clients on a secure cluster: over HTTPS, or from a network opened to them."""

import os
import random
import subprocess

import happybase
import pytest
import requests
from harness.tools import java_client
from hbasedriver.client.client import Client
from hbasedriver.operations import Get
from prometheus_client.parser import text_string_to_metric_families

pytestmark = pytest.mark.basalt_only

DATA = random.Random(1).randbytes(2_500_000)


@pytest.fixture(scope="module")
def secure(start_cluster):
    opened = [f"security.{name}_networks=127.0.0.0/8" for name in ("hadoop", "hbase", "thrift")]
    with start_cluster(3, *opened, secure=True) as cluster:
        cluster.issue("--users", "alice")
        cluster.cli("fs", "mkdir", "-p", "-m", "700", "/user/alice")
        cluster.cli("fs", "chown", "alice", "/user/alice")
        yield cluster


def test_curl_with_a_certificate(secure, tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    curl = ["curl", "-sSfL", "--noproxy", "*", "--cacert", secure.certs / "authority.pem"]
    alice = [*curl, "--cert", secure.certs / "users/alice.pem"]
    url = f"https://{secure.host}:9870/webhdfs/v1/user/alice/curl"
    subprocess.run([*alice, "-T", tmp_path / "data", f"{url}?op=CREATE"], check=True)
    assert subprocess.check_output([*alice, f"{url}?op=OPEN"]) == DATA
    stranger = subprocess.run([*curl, f"{url}?op=OPEN"], capture_output=True, check=False)
    assert stranger.stdout == b"" and b"401" in stranger.stderr


def test_prometheus_reads_the_metrics_with_a_token(secure):
    headers = {"Authorization": f"Bearer {secure.issue('--token', 'prometheus')}"}
    url, authority = f"https://{secure.host}:9870/metrics", secure.certs / "authority.pem"
    page = requests.get(url, headers=headers, verify=authority, timeout=60).text
    families = {family.name: family for family in text_string_to_metric_families(page)}
    assert families["basalt_call_duration_seconds"].type == "histogram"
    nodes = families["basalt_cluster_data_nodes"].samples
    assert {it.labels["state"]: it.value for it in nodes} == {"alive": 3, "dead": 0}


def test_hadoop_passes_block_tokens_along(secure, tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    with java_client(
        f"fs.defaultFS={secure.uri}", env=os.environ | {"HADOOP_USER_NAME": "alice"}
    ) as java:
        for line in [
            f"-D dfs.blocksize=1m -put {tmp_path}/data /user/alice/java",
            f"-appendToFile {tmp_path}/data /user/alice/java",
            "-checksum /user/alice/java",
            f"-get /user/alice/java {tmp_path}/back",
        ]:
            ran = java("shell", *line.split())
            assert ran["status"] == 0, ran["err"]
        assert "ermission denied" in java("shell", "-ls", "/.basalt")["err"]
    assert (tmp_path / "back").read_bytes() == DATA * 2


def test_hbase_rpc_and_thrift_have_the_rights_of_their_users(secure):
    secure.cli("table", "create", "guarded", "f")
    secure.cli("put", "guarded", "r", "f:q=v")
    by_rpc = Client({"hbase.zookeeper.quorum": secure.host}).get_table(None, b"guarded")
    by_thrift = happybase.Connection(secure.host).table("guarded")
    for read in (
        lambda: by_rpc.get(Get(b"r")).get(b"f", b"q"),
        lambda: by_thrift.row(b"r")[b"f:q"],
    ):
        with pytest.raises(Exception, match="needs read or write on table guarded") as refusal:
            read()
        user = str(refusal.value).split("permission denied: ")[1].split()[0].strip('\\"')
        secure.cli("table", "grant", "guarded", user, "read")
        # The region reopens. The shell waits for that, as Java's client does and hbasedriver does not.
        secure.cli("get", "guarded", "r")
        assert read() == b"v"


def test_the_mount_uses_the_certificate(secure):
    with secure.mounted("/mounted") as mount:
        (mount / "data").write_bytes(DATA)
    assert secure.cli("fs", "cat", "/mounted/data") == DATA


def test_the_operators_pages_show_each_user_what_is_theirs(secure):
    secure.issue("--users", "bob")
    secure.cli("fs", "touch", "/user/alice/secret")

    def get(page, user=None):
        cert = user and str(secure.certs / f"users/{user}.pem")
        url, authority = f"https://{secure.host}:9870/{page}", secure.certs / "authority.pem"
        return requests.get(url, cert=cert, verify=authority, timeout=60)

    assert [get(page).status_code for page in ["fsck?ugi=admin", "jmx"]] == [401, 401]
    assert get("isActive").text.endswith("Active!\n")
    assert "CapacityTotal" in get("jmx", "bob").text
    check = "fsck?files=1&ugi=admin&path=/user/alice"
    assert "/user/alice/secret 0 bytes" in get(check, "alice").text
    denied = get(check, "bob").text
    assert "secret" not in denied and denied.endswith("FAILED")
    assert f"https-address.basalt.nn1</name>\n    <value>{secure.host}:9870<" in (
        secure.cli("config", "hadoop").decode()
    )
