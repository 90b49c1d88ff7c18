"""Has coremltools convert the programs that prove our reader, and saves what PyTorch computes. This needs PyTorch.

It reads a JSON list of `[case, folder]`. Each folder gets packages, and the runs that `families.runs` reads."""

import json
import sys
import tempfile
import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from coreml_convert import converted, ct
from coreml_expressions import GROUPS
from coremltools.optimize import coreml as compression
from torch import nn

LABELS = ["ant", "bee", "cat", "dog", "elk"]


def save_run(folder: Path, run: int, inputs, outputs) -> None:
    groups = {"input": inputs, "output": outputs}
    arrays = {f"{kind}_{index}": x.numpy() for kind, group in groups.items() for index, x in enumerate(group)}
    np.savez(folder / f"run_{run}.npz", **arrays)


def exported(module: nn.Module, inputs, **options) -> torch.export.ExportedProgram:
    return torch.export.export(module.eval(), tuple(inputs), **options).run_decompositions({})


def expression_inputs(height: int, width: int, sign: int) -> tuple[torch.Tensor, ...]:
    """Floats `x` and `y`, integers `n`, integers `m` that are not 0, and indices `i`. `x` sums to this `sign`."""
    shape = (2, 3, height, width)
    x = torch.randn(shape)
    y = torch.where(torch.rand(shape) < 0.1, x, torch.randn(shape))
    n = torch.randint(-4, 5, shape)
    m = torch.randint(1, 4, shape) * (2 * torch.randint(2, shape) - 1)
    turn = sign * x.sum().sign()
    return x * turn, y * turn, n.int(), m.int(), torch.randperm(3).int()


class Expressions(nn.Module):
    def __init__(self, expressions) -> None:
        super().__init__()
        self.expressions = list(expressions)

    def forward(self, x, y, n, m, i):
        given = SimpleNamespace(x=x, y=y, n=n, m=m, i=i, p=y.abs() + 0.5, a=x > 0, b=y > 0)
        return tuple(expression(given) for expression in self.expressions)


def expressions(group: str, folder: Path) -> None:
    module = Expressions(GROUPS[group].values())
    is_free = group == "free"
    input_sets = [expression_inputs(6, 8, 1), expression_inputs(*((7, 5) if is_free else (6, 8)), -1)]
    for run, inputs in enumerate(input_sets):
        save_run(folder, run, inputs, module(*inputs))
    free = {axis: torch.export.Dim.DYNAMIC(min=4, max=16) for axis in (2, 3)}
    program = exported(module, input_sets[0], dynamic_shapes=[free] * 4 + [None] if is_free else None)
    # The elementwise ops have the same forms in each version.
    for ios in {"elementwise": [15], "later": [18]}.get(group, [15, 18]):
        converted(program, ios, "float32").save(str(folder / f"ios{ios}.mlpackage"))
    (folder / "names.json").write_text(json.dumps(list(GROUPS[group])))


def network() -> nn.Module:
    layers = [
        nn.Conv2d(3, 16, 3),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, 1, 1),
        nn.Flatten(),
        nn.Linear(128, 48),
        nn.Linear(48, 5),
    ]
    return nn.Sequential(*layers).requires_grad_(False)


def quantized(**options):
    return compression.linear_quantize_weights, compression.OpLinearQuantizerConfig(weight_threshold=400, **options)


def palettized(**options):
    return compression.palettize_weights, compression.OpPalettizerConfig("uniform", weight_threshold=400, **options)


PRUNED = compression.prune_weights, compression.OpMagnitudePrunerConfig(target_sparsity=0.7, weight_threshold=400)
#: The version of iOS for each kind of weights, and the steps that compress them.
COMPRESSIONS = {
    "int8": (16, [quantized(mode="linear")]),
    "uint8_tensor": (16, [quantized(mode="linear", dtype="uint8", granularity="per_tensor")]),
    "palette6": (16, [palettized(nbits=6)]),
    "sparse": (16, [PRUNED]),
    "int8_channels": (18, [quantized(mode="linear")]),
    "int4_blocks": (18, [quantized(dtype="int4", granularity="per_block", block_size=8)]),
    "uint4_blocks": (18, [quantized(mode="linear", dtype="uint4", granularity="per_block", block_size=4)]),
    "palette4": (18, [palettized(nbits=4)]),
    "palette3_groups": (18, [palettized(nbits=3, granularity="per_grouped_channel", group_size=8)]),
    "sparse_int8": (18, [PRUNED, quantized()]),
    "sparse_palette2": (18, [PRUNED, palettized(nbits=2)]),
}


