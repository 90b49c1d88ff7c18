"""Checks Tensorlathe against the reference runtimes."""

import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("TENSORLATHE_CACHE", Path.home() / ".cache" / "tensorlathe"))
