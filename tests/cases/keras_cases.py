"""Keras models. A case is given Keras 2 or Keras 3, and the symbolic inputs."""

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
        k = VERSIONS[version]

        def symbolic(at, spec):
            shape = [None if isinstance(size, str) else size for size in shape_of(spec)[1:]]
            return k.Input(shape, name=f"x{at}", dtype=np.dtype(spec[1] if isinstance(spec, tuple) else "f").name)

        inputs = [symbolic(at, spec) for at, spec in enumerate(self.specs)]
        return with_random_weights(k.Model(inputs, self.body(k, k.layers, *inputs)))

    def input_sets(self):
        return [random_inputs({f"x{at}": at_sizes(own, sizes) for at, own in enumerate(self.specs)}) for sizes in SIZES]


def with_random_weights(model):
    """Initial biases and scales are all alike, which would hide a mix-up."""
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
def activations(k, L, x):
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
    x = L.Rescaling(5.0, 0.5)(x)
    named = [L.Activation(name)(x) for name in names]
    return named + each(x, L.ReLU(2.0, 0.1, 0.5), L.ReLU(), L.LeakyReLU(0.1), L.PReLU(), L.ELU(0.7), L.Softmax())


@case(ROWS, versions=(3,))
def later_activations(k, L, x):
    names = "relu6 leaky_relu celu hard_silu log_softmax log_sigmoid hard_tanh tanh_shrink hard_shrink soft_shrink"
    x = L.Rescaling(8.0)(x)
    return [L.Activation(name)(x) for name in [*names.split(), "squareplus", "glu"]]


@case(STEPS)
def dense(k, L, x):
    einsums = L.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="de"), L.EinsumDense("...c,cd->...d", 5, "relu")
    return each(L.Dropout(0.5)(x), L.Dense(3, "tanh"), L.Dense(2, use_bias=False), L.GaussianNoise(1.0), *einsums)


@case(ROWS, ROWS, ["n", 3, 6])
def merges(k, L, a, b, c):
    pairs = L.Add(), L.Subtract(), L.Multiply(), L.Maximum(), L.Minimum(), L.Average(), L.Concatenate()
    return [*each([a, b], *pairs, L.Dot(1, normalize=True)), L.Dot((2, 1))([c, a]), L.Add()([c, a])]


@case(SQUARE, ROWS)
def reshapes(k, L, x, rows):
    turned = L.Flatten(data_format="channels_first")
    return [*each(x, L.Flatten(), turned, L.Reshape((-1, 8)), L.Permute((3, 1, 2))), L.RepeatVector(3)(rows)]


@case(SQUARE)
def normalizations(k, L, x):
    batch = L.BatchNormalization(), L.BatchNormalization(axis=1, scale=False)
    layer = L.LayerNormalization(), L.LayerNormalization(axis=[1, 2], center=False), L.GroupNormalization(2)
    given = L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])
    return each(x, *batch, *layer, L.UnitNormalization(), given, *([L.RMSNormalization()] if k is keras else []))


@case(IMAGE)
def convolutions(k, L, x):
    plain = L.Conv2D(3, (3, 2), 2, "same"), L.Conv2D(4, 2, dilation_rate=2, groups=2, activation="relu")
    split = L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2), L.SeparableConv2D(5, 3, depth_multiplier=2)
    return each(x, *plain, *split, L.Conv2DTranspose(3, 3, 2, "same"), L.Conv2DTranspose(2, (2, 4), (3, 2)))


@case(STEPS, VOLUME)
def other_convolutions(k, L, x, volume):
    causal = L.Conv1D(3, 3, padding="causal", dilation_rate=2)
    lines = each(x, causal, L.DepthwiseConv1D(2), L.SeparableConv1D(3, 3, 2, "same"), L.Conv1DTranspose(2, 3, 2))
    volumes = L.Conv3D(3, 2, (1, 2, 2), "same"), L.Conv3DTranspose(2, 3, 2, "same"), L.AveragePooling3D(2)
    return lines + each(volume, *volumes, L.ConvLSTM2D(2, 3, return_sequences=True), L.UpSampling3D())


@case(IMAGE, STEPS)
def pools(k, L, x, steps):
    windows = L.MaxPooling2D(3, 2, "same"), L.AveragePooling2D((2, 3), 2, "same"), L.AveragePooling2D(2)
    images = each(x, *windows, L.GlobalMaxPooling2D(), L.GlobalAveragePooling2D(keepdims=True))
    return images + each(steps, L.MaxPooling1D(), L.AveragePooling1D(3, 1), L.GlobalAveragePooling1D())


@case(SQUARE, STEPS)
def borders_and_sizes(k, L, x, steps):
    borders = L.ZeroPadding2D(((1, 2), (0, 3))), L.Cropping2D(((1, 0), (2, 1))), L.CenterCrop(3, 4), L.RandomFlip()
    larger = L.UpSampling2D((2, 3)), L.UpSampling2D(interpolation="bilinear")
    resized = [L.Resizing(9, 4, method) for method in ("bilinear", "nearest", "bicubic")]
    lines = each(steps, L.ZeroPadding1D((2, 1)), L.Cropping1D(), L.UpSampling1D(3))
    return each(x, *borders, *larger, *resized) + lines