def weights(folder: Path) -> None:
    """PyTorch runs each with the weights that coremltools decodes from it."""
    inputs = [torch.randn(1, 3, 4, 4)]
    module = network()
    program = exported(module, inputs)
    floats = {ios: converted(program, ios, "float32") for ios in (16, 18)}
    for name, (ios, steps) in COMPRESSIONS.items():
        model = floats[ios]
        for position, (compress, settings) in enumerate(steps):
            joint = {"joint_compression": True} if position else {}
            model = compress(model, compression.OptimizationConfig(settings), **joint)
        (case := folder / name).mkdir()
        model.save(str(case / "model.mlpackage"))
        decoded = compression.get_weights_metadata(compression.decompress_weights(model), weight_threshold=400)
        by_shape = {weight.val.shape: torch.tensor(weight.val) for weight in decoded.values()}
        for parameter in module.parameters():
            parameter.data = by_shape.pop(parameter.shape, parameter.data)
        assert not by_shape
        for run in (0, 1):
            inputs = [torch.randn(1, 3, 4, 4)]
            save_run(case, run, inputs, [module(*inputs)])


def classifier(folder: Path) -> None:
    module = network().append(nn.Softmax(1))
    for run in (0, 1):
        levels = torch.randint(256, (1, 3, 4, 4)).float()
        save_run(folder, run, [levels], [module(levels / 50 + torch.tensor([-1.0, -2.0, -3.0]).view(3, 1, 1))])
    picture = ct.ImageType(shape=levels.shape, scale=1 / 50, bias=[-1, -2, -3])
    options = {"inputs": [picture], "classifier_config": ct.ClassifierConfig(LABELS)}
    model = converted(exported(module, [levels]), 15, "float16", **options)
    model.author = "The tests"
    model.save(str(folder / "model.mlpackage"))


class Accumulator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(4, 4).requires_grad_(False)
        self.register_buffer("total", torch.zeros(1, 4))

    def forward(self, x):
        self.total += self.layer(x)
        return self.total * x


def state(folder: Path) -> None:
    module = Accumulator()
    converted(exported(module, [torch.randn(1, 4)]), 18, "float16").save(str(folder / "model.mlpackage"))
    module.total.zero_()
    for run in (0, 1):
        inputs = [torch.randn(1, 4)]
        save_run(folder, run, inputs, [module(*inputs)])


def functions(folder: Path) -> None:
    """Run 0 is that of the function `features`, and run 1 that of the default one."""
    whole = network()
    descriptor = ct.utils.MultiFunctionDescriptor()
    for run, (name, module) in enumerate({"features": whole[:5], "scores": whole}.items()):
        inputs = [torch.randn(1, 3, 4, 4)]
        save_run(folder, run, inputs, [module(*inputs)])
        converted(exported(module, inputs), 18, "float32").save(part := str(folder / f"{name}.mlpackage"))
        descriptor.add_function(part, "main", name)
    descriptor.default_function_name = "scores"
    ct.utils.save_multifunction(descriptor, str(folder / "model.mlpackage"))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for case, destination in json.load(sys.stdin):
        with tempfile.TemporaryDirectory(dir=Path(destination).parent) as scratch, torch.no_grad():
            (folder := Path(scratch, "case")).mkdir()
            torch.manual_seed(0)
            try:
                expressions(case, folder) if case in GROUPS else globals()[case](folder)
                folder.rename(destination)
            except Exception:
                Path(f"{destination}.error").write_text(traceback.format_exc())
