"""The console in Chromium. SCREENSHOTS names a directory for pictures of its pages."""

import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.basalt_only

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        options = [*QUIET, "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)


def shoot(page, name):
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name}.png", full_page=True)


def test_it_is_live_and_keeps_names_as_text(browser, start_cluster, tmp_path):
    with start_cluster(3) as cluster, browser.new_context() as context:
        (tmp_path / "file").write_text(MARKUP)
        cluster.cli("fs", "put", tmp_path / "file", f"/{MARKUP}/{MARKUP}")
        cluster.cli("table", "create", "people", "f", "--split-at", MARKUP, "m", "t")
        cluster.cli("put", "people", MARKUP, "f:q=" + MARKUP)
        page, hosts, alarms = context.new_page(), set(), []
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        page.on("dialog", lambda dialog: alarms.append(dialog.message) or dialog.dismiss())
        page.on("pageerror", alarms.append)

        page.goto(cluster.http)
        page.get_by_role("link", name="Files").click()
        page.get_by_role("link", name=MARKUP).click()
        shoot(page, "directory")
        page.locator("td").get_by_role("link", name=MARKUP).click()
        expect(page.locator("pre")).to_have_text(MARKUP)
        shoot(page, "file")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        assert download.value.path().read_text() == MARKUP

        page.get_by_role("link", name="Tables").click()
        shoot(page, "tables")
        page.get_by_role("link", name="people").click()
        expect(page.locator("svg.map rect")).to_have_count(4)
        expect(page.locator("td.cells")).to_contain_text(MARKUP)
        expect(page.locator("main img, main script")).to_have_count(0)
        shoot(page, "table")

        page.get_by_role("link", name="Overview").click()
        expect(page.locator("h1")).to_have_text("All is well.", timeout=60_000)
        expect(page.locator("main time")).to_contain_text("UTC")
        # Selected text must not hold the verdict still.
        page.locator("h1").select_text()
        cluster.kill(cluster.hosts[2])
        expect(page.locator(".health")).to_contain_text(
            f"{cluster.hosts[2]}:7420 does not answer", timeout=60_000
        )
        shoot(page, "trouble")
        cluster.kill(cluster.host)
        expect(page.get_by_role("alert")).to_be_visible(timeout=60_000)
        expect(page.locator("h1")).to_have_text("The cluster's health is unknown.")
        assert (hosts, alarms) == ({f"{cluster.host}:9870"}, [])


def test_a_secure_one_takes_a_token_as_the_password(browser, start_cluster):
    with start_cluster(1, secure=True) as cluster:
        credentials = {"username": "", "password": cluster.issue("--token", "alice")}
        with browser.new_context(ignore_https_errors=True, http_credentials=credentials) as context:
            page = context.new_page()
            page.goto(f"https://{cluster.host}:9870")
            expect(page.locator("header")).to_contain_text("alice")
            with page.expect_response(lambda it: it.request.resource_type == "fetch") as refresh:
                pass
            assert refresh.value.ok


class Blank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_another_sites_page_changes_nothing(browser, cluster, home, tmp_path):
    (tmp_path / "file").write_text("kept")
    cluster.cli("fs", "put", tmp_path / "file", home)
    owner = cluster.cli("fs", "ls", home).split()[2].decode()
    url = f"{cluster.http}/webhdfs/v1{home}?op=TRUNCATE&newlength=0&user.name={owner}"
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site, browser.new_context() as context:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        with page.expect_response(url) as answer:
            page.evaluate(
                """url => {
                    const form = Object.assign(document.createElement("form"), {method: "POST", action: url});
                    document.body.appendChild(form).submit();
                }""",
                url,
            )
        site.shutdown()
        assert answer.value.status == 403
    assert cluster.cli("fs", "cat", home) == b"kept"
