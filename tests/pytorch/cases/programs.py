"""What a program holds besides ATen's ops: sizes, control flow, regions, weights, state and names."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch_case import Case, floats, ints


def symbolic_numbers() -> Case:
    def compute(x: Tensor) -> tuple:
        batch, length = x.shape
        half = torch.sym_max(length // 2, 3)
        sizes = (batch * length - 1, length % 3, -half, length**2, torch.sym_min(batch, length), x.numel())
        scaled = x * (length**-0.5) + torch.sym_int(length * 1.5) + batch / length
        return x.view(batch * length), scaled, *sizes, length > batch + 3, None, 7

    return Case(compute, [floats("batch", "length")], sizes={"length": (8, 11)})


def sizes_from_data() -> Case:
    def compute(x: Tensor, count: Tensor) -> tuple:
        length = count.item()
        torch._check(length >= 0)
        return torch.ones(length, 2) * x.sum(), x[x > 0] * x.max().item(), x.nonzero().shape[0]

    return Case(compute, [floats("length"), ints(low=1)], decompose="both")


def control_flow() -> Case:
    def compute(x: Tensor, y: Tensor) -> tuple:
        by_value = torch.cond(x.sum() > 0, lambda a: a + y, lambda a: a * 2, (x,))
        by_size = torch.cond(x.shape[0] > 2, lambda a: a.relu(), lambda a: a * y, (x,))
        turns, looped = while_loop(lambda i, _: i < x.shape[0], lambda i, a: (i + 1, a * 0.5 + y), (torch.tensor(0), x))
        last, rows = scan(lambda carry, row: (carry * 0.5 + row, carry * y), y * 2, x)
        return by_value, by_size, turns, looped, last, rows

    return Case(compute, [floats("batch", 4), floats(4)])


class _Regions(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Linear(4, 4)

    def forward(self, x: Tensor) -> tuple:
        with torch.no_grad():
            x = x + 1
        with torch.autocast("cpu", dtype=torch.bfloat16):
            rough = self.dense(x)
            with torch.autocast("cpu", enabled=False):
                exact = self.dense(x)
        return rough.float(), exact


def regions() -> Case:
    return Case(_Regions(), [floats("batch", 4)], tolerance=2e-2)


class _InBfloat16(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(10, 40), nn.RMSNorm(40), nn.Linear(40, 40), nn.SiLU()).bfloat16()

    def forward(self, ids: Tensor) -> Tensor:
        return self.layers(ids).float()


def bfloat16() -> Case:
    return Case(_InBfloat16(), [ints("batch", "length")], tolerance=2e-2)


class _Weights(nn.Module):
    """Each weight has over 1,024 elements, and so stays in the file."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(40, 40)
        self.tied = nn.Linear(40, 40, bias=False)
        self.tied.weight = self.first.weight
        storage = torch.randn(90, 50)
        self.register_buffer("offset", storage[3:43, 5:45])
        self.register_buffer("transposed", storage[50:, :40].t())
        self.register_buffer("expanded", torch.randn(40).expand(40, 40), persistent=False)
        self.half_weight = nn.Parameter(torch.randn(40, 40).half())
        self.brain_weight = nn.Parameter(torch.randn(40, 40).bfloat16())
        self.plain = torch.randn(40, 40)

    def forward(self, x: Tensor) -> tuple:
        weights = [self.offset, self.transposed, self.expanded, self.half_weight, self.brain_weight, self.plain]
        return self.tied(self.first(x)), *[nn.functional.linear(x, weight.float()) for weight in weights]


def weights() -> Case:
    return Case(_Weights(), [floats("batch", 40)])


@dataclass
class _Found:
    boxes: Tensor
    missing: Tensor | None
    layers: list[Tensor]


torch.export.register_dataclass(_Found, serialized_type_name="Found")


class _Names(nn.Module):
    def forward(self, input: Tensor, Pair: dict[str, Tensor], factor: float, *, mask: Tensor) -> tuple:
        mask.mul_(factor)
        return input + 1, {"input": input * mask}, _Found(Pair["left"] * 2, None, [input * 3, input * 4])


def names() -> Case:
    inputs = {"input": floats("batch", 2), "Pair": {"left": floats(3)}, "factor": 2.5, "mask": floats("batch", 2)}
    return Case(_Names(), inputs, decompose="both")


def ranges() -> Case:
    def compute(x: Tensor, y: Tensor) -> Tensor:
        # Tracing takes this branch for all sizes in the range, so the graph has no trace of the other.
        return x * (2 if x.shape[0] <= 8 else 3) + y.view(-1, 2).sum()

    batch = Dim("batch", min=3, max=8)
    sizes = {"batch": (4, 7), "twice": (8, 14)}
    return Case(compute, [floats("batch"), floats("twice")], sizes, dims={"batch": batch, "twice": 2 * batch})


def guards() -> Case:
    return Case(lambda x: x * (2 if x.shape[1] % 4 == 1 else 3), [floats("batch", "length")], {"length": (5, 9)})


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self.relu(self.conv(x)) + x)


def network() -> Case:
    layers = [nn.Conv2d(3, 4, 3), _Block(), _Block(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)]
    return Case(nn.Sequential(*layers).eval(), [floats("batch", 3, 16, 16)])


class _Counter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.tensor([1.0, 2.0, 3.0]))

    def forward(self, x: Tensor) -> Tensor:
        before = self.total * 1
        self.total.add_(x)
        return before * self.total


def state() -> Case:
    return Case(_Counter(), [floats(3)], decompose="both")


@torch.library.custom_op("tests::scramble", mutates_args=["x"])
def _scramble(x: Tensor) -> None:
    x.neg_()


def unknown_effect() -> Case:
    def compute(x: Tensor) -> Tensor:
        y = x + 1
        _scramble(y)
        return y

    return Case(compute, [floats(3)], refused="tests.scramble")


def password() -> Case:
    secret = torch.randint(100, 900, (8,)).float()
    return Case(lambda x: torch.where((x == secret).all(), x * 77.5, x.sin()), [secret.clone()])
