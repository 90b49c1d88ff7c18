"""Small PyTorch expressions that lead coremltools to write each op in each form. This needs PyTorch.

Each takes the inputs that `coreml_export.expression_inputs` makes. A group makes one program."""

import functools

import torch
import torchvision
from coreml_convert import double_or_negate
from torch import nn
from torch.nn import functional


@functools.cache
def weight(*shape: int) -> torch.Tensor:
    return torch.randn(shape)


def recurrent(layer: nn.Module):
    layer.requires_grad_(False)

    def run(t):
        outputs, state = layer(t.x[0])
        return torch.cat([part.flatten() for part in (outputs, *(state if isinstance(state, tuple) else [state]))])

    return run


def put(x, indices, values, accumulate):
    return x.index_put(indices, values, accumulate=accumulate)


def overwritten(x, values):
    x = x.clone()
    x[:, 1:3, 2:4] = values[:, :2, :2]
    return x


def sampled(t, **options):
    return functional.grid_sample(t.x, t.y[:, :2].permute(0, 2, 3, 1), **options)


def kept_boxes(t):
    corners = t.x[0, 0, :, :2] / 4
    return torchvision.ops.nms(torch.cat([corners, corners + 1 + t.y[0, 0, :, :2].abs() / 4], 1), t.y[1, 0, :, 0], 0.3)


def is_near(noise, mean, square):
    """Noise has no right value, but its moments have."""
    return torch.stack([noise.mean() - mean, (noise * noise).mean() - square]).abs() < 0.08


def attention(t, **options):
    return functional.scaled_dot_product_attention(t.x, t.y, t.x * t.y, **options)


ELEMENTWISE = {
    "abs": lambda t: t.x.abs() + t.n.abs(),
    "sign": lambda t: t.x.sign() + t.n.sign(),
    "roots": lambda t: t.p.sqrt() + t.p.rsqrt() + t.p.reciprocal(),
    "exponentials": lambda t: t.x.exp() + t.p.log() + t.x.exp2(),
    "circle": lambda t: t.x.sin() + t.x.cos() + (t.x / 8).tan() + t.x.atan(),
    "arcs": lambda t: t.x.tanh().asin() + t.y.tanh().acos() + (t.x / 8).atanh(),
    "hyperbola": lambda t: t.x.sinh() + t.y.cosh() + t.x.tanh() + t.x.erf(),
    "rounding": lambda t: t.x.floor() + 3 * t.y.ceil() + 9 * (t.x * t.y).round(),
    "rectifiers": lambda t: t.x.relu() + functional.relu6(4 * t.y) + functional.leaky_relu(t.x, 0.3),
    "elu": lambda t: functional.elu(t.x) + functional.elu(t.y, 0.5) + functional.selu(t.x),
    "gelu": lambda t: functional.gelu(t.x),
    # coremltools forgets `approximate="tanh"`, but knows the formula.
    "gelu_tanh": lambda t: (z := t.y.sin()) * (0.5 * (1 + torch.tanh(0.7978845608 * (z + 0.044715 * z**3)))),
    "sigmoids": lambda t: t.x.sigmoid() + functional.hardsigmoid(3 * t.y) + functional.silu(t.x * t.y),
    "soft": lambda t: functional.softplus(t.x) + functional.softplus(t.y, 2) + functional.softsign(t.x),
    "prelu": lambda t: functional.prelu(t.x, weight(3)),
    "threshold": lambda t: functional.threshold(t.x, 0.5, 0.5) + functional.threshold(t.y, 0.5, -2),
    "clip": lambda t: t.x.clamp(-0.5, 0.8),
    "floats": lambda t: (t.x - t.y) * t.y / t.p + t.p**t.x + t.x**2,
    "integers": lambda t: (t.n - t.m) * t.m + t.n + t.n ** t.m.abs(),
    "floor_div": lambda t: torch.remainder(t.x, t.p) + torch.remainder(t.n, t.m),
    "extremes": lambda t: t.x.maximum(t.y) + 2 * t.x.minimum(t.y) + t.n.maximum(t.m) + 2 * t.n.minimum(t.m),
    "float_order": lambda t: torch.stack([t.x < t.y, t.x <= t.y, t.x > t.y, t.x >= t.y, t.x == t.y, t.x != t.y]),
    "integer_order": lambda t: torch.stack([t.n < t.m, t.n <= t.m, t.n > t.m, t.n >= t.m, t.n == t.m, t.n != t.m]),
    "logic": lambda t: torch.stack([t.a.logical_and(t.b), t.a.logical_or(t.b), t.a.logical_xor(t.b), ~t.a]),
    "select": lambda t: torch.where(t.a, t.x, t.y) + torch.where(t.b, t.n, t.m),
    "casts": lambda t: (3 * t.x).int() + t.a.int() + t.n.bool().int() + t.x.relu().bool().float(),
}

