"""A model of each of timm's and torchvision's families, with a free batch, judged by eager PyTorch."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from harness import command, corpus
from harness.cache import digest
from pytorch.exported import EXPORTS, FOLDER, Exported, check_exported, run_in_torch
from pytorch.vision_models import MODELS, TRAINED

GENERATORS = ["requirements.txt", "torch_case.py", "vision_modules.py", "export_vision.py"]
#: The outputs for two pictures must lie this many tolerances apart. Otherwise a constant could pass.
LEAST_VARIATION = 50


def trained_weights() -> Path:
    sha256 = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    return corpus.from_hub("resnet18.safetensors", "timm/resnet18.a1_in1k", "model.safetensors", sha256)


def folder_of(label: str) -> Path:
    return EXPORTS / f"{label}-{digest(*[FOLDER / name for name in GENERATORS], repr(MODELS[label]))}"


@functools.cache
def export_missing() -> None:
    EXPORTS.mkdir(parents=True, exist_ok=True)
    with FileLock(EXPORTS / "vision.lock"):
        missing = [
            (label, str(trained_weights()) if model is TRAINED else None, str(folder_of(label)))
            for label, model in MODELS.items()
            if not folder_of(label).exists()
        ]
        run_in_torch(FOLDER / "export_vision.py", stdin=json.dumps(missing))


@pytest.mark.parametrize("label", MODELS)
def test_vision_model(label: str, tmp_path: Path) -> None:
    folder = folder_of(label)
    if not folder.exists():
        export_missing()
    assert folder.exists(), Path(f"{folder}.error").read_text()
    case = Exported.load(folder)
    for _, outputs in case.runs:
        for output in outputs:
            assert np.abs(output[0] - output[1]).max() > LEAST_VARIATION * case.tolerance * np.abs(output).max()

    check_exported(case, tmp_path, backends=())
    for result in list(tmp_path.iterdir()):
        if MODELS[label].is_plain:
            assert_no_inner_transposes(result, case)
        # Together the results would take gigabytes.
        result.unlink()


def assert_no_inner_transposes(result: Path, case: Exported) -> None:
    """TFLite has the channels last, so it transposes the input, and any output that is a picture."""
    _, outputs = case.runs[0]
    at_the_ends = 1 + sum(output.ndim == 4 for output in outputs) if result.suffix == ".tflite" else 0
    ops = {op.lower(): count for op, count in command.inspect(result)["ops"].items()}
    assert ops.get("transpose", 0) <= at_the_ends
