import pytest

COUNT = 2000


@pytest.mark.jars("storm", "clients")
def test_a_topology_fills_files_and_a_table(engine, cluster, home, table_name):
    """The bolt's last file is still open at the end: what it acknowledged must be there."""
    cluster.cli("table", "create", table_name, "f", "--split-at", "5")
    engine.run("Topology", home, table_name, COUNT)
    assert cluster.lines(f"{home}/*") == sorted(f"{n},event {n}" for n in range(COUNT))
    assert cluster.rows(table_name) == {str(n): {"f:text": f"event {n}"} for n in range(COUNT)}
