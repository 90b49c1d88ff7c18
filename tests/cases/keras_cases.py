"""Small Keras models. A case takes the framework (Keras 2 or 3), its `layers` module, and the symbolic inputs."""

from dataclasses import dataclass
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from harness.checks import random_inputs

from .tensorflow_cases import IMAGE, ROWS, SIZES, at_sizes, shape_of

VERSIONS = {2: tf_keras, 3: keras}
STEPS = ["n", "h", 4]
SQUARE = ["n", 6, 6, 4]
VOLUME = ["n", 5, 6, 7, 2]
#: A quarter of these are 0, which is masked.
IDS = (["n", "h"], np.int32, 0, 4)


@dataclass
class Layers:
    body: object
    specs: tuple
    versions: tuple

    def model(self, version):
        framework = VERSIONS[version]

        def symbolic(at, spec):
            shape = [None if isinstance(size, str) else size for size in shape_of(spec)[1:]]
            return framework.Input(
                shape, name=f"x{at}", dtype=np.dtype(spec[1] if isinstance(spec, tuple) else "f").name
            )

        inputs = [symbolic(at, spec) for at, spec in enumerate(self.specs)]
        return with_random_weights(framework.Model(inputs, self.body(framework, framework.layers, *inputs)))

    def input_sets(self):
        return [
            random_inputs({f"x{at}": at_sizes(spec, sizes) for at, spec in enumerate(self.specs)}) for sizes in SIZES
        ]


