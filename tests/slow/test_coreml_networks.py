"""Each layer of Core ML's neural networks in each target, and the PyTorch families as such networks."""

import numpy as np
import pytest

from harness import command
from harness.checks import assert_close
from harness.judges import judge_of
from pytorch import families
from pytorch.networks import check_all, written
from pytorch.test_networks import check_mutations

SCRIPT = families.FOLDER / "family_network.py"
#: coremltools has no rule for an op of each of these.
UNCONVERTED = {"ghostnet", "swin", "unet"}
NAMES = [name for name in families.NAMES if name not in UNCONVERTED]


@pytest.mark.parametrize("name", NAMES)
def test_family(name, tmp_path):
    folder = families.converted(SCRIPT, name, NAMES)
    path = folder / "model.mlmodel"
    report = command.inspect(path)
    results = [tmp_path / "result.onnx", tmp_path / "result.tflite"]
    for result in results:
        command.succeed("convert", path, "-o", result)
    for arrays, outputs in families.runs(folder):
        inputs = {
            port["name"]: x.astype(np.dtype(port["dtype"])) for port, x in zip(report["inputs"], arrays, strict=True)
        }
        expected = dict(zip([port["name"] for port in report["outputs"]], outputs, strict=True))
        assert_close(command.run(path, inputs, "cpu")[0], expected)
        for result in results:
            assert_close(judge_of(result).run(inputs), expected)


def test_each_layer_converts(tmp_path):
    check_all(tmp_path, ("onnx", "tflite"))


def test_mutations(tmp_path):
    for path in written().glob("*_1.mlmodel"):
        check_mutations(path, tmp_path, 40)
