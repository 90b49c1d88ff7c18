"""The PyTorch families as OpenVINO and NNCF have written them, and the checks that usual and slow tests share."""

import shutil
from pathlib import Path

from harness import command
from pytorch import families

from .judge import check_conversion, check_run, infer, request_for

SCRIPT = families.FOLDER / "family_openvino.py"
#: Those that the usual tests take.
FEW = ("resnet", "vit", "lstm_tagger")


def copied(name: str, form: str, folder: Path, together=FEW):
    """One form of a family's model, in `folder`, and the inputs and PyTorch's outputs of each run, by name."""
    source = families.converted(SCRIPT, name, together)
    for file in source.glob(f"{form}.*"):
        shutil.copy(file, folder)
    path = folder / f"{form}.xml"
    report = command.inspect(path)
    assert report["diagnostics"] == []

    def named(kind, arrays):
        return dict(zip([port["name"] for port in report[kind]], arrays, strict=True))

    return path, [(named("inputs", inputs), named("outputs", outputs)) for inputs, outputs in families.runs(source)]


def check_against_pytorch(path: Path, runs, targets=("onnx", "tflite"), tolerance=1e-4):
    for inputs, expected in runs:
        check_run(path, inputs, expected, tolerance)
    return [check_conversion(path, target, *runs[0], tolerance) for target in targets]


def check_against_openvino(path: Path, runs, tolerance):
    """For a model whose weights are no longer PyTorch's."""
    inputs, outputs = runs[0]
    expected = dict(zip(outputs, infer(request_for(path), inputs).values(), strict=True))
    return check_against_pytorch(path, [(inputs, expected)], tolerance=tolerance)
