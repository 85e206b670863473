"""Writes the given path with hdfs-native, as HADOOP_CONF_DIR says, and prints what it reads back."""

import random
import sys

import hdfs_native

data = random.Random(1).randbytes(3_000_000)
client = hdfs_native.Client("hdfs://basalt")
with client.create(sys.argv[1], hdfs_native.WriteOptions(block_size=1 << 20)) as writer:
    writer.write(data[:1_500_001])
with client.append(sys.argv[1]) as writer:
    writer.write(data[1_500_001:])
with client.read(sys.argv[1]) as reader:
    sys.stdout.buffer.write(reader.read())
