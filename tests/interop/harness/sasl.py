"""The client's side of each listener's handshake, which a test can bend as no real client would."""

import base64
import ctypes
import hashlib
import re
import socket
import ssl
import struct
from collections.abc import Callable
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

AUTHENTICATION, INTEGRITY, PRIVACY = 1, 2, 4


class Refused(Exception):
    """What the server said."""


class _Buffer(ctypes.Structure):
    _fields_ = (("length", ctypes.c_size_t), ("value", ctypes.c_char_p))


class Gss:
    """A Kerberos context for `principal`, with the ticket that the environment names."""

    def __init__(self, principal: str) -> None:
        self._library = ctypes.CDLL("libgssapi_krb5.so.2")
        self._context, self._name = ctypes.c_void_p(), ctypes.c_void_p()
        self._call("import_name", self._input(principal.encode()), None, ctypes.byref(self._name))
        self.ticket = self.step(b"")

    def step(self, token: bytes) -> bytes:
        context, mutual_and_ordered = ctypes.byref(self._context), 2 | 4 | 8
        before = (None, context, self._name, None, mutual_and_ordered, 0, None, self._input(token))
        return self._output("init_sec_context", (*before, None), (None, None))

    def wrap(self, message: bytes, seals: bool = False) -> bytes:
        return self._output("wrap", (self._context, seals, 0, self._input(message), None), ())

    def unwrap(self, token: bytes) -> bytes:
        return self._output("unwrap", (self._context, self._input(token)), (None, None))

    def _input(self, data: bytes) -> Any:
        return ctypes.byref(_Buffer(len(data), data))

    def _output(self, function: str, before: tuple[Any, ...], after: tuple[Any, ...]) -> bytes:
        length_and_address = (ctypes.c_size_t * 2)()
        self._call(function, *before, length_and_address, *after)
        return ctypes.string_at(length_and_address[1], length_and_address[0])

    def _call(self, function: str, *args: object) -> None:
        minor = ctypes.c_uint32()
        major = getattr(self._library, f"gss_{function}")(ctypes.byref(minor), *args)
        assert major in (0, 1), f"gss_{function}: {major:#x}, {minor.value}"


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + delimited(value)


def fields(message: bytes) -> dict[int, Any]:
    """The first value of each number."""
    found = list(UnknownFieldSet(Empty.FromString(message)))
    return {it.field_number: it.data for it in reversed(found)}


def delimited(message: bytes) -> bytes:
    return varint(len(message)) + message


def framed(message: bytes) -> bytes:
    return struct.pack(">I", len(message)) + message


def token_parts(text: str) -> tuple[bytes, bytes]:
    """The identifier and the password of a token as Hadoop spells it for a URL."""
    data = base64.urlsafe_b64decode(text + "==")
    assert data[0] < 128, "a longer identifier has a longer length"
    identifier, rest = data[1 : 1 + data[0]], data[1 + data[0] :]
    return identifier, rest[1 : 1 + rest[0]]


def digest_response(challenge: bytes, token: tuple[bytes, bytes], qop: str = "auth-conf") -> bytes:
    def md5(*parts: bytes) -> Any:
        return hashlib.md5(b":".join(parts))

    [nonce], level = re.findall(rb'nonce="(.*?)"', challenge), qop.encode()
    user, password = map(base64.b64encode, token)
    key = md5(md5(user, b"default", password).digest(), nonce, b"mine").hexdigest().encode()
    request = md5(b"AUTHENTICATE", b"/default", *[b"0" * 32] * (qop != "auth")).hexdigest().encode()
    proof = md5(key, nonce, b"00000001", b"mine", level, request).hexdigest().encode()
    return (
        b'username="%s",realm="default",nonce="%s",nc=00000001,cnonce="mine",digest-uri="/default",'
        b"response=%s,qop=%s,cipher=3des" % (user, nonce, proof, level)
    )


