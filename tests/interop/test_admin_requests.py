"""`/fsck`, as proxies and scripts ask for it."""

import getpass

import pytest
from harness.admin import get

pytestmark = pytest.mark.basalt_only


def test_fsck_shows_a_proxy_only_what_its_user_may_see(cluster, home):
    cluster.cli("fs", "mkdir", "-m", "700", home)
    cluster.cli("fs", "touch", f"{home}/secret")
    query = {"path": home, "files": "1", "user.name": getpass.getuser()}
    assert "secret" in get(cluster.host, "fsck", **query).text
    refusal = get(cluster.host, "fsck", **query, doas="bob")
    assert refusal.text.endswith("FAILED") and "secret" not in refusal.text


def test_an_option_of_fsck_needs_no_value(cluster, home):
    cluster.cli("fs", "mkdir", home)
    assert f"{home} <dir>" in get(cluster.host, "fsck", path=home, files="").text
    assert get(cluster.host, "fsck", path=home, delete="").text.endswith("FAILED")
