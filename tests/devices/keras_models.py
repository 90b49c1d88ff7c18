"""The models that are made with Keras. Each small one can be built by Keras 3 or by Keras 2."""

import numpy as np

from harness.cache import generated


def lstm(layers, x):
    return layers.Dense(4)(layers.LSTM(16)(x))


def gru(layers, x, unroll=False):
    return layers.Dense(4)(layers.GRU(16, unroll=unroll)(x))


def gelu(layers, x):
    return layers.Dense(4)(layers.Dense(32, activation="gelu")(x))


def attention(layers, x):
    x = layers.Dense(16)(x)
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 8)(x, x)]))
    return layers.Dense(4)(x)


def dilated(layers, x):
    for dilation in (2, 4):
        x = layers.Conv1D(8, 3, dilation_rate=dilation, padding="causal", activation="relu")(x)
    return layers.Conv1D(4, 3, dilation_rate=2, padding="same")(x)


def upsampling(layers, x):
    for interpolation in ("nearest", "bilinear"):
        x = layers.UpSampling2D(interpolation=interpolation)(layers.Conv2D(4, 3, padding="same", activation="relu")(x))
    return layers.Conv2DTranspose(2, 3, strides=2, padding="same")(x)


def build(keras, name, shape, **options):
    x = keras.Input(shape[1:], batch_size=shape[0], name="x")
    return keras.Model(x, globals()[name](keras.layers, x, **options))


def write_small(folder, name, samples):
    """Gives the file, and Keras's output for each sample."""
    import keras

    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    model = build(keras, name, (1, *samples.shape[1:]))
    rng = np.random.default_rng(0)
    model.set_weights([weight + rng.normal(0, 0.05, weight.shape) for weight in model.get_weights()])
    model.save(folder / f"{name}.keras")
    return folder / f"{name}.keras", [[np.asarray(model(sample[None]))] for sample in samples]


def small(name, samples):
    return generated(lambda folder: write_small(folder, name, samples), name, samples.tobytes())


def write_mobilenet_v3(folder):
    import keras

    from harness import real_inputs

    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV3Small((224, 224, 3), weights=None, include_preprocessing=False)
    # With untrained statistics the output would be constant.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(real_inputs.crops(8, 224, 224, seed=2) / np.float32(127.5) - 1, training=True)
    model.export(folder / "mobilenet_v3", verbose=False)
    return folder / "mobilenet_v3"
