"""HBase's Java clients, and HBase itself to compare Basalt with."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from .clusters import Basalt
from .tools import HERE, JVM_OPTIONS, compiled, dialogue, resolved

POM = HERE / "hbase/pom.xml"
OPENED = ["java.io", "java.nio", "sun.nio.ch", "java.lang", "java.lang.reflect", "jdk.internal.ref"]
OPTIONS = [*JVM_OPTIONS, *(f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in OPENED)]

# A client's configuration.
Settings = dict[str, str]


@cache
def jars(profile: str) -> str:
    """A class path: "client", "mapreduce", "server", "spark" or "upstream"."""
    return f"{resolved(f'hbase-{profile}', POM, f'-P{profile}', '-DincludeScope=runtime')}/*"


@cache
def classes(profile: str) -> str:
    sources = sorted(HERE.glob(f"hbase/{profile}/**/*.java"))
    return str(compiled(f"hbase-{profile}-classes", sources, POM, jars(profile)))


def argument(value: object) -> str:
    return json.dumps(value) if isinstance(value, dict) else str(value)


def java(
    main: str,
    *args: object,
    profile: str = "client",
    conf: Path | None = None,
    options: Sequence[str] = (),
) -> list[str]:
    """The command that runs a class. Settings among its arguments become JSON."""
    class_path = os.pathsep.join(str(it) for it in (conf, classes(profile), jars(profile)) if it)
    return ["java", *OPTIONS, *options, "-cp", class_path, main, *map(argument, args)]


def by_registry(cluster: Basalt) -> Settings:
    """What `basalt config hbase` prints, less the way through ZooKeeper."""
    return site(cluster) | {"hbase.zookeeper.quorum": f"{cluster.host}:1"}


def by_zookeeper(cluster: Basalt) -> Settings:
    return {"hbase.zookeeper.quorum": ",".join(cluster.hosts[:3])}


def site(cluster: Basalt) -> Settings:
    properties = ElementTree.fromstring(cluster.cli("config", "hbase"))
    return {it.findtext("name", ""): it.findtext("value", "") for it in properties}


@contextmanager
def real(directory: Path) -> Iterator[Settings]:
    command = java("RealHBase", directory, profile="server")
    with (
        open(directory / "log", "w") as log,
        dialogue(command, cwd=directory, stderr=log) as process,
    ):
        yield {"hbase.zookeeper.quorum": f"127.0.0.1:{process.listen()}"}
