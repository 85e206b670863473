"""Our message definitions, against the descriptors in Hadoop's jars."""

import subprocess
import sys

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from harness.tools import HERE, java

SERVICES = {"NameNode": "ClientNamenodeProtocol", "DataNode": "ClientDatanodeProtocolService"}
# What is sent outside any service, and whether Basalt ever sends it.
LOOSE = {
    "hadoop.RequestHeader": ("common.RpcRequestHeaderProto", False),
    "hadoop.MethodHeader": ("common.RequestHeaderProto", False),
    "hadoop.ReplyHeader": ("common.RpcResponseHeaderProto", True),
    "hadoop.Context": ("common.IpcConnectionContextProto", False),
    "hadoop.Sasl": ("common.RpcSaslProto", True),
    "transfer.WriteBlock": ("hdfs.OpWriteBlockProto", True),
    "transfer.ReadBlock": ("hdfs.OpReadBlockProto", True),
    "transfer.DigestBlock": ("hdfs.OpBlockChecksumProto", True),
    "transfer.TransferBlock": ("hdfs.OpTransferBlockProto", True),
    "transfer.Response": ("hdfs.BlockOpResponseProto", True),
    "transfer.ReadOutcome": ("hdfs.ClientReadStatusProto", True),
    "transfer.PacketHeader": ("hdfs.PacketHeaderProto", True),
    "transfer.Ack": ("hdfs.PipelineAckProto", True),
}
FIRST_OF_OUR_OWN = 1000
# Java reads these as signed, so some of ours are declared so.
SAME_ON_THE_WIRE = {Field.TYPE_UINT64: Field.TYPE_INT64, Field.TYPE_UINT32: Field.TYPE_INT32}


def load(path):
    pool = DescriptorPool()
    for file in FileDescriptorSet.FromString(path.read_bytes()).file:
        pool.Add(file)
    return pool


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    """Each of our top messages with Hadoop's, and whether Basalt sends it."""
    directory = tmp_path_factory.mktemp("descriptors")
    subprocess.run(java("tools.Descriptors", directory / "theirs"), check=True)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Icompat/protos", "-Iproto/protos"]
    protoc += ["--include_imports", f"-o{directory}/ours", "hadoop_rpc.proto", "hadoop_files.proto"]
    subprocess.run(protoc, cwd=HERE.parent.parent, check=True)
    ours, theirs = load(directory / "ours"), load(directory / "theirs")

    roots = [
        (
            ours.FindMessageTypeByName(f"basalt.{name}"),
            theirs.FindMessageTypeByName(f"hadoop.{real}"),
            sent,
        )
        for name, (real, sent) in LOOSE.items()
    ]
    for name, real in SERVICES.items():
        methods = theirs.FindServiceByName(f"hadoop.hdfs.{real}").methods_by_name
        for method in ours.FindServiceByName(f"basalt.hadoop.{name}").methods:
            roots.append((method.input_type, methods[method.name].input_type, False))
            roots.append((method.output_type, methods[method.name].output_type, True))
    return roots


def pairs(ours, theirs, sent):
    """Each of our fields with the one of its number, at any depth."""
    if sent:
        required = {field.number for field in theirs.fields if field.is_required}
        assert required <= {field.number for field in ours.fields if field.is_required}, ours.name
    for field in ours.fields:
        if field.number < FIRST_OF_OUR_OWN:
            real = theirs.fields_by_number[field.number]
            yield field, real
            if field.message_type and real.message_type:
                yield from pairs(field.message_type, real.message_type, sent)


def test_fields_have_hadoops_numbers_and_types(roots, figures):
    fields = {pair for root in roots for pair in pairs(*root)}
    for ours, real in fields:
        shapes = [(SAME_ON_THE_WIRE.get(f.type, f.type), f.is_repeated) for f in (ours, real)]
        assert shapes[0] == shapes[1], f"{ours.full_name} and {real.full_name}"
    figures.append(f"descriptors: {len(fields)} fields of {len(roots)} top messages")


def plain(name):
    return name.lower().replace("_", "")


def test_each_number_means_what_we_take_it_for(roots):
    """`meanings.txt` has Hadoop's names for each of our fields and values, where they differ."""
    names = {}
    for ours, real in (pair for root in roots for pair in pairs(*root)):
        names.setdefault(ours.name, set()).add(real.name)
        for value in ours.enum_type.values if ours.enum_type else []:
            names.setdefault(value.name, set()).add(
                real.enum_type.values_by_number[value.number].name
            )
    found = []
    for name, real in sorted(names.items()):
        if others := sorted(other for other in real if not plain(name).endswith(plain(other))):
            found.append(f"{name}: {' '.join(others)}")
    assert found == (HERE / "meanings.txt").read_text().splitlines()
