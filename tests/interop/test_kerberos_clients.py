"""Stock clients, and Basalt's own, with tickets and tokens from a real KDC."""

import json
import os
import random
import subprocess
import time

import pytest
import requests
from harness import hbase
from harness.clusters import eventually
from harness.kerberos import OTHER, REALM
from harness.tools import JavaError, driven
from harness.users import IMPATIENT_HBASE, Users, holding

pytestmark = pytest.mark.basalt_only

DATA = random.Random(1).randbytes(2_500_000)
LEVELS = ["authentication", "integrity", "privacy"]
RULES = [
    rf"RULE:[1:$1@$0](.*@\Q{OTHER}\E)s/@.*//L",
    f"RULE:[2:$1@$0](ops@{REALM})s/.*/admin/",
    "DEFAULT",
]
SETTINGS = [
    "security.protection=authentication",
    f"security.auth_to_local={' '.join(RULES)}",
    "security.proxy_users.hive.users=alice",
    "security.proxy_users.hive.hosts=127.0.0.0/8",
]


@pytest.fixture(scope="module")
def users(start_cluster, kdc, tmp_path_factory):
    with start_cluster(3, *SETTINGS, kdc=kdc) as cluster:
        users = Users(kdc, cluster, tmp_path_factory.mktemp("conf"))
        users.make_home("alice")
        cluster.cli("table", "create", "t", "f")
        cluster.cli("table", "grant", "t", "alice", "read,write")
        yield users


def at_level(level):
    return [f"hadoop.rpc.protection={level}", f"dfs.data.transfer.protection={level}"]


def shell(java, line):
    ran = java("shell", *line.split())
    assert ran["status"] == 0, ran["err"]
    return ran["out"]


