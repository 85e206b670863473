"""A round makes a small tree, sends seeded requests about it, and then describes what is left.

No request depends on a reply, so each side is sent the same ones.
"""

import getpass
import random
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

REQUESTS = 40
SUPERUSER = getpass.getuser()
BLOCK = 1024

# Each has its owner and mode. A file has its length too.
DIRECTORIES = {
    "": (SUPERUSER, "777"),
    "/d": ("ann", "755"),
    "/d/hollow": ("ann", "777"),
    "/private": ("ann", "700"),
    "/sticky": (SUPERUSER, "1777"),
}
FILES = {
    "/f": ("ann", "644", 2 * BLOCK + 100),
    "/empty": ("bob", "666", 0),
    "/d/a": ("ann", "666", BLOCK),
    "/d/é 1+1=2%": ("ann", "600", 10),
    "/private/f": ("ann", "644", 10),
    "/sticky/f": ("bob", "666", 10),
}
FREE = ["/new", "/d/new", "/d/hollow/%41", "/private/new", "/sticky/new", "/absent/new"]
ODD = ["/f/x", "/f/x/y", "/d/", "/f/", "/a:b", "/" + "n" * 256, "/.snapshot", "/d//a", "/d/./a"]

FLAG = ["true", "false", "TRUE", "False"], ["yes", "1", "null"]
MODE = ["777", "755", "700", "644", "1777", "0", "0640"], ["8", "2000", "-1", "rwx", "null"]
POSITION = [0, 1, 9, 10, BLOCK, BLOCK + 1, 2 * BLOCK + 100, 5000], [-1, "x", 1.5, 2**63, "null"]
TIME = [0, 5000, 10**11, -1], [-2, "x", 2**63]
REPLICATION = [1, 2], [0, -1, 513, 2**15, "x", "null"]
BUFFER = [512, 65536], [0, -1, "x"]
QUOTA = [10**6, 10**12, -1, 2**63 - 1], [-2, "x"]
WHOLE_ACL = "user::rwx,group::r-x,other::---"
ACL_ENTRIES = ["user:bob:rw-", "group:staff:r--,mask::r-x", "default:user:bob:rwx", "other::rwx"]
BAD_ACLS = ["user", "user:bob", "user:bob:rwz", "me::rwx", "mask:bob:rwx", ",", "user:bob:rw-,"]
XATTR = ["user.a", "user.a", "user.é b", "trusted.t"], ["plain", "user.", "USER.a", "system.s"]
XATTR_VALUE = ["text", '"quoted"', "0x0041", "0sQUI=", '""', "é"], ["0x4", "0xzz", "0s!", '"open']

