"""Writes a Core ML neural network for each kind of layer with coremltools, beside what PyTorch gives.

This needs PyTorch. As a script it takes a folder, and saves `NAME.mlmodel` and `NAME.npz` there for each case."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from coremltools.models import datatypes
from coremltools.models.neural_network import NeuralNetworkBuilder
from torch.nn import functional

FOLDER = Path(sys.argv[1])
COUNTS = Counter()
torch.manual_seed(0)


def save(name, spec, inputs, outputs):
    COUNTS[name] += 1
    stem = f"{name}_{COUNTS[name]}"
    (FOLDER / f"{stem}.mlmodel").write_bytes(spec.SerializeToString())
    arrays = {f"input {key}": x for key, x in inputs.items()} | {f"output {key}": y for key, y in outputs.items()}
    np.savez(FOLDER / f"{stem}.npz", **{key: tensor.detach().numpy() for key, tensor in arrays.items()})


def builder_for(inputs, output_names, **options):
    features = [(name, datatypes.Array(*x.shape)) for name, x in inputs.items()]
    options = {"disable_rank5_shape_mapping": True, "use_float_arraytype": True} | options
    return NeuralNetworkBuilder(features, [(name, None) for name in output_names], **options)


def layer(method, tensors, expected, **settings):
    """A network of the one layer that the builder's `add_METHOD` makes."""
    inputs = {f"x{index}": x.float() for index, x in enumerate(tensors)}
    results = expected if isinstance(expected, tuple | list) else [expected]
    outputs = {f"y{index}": y.float() for index, y in enumerate(results)}
    builder = builder_for(inputs, outputs)
    add = getattr(builder, f"add_{method}")
    parameters = add.__code__.co_varnames[: add.__code__.co_argcount]
    for side, names in [("input", list(inputs)), ("output", list(outputs))]:
        if f"{side}_names" in parameters:
            settings[f"{side}_names"] = names
        elif names:
            settings[f"{side}_name"] = names[0] if len(names) == 1 else names
    add(name="layer", **{key: x.numpy() if torch.is_tensor(x) else x for key, x in settings.items()})
    save(method, builder.spec, inputs, outputs)


X = torch.randn(2, 4, 5, 6)
Y = torch.randn(4, 1, 6)
UNIT = torch.rand(3, 5) * 1.8 - 0.9
POSITIVE = X.abs() + 1
CHANNELS = torch.randn(4, 4).abs() + 0.2


