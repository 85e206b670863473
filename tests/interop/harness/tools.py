"""The Java, Go and Rust programs, built on first use in a cache outside the tree."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "basalt" / "interop"

JVM_OPTIONS = [
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Dfile.encoding=UTF-8",
    f"-Dlog4j.configuration={(HERE / 'java/log4j.properties').as_uri()}",
]


def built(name: str, sources: list[Path], build: Callable[[Path], object]) -> Path:
    """The directory that `build` fills, once for each content of `sources`."""
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    directory = CACHE / f"{name}-{digest[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "built").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            (directory / "built").touch()
    return directory


def crate_program(name: str, version: str) -> Path:
    def install(directory: Path) -> None:
        command = ["cargo", "install", "-q", "--debug", f"{name}@{version}", "--root", directory]
        subprocess.run(command, cwd=directory, check=True)

    return built(f"{name}-{version}", [], install) / "bin" / name


def conda_program(name: str, version: str) -> Path | None:
    """conda-forge's build, or None on a machine that has no client for that."""
    client = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if not client:
        return None

    def install(directory: Path) -> None:
        command = [client, "create", "--yes", "--quiet", "--prefix", str(directory / "conda")]
        command += ["--override-channels", "--channel", "conda-forge", f"{name}={version}"]
        subprocess.run(command, check=True)

    return built(f"{name}-{version}", [], install) / "conda/bin" / name


def resolved(name: str, pom: Path, *choices: str) -> Path:
    """A directory of the jars that `pom` names."""

    def resolve(directory: Path) -> None:
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        options = [*choices, f"-DoutputDirectory={directory}"]
        options += [f"-Dmaven.repo.local={CACHE / 'maven'}"]
        shutil.copy(pom, directory)
        subprocess.run(["mvn", "--batch-mode", "-q", goal, *options], cwd=directory, check=True)

    return built(name, [pom], resolve)


def compiled(name: str, sources: list[Path], pom: Path, libraries: str) -> Path:
    def compile_into(directory: Path) -> None:
        options = ["-encoding", "UTF-8", "-proc:none", "-nowarn", "-d", str(directory)]
        subprocess.run(["javac", *options, "-cp", libraries, *sources], check=True)

    return built(name, [pom, *sources], compile_into)


@cache
def jars(scope: str) -> Path:
    """A directory: "runtime" is Hadoop's client, and "test" adds its tests and HDFS itself."""
    return resolved(f"jars-{scope}", HERE / "java/pom.xml", f"-DincludeScope={scope}")


def class_path(scope: str, *first: Path | None) -> str:
    libraries = sorted(jar for jar in jars(scope).glob("*.jar") if "sources" not in jar.name)
    return os.pathsep.join(str(part) for part in (*first, *libraries) if part)


@cache
def classes() -> Path:
    sources = sorted(HERE.glob("java/src/*/*.java"))
    return compiled("classes", sources, HERE / "java/pom.xml", class_path("test"))


def java(main: str, *args: object, scope: str = "runtime", conf: Path | None = None) -> list[str]:
    """The command that runs a class, with the site files in `conf` if there are any."""
    return ["java", *JVM_OPTIONS, "-cp", class_path(scope, conf, classes()), main, *map(str, args)]


@cache
def go_client(module: str = "go") -> Path:
    def build(directory: Path) -> None:
        caches = {"GOMODCACHE": str(CACHE / "go/modules"), "GOCACHE": str(CACHE / "go/build")}
        command = ["go", "build", "-modcacherw", "-buildvcs=false", "-o", str(directory / "client")]
        subprocess.run(command, cwd=HERE / module, env=os.environ | caches, check=True)

    return built(module.replace("/", "-"), sorted(HERE.glob(f"{module}/*")), build) / "client"


@cache
def libhdfs() -> dict[str, str]:
    """The environment in which pyarrow finds Hadoop's C library.

    Maven has no build of it, so it is compiled from the copy of its source in the hdfs-sys crate.
    """
    jdk = Path(shutil.which("javac") or "javac").resolve().parent.parent

    def build(directory: Path) -> None:
        package = '[package]\nname = "libhdfs"\n[lib]\npath = "-"\n[workspace]\n'
        (directory / "Cargo.toml").write_text(package + '[dependencies]\nhdfs-sys = "=0.3.1"\n')
        subprocess.run(["cargo", "vendor", "--quiet"], cwd=directory, check=True)
        top = directory / "vendor/hdfs-sys/libhdfs/hdfs_3_3"
        headers = [top.parent, top, top / "include", top / "os", top / "os/posix"]
        options = [f"-I{path}" for path in (*headers, jdk / "include", jdk / "include/linux")]
        options += ["-shared", "-fPIC", "-fcommon", "-w", "-o", str(directory / "libhdfs.so")]
        sources = [*top.glob("*.c"), *top.glob("os/posix/*.c")]
        subprocess.run(["cc", *options, *sources, f"-L{jdk}/lib/server", "-ljvm"], check=True)

    directory = built("libhdfs-0.3.1", [], build)
    return {"ARROW_LIBHDFS_DIR": str(directory), "JAVA_HOME": str(jdk)}


class Dialogue:
    """A running program that answers each line of JSON with another."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self._requests, self._answers = process.stdin, process.stdout

    def ask(self, request: object) -> Any:
        print(json.dumps(request), file=self._requests, flush=True)
        return self.listen()

    def listen(self) -> Any:
        answer = self._answers.readline()
        assert answer, "the program ended: see its standard error"
        return json.loads(answer)


@contextmanager
def dialogue(command: list[str], **options: Any) -> Iterator[Dialogue]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, encoding="utf-8", **pipes, **options) as process:
        try:
            yield Dialogue(process)
        finally:
            process.kill()


class JavaError(Exception):
    """What a Java client threw."""


@contextmanager
def java_client(
    *settings: str, conf: Path | None = None, scope: str = "runtime", **options: Any
) -> Iterator[Callable[..., Any]]:
    """Hadoop's client, as a function of a verb and its arguments: see `Driver.java`."""
    with driven(java("tools.Driver", *settings, scope=scope, conf=conf), **options) as call:
        yield call


@contextmanager
def driven(command: list[str], **options: Any) -> Iterator[Callable[..., Any]]:
    """A running program that answers a verb and its arguments with a value or an error."""
    with dialogue(command, **options) as driver:

        def call(*words: object) -> Any:
            answer = driver.ask([str(word) for word in words])
            if "error" in answer:
                raise JavaError(answer["error"])
            return answer.get("value")

        yield call
