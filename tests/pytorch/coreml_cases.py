"""The packages that coremltools makes of the PyTorch programs in `coreml_export.py`."""

import ast
import functools
import json
from pathlib import Path

from filelock import FileLock

from harness.cache import digest
from pytorch.exported import EXPORTS, FOLDER, run_in_torch

GROUPS = ["elementwise", "tensors", "layers", "recurrent", "free", "later"]
CASES = [*GROUPS, "weights", "classifier", "state", "functions"]
SCRIPT = FOLDER / "coreml_export.py"


@functools.cache
def folder_of(case: str) -> Path:
    """Its name is a hash of what makes that one case, so that a change to a group keeps the others."""
    statements = ast.parse((FOLDER / "coreml_expressions.py").read_text()).body
    others = {group.upper() for group in GROUPS if group != case}
    used = [node for node in statements if not (isinstance(node, ast.Assign) and node.targets[0].id in others)]
    sources = [SCRIPT, FOLDER / "coreml_convert.py", FOLDER / "requirements.txt"]
    return EXPORTS / f"coreml-{case}-{digest(*sources, *map(ast.dump, used if case in GROUPS else []))}"


@functools.cache
def convert_missing() -> None:
    EXPORTS.mkdir(parents=True, exist_ok=True)
    with FileLock(EXPORTS / "coreml.lock"):
        if missing := [(case, str(folder_of(case))) for case in CASES if not folder_of(case).exists()]:
            run_in_torch(SCRIPT, stdin=json.dumps(missing))


def converted(case: str) -> Path:
    folder = folder_of(case)
    if not folder.exists():
        convert_missing()
    assert folder.exists(), Path(f"{folder}.error").read_text()
    return folder


def all_packages() -> list[Path]:
    return [package for case in CASES for package in sorted(converted(case).rglob("*.mlpackage"))]
