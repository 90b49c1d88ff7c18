"""Runs the `tensorlathe` command."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from . import ROOT

BINARY = Path(os.environ.get("TENSORLATHE_BINARY", ROOT / "target" / "checked" / "tensorlathe"))
#: Prints a command's status, seconds and peak megabytes. A child's peak starts at its parent's, so this stands between.
MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)"""


class Refused(Exception):
    """The command exited with status 1 and a message."""


#: Each hears the arguments and the result of every call.
listeners = []


def call(*args, timeout=300):
    args = list(map(str, args))
    result = subprocess.run([BINARY, *args], capture_output=True, text=True, errors="replace", timeout=timeout)
    for listener in listeners:
        listener(args, result)
    return result


def succeed(*args):
    result = call(*args)
    if result.returncode == 1:
        raise Refused(result.stderr + result.stdout)
    assert result.returncode == 0, result.stderr
    return result


def inspect(model, *options):
    return json.loads(succeed("inspect", model, "--json", *options).stdout)


def run(model, inputs, backend, *options):
    """Returns the outputs, and the line that says where they were computed."""
    with tempfile.TemporaryDirectory() as folder:
        given, taken = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(given, **inputs)
        result = succeed("run", model, "--input", given, "-o", taken, "--backend", backend, *options)
        with np.load(taken) as outputs:
            return dict(outputs), result.stderr
