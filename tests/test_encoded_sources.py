"""Narrow weights from StableHLO, Keras and TF.js stay narrow. NumPy gives the product that each result must compute."""

import json

import jax
import keras
import ml_dtypes
import numpy as np
import pytest

from encoded_models import INPUTS, OUTPUTS, floats
from harness import command
from harness.checks import assert_close
from harness.judges import judge_of

WEIGHTS = np.random.default_rng(0).normal(size=(INPUTS, OUTPUTS)).astype(np.float32)
#: The bytes of a few ops, of a scale for each column, and of a table that decodes bytes.
OVERHEAD = 8000


def check(model, weights, bits, folder):
    x = floats(3, INPUTS)
    for target in ("onnx", "tflite", "pb", "mlir"):
        result = folder / f"result.{target}"
        command.succeed("convert", model, "-o", result)
        assert result.stat().st_size <= (2 if target == "mlir" else 1) * (weights.size * bits / 8 + OVERHEAD), target
        judge = judge_of(result)
        assert_close(judge.run({judge.inputs[0]: x}), {judge.outputs[0]: x @ weights})


@pytest.mark.parametrize(
    ("kind", "bits", "suffix"),
    [
        ("float8_e4m3fn", 8, "mlir"),
        ("float8_e5m2fnuz", 8, "bin"),
        ("bfloat16", 16, "mlir"),
        ("int4", 4, "mlir"),
        ("uint4", 4, "bin"),
    ],
)
def test_stablehlo(kind, bits, suffix, tmp_path):
    stored = np.clip(3 * WEIGHTS, 0 if kind == "uint4" else -7, 7).astype(getattr(ml_dtypes, kind))
    scales = np.linspace(0.5, 1, OUTPUTS, dtype=np.float32)
    function = jax.jit(lambda x: x @ (jax.numpy.asarray(stored).astype(np.float32) * scales))
    exported = jax.export.export(function)(jax.ShapeDtypeStruct((3, INPUTS), np.float32))
    model = tmp_path / f"model.{suffix}"
    model.write_bytes(exported.mlir_module().encode() if suffix == "mlir" else exported.mlir_module_serialized)
    check(model, stored.astype(np.float32) * scales, bits, tmp_path)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_keras(dtype, tmp_path):
    layers = [keras.layers.Dense(OUTPUTS, use_bias=False, dtype=dtype), keras.layers.Rescaling(0.3)]
    model = keras.Sequential([keras.Input([INPUTS], name="x"), *layers])
    model.save(tmp_path / "model.keras")
    check(tmp_path / "model.keras", 0.3 * np.asarray(model.weights[0].numpy()).astype(np.float32), 16, tmp_path)


@pytest.mark.parametrize(
    ("dtype", "scaling"),
    [
        ("float16", {}),
        ("uint8", {"scale": 0.04, "min": -4.4}),
        ("uint8", {"scale": 0.04, "min": -4.41}),
        ("uint16", {"scale": 2e-4, "min": -5}),
    ],
)
def test_tfjs(dtype, scaling, tmp_path):
    scale = scaling.get("scale", 1)
    least = scaling.get("min", 0)
    stored = np.clip((WEIGHTS - least) / scale, 0 if scaling else None, 255 if dtype == "uint8" else None).astype(dtype)
    (tmp_path / "weights.bin").write_bytes(stored.tobytes())
    is_float = {"dtype": {"type": "DT_FLOAT"}}
    shape = {"shape": {"shape": {"dim": [{"size": "3"}, {"size": str(INPUTS)}]}}}
    nodes = [
        {"name": "x", "op": "Placeholder", "attr": is_float | shape},
        {"name": "w", "op": "Const", "attr": is_float | {"value": {"tensor": {"dtype": "DT_FLOAT"}}}},
        {"name": "y", "op": "MatMul", "input": ["x", "w"]},
    ]
    entry = {"name": "w", "shape": stored.shape, "dtype": "float32", "quantization": {"dtype": dtype, **scaling}}
    manifest = [{"paths": ["weights.bin"], "weights": [entry]}]
    (tmp_path / "model.json").write_text(json.dumps({"modelTopology": {"node": nodes}, "weightsManifest": manifest}))
    check(
        tmp_path / "model.json",
        (stored.astype(np.float64) * scale + least).astype(np.float32),
        8 * stored.itemsize,
        tmp_path,
    )
    [totals] = command.inspect(tmp_path / "model.json")["encodings"]
    assert totals["encoding"].startswith(dtype) and totals["bytes"] == pytest.approx(stored.nbytes, abs=16)
