"""Real clusters on loopback: Basalt, and HDFS to compare it with."""

import json
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .replicas import Replica, finalized
from .tools import dialogue, java

PATIENCE_SECONDS = 60

# By a node's number, for those that do not play every role.
Roles = dict[int, str]


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


@dataclass
class Endpoint:
    """Where clients find a cluster."""

    host: str
    rpc_port: int = 8020
    http_port: int = 9870

    @property
    def uri(self) -> str:
        return f"hdfs://{self.host}:{self.rpc_port}"

    @property
    def http(self) -> str:
        return f"http://{self.host}:{self.http_port}"


class Basalt(Endpoint):
    """Up to three founders, then workers, on the default ports. As an endpoint, it is the first of them."""

    def __init__(
        self, directory: Path, hosts: list[str], settings: tuple[str, ...], roles: Roles
    ) -> None:
        super().__init__(hosts[0])
        self.hosts = hosts
        self._binary = os.environ["BASALT_BIN"]
        self._directory = directory
        self._settings = settings
        self._roles = roles
        # In secure mode. Commands are then those of admin.
        self.certs: Path | None = None
        # What differs from node to node, by host.
        self.node_settings: dict[str, list[str]] = {}
        self.node_env: dict[str, dict[str, str]] = {}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def secure(self) -> None:
        self.certs = self._directory / "certs"
        self.issue("--nodes", ",".join(self.hosts))

    def issue(self, *args: str) -> str:
        """Runs `basalt certs`."""
        command = [self._binary, "certs", "--dir", str(self.certs), *args]
        return subprocess.check_output(command, text=True).strip()

    def start(self) -> None:
        """Starts the nodes that are not running, and waits until all of them serve."""
        for number, host in enumerate(self.hosts):
            if host not in self._processes:
                command = [
                    self._binary,
                    "start",
                    "--host",
                    host,
                    "--join",
                    ",".join(self.hosts[:3]),
                ]
                command += ["--dir", str(self._directory / host)]
                settings = [*self._settings, *self.node_settings.get(host, [])]
                command += [f"--set={setting}" for setting in settings]
                command += self._certificate(f"nodes/{host}")
                if number in self._roles:
                    command += ["--roles", self._roles[number]]
                env = os.environ | self.node_env.get(host, {})
                with open(self._directory / f"{host}.out", "w") as banner:
                    self._processes[host] = subprocess.Popen(command, stdout=banner, env=env)
        eventually("the cluster serves", self._serves)

    def _serves(self) -> bool:
        for host, process in self._processes.items():
            assert process.poll() is None, f"{host} exited: see the standard error"
            if "Basalt is serving" not in (self._directory / f"{host}.out").read_text():
                return False
        status = json.loads(self.cli("status", "--json"))
        return sum(node["alive"] for node in status["data_nodes"]) == len(self.hosts)

    def kill(self, host: str) -> None:
        process = self._processes.pop(host)
        process.kill()
        process.wait()

    def replicas(self, host: str, length: int) -> list[Replica]:
        return [it for it in finalized(self._directory / host / "datanode") if it.length == length]

    def audit(self) -> list[dict[str, str]]:
        """The lines of all nodes' audit logs."""
        logs = self._directory.glob("*/logs/audit.jsonl")
        return [json.loads(line) for log in logs for line in log.read_text().splitlines()]

    def kill_all(self) -> None:
        for host in list(self._processes):
            self.kill(host)

    def rows(self, table: str) -> dict[str, dict[str, str]]:
        """As the shell shows them."""
        rows = map(json.loads, self.cli("scan", table, "--json").splitlines())
        return {row["row"]: row["cells"] for row in rows}

    def lines(self, pattern: str) -> list[str]:
        """Those of the files that match, sorted."""
        return sorted(self.cli("fs", "cat", pattern).decode().splitlines())

    def cli(self, *args: str | Path) -> bytes:
        return subprocess.check_output(self._command(*args))

    @contextmanager
    def mounted(self, root: str, *options: str) -> Iterator[Path]:
        """Gives a local directory that shows `root`."""
        self.cli("fs", "mkdir", "-p", root)
        directory = Path(tempfile.mkdtemp(prefix="basalt-mount-"))
        command = self._command("mount", directory, "--root", root, *options)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as mount:
            try:
                assert mount.stdout and b"is mounted" in mount.stdout.readline()
                yield directory
            finally:
                mount.terminate()
        directory.rmdir()

    def _command(self, *args: str | Path) -> list[str | Path]:
        return [
            self._binary,
            "--cluster",
            ",".join(self.hosts),
            *self._certificate("users/admin"),
            *args,
        ]

    def _certificate(self, name: str) -> list[str]:
        return ["--cert", f"{self.certs}/{name}.pem"] if self.certs else []


@contextmanager
def address_block() -> Iterator[str]:
    """A prefix 127.x.y, held against other processes by the socket that the Rust tests use too."""
    with socket.socket() as claim:
        for _ in range(100):
            prefix = f"127.{random.randrange(16, 255)}.{random.randrange(256)}"
            try:
                claim.bind((f"{prefix}.254", 7419))
            except OSError:
                continue
            claim.listen()
            yield prefix
            return
    raise RuntimeError("no block of loopback addresses is free")


@contextmanager
def basalt(
    directory: Path,
    size: int,
    settings: tuple[str, ...],
    roles: Roles,
    secure: bool = False,
    prepare: Callable[[Basalt], None] | None = None,
) -> Iterator[Basalt]:
    with address_block() as prefix:
        cluster = Basalt(directory, [f"{prefix}.{n + 1}" for n in range(size)], settings, roles)
        try:
            if secure:
                cluster.secure()
            if prepare:
                prepare(cluster)
            cluster.start()
            yield cluster
        finally:
            cluster.kill_all()


@contextmanager
def hdfs(directory: Path, size: int) -> Iterator[Endpoint]:
    command = java("hdfs.MiniHdfs", directory, size, scope="test")
    with (
        open(directory / "log", "w") as log,
        dialogue(command, cwd=directory, stderr=log) as process,
    ):
        yield Endpoint("127.0.0.1", *process.listen())