def elementwise():
    for name in [
        "ceil",
        "floor",
        "sign",
        "round",
        "exp2",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "atanh",
        "erf",
    ]:
        layer(name, [UNIT], getattr(torch, name)(UNIT))
    layer("acosh", [POSITIVE], POSITIVE.acosh())
    layer("copy", [X], X)
    layer("clip", [X], X.clamp(-0.3, 0.6), min_value=-0.3, max_value=0.6)
    layer("clamped_relu", [X], functional.leaky_relu(X, 0.2).clamp(max=1), alpha=0.2, beta=1.0)
    layer("gelu", [X], functional.gelu(X))
    layer("gelu", [X], functional.gelu(X, approximate="tanh"), mode="TANH_APPROXIMATION")
    layer("gelu", [X], X * (1.702 * X).sigmoid(), mode="SIGMOID_APPROXIMATION")
    alphas, betas = CHANNELS[0], CHANNELS[1]
    for function, params, y in [
        *[
            (name.upper(), None, getattr(functional, name)(X))
            for name in ["relu", "tanh", "sigmoid", "softsign", "softplus"]
        ],
        ("LINEAR", [2.0, 0.5], 2 * X + 0.5),
        ("LEAKYRELU", [0.3], functional.leaky_relu(X, 0.3)),
        ("THRESHOLDEDRELU", 0.4, functional.threshold(X, 0.4, 0)),
        ("PRELU", alphas.numpy(), functional.prelu(X, alphas)),
        ("SCALED_TANH", [1.7, 0.6], 1.7 * (0.6 * X).tanh()),
        ("SIGMOID_HARD", [1 / 6, 0.5], functional.hardsigmoid(X)),
        ("ELU", 0.7, functional.elu(X, 0.7)),
        (
            "PARAMETRICSOFTPLUS",
            [alphas.numpy(), betas.numpy()],
            alphas.view(4, 1, 1) * functional.softplus(betas.view(4, 1, 1) * X),
        ),
    ]:
        layer("activation", [X], y, non_linearity=function, params=params)
    moved = 2 * POSITIVE + 0.5
    functions = {name: getattr(moved, name)() for name in ("sqrt", "rsqrt", "exp", "log", "abs")}
    for mode, y in (functions | {"inverse": 1 / moved, "power": moved**3, "threshold": moved.clamp(min=3)}).items():
        layer("unary", [POSITIVE], y, mode=mode, alpha=3.0, scale=2.0, shift=0.5)
    binary = {"add": torch.add, "subtract": torch.sub, "multiply": torch.mul, "divide": torch.div, "pow": torch.pow}
    binary |= {"max": torch.maximum, "min": torch.minimum, "mod": torch.remainder, "floor_div": torch.floor_divide}
    for name, function in binary.items():
        layer(f"{name}_broadcastable", [POSITIVE, Y], function(POSITIVE, Y))
    other = X.flip(0)
    for mode, y in {"ADD": X + other, "MULTIPLY": X * other, "AVE": (X + other) / 2, "MAX": X.maximum(other)}.items():
        layer("elementwise", [X, other], y, mode=mode)
    layer("elementwise", [X, other], X.minimum(other), mode="MIN")
    layer("elementwise", [X], X + 2, mode="ADD", alpha=2.0)
    layer("elementwise", [X], X * 3, mode="MULTIPLY", alpha=3.0)
    left, right = X.round(), Y.round()
    layer("equal", [left, right], left == right)
    layer("not_equal", [left], left != 1, alpha=1.0)
    layer("less_than", [left, right], left < right)
    layer("less_than", [left, right], left <= right, use_less_than_equal=True)
    layer("greater_than", [left], left > -1, alpha=-1.0)
    layer("greater_than", [left, right], left >= right, use_greater_than_equal=True)
    for mode in ("and", "or", "xor"):
        layer("logical", [left, right], getattr(torch, f"logical_{mode}")(left, right), mode=mode.upper())
    layer("logical", [left], left == 0, mode="NOT")
    layer("where_broadcastable", [right, X, other], torch.where(right != 0, X, other))
    layer("bias", [X], X + alphas.view(4, 1, 1), b=alphas, shape_bias=[4])
    layer(
        "scale",
        [X],
        X * other[0] + betas.view(4, 1, 1),
        W=other[0],
        b=betas,
        has_bias=True,
        shape_scale=[4, 5, 6],
        shape_bias=[4],
    )