@case(ROWS, (["n", 3], np.int32, 0, 5))
def encodings(k, L, x, ids):
    modes = [L.CategoryEncoding(5, mode) for mode in ("multi_hot", "count")]
    return [L.Discretization([-0.5, 0.0, 0.3])(x), *each(ids, L.Embedding(5, 3), *modes)]


@case(STEPS, ["n", 3])
def recurrences(k, L, x, state):
    lstm = L.LSTM(3, return_sequences=True, return_state=True)(x, initial_state=[state, state])
    grus = L.GRU(3, go_backwards=True, return_sequences=True), L.GRU(2, reset_after=False)
    hard = L.LSTM(2, recurrent_activation="hard_sigmoid", use_bias=False)
    return [*lstm, *each(x, *grus, hard, L.SimpleRNN(3, "relu"), L.RNN(L.GRUCell(2)))]


@case(IDS)
def masks(k, L, ids):
    x = L.Dense(4)(L.Embedding(4, 3, mask_zero=True)(ids))
    both = L.Bidirectional(L.LSTM(3, return_sequences=True))(x)
    stacked = L.Bidirectional(L.GRU(2), "sum")(L.TimeDistributed(L.Dense(3))(both))
    return [both, stacked, *each(x, L.GRU(2, return_sequences=True), L.GlobalAveragePooling1D())]


@case(IDS)
def masks_through_arithmetic(k, L, ids):
    x = L.Embedding(4, 3, mask_zero=True)(ids)
    return [L.LSTM(2)(x * 2.0), L.LSTM(2)(L.Add()([x, L.Dense(3)(x)])), L.LSTM(2)(L.Conv1D(2, 1)(x))]


@case((["n", "h", 1], np.int32, 0, 3))
def masked_values(k, L, x):
    return L.SimpleRNN(3, return_sequences=True)(L.Masking(1.0)(L.Rescaling(1.0)(x)))


@case(STEPS, ["n", "w", 4])
def attention(k, L, x, other):
    heads = L.MultiHeadAttention(2, 3, value_dim=5)(x, other, return_attention_scores=True)
    causal = L.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    grouped = [L.GroupQueryAttention(3, 4, 2)(x, other)] if k is keras else []
    return [*heads, causal, *grouped, *each([x, other], L.Attention(use_scale=True), L.AdditiveAttention())]


@case(IDS)
def masked_attention(k, L, ids):
    x = L.Embedding(4, 4, mask_zero=True)(ids)
    attended, other = L.MultiHeadAttention(2, 3)(x, x), L.Embedding(4, 4, mask_zero=True)(ids)
    block = L.LayerNormalization()(L.Add()([x, attended]))
    return [*(L.GlobalAveragePooling1D()(own) for own in (attended, block)), L.Attention()([other, other])]


@case(ROWS, ROWS)
def nested_and_shared(k, L, a, b):
    shared, x = L.Dense(6, "tanh"), k.Input([6])
    inner = k.Model(x, [L.Dense(6)(L.BatchNormalization()(x)), L.Dense(2)(x)])
    stack = k.Sequential([k.Input([6]), L.Dense(5), L.Dense(6)])
    first, second = inner(shared(a)), inner(stack(shared(shared(b))))
    return [L.Add()([first[0], stack(second[0])]), second[1]]


@case(STEPS, ROWS, versions=(3,))
def ops(k, L, x, rows):
    o = k.ops
    shaped = [o.reshape(rows, (-1, 2, 3)), o.transpose(x, (0, 2, 1)), o.expand_dims(rows, 1), o.stack([rows, rows], 1)]
    reduced = [o.mean(x, 1), o.max(x, -1, keepdims=True), o.softmax(o.matmul(x, shaped[1]))]
    return [1 - x / 3, x[:, -1, 1::2], o.clip(o.square(x), 0.1, 0.5), o.cast(x > 0, "float32"), *shaped, *reduced]


@case(STEPS, ROWS, versions=(2,))
def tensorflow_ops(k, L, x, rows):
    shaped = [tf.reshape(rows, (-1, 2, 3)), tf.transpose(x, (0, 2, 1)), tf.concat([rows, rows], 1)]
    return [1 - x / 3, x[:, -1, 1::2], tf.nn.relu(x) * x, tf.reduce_mean(x, axis=1), *shaped]


@case(["n", 6, 8, 3])
def augmentations(k, L, x):
    names = "RandomElasticTransform RandomGaussianBlur RandomInvert RandomPerspective RandAugment AugMix CutMix MixUp"
    if k is keras:
        layers = [getattr(L, name)() for name in [*names.split(), "Mosaic"]]
        layers.append(L.RandomCrop(6, 8))
    else:
        layers = [L.RandomHeight(0.3), L.RandomWidth(0.3), L.RandomCrop(4, 3)]
    fitted = L.CenterCrop(9, 5), L.Resizing(3, 7, crop_to_aspect_ratio=True)
    return each(L.Rescaling(2.0)(x), *layers, *fitted)