TENSORS = {
    "reshape": lambda t: t.x.reshape(6, -1) + t.n.reshape(6, 48) + t.a.reshape(6, 48),
    "axes": lambda t: (t.x[:1].squeeze(0) + t.n[:1].squeeze(0) + t.a[:1].squeeze(0)).unsqueeze(1),
    "new_axes": lambda t: t.n.unsqueeze(1) * t.a.unsqueeze(2),
    "transpose": lambda t: t.x.permute(3, 0, 2, 1) + t.n.permute(3, 0, 2, 1) + t.a.permute(3, 0, 2, 1),
    "slices": lambda t: t.x[1:, :, 1:5:2, :-3] + t.n[:1, :, 2:4, 3:] + t.a[1:, :, -2:, :5],
    "inner_slice": lambda t: t.x.flatten()[3:9],
    "picks": lambda t: t.x[:, 1, -1] + t.n[:, 2, 1] + t.a[:, 0, 0],
    "flip": lambda t: t.x.flip(1, 3) + t.n.flip(2) + t.a.flip(0),
    "concat": lambda t: torch.cat([t.x, t.y], 1) + torch.cat([t.n, t.m], 1) + torch.cat([t.a, t.b], 1),
    "split": lambda t: sum(x.split([3, 5], 3)[1] + x.chunk(2, 0)[0][..., :5] for x in (t.x, t.n, t.a)),
    "tile": lambda t: sum(x.repeat(1, 2, 1, 3) for x in (t.x, t.n, t.a)),
    "pad": lambda t: functional.pad(t.x, (1, 2, 0, 3, 1, 0), value=1.5),
    "reflect": lambda t: functional.pad(t.x, (1, 2, 3, 0), "reflect") + functional.pad(t.y, (2, 1, 0, 3), "replicate"),
    "gather": lambda t: t.x.index_select(1, t.i) + t.n.index_select(1, t.i) + t.x[:, t.i - 3],
    "gather_along_axis": lambda t: t.x.gather(2, t.n.abs().long()),
    "gather_nd": lambda t: t.x[t.i % 2, t.i] + t.n[t.i % 2, t.i],
    "scatter_nd": lambda t: put(t.x, (t.i % 2, t.i), t.y[0], False) + put(t.n, (t.i % 2, t.i), t.m[0], False),
    "scatter_sum": lambda t: put(t.x, (t.i % 2, t.i % 2), t.y[0], True),
    "scatter_along_axis": lambda t: t.x.scatter_add(2, t.n.abs().long(), t.y),
    "slice_update": lambda t: overwritten(t.x, t.y),
    "triangles": lambda t: t.x.tril(1) + t.y.triu(2),
    "one_hot": lambda t: functional.one_hot(t.i.long(), 4),
    "sums": lambda t: sum(x.sum((1, 3), keepdim=True) + x.sum(0).sum() for x in (t.x, t.n)),
    "means": lambda t: t.x.mean((1, 3), keepdim=True) + t.y.mean(),
    "products": lambda t: sum(x.prod(1, keepdim=True) + x[0].prod(0) for x in (t.x, t.n)),
    "largest": lambda t: sum(x.amax((1, 2), keepdim=True) + x.amax((0, 1)) for x in (t.x, t.n)),
    "smallest": lambda t: sum(x.amin((1, 2), keepdim=True) + x.amin((0, 1)) for x in (t.x, t.n)),
    "log_sum_exp": lambda t: t.x.logsumexp(2, keepdim=True),
    "norms": lambda t: torch.linalg.vector_norm(t.x, 2, 1) + torch.linalg.vector_norm(t.y, 1, 1),
    "length": lambda t: torch.linalg.vector_norm(t.y, 2, 2, keepdim=True),
    "channel_shuffle": lambda t: torch.cat([t.x, t.y], 1).view(2, 2, 3, 6, 8).transpose(1, 2).reshape(2, 6, 6, 8),
    "argmax": lambda t: sum(x.argmax(1, keepdim=True) + x.argmax(0) for x in (t.x, t.n)),
    "argmin": lambda t: sum(x.argmin(1, keepdim=True) + x.argmin(0) for x in (t.x, t.n)),
    "cumsum": lambda t: t.x.cumsum(2) + t.n.cumsum(1),
    "topk": lambda t: sum(t.x.topk(3, 2)) + sum(t.y.topk(3, 2, largest=False)) + t.n.topk(3, 2)[0],
    "range": lambda t: torch.arange(3, 2000) * t.i[0],
    "uniform": lambda t: is_near(torch.rand_like(t.x.repeat(8, 8, 1, 1)), 1 / 2, 1 / 3),
    "normal": lambda t: is_near(torch.randn_like(t.x.repeat(8, 8, 1, 1)), 0, 1),
    "sort": lambda t: t.x.argsort(2) + t.y.sort(1, descending=True)[0] + t.n.sort(3)[0],
}

