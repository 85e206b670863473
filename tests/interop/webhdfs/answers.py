"""Sends a request, and keeps of its answer what a client may depend on."""

import json
import string
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from urllib.parse import quote, unquote, urlsplit


@dataclass
class Answer:
    # Two, if the request was redirected.
    statuses: list[int]
    media_type: str
    location: str
    body: bytes = field(repr=False)


def exchange(host, port, method, target, body=b""):
    with closing(HTTPConnection(host, port, timeout=60)) as connection:
        connection.request(method, target, body)
        response = connection.getresponse()
        media_type = response.getheader("Content-Type", "").partition(";")[0]
        location = response.getheader("Location", "")
        return Answer([response.status], media_type, location, response.read())


def send(cluster, request):
    first = exchange(cluster.host, cluster.http_port, request.method, request.target)
    if first.body.startswith(b'{"Location"'):
        first.location = json.loads(first.body)["Location"]
    if not first.location:
        return first
    to = urlsplit(first.location)
    # HDFS leaves letters beyond ASCII unencoded.
    target = quote(f"{to.path}?{to.query}", safe=string.punctuation)
    second = exchange(cluster.host, to.port, request.method, target, request.body)
    second.statuses[:0] = first.statuses
    return second


# These tell of one cluster or another, so only their types are compared.
PARTICULAR = {
    *["fileId", "capacity", "remaining", "used", "trashInterval"],
    *["blockId", "blockPoolId", "generationStamp", "hostName", "ipAddr", "storageID"],
    *["infoPort", "ipcPort", "xferPort", "hosts", "names", "topologyPaths"],
}
LAST_CHOSEN_TIME = 10**12


def essence(answer):
    """The answer as a flat dictionary, without what is bound to differ."""
    *first, status = answer.statuses
    if answer.media_type != "application/json" or not answer.body:
        facts = {"body": answer.body, "created": unquote(urlsplit(answer.location).path)}
    elif "RemoteException" in (value := json.loads(answer.body)):
        remote = value["RemoteException"]
        return {
            "status": status,
            "exception": remote["exception"],
            "class": remote["javaClassName"],
        }
    else:
        facts = dict(flatten("", value))
    return {"status": status, "first status": first} | facts


def flatten(place, value):
    name = place.rpartition(".")[2]
    if name in PARTICULAR or (name == "name" and ".locations[" in place):
        yield place, type(value).__name__
    elif name.endswith("Time") and value > LAST_CHOSEN_TIME:
        yield place, "now"
    elif name == "XAttrNames":
        yield place, sorted(json.loads(value))
    elif isinstance(value, dict) and value:
        for key, item in value.items():
            yield from flatten(f"{place}.{key}".lstrip("."), item)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        # Entries are known by their names, since HDFS sorts those by signed bytes.
        for number, item in enumerate(value):
            key = item.get("pathSuffix", item.get("name") if name != "locations" else None)
            yield from flatten(f"{place}[{number if key is None else key}]", item)
    else:
        yield place, value
