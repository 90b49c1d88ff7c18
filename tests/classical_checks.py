"""Runs a model with strings in each of several ways, and compares what they give."""

import numpy as np
import onnx

from harness import command
from harness.judges import judge_of


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def as_text(array):
    """Strings as `str`, whichever way a runtime gives them. Other arrays stay as they are."""
    array = np.asarray(array)
    if array.dtype.kind not in "OSU":
        return array
    texts = [text.decode() if isinstance(text, bytes) else text for text in array.ravel().tolist()]
    return np.array(texts, str).reshape(array.shape)


def outputs_by(way, model, inputs, folder):
    """`way` is a backend of ours, or the extension of a target, whose runtime then runs the conversion."""
    if way in ("cpu", "gpu"):
        outputs, _ = command.run(model, {name: as_text(array) for name, array in inputs.items()}, way)
    else:
        command.succeed("convert", model, "-o", folder / f"result.{way}")
        outputs = judge_of(folder / f"result.{way}").run(inputs)
    return [as_text(array) for array in outputs.values()]


def assert_same(actual, expected, atol=2e-6):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, map(as_text, expected), strict=True):
        assert ours.shape == theirs.shape
        assert ours.dtype == theirs.dtype or ours.dtype.kind == theirs.dtype.kind == "U"
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=atol)
        else:
            np.testing.assert_array_equal(ours, theirs)
