"""Stock clients of a cluster that has Kerberos, each with the site files that Basalt prints."""

import os
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from . import hbase
from .clusters import Basalt
from .engines import write_site
from .kerberos import Kdc
from .tools import driven, java_client

Env = dict[str, str]
Client = AbstractContextManager[Callable[..., Any]]
# A refusal must show at once, and not after minutes of retries.
IMPATIENT_HADOOP = ["dfs.client.failover.max.attempts=1", "dfs.http.client.failover.max.attempts=1"]
IMPATIENT_HBASE = {
    "hbase.client.retries.number": "4",
    "hbase.ipc.client.failed.servers.expiry": "0",
}


class Users:
    """Each method takes who calls: a principal, or an environment with some other credential."""

    def __init__(self, kdc: Kdc, cluster: Basalt, directory: Path) -> None:
        self.kdc, self.cluster, self.conf = kdc, cluster, directory
        cluster.cli("config", "hadoop", "--out", directory)
        cluster.cli("config", "hbase", "--out", directory)
        trust = directory / "truststore.p12"
        command = ["keytool", "-importcert", "-noprompt", "-storepass", "public", "-keystore"]
        subprocess.run([*command, trust, "-file", self.authority], capture_output=True, check=True)
        settings = {"location": trust, "password": "public", "type": "pkcs12"}
        write_site(
            directory / "ssl-client.xml",
            {f"ssl.client.truststore.{k}": v for k, v in settings.items()},
        )

    @property
    def authority(self) -> str:
        return f"{self.cluster.certs}/authority.pem"

    def env(self, who: str | Env) -> Env:
        own = self.kdc.ticket(who) if isinstance(who, str) else self.kdc.env | who
        return os.environ | {"HADOOP_CONF_DIR": str(self.conf)} | own

    def proxy(self, principal: str, user: str) -> Env:
        return self.kdc.ticket(principal) | {"HADOOP_PROXY_USER": user}

    def hadoop(self, who: str | Env, *settings: str, **options: Any) -> Client:
        settings = (*IMPATIENT_HADOOP, *settings)
        return java_client(*settings, conf=self.conf, env=self.env(who), **options)

    def hbase(self, who: str | Env, settings: hbase.Settings | None = None) -> Client:
        command = hbase.java("tools.Driver", IMPATIENT_HBASE | (settings or {}), conf=self.conf)
        return driven(command, env=self.env(who))

    def curl(self, who: str | Env, url: str, *options: str | Path) -> tuple[int, str]:
        """The status and the body."""
        command = [
            "curl",
            "-sS",
            "--noproxy",
            "*",
            "--cacert",
            self.authority,
            "-w",
            "%{http_code}",
        ]
        command += ["--negotiate", "-u", ":"]
        printed = subprocess.check_output([*command, *options, url], env=self.env(who), text=True)
        return int(printed[-3:]), printed[:-3]

    def shell(self, who: str | Env, *args: str | Path) -> subprocess.CompletedProcess[str]:
        command = [os.environ["BASALT_BIN"], "--cluster", ",".join(self.cluster.hosts), *args]
        return subprocess.run(
            command, env=self.env(who), capture_output=True, text=True, check=False
        )

    def make_home(self, user: str) -> None:
        self.cluster.cli("fs", "mkdir", "-p", "-m", "700", f"/user/{user}")
        self.cluster.cli("fs", "chown", user, f"/user/{user}")


def holding(token_file: Path) -> Env:
    """The environment of a container, which has tokens and no ticket."""
    return {"HADOOP_TOKEN_FILE_LOCATION": str(token_file)}