def write_and_read(java, path, tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    shell(java, f"-D dfs.blocksize=1m -put {tmp_path}/data {path}")
    shell(java, f"-appendToFile {tmp_path}/data {path}")
    shell(java, f"-checksum {path}")
    shell(java, f"-get -f {path} {tmp_path}/back")
    assert (tmp_path / "back").read_bytes() == DATA * 2
    assert shell(java, f"-stat %u {path}") == "alice\n"


def audited(users, **wanted):
    eventually(
        f"the audit log has {wanted}",
        lambda: any(wanted.items() <= line.items() for line in users.cluster.audit()),
    )


@pytest.mark.parametrize("level", LEVELS)
def test_files_with_a_ticket_and_then_with_only_a_token(users, level, tmp_path):
    home = f"/user/alice/{level}"
    with users.hadoop("alice", *at_level(level)) as java:
        shell(java, f"-mkdir {home}")
        write_and_read(java, f"{home}/by-ticket", tmp_path)
        java("getToken", "/", "yarn", tmp_path / "tokens")
    with users.hadoop(holding(tmp_path / "tokens"), *at_level(level)) as java:
        write_and_read(java, f"{home}/by-token", tmp_path)
        # A reader asks the data node for the length of an open block, with the block's token.
        java("create", f"{home}/open")
        java("write", f"{home}/open", "so far")
        java("hflush", f"{home}/open")
        assert java("read", f"{home}/open") == "so far"
    audited(users, user="alice", auth="kerberos", credential=f"alice@{REALM}", subject=home)
    audited(users, auth="delegation-token", call="Create", subject=f"{home}/open")
    audited(users, auth="kerberos", call="Connect", detail=f"Hadoop RPC with {level}")


def test_blocks_at_privacy_without_aes(users, tmp_path):
    settings = [*at_level("privacy"), "dfs.encrypt.data.transfer.cipher.suites="]
    with users.hadoop("alice", *settings) as java:
        write_and_read(java, "/user/alice/triple-des", tmp_path)


@pytest.mark.parametrize("level", LEVELS)
def test_tables_with_a_ticket_and_then_with_only_a_token(users, level, tmp_path):
    settings, value = {"hbase.rpc.protection": level}, DATA[:300_000].hex()
    with users.hbase("alice", settings) as java:
        assert java("whoAmI") == "alice KERBEROS"
        java("put", "t", level, value)
        assert java("get", "t", level) == value
        java("getToken", tmp_path / "tokens")
    with users.hbase(holding(tmp_path / "tokens"), settings) as java:
        assert java("whoAmI") == "alice TOKEN"
        java("put", "t", level, value[::-1])
        assert java("get", "t", level) == value[::-1]
    audited(users, user="alice", auth="delegation-token", detail=f"HBase RPC with {level}")


def test_tokens_outlive_the_leader_and_a_restart_of_all(users, tmp_path):
    cluster = users.cluster
    with users.hadoop("alice") as java:
        token = java("getToken", "/", f"yarn/host@{REALM}", tmp_path / "tokens")
    leader = json.loads(cluster.cli("status", "--json"))["name_nodes"]["leader"]
    cluster.kill(leader.rsplit(":", 1)[0])
    patient = "dfs.client.failover.max.attempts=15"
    with users.hadoop(holding(tmp_path / "tokens"), patient) as java:
        shell(java, "-touchz /user/alice/after-failover")
    cluster.kill_all()
    cluster.start()
    with users.hadoop("yarn/host") as java:
        assert java("renewToken", token) / 1000 == pytest.approx(time.time() + 86_400, abs=600)
        java("cancelToken", token)
        with pytest.raises(JavaError, match="InvalidToken.*cancelled"):
            java("renewToken", token)


def test_webhdfs_from_java(users, tmp_path):
    """It logs in by SPNEGO, takes a token, and uses that from then on."""
    with users.hadoop("alice", "dfs.http.policy=HTTP_AND_HTTPS") as java:
        write_and_read(java, "swebhdfs://basalt/user/alice/swebhdfs", tmp_path)
        write_and_read(java, f"webhdfs://{users.cluster.host}:9870/user/alice/webhdfs", tmp_path)
        token = java("getToken", "swebhdfs://basalt/", "alice", tmp_path / "tokens")
        assert java("renewToken", token) > time.time() * 1000
        with users.hadoop(holding(tmp_path / "tokens")) as task:
            assert "/user/alice/webhdfs" in shell(task, "-ls swebhdfs://basalt/user/alice")
            java("cancelToken", token)
            assert "cancelled" in task("shell", "-ls", "swebhdfs://basalt/user/alice")["err"]


def test_the_operators_tools(users):
    with users.hadoop("ops/host", scope="test") as java:
        for tool, line, words in [
            ("DFSck", "/user", "is HEALTHY"),
            ("DFSAdmin", "-report", "Live datanodes (3)"),
            ("DFSHAAdmin", "-getAllServiceState", "active"),
        ]:
            ran = java("tool", f"org.apache.hadoop.hdfs.tools.{tool}", *line.split())
            assert words in ran["out"], ran["err"]


def test_curl_on_webhdfs_rest_and_the_console(users, tmp_path):
    site, rest = (f"https://{users.cluster.host}:{port}" for port in (9870, 8080))
    file = f"{site}/webhdfs/v1/user/alice/curl"
    (tmp_path / "text").write_text("hello")
    assert users.curl("alice", f"{file}?op=CREATE", "-L", "-T", tmp_path / "text")[0] == 201
    assert users.curl("alice", f"{file}?op=OPEN", "-L") == (200, "hello")
    assert users.curl("bob", f"{file}?op=OPEN", "-L")[0] == 403
    raw = ["-H", "Content-Type: application/octet-stream", "-H", "Accept: application/octet-stream"]
    assert users.curl("alice", f"{rest}/t/curl/f:q", *raw, "-d", "cell")[0] == 200
    assert users.curl("alice", f"{rest}/t/curl/f:q", *raw) == (200, "cell")
    assert users.curl("bob", f"{rest}/t/curl/f:q", *raw)[0] == 403
    assert "· alice" in users.curl("alice", site, "-c", tmp_path / "cookies")[1]
    # Any node takes the cookie.
    [cookie] = (it for it in (tmp_path / "cookies").read_text().split() if it.startswith('"u='))
    other = f"https://{users.cluster.hosts[1]}:9870/files/user/alice"
    assert "curl" in users.curl({}, other, "-b", f"hadoop.auth={cookie}")[1]


def test_a_redirect_is_good_without_a_ticket_for_its_one_transfer(users):
    url = f"https://{users.cluster.host}:9870/webhdfs/v1/user/alice/redirected"

    def location(op, *options):
        answer = users.curl("alice", f"{url}?op={op}&noredirect=true", *options)
        return json.loads(answer[1])["Location"]

    def call(method, url, **options):
        return requests.request(method, url, verify=users.authority, timeout=60, **options)

    writing = location("CREATE", "-X", "PUT")
    assert call("PUT", writing, data="one").status_code == 201
    assert call("POST", writing.replace("CREATE", "APPEND"), data="two").ok
    reading = location("OPEN")
    assert call("GET", reading).text == "onetwo"
    for method, misused in [
        ("GET", reading.replace("redirected", "curl")),
        ("GET", reading.replace("OPEN", "GETDELEGATIONTOKEN")),
        ("GET", writing.replace("CREATE", "OPEN")),
        ("POST", reading.replace("OPEN", "APPEND")),
        ("PUT", location("APPEND", "-X", "POST").replace("APPEND", "CREATE")),
        ("GET", location("GETFILECHECKSUM").replace("GETFILECHECKSUM", "OPEN")),
        ("DELETE", writing.replace("CREATE", "DELETE")),
    ]:
        assert call(method, misused).status_code == 401, misused
    assert call("GET", f"{reading}&doas=admin").status_code == 403


def test_a_proxy_user_on_every_protocol(users, tmp_path):
    hive, host = users.proxy("hive/host", "alice"), users.cluster.host
    with users.hadoop(hive) as java:
        write_and_read(java, "/user/alice/proxied", tmp_path)
        write_and_read(java, "swebhdfs://basalt/user/alice/proxied-over-http", tmp_path)
        java("getToken", "/", "yarn", tmp_path / "tokens")
    with users.hadoop(holding(tmp_path / "tokens")) as java:
        shell(java, "-touchz /user/alice/by-a-job")
    with users.hbase(hive) as java:
        assert java("whoAmI") == "alice KERBEROS"
        java("put", "t", "proxied", "v")
    assert users.curl("hive/host", f"https://{host}:8080/t/proxied?doAs=alice")[0] == 200
    fsck = users.curl("hive/host", f"https://{host}:9870/fsck?path=/user/alice&doas=alice")
    assert fsck[1].endswith("is HEALTHY")
    as_alice = users.kdc.ticket("hive/host") | {"BASALT_USER": "alice"}
    assert "proxied" in users.shell(as_alice, "fs", "ls", "/user/alice").stdout
    audited(users, user="alice", auth="kerberos", real_user="hive", credential=f"hive/host@{REALM}")
    audited(users, subject="/user/alice/by-a-job", auth="delegation-token", real_user="hive")


def test_the_shell_and_the_mount_use_a_ticket(users, tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    for args in [
        ("fs", "put", tmp_path / "data", "/user/alice/shell"),
        ("--kerberos", "fs", "get", "/user/alice/shell", tmp_path / "back"),
        ("put", "t", "shell", "f:q=v"),
        ("status", "--healthy", "--wait", "60"),
        ("config", "hadoop"),
    ]:
        ran = users.shell("alice", *args)
        assert ran.returncode == 0, ran.stderr
    assert (tmp_path / "back").read_bytes() == DATA
    (mount := tmp_path / "mount").mkdir()
    command = [os.environ["BASALT_BIN"], "--cluster", users.cluster.host, "mount", mount]
    with subprocess.Popen(command, env=users.env("alice"), stdout=subprocess.PIPE) as process:
        try:
            assert b"is mounted" in process.stdout.readline()
            assert (mount / "user/alice/shell").read_bytes() == DATA
            (mount / "user/alice/mounted").write_bytes(DATA)
        finally:
            process.terminate()
    assert b" alice " in users.cluster.cli("fs", "ls", "/user/alice/mounted")
    audited(users, user="alice", auth="kerberos", subject="/user/alice/shell")


@pytest.mark.parametrize(
    ("principal", "user"),
    [
        (f"Carol@{OTHER}", "carol"),
        ("dave/batch", "dave"),
        ("admin", "admin"),
        ("ops/host", "admin"),
        ("admin/admin", None),
        (f"admin@{OTHER}", None),
        (f"ADMIN@{OTHER}", None),
    ],
)
def test_rules_name_the_user_but_make_no_superuser_by_accident(users, principal, user):
    url = f"https://{users.cluster.host}:9870/webhdfs/v1/?op=GETHOMEDIRECTORY"
    status, body = users.curl(principal, url)
    if user:
        assert json.loads(body) == {"Path": f"/user/{user}"}
    else:
        assert status == 403 and "would become the superuser" in body


def test_hbases_grants_are_basalts(users):
    users.cluster.cli("table", "create", "granted", "f")
    with users.hbase("admin") as admin, users.hbase("bob") as bob:
        assert admin("capabilities") == ["SECURE_AUTHENTICATION", "AUTHORIZATION"]
        admin("grant", "granted", "bob", "RX")
        admin("grant", "granted", "@staff", "RWXCA")
        assert bob("get", "granted", "r") is None
        with pytest.raises(JavaError, match="AccessDenied"):
            bob("put", "granted", "r", "v")
        with pytest.raises(JavaError, match="AccessDenied"):
            bob("grant", "granted", "bob", "W")
        admin("grant", "granted", "bob", "W")
        bob("put", "granted", "r", "v")
        assert admin("permissions", "gran.*") == ["granted @staff RWXCA", "granted bob RW"]
        assert [admin("has", "granted", "bob", it) for it in ("RW", "A")] == [True, False]
        admin("replace", "granted", "bob", "W")
        assert b"bob" in users.cluster.cli("table", "describe", "granted")
        with pytest.raises(JavaError, match="AccessDenied"):
            bob("get", "granted", "r")
        admin("revoke", "granted", "bob", "")
        for args, words in [
            (("grant", "granted/f", "bob", "R"), "a family or a column"),
            (("grant", "@default", "bob", "R"), "a namespace or the cluster"),
            (("grant", "granted", "bob", "RC"), "C without A"),
            (("revoke", "granted", "@staff", "R"), "without A"),
        ]:
            with pytest.raises(JavaError, match=words):
                admin(*args)
        assert admin("permissions", "granted") == ["granted @staff RWXCA"]


@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
def test_hbases_tls_takes_the_user_from_the_certificate(users, protocol, tmp_path):
    serial = users.cluster.issue("--users", "alice", "--renew").split("serial ")[1][:16]
    cert = users.cluster.certs / "users/alice.pem"
    assert (
        users.shell({}, "--cert", cert, "config", "hbase", "--tls", "--out", tmp_path).returncode
        == 0
    )
    settings = IMPATIENT_HBASE | {"hbase.rpc.tls.protocol": protocol}
    command = hbase.java("tools.Driver", settings, conf=tmp_path)
    with driven(command, env=os.environ | {"HADOOP_USER_NAME": "admin"}) as java:
        assert java("whoAmI") == "alice CERTIFICATE"
        value = DATA.hex()
        java("put", "t", protocol, value)
        assert java("get", "t", protocol) == value
        with pytest.raises(JavaError, match="only for a Kerberos ticket"):
            java("getToken", tmp_path / "tokens")
        users.cluster.cli("admin", "revoke", serial)

        def is_refused():
            try:
                java("get", "t", "absent")
            except JavaError as refusal:
                return "has been revoked" in str(refusal)

        eventually("the open connection ends", is_refused)
    audited(users, user="alice", auth="certificate", credential=serial, detail="HBase RPC with TLS")
