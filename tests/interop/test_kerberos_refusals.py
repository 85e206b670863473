"""What each listener refuses, with the default settings."""

import base64
import glob
import json
import os
import socket
import ssl
import subprocess

import happybase
import pytest
import requests
from harness import sasl
from harness.clusters import eventually
from harness.kerberos import OTHER, REALM
from harness.sasl import Gss, Refused, digest_response, token_parts
from harness.tools import JavaError, java_client
from harness.users import Users, holding
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError
from thriftpy2.thrift import TApplicationException

pytestmark = pytest.mark.basalt_only

KINDS = {
    8020: sasl.HadoopRpc,
    9867: sasl.HadoopRpc,
    16000: sasl.HbaseRpc,
    16020: sasl.HbaseRpc,
    9090: sasl.Thrift,
    7420: sasl.BasaltLogin,
    9866: sasl.Transfer,
}
GSSAPI_PORTS = [8020, 9867, 16000, 16020, 9090]
TOKEN_PORTS = [8020, 9867, 9866, 16000, 16020]
PAGES = [":9870/webhdfs/v1/?op=LISTSTATUS", ":9870/", ":9870/metrics", ":9870/fsck", ":8080/"]
SETTINGS = [
    "security.proxy_users.hive.users=*",
    "security.proxy_users.hive.hosts=127.0.0.0/8",
    "security.proxy_users.oozie.users=*",
    "security.proxy_users.oozie.hosts=192.0.2.1",
    "security.proxy_users.trino.users=bob",
    "security.proxy_users.trino.hosts=*",
]
BEYOND_A_GRANT = [
    ("bob", "alice", "does not list"),
    ("trino", "alice", "not among its users"),
    ("oozie", "alice", "not among its hosts"),
    ("hive", "admin", "a superuser"),
]


@pytest.fixture(scope="module")
def users(start_cluster, kdc, tmp_path_factory):
    with start_cluster(1, *SETTINGS, kdc=kdc) as cluster:
        users = Users(kdc, cluster, tmp_path_factory.mktemp("conf"))
        users.make_home("alice")
        cluster.cli("table", "create", "t", "f")
        cluster.cli("table", "grant", "t", "alice", "read,write")
        yield users


@pytest.fixture(scope="module")
def alice(users):
    with users.hadoop("alice") as java:
        for step in [("create",), ("write", "secret"), ("close",)]:
            java(step[0], "/user/alice/f", *step[1:])
        yield java


@pytest.fixture(scope="module")
def alice_on_tables(users):
    with users.hbase("alice") as java:
        yield java


@pytest.fixture
def token_for(alice, alice_on_tables, tmp_path):
    """Gives a new token of the kind that a port takes."""

    def issue(port):
        if port == 8020:
            return token_parts(alice("getToken", "/", "yarn", tmp_path / "tokens"))
        if port in (9866, 9867):
            return token_parts(alice("blockToken", "/user/alice/f"))
        return token_parts(alice_on_tables("getToken", tmp_path / "tokens"))

    issue.file = tmp_path / "tokens"
    return issue


@pytest.fixture
def gss(users, monkeypatch):
    """Gives a context with a principal's ticket for a service."""

    def start(principal, service, realm=REALM):
        for name, value in users.kdc.ticket(principal).items():
            monkeypatch.setenv(name, value)
        return Gss(f"{service}/{users.cluster.host}@{realm}")

    return start


def connect(users, port):
    return KINDS[port](users.cluster.host, port)


def show_ticket(users, port, ticket):
    connection = connect(users, port)
    connection.begin("KERBEROS")
    return connection.exchange(ticket)


def show_token(users, port, token, qop="auth-conf"):
    connection = connect(users, port)
    response = digest_response(connection.begin("TOKEN"), token, qop)
    assert connection.exchange(response).startswith(b"rspauth=")
    return connection, response