def with_random_weights(model):
    """Randomizes the weights, since initial biases and scales are all alike, which would hide a mix-up."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in str(weight.dtype) and None not in list(weight.shape):
            weight.assign(rng.uniform(0.5 if "variance" in weight.name else -0.6, 0.6, weight.shape).astype("f"))
    return model


MODELS = {}


def case(*specs, versions=(2, 3)):
    def add(body):
        MODELS[body.__name__] = Layers(body, specs, versions)

    return add


def each(x, *layers):
    return [layer(x) for layer in layers]


@case(ROWS)
def activations(framework, layers, x):
    names = [
        "relu",
        "elu",
        "selu",
        "gelu",
        "tanh",
        "sigmoid",
        "hard_sigmoid",
        "swish",
        "mish",
        "softplus",
        "softsign",
        "exponential",
        "softmax",
    ]
    x = layers.Rescaling(5.0, 0.5)(x)
    named = [layers.Activation(name)(x) for name in names]
    return named + each(
        x,
        layers.ReLU(2.0, 0.1, 0.5),
        layers.ReLU(),
        layers.LeakyReLU(0.1),
        layers.PReLU(),
        layers.ELU(0.7),
        layers.Softmax(),
    )


@case(ROWS, versions=(3,))
def later_activations(framework, layers, x):
    names = "relu6 leaky_relu celu hard_silu log_softmax log_sigmoid hard_tanh tanh_shrink hard_shrink soft_shrink"
    x = layers.Rescaling(8.0)(x)
    return [layers.Activation(name)(x) for name in [*names.split(), "squareplus", "glu"]]


@case(STEPS)
def dense(framework, layers, x):
    einsums = (
        layers.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="de"),
        layers.EinsumDense("...c,cd->...d", 5, "relu"),
    )
    return each(
        layers.Dropout(0.5)(x),
        layers.Dense(3, "tanh"),
        layers.Dense(2, use_bias=False),
        layers.GaussianNoise(1.0),
        *einsums,
    )


@case(ROWS, ROWS, ["n", 3, 6])
def merges(framework, layers, a, b, c):
    pairs = (
        layers.Add(),
        layers.Subtract(),
        layers.Multiply(),
        layers.Maximum(),
        layers.Minimum(),
        layers.Average(),
        layers.Concatenate(),
    )
    return [*each([a, b], *pairs, layers.Dot(1, normalize=True)), layers.Dot((2, 1))([c, a]), layers.Add()([c, a])]


@case(SQUARE, ROWS)
def reshapes(framework, layers, x, rows):
    turned = layers.Flatten(data_format="channels_first")
    return [
        *each(x, layers.Flatten(), turned, layers.Reshape((-1, 8)), layers.Permute((3, 1, 2))),
        layers.RepeatVector(3)(rows),
    ]


@case(SQUARE)
def normalizations(framework, layers, x):
    batch = layers.BatchNormalization(), layers.BatchNormalization(axis=1, scale=False)
    layer = (
        layers.LayerNormalization(),
        layers.LayerNormalization(axis=[1, 2], center=False),
        layers.GroupNormalization(2),
    )
    given = layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])
    return each(
        x,
        *batch,
        *layer,
        layers.UnitNormalization(),
        given,
        *([layers.RMSNormalization()] if framework is keras else []),
    )


@case(IMAGE)
def convolutions(framework, layers, x):
    plain = layers.Conv2D(3, (3, 2), 2, "same"), layers.Conv2D(4, 2, dilation_rate=2, groups=2, activation="relu")
    split = layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2), layers.SeparableConv2D(5, 3, depth_multiplier=2)
    return each(x, *plain, *split, layers.Conv2DTranspose(3, 3, 2, "same"), layers.Conv2DTranspose(2, (2, 4), (3, 2)))


@case(STEPS, VOLUME)
def other_convolutions(framework, layers, x, volume):
    causal = layers.Conv1D(3, 3, padding="causal", dilation_rate=2)
    lines = each(
        x, causal, layers.DepthwiseConv1D(2), layers.SeparableConv1D(3, 3, 2, "same"), layers.Conv1DTranspose(2, 3, 2)
    )
    volumes = (
        layers.Conv3D(3, 2, (1, 2, 2), "same"),
        layers.Conv3DTranspose(2, 3, 2, "same"),
        layers.AveragePooling3D(2),
    )
    return lines + each(volume, *volumes, layers.ConvLSTM2D(2, 3, return_sequences=True), layers.UpSampling3D())


@case(IMAGE, STEPS)
def pools(framework, layers, x, steps):
    windows = layers.MaxPooling2D(3, 2, "same"), layers.AveragePooling2D((2, 3), 2, "same"), layers.AveragePooling2D(2)
    images = each(x, *windows, layers.GlobalMaxPooling2D(), layers.GlobalAveragePooling2D(keepdims=True))
    return images + each(steps, layers.MaxPooling1D(), layers.AveragePooling1D(3, 1), layers.GlobalAveragePooling1D())


@case(SQUARE, STEPS)
def borders_and_sizes(framework, layers, x, steps):
    borders = (
        layers.ZeroPadding2D(((1, 2), (0, 3))),
        layers.Cropping2D(((1, 0), (2, 1))),
        layers.CenterCrop(3, 4),
        layers.RandomFlip(),
    )
    larger = layers.UpSampling2D((2, 3)), layers.UpSampling2D(interpolation="bilinear")
    resized = [layers.Resizing(9, 4, method) for method in ("bilinear", "nearest", "bicubic")]
    lines = each(steps, layers.ZeroPadding1D((2, 1)), layers.Cropping1D(), layers.UpSampling1D(3))
    return each(x, *borders, *larger, *resized) + lines


@case(ROWS, (["n", 3], np.int32, 0, 5))
def encodings(framework, layers, x, ids):
    modes = [layers.CategoryEncoding(5, mode) for mode in ("multi_hot", "count")]
    return [layers.Discretization([-0.5, 0.0, 0.3])(x), *each(ids, layers.Embedding(5, 3), *modes)]


@case(STEPS, ["n", 3])
def recurrences(framework, layers, x, state):
    lstm = layers.LSTM(3, return_sequences=True, return_state=True)(x, initial_state=[state, state])
    grus = layers.GRU(3, go_backwards=True, return_sequences=True), layers.GRU(2, reset_after=False)
    hard = layers.LSTM(2, recurrent_activation="hard_sigmoid", use_bias=False)
    return [*lstm, *each(x, *grus, hard, layers.SimpleRNN(3, "relu"), layers.RNN(layers.GRUCell(2)))]


@case(IDS)
def masks(framework, layers, ids):
    x = layers.Dense(4)(layers.Embedding(4, 3, mask_zero=True)(ids))
    both = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x)
    stacked = layers.Bidirectional(layers.GRU(2), "sum")(layers.TimeDistributed(layers.Dense(3))(both))
    return [both, stacked, *each(x, layers.GRU(2, return_sequences=True), layers.GlobalAveragePooling1D())]


@case(IDS)
def masks_through_arithmetic(framework, layers, ids):
    x = layers.Embedding(4, 3, mask_zero=True)(ids)
    return [
        layers.LSTM(2)(x * 2.0),
        layers.LSTM(2)(layers.Add()([x, layers.Dense(3)(x)])),
        layers.LSTM(2)(layers.Conv1D(2, 1)(x)),
    ]


@case((["n", "h", 1], np.int32, 0, 3))
def masked_values(framework, layers, x):
    return layers.SimpleRNN(3, return_sequences=True)(layers.Masking(1.0)(layers.Rescaling(1.0)(x)))


@case(STEPS, ["n", "w", 4])
def attention(framework, layers, x, other):
    heads = layers.MultiHeadAttention(2, 3, value_dim=5)(x, other, return_attention_scores=True)
    causal = layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    grouped = [layers.GroupQueryAttention(3, 4, 2)(x, other)] if framework is keras else []
    return [*heads, causal, *grouped, *each([x, other], layers.Attention(use_scale=True), layers.AdditiveAttention())]


@case(IDS)
def masked_attention(framework, layers, ids):
    x = layers.Embedding(4, 4, mask_zero=True)(ids)
    attended = layers.MultiHeadAttention(2, 3)(x, x)
    other = layers.Embedding(4, 4, mask_zero=True)(ids)
    block = layers.LayerNormalization()(layers.Add()([x, attended]))
    return [
        *(layers.GlobalAveragePooling1D()(sequence) for sequence in (attended, block)),
        layers.Attention()([other, other]),
    ]


@case(ROWS, ROWS)
def nested_and_shared(framework, layers, a, b):
    shared = layers.Dense(6, "tanh")
    x = framework.Input([6])
    inner = framework.Model(x, [layers.Dense(6)(layers.BatchNormalization()(x)), layers.Dense(2)(x)])
    stack = framework.Sequential([framework.Input([6]), layers.Dense(5), layers.Dense(6)])
    first = inner(shared(a))
    second = inner(stack(shared(shared(b))))
    return [layers.Add()([first[0], stack(second[0])]), second[1]]


@case(STEPS, ROWS, versions=(3,))
def ops(framework, layers, x, rows):
    ops = framework.ops
    shaped = [
        ops.reshape(rows, (-1, 2, 3)),
        ops.transpose(x, (0, 2, 1)),
        ops.expand_dims(rows, 1),
        ops.stack([rows, rows], 1),
    ]
    reduced = [ops.mean(x, 1), ops.max(x, -1, keepdims=True), ops.softmax(ops.matmul(x, shaped[1]))]
    return [1 - x / 3, x[:, -1, 1::2], ops.clip(ops.square(x), 0.1, 0.5), ops.cast(x > 0, "float32"), *shaped, *reduced]


@case(STEPS, ROWS, versions=(2,))
def tensorflow_ops(framework, layers, x, rows):
    shaped = [tf.reshape(rows, (-1, 2, 3)), tf.transpose(x, (0, 2, 1)), tf.concat([rows, rows], 1)]
    return [1 - x / 3, x[:, -1, 1::2], tf.nn.relu(x) * x, tf.reduce_mean(x, axis=1), *shaped]


@case(["n", 6, 8, 3])
def augmentations(framework, layers, x):
    names = "RandomElasticTransform RandomGaussianBlur RandomInvert RandomPerspective RandAugment AugMix CutMix MixUp"
    if framework is keras:
        under_test = [getattr(layers, name)() for name in [*names.split(), "Mosaic"]]
        under_test.append(layers.RandomCrop(6, 8))
    else:
        under_test = [layers.RandomHeight(0.3), layers.RandomWidth(0.3), layers.RandomCrop(4, 3)]
    fitted = layers.CenterCrop(9, 5), layers.Resizing(3, 7, crop_to_aspect_ratio=True)
    return each(layers.Rescaling(2.0)(x), *under_test, *fitted)


@case((["n", 9, 11, 3], np.float32, 20, 60), versions=(3,))
def contrast(framework, layers, x):
    local = layers.ContrastLimitedAdaptiveHistogramEqualization
    return each(
        x, layers.AutoContrast(), layers.AutoContrast((10, 70)), local(tile_grid_size=(2, 3)), local((0, 64), 0, (3, 2))
    )


@case(["n", 7, 4], ["n", 6, 10, 2], VOLUME, versions=(3,))
def adaptive_pools(framework, layers, steps, x, volume):
    turned = layers.AdaptiveAveragePooling2D((4, 1), "channels_first")
    lines = each(steps, layers.AdaptiveAveragePooling1D(3), layers.AdaptiveMaxPooling1D(5))
    return [
        *lines,
        *each(x, layers.AdaptiveMaxPooling2D((3, 4)), turned),
        layers.AdaptiveAveragePooling3D((2, 3, 4))(volume),
    ]


@case(["n", 300], ["n", 100, 2], versions=(3,))
def spectrograms(framework, layers, sound, stereo):
    mel = [
        layers.MelSpectrogram(64, 24, num_mel_bins=8, top_db=15),
        layers.MelSpectrogram(50, 30, 35, "hamming", 8000, 6, 100, 3000, power_to_db=False, mag_exp=1),
        layers.MelSpectrogram(32, 40, window=None, num_mel_bins=4, ref_power=3),
    ]
    stft = [layers.STFTSpectrogram(mode, 12) for mode in ("log", "magnitude", "psd", "real", "imag", "angle")]
    stft += [layers.STFTSpectrogram("stft", 16, 5, padding="same", expand_dims=True)]
    return each(sound, *mel) + each(stereo, *stft)


@case((["n", 4], np.int64, -2, 9), ROWS)
def lookups(framework, layers, ids, x):
    tokens = [7, 2**40, 3, -2, 5]
    indices = [layers.IntegerLookup(vocabulary=tokens), layers.IntegerLookup(None, 3, 0, vocabulary=tokens)]
    inverse = layers.IntegerLookup(mask_token=0, oov_token=-7, vocabulary=tokens, invert=True)
    counts = layers.IntegerLookup(9, 2, 0, vocabulary=tokens, output_mode="count", pad_to_max_tokens=True)
    weighted = layers.IntegerLookup(vocabulary=tokens, output_mode="tf_idf", idf_weights=[0.5, 1, 2, 3, 0.25])
    hot = layers.IntegerLookup(vocabulary=tokens, output_mode="multi_hot")
    return [
        *each(ids, *indices, inverse, counts, weighted, hot),
        layers.Discretization([-0.5, 0.3], output_mode="count")(x),
    ]


@case(STEPS, IDS, versions=(3,))
def later_layers(framework, layers, x, ids):
    tied = layers.ReversibleEmbedding(5, 4, logit_soft_cap=0.5)
    untied = layers.ReversibleEmbedding(5, 4, tie_weights=False)
    pipeline = layers.Pipeline([layers.Rescaling(2.0), layers.Dense(3), layers.Dense(2)])
    others = each(x, layers.TernaryDense(3), layers.TernaryDense(3, threshold=0.3, activation="tanh"), pipeline)
    return [tied(ids), tied(x, reverse=True), untied(x, reverse=True), *others]


@case(["n", 5, 6, 3], ["n", 7, 2], ROWS, versions=(2,))
def earlier_layers(framework, layers, x, steps, rows):
    under_test = [
        layers.LocallyConnected2D(2, (2, 3), (2, 1), data_format=layout, implementation=implementation)
        for layout in ("channels_last", "channels_first")
        for implementation in (1, 2, 3)
    ]
    line = layers.LocallyConnected1D(3, 2, activation="relu")(steps)
    return [*each(x, *under_test), line, layers.experimental.RandomFourierFeatures(4, scale=2.0)(rows)]


@case(IDS, ROWS, ["n", 3])
def cells_and_wrappers(framework, layers, ids, rows, state):
    x = layers.Embedding(4, 3, mask_zero=True)(ids)
    stack = layers.RNN(
        [layers.LSTMCell(2), layers.GRUCell(3), layers.LSTMCell(3)], return_sequences=True, return_state=True
    )(x)
    backwards = layers.RNN([layers.GRUCell(2), layers.SimpleRNNCell(3, use_bias=False)], go_backwards=True)(x)
    steps = layers.LSTMCell(3)(rows, [state, state])
    # Keras 2's spectral normalisation goes through `tf.keras`, which may be either version.
    with mock.patch.object(tf.compat.v2, "keras", framework):
        others = each(rows, layers.SpectralNormalization(layers.Dense(3)), layers.Dense(3, layers.LeakyReLU(0.1)))
    return [*tf.nest.flatten([stack, steps]), backwards, *others]
