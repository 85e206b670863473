"""HBase's own gateways, and the interface definitions in their jars."""

import os
import zipfile
from contextlib import contextmanager
from functools import cache

import thriftpy2
from harness import hbase
from harness.tools import HERE, built, compiled, dialogue, resolved

POM = HERE / "gateways/pom.xml"


@cache
def jars():
    return resolved("gateways", POM, "-DincludeScope=runtime")


def class_path():
    # Hadoop brings an older servlet API, which would hide the one that the gateways need.
    found = sorted(it for it in jars().glob("*.jar") if not it.name.startswith("servlet-api"))
    return os.pathsep.join(map(str, found))


@cache
def interface(path):
    """The Python module for an interface definition, such as `thrift2/hbase.thrift`."""

    def extract(directory):
        with zipfile.ZipFile(next(jars().glob("hbase-thrift-*.jar"))) as jar:
            jar.extractall(directory, [it for it in jar.namelist() if it.endswith(".thrift")])

    file = built("gateways-interfaces", [POM], extract) / "org/apache/hadoop/hbase" / path
    return thriftpy2.load(str(file), module_name=f"{file.parent.name}_thrift")


@contextmanager
def gateways(settings, directory):
    """Gives the ports of REST, Thrift and Thrift 2."""
    classes = compiled("gateways-classes", [HERE / "gateways/RealGateways.java"], POM, class_path())
    command = ["java", *hbase.OPTIONS, "-cp", f"{classes}{os.pathsep}{class_path()}"]
    command += ["RealGateways", settings["hbase.zookeeper.quorum"]]
    with (
        open(directory / "log", "w") as log,
        dialogue(command, cwd=directory, stderr=log) as process,
    ):
        yield process.listen()
