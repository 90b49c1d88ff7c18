"""Programs and stored files that were written against an earlier release, where a folder of them is at hand."""

import subprocess

import pytest

from harness import SHARED, browser, command

if (SHARED / "released").is_dir():

    @pytest.mark.usefixtures("built")
    def test_they_still_work():
        script = ["bash", SHARED / "released" / "check", command.BINARY, browser.SITE]
        done = subprocess.run(script, capture_output=True, text=True, timeout=600)
        assert (done.returncode, done.stdout) == (0, "all that was released still works\n"), done.stderr
