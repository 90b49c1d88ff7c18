"""Carries out `tensorlathe` command lines: within this process, or by the command itself."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from . import ROOT

BINARY = Path(os.environ.get("TENSORLATHE_BINARY", ROOT / "target" / "debug" / "tensorlathe"))
#: Whether every call starts the command, as a benchmark or a test of another build of it needs.
SPAWNS = "TENSORLATHE_BINARY" in os.environ
#: Prints a command's status, seconds and peak megabytes. A child's peak starts at its parent's, so this stands between.
MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)"""


class Refused(Exception):
    """The command exited with status 1 and a message."""


#: Each hears the arguments and the result of every call.
listeners = []


def spawn(*args, timeout=300):
    """Runs the command as a process, to test what only a process has, or input that might hang or abort it."""
    return subprocess.run([BINARY, *map(str, args)], capture_output=True, text=True, errors="replace", timeout=timeout)


def call(*args):
    args = list(map(str, args))
    # `bench` gets a process to itself, since it sets the number of threads for the whole process.
    if SPAWNS or args[:1] == ["bench"]:
        result = spawn(*args)
    else:
        # This import is late, since set-up uses the harness while the engine is still being built.
        from tensorlathe import _engine

        result = subprocess.CompletedProcess(args, *_engine.command(["tensorlathe", *args]))
    for listener in listeners:
        listener(args, result)
    return result


def succeed(*args):
    result = call(*args)
    if result.returncode == 1:
        raise Refused(result.stderr + result.stdout)
    assert result.returncode == 0, result.stderr
    return result


@contextlib.contextmanager
def served(*arguments):
    with subprocess.Popen([BINARY, "serve", *arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def inspect(model, *options):
    return json.loads(succeed("inspect", model, "--json", *options).stdout)


def run(model, inputs, backend, *options):
    """Returns the outputs, and the line that says where they were computed."""
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "in.npz")
        taken = Path(folder, "out.npz")
        np.savez(given, **inputs)
        result = succeed("run", model, "--input", given, "-o", taken, "--backend", backend, *options)
        with np.load(taken) as outputs:
            return dict(outputs), result.stderr
