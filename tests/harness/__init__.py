"""Checks Tensorlathe against the reference runtimes."""

import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow turns oneDNN on by the kind of CPU. Those kernels give other shapes, and crash in convolutions' gradients.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["JAX_PLATFORMS"] = "cpu"

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("TENSORLATHE_CACHE", Path.home() / ".cache" / "tensorlathe"))
#: Files that are not part of the repository, where they lie beside the checkout.
SHARED = ROOT.parent / "shared"