def get(users, page, ticket=None, scheme="https", **headers):
    if ticket:
        headers["Authorization"] = f"Negotiate {base64.b64encode(ticket).decode()}"
    url = f"{scheme}://{users.cluster.host}{page}"
    return requests.get(url, headers=headers, verify=users.authority, timeout=60)


def last_token_id(users):
    logins = (it for it in users.cluster.audit() if it.get("auth") == "delegation-token")
    return max((int(it["credential"]) for it in logins), default=0)


def test_a_shell_with_a_ticket_is_not_audited_as_refused(users):
    before = users.cluster.audit()
    users.shell("alice", "fs", "mkdir", "/user/alice/audited").check_returncode()
    eventually("the call is logged", lambda: "/user/alice/audited" in str(users.cluster.audit()))
    assert {it["outcome"] for it in users.cluster.audit() if it not in before} == {"Ok"}


def test_no_credential(users):
    host, simple = users.cluster.host, {"HADOOP_USER_NAME": "admin"}
    with java_client(f"fs.defaultFS={users.cluster.uri}", env=os.environ | simple) as java:
        assert "SIMPLE authentication is not enabled" in java("shell", "-ls", "/")["err"]
    with users.hadoop({}) as java:
        assert "cannot authenticate via:[TOKEN, KERBEROS]" in java("shell", "-ls", "/")["err"]
    unsecured = dict.fromkeys(
        ["hbase.security.authentication", "hadoop.security.authentication"], "simple"
    )
    with (
        users.hbase(simple, unsecured) as java,
        pytest.raises(JavaError, match="cluster is secure"),
    ):
        java("get", "t", "r")
    with pytest.raises(TApplicationException) as refusal:
        happybase.Connection(host).tables()
    assert b"needs SASL with Kerberos" in refusal.value.message
    for port, request, words in [
        (9867, b"hrpc\x09\0\0", b"SIMPLE authentication is not enabled"),
        (16020, b"HBas\0\x50" + sasl.framed(sasl.field(2, b"ClientService")), b"is secure"),
        (9866, b"\0\x1c\x51", b"only over TLS, or with dfs.data.transfer.protection"),
    ]:
        with socket.create_connection((host, port), timeout=60) as peer:
            peer.sendall(request)
            assert words in peer.makefile("rb").read()
    for page in PAGES:
        answer = get(users, page)
        assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Negotiate")
        assert (
            get(users, page, Cookie='hadoop.auth="u=a&p=a&t=kerberos&e=9&s=a"').status_code == 401
        )
    refusal = users.shell({}, "fs", "ls", "/").stderr
    assert "needs a Kerberos ticket" in refusal and refusal.count("\n") == 1


def test_zookeeper_tells_a_stranger_nothing_of_the_tables(users):
    client = KazooClient(f"{users.cluster.host}:2181")
    client.start()
    assert client.get("/hbase/table/t")[0] == client.get("/hbase/table/absent")[0]
    with pytest.raises(NoAuthError):
        client.get_children("/hbase/table")
    client.stop()


@pytest.mark.parametrize("port", [*GSSAPI_PORTS, 7420])
def test_a_ticket_of_another_realm_or_service_or_shown_twice(users, gss, port):
    service, stranger = KINDS[port].service, f"eve@{OTHER}"
    users.kdc.keytab("impostor", f"{service}/{users.cluster.host}@{OTHER}")
    ticket = gss("alice", service).ticket
    assert show_ticket(users, port, ticket)
    for refused, words in [
        (ticket, "replay"),
        (gss(stranger, service).ticket, f"is not of the realm {REALM}"),
        (gss(stranger, service, OTHER).ticket, f"@{OTHER} not found in keytab"),
        (gss("alice", "HTTP").ticket, "the ticket is for HTTP/"),
        (b"no ticket", "Kerberos: "),
        (bytes(70_000), "over the limit of 65536"),
    ]:
        with pytest.raises(Refused, match=words):
            show_ticket(users, port, refused)


