"""The compute engines of `engines/pom.xml`, each on a class path of its own."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .hbase import OPTIONS
from .tools import HERE, compiled, resolved

POM = HERE / "engines/pom.xml"


@cache
def class_path(*profiles: str) -> str:
    """Their jars, after our own program for the first if there is one."""
    choices = ((f"engine-{it}", POM, f"-P{it}", "-DincludeScope=runtime") for it in profiles)
    jars = os.pathsep.join(f"{resolved(*choice)}/*" for choice in choices)
    if sources := sorted(HERE.glob(f"engines/{profiles[0]}/*.java")):
        classes = compiled(f"engine-{profiles[0]}-classes", sources, POM, jars)
        return os.pathsep.join([str(classes), jars])
    return jars


def write_site(path: Path, settings: dict[str, object]) -> None:
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.ElementTree(root).write(path)


class Engine:
    """Runs classes in `directory`, where they find the site files."""

    def __init__(self, directory: Path, *profiles: str) -> None:
        self.directory = directory
        self.class_path = os.pathsep.join([str(directory), class_path(*profiles)])
        staging = {"mapreduce.jobtracker.staging.root.dir": directory / "staging"}
        self.configure("mapred", staging | {"hadoop.tmp.dir": directory / "tmp"})

    def configure(self, site: str, settings: dict[str, object]) -> None:
        write_site(self.directory / f"{site}-site.xml", settings)

    def run(self, *args: object, env: dict[str, str] | None = None) -> str:
        return subprocess.check_output(self._command(args), cwd=self.directory, env=env, text=True)

    @contextmanager
    def running(
        self, *args: object, env: dict[str, str] | None = None
    ) -> Iterator[subprocess.Popen[Any]]:
        with subprocess.Popen(self._command(args), cwd=self.directory, env=env) as process:
            try:
                yield process
            finally:
                process.kill()

    def _command(self, args: tuple[object, ...]) -> list[str]:
        options = [*OPTIONS, f"-Djava.io.tmpdir={self.directory}", "-cp", self.class_path]
        return ["java", *options, *map(str, args)]
