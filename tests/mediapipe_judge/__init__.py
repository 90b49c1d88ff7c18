"""MediaPipe Tasks as a judge. It runs in an environment of its own, which set-up installs."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from harness import CACHE

PYTHON = CACHE / "mediapipe-venv" / "bin" / "python"


def call(jobs, pictures):
    """Carries out jobs, each a word of `tasks.JOBS` and a model's path, and gives the results of each."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "pictures.npy"), pictures)
        words = [PYTHON, Path(__file__).with_name("tasks.py"), Path(folder, "pictures.npy")]
        listed = json.dumps([[job, str(path)] for job, path in jobs])
        done = subprocess.run(words, input=listed, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