@pytest.mark.parametrize("page", PAGES)
def test_the_same_over_http(users, gss, page):
    ticket = gss("alice", "HTTP").ticket
    assert get(users, page, ticket).ok
    for refused, scheme, words in [
        (ticket, "https", "replay"),
        (gss(f"eve@{OTHER}", "HTTP").ticket, "https", "is not of the realm"),
        (gss("alice", "nn").ticket, "https", "the ticket is for nn/"),
        (gss("alice", "HTTP").ticket, "http", "HTTP needs TLS"),
    ]:
        answer = get(users, page, refused, scheme)
        assert answer.status_code == 403 and words in answer.text


def test_another_nodes_ticket_though_the_keytab_has_its_key(start_cluster, kdc, tmp_path):
    """It would otherwise be good once on each node, since each has a replay cache of its own."""
    others = [f"{service}/other" for service in ("nn", "hbase", "HTTP")]
    with start_cluster(1, kdc=kdc) as cluster:
        cluster.kill(cluster.host)
        kdc.keytab(cluster.host, *others, "HTTP/balancer")
        cluster.start()
        users = Users(kdc, cluster, tmp_path)
        page = f"https://{cluster.host}:9870/"
        for name, status in [("other", 403), ("balancer", 200)]:
            as_name = ["-k", "--connect-to", f"{name}:9870:{cluster.host}:9870"]
            assert users.curl("alice", page.replace(cluster.host, name), *as_name)[0] == status


def test_a_login_through_a_relay_that_ends_tls(users, gss):
    connection, context = connect(users, 7420), gss("alice", "nn")
    connection.begin("KERBEROS")
    context.step(connection.exchange(context.ticket))
    with pytest.raises(Refused, match="ends TLS"):
        connection.exchange(context.wrap(bytes(32), seals=True))


@pytest.mark.parametrize("port", GSSAPI_PORTS)
@pytest.mark.parametrize("level", [sasl.AUTHENTICATION, sasl.INTEGRITY, 0])
def test_a_ticket_with_a_weaker_protection(users, gss, port, level):
    connection = connect(users, port)
    context = gss("alice", connection.service)
    assert connection.offer(context) == sasl.PRIVACY
    with pytest.raises(Refused, match="security.protection is privacy"):
        connection.choose(context, level)
        connection.receive()


def test_tls_does_not_lower_hbases_protection(users, gss):
    connection, tls = connect(users, 16020), ssl.create_default_context(cafile=users.authority)
    connection.socket = tls.wrap_socket(connection.socket, server_hostname=users.cluster.host)
    assert connection.offer(gss("alice", "hbase")) == sasl.PRIVACY


def test_a_message_that_is_only_signed_after_privacy_was_agreed(users, gss):
    call = b"\x80\x01\0\x01" + sasl.framed(b"getTableNames") + bytes(5)
    connection, context = connect(users, 9090), gss("alice", "hbase")
    connection.offer(context)
    connection.choose(context, sasl.PRIVACY)
    connection.socket.sendall(sasl.framed(context.wrap(call, seals=True)))
    assert b"getTableNames" in context.unwrap(connection.read_frame())
    connection.socket.sendall(sasl.framed(context.wrap(call)))
    with pytest.raises(Refused, match="closed"):
        connection.read_frame()


@pytest.mark.parametrize("port", TOKEN_PORTS)
def test_a_token_that_is_replayed_forged_or_weakly_protected(users, token_for, port):
    identifier, password = token = token_for(port)
    _, response = show_token(users, port, token)
    again = connect(users, port)
    again.begin("TOKEN")
    with pytest.raises(Refused, match="replay"):
        again.exchange(response)
    assert password not in identifier and base64.b64encode(password) not in response
    for refused, qop, words in [
        (token, "auth", "security.protection is privacy"),
        (token, "auth-int", "security.protection is privacy"),
        ((identifier, password[::-1]), "auth-conf", "password is wrong"),
        (
            (identifier.replace(b"alice", b"admin").replace(b"\4READ", b"\5WRITE"), password),
            "auth-conf",
            "not one of this cluster's|password is wrong",
        ),
        (token_for(16000 if port == 8020 else 8020), "auth-conf", "not one of this cluster's"),
    ]:
        with pytest.raises(Refused, match=words):
            show_token(users, port, refused, qop)


