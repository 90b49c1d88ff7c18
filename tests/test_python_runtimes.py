"""The check with each model in its format's own runtime."""

import shutil
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

import tensorlathe
from cases.onnx_cases import Graph
from harness import ROOT

SAMPLES = ROOT / "static" / "samples"
TARGETS = {"onnx": "ONNX Runtime", "tflite": "LiteRT", "pb": "TensorFlow", "mlir": "JAX"}
#: Both sides take this for doubling, which it is not in TensorFlow: a misreading that our kernels alone cannot show.
MISREADING = """func.func @Zeta(%x: tensor<2x4xf32>, %q: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %y = "prim.binary"(%x, %q) {kind = "add"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}"""


def layers(activation):
    body = f"first = MatMul(x, u) second = Tanh(first) third = MatMul(second, v) bent = {activation}(third) "
    return Graph("float[n,4] x", body + "y = MatMul(bent, w)", {"u": [4, 8], "v": [8, 6], "w": [6, 3]}).model()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sample", ["attention.onnx", "denoiser.tflite", "edges.pb", "shapes.zip"])
def test_right_conversions_pass(sample, target, tmp_path):
    path = SAMPLES / sample
    model = tensorlathe.open(path)
    check = model.verify(model.convert(tmp_path / f"result.{target}"), runtimes=True)
    assert check.passed, check
    assert check.details["runtimes"][1].startswith(TARGETS[target]) and len(check.details["runs"]) > 1


def test_renames_layouts_and_integer_ports(tmp_path):
    model = tensorlathe.open(SAMPLES / "edges.pb", renames={"image": "picture"})
    assert model.verify(model.convert(tmp_path / "result.onnx", layout="nchw"), runtimes=True)
    model = tensorlathe.open(layers("Relu"), renames={"y": "scores"})
    samples = np.random.default_rng(0).uniform(-1, 1, (64, 4))
    result = model.convert(tmp_path / "q.tflite", quantize="int8", io="int8", calibration=samples)
    assert "and q.tflite in LiteRT" in str(check := model.verify(result, inputs=samples, runtimes=True)) and check


@pytest.mark.parametrize("target", TARGETS)
def test_the_first_node_that_differs_is_named(target, tmp_path):
    wrong = tensorlathe.open(layers("Sin")).convert(tmp_path / f"wrong.{target}")
    check = tensorlathe.open(layers("Erf")).verify(wrong, runtimes=True)
    assert (check.verdict, check.first_nodes[0]) == ("differ", "bent") and check.first_nodes[1], check
    assert any("shows no tensors" in note for note in check.notes) == (target == "mlir")


def test_a_layer_of_keras_is_named(tmp_path):
    def network(activation):
        keras.utils.set_random_seed(0)
        steps = [keras.layers.Dense(8, "tanh"), keras.layers.Activation(activation, name="bent")]
        return tensorlathe.open(keras.Sequential([keras.Input([4], name="x"), *steps, keras.layers.Dense(2, name="y")]))

    check = network("softsign").verify(network("sigmoid").convert(tmp_path / "wrong.onnx"), runtimes=True)
    assert check.first_nodes[0] == "bent" and not any("shows no tensors" in note for note in check.notes), check


@pytest.mark.parametrize("form", ["frozen", "saved"])
def test_a_misread_op_shows_only_in_the_runtime(form, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([2, 4], name="x")])
    def function(x):
        above_one = tf.sigmoid(x) + 1.5
        return tf.sin(tf.math.zeta(above_one, above_one, name="misread"))

    (tmp_path / "model.pb").write_bytes(function.get_concrete_function().graph.as_graph_def().SerializeToString())
    model = tensorlathe.open(tmp_path / "model.pb" if form == "frozen" else function, decompositions=MISREADING)
    result = model.convert(tmp_path / "result.onnx")
    assert model.verify(result).passed
    for check in (model.verify(result, runtimes=True), model.verify(runtimes=True)):
        assert check.verdict == "differ" and check.first_nodes[0].endswith("misread"), check


def test_a_result_that_its_runtime_refuses_fails(tmp_path):
    newer = layers("Relu")
    newer.opset_import[0].version = 99
    model = tensorlathe.open(layers("Relu"))
    assert model.verify(newer).passed
    check = model.verify(newer, runtimes=True)
    assert check.verdict == "differ" and "could not run" in check.notes[0]
    assert tensorlathe.open(newer).verify(model, runtimes=True).verdict == "inconclusive"


def test_what_cannot_be_run_outside_is_refused(tmp_path, monkeypatch):
    onnx.save(layers("Relu"), tmp_path / "model.onnx")
    model = tensorlathe.open(tmp_path / "model.onnx")
    with pytest.raises(tensorlathe.UnsupportedError, match="no runtime in Python runs mlir"):
        model.verify(model.convert(tmp_path / "result.mlir", dialect="prim"), runtimes=True)
    with pytest.raises(tensorlathe.BadOptionError, match="not a part"):
        tensorlathe.open(tmp_path / "model.onnx", outputs="bent").verify(runtimes=True)
    replaced = model.convert(tmp_path / "result.onnx")
    shutil.copy(SAMPLES / "attention.onnx", replaced.path)
    with pytest.raises(tensorlathe.BadFileError, match="has changed"):
        model.verify(replaced, runtimes=True)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "tensorlathe._runtimes.onnx_runtime", raising=False)
    with pytest.raises(tensorlathe.UnsupportedError, match="pip install onnxruntime"):
        model.verify(runtimes=True)
