import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

PAGES = 7


@pytest.fixture
def site(tmp_path):
    """A binary tree of pages."""
    (tmp_path / "site").mkdir()
    for n in range(1, PAGES + 1):
        links = "".join(f'<a href="{to}.html">on</a>' for to in (2 * n, 2 * n + 1) if to <= PAGES)
        (tmp_path / f"site/{n}.html").write_text(f"<html><body>page-{n} {links}</body></html>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.skipif(
    "NUTCH_HOME" not in os.environ,
    reason="Maven has no plugins for Nutch: set NUTCH_HOME to a release of 1.22",
)
@pytest.mark.jars("nutch", "clients")
def test_a_crawl(engine, cluster, site, home, tmp_path):
    settings = {
        "fetcher.server.delay": 0,
        "http.agent.name": "test",
        "plugin.folders": f"{os.environ['NUTCH_HOME']}/plugins",
        "plugin.includes": "protocol-http|parse-html|scoring-opic",
    }
    engine.configure("nutch", settings)
    engine.class_path += f"{os.pathsep}{os.environ['NUTCH_HOME']}/conf"
    (tmp_path / "seeds").write_text(f"{site}/1.html\n")
    cluster.cli("fs", "put", tmp_path / "seeds", f"{home}/seeds/list")
    database, segments = f"{home}/crawldb", f"{home}/segments"

    def nutch(tool, *args):
        engine.run(f"org.apache.nutch.{tool}", *args)

    nutch("crawl.Injector", database, f"{home}/seeds")
    for _ in range(PAGES.bit_length()):
        nutch("crawl.Generator", database, segments)
        segment = cluster.cli("fs", "ls", segments).decode().split()[-1]
        nutch("fetcher.Fetcher", segment)
        nutch("parse.ParseSegment", segment)
        nutch("crawl.CrawlDb", database, segment)
    nutch("crawl.CrawlDbReader", database, "-dump", f"{home}/dump", "-format", "csv")

    dump = "\n".join(cluster.lines(f"{home}/dump/part-*"))
    states = dict(re.findall(r'^"(http\S+?)",\d+,"(\w+)"', dump, re.MULTILINE))
    assert states == {f"{site}/{n}.html": "db_fetched" for n in range(1, PAGES + 1)}
