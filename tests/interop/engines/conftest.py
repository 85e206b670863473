import pytest
from harness import engines


def pytest_collection_finish(session):
    """Fetches the jars early, since the tests themselves have no network."""
    for item in session.items:
        for mark in item.iter_markers("jars"):
            engines.class_path(*mark.args)
        for mark in item.iter_markers("fetches"):
            mark.kwargs["by"]()


@pytest.fixture
def engine(request, cluster, tmp_path):
    """The one that the test's `jars` names, with the site files that Basalt prints."""
    for client in ("hadoop", "hbase"):
        cluster.cli("config", client, "--out", tmp_path)
    return engines.Engine(tmp_path, *request.node.get_closest_marker("jars").args)
