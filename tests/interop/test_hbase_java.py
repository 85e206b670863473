"""The suites in `hbase/client/suites`, through each way of finding the cluster."""

import re

import pytest
from harness import hbase
from harness.tools import HERE, dialogue


def cases():
    for source in sorted(HERE.glob("hbase/client/suites/*.java")):
        marks = [pytest.mark.basalt_only] if source.stem == "Differences" else []
        for test in re.findall(r"@Test\b.*?void (\w+)", source.read_text(), re.DOTALL):
            yield pytest.param(source.stem, test, marks=marks)


@pytest.fixture(scope="module", params=["registry", "zookeeper"])
def suites(request, start_cluster):
    if request.config.option.hbase:
        if request.param == "registry":
            pytest.skip("real HBase is checked once")
        with dialogue(hbase.java("suites.Suite", request.getfixturevalue("real_hbase"))) as java:
            yield java
        return
    with start_cluster(3, "hbase.scanner_lease=2s") as cluster:
        settings = getattr(hbase, f"by_{request.param}")(cluster)
        with dialogue(hbase.java("suites.Suite", settings)) as java:
            yield java


@pytest.mark.parametrize(("suite", "test"), list(cases()))
def test_suite(suites, suite, test):
    if failures := suites.ask([suite, test]):
        pytest.fail("\n".join(failures), pytrace=False)
