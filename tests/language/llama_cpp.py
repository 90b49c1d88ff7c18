"""llama.cpp as a judge: conda-forge's build, which is installed into the cache."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock

from harness import CACHE

VERSION = "9222"
PREFIX = CACHE / "llama.cpp"
#: Its libraries would each start a thread for every core.
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
ENVIRONMENT |= {"GGML_NO_BACKTRACE": "1"}


@functools.cache
def installed():
    with FileLock(CACHE / "llama.cpp.lock"):
        if not any(PREFIX.glob(f"conda-meta/llama.cpp-{VERSION}-*")):
            words = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix", PREFIX]
            subprocess.run([*words, f"llama.cpp={VERSION}=cpu_*"], check=True)
    return PREFIX


def succeed(*words):
    words = list(map(str, words))
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, env=ENVIRONMENT, timeout=1800)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode(errors="replace")


def tool(name, *arguments):
    """Runs a tool such as `llama-quantize`, and gives what it printed."""
    return succeed(installed() / "bin" / name, *arguments)


def computed(model, **job):
    """What `llama_library.py` gives. That has a process to itself, since llama.cpp aborts on some files."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.npy")
        succeed(
            sys.executable, Path(__file__).with_name("llama_library.py"), installed(), model, json.dumps(job), result
        )
        return np.load(result)


def logits(model, tokens, prompt_length):
    """The logits of a prompt, and then of each further token through the cache."""
    return computed(model, tokens=np.ravel(tokens).tolist(), prompt_length=prompt_length)[None]


def embedding(model, tokens):
    """What an encoder gives: its pooled vector or its classes' scores, or else each token's features."""
    return computed(model, tokens=np.ravel(tokens).tolist())


def completion(model, prompt, tokens):
    """The greedy text that follows a prompt, with no chat template."""
    options = ["-n", tokens, "-c", 512, "-t", 1, "--temp", 0, "-no-cnv", "--no-display-prompt", "--no-warmup"]
    return tool("llama-completion", "-m", model, "-p", prompt, *options)
