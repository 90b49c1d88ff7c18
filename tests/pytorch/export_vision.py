"""Exports models of `vision_models`, in PyTorch's environment. It reads a JSON list of `[label, weights, folder]`."""

import json
import sys
import tempfile
import traceback
from pathlib import Path

from torch_case import Case, floats, save_case
from vision_models import MODELS
from vision_modules import build


def export(label: str, trained_weights: str | None, folder: Path) -> None:
    """A model that fails leaves its error beside the folder, so that the others are still tested."""
    model = MODELS[label]
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        try:
            case = Case(build(model, trained_weights), [floats("batch", 3, model.side, model.side)])
            save_case(case, Path(scratch, "case"))
            Path(scratch, "case").rename(folder)
        except Exception:
            Path(f"{folder}.error").write_text(traceback.format_exc())


if __name__ == "__main__":
    for label, trained_weights, folder in json.load(sys.stdin):
        export(label, trained_weights, Path(folder))