class Port:
    """One connection. `send` gives the server a token, and `receive` takes its answer."""

    # The first component of the principal.
    service = "nn"
    # Whether the server says that a GSSAPI handshake has succeeded.
    confirms = True

    def __init__(self, host: str, port: int) -> None:
        self.socket = socket.create_connection((host, port), timeout=60)

    def send(self, token: bytes) -> None:
        raise NotImplementedError

    def receive(self) -> bytes:
        raise NotImplementedError

    def begin(self, method: str) -> bytes:
        """Chooses KERBEROS or TOKEN, and gives the latter's challenge."""
        raise NotImplementedError

    def exchange(self, token: bytes) -> bytes:
        self.send(token)
        return self.receive()

    def offer(self, gss: Gss) -> int:
        """Shows the ticket, and gives the levels of protection that the server offers."""
        self.begin("KERBEROS")
        gss.step(self.exchange(gss.ticket))
        return gss.unwrap(self.exchange(b""))[0]

    def choose(self, gss: Gss, level: int, user: bytes = b"") -> None:
        self.send(gss.wrap(bytes([level, 1, 0, 0]) + user))
        if self.confirms:
            self.receive()

    def read(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            if not (more := self.socket.recv(length - len(data))):
                raise Refused("the connection closed")
            data += more
        return data

    def read_frame(self) -> bytes:
        return self.read(*struct.unpack(">I", self.read(4)))


def take_delimited(read: Callable[[int], bytes]) -> bytes:
    length, shift = 0, 0
    while (byte := read(1)[0]) >= 128:
        length, shift = length | (byte & 127) << shift, shift + 7
    return read(length | byte << shift)


class HadoopRpc(Port):
    _NEGOTIATE, _INITIATE, _RESPONSE = 1, 2, 4

    def begin(self, method: str) -> bytes:
        self.socket.sendall(b"hrpc\x09\0\xdf")
        self._send(field(2, self._NEGOTIATE))
        challenge = fields(self._receive()[4])[5]
        self._step = field(2, self._INITIATE) + field(4, field(1, method.encode()) + field(2, b""))
        return bytes(challenge)

    def send(self, token: bytes) -> None:
        self._send(self._step + field(3, token))
        self._step = field(2, self._RESPONSE)

    def receive(self) -> bytes:
        return bytes(self._receive().get(3, b""))

    def _send(self, message: bytes) -> None:
        # The call's id is -33, as a zigzag number.
        self.socket.sendall(framed(delimited(field(3, 65) + field(4, b"")) + delimited(message)))

    def _receive(self) -> dict[int, Any]:
        self.read(4)
        header = fields(take_delimited(self.read))
        if header[2]:
            raise Refused(f"{header[4].decode()}: {header[5].decode()}")
        return fields(take_delimited(self.read))


class HbaseRpc(Port):
    service = "hbase"
    confirms = False

    def begin(self, method: str) -> bytes:
        self.socket.sendall(b"HBas\0" + {"KERBEROS": b"\x51", "TOKEN": b"\x52"}[method])
        return self.exchange(b"") if method == "TOKEN" else b""

    def send(self, token: bytes) -> None:
        self.socket.sendall(framed(token))

    def receive(self) -> bytes:
        if self.read(4) != bytes(4):
            raise Refused(f"{self.read_frame().decode()}: {self.read_frame().decode()}")
        return self.read_frame()


class Thrift(Port):
    service = "hbase"

    def begin(self, method: str) -> bytes:
        self.socket.sendall(b"\1" + framed({"KERBEROS": b"GSSAPI", "TOKEN": b"DIGEST-MD5"}[method]))
        return b""

    def send(self, token: bytes) -> None:
        self.socket.sendall(b"\2" + framed(token))

    def receive(self) -> bytes:
        status, token = self.read(1), self.read_frame()
        if status == b"\3":
            raise Refused(token.decode())
        return token


class Transfer(Port):
    def begin(self, method: str) -> bytes:
        self.socket.sendall(bytes.fromhex("deadbeef"))
        return self.exchange(b"")

    def send(self, token: bytes) -> None:
        self.socket.sendall(delimited(field(1, 0) + field(2, token)))

    def receive(self) -> bytes:
        answer = fields(take_delimited(self.read))
        if answer[1]:
            raise Refused(answer[3].decode())
        return bytes(answer[2])


class BasaltLogin(Port):
    """The login of Basalt's own clients, on the gRPC port."""

    def begin(self, method: str) -> bytes:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        self.socket = context.wrap_socket(self.socket)
        self.socket.sendall(b"BASALT KERBEROS LOGIN 1\n")
        return self.receive()

    def send(self, token: bytes) -> None:
        self.socket.sendall(framed(field(2, token)))

    def receive(self) -> bytes:
        answer = fields(self.read_frame())
        if 3 in answer:
            raise Refused(fields(answer[3])[2].decode())
        return bytes(answer[2])
