"""Backups in an S3 bucket, which moto serves on loopback."""

import os
import subprocess
from contextlib import contextmanager
from threading import Thread

import boto3
import pytest
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

pytestmark = pytest.mark.basalt_only

KEYS = {
    "AWS_ACCESS_KEY_ID": "AKIAMADEUPFORTHISTEST",
    "AWS_SECRET_ACCESS_KEY": "made/up+secret",
    "AWS_SESSION_TOKEN": "made-up-session-token",
}


@contextmanager
def serving(server):
    thread = Thread(target=server.serve_forever)
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()


class S3:
    """A server whose requests pass through `meddle`, which may answer in its place."""

    def __init__(self, bucket):
        self.bucket = bucket
        self.meddle = lambda request: None
        self._moto = create_backend_app("s3")
        self.server = make_server("127.0.0.1", 0, self.serve, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.server.server_port}"
        self.url = f"s3://{bucket}/nightly/one"
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id="other",
            aws_secret_access_key="other",
        )

    def serve(self, request, respond):
        return (self.meddle(request) or self._moto)(request, respond)

    def apply(self, request):
        """Carries a request out, and drops the answer."""
        list(self._moto(request, lambda *_: None))

    def sizes(self, directory):
        listed = self.client.list_objects_v2(Bucket=self.bucket, Prefix=f"nightly/one/{directory}")
        return {found["Key"]: found["Size"] for found in listed.get("Contents", [])}

    def run(self, cluster, *args, **changes):
        env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        # Whatever the program looks for, it finds only this server.
        env |= KEYS | {"AWS_ENDPOINT_URL": self.endpoint, "AWS_METADATA_ENDPOINT": self.endpoint}
        env |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"} | changes
        command = [os.environ["BASALT_BIN"], "--cluster", cluster.host, *args]
        ended = subprocess.run(command, check=False, env=env, capture_output=True, text=True)
        assert not any(key in ended.stdout + ended.stderr for key in KEYS.values())
        return ended

    def ok(self, cluster, verb, *args):
        ended = self.run(cluster, verb, self.url, *args)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def fails(self, cause, cluster, verb, *args, url=None, **changes):
        ended = self.run(cluster, verb, url or self.url, *args, **changes)
        assert ended.returncode == 1 and cause in ended.stderr, ended.stderr

    @contextmanager
    def meddling(self, meddle):
        before, self.meddle = self.meddle, meddle
        try:
            yield
        finally:
            self.meddle = before


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    s3 = S3(f"bucket-{os.urandom(4).hex()}")
    with serving(s3.server):
        s3.client.create_bucket(Bucket=s3.bucket)
        yield s3


@pytest.fixture
def source(start_cluster, tmp_path):
    with start_cluster(1) as cluster:
        (tmp_path / "large").write_bytes(os.urandom(9 << 20))
        cluster.cli("fs", "put", tmp_path / "large", "/large")
        cluster.cli("table", "create", "t", "f")
        cluster.cli("put", "t", "row", "f:q=kept")
        yield cluster


def test_backups_are_added_listed_checked_pruned_and_restored(s3, source, start_cluster):
    large = source.cli("fs", "cat", "/large")
    s3.fails("holds no backups", source, "backup", "--list")
    assert s3.ok(source, "backup").startswith("Backup 1 holds 1 file, 1 table")
    source.cli("fs", "mv", "/large", "/moved")
    assert s3.ok(source, "backup", "--quick").endswith("It added 0 B.\n")
    assert len(s3.ok(source, "backup", "--list").splitlines()) == 2
    with start_cluster(1) as target:
        s3.ok(target, "restore", "--number", "1")
        assert target.cli("fs", "cat", "/large") == large
        assert target.rows("t") == source.rows("t")

    chunk = max(s3.sizes("chunks").items(), key=lambda found: found[1])[0]
    s3.client.put_object(Bucket=s3.bucket, Key=chunk, Body=b"rot")
    s3.fails(f"s3://{s3.bucket}/{chunk} fails its checksum", source, "backup", "--check")
    source.cli("fs", "rm", "--skip-trash", "/moved")
    s3.ok(source, "backup", "--keep", "1")
    assert sum(s3.sizes("chunks").values()) < 1 << 20
    assert s3.ok(source, "backup", "--check").endswith("Verified 1 backup.\n")
    assert s3.sizes("locks") == {}

    def read_only(request):
        return request["REQUEST_METHOD"] not in ("GET", "HEAD") and Response(status=403)

    with s3.meddling(read_only):
        s3.ok(source, "restore", "--table", "t", "--to", "again")
    assert source.rows("again") == source.rows("t")


