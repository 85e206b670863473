"""Hadoop's FileSystem contract tests, with the options that HDFS declares for itself."""

from collections import Counter

import pytest
from harness.tools import dialogue, jars, java

# How many tests each suite has.
SUITES = {
    "Append": 8,
    "BulkDelete": 19,
    "Concat": 5,
    "ContentSummary": 2,
    "CopyFromLocal": 15,
    "Create": 16,
    "Delete": 8,
    "GetFileStatus": 20,
    "LeaseRecovery": 3,
    "Mkdir": 8,
    "MultipartUploader": 17,
    "Open": 27,
    "PathHandle": 56,
    "Rename": 10,
    "RootDirectory": 9,
    "Seek": 18,
    "SetTimes": 1,
    "Unbuffer": 6,
    "VectoredRead": 46,
}

# These skip themselves on real HDFS too. Any other skip is a failure.
SKIPS = {
    "BulkDelete": {"testChildPaths", "testDeletePathsDirectory", "testDeleteSamePathsMoreThanOnce"}
}


def runner(uri, conf=None):
    [sources] = jars("test").glob("hadoop-hdfs-*-test-sources.jar")
    options = f"jar:{sources.as_uri()}!/contract/hdfs.xml"
    return java("contract.Runner", uri, options, scope="test", conf=conf)


@pytest.fixture(scope="module")
def run_suite(start_cluster, tmp_path_factory, figures):
    totals = Counter()

    def run(suite):
        cases = program.ask(suite)
        totals.update(case["outcome"] for case in cases)
        for case in cases:
            if case["outcome"] == "skipped":
                figures.append(f"contract: {suite}.{case['name']} skipped: {case['detail']}")
        return cases

    # A cluster of their own, since some of the tests empty the root directory.
    directory = tmp_path_factory.mktemp("contract")
    with start_cluster(1) as cluster, dialogue(runner(cluster.uri), cwd=directory) as program:
        yield run
    figures.append("contract: " + ", ".join(f"{n} {outcome}" for outcome, n in totals.items()))


@pytest.mark.parametrize("suite", SUITES)
def test_contract(run_suite, suite):
    judge(suite, run_suite(suite))


def judge(suite, cases):
    failures = [f"{c['name']}: {c['detail']}" for c in cases if c["outcome"] == "failed"]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert {c["name"] for c in cases if c["outcome"] == "skipped"} == SKIPS.get(suite, set())
    assert len(cases) == SUITES[suite]
