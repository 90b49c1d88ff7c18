"""Exports models of `vision_models`, in PyTorch's environment: `export_vision.py FOLDER LABEL...`."""

import sys
import traceback
from pathlib import Path

from torch_case import Case, floats, save_case
from vision_models import MODELS
from vision_modules import build


def main() -> None:
    folder, *labels = sys.argv[1:]
    for label in labels:
        model = MODELS[label]
        try:
            case = Case(build(model), [floats("batch", 3, model.side, model.side)], tolerance=1e-3)
            save_case(case, Path(folder, label))
        except Exception:
            # The test of this model fails for want of its files, and the others are still tried.
            print(f"{label} was not exported", file=sys.stderr)
            traceback.print_exc(limit=-2)


if __name__ == "__main__":
    main()
