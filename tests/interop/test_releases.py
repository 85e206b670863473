"""One set of checks, through each minor release of Hadoop's Java client."""

import os
import subprocess

import pytest
from harness.engines import write_site
from harness.tools import HERE, JVM_OPTIONS, compiled, resolved

SOURCES = HERE / "java/releases"
RELEASES = [
    "2.7.7",
    "2.8.5",
    "2.9.2",
    "2.10.2",
    "3.0.3",
    "3.1.4",
    "3.2.4",
    "3.3.6",
    "3.4.3",
    "3.5.0",
]


def jars(release):
    choices = [f"-Dclient.version={release}", "-DincludeScope=runtime"]
    return f"{resolved(f'hadoop-{release}', SOURCES / 'pom.xml', *choices)}/*"


def write_site_files(cluster, directory):
    """What `basalt config hadoop` would write, for real HDFS."""
    provider = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
    settings = {
        "fs.defaultFS": "hdfs://basalt",
        "dfs.nameservices": "basalt",
        "dfs.ha.namenodes.basalt": "nn1,nn2",
        "dfs.client.failover.proxy.provider.basalt": provider,
    }
    for member in ["nn1", "nn2"]:
        for kind, port in [("rpc", cluster.rpc_port), ("http", cluster.http_port)]:
            settings[f"dfs.namenode.{kind}-address.basalt.{member}"] = f"{cluster.host}:{port}"
    write_site(directory / "core-site.xml", settings)


@pytest.mark.parametrize("release", RELEASES)
def test_release(pytestconfig, cluster, release, home, tmp_path):
    if pytestconfig.option.hdfs:
        write_site_files(cluster, tmp_path)
    else:
        cluster.cli("config", "hadoop", "--out", tmp_path)
    sources = [SOURCES / "Matrix.java"]
    classes = compiled("hadoop-matrix", sources, SOURCES / "pom.xml", jars(RELEASES[0]))
    class_path = os.pathsep.join(map(str, [tmp_path, classes, jars(release)]))
    command = ["java", *JVM_OPTIONS, "-cp", class_path, "Matrix", release, home]
    printed = subprocess.check_output(command, encoding="utf-8", timeout=120)
    checks = [line.split("\t") for line in printed.splitlines()]
    assert checks
    assert {name: found for name, _, found in checks} == {name: due for name, due, _ in checks}
