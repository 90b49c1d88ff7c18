"""Core ML in and out, on many models: PyTorch's families, the corpus, and ONNX's operator tests."""

import re

import numpy as np
import pytest

from coreml_forms import computing_ops
from coreml_packages import converted, in_order, judge_operator_tests, like_source
from harness import command, corpus, onnx_operators
from harness.checks import assert_close, random_inputs, true_outputs
from harness.judges import judge_of
from pytorch import families
from pytorch.exported import FOLDER
from pytorch.test_coreml_reading import assert_outputs

SCRIPT = FOLDER / "family_coreml.py"
#: Our `float16` results may be this far from the source's, as a share of an output's largest value.
HALF_TOLERANCE = 3e-2
#: coremltools itself fails on the others.
NAMES = [name for name in families.NAMES if name not in ("ghostnet", "swin", "unet")]


@pytest.mark.parametrize("name", NAMES)
def test_a_family_from_coremltools_runs_and_converts_onward(name, tmp_path):
    folder = families.converted(SCRIPT, name, NAMES)
    for precision, tolerance in {"float32": 1e-4, "float16": HALF_TOLERANCE}.items():
        package = folder / f"{precision}.mlpackage"
        report = command.inspect(package)
        runtimes = []
        for target in ("onnx", "tflite"):
            command.succeed("convert", package, "-o", tmp_path / f"{precision}.{target}")
            runtimes.append(judge_of(tmp_path / f"{precision}.{target}"))
        for inputs, expected in families.runs(folder):
            assert_outputs(in_order(package, inputs), expected, tolerance=tolerance)
            for runtime in runtimes:
                outputs = runtime.run({port["name"]: x for port, x in zip(report["inputs"], inputs, strict=True)})
                assert_outputs([outputs[port["name"]] for port in report["outputs"]], expected, tolerance=tolerance)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", NAMES)
def test_our_package_of_a_family_is_right_and_has_no_more_ops(name, precision, tmp_path):
    folder = families.converted(SCRIPT, name, NAMES)
    package, _ = converted(folder / "model.pt2", tmp_path, "--precision", precision)
    for inputs, expected in families.runs(folder):
        assert_outputs(in_order(package, inputs), expected, tolerance=HALF_TOLERANCE if "16" in precision else 1e-4)
    ours, theirs = computing_ops(package), computing_ops(folder / f"{precision}.mlpackage")
    assert len(ours) <= len(theirs)


#: The models of the corpus that are refused, and an op that the refusal names. No other target takes them either.
REFUSED = {"guesslang": "StringNGrams", "face_attention": "TransformLandmarks", "keyword_lstm": "Mfcc"}
#: Those that amplify the rounding errors of `float16`, with the share by which they may differ.
ROUGH = {"ppocr_det": 0.1, "selfie_segmentation": 0.1}


@pytest.mark.parametrize("make", corpus.ALL, ids=lambda make: make.__name__)
def test_a_model_of_the_corpus(make, tmp_path):
    case = make()
    if make.__name__ in REFUSED:
        with pytest.raises(command.Refused, match=REFUSED[make.__name__]):
            converted(case.model, tmp_path, *case.options)
        return
    report = command.inspect(case.model, *case.options)
    if case.input_sets:
        inputs = case.input_sets[0]
        expected = true_outputs(case, judge_of(case.model))[0]
    else:
        # Its own runtime lacks one of its ops.
        inputs = random_inputs({port["name"]: port["shape"] for port in report["inputs"]})
        expected = command.run(case.model, inputs, "cpu")[0]
    inputs = {port["name"]: inputs[port["name"]] for port in report["inputs"]}
    expected = {port["name"]: np.asarray(expected[port["name"]]) for port in report["outputs"]}
    tolerances = {(): ROUGH.get(make.__name__, HALF_TOLERANCE), ("--precision", "float32"): 1e-4}
    # In `float32`, a state would be a further input.
    for options in [()] if report.get("state") else tolerances:
        package, _ = converted(case.model, tmp_path, *case.options, *options)
        assert_close(like_source(package, inputs, expected), expected, tolerances[options])


def test_three_quarters_of_the_operator_tests_convert_and_none_is_wrong(tmp_path):
    cases = [case for cases in onnx_operators.by_op().values() for case in cases]
    # Its input differs from -1 only in `float64`, and the conversion warns that Core ML has none.
    judged = [case for case in cases if case.model.stem != "test_log1p_near_negative_one_float64"]
    right, refusals = judge_operator_tests(judged, tmp_path)
    print(f"{right} of {len(cases)} are right, and {len(refusals)} are refused")
    assert not [case for case, refusal in refusals.items() if not re.search(r'"[^"]+"', refusal)], "these name nothing"
    assert right >= 0.75 * len(cases)