def reductions_and_norms():
    axes = (1, -1)
    reduced = {
        "sum": POSITIVE.sum(axes),
        "mean": POSITIVE.mean(axes),
        "max": POSITIVE.amax(axes),
        "min": POSITIVE.amin(axes),
    }
    reduced |= {"l1": POSITIVE.norm(1, axes), "l2": POSITIVE.norm(2, axes), "sumsquare": POSITIVE.square().sum(axes)}
    reduced |= {
        "prod": POSITIVE.prod(-1).prod(1),
        "logsum": POSITIVE.sum(axes).log(),
        "logsumexp": POSITIVE.logsumexp(axes),
    }
    for name, y in reduced.items():
        layer(f"reduce_{name}", [POSITIVE], y, axes=axes, keepdims=False)
    layer("reduce_sum", [X], X.sum().view(1), reduce_all=True, keepdims=False)
    for mode, axis, y in [
        ("sum", "CHW", X.sum((1, 2, 3), True)),
        ("avg", "HW", X.mean((2, 3), True)),
        ("prod", "C", X.prod(1, True)),
        ("sumsquare", "H", X.square().sum(2, True)),
        ("L1", "W", X.norm(1, 3, True)),
        ("L2", "W", X.norm(2, 3, True)),
        ("max", "C", X.amax(1, True)),
        ("min", "C", X.amin(1, True)),
        ("argmax", "H", X.argmax(2, True)),
    ]:
        layer("reduce", [X], y, mode=mode, axis=axis)
    layer("reduce", [POSITIVE], POSITIVE.log().sum(1, True), mode="logsum", axis="C")
    layer("cumsum", [X], X.flip(2).cumsum(2).flip(2) - X, axis=2, reverse=True, exclusive=True)
    layer("softmax", [X], X.softmax(1))
    layer("softmax_nd", [X], X.softmax(2), axis=-2)
    gamma, beta, mean, variance = CHANNELS
    norm = {"channels": 4, "gamma": gamma, "beta": beta, "epsilon": 0.1}
    layer(
        "batchnorm",
        [X],
        functional.batch_norm(X, mean, variance, gamma, beta, eps=0.1),
        **norm,
        mean=mean,
        variance=variance,
    )
    by_instance = functional.instance_norm(X, weight=gamma, bias=beta, eps=0.1)
    layer("batchnorm", [X], by_instance, **norm, compute_mean_var=True, instance_normalization=True)
    layer("mvn", [X], functional.layer_norm(X, (4, 5, 6), eps=0.1), across_channels=True, epsilon=0.1)
    layer("mvn", [X], X - X.mean((2, 3), True), across_channels=False, normalize_variance=False)
    normalized = functional.layer_norm(X, (5, 6), X[0, 0], X[0, 1], 0.1)
    layer("layer_normalization", [X], normalized, normalized_shape=[5, 6], gamma=X[0, 0], beta=X[0, 1], eps=0.1)
    layer("l2_normalize", [X], functional.normalize(X.flatten(1)).view_as(X))
    layer("lrn", [X], functional.local_response_norm(X, 3, 0.5, 0.75, 1.5), alpha=0.5, beta=0.75, local_size=3, k=1.5)


def products():
    weights, bias = torch.randn(3, 120), torch.randn(3)
    dense = {"b": bias, "output_channels": 3, "has_bias": True}
    layer(
        "inner_product",
        [X],
        functional.linear(X.flatten(1), weights, bias).view(2, 3, 1, 1),
        W=weights,
        input_channels=120,
        **dense,
    )
    matrix = torch.randn(6, 3)
    layer("batched_mat_mul", [X], X @ matrix + bias, weight_matrix_rows=6, weight_matrix_columns=3, W=matrix, bias=bias)
    layer("batched_mat_mul", [X, Y], X @ Y.mT, transpose_b=True)
    left, right = torch.randn(2, 2, 4, 1, 1)
    layer("elementwise", [left, right], (left * right).sum(1, True), mode="DOT")
    layer("elementwise", [left, right], functional.cosine_similarity(left, right).unsqueeze(1), mode="COS")
    tokens = torch.tensor([[4], [0], [5]])
    rows = matrix[tokens[:, 0]] + bias
    layer("embedding_nd", [tokens], rows, vocab_size=6, embedding_size=3, W=matrix.T, b=bias)
    layer("embedding", [tokens.view(3, 1, 1, 1)], rows.view(3, 3, 1, 1), W=matrix.T, input_dim=6, **dense)


