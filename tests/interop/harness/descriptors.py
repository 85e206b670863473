"""Compares our message definitions with the descriptors in other people's jars."""

import subprocess
import sys
from pathlib import Path

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from .tools import HERE

FIRST_OF_OUR_OWN = 1000
# Java reads these as signed, so some of ours are declared so.
SAME_ON_THE_WIRE = {Field.TYPE_UINT64: Field.TYPE_INT64, Field.TYPE_UINT32: Field.TYPE_INT32}
# These are declared as bytes, and hold a message that is encoded a piece at a time.
ENCODED_AHEAD = {
    "basalt.hadoop.GetListingResponseProto.listing": "basalt.hadoop.DirectoryListingProto"
}


def load(path: Path) -> DescriptorPool:
    pool = DescriptorPool()
    for file in FileDescriptorSet.FromString(path.read_bytes()).file:
        pool.Add(file)
    return pool


def plain(name: str) -> str:
    return name.lower().replace("_", "")


class Comparison:
    """Of the files that match `protos` with the descriptors in the file `theirs`."""

    def __init__(self, protos: str, theirs: Path) -> None:
        top, ours = HERE.parent.parent, theirs.with_name("ours")
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto/protos"]
        protoc += ["-Igateway/hdfs/protos", "-Igateway/hbase/protos"]
        protoc += ["--include_imports", f"-o{ours}"]
        protoc += [file.name for file in top.glob(f"gateway/*/protos/{protos}")]
        subprocess.run(protoc, cwd=top, check=True)
        self._ours, self._theirs = load(ours), load(theirs)
        self.fields: set[tuple[Field, Field]] = set()
        # One of our messages may stand for several of theirs, which need not all have each field.
        self._absent: set[Field] = set()

    def _pair(self, ours: Descriptor, theirs: Descriptor, sent: bool) -> None:
        """Each of our fields with the one of its number, at any depth."""
        if sent:
            required = {field.number for field in theirs.fields if field.is_required}
            assert required <= {it.number for it in ours.fields if it.is_required}, ours.name
        for field in ours.fields:
            if real := theirs.fields_by_number.get(field.number):
                self.fields.add((field, real))
                held = ENCODED_AHEAD.get(field.full_name)
                message = self._ours.FindMessageTypeByName(held) if held else field.message_type
                if message and real.message_type:
                    self._pair(message, real.message_type, sent)
            elif field.number < FIRST_OF_OUR_OWN:
                self._absent.add(field)

    def add_message(self, name: str, real: str, sent: bool) -> None:
        """`sent` says whether Basalt ever sends it."""
        ours = self._ours.FindMessageTypeByName(name)
        self._pair(ours, self._theirs.FindMessageTypeByName(real), sent)

    def add_service(self, name: str, real: str) -> None:
        methods = self._theirs.FindServiceByName(real).methods_by_name
        for method in self._ours.FindServiceByName(name).methods:
            self._pair(method.input_type, methods[method.name].input_type, False)
            self._pair(method.output_type, methods[method.name].output_type, True)

    def misfits(self) -> list[str]:
        """Fields whose type is not theirs, or whose number they never use."""

        def shape(field: Field) -> tuple[int, bool]:
            kind = Field.TYPE_MESSAGE if field.full_name in ENCODED_AHEAD else field.type
            return SAME_ON_THE_WIRE.get(kind, kind), field.is_repeated

        unlike = (pair for pair in self.fields if shape(pair[0]) != shape(pair[1]))
        unused = [field.full_name for field in self._absent - {ours for ours, _ in self.fields}]
        return sorted([*unused, *(f"{a.full_name} and {b.full_name}" for a, b in unlike)])

    def meanings(self) -> list[str]:
        """Their names for each of our fields and values, where they differ."""
        names: dict[str, set[str]] = {}
        for ours, real in self.fields:
            names.setdefault(ours.name, set()).add(real.name)
            for value in ours.enum_type.values if ours.enum_type else []:
                theirs = real.enum_type.values_by_number[value.number]
                names.setdefault(value.name, set()).add(theirs.name)
        found = []
        for name, spellings in sorted(names.items()):
            if others := sorted(it for it in spellings if not plain(name).endswith(plain(it))):
                found.append(f"{name}: {' '.join(others)}")
        return found
