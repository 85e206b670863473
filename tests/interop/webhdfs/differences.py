"""The differences from HDFS that `docs/webhdfs.md` lists."""

import re

# The facts that either side may give in its own way.
UNSHARED = re.compile(
    r"""BlockStoragePolicy\[(?!HOT\]) | \.replicationFallbacks$ | \.blockToken
      | \.locations\[\d+\]\.(cache|last|blockPoolUsed|capacity|dfsUsed|infoSecure|remaining|xceiver)
    """,
    re.VERBOSE,
)


def shared(request, facts):
    kept = {place: value for place, value in facts.items() if not UNSHARED.search(place)}
    # Setting the only storage policy leaves no trace.
    kept |= {place: 0 for place in kept if place.endswith(".storagePolicy") and kept[place] == 7}
    if request.get("startafter"):
        # HDFS sorts this name first, and Basalt last.
        return {place: value for place, value in kept.items() if "[é" not in place}
    return kept


def has_impossible_layout(request):
    layout = request.get("blocksize") in ("100", "1000") or request.get("replication") == "513"
    return request.op == "CREATE" and layout


def have_diverged(request, hdfs, basalt):
    """Whether one side alone made a change. HDFS makes a file before it refuses its block size."""
    made = [it["status"] < 300 and it.get("boolean", True) for it in (hdfs, basalt)]
    is_half_made = (
        request.op == "CREATE" and hdfs.get("exception") == "HadoopIllegalArgumentException"
    )
    return request.method != "GET" and (made[0] != made[1] or is_half_made)


def listed(request, hdfs, basalt, message):
    """Why the answers differ, if that is intended. `message` is the body that HDFS sent."""
    op, get = request.op, request.get
    theirs, ours = hdfs.get("exception"), basalt.get("exception")
    paths = f"{request.path} {get('destination')} {get('sources')}"
    reasons = {
        "a fault in HDFS": (hdfs["status"] == 500 or b"AssertionError" in message)
        and basalt["status"] < 500,
        "a class that HDFS's data node loses": theirs == "RemoteException" and ours,
        "a dot as a name": "/./" in paths and ours == "InvalidPathException",
        "a doubled slash": "//" in paths and theirs == "InvalidPathException",
        "a colon in a path to read": ":" in request.path
        and theirs == "InvalidPathException"
        and ours == "FileNotFoundException",
        "a path that may not be searched": op.endswith("LOCATIONS")
        and (theirs, ours) == ("FileNotFoundException", "AccessControlException"),
        "an impossible layout": has_impossible_layout(request) and theirs and ours == "IOException",
        "nothing to overwrite": get("createflag") in ("OVERWRITE", "SYNC_BLOCK")
        and (theirs, ours) == ("AccessControlException", "FileNotFoundException"),
        "snapshots": "/.snapshot" in paths and theirs and ours,
        "an offset at the end": op == "OPEN"
        and b"out of the range" in message
        and (ours == "EOFException" or basalt.get("body") == b""),
        "the blocks after an offset": op in ("GETFILEBLOCKLOCATIONS", "GET_BLOCK_LOCATIONS")
        and get("offset") not in ("", "0")
        and get("length") in ("", "null")
        and hdfs.items() < basalt.items(),
        "a count in a sticky directory": op in ("GETQUOTAUSAGE", "GETCONTENTSUMMARY")
        and b"sticky bit" in message,
        "a rename in a sticky directory": op == "RENAME"
        and "/sticky/" in get("destination")
        and ours == "AccessControlException",
        "the trash of a path": op == "GETTRASHROOT" and theirs and not ours,
        "a default that HDFS lacks": re.search(rb"Required param (encoding|flag) ", message),
        "an unknown storage policy": get("storagepolicy") not in ("", "HOT")
        and theirs
        and ours == "UnsupportedOperationException",
        "a name in a mask": get("aclspec").startswith("mask:bob")
        and ours == "IllegalArgumentException",
        "an entry to remove without its colons": op == "REMOVEACLENTRIES"
        and get("aclspec") in ("user", "user:bob"),
        "a malformed value": get("xattr.value") == "0s!" and ours == "IOException",
    }
    return next((reason for reason, applies in reasons.items() if applies), None)
