"""The file system test programs fsx and pjdfstest, on the mount."""

import os
import re
import subprocess
from collections import Counter

import pytest
from harness.tools import crate_program

pytestmark = pytest.mark.basalt_only

FSX_SETTINGS = {
    "default": "",
    "reopening": "flen = 3000000\n[opsize]\nmax = 300000\n[weights]\nclose_open = 3\nfsync = 1\n"
    "invalidate = 1\nsendfile = 1\nposix_fadvise = 2\ncopy_file_range = 2\n",
}
PJDFSTEST_SETTINGS = """
[features]
utimensat = {}
utime_now = {}
rename_ctime = {}
[settings]
naptime = 0.01
[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"""
# Why a test may fail, by its name. The first that matches counts.
KNOWN_FAILURES = {
    "no devices, FIFOs or sockets": "::(fifo|block|char|socket)$|^mk(fifo|nod)::|^open::(fifo|socket)_",
    "no hard links": "^link::(changed_ctime_success|remove_link|share_metadata)::"
    "|^rename::(preserve_metadata|to_multiply_linked)::"
    "|^unlink::(unchanged_ctime_failed|update_ctime_success)::",
    "no set-id bits": "clear_isgid_bit|uid_gid_eq_euid_egid",
    "the right to write is the right to set times": "^utimensat::(nobody|write_perm)$",
    "a directory has one link": "^rename::updates_link_parent$",
}


@pytest.mark.parametrize("kind", FSX_SETTINGS)
def test_fsx(cluster, home, tmp_path, kind):
    (tmp_path / "fsx.toml").write_text(FSX_SETTINGS[kind])
    options = ["-N", "5000", "-S", "1", "-f", tmp_path / "fsx.toml", "-P", tmp_path]
    with cluster.mounted(home) as mount:
        subprocess.run([crate_program("fsx", "0.3.2"), *options, mount / "file"], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="it switches between users")
def test_pjdfstest(cluster, home, tmp_path, figures):
    (tmp_path / "settings.toml").write_text(PJDFSTEST_SETTINGS)
    with cluster.mounted(home, "--allow-other") as mount:
        command = [
            crate_program("pjdfstest", "0.2.2"),
            "-c",
            tmp_path / "settings.toml",
            "-p",
            mount,
        ]
        report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    outcomes = dict(re.findall(r"^(\S+::\S+)\s+(ok|FAILED|skipped)$", report, re.MULTILINE))
    reasons = {
        name: next((why for why, names in KNOWN_FAILURES.items() if re.search(names, name)), None)
        for name, outcome in outcomes.items()
        if outcome == "FAILED"
    }
    figures.append(
        f"pjdfstest: {Counter(outcomes.values())}; failures: {Counter(reasons.values())}"
    )
    assert "ok" in outcomes.values(), report
    assert [name for name, why in reasons.items() if why is None] == []
