"""Our quantized models lose no more than the peers' do, or than a budget allows. It needs TENSORLATHE_MODELS."""

import numpy as np

from bench import accuracy
from harness import corpus
from harness.judges import judge_of
from harness.quantizing import pictures, quantize, runtimes, snr, worst_ratio
from small_transformer import saved


def test_errors_beside_the_peers(tmp_path):
    found = [accuracy.measure(make, *data, tmp_path) for _, make, data in accuracy.models()]
    theirs, ours, best = np.array([ratios for by_target in found for ratios in by_target.values()]).T
    assert np.all(ours >= theirs - 0.1) and np.mean(best - theirs) >= 2


def test_minilm(tmp_path):
    rows = list(accuracy.measure_minilm(tmp_path))
    sizes = {(maker, way): size for maker, way, size, _ in rows}
    errors = {(maker, way): 1 - cosine for maker, way, _, cosine in rows}
    for target in ("onnx", "tflite"):
        assert errors[target, "int8"] <= 0.01 and sizes[target, "int8"] < 24e6
        assert errors[target, "20 MB"] < errors[target, "int4, blocks of 32"] / 2 and sizes[target, "20 MB"] <= 20e6
    for way in (f"int4, blocks of {size}" for size in accuracy.BLOCK_SIZES):
        assert errors["onnx", way] <= errors["ONNX Runtime", way] / 2


def test_the_search_on_a_real_model(tmp_path):
    case = corpus.emotions()
    result = tmp_path / "result.tflite"
    report = quantize(case.model, result, "int8", pictures(case, 56, 0), "--min-snr=30")
    held_out = pictures(case, 56, 1)
    expected = judge_of(case.model).run(held_out)
    assert min(snr([expected], [judge.run(held_out)]) for judge in runtimes(result)) >= 30
    assert 0 < sum(layer["is_kept"] for layer in report["layers"]) < len(report["layers"])


def test_wide_layers_are_compensated_in_separate_passes(tmp_path):
    """The moments of either input take 75 MB, so the two do not fit one pass."""
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=[4096, 16]) for name in "vw"}
    body = "y = MatMul(a, v) z = MatMul(b, w)"
    model = saved(tmp_path / "model.onnx", "float[n,4096] a, float[n,4096] b", body, weights)
    inputs = {name: np.float32(rng.normal(size=[128, 8]) @ rng.normal(size=[8, 4096])) for name in "ab"}
    calibration, held_out = accuracy.halves(inputs)
    quantize(model, nearest := tmp_path / "nearest.onnx", "int4")
    quantize(model, fitted := tmp_path / "fitted.onnx", "int4", calibration)
    assert worst_ratio(model, fitted, held_out) > worst_ratio(model, nearest, held_out) + 10
