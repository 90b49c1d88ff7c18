"""Explanations of quantized models, judged by `tf.GradientTape` on the float model that they were made from."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from onnxruntime import quantization

import tensorlathe
from harness import real_inputs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

#: These and the weights lie on the grids that they are quantized to, so the twin is the very source.
PICTURES = real_inputs.crops(32, 16, 16, 0) / np.float32(128) - 1
PICTURES[-1, 0, :2, 0] = [-1, 127 / 128]
X = PICTURES[:1]
ELEMENT = 2


@pytest.fixture(scope="module")
def source():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    x = keras.Input([16, 16, 3], batch_size=1, name="x")
    first = layers.Conv2D(8, 3, padding="same", activation="relu6")(x)
    second = layers.Conv2D(8, 3, padding="same")(first)
    pooled = layers.AveragePooling2D(2)(layers.ReLU()(first + second))
    maps = layers.Conv2D(5, 3, activation="relu", name="maps")(pooled)
    model = keras.Model(x, layers.Dense(4, name="scores")(layers.Flatten()(maps)))
    rng = np.random.default_rng(0)
    for kernel in model.weights[::2]:
        steps = rng.integers(-127, 128, kernel.shape)
        steps.reshape(-1, kernel.shape[-1])[0] = 127
        kernel.assign(steps * 0.003)
    return model


def by_tflite(source, folder, dtype):
    converter = tf.lite.TFLiteConverter.from_keras_model(source)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([picture[None]] for picture in PICTURES)
    converter.inference_input_type = converter.inference_output_type = dtype
    (path := folder / "model.tflite").write_bytes(converter.convert())
    return path


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.rest = iter(PICTURES)

    def get_next(self):
        return next(({"x": picture[None]} for picture in self.rest), None)


def by_onnx_runtime(source, folder, form):
    source.save(folder / "source.keras")
    tensorlathe.open(folder / "source.keras").convert(folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx", path := folder / "model.onnx", Samples(), form, per_channel=True
    )
    return path


QUANTIZERS = {
    "TFLite int8": (by_tflite, tf.int8),
    "TFLite uint8": (by_tflite, tf.uint8),
    "ONNX QDQ": (by_onnx_runtime, quantization.QuantFormat.QDQ),
    "ONNX QOperator": (by_onnx_runtime, quantization.QuantFormat.QOperator),
}


@pytest.fixture(scope="module", params=QUANTIZERS)
def quantized(request, source, tmp_path_factory):
    """The model, and a file with `X`, which is quantized where the input asks for that."""
    quantize, kind = QUANTIZERS[request.param]
    folder = tmp_path_factory.mktemp("quantized")
    np.save(folder / "x.npy", X)
    return tensorlathe.open(quantize(source, folder, kind)), folder / "x.npy"


def gradients(source, x):
    """The last maps, and the gradients of the element by those and by the input."""
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        maps, scores = keras.Model(source.input, [source.get_layer("maps").output, source.output])(x)
        score = scores[0, ELEMENT]
    return [tensor.numpy() for tensor in [maps, *tape.gradient(score, [maps, x])]]


def assert_near(found, wanted, share=1e-3):
    assert found.shape == wanted.shape and np.linalg.norm(found - wanted) < share * np.linalg.norm(wanted)


def explained(quantized, method):
    model, path = quantized
    with pytest.warns(UserWarning, match="float twin"):
        (found,) = model.explain(path, method=method, element=ELEMENT, backend="cpu").values()
    return found


def test_saliency(source, quantized):
    assert_near(explained(quantized, "saliency"), np.abs(gradients(source, X)[2]))


def test_grad_cam(source, quantized):
    maps, by_maps, _ = gradients(source, X)
    # The maps are those of the quantized model.
    assert_near(explained(quantized, "gradcam"), np.maximum(maps[0] @ by_maps.mean((0, 1, 2)), 0), 0.1)


def test_integrated_gradients(source, quantized):
    # With no biases the model is linear along the way from zeros, so the gradient is the same at each step,
    # but for the rounding of a quantized input.
    assert_near(explained(quantized, "integrated"), X * gradients(source, X)[2], 0.15)


def test_a_model_of_the_gradient_by_integers(source, tmp_path):
    model = tensorlathe.open(by_tflite(source, tmp_path, tf.int8))
    np.save(tmp_path / "x.npy", X)
    inputs = model.read_inputs(tmp_path / "x.npy")
    (output,) = model.run(inputs, backend="cpu")
    (found,) = model.gradient(output, list(inputs)).run(inputs, backend="cpu").values()
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(X))
        scores = source(x)
    assert_near(found, tape.gradient(scores, x).numpy())
