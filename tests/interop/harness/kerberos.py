"""MIT's KDC on loopback, with a realm of our own and another whose users it trusts."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .clusters import Basalt, address_block, eventually

REALM = "BASALT.TEST"
OTHER = "OTHER.TEST"
KDC_PORT = 8888
# Debian has the KDC's programs where only root looks.
PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])


class Kdc:
    def __init__(self, directory: Path, host: str) -> None:
        self.directory = directory
        self.conf = directory / "krb5.conf"
        self._address = f"{host}:{KDC_PORT}"
        self._principals: set[str] = set()
        realms = "".join(
            f"""{realm} = {{
                kdc = {self._address}
                database_name = {directory}/{realm}
                key_stash_file = {directory}/{realm}.stash
                max_renewable_life = 7d
            }}
            """
            for realm in (REALM, OTHER)
        )
        self.conf.write_text(
            f"""[libdefaults]
            default_realm = {REALM}
            dns_canonicalize_hostname = false
            dns_lookup_kdc = false
            dns_lookup_realm = false
            qualify_shortname = ""
            rdns = false
            udp_preference_limit = 1
            [kdcdefaults]
            kdc_listen = {self._address}
            kdc_tcp_listen = {self._address}
            [logging]
            default = FILE:{directory}/log
            [realms]
            {realms}""".replace("\n            ", "\n")
        )
        # What any program needs to find the KDC. It has no ticket.
        self.env = {
            "KRB5_CONFIG": str(self.conf),
            "KRB5CCNAME": f"FILE:{directory}/no-ticket",
            "JAVA_TOOL_OPTIONS": f"-Djava.security.krb5.conf={self.conf}",
        }
        self._own_env = os.environ | self.env | {"KRB5_KDC_PROFILE": str(self.conf), "PATH": PATH}
        for realm in (REALM, OTHER):
            self._run("kdb5_util", "-r", realm, "create", "-s", "-P", "master")
            self._admin(realm, f"addprinc -pw trust krbtgt/{REALM}@{OTHER}")

    def keytab(self, name: str, *principals: str) -> Path:
        """A file with their keys. Each is made if need be, in our realm unless it names another."""
        file = self.directory / f"{name.replace('/', '_')}.keytab"
        for principal in principals:
            realm = principal.partition("@")[2] or REALM
            if principal not in self._principals:
                self._principals.add(principal)
                self._admin(realm, f"addprinc -randkey {principal}")
            self._admin(realm, f"ktadd -norandkey -k {file} {principal}")
        return file

    def ticket(self, principal: str) -> dict[str, str]:
        """The environment of a user who has run `kinit`."""
        cache = self.directory / f"{principal.replace('/', '_')}.cache"
        if not cache.exists():
            self._run("kinit", "-c", cache, "-kt", self.keytab(principal, principal), principal)
        return self.env | {"KRB5CCNAME": f"FILE:{cache}"}

    def enrol(self, cluster: Basalt) -> None:
        """Gives each node a keytab, and a replay cache of its own."""
        for host in cluster.hosts:
            keytab = self.keytab(host, *(f"{it}/{host}" for it in ("nn", "hbase", "HTTP")))
            replays = self.directory / f"{host}.replays"
            replays.mkdir(exist_ok=True)
            cluster.node_settings[host] = [f"security.kerberos_keytab={keytab}"]
            cluster.node_env[host] = {"KRB5_CONFIG": str(self.conf), "KRB5RCACHEDIR": str(replays)}

    def _admin(self, realm: str, query: str) -> None:
        self._run("kadmin.local", "-r", realm, *query.split())

    def _run(self, *command: str | Path) -> None:
        ran = subprocess.run(command, env=self._own_env, capture_output=True, check=False)
        assert ran.returncode == 0, ran.stderr

    @contextmanager
    def serving(self) -> Iterator[None]:
        def answers() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((self._address.split(":")[0], KDC_PORT)) == 0

        command = ["krb5kdc", "-n", "-r", REALM, "-r", OTHER]
        with subprocess.Popen(command, env=self._own_env) as process:
            try:
                eventually("the KDC answers", answers)
                yield
            finally:
                process.kill()


@contextmanager
def kdc(directory: Path) -> Iterator[Kdc]:
    with address_block() as prefix:
        made = Kdc(directory, f"{prefix}.1")
        with made.serving():
            yield made
