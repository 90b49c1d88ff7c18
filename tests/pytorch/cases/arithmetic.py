"""Elementwise ops, reductions, products, ranges, losses and linear algebra, with free sizes."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_case import Case, bools, floats, ints


def promotion() -> Case:
    def run(x: Tensor, i: Tensor, small: Tensor, mask: Tensor, scalar: Tensor) -> tuple[Tensor, ...]:
        return (
            *(x * i, i / 2, i + 0.5, i // -3, i % -3, torch.fmod(i, 3), i.div(3, rounding_mode="trunc"), i**2),
            *(small + i, small * scalar, small + 1, small < 2.5, small > scalar, x.add(i, alpha=2), 1 - x, i.exp()),
            *(mask + mask, mask * x, mask + 1, ~mask, mask ^ (x > 0), mask.sum(-1), mask.cumsum(-1), mask.any(0)),
            *(torch.where(mask, i, 0.5), torch.where(mask, 1, 0), i.clamp(-1.5, 2), x.long(), x.bool(), i.type_as(x)),
            *(x * x.shape[1], i.float() / x.shape[0], torch.maximum(x, i), (i * 1.0) // 0.1),
        )

    sizes = ("batch", "length")
    small = ints(*sizes, dtype=torch.int32)
    return Case(run, [floats(*sizes), ints(*sizes, low=-9), small, bools(*sizes), torch.tensor(3)])


def activations() -> Case:
    def run(x: Tensor, slopes: Tensor) -> tuple[Tensor, ...]:
        plain = (F.relu6, F.gelu, F.silu, F.mish, F.hardswish, F.hardsigmoid, F.selu, F.logsigmoid, F.softshrink)
        return (
            *(function(x) for function in (*plain, torch.erfc, torch.expm1, torch.trunc, torch.sign, torch.asinh)),
            *(F.gelu(x, approximate="tanh"), F.celu(x, 2.0), F.softplus(x, 2, 3), F.hardtanh(x, -2, 3), F.glu(x, 1)),
            *(F.prelu(x, slopes), x.softmax(1), x.log_softmax(-1), x.abs().log2(), x**3, torch.lerp(x, -x, 0.75)),
        )

    return Case(run, [floats("batch", 4, "length", low=-7, high=7), floats(4)], decompose="both")


def reductions() -> Case:
    def run(x: Tensor) -> tuple[Tensor, ...]:
        return (
            *(x.sum(), x.mean((0, 2), keepdim=True), x.amin(1), x.argmax(), *x.max(-1), x.prod(1), x.logsumexp(-1)),
            *(x.var(-1), *torch.std_mean(x, (0, 2), correction=0), x.norm(3, dim=-1), F.normalize(x, dim=-1)),
            *(x.cumsum(-1), x.cumprod(-1), *x.cummax(-1), x.diff()),
            *(*x.sort(), *x.topk(2, 1, largest=False), *x.median(-1)),
        )

    return Case(run, [floats("batch", 3, "length")])


def products() -> Case:
    def run(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        return (
            *(F.linear(x, weight, bias), x @ bias, torch.baddbmm(bias, x, x.mT @ x, beta=0.5, alpha=2)),
            *(torch.einsum("bik,bjk->bij", x, x), torch.tensordot(x, x, ([0, 1], [0, 1])), torch.cdist(x, x + 1)),
            *(F.cosine_similarity(x, bias, -1), torch.linalg.cross(x, x * bias)),
        )

    return Case(run, [floats("batch", "length", 3), floats(3, 3), floats(3)])


def ranges() -> Case:
    def run(x: Tensor) -> tuple[Tensor, ...]:
        batch, length = x.shape
        return (
            *(x + torch.arange(length), torch.arange(length, -1, -2), torch.arange(0.5, length, 0.75)),
            *(x[:, :1] * torch.linspace(-1, 1, 4), x @ torch.eye(length), torch.full((batch, 2), length)),
            *(x.new_ones(length, batch), torch.zeros_like(x, dtype=torch.int32)),
            torch.bucketize(x, torch.linspace(-1, 1, 5)),
        )

    return Case(run, [floats("batch", "length")])


def losses() -> Case:
    def run(x: Tensor, classes: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        return (
            F.cross_entropy(x, classes, weight, ignore_index=1, label_smoothing=0.1),
            F.nll_loss(x, classes, reduction="none"),
            *(F.binary_cross_entropy_with_logits(x, x.cos().abs()), F.smooth_l1_loss(x, -x), F.mse_loss(x, x.sin())),
        )

    return Case(run, [floats("batch", 4, "length"), ints("batch", "length", high=4), floats(4, low=0.5, high=2)])


def linear_algebra() -> Case:
    def run(x: Tensor) -> tuple[Tensor, ...]:
        positive = x @ x.mT + torch.eye(3)
        return (x.det(), torch.linalg.solve(positive, x), positive.inverse(), torch.linalg.cholesky(positive))

    return Case(run, [floats("batch", 3, 3)])


def singular_values() -> Case:
    return Case(torch.linalg.svdvals, [floats("batch", 3, 3)], refused="linalg_svdvals")
