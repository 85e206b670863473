"""Finds short replicas on a disk, in files and in packs, by what docs/formats says of them."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

DATA_IN_A_FILE = 4096
DATA_IN_A_PACK = 256 << 10
# The length, the offset and the state.
SLOT = struct.Struct(">16xII5xB34x")
FINALIZED = 5


@dataclass
class Replica:
    path: Path
    data_at: int
    length: int

    def read(self) -> bytes:
        return self.path.read_bytes()[self.data_at :][: self.length]

    def damage(self) -> None:
        with self.path.open("r+b") as file:
            file.seek(self.data_at + self.length - 3)
            file.write(b"rot")


def finalized(disk: Path) -> Iterator[Replica]:
    for path in disk.glob("*/*.block"):
        yield Replica(path, DATA_IN_A_FILE, int(path.stem.split("_")[2]))
    for path in disk.glob("packs/*.pack"):
        slots = path.read_bytes()[SLOT.size : DATA_IN_A_PACK]
        for length, offset, state in SLOT.iter_unpack(slots):
            if state == FINALIZED:
                yield Replica(path, DATA_IN_A_PACK + offset, length)