def images():
    weights, bias = torch.randn(6, 2, 3, 2), torch.randn(6)
    common = {"output_channels": 6, "height": 3, "width": 2, "stride_height": 2, "stride_width": 1, "groups": 2}
    common |= {"b": bias, "has_bias": True}
    forward = {"kernel_channels": 2, "W": weights.permute(2, 3, 1, 0), **common}

    def convolved(pads, dilation=1):
        return functional.conv2d(functional.pad(X, pads), weights, bias, (2, 1), dilation=dilation, groups=2)

    pads = {"padding_left": 1, "padding_top": 2, "padding_bottom": 1}
    layer(
        "convolution",
        [X],
        convolved((1, 0, 2, 1), (1, 2)),
        **forward,
        border_mode="valid",
        **pads,
        dilation_factors=[1, 2],
    )
    layer("convolution", [X], convolved((0, 1, 1, 1)), **forward, border_mode="same")
    layer(
        "convolution",
        [X],
        convolved((1, 0, 1, 1)),
        **forward,
        border_mode="same",
        same_padding_asymmetry_mode="TOP_LEFT_HEAVY",
    )
    spread = torch.randn(4, 3, 3, 2)
    full = functional.conv_transpose2d(X, spread, bias, (2, 1), groups=2)
    backward = {"kernel_channels": 4, "W": spread.permute(2, 3, 0, 1), "is_deconv": True, **common}
    layer("convolution", [X], full[:, :, 2:-1, 1:], **backward, border_mode="valid", **pads)
    layer("convolution", [X], full[:, :, :-1, :-1], **backward, border_mode="same")
    volume, cubes = torch.randn(1, 2, 4, 5, 6), torch.randn(2, 2, 2, 3, 2)
    solid = {
        "input_channels": 2,
        "output_channels": 2,
        "depth": 2,
        "height": 3,
        "width": 2,
        "b": None,
        "has_bias": False,
    }
    solid |= {"stride_height": 2, "padding_mode": "custom", "padding_front": 1, "padding_back": 1}
    layer("convolution3d", [volume], functional.conv3d(volume, cubes, None, (1, 2, 1), (1, 0, 0)), W=cubes, **solid)
    transposed = functional.conv_transpose3d(volume, cubes, None, (1, 2, 1), (1, 0, 0))
    layer("convolution3d", [volume], transposed, W=cubes.transpose(0, 1), is_deconv=True, **solid)

    window = {"height": 3, "width": 3, "stride_height": 2, "stride_width": 2}
    around = dict.fromkeys(["padding_top", "padding_bottom", "padding_left", "padding_right"], 1)
    for kind, padding, y, settings in [
        ("MAX", "INCLUDE_LAST_PIXEL", functional.max_pool2d(X, 3, 2, 1, ceil_mode=True), around),
        ("AVERAGE", "VALID", functional.avg_pool2d(X, 3, 2, 1), around | {"exclude_pad_area": False}),
        ("AVERAGE", "VALID", functional.avg_pool2d(X, 3, 2, 1, count_include_pad=False), around),
        ("L2", "VALID", functional.lp_pool2d(X, 2, 3, 2), {}),
        ("MAX", "SAME", functional.max_pool2d(functional.pad(X, (0, 1, 1, 1), value=-9), 3, 2), {}),
        ("AVERAGE", "VALID", X.mean((2, 3), True), {"is_global": True}),
    ]:
        layer("pooling", [X], y, layer_type=kind, padding_type=padding, **window, **settings)
    cube = {f"{field}_{axis}": 2 for field in ("kernel", "stride") for axis in ("depth", "height", "width")}
    layer("pooling3d", [volume], functional.avg_pool3d(volume, 2), pooling_type="AVERAGE", **cube)
    layer("global_pooling3d", [volume], volume.amax((2, 3, 4), True), pooling_type="MAX")
    for kind, mode in [("constant", "constant"), ("reflection", "reflect"), ("replication", "replicate")]:
        y = functional.pad(X, (1, 2, 3, 0), mode, 0.5 if mode == "constant" else None)
        layer("padding", [X], y, left=1, right=2, top=3, value=0.5, padding_type=kind)
    layer("crop", [X], X[:, :, 2:-1, 1:], left=1, right=0, top=2, bottom=1, offset=0)
    layer("crop", [X, X[:, :, :2, :3]], X[:, :, 1:3, 2:5], left=0, right=0, top=0, bottom=0, offset=[1, 2])
    layer("upsample", [X], functional.interpolate(X, scale_factor=(2, 3)), scaling_factor_h=2, scaling_factor_w=3)
    for aligns in (True, False):
        y = functional.interpolate(X, (10, 9), mode="bilinear", align_corners=aligns)
        mode = {"mode": "BILINEAR", "linear_upsample_mode": f"ALIGN_CORNERS_{aligns}".upper()}
        layer("upsample", [X], y, scaling_factor_h=2.0, scaling_factor_w=1.5, **mode)
    y = functional.interpolate(X, (7, 4), mode="bilinear", align_corners=True)
    layer("resize_bilinear", [X], y, target_height=7, target_width=4, mode="STRICT_ALIGN_ENDPOINTS_MODE")
    layer("reorganize_data", [X], functional.pixel_shuffle(X, 2), mode="PIXEL_SHUFFLE", block_size=2)
    deep = torch.randn(1, 8, 2, 3)
    wide = deep.view(1, 2, 2, 2, 2, 3).permute(0, 3, 4, 1, 5, 2).reshape(1, 2, 4, 6)
    layer("reorganize_data", [deep], wide, mode="DEPTH_TO_SPACE", block_size=2)
    layer("reorganize_data", [wide], deep, mode="SPACE_TO_DEPTH", block_size=2)