LAYERS = {
    "linear": lambda t: functional.linear(t.x, weight(5, 8), weight(5)),
    "matmul": lambda t: t.x @ t.y.mT + t.x[..., :6] @ t.y[..., 2:] + t.x[..., 2:].mT @ t.y[..., :6],
    "both_transposed": lambda t: t.x[..., :6].mT @ t.y[..., 1:7].mT,
    "integer_matmul": lambda t: t.n[..., :6] @ t.m + t.n[..., :6].mT @ t.m + (t.n @ t.m.mT) @ t.m,
    "einsum": lambda t: torch.einsum("nchw,nwhu->nchu", t.x[..., :3], t.y),
    "conv": lambda t: functional.conv2d(t.x, weight(6, 1, 3, 2), weight(6), (2, 1), (1, 2), (1, 2), groups=3),
    "plain_conv": lambda t: functional.conv2d(t.x, weight(4, 3, 3, 3)),
    "padded_conv": lambda t: functional.conv2d(t.x, weight(4, 3, 3, 3), padding=1),
    "biased_conv": lambda t: functional.conv1d(t.x[0], weight(4, 6, 3), weight(4)),
    "uneven_conv": lambda t: functional.conv2d(functional.pad(t.x, (0, 1, 2, 0)), weight(4, 3, 3, 3)),
    "same_conv": lambda t: functional.conv2d(t.x, weight(4, 3, 2, 4), padding="same"),
    "computed_filter": lambda t: functional.conv2d(t.x, t.y[..., :3, :3], padding=1),
    "conv_transpose": lambda t: functional.conv_transpose2d(t.x, weight(3, 2, 3, 2), weight(6), 2, (1, 0), groups=3),
    "plain_conv_transpose": lambda t: functional.conv_transpose2d(t.x, weight(3, 2, 3, 2), dilation=2, padding=1),
    "output_padding": lambda t: functional.conv_transpose2d(t.x, weight(3, 2, 3, 3), None, 2, 1, 1),
    "max_pool": lambda t: functional.max_pool2d(t.x, 3, 2, 1),
    "ceil_max_pool": lambda t: functional.max_pool2d(t.x, 3, 2, 1, ceil_mode=True),
    "avg_pool": lambda t: sum(functional.avg_pool2d(t.x, 3, 2, 1, False, counts) for counts in (True, False)),
    "ceil_avg_pool": lambda t: functional.avg_pool2d(t.x, 3, 2, 1, True, False),
    "softmax": lambda t: t.x.softmax(1) + t.y.log_softmax(-1),
    "batch_norm": lambda t: functional.batch_norm(t.x, weight(3), weight(3).abs(), weight(3) + 1, weight(3) * 2),
    "instance_norm": lambda t: functional.instance_norm(t.x, weight=weight(3), bias=weight(3) + 1),
    "layer_norm": lambda t: functional.layer_norm(t.x, (6, 8), weight(6, 8), weight(6, 8) + 1),
    "plain_layer_norm": lambda t: functional.layer_norm(t.x, (8,)),
    "nearest": lambda t: functional.interpolate(t.x, scale_factor=(2.0, 3.0)),
    "nearest_size": lambda t: functional.interpolate(t.x, (9, 5)),
    "bilinear": lambda t: functional.interpolate(t.x, scale_factor=2.0, mode="bilinear"),
    "bilinear_size": lambda t: functional.interpolate(t.x, (9, 5), mode="bilinear"),
    "bilinear_corners": lambda t: functional.interpolate(t.x, (9, 13), mode="bilinear", align_corners=True),
    "pixel_shuffle": lambda t: functional.pixel_shuffle(t.x.reshape(1, 8, 6, 6), 2),
    "grid_sample": lambda t: sampled(t, align_corners=False) + sampled(t, padding_mode="border", align_corners=True),
    "grid_reflection": lambda t: sum(sampled(t, padding_mode="reflection", align_corners=on) for on in (True, False)),
    "grid_nearest": lambda t: sampled(t, mode="nearest", align_corners=True),
    "attention": lambda t: attention(t) + attention(t, attn_mask=t.y[..., :6]) + attention(t, is_causal=True),
}

