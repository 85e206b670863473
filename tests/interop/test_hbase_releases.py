"""One set of checks, through each minor release of HBase's Java client."""

import subprocess

import pytest
from harness import hbase
from harness.tools import HERE, resolved

SOURCES = HERE / "hbase/releases"
RELEASES = {
    "1.2.6": "hbase-shaded-client",
    "1.3.6": "hbase-shaded-client",
    "1.4.14": "hbase-shaded-client",
    "1.5.0": "hbase-client",
    "1.6.0": "hbase-shaded-client",
    "1.7.2": "hbase-shaded-client",
    "2.0.2": "hbase-shaded-client",
    "2.1.6": "hbase-shaded-client",
    "2.2.7": "hbase-shaded-client",
    "2.3.6": "hbase-shaded-client",
    "2.4.15": "hbase-shaded-client",
    "2.5.11-hadoop3": "hbase-shaded-client",
    "2.6.4-hadoop3": "hbase-shaded-client",
    "3.0.0-beta-1": "hbase-client",
}


@pytest.mark.parametrize("release", RELEASES)
def test_release(request, release, table_name):
    # Each release finds Basalt in its default way, which from 3.0 on is not ZooKeeper.
    is_3 = release.startswith("3.")
    if request.config.option.hbase:
        registry = {
            "hbase.client.registry.impl": "org.apache.hadoop.hbase.client.ZKConnectionRegistry"
        }
        settings = request.getfixturevalue("real_hbase") | (registry if is_3 else {})
    else:
        find = hbase.by_registry if is_3 else hbase.by_zookeeper
        settings = find(request.getfixturevalue("cluster"))
    check(release, table_name, settings)


def check(release, table_name, settings, conf=None, env=None):
    choices = [f"-Dclient.artifact={RELEASES[release]}", f"-Dclient.version={release}"]
    jars = resolved(f"hbase-{release}", SOURCES / "pom.xml", *choices, "-DincludeScope=runtime")
    # Given java.nio, 1.5 and 1.6 would call a method that Java has not had since 8.
    options = [it for it in hbase.OPTIONS if "java.nio=" not in it or not release.startswith("1.")]
    class_path = f"{conf}:{jars}/*" if conf else f"{jars}/*"
    command = ["java", *options, "-cp", class_path, SOURCES / "Matrix.java", table_name]
    command += [f"{name}={value}" for name, value in settings.items()]
    printed = subprocess.check_output(command, text=True, env=env, timeout=300)
    checks = [line.split("\t") for line in printed.splitlines()]
    assert checks
    assert {name: found for name, _, found in checks} == {name: due for name, due, _ in checks}
