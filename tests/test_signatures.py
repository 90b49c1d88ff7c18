"""Several signatures in one TFLite file, judged by LiteRT and TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tensorlathe
from harness import command

WIDTH = 128
ROW = tf.TensorSpec([1, WIDTH], tf.float32)


class Accumulator(tf.Module):
    """`add` writes the total, and `read` only reads it. Both use the one matrix, and `halve` has a loop."""

    def __init__(self):
        self.matrix = tf.Variable(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)).astype(np.float32))
        self.total = tf.Variable(tf.ones([1, WIDTH]), name="total")

    @tf.function(input_signature=[ROW])
    def add(self, x):
        return {"total": self.total.assign_add(x @ self.matrix) + 0.0}

    @tf.function(input_signature=[tf.TensorSpec([None, WIDTH], tf.float32)])
    def read(self, y):
        return {"scores": (y + self.total) @ self.matrix}

    @tf.function(input_signature=[ROW, tf.TensorSpec([], tf.int32)])
    def halve(self, x, times):
        for _ in tf.range(times):
            x = x / 2
        return {"halved": x}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signatures") / "accumulator"
    module = Accumulator()
    tf.saved_model.save(module, folder, signatures={key: getattr(module, key) for key in ["add", "read", "halve"]})
    return folder


def assert_shares_state(path, resolver=OpResolverType.AUTO):
    module = Accumulator()
    interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
    rows = np.random.default_rng(1).normal(size=(5, 1, WIDTH)).astype(np.float32)
    # The first `read` comes after an `add`, so that an initializer of its own would undo that.
    for key, row in zip(["add", "read", "add", "add", "read"], rows, strict=True):
        actual = interpreter.get_signature_runner(key)(**{"x" if key == "add" else "y": row})
        for name, wanted in getattr(module, key)(row).items():
            np.testing.assert_allclose(actual[name], wanted, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("resolver", [OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES])
def test_all_signatures_share_weights_and_state(saved, tmp_path, resolver):
    path = tmp_path / "all.tflite"
    command.succeed("convert", saved, "-o", path, "--all-signatures")
    assert_shares_state(path, resolver)
    assert path.stat().st_size < 1.2 * 4 * WIDTH * WIDTH
    halve = Interpreter(str(path), experimental_op_resolver_type=resolver).get_signature_runner("halve")
    assert (halve(x=np.ones((1, WIDTH), np.float32), times=np.array(3, np.int32))["halved"] == 1 / 8).all()


def test_chosen_signatures_convert_again(saved, tmp_path):
    model = tensorlathe.open(saved, signature=["read", "add"], shapes={"y": [1, WIDTH]})
    first = model.convert(tmp_path / "first.tflite")
    assert first.warnings == ["only the signatures [read, add] are converted, and not [halve]"]
    command.succeed(
        "convert",
        tmp_path / "first.tflite",
        "-o",
        tmp_path / "second.tflite",
        *["--signature", "add", "--signature", "read"],
    )
    assert Interpreter(str(tmp_path / "second.tflite")).get_signature_list().keys() == {"add", "read"}
    assert_shares_state(tmp_path / "second.tflite")


def test_the_default_is_one_signature(saved, tmp_path):
    tensorlathe.open(saved).convert(tmp_path / "one.tflite")
    assert len(Interpreter(str(tmp_path / "one.tflite")).get_signature_list()) == 1


def test_what_takes_only_one_signature(saved, tmp_path):
    model = tensorlathe.open(saved, all_signatures=True)
    with pytest.raises(tensorlathe.Error, match="only one signature"):
        model.convert(tmp_path / "all.onnx")
    with pytest.raises(tensorlathe.Error, match="only one signature can be quantized"):
        model.convert(tmp_path / "all.tflite", quantize="float16")
    with pytest.raises(tensorlathe.Error, match='no input "z"'):
        tensorlathe.open(saved, all_signatures=True, shapes={"z": [1]})
    assert not list(tmp_path.iterdir())