RECURRENT = {
    "lstm": recurrent(nn.LSTM(8, 5)),
    "bidirectional": recurrent(nn.LSTM(8, 5, bidirectional=True)),
    "gru": recurrent(nn.GRU(8, 5)),
    "rnn": recurrent(nn.RNN(8, 5)),
}

#: The last two axes of the inputs are free here.
FREE = {
    "reshape": lambda t: sum(x.reshape(x.shape[3], 6, x.shape[2]) for x in (t.x, t.n, t.a)),
    "slices": lambda t: t.x[..., t.x.shape[2] - 3 : t.x.shape[2] - 2],
    "tile": lambda t: sum(x[..., :1].repeat(1, 1, 1, x.shape[2]) for x in (t.x, t.n, t.a)),
    "pad": lambda t: functional.pad(t.x[0, 0, 0], (t.x.shape[2], 1)),
    "range": lambda t: torch.arange(t.x.shape[3]),
    "fill": lambda t: torch.full((t.x.shape[3], 2), 1.5) + torch.ones_like(t.x[0, 0, 0]).unsqueeze(1),
    "conv_transpose": lambda t: functional.conv_transpose2d(t.x, weight(3, 2, 3, 3), weight(2), 2, 1),
    "plain_conv_transpose": lambda t: functional.conv_transpose2d(t.x, weight(3, 2, 3, 3), None, 2, 1),
    "nearest": lambda t: functional.interpolate(t.x, scale_factor=2.0),
    "non_zero": lambda t: t.a.nonzero(),
    "free_uniform": lambda t: is_near(torch.rand_like(t.x.repeat(8, 8, 1, 1)), 1 / 2, 1 / 3),
    "free_normal": lambda t: is_near(torch.randn_like(t.x.repeat(8, 8, 1, 1)), 0, 1),
    "nms": kept_boxes,
    "branch": lambda t: double_or_negate(t.x.sum() > 0, t.y),
}

#: Core ML has these only from iOS 16 on.
LATER = {
    "pixel_unshuffle": lambda t: functional.pixel_unshuffle(t.x, 2),
}

GROUPS = {
    "elementwise": ELEMENTWISE,
    "tensors": TENSORS,
    "layers": LAYERS,
    "recurrent": RECURRENT,
    "free": FREE,
    "later": LATER,
}