def test_a_client_that_sets_no_protection_for_blocks_is_made_to_encrypt_them(users, alice):
    with users.hadoop("alice", "dfs.data.transfer.protection=") as java:
        assert java("read", "/user/alice/f") == "secret"


@pytest.mark.parametrize("port", [8020, 16000, 16020])
def test_a_cancelled_token_ends_its_connections_too(users, token_for, port):
    token, before = token_for(port), last_token_id(users)
    with (users.hadoop if port == 8020 else users.hbase)(holding(token_for.file)) as java:
        call = ("read", "/user/alice/f") if port == 8020 else ("get", "t", "r")
        java(*call)
        with pytest.raises(JavaError, match="only for a Kerberos ticket"):
            java("getToken", *["/", "yarn"] * (port == 8020), token_for.file.with_name("more"))
        eventually("the login is audited", lambda: last_token_id(users) > before)
        users.cluster.cli("admin", "revoke", "--delegation-token", str(last_token_id(users)))
        with pytest.raises(Refused, match="InvalidToken.*cancelled"):
            show_token(users, port, token)

        def is_refused():
            try:
                java(*call)
            except JavaError as refusal:
                return "cancelled" in str(refusal)

        eventually("the open connection ends", is_refused)


def test_only_the_renewer_renews_and_only_with_a_ticket(users, alice, tmp_path):
    token = alice("getToken", "/", "yarn", tmp_path / "tokens")
    url = f"https://{users.cluster.host}:9870/webhdfs/v1/?op="
    renew, cancel = (f"{url}{verb}DELEGATIONTOKEN&token={token}" for verb in ("RENEW", "CANCEL"))
    yarns = json.loads(users.curl("yarn", f"{url}GETDELEGATIONTOKEN")[1])["Token"]["urlString"]
    for who, address, method, words in [
        ("alice", renew, "PUT", "may renew"),
        ("bob", cancel, "PUT", "neither the owner nor the renewer"),
        ({}, f"{renew}&delegation={yarns}", "PUT", "only for a Kerberos ticket"),
        ({}, f"{url}GETDELEGATIONTOKEN&delegation={token}", "GET", "only for a Kerberos ticket"),
        ({}, f"{url}LISTSTATUS&delegation={token}&doas=bob", "GET", "for one user alone"),
        ({}, f"{url}LISTSTATUS&delegation={token}".replace("https", "http"), "GET", "needs TLS"),
        ({}, f"{url}LISTSTATUS&delegation=none", "GET", "InvalidToken"),
    ]:
        status, body = users.curl(who, address, "-X", method)
        assert status == 403 and words in body, address
    assert users.curl("yarn", renew, "-X", "PUT")[0] == 200
    assert users.curl("alice", cancel, "-X", "PUT")[0] == 200
    assert "cancelled" in users.curl({}, f"{url}LISTSTATUS&delegation={token}")[1]


def test_an_expired_token(start_cluster, kdc, tmp_path):
    brief = [
        f"security.{it}=5s" for it in ("token_renewal", "token_lifetime", "block_token_lifetime")
    ]
    with start_cluster(1, *brief, kdc=kdc) as cluster:
        users = Users(kdc, cluster, tmp_path)
        (tmp_path / "f").write_text("text")
        cluster.cli("fs", "put", tmp_path / "f", "/f")
        with users.hadoop("admin") as hadoop, users.hbase("admin") as hbase:
            assert hadoop("read", "/f") == "text"
            tables = hbase("getToken", tmp_path / "tokens")
            files, block = (
                hadoop("getToken", "/", "", tmp_path / "tokens"),
                hadoop("blockToken", "/f"),
            )
            for port, token in {
                8020: files,
                9866: block,
                9867: block,
                16000: tables,
                16020: tables,
            }.items():

                def has_expired(port=port, token=token):
                    try:
                        show_token(users, port, token_parts(token))[0].socket.close()
                    except Refused as refusal:
                        return "expired" in str(refusal)

                eventually(f"port {port} refuses", has_expired)
            page = f":9870/webhdfs/v1/f?op=OPEN&delegation={files}"
            assert "InvalidToken" in get(users, page).text
            # The client's key for transfers has expired too, and it fetches another.
            hadoop("shell", "-cp", "/f", "/g")
            assert hadoop("read", "/g") == "text"


