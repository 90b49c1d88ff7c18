"""No quantized or 16-bit model grows in a conversion, and each result agrees with its source in their own runtimes."""

import numpy as np
import pytest

from encoded_corpus import MODELS, MOST_GROWTH
from harness import command, corpus
from harness.checks import renamed
from harness.judges import judge_of

#: The relative error of models that round what they compute to 8 bits, where a last bit decides a whole step.
ROUNDED = 0.1
#: That of the others. ONNX Runtime computes some ops of a `float16` model in 16 bits.
TOLERANCES = {"minilm_float16": 1e-2, "minilm_int4": 1e-4}
TOLERANCES |= dict.fromkeys(["face_detection", "sparse_face", "hand_landmarks", "palm_detection"], 1e-4)
#: A GraphDef spells each quantized op out in a dozen nodes, which count beside the 16 kB of this model's weights.
GROWING = {("micro_speech", "pb"): 1.1}


@pytest.mark.parametrize("target", ["onnx", "tflite", "pb"])
@pytest.mark.parametrize("make", MODELS)
def test_size_and_outputs(make, target, tmp_path):
    case = make()
    result = tmp_path / f"result.{target}"
    command.succeed("convert", case.model, "-o", result, *case.options)
    assert result.stat().st_size <= GROWING.get((make.__name__, target), MOST_GROWTH) * case.model.stat().st_size

    inputs = renamed(result, case.input_sets[0])
    judge = judge_of(result)
    # A state becomes further inputs, which tests/test_variables.py feeds.
    if judge.inputs == list(inputs):
        actual = judge.run(inputs)
        tolerance = TOLERANCES.get(make.__name__, ROUNDED)
        for name, expected in renamed(result, judge_of(case.model).run(case.input_sets[0])).items():
            exact = expected.astype(np.float64)
            assert np.linalg.norm(actual[name] - exact) <= tolerance * np.linalg.norm(exact)
    else:
        assert make.__name__ == "okay_nabu"


@pytest.mark.parametrize("target", ["onnx", "tflite", "pb"])
@pytest.mark.parametrize("name", ["meet", "movenet-lightning", "handtrack"])
def test_size_of_packed_tfjs_models(name, target, tmp_path):
    """tests/test_tfjs.py judges these results."""
    model = corpus.human(name)
    command.succeed("convert", model, "-o", result := tmp_path / f"result.{target}")
    growth = result.stat().st_size / (model.stat().st_size + model.with_suffix(".bin").stat().st_size)
    assert growth <= MOST_GROWTH
