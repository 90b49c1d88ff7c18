"""The sweeps of `gpu-shaders/tests` that compile too many shaders for every change."""

import re
import subprocess

from harness import ROOT


def test_the_wider_sweeps_of_the_gpu_kernels():
    words = ["cargo", "test", "--package=tensorlathe-gpu", "--test=kernels", "--", "--ignored"]
    result = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\b[1-9]\d* passed", result.stdout)
