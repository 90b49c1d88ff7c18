"""Keras 2 models that were pruned, clustered or quantized with tensorflow-model-optimization, judged by Keras."""

import os
from unittest import mock

import numpy as np
import pytest
import tf_keras
from tf_keras import layers

from cases.keras_cases import with_random_weights
from harness import command
from harness.checks import assert_close, random_inputs
from harness.quantizing import float_ops, quantize, runtimes

# The environment is restored, since this import sets a variable that would give other tests' processes Keras 2.
with mock.patch.dict(os.environ):
    import tensorflow_model_optimization as tfmot

suffixes = pytest.mark.parametrize("suffix", ["keras", "h5"])
INPUTS = random_inputs({"x": [16, 7, 7, 3]})


def model_of(*body):
    x = y = tf_keras.Input([7, 7, 3], name="x")
    for layer in body:
        y = layer(y)
    return with_random_weights(tf_keras.Model(x, y))


def mixed():
    pictures = layers.Conv2D(4, 3), layers.BatchNormalization(), layers.SeparableConv2D(5, 2, activation="relu")
    return model_of(*pictures, layers.Reshape([16, 5]), layers.GRU(4), layers.Dense(3))


def check_run(model, path, tolerance=1e-4):
    expected = model(INPUTS["x"], training=False).numpy()
    model.save(path)
    (actual,) = command.run(path, INPUTS, "cpu")[0].values()
    assert_close({"y": actual}, {"y": expected}, tolerance)


@suffixes
def test_pruning(suffix, tmp_path):
    pictures = layers.Conv2D(4, 3), layers.BatchNormalization(), layers.DepthwiseConv2D(2), layers.Flatten()
    model = tfmot.sparsity.keras.prune_low_magnitude(model_of(*pictures, layers.Dense(3)))
    rng = np.random.default_rng(0)
    for mask in (weight for weight in model.weights if "/mask" in weight.name):
        mask.assign(rng.integers(0, 2, mask.shape))
    # Each call applies the masks, so the file is saved before the first.
    model.save(path := tmp_path / f"model.{suffix}")
    (actual,) = command.run(path, INPUTS, "cpu")[0].values()
    assert_close({"y": actual}, {"y": model(INPUTS["x"], training=False).numpy()})


@suffixes
@pytest.mark.parametrize("options", [{}, {"cluster_per_channel": True}, {"preserve_sparsity": True}])
def test_clustering(suffix, options, tmp_path):
    from tensorflow_model_optimization.python.core.clustering.keras.experimental.cluster import cluster_weights

    model = model_of(layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(3)) if options else mixed()
    first_centroids = tfmot.clustering.keras.CentroidInitialization.LINEAR
    check_run(cluster_weights(model, 4, first_centroids, **options), tmp_path / f"model.{suffix}")


def trained(model):
    """Sets the quantization ranges as training would have left them."""
    model = tfmot.quantization.keras.quantize_model(model)
    for weight in model.weights:
        if "kernel" not in weight.name and weight.name.endswith(("_min:0", "_max:0")):
            weight.assign(-3.0 if weight.name.endswith("_min:0") else 4.0)
    model(INPUTS["x"], training=True)
    return model


@suffixes
def test_quantization(suffix, tmp_path):
    pictures = layers.Conv2D(4, 3, activation="relu"), layers.DepthwiseConv2D(2), layers.Activation("relu")
    head = layers.GlobalAveragePooling2D(), layers.Dense(8, "tanh"), layers.Dense(3, "softmax")
    check_run(trained(model_of(*pictures, layers.Conv2DTranspose(3, 2, 2), *head)), tmp_path / f"model.{suffix}")


@pytest.fixture(scope="module")
def normalized(tmp_path_factory):
    """A model whose batch normalisation has some negative factors, one that is zero and one that is nearly zero."""
    first = layers.Conv2D(6, 3), layers.BatchNormalization(), layers.ReLU()
    second = layers.DepthwiseConv2D(2, use_bias=False), layers.BatchNormalization(), layers.ReLU(6.0)
    model = trained(model_of(*first, *second, layers.Flatten(), layers.Dense(5)))
    gamma = next(weight for weight in model.weights if "gamma" in weight.name)
    gamma.assign([0.5, -0.7, 0, 1e-9, 1.2, -0.1])
    next(weight for weight in model.weights if "beta" in weight.name).assign(np.full(6, 0.8))
    folder = tmp_path_factory.mktemp("normalized")
    model.save(folder / "model.h5")
    model.export(str(folder / "saved"))
    return folder, model(INPUTS["x"], training=False).numpy()


@pytest.mark.parametrize("target", ["tflite", "onnx"])
@pytest.mark.parametrize("source", ["model.h5", "saved"])
def test_a_convolution_with_batch_norm_and_relu_computes_in_integers(normalized, source, target, tmp_path):
    folder, expected = normalized
    report = quantize(folder / source, result := tmp_path / f"result.{target}", "int8")
    assert float_ops(result) == [] and report["causes"] == []
    step = 7 / 255
    for judge in runtimes(result):
        (actual,) = judge.run({judge.inputs[0]: INPUTS["x"]}).values()
        assert np.abs(actual - expected).max() < 3.1 * step and np.abs(actual - expected).mean() < 0.5 * step


@suffixes
def test_annotated_layers_and_fewer_bits(suffix, tmp_path):
    quantization = tfmot.quantization.keras
    model = quantization.quantize_annotate_model(model_of(layers.Conv2D(4, 3, activation="relu"), layers.Dense(3)))
    check_run(model, tmp_path / f"annotated.{suffix}")
    model = quantization.quantize_apply(
        model, quantization.experimental.default_n_bit.DefaultNBitQuantizeScheme(False, 4, 6)
    )
    model(INPUTS["x"], training=True)
    check_run(model, tmp_path / f"model.{suffix}")
