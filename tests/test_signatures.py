"""Several signatures in one TFLite file, judged by LiteRT and TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tensorlathe
from cases.tflite_cases import save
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


def rows(count, seed=1):
    return np.random.default_rng(seed).normal(size=(count, 1, WIDTH)).astype(np.float32)


def assert_shares_state(path, resolver=OpResolverType.AUTO, share=1e-5):
    """Each output may be off by this `share` of its largest value."""
    module = Accumulator()
    interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
    # The first `read` comes after an `add`, so that an initializer of its own would undo that.
    for key, row in zip(["add", "read", "add", "add", "read"], rows(5), strict=True):
        actual = interpreter.get_signature_runner(key)(**{"x" if key == "add" else "y": row})
        for name, wanted in getattr(module, key)(row).items():
            np.testing.assert_allclose(actual[name], wanted, atol=share * np.abs(wanted).max())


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


@pytest.mark.parametrize(
    ("mode", "bits", "share"),
    [("float16", 16, 1e-3), ("dynamic", 8, 0.03), ("int8", 8, 0.06), ("int8-weights", 8, 0.03), ("int4", 4, 0.3)],
)
def test_quantized_signatures_share_weights_and_state(mode, bits, share, saved, tmp_path):
    """In int8, `read` needs ranges for totals that only `add` gives."""
    model = tensorlathe.open(saved, signature=["read", "add"])
    samples = [(key, row) for row in rows(6, seed=2) for key in ("add", "read")]
    result = model.convert(tmp_path / "both.tflite", quantize=mode, calibration=samples, backend="cpu")
    assert_shares_state(result.path, share=share)
    buffers = schema.ModelT.InitFromPackedBuf(result.path.read_bytes()).buffers
    sizes = [len(buffer.data) for buffer in buffers if buffer.data is not None]
    assert [size for size in sizes if size > 8 * WIDTH] == [WIDTH * WIDTH * bits // 8]
    assert result.quantization["outputs"].keys() == {"add: total", "read: scores"}
    assert not any("stored again" in warning for warning in result.warnings)
    again = model.convert(tmp_path / "again.tflite", recipe=result.recipe)
    assert again.path.read_bytes() == result.path.read_bytes()


def test_a_file_of_samples_is_for_the_signature_of_its_name(saved, tmp_path):
    np.savez(tmp_path / "add.npz", x=rows(6, seed=2))
    np.savez(tmp_path / "read.npz", y=rows(6, seed=3))
    data = ["--calibration", tmp_path / "add.npz", "--calibration", tmp_path / "read.npz", "--backend", "cpu"]
    path = tmp_path / "both.tflite"
    command.succeed("convert", saved, "-o", path, "--signature=add", "--signature=read", "--quantize=int8", *data)
    assert_shares_state(path, share=0.06)


def test_the_check_takes_each_signature(saved, tmp_path):
    path = tmp_path / "all.tflite"
    command.succeed("convert", saved, "-o", path, "--all-signatures")
    verify = ["verify", saved, path, "--signature=add", "--signature=halve", "--backend=cpu"]
    assert "Each of the signatures [add, halve]" in command.succeed(*verify).stdout
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    (two,) = [buffer for buffer in model.buffers if np.array_equal(buffer.data, np.float32([2]).view(np.uint8))]
    two.data = np.float32([3]).view(np.uint8)
    save(model, path)
    failed = command.call(*verify)
    assert failed.returncode == 1
    assert 'the signature "halve"' in failed.stdout


def test_the_default_is_one_signature(saved, tmp_path):
    tensorlathe.open(saved).convert(tmp_path / "one.tflite")
    assert len(Interpreter(str(tmp_path / "one.tflite")).get_signature_list()) == 1


def test_what_takes_only_one_signature(saved, tmp_path):
    model = tensorlathe.open(saved, all_signatures=True)
    with pytest.raises(tensorlathe.Error, match="only one signature"):
        model.convert(tmp_path / "all.onnx")
    with pytest.raises(tensorlathe.Error, match="one signature at a time"):
        model.convert(tmp_path / "all.tflite", max_size="30kB")
    with pytest.raises(tensorlathe.Error, match='the signature "read": this needs calibration data'):
        two = tensorlathe.open(saved, signature=["add", "read"])
        two.convert(tmp_path / "all.tflite", quantize="int8", calibration=[("add", rows(1)[0])], backend="cpu")
    with pytest.raises(tensorlathe.Error, match='no input "z"'):
        tensorlathe.open(saved, all_signatures=True, shapes={"z": [1]})
    assert not list(tmp_path.iterdir())
