"""What else a Keras file may hold: odd names, types and numbers, vocabularies, and code."""

import keras
import numpy as np
import pytest
import tf_keras

from cases.keras_cases import VERSIONS, with_random_weights
from harness import command
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

versions = pytest.mark.parametrize("k", VERSIONS.values(), ids=map(str, VERSIONS))
suffixes = pytest.mark.parametrize("suffix", ["keras", "h5"])


def converted(model, path, inputs, *options):
    """The outputs in ONNX Runtime of a model that is saved to `path`, in order."""
    model.save(path)
    command.succeed("convert", path, "-o", path.with_suffix(".onnx"), *options)
    return dict(enumerate(judge_of(path.with_suffix(".onnx")).run(inputs).values()))


def test_mobilenet_v3_as_hdf5(tmp_path):
    """Its layer `Conv` is followed by `Conv/BatchNorm`."""
    whole = tf_keras.applications.MobileNetV3Small((32, 32, 3), weights=None)
    inner = tf_keras.Model(whole.input, whole.get_layer("expanded_conv_1/project/BatchNorm").output)
    inputs = random_inputs({"x": ([1, 32, 32, 3], np.float32, 0, 255)})
    expected = {0: with_random_weights(inner)(inputs["x"]).numpy()}
    assert_close(converted(inner, tmp_path / "plain.h5", {inner.input_names[0]: inputs["x"]}), expected)
    nested = tf_keras.Sequential([tf_keras.Input([32, 32, 3], name="x"), inner])
    assert_close(converted(nested, tmp_path / "nested.h5", inputs), expected)


@versions
@suffixes
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_of_16_bits(k, suffix, dtype, tmp_path):
    model = k.Sequential([k.Input([4], name="x"), k.layers.Dense(3, dtype=dtype, bias_initializer="normal")])
    inputs = random_inputs({"x": [2, 4]})
    kernel, bias = (np.asarray(weight.numpy()).astype(np.float32) for weight in model.weights)
    actual = converted(model, path := tmp_path / f"model.{suffix}", inputs)
    assert_close(actual, {0: inputs["x"] @ kernel + bias})
    assert_close(actual, {0: model(inputs["x"]).numpy().astype(np.float32)}, tolerance=0.03)
    assert f"computes in {dtype}" in command.succeed("convert", path, "-o", tmp_path / "result.tflite").stderr


@versions
@suffixes
def test_nan_and_infinity_in_a_configuration(k, suffix, tmp_path):
    x = k.Input([3], name="x")
    masked = k.layers.Masking(np.nan, name="NaN")(x)
    model = k.Model(x, k.layers.Rescaling([1, np.inf, -np.inf], [0, 0, np.nan])(masked))
    inputs = random_inputs({"x": [2, 3]})
    assert_close(converted(model, path := tmp_path / f"model.{suffix}", inputs), {0: model(inputs["x"]).numpy()})
    assert "NaN" in [value["name"] for value in command.inspect(path)["values"]]


@versions
def test_vocabularies_that_were_learnt(k, tmp_path):
    x = k.Input([3], dtype="int64", name="x")
    first = k.layers.IntegerLookup(mask_token=0)
    second = k.layers.IntegerLookup(output_mode="tf_idf")
    first.adapt(np.array([5, 7, 7, 2**40, -3]))
    second.adapt(np.array([[5, 7], [7, 9]]))
    model = k.Model(x, [first(x), k.Sequential([k.Input([3], dtype="int64"), second])(x)])
    inputs = {"x": np.array([[5, 0, 2**40], [7, 7, 4], [9, -3, 2**40 + 1]])}
    expected = dict(enumerate(map(np.asarray, model(inputs["x"]))))
    assert_close(converted(model, tmp_path / "model.keras", inputs), expected)
    if k is keras:
        with pytest.raises(command.Refused, match="lacks its vocabulary"):
            converted(model, tmp_path / "model.h5", inputs)


def test_augmentations_that_only_an_archive_can_hold(tmp_path):
    layers = keras.layers.Solarization(), keras.layers.RandomColorDegeneration(0.5), keras.layers.RandomPosterization(4)
    model = keras.Sequential([keras.Input([4, 4, 3], name="x"), *layers, keras.layers.Dense(2)])
    inputs = random_inputs({"x": [2, 4, 4, 3]})
    assert_close(converted(model, tmp_path / "model.keras", inputs), {0: model(inputs["x"], training=False).numpy()})


FUNCTIONS = """
func.func @halves(%x: tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %0 = "tf.Square"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  %1 = "tf.Neg"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  func.return %0, %1 : tensor<*xf32>, tensor<*xf32>
}
func.func @product(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.Mul"(%x, %y) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  func.return %0 : tensor<*xf32>
}
func.func @Shift(%x: tensor<*xf32>, %by: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.Sub"(%x, %by) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  func.return %0 : tensor<*xf32>
}
"""


@versions
@suffixes
def test_functions_stand_in_for_code(k, suffix, tmp_path):
    class Shift(k.layers.Layer):
        def build(self, shape):
            self.by = self.add_weight(name="by", shape=[4])

        def call(self, x):
            return x - self.by

    x = k.Input([4], name="x")
    halves = k.layers.Lambda(lambda x: [x * x, -x], name="halves")(x)
    product = k.layers.Lambda(lambda pair: pair[0] * pair[1], name="product")
    model = k.Model(x, Shift()(product([product(halves), x])))
    (tmp_path / "functions.mlir").write_text(FUNCTIONS)
    inputs = random_inputs({"x": [2, 4]})
    actual = converted(model, tmp_path / f"model.{suffix}", inputs, "--decompose", tmp_path / "functions.mlir")
    assert_close(actual, {0: model(inputs["x"]).numpy()})
    with pytest.raises(command.Refused, match="@halves to --decompose"):
        converted(model, tmp_path / f"model.{suffix}", inputs)
