import pytest

COUNT = 5000


@pytest.mark.jars("samza", "clients")
def test_the_hdfs_producer_writes_sequence_files(engine, cluster, home):
    engine.run("Producer", home, COUNT)
    files = cluster.cli("fs", "ls", "-R", home).decode().splitlines()
    files = [line.split()[-1] for line in files if line.startswith("-")]
    assert len(files) > 1
    records = engine.run("org.apache.hadoop.fs.FsShell", "-text", *files).splitlines()
    messages = [record.split("\t")[1] for record in records]
    assert sorted(messages) == sorted(f"message {n}" for n in range(COUNT))
