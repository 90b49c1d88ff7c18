"""The tiny models of `family_models`, as another framework's converter writes them, with PyTorch's own outputs."""

import ast
import functools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from harness.cache import digest
from pytorch.exported import EXPORTS, FOLDER, run_in_torch

DEFINITIONS = ast.parse((FOLDER / "family_models.py").read_text()).body
FAMILIES = {node.name: node for node in DEFINITIONS if isinstance(node, ast.FunctionDef) and node.name[0] != "_"}
NAMES = list(FAMILIES)


@functools.cache
def folder_of(script: Path, name: str) -> Path:
    """Its name is a hash of all that makes that one model, so that a change to another family keeps it."""
    shared = [ast.dump(node) for node in DEFINITIONS if node not in FAMILIES.values()]
    sources = [script, FOLDER / "requirements.txt", FOLDER / "family_export.py", FOLDER / "vision_modules.py"]
    return EXPORTS / f"{script.stem}-{name}-{digest(*sources, *shared, ast.dump(FAMILIES[name]))}"


@functools.cache
def convert_missing(script: Path, names: tuple[str, ...]) -> None:
    EXPORTS.mkdir(parents=True, exist_ok=True)
    with FileLock(EXPORTS / f"{script.stem}.lock"):
        missing = [(name, str(folder_of(script, name))) for name in names if not folder_of(script, name).exists()]
        if missing:
            run_in_torch(script, stdin=json.dumps(missing))


def converted(script: Path, name: str, together: Sequence[str] = NAMES) -> Path:
    """The folder that `script` has written for a family, by `family_export.convert_each`.

    Importing PyTorch takes seconds, so one process converts all of `together` that the cache lacks."""
    folder = folder_of(script, name)
    if not folder.exists():
        convert_missing(script, tuple(together))
    assert folder.exists(), Path(f"{folder}.error").read_text()
    return folder


def runs(folder: Path) -> list[tuple[list[np.ndarray], list[np.ndarray]]]:
    """The inputs and PyTorch's outputs of two runs, each in order."""

    def arrays(run: int, kind: str) -> list[np.ndarray]:
        with np.load(folder / f"run_{run}.npz") as saved:
            return [saved[name] for name in saved if name.startswith(kind)]

    return [(arrays(run, "input"), arrays(run, "output")) for run in (0, 1)]
