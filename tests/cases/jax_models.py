"""Small models in JAX, each with its input's shapes. Run as a script, it exports a Keras model on the JAX backend."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def weights(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1]) or 1)).astype(np.float32) for shape in shapes]


def convolve(x, kernel, stride=1, groups=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, "SAME", dimension_numbers=numbers, feature_group_count=groups
    )


def batch_norm(x, seed):
    mean, root, scale, bias = weights(seed, *[x.shape[-1:]] * 4)
    return (x - mean) * (lax.rsqrt(root**2 + 0.1) * scale) + bias


def cnn(image):
    first, second, third, bias, last, shift = weights(0, (3, 3, 3, 8), (3, 3, 1, 8), (1, 1, 8, 8), (8,), (8, 5), (5,))
    x = jax.nn.relu(batch_norm(convolve(image, first, 2), 1))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    y = jax.nn.relu6(batch_norm(convolve(x, second, groups=8), 2))
    x = jax.nn.gelu(x + (convolve(y, third) + bias), approximate=False)
    window = (0.0, lax.add, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    x = lax.reduce_window(x, *window) / lax.reduce_window(jnp.ones((1, *x.shape[1:3], 1)), *window)
    return {"classes": jax.nn.softmax(x.mean((1, 2)) @ last + shift)}


def keras_twin(keras):
    layers = keras.layers
    image = keras.Input((32, 32, 3), 1, name="image")
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same", use_bias=False)(image)))
    x = layers.MaxPooling2D()(x)
    y = layers.ReLU(6)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same", use_bias=False)(x)))
    x = layers.Activation("gelu")(layers.Add()([x, layers.Conv2D(8, 1)(y)]))
    x = layers.GlobalAveragePooling2D()(layers.AveragePooling2D(3, 2, "same")(x))
    return randomized(keras.Model(image, layers.Dense(5, "softmax")(x)))


def randomized(model):
    rng = np.random.default_rng(0)
    model.set_weights([rng.uniform(-0.4, 0.4, weight.shape) + ("variance" in weight.name) for weight in model.weights])
    return model


def layer_norm(x, seed, by_moments):
    scale, bias = weights(seed, x.shape[-1:], x.shape[-1:])
    if not by_moments:
        return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias
    mean = x.mean(-1)
    variance = jnp.maximum(0.0, jnp.square(x).mean(-1) - jnp.square(mean))
    return (x - mean[..., None]) * (lax.rsqrt(variance[..., None] + 1e-6) * scale) + bias


def transformer(tokens, mask):
    table, places, *rest = weights(3, (50, 16), (64, 16), (16, 48), (16, 16), (16, 32), (32, 16), (16, 3))
    joint, out, wide, narrow, head = rest
    batch, length = tokens.shape
    x = jnp.take(table, tokens, axis=0) + jnp.take(places, jnp.arange(length), axis=0, mode="clip")
    q, k, v = (part.reshape(batch, length, 2, 8) for part in jnp.split(layer_norm(x, 4, False) @ joint, 3, -1))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(8) + jnp.where(mask[:, None, None, :] > 0, 0, -1e9)
    x = x + jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape) @ out
    x = x + jax.nn.gelu(layer_norm(x, 5, True) @ wide) @ narrow
    return {"states": x, "classes": jax.nn.log_softmax(x.mean(1) @ head)}


def scanned_lstm(series):
    kernel, recurrent, bias = weights(6, (4, 24), (6, 24), (24,))

    def step(state, x):
        i, f, g, o = jnp.split(x @ kernel + state[0] @ recurrent + bias, 4, -1)
        cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        output = jax.nn.sigmoid(o) * jnp.tanh(cell)
        return (output, cell), output

    (last, _), steps = lax.scan(step, (jnp.zeros((series.shape[0], 6)),) * 2, series.swapaxes(0, 1))
    return {"last": last, "steps": steps.swapaxes(0, 1)}


#: For each input: its shape as it is exported, and the shapes that it is tried at.
MODELS = {
    "cnn": (cnn, {"image": ("1, 32, 32, 3", [(1, 32, 32, 3)])}),
    "free_cnn": (cnn, {"image": ("b, h, 24, 3", [(1, 32, 24, 3), (2, 21, 24, 3)])}),
    "transformer": (transformer, dict.fromkeys(("tokens", "mask"), ("b, n", [(1, 5), (3, 9)]))),
    "lstm": (scanned_lstm, {"series": ("b, t, 4", [(1, 3, 4), (2, 7, 4)])}),
}


def export_keras(folder):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    layers = keras.layers
    image = keras.Input((16, 16, 3), name="image")
    x = layers.Activation("silu")(layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same")(image)))
    x = layers.Reshape((16, 8))(layers.AveragePooling2D(3, 2, "same")(x))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    model = randomized(keras.Model(image, layers.Dense(3, "softmax")(layers.GRU(5)(x))))
    model.export(f"{folder}/model", verbose=False)
    given = np.random.default_rng(0).uniform(-1, 1, (3, 16, 16, 3)).astype(np.float32)
    np.savez(f"{folder}/run.npz", image=given, output_0=model(given))


if __name__ == "__main__":
    export_keras(sys.argv[1])
