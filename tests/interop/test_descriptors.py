"""Our message definitions, against the descriptors in Hadoop's jars."""

import subprocess

import pytest
from harness.descriptors import Comparison
from harness.tools import HERE, java

SERVICES = {
    "NameNode": "hdfs.ClientNamenodeProtocol",
    "DataNode": "hdfs.ClientDatanodeProtocolService",
    "HaService": "common.HAServiceProtocolService",
    "UserMappings": "common.GetUserMappingsProtocolService",
}
# What is sent outside any service, and whether Basalt ever sends it.
LOOSE = {
    "hadoop.RpcRequestHeaderProto": ("common.RpcRequestHeaderProto", False),
    "hadoop.RequestHeaderProto": ("common.RequestHeaderProto", False),
    "hadoop.RpcResponseHeaderProto": ("common.RpcResponseHeaderProto", True),
    "hadoop.IpcConnectionContextProto": ("common.IpcConnectionContextProto", False),
    "hadoop.RpcSaslProto": ("common.RpcSaslProto", True),
    "hadoop.CreateEventProto": ("hdfs.CreateEventProto", True),
    "hadoop.LengthEvent": ("hdfs.CloseEventProto", True),
    "hadoop.AppendEventProto": ("hdfs.AppendEventProto", True),
    "hadoop.RenameEventProto": ("hdfs.RenameEventProto", True),
    "hadoop.UnlinkEventProto": ("hdfs.UnlinkEventProto", True),
    "hadoop.MetadataUpdateEventProto": ("hdfs.MetadataUpdateEventProto", True),
    "transfer.OpWriteBlockProto": ("hdfs.OpWriteBlockProto", True),
    "transfer.OpReadBlockProto": ("hdfs.OpReadBlockProto", True),
    "transfer.OpBlockChecksumProto": ("hdfs.OpBlockChecksumProto", True),
    "transfer.OpTransferBlockProto": ("hdfs.OpTransferBlockProto", True),
    "transfer.BlockOpResponseProto": ("hdfs.BlockOpResponseProto", True),
    "transfer.ClientReadStatusProto": ("hdfs.ClientReadStatusProto", True),
    "transfer.PacketHeaderProto": ("hdfs.PacketHeaderProto", True),
    "transfer.DataTransferEncryptorMessageProto": ("hdfs.DataTransferEncryptorMessageProto", True),
    "transfer.PipelineAckProto": ("hdfs.PipelineAckProto", True),
}


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    theirs = tmp_path_factory.mktemp("descriptors") / "theirs"
    subprocess.run(java("tools.Descriptors", theirs), check=True)
    comparison = Comparison("hadoop_*.proto", theirs)
    for name, (real, sent) in LOOSE.items():
        comparison.add_message(f"basalt.{name}", f"hadoop.{real}", sent)
    for name, real in SERVICES.items():
        comparison.add_service(f"basalt.hadoop.{name}", f"hadoop.{real}")
    return comparison


def test_fields_have_hadoops_numbers_and_types(comparison, figures):
    assert comparison.misfits() == []
    figures.append(f"descriptors: {len(comparison.fields)} fields")


def test_each_number_means_what_we_take_it_for(comparison):
    assert comparison.meanings() == (HERE / "meanings.txt").read_text().splitlines()