@pytest.mark.parametrize(("proxy", "user", "words"), BEYOND_A_GRANT)
def test_a_proxy_user_beyond_its_grant(users, gss, proxy, user, words):
    host, acting = users.cluster.host, users.proxy(proxy, user)
    with users.hadoop(acting) as java:
        assert words in java("shell", "-ls", "/")["err"]
    with users.hbase(acting) as java, pytest.raises(JavaError, match=words):
        java("get", "t", "r")
    for name in ("doas", "doAs"):
        for page in [":9870/webhdfs/v1/?op=LISTSTATUS&", ":9870/fsck?", ":8080/?"]:
            status, body = users.curl(proxy, f"https://{host}{page}{name}={user}")
            assert status == 403 and words in body
        assert users.curl(proxy, f"https://{host}:9870/files/?{name}={user}")[0] == 400
    connection, context = connect(users, 9090), gss(proxy, "hbase")
    connection.offer(context)
    with pytest.raises(Refused, match=words):
        connection.choose(context, sasl.PRIVACY, user.encode())
    assert words in users.shell(users.kdc.ticket(proxy) | {"BASALT_USER": user}, "fs", "ls").stderr


def test_a_skewed_clock(users):
    """The client already has its ticket for the node, so the KDC has no say."""
    [library, *_] = (
        it for at in ("*", "/*") for it in glob.glob(f"/usr/lib{at}/faketime/libfaketime.so.1")
    )
    ahead = users.kdc.ticket("alice") | {"LD_PRELOAD": library, "FAKETIME": "+20m"}
    status, body = users.curl("alice", f"https://{users.cluster.host}:9870/")
    assert status == 200
    status, body = users.curl(ahead, f"https://{users.cluster.host}:9870/")
    assert (status, body) == (403, "Kerberos: Clock skew too great\n")


def test_a_faulty_keytab_or_rule_stops_the_node_with_one_line(users, tmp_path):
    host, kdc = users.cluster.host, users.kdc
    whole = kdc.directory / f"{host}.keytab"
    (tmp_path / "cut").write_bytes(whole.read_bytes()[:100])
    (tmp_path / "text").write_text("not one")
    for keytab, setting, words in [
        (tmp_path / "absent", "log.level=warn", "absent: No such file"),
        (tmp_path, "log.level=warn", "Is a directory"),
        (tmp_path / "text", "log.level=warn", "it is not a keytab"),
        (tmp_path / "cut", "log.level=warn", "cut short"),
        (
            kdc.keytab("lacking", f"nn/{host}"),
            "log.level=warn",
            f"no key for HTTP/{host}, but only",
        ),
        (kdc.keytab("another", "nn/another"), "log.level=warn", f"no key for nn/{host}"),
        (whole, "security.auth_to_local=RULE:[1:$2]", "auth_to_local: RULE:[1:$2]: "),
        (whole, "security.protection=none", "expected one of `authentication`"),
    ]:
        command = [os.environ["BASALT_BIN"], "start", "--host", host, "--dir", tmp_path / "data"]
        command += ["--cert", users.cluster.certs / f"nodes/{host}.pem", "--set", setting]
        command += ["--set", f"security.kerberos_keytab={keytab}"]
        ran = subprocess.run(
            command, env=users.env({}), capture_output=True, text=True, check=False
        )
        assert ran.returncode == 1 and words in ran.stderr and ran.stderr.count("\n") == 1
    assert not (tmp_path / "data").exists()