@case((["n", 9, 11, 3], np.float32, 20, 60), versions=(3,))
def contrast(k, L, x):
    local = L.ContrastLimitedAdaptiveHistogramEqualization
    return each(x, L.AutoContrast(), L.AutoContrast((10, 70)), local(tile_grid_size=(2, 3)), local((0, 64), 0, (3, 2)))


@case(["n", 7, 4], ["n", 6, 10, 2], VOLUME, versions=(3,))
def adaptive_pools(k, L, steps, x, volume):
    turned = L.AdaptiveAveragePooling2D((4, 1), "channels_first")
    lines = each(steps, L.AdaptiveAveragePooling1D(3), L.AdaptiveMaxPooling1D(5))
    return [*lines, *each(x, L.AdaptiveMaxPooling2D((3, 4)), turned), L.AdaptiveAveragePooling3D((2, 3, 4))(volume)]


@case(["n", 300], ["n", 100, 2], versions=(3,))
def spectrograms(k, L, sound, stereo):
    mel = [
        L.MelSpectrogram(64, 24, num_mel_bins=8, top_db=15),
        L.MelSpectrogram(50, 30, 35, "hamming", 8000, 6, 100, 3000, power_to_db=False, mag_exp=1),
        L.MelSpectrogram(32, 40, window=None, num_mel_bins=4, ref_power=3),
    ]
    stft = [L.STFTSpectrogram(mode, 12) for mode in ("log", "magnitude", "psd", "real", "imag", "angle")]
    stft += [L.STFTSpectrogram("stft", 16, 5, padding="same", expand_dims=True)]
    return each(sound, *mel) + each(stereo, *stft)


@case((["n", 4], np.int64, -2, 9), ROWS)
def lookups(k, L, ids, x):
    tokens = [7, 2**40, 3, -2, 5]
    indices = [L.IntegerLookup(vocabulary=tokens), L.IntegerLookup(None, 3, 0, vocabulary=tokens)]
    inverse = L.IntegerLookup(mask_token=0, oov_token=-7, vocabulary=tokens, invert=True)
    counts = L.IntegerLookup(9, 2, 0, vocabulary=tokens, output_mode="count", pad_to_max_tokens=True)
    weighted = L.IntegerLookup(vocabulary=tokens, output_mode="tf_idf", idf_weights=[0.5, 1, 2, 3, 0.25])
    hot = L.IntegerLookup(vocabulary=tokens, output_mode="multi_hot")
    return [*each(ids, *indices, inverse, counts, weighted, hot), L.Discretization([-0.5, 0.3], output_mode="count")(x)]


@case(STEPS, IDS, versions=(3,))
def later_layers(k, L, x, ids):
    tied, untied = L.ReversibleEmbedding(5, 4, logit_soft_cap=0.5), L.ReversibleEmbedding(5, 4, tie_weights=False)
    pipeline = L.Pipeline([L.Rescaling(2.0), L.Dense(3), L.Dense(2)])
    others = each(x, L.TernaryDense(3), L.TernaryDense(3, threshold=0.3, activation="tanh"), pipeline)
    return [tied(ids), tied(x, reverse=True), untied(x, reverse=True), *others]


@case(["n", 5, 6, 3], ["n", 7, 2], ROWS, versions=(2,))
def earlier_layers(k, L, x, steps, rows):
    layers = [
        L.LocallyConnected2D(2, (2, 3), (2, 1), data_format=layout, implementation=implementation)
        for layout in ("channels_last", "channels_first")
        for implementation in (1, 2, 3)
    ]
    line = L.LocallyConnected1D(3, 2, activation="relu")(steps)
    return [*each(x, *layers), line, L.experimental.RandomFourierFeatures(4, scale=2.0)(rows)]


@case(IDS, ROWS, ["n", 3])
def cells_and_wrappers(k, L, ids, rows, state):
    x = L.Embedding(4, 3, mask_zero=True)(ids)
    stack = L.RNN([L.LSTMCell(2), L.GRUCell(3), L.LSTMCell(3)], return_sequences=True, return_state=True)(x)
    backwards = L.RNN([L.GRUCell(2), L.SimpleRNNCell(3, use_bias=False)], go_backwards=True)(x)
    steps = L.LSTMCell(3)(rows, [state, state])
    # Keras 2's spectral normalisation goes through `tf.keras`, which may be either version.
    with mock.patch.object(tf.compat.v2, "keras", k):
        others = each(rows, L.SpectralNormalization(L.Dense(3)), L.Dense(3, L.LeakyReLU(0.1)))
    return [*tf.nest.flatten([stack, steps]), backwards, *others]
