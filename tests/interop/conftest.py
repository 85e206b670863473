import logging
import re
import shutil
from contextlib import contextmanager

import pytest
from harness import clusters, hbase, kerberos

FIGURES = pytest.StashKey[list[str]]()


def pytest_addoption(parser):
    add = parser.getgroup("interop").addoption
    add("--hdfs", action="store_true", help="check real HDFS in place of Basalt")
    add("--hbase", action="store_true", help="check real HBase in place of Basalt")
    add("--seed", type=int, default=1, help="differential: the seed")
    add("--rounds", type=int, default=20, help="differential: how many rounds")
    add("--first-round", type=int, default=0, help="differential: the round to start at")
    add("--keep-going", action="store_true", help="differential: gather every sort of difference")


def pytest_configure(config):
    config.stash[FIGURES] = []
    # hbase-driver leaves its ZooKeeper clients open, and they complain once the cluster has gone.
    logging.getLogger("kazoo").setLevel(logging.ERROR)


def pytest_runtest_setup(item):
    option = item.config.option
    if (option.hdfs or option.hbase) and item.get_closest_marker("basalt_only"):
        pytest.skip("not true of the original, or needs Basalt's commands")


def pytest_terminal_summary(terminalreporter, config):
    if config.stash[FIGURES]:
        terminalreporter.section("figures")
        terminalreporter.line("\n".join(config.stash[FIGURES]))


@pytest.fixture(scope="session")
def figures(pytestconfig):
    """Lines to print at the end of the run."""
    return pytestconfig.stash[FIGURES]


@pytest.fixture(scope="session")
def start_cluster(pytestconfig, tmp_path_factory):
    @contextmanager
    def start(size, *settings, roles=None, secure=False, kdc=None, hdfs=pytestconfig.option.hdfs):
        directory = tmp_path_factory.mktemp("hdfs" if hdfs else "basalt")
        starting = (
            clusters.hdfs(directory, size)
            if hdfs
            else clusters.basalt(
                directory, size, settings, roles or {}, secure or kdc, kdc and kdc.enrol
            )
        )
        with starting as cluster:
            yield cluster
        shutil.rmtree(directory, ignore_errors=True)

    return start


@pytest.fixture(scope="session")
def cluster(start_cluster):
    """Three nodes with default settings, which tests share and do not harm."""
    with start_cluster(3) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def kdc(tmp_path_factory):
    with kerberos.kdc(tmp_path_factory.mktemp("kdc")) as kdc:
        yield kdc


@pytest.fixture(scope="session")
def real_hbase(tmp_path_factory):
    """The settings that lead a client to it."""
    directory = tmp_path_factory.mktemp("hbase")
    with hbase.real(directory) as settings:
        yield settings
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def table_name(request):
    """A name in the shared cluster that is this test's own."""
    return re.sub(r"\W", "_", f"{request.path.stem}-{request.node.name}")


@pytest.fixture
def home(table_name):
    """A path in the shared cluster that is this test's own."""
    return f"/{table_name}"