def test_a_backup_exists_only_if_its_one_conditional_put_took_effect(s3, source):
    def is_put(request, part):
        return request["REQUEST_METHOD"] == "PUT" and part in request["PATH_INFO"]

    with s3.meddling(lambda request: is_put(request, "/chunks/") and Response(status=403)):
        s3.fails("cannot write s3://", source, "backup", "--skip-unreadable")
    assert s3.sizes("manifests") == {}

    lost = []

    def lose_an_answer(request):
        if is_put(request, "/manifests/") and not lost:
            lost.append(s3.apply(request))
            return Response(status=503)

    with s3.meddling(lose_an_answer):
        assert s3.ok(source, "backup").startswith("Backup 1 ") and lost

    def get_there_first(request):
        if is_put(request, "/manifests/") and "HTTP_IF_NONE_MATCH" in request:
            key = "nightly/one/manifests/000002"
            s3.client.put_object(Bucket=s3.bucket, Key=key, Body=b"BSLTGONE")

    with s3.meddling(get_there_first):
        s3.fails("another run has added a backup", source, "backup")
    assert s3.ok(source, "backup", "--check").endswith("Verified 1 backup.\n")

    with s3.meddling(lambda request: request.pop("HTTP_IF_NONE_MATCH", None) and None):
        s3.fails("ignores conditional puts", source, "backup")


def test_credentials_come_from_the_environment_and_are_never_shown(s3, source):
    def echo(request):
        quoted = request["HTTP_AUTHORIZATION"] + request["HTTP_X_AMZ_SECURITY_TOKEN"]
        return Response(f"<Error><Code>InvalidAccessKeyId</Code>{quoted}</Error>", status=403)

    with s3.meddling(echo):
        s3.fails("InvalidAccessKeyId", source, "backup")

    seen = []
    with s3.meddling(seen.append):
        unset = dict.fromkeys(KEYS, "")
        s3.fails("needs AWS_SECRET_ACCESS_KEY", source, "backup", **unset)
        s3.fails("AWS_SESSION_TOKEN has a character", source, "backup", AWS_SESSION_TOKEN="a\nb")
        s3.fails("AWS_ENDPOINT_URL must be", source, "backup", AWS_ENDPOINT_URL="127.0.0.1:1")
        s3.fails("AWS_REGION must be", source, "backup", AWS_REGION="a\nb")
        inline = f"s3://{KEYS['AWS_ACCESS_KEY_ID']}:{KEYS['AWS_SECRET_ACCESS_KEY']}@{s3.bucket}/x"
        s3.fails("come from the environment", source, "backup", url=inline)
    assert seen == []


def test_https_trusts_only_the_machines_authorities(s3, source, tmp_path):
    for name in ("ours", "other"):
        source.cli("certs", "--dir", tmp_path / name, "--nodes", "127.0.0.1")
    identity = str(tmp_path / "ours/nodes/127.0.0.1.pem")
    server = make_server("127.0.0.1", 0, s3.serve, threaded=True, ssl_context=(identity, identity))
    s3.endpoint = f"https://127.0.0.1:{server.server_port}"
    with serving(server):
        s3.fails("certificate", source, "backup", SSL_CERT_FILE=tmp_path / "other/authority.pem")
        made = s3.run(source, "backup", s3.url, SSL_CERT_FILE=tmp_path / "ours/authority.pem")
        assert made.stdout.startswith("Backup 1 "), made.stderr
