import pytest

COUNT = 3000


@pytest.mark.jars("flink", "clients")
def test_a_job_that_fails_resumes_from_its_checkpoint(engine, cluster, home):
    """The file sink takes back its open file's lease, and cuts it to the checkpoint's length."""
    printed = engine.run("Numbers", f"hdfs://basalt{home}", COUNT)
    assert "restored from a checkpoint" in printed
    assert cluster.lines(f"{home}/out/*/part-*") == sorted(map(str, range(COUNT)))