# The method, what the path should be, and each parameter's sound and odd values. The parameters
# that an operation needs end in `!`.
RANGE = {"offset": POSITION, "length": POSITION}
OPERATIONS = {
    "OPEN": ("GET", "file", RANGE | {"buffersize": BUFFER, "noredirect": FLAG}),
    "GETFILECHECKSUM": ("GET", "file", {"noredirect": FLAG}),
    "GETFILESTATUS": ("GET", "any", {}),
    "GETFILELINKSTATUS": ("GET", "any", {}),
    "LISTSTATUS": ("GET", "any", {}),
    "LISTSTATUS_BATCH": ("GET", "directory", {"startafter": (["a", "d", "e"], ["/", "/d", "a/b"])}),
    "GETFILEBLOCKLOCATIONS": ("GET", "file", RANGE),
    "GET_BLOCK_LOCATIONS": ("GET", "file", RANGE),
    "GETCONTENTSUMMARY": ("GET", "any", {}),
    "GETQUOTAUSAGE": ("GET", "any", {}),
    "CHECKACCESS": (
        "GET",
        "any",
        {"fsaction!": (["r--", "rw-", "--x", "---"], ["r", "RWX", "wr-"])},
    ),
    "GETACLSTATUS": ("GET", "any", {}),
    "GETXATTRS": (
        "GET",
        "file",
        {"xattr.name": XATTR, "encoding!": (["text", "HEX", "base64"], ["octal"])},
    ),
    "LISTXATTRS": ("GET", "file", {}),
    "GETSTATUS": ("GET", "any", {}),
    "GETSERVERDEFAULTS": ("GET", "any", {}),
    "GETHOMEDIRECTORY": ("GET", "any", {}),
    "GETTRASHROOT": ("GET", "any", {}),
    "GETDELEGATIONTOKEN": ("GET", "any", {"renewer": (["bob"], ["a b"])}),
    "GETALLSTORAGEPOLICY": ("GET", "any", {}),
    "GETSTORAGEPOLICY": ("GET", "any", {}),
    "CREATE": (
        "PUT",
        "free",
        {
            "overwrite": FLAG,
            "permission": MODE,
            "replication": REPLICATION,
            "blocksize": ([512, BLOCK], [0, -1, 100, 1000, "x"]),
            "buffersize": BUFFER,
            "createparent": FLAG,
            "createflag": (["CREATE", "create,overwrite", "OVERWRITE"], ["SYNC_BLOCK", "OTHER"]),
            "noredirect": FLAG,
        },
    ),
    "MKDIRS": ("PUT", "free", {"permission": MODE}),
    "RENAME": (
        "PUT",
        "any",
        {"destination!": None, "renameoptions": (["NONE", "OVERWRITE", "overwrite"], ["OTHER"])},
    ),
    "SETREPLICATION": ("PUT", "file", {"replication": REPLICATION}),
    "SETOWNER": (
        "PUT",
        "any",
        {"owner!": (["ann", "bob"], ["a b", "1"]), "group": (["staff", "supergroup"], ["é"])},
    ),
    "SETPERMISSION": ("PUT", "any", {"permission!": MODE}),
    "SETTIMES": ("PUT", "any", {"modificationtime!": TIME, "accesstime": TIME}),
    "SETQUOTA": ("PUT", "directory", {"namespacequota!": QUOTA, "storagespacequota": QUOTA}),
    "SETACL": (
        "PUT",
        "any",
        {"aclspec!": ([WHOLE_ACL, *(f"{WHOLE_ACL},{it}" for it in ACL_ENTRIES)], BAD_ACLS)},
    ),
    "MODIFYACLENTRIES": ("PUT", "any", {"aclspec!": (ACL_ENTRIES, BAD_ACLS)}),
    "REMOVEACLENTRIES": (
        "PUT",
        "any",
        {"aclspec!": (["user:bob:", "default:user:bob:", "mask::", "user::"], BAD_ACLS)},
    ),
    "REMOVEDEFAULTACL": ("PUT", "any", {}),
    "REMOVEACL": ("PUT", "any", {}),
    "SETXATTR": (
        "PUT",
        "file",
        {
            "xattr.name!": XATTR,
            "xattr.value!": XATTR_VALUE,
            "flag!": (["CREATE", "replace", "CREATE,REPLACE"], ["OTHER"]),
        },
    ),
    "REMOVEXATTR": ("PUT", "file", {"xattr.name!": XATTR}),
    "SETSTORAGEPOLICY": ("PUT", "any", {"storagepolicy!": (["HOT"], ["hot", "OTHER"])}),
    "APPEND": ("POST", "file", {"buffersize": BUFFER, "noredirect": FLAG}),
    "TRUNCATE": ("POST", "file", {"newlength!": ([0, 0, BLOCK, 5000], POSITION[1])}),
    "CONCAT": ("POST", "file", {"sources!": None}),
    "UNSETSTORAGEPOLICY": ("POST", "any", {}),
    "DELETE": ("DELETE", "any", {"recursive": FLAG}),
}
# These have more cases than the others.
OFTEN = ["OPEN", "CREATE", "CREATE", "RENAME", "RENAME", "SETXATTR", "GETXATTRS", "CONCAT"]

ODD_VALUES = [
    (op, name.rstrip("!"), value)
    for op, (_, _, parameters) in OPERATIONS.items()
    for name, values in parameters.items()
    for value in [*(values[1] if values else ["relative", *ODD]), "", None]
]


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, object]
    body: bytes = field(default=b"", repr=False)

    @property
    def target(self):
        return f"/webhdfs/v1{quote(self.path)}?{urlencode(self.query)}"

    def get(self, name):
        found = (str(value) for given, value in self.query.items() if given.lower() == name)
        return next(found, "")

    @property
    def op(self):
        return self.get("op").upper()


