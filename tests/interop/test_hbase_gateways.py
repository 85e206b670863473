"""Seeded requests to Basalt's REST and Thrift gateways, and to HBase's own."""

import pytest
from gateways import real
from gateways.rest import Rest
from gateways.thrift import Thrift
from gateways.thrift2 import Thrift2

ROUNDS = 4
BASALT_PORTS = {Rest: 8080, Thrift: 9090, Thrift2: 9090}


@pytest.fixture(scope="module")
def real_ports(real_hbase, tmp_path_factory):
    with real.gateways(real_hbase, tmp_path_factory.mktemp("gateways")) as ports:
        yield dict(zip(BASALT_PORTS, ports, strict=True))


@pytest.fixture(scope="module")
def host(start_cluster):
    with start_cluster(1) as cluster:
        yield cluster.host


@pytest.mark.parametrize("gateway", BASALT_PORTS)
def test_gateway_differential(gateway, real_ports, host, pytestconfig, figures):
    seed, count, differences = pytestconfig.option.seed, 0, []
    for number in range(ROUNDS):
        theirs = gateway(("127.0.0.1", real_ports[gateway]), seed, number, False).play()
        ours = gateway((host, BASALT_PORTS[gateway]), seed, number, True).play()
        count += len(ours)
        differences += [
            f"Round {number}: {request}\n  HBase:  {expected}\n  Basalt: {got}"
            for (request, expected), (_, got) in zip(theirs, ours, strict=True)
            if not gateway.agree(expected, got)
        ]
    if differences:
        first = "\n".join(differences[:10])
        pytest.fail(f"{len(differences)} of {count} differ, from:\n{first}", pytrace=False)
    figures.append(f"{gateway.__name__} differential, seed {seed}: {count} requests agree")
