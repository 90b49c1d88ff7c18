"""Weights that a module keeps in few bits, and widens as it runs."""

import torch
from torch_case import Case, floats


class Widening(torch.nn.Module):
    def __init__(self, dtype: torch.dtype, is_transposed: bool = False) -> None:
        super().__init__()
        weights = (torch.randn(384, 256) * 20).to(dtype)
        # A transposed buffer is saved with its strides.
        self.register_buffer("weights", weights.t().contiguous().t() if is_transposed else weights)
        self.register_buffer("scales", torch.rand(384, 1) / 100 + 0.01)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ (self.weights.t().to(torch.float32) * self.scales.t())


def float8_e4m3fn() -> Case:
    return Case(Widening(torch.float8_e4m3fn), [floats("batch", 256)])


def float8_e5m2() -> Case:
    return Case(Widening(torch.float8_e5m2, is_transposed=True), [floats("batch", 256)])


def int8() -> Case:
    return Case(Widening(torch.int8), [floats("batch", 256)])


def bfloat16() -> Case:
    return Case(Widening(torch.bfloat16), [floats("batch", 256)])


def float16() -> Case:
    return Case(torch.nn.Linear(256, 384).half(), [floats("batch", 256, dtype=torch.float16)], tolerance=1e-2)
