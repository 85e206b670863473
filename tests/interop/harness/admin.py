"""The tools and pages with which operators look after HDFS."""

from collections.abc import Callable
from typing import Any

import requests

TOOLS = {
    "dfsadmin": "DFSAdmin",
    "fsck": "DFSck",
    "groups": "GetGroups",
    "haadmin": "DFSHAAdmin",
    "storagepolicies": "StoragePolicyAdmin",
}


def hdfs(java: Callable[..., Any], tool: str, *args: object, status: int = 0) -> str:
    """What `hdfs TOOL` prints, followed by its errors if it fails. The client needs the test scope."""
    ran = java("tool", f"org.apache.hadoop.hdfs.tools.{TOOLS[tool]}", *args)
    assert ran["status"] == status, ran
    return ran["out"] + (ran["err"] if status else "")


def get(host: str, page: str, **query: str) -> requests.Response:
    return requests.get(f"http://{host}:9870/{page}", params=query, timeout=60)


def bean(host: str, service: str, name: str) -> dict[str, Any]:
    [found] = get(host, "jmx", qry=f"Hadoop:service={service},name={name}").json()["beans"]
    return found


def figures(report: str) -> dict[str, str]:
    """The first word after the colon of each line, by what comes before the colon."""
    parts = (line.partition(":") for line in report.splitlines())
    return {name.strip(): rest.split()[0] for name, _, rest in parts if rest.split()}
