"""Seeded requests to Basalt's WebHDFS and to HDFS's own."""

from collections import Counter

import pytest
from webhdfs.answers import essence, send
from webhdfs.differences import have_diverged, listed, shared
from webhdfs.rounds import Round

ROUNDS = 60
# The defaults of an HDFS with one data node.
SETTINGS = ["namenode.replication=1", "namenode.block_size=128MiB"]


def play(requests, hdfs, basalt):
    """Yields how each request went, with an account of it."""
    for request in requests:
        answers = [send(side, request) for side in (hdfs, basalt)]
        expected, got = (shared(request, essence(answer)) for answer in answers)
        account = f"{request.method} {request.target}\n"
        account += f"  HDFS:   {answers[0].statuses} {answers[0].body[:400]}\n"
        account += f"  Basalt: {answers[1].statuses} {answers[1].body[:400]}"
        if expected == got:
            yield "agree", account
            continue
        yield "listed" if listed(request, expected, got, answers[0].body) else "differ", account
        if have_diverged(request, expected, got):
            return


def test_webhdfs_differential(start_cluster, pytestconfig, figures):
    seed = pytestconfig.option.seed
    with start_cluster(1, hdfs=True) as hdfs, start_cluster(1, *SETTINGS) as basalt:
        rounds = (Round(seed, number).requests() for number in range(ROUNDS))
        results = [result for requests in rounds for result in play(requests, hdfs, basalt)]
    if differences := [account for verdict, account in results if verdict == "differ"]:
        first = "\n".join(differences[:10])
        pytest.fail(f"{len(differences)} of {len(results)} differ, from:\n{first}", pytrace=False)
    counts = Counter(verdict for verdict, _ in results)
    figures.append(
        f"WebHDFS differential, seed {seed}: {counts['agree']} requests agree, "
        f"and {counts['listed']} differ as the docs say"
    )