def shaping():
    five = X.view(2, 1, 4, 5, 6)
    shape = torch.tensor(X.shape)
    layer("get_shape", [X], shape)
    layer("fill_like", [X], torch.full_like(X, 2), value=2.0)
    layer("fill_dynamic", [shape], torch.full_like(X, 2), value=2.0)
    layer("broadcast_to_like", [Y, X], Y.expand_as(X))
    layer("broadcast_to_static", [Y], Y.expand_as(X), output_shape=X.shape)
    layer("broadcast_to_dynamic", [Y, shape], Y.expand_as(X))
    layer("reshape_like", [X.flatten(), X], X)
    layer("reshape_static", [X], X.view(8, 30), output_shape=(8, 30))
    layer("reshape_dynamic", [X.flatten(), shape], X)
    layer("rank_preserving_reshape", [X], X.view(2, 10, 2, 6), output_shape=(0, -1, 2, 0))
    layer("range_dynamic", [torch.tensor([5])], torch.arange(1, 5, 1.5), start=1, step=1.5)
    layer("flatten", [X], X.view(2, 120, 1, 1), mode=0)
    layer("flatten", [X], X.permute(0, 2, 3, 1).reshape(2, 120, 1, 1), mode=1)
    layer("flatten_to_2d", [X], X.view(8, 30), axis=-2)
    layer("reshape", [five], X.view(4, 1, 3, 4, 5), target_shape=(4, 3, 4, 5), mode=0)
    layer("reshape", [five], five.movedim(2, 4).reshape(2, 1, 4, 10, 3).movedim(4, 2), target_shape=(3, 4, 10), mode=1)
    layer("expand_dims", [Y], Y[None, ..., None], axes=[0, -1])
    layer("squeeze", [Y], Y[:, 0], axes=[-2])
    layer("transpose", [X], X.permute(2, 0, 3, 1), axes=[2, 0, 3, 1])
    layer("permute", [five], five.permute(4, 1, 0, 2, 3), dim=(3, 0, 1, 2))
    layer("elementwise", [X, POSITIVE], torch.cat([X, POSITIVE], 1), mode="CONCAT")
    layer("elementwise", [five, -five], torch.cat([five, -five]), mode="SEQUENCE_CONCAT")
    layer("concat_nd", [X, POSITIVE], torch.stack([X, POSITIVE], 3).view(2, 4, 10, 6), axis=2, interleave=True)
    layer("stack", [X, POSITIVE], torch.stack([X, POSITIVE], -2), axis=-2)
    layer("tile", [Y], Y.tile(2, 3), reps=[2, 3])
    layer("sequence_repeat", [five], five.repeat(3, 1, 1, 1, 1), nrep=3)
    layer("constant_pad", [UNIT], functional.pad(UNIT, (2, 0, 0, 1), value=3), value=3.0, pad_amounts=[0, 1, 2, 0])
    layer(
        "constant_pad",
        [UNIT],
        functional.pad(UNIT, (2, 0)),
        pad_to_given_output_size_mode=True,
        pad_amounts=[0, 2, 7, 0],
    )
    layer("reverse", [X], X.flip(1, 3), reverse_dim=[False, True, False, True])

    builder = builder_for({"x": UNIT}, ["y"])
    builder.add_load_constant("old", "old", UNIT.numpy(), [1, 3, 5])
    builder.add_load_constant_nd("new", "new", UNIT[0].numpy(), [5])
    builder.add_fill_static("filled", "filled", (3, 1), 0.5)
    builder.add_range_static("range", "range", end=11, start=1, step=2)
    builder.add_elementwise("sum", ["x", "old", "new", "filled", "range"], "y", "ADD")
    save(
        "constants",
        builder.spec,
        {"x": UNIT},
        {"y": (2 * UNIT + UNIT[0] + 0.5 + torch.arange(1, 11, 2))[None, None, None]},
    )