class Round:
    def __init__(self, seed, number):
        self.random = random.Random(f"{seed} {number}")
        self.choice = self.random.choice
        self.root = f"/round{number}"

    def requests(self):
        return [*self.prepare(), *(self.draw() for _ in range(REQUESTS)), *self.describe()]

    def prepare(self):
        for path, (owner, mode) in DIRECTORIES.items():
            yield self.plain("MKDIRS", path, owner, permission=mode)
        for path, (owner, mode, length) in FILES.items():
            request = self.plain("CREATE", path, owner, permission=mode, blocksize=BLOCK)
            request.body = self.random.randbytes(length)
            yield request
        for path in ["/f", "/d/a"]:
            xattr = {"xattr.name": "user.a", "xattr.value": "first", "flag": "CREATE"}
            yield self.plain("SETXATTR", path, **xattr)

    def describe(self):
        yield self.plain("GETCONTENTSUMMARY", "")
        for path in DIRECTORIES:
            yield self.plain("LISTSTATUS", path)
        yield self.plain("OPEN", "/f")
        yield self.plain("GETACLSTATUS", "/f")
        yield self.plain("GETXATTRS", "/f", encoding="hex")

    def plain(self, op, path, user=SUPERUSER, **parameters):
        query = {"op": op, "user.name": user, **parameters}
        return Request(OPERATIONS[op][0], self.root + path, query)

    def draw(self):
        # A request has at most one flaw, since either side may notice another one first.
        flaw = self.choice(["path", "path", "value", "value", "value", "form", *[None] * 5])
        op, odd_name, odd_value = self.choice(ODD_VALUES)
        if flaw != "value":
            op = self.choice([*OPERATIONS, *OFTEN])
        method, kind, parameters = OPERATIONS[op]
        user = self.choice([SUPERUSER, SUPERUSER, SUPERUSER, "ann", "ann", "bob", None])
        query = {"op": op, "user.name": user}
        path = self.root + self.choice(ODD + FREE) if flaw == "path" else self.path(kind)
        for name, values in parameters.items():
            if name.endswith("!") or self.chance(0.35):
                query[name.rstrip("!")] = self.choice(values[0]) if values else self.other(op, path)
        if flaw == "value":
            query[odd_name] = self.root + odd_value if odd_value in ODD else odd_value
        body = (
            self.random.randbytes(self.choice([0, 5, 1500])) if op in ("CREATE", "APPEND") else b""
        )
        request = Request(method, path, {k: v for k, v in query.items() if v is not None}, body)
        if flaw == "form":
            self.deform(request)
        return request

    def deform(self, request):
        query = request.query
        match self.random.randrange(7):
            case 0:
                # HDFS knows this one name only in lower case.
                request.query = {k if k == "user.name" else k.upper(): v for k, v in query.items()}
            case 1:
                query["op"] = query["op"].lower()
            case 2:
                query["op"] = self.choice(["", "OTHER"])
            case 3:
                request.method = self.choice(["GET", "PUT", "POST", "DELETE"])
            case 4:
                query["unknown"] = "1"
            case 5:
                query |= {"user.name": "ann", "doas": "bob"}
            case 6:
                del query["op"]

    def path(self, kind):
        paths = {"file": [*FILES, "/f", "/d/a"], "directory": [*DIRECTORIES], "free": FREE}
        anything = [*FILES, *list(DIRECTORIES)[1:]]
        return self.root + self.choice(paths.get(kind, anything) if self.chance(0.75) else anything)

    def other(self, op, path):
        """A rename's destination, or a concat's sources."""
        if op == "RENAME":
            return self.choice([self.path("free"), self.path("any"), self.path("any"), path + "/x"])
        parent = path.rpartition("/")[0]
        near = [self.root + it for it in FILES if (self.root + it).rpartition("/")[0] == parent]
        choices = [it for it in near if it != path] * 6 + [
            path,
            self.path("any"),
            self.path("free"),
        ]
        return ",".join(self.choice(choices) for _ in range(self.choice([1, 1, 1, 2])))

    def chance(self, odds):
        return self.random.random() < odds
