import pytest
from harness.clusters import eventually

AGENT = """
agent.sources = spool
agent.channels = files rows
agent.sinks = files rows
agent.sources.spool.type = spooldir
agent.sources.spool.spoolDir = spool
agent.sources.spool.channels = files rows
agent.channels.files.type = memory
agent.channels.files.capacity = 10000
agent.channels.rows.type = memory
agent.channels.rows.capacity = 10000

agent.sinks.files.type = hdfs
agent.sinks.files.channel = files
agent.sinks.files.hdfs.path = hdfs://basalt{home}
agent.sinks.files.hdfs.fileType = DataStream
agent.sinks.files.hdfs.inUsePrefix = .
agent.sinks.files.hdfs.minBlockReplicas = 2
agent.sinks.files.hdfs.rollCount = 500
agent.sinks.files.hdfs.rollInterval = 0
agent.sinks.files.hdfs.rollSize = 0

agent.sinks.rows.type = hbase2
agent.sinks.rows.channel = rows
agent.sinks.rows.table = {table}
agent.sinks.rows.columnFamily = f
agent.sinks.rows.serializer = org.apache.flume.sink.hbase2.RegexHBase2EventSerializer
agent.sinks.rows.serializer.regex = (\\\\S+) (.*)
agent.sinks.rows.serializer.colNames = ROW_KEY,text
agent.sinks.rows.serializer.rowKeyIndex = 0
"""


@pytest.mark.jars("flume", "clients")
def test_an_agent_fills_files_and_a_table(engine, cluster, home, table_name, tmp_path):
    # The last event makes Flume close its fourth file.
    events = {f"{n:04}": f"event {n * n}" for n in range(2001)}
    lines = [f"{key} {text}" for key, text in events.items()]
    (tmp_path / "spool").mkdir()
    (tmp_path / "spool/log").write_text("\n".join(lines))
    (tmp_path / "agent.properties").write_text(AGENT.format(home=home, table=table_name))
    cluster.cli("table", "create", table_name, "f", "--split-at", "1000")
    cluster.cli("fs", "mkdir", home)

    def finished_files():
        return cluster.cli("fs", "ls", home).decode().count(f"{home}/FlumeData")

    with engine.running(
        "org.apache.flume.node.Application", "-n", "agent", "-f", "agent.properties"
    ):
        eventually("the rows are there", lambda: len(cluster.rows(table_name)) == len(events))
        eventually("the files are closed", lambda: finished_files() >= 4)

    assert cluster.rows(table_name) == {key: {"f:text": text} for key, text in events.items()}
    assert cluster.lines(f"{home}/FlumeData*") == lines[:-1]
    assert finished_files() == 4