def indexing():
    layer("slice", [X], X[:, :, 1:-1:2], axis="height", start_index=1, end_index=-1, stride=2)
    masks = {
        "begin_masks": [False, True, False],
        "end_masks": [False, False, True],
        "squeeze_masks": [True, False, False],
    }
    layer(
        "slice_static", [X[0]], X[0, -2, :3:2, 2:], begin_ids=[-2, 1, 2], end_ids=[0, 3, 1], strides=[1, 2, 1], **masks
    )
    layer(
        "slice_dynamic", [X[0], torch.tensor([1, 0, 2])], X[0, 1, :3, 2:], end_ids=[0, 3, 1], strides=[1, 1, 1], **masks
    )
    layer("slice_by_size", [X, torch.tensor([2])], X[:, :, 2:4], axis=2, size=2)
    layer("sliding_windows", [X], X.unfold(2, 2, 3).movedim(4, 3), axis=2, window_size=2, step=3)
    layer("split", [X], X.chunk(2, 1))
    layer("split_nd", [X], X.split([1, 5], -1), axis=-1, split_sizes=[1, 5])
    rows = torch.tensor([[2, -1], [0, 1]])
    layer("gather", [X, rows], X[:, :, rows], axis=2)
    pairs = torch.tensor([[1, 3], [0, 2]])
    layer("gather_nd", [X, pairs], X[pairs[:, 0], pairs[:, 1]])
    order = UNIT.argsort(1)
    layer("gather_along_axis", [UNIT, order], UNIT.gather(1, order), axis=1)
    layer("scatter_nd", [X, pairs, POSITIVE[0, :2]], X.index_put(tuple(pairs.T), POSITIVE[0, :2]))
    columns = torch.tensor([3, 0])
    layer(
        "scatter", [UNIT, columns, UNIT[:, :2]], UNIT.index_add(1, columns, UNIT[:, :2], alpha=-1), axis=1, mode="SUB"
    )
    for mode, name in {"ADD": "sum", "MUL": "prod", "MAX": "amax", "MIN": "amin"}.items():
        layer("scatter_along_axis", [UNIT, order, -UNIT], UNIT.scatter_reduce(1, order, -UNIT, name), axis=1, mode=mode)
    flipped = torch.stack(
        [torch.cat([row[:count].flip(0), row[count:]]) for row, count in zip(UNIT, [3, 5, 1], strict=True)]
    )
    layer("reverse_sequence", [UNIT, torch.tensor([3, 5, 1])], flipped, batch_axis=0, seq_axis=1)
    layer("one_hot", [pairs], functional.one_hot(pairs, 4) * 3 - 1, one_hot_vector_size=4, on_value=2.0, off_value=-1.0)
    layer("matrix_band_part", [X], X.triu(-1), num_lower=1, num_upper=-1)
    layer("upper_triangular", [X], X.triu(1), k=1)
    layer("lower_triangular", [X], X.tril(-1), k=-1)
    layer("where_nonzero", [UNIT.round()], UNIT.round().nonzero())
    layer("argmax", [X], X.argmax(1), axis=1, keepdims=False)
    layer("argmin", [X], X.argmin(-1, True), axis=-1)
    layer("argsort", [X], X.argsort(2, descending=True), axis=2, descending=True)
    layer("topk", [X], tuple(X.topk(2, 1, largest=False)), k=2, axis=1, use_bottom_k=True)


def parts(module, name, order):
    gates = getattr(module, name).chunk(len(order))
    return [gates[index].numpy() for index in order]


