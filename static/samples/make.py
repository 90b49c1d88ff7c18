"""Makes the page's sample models. Run it with the tests' Python; the files beside it are its output."""

import shutil
import tempfile
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

HERE = Path(__file__).parent
RNG = np.random.default_rng(0)


def drawings(count: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Discs, squares and diamonds on 32 by 32 pixels, and which each is."""
    kinds = RNG.integers(0, 3, count)
    centres = RNG.uniform(11, 21, (2, count, 1, 1))
    radii = RNG.uniform(5, 10, (count, 1, 1))
    y, x = np.abs(np.mgrid[:32, :32][:, None] - centres)
    distances = np.stack([np.hypot(x, y), np.maximum(x, y), x + y])[kinds, np.arange(count)]
    return (distances < radii).astype(np.float32)[..., None], kinds


def shape_classifier() -> None:
    image = keras.Input([32, 32, 1], name="image")
    x = layers.Conv2D(8, 3, 2, "same", activation="relu")(image)
    y = layers.ReLU()(layers.BatchNormalization(momentum=0.8)(layers.SeparableConv2D(8, 3, padding="same")(x)))
    x = layers.Conv2D(16, 3, activation="relu")(layers.MaxPool2D()(x + y))
    model = keras.Model(image, {"kind": layers.Dense(3, "softmax")(layers.GlobalAveragePooling2D()(x))})
    model.compile(keras.optimizers.Adam(1e-2), {"kind": "sparse_categorical_crossentropy"})
    images, kinds = drawings(4000)
    model.fit(images, {"kind": kinds}, epochs=4, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        model.export(Path(folder, "shapes"), verbose=False)
        shutil.make_archive(str(HERE / "shapes"), "zip", folder)


def edge_detector() -> None:
    """Blurs, halves and applies Sobel's operator, at any image size."""
    smooth = np.array([1, 2, 1], np.float32)
    slope = np.array([-1, 0, 1], np.float32)
    blur = np.outer(smooth, smooth)[..., None, None] / 16
    sobel = np.stack([np.outer(smooth, slope), np.outer(slope, smooth)], -1)[:, :, None]
    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder(tf.float32, [None, None, None, 3], "image")
        blurred = tf.nn.conv2d(tf.reduce_mean(image, 3, keepdims=True), blur, 2, "SAME", name="blur")
        gradient = tf.nn.conv2d(blurred, sobel, 1, "VALID", name="sobel")
        tf.sqrt(tf.reduce_sum(tf.square(gradient), 3), name="edges")
    (HERE / "edges.pb").write_bytes(graph.as_graph_def().SerializeToString())


def denoiser() -> None:
    noisy = keras.Input([32, 32, 1], name="noisy")
    fine = layers.Conv2D(8, 3, padding="same", activation="relu")(noisy)
    coarse = layers.Conv2D(12, 3, padding="same", activation="relu")(layers.AveragePooling2D(2)(fine))
    joined = layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(coarse), fine])
    model = keras.Model(noisy, {"clean": layers.Conv2D(1, 3, padding="same", activation="sigmoid")(joined)})
    model.compile(keras.optimizers.Adam(1e-2), {"clean": "binary_crossentropy"})
    images, _ = drawings(2000)
    model.fit(images + RNG.normal(0, 0.4, images.shape), {"clean": images}, epochs=2, verbose=0)
    (HERE / "denoiser.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())


def attention_block() -> None:
    """One self-attention layer with seeded weights, and no stored shapes."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        attention (int64[batch, length] tokens) => (float[batch, length, 16] hidden)
        <int64[4] by_head = {0, 0, 6, 8}, int64[3] merged = {0, 0, 16}, float scale = {0.35355}> {
            embedded = Gather(embedding, tokens)
            projected = MatMul(embedded, projection)
            split = Reshape(projected, by_head)
            heads = Transpose<perm = [0, 2, 1, 3]>(split)
            queries, keys, values = Split<axis = 1>(heads)
            turned = Transpose<perm = [0, 1, 3, 2]>(keys)
            products = MatMul(queries, turned)
            scores = Mul(products, scale)
            weights = Softmax(scores)
            mixed = MatMul(weights, values)
            by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
            attended = Reshape(by_token, merged)
            residual = Add(attended, embedded)
            hidden = LayerNormalization(residual, gain, bias)
        }""")
    for name, shape in {"embedding": [64, 16], "projection": [16, 48], "gain": [16], "bias": [16]}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(RNG.normal(0, 0.5, shape).astype(np.float32), name))
    onnx.save(model, HERE / "attention.onnx")


if __name__ == "__main__":
    for make in (shape_classifier, edge_detector, denoiser, attention_block):
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        make()
