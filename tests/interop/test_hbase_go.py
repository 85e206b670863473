"""HBase RPC through gohbase."""

import json
import subprocess

import pytest
from harness.tools import go_client

pytestmark = pytest.mark.basalt_only


@pytest.mark.parametrize("codec", [[], ["snappy"]], ids=["plain", "snappy"])
def test_gohbase(cluster, table_name, codec):
    cluster.cli("table", "create", table_name, "f", "--split-at", "m")
    printed = subprocess.check_output([go_client("hbase/go"), cluster.host, table_name, *codec])
    assert json.loads(printed) == {
        "large": True,
        "alone": True,
        "sum": 7,
        "claims": [True, False],
        "rows": ["a", "n", "z"],
    }
    assert cluster.rows(table_name)["z"] == {"f:q": "mine"}
