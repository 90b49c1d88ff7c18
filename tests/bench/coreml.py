"""Conversions of PyTorch's models to Core ML beside coremltools: CPU time, ops, and rightness.

With a folder as its argument, it keeps the models and the peer's results there, and uses them again."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from coreml_forms import computing_ops
from harness import command
from pytorch.exported import TORCH_PYTHON

from .pytorch import MODELS, peer_step, timed

TURNS = 3


def described(package: Path, folder: Path) -> str:
    """Its count of ops, and how far our run of it is from PyTorch's answer, as a share of the largest value."""
    sample = np.load(folder / "batch1.npz")
    (answer,) = command.run(package, {"x": sample["pictures"]}, "cpu")[0].values()
    error = np.abs(answer - sample["answer"]).max() / np.abs(sample["answer"]).max()
    return f"{len(computing_ops(package)):4} ops, off by {error:.1e}"


def compare(folder: Path, model: tuple[str, str]) -> float:
    """Prints one comparison. Gives the time of the peer's call over that of our whole command."""
    ours = folder / "ours.mlpackage"
    theirs = folder / "theirs.mlpackage"
    for step, result in {"export": folder, "coreml": theirs}.items():
        peer = peer_step(TORCH_PYTHON, step, folder, model, result)
        assert "error" not in peer, peer["error"]
    conversion = [os.environ["TENSORLATHE_BINARY"], "convert", folder / "fixed.pt2", "-o", ours]
    seconds = min(timed(conversion)[0] for _ in range(TURNS))
    print(model[1])
    print(f"  Tensorlathe {seconds:6.2f} s for the command  {described(ours, folder)}")
    print(f"  coremltools {peer['call']:6.2f} s in the call      {described(theirs, folder)}")
    print(f"              {peer['process']:6.2f} s with its imports and PyTorch's export", flush=True)
    return peer["call"] / seconds


def main() -> None:
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        for model in MODELS:
            folder = Path(sys.argv[1] if sys.argv[1:] else scratch, model[1])
            folder.mkdir(parents=True, exist_ok=True)
            ratios.append(compare(folder, model))
    print(f"coremltools takes {statistics.geometric_mean(ratios):.0f} times as long, and at least {min(ratios):.0f}")


if __name__ == "__main__":
    main()
