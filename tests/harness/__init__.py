"""Checks Tensorlathe against the reference runtimes."""

import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow enables oneDNN on some kinds of CPU. It is turned off, since its kernels give other shapes, and crash in
# the gradients of convolutions.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["JAX_PLATFORMS"] = "cpu"

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("TENSORLATHE_CACHE", Path.home() / ".cache" / "tensorlathe"))
#: Files that are not part of the repository, where they lie beside the checkout.
SHARED = ROOT.parent / "shared"
