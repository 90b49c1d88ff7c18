"""Installs transformers.js into the cache, and has it run converted folders in Node."""

import json
import subprocess
from pathlib import Path

from filelock import FileLock

from harness import CACHE

VERSION = "4.3.2"


def in_transformers_js(jobs):
    """The result of each job of `transformers_js.mjs`."""
    folder = CACHE / f"transformers-js-{VERSION}"
    with FileLock(CACHE / "transformers-js.lock"):
        if not (folder / "node_modules" / ".package-lock.json").exists():
            folder.mkdir(exist_ok=True)
            (folder / "package.json").write_text("{}")
            # Its install script would only fetch the kernels for CUDA.
            install = ["npm", "install", "--silent", "--ignore-scripts", f"@huggingface/transformers@{VERSION}"]
            subprocess.run(install, cwd=folder, check=True)
    script = Path(__file__).with_suffix(".mjs")
    text = json.dumps(jobs, default=lambda value: str(value) if isinstance(value, Path) else value.tolist())
    done = subprocess.run(["node", script], input=text, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])