@torch.no_grad()
def recurrent():
    steps = torch.randn(5, 2, 4)
    sizes = {"hidden_size": 3, "input_size": 4}

    def five(*tensors):
        return [tensor[..., None, None] for tensor in tensors]

    rnn = torch.nn.RNN(4, 3, nonlinearity="relu").requires_grad_(False)
    first = torch.randn(1, 2, 3)
    weights = {"W_x": rnn.weight_ih_l0, "W_h": rnn.weight_hh_l0, "b": rnn.bias_ih_l0 + rnn.bias_hh_l0}
    layer(
        "simple_rnn",
        five(steps, first),
        five(*rnn(steps, first)),
        **weights,
        **sizes,
        activation="RELU",
        output_all=True,
    )

    # Core ML resets the state before its product, and PyTorch after. The two agree where that matrix is diagonal.
    gru = torch.nn.GRU(4, 3).requires_grad_(False)
    gru.weight_hh_l0[6:] = torch.diag(torch.randn(3))
    gru.bias_hh_l0.zero_()
    weights = {
        key: parts(gru, f"{name}_l0", [1, 0, 2])
        for key, name in [("W_x", "weight_ih"), ("W_h", "weight_hh"), ("b", "bias_ih")]
    }
    _, last = gru(steps.flip(0))
    layer("gru", five(steps), five(last, last), **weights, **sizes, inner_activation="SIGMOID", reverse_input=True)

    def lstm_weights(lstm, suffix="", ending=""):
        getattr(lstm, f"bias_hh_l0{suffix}").zero_()
        names = [("W_x", "weight_ih"), ("W_h", "weight_hh"), ("b", "bias_ih")]
        return {key + ending: parts(lstm, f"{name}_l0{suffix}", [0, 1, 3, 2]) for key, name in names}

    lstm = torch.nn.LSTM(4, 3).requires_grad_(False)
    weights = lstm_weights(lstm)
    outputs, state = lstm(steps, (first, -first))
    layer("unilstm", five(steps, first, -first), five(outputs, *state), **weights, **sizes, output_all=True)
    both = torch.nn.LSTM(4, 3, bidirectional=True).requires_grad_(False)
    weights = lstm_weights(both) | lstm_weights(both, "_reverse", "_back")
    outputs, (hidden, cell) = both(steps)
    layer(
        "bidirlstm",
        five(steps),
        five(outputs, hidden[:1], cell[:1], hidden[1:], cell[1:]),
        **weights,
        **sizes,
        output_all=True,
    )


def control_flow():
    def inside(network):
        return NeuralNetworkBuilder(nn_spec=network, disable_rank5_shape_mapping=True)

    for condition in (0.0, -2.0):
        inputs = {"x": UNIT, "condition": torch.tensor([condition])}
        builder = builder_for(inputs, ["y", "z"])
        builder.add_copy("start", "x", "z")
        branch = builder.add_branch("branch", "condition").branch
        then = inside(branch.ifBranch)
        then.add_sin("sin", "x", "y")
        then.add_copy("change", "y", "z")
        inside(branch.elseBranch).add_cos("cos", "x", "y")
        save(
            "branch",
            builder.spec,
            inputs,
            {"y": UNIT.sin() if condition else UNIT.cos(), "z": UNIT.sin() if condition else UNIT},
        )

    start = torch.tensor([1.5])
    for count, has_condition, turns in [(3, False, 3), (0, True, 6), (4, True, 4)]:
        builder = builder_for({"x": start}, ["y"])
        builder.add_copy("start", "x", "y")
        loop = builder.add_loop("loop", max_iterations=count).loop
        body = inside(loop.bodyNetwork)
        body.add_add_broadcastable("add", ["y", "x"], "sum")
        body.add_copy("carry", "sum", "y")
        if has_condition:
            inside(loop.conditionNetwork).add_less_than("below", "y", "goes_on", alpha=10.0)
            loop.conditionVar = "goes_on"
        save("loop", builder.spec, {"x": start}, {"y": start * (turns + 1)})


if __name__ == "__main__":
    from network_models import whole_models

    for topic in (elementwise, reductions_and_norms, products, images, shaping, indexing, recurrent, control_flow):
        topic()
    whole_models(save)
