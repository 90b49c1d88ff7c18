"""Builds the models of `family_models` with seeded weights, for a script that converts them. This needs PyTorch."""

import json
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import family_models
import numpy as np
import torch
from vision_modules import randomize_constant_parameters

#: Each output must differ between the two runs by this share of its largest value. Otherwise a constant could pass.
LEAST_VARIATION = 0.02
CALIBRATION_BATCH = 8


@dataclass
class Family:
    name: str
    module: torch.nn.Module
    #: The inputs of two runs.
    input_sets: list[tuple[torch.Tensor, ...]]

    def exported(self) -> torch.export.ExportedProgram:
        return torch.export.export(self.module, self.input_sets[0])


def draw(shape: family_models.Input, batch: int = 1) -> torch.Tensor:
    if shape[0] == "tokens":
        return torch.randint(family_models.VOCABULARY, shape[1:], dtype=torch.int32)
    # Noise alone would average out to the same features in every run, so each channel has a level too.
    levels = torch.randn(batch, shape[1], *[1] * (len(shape) - 2))
    return torch.randn(batch, *shape[1:]) + levels


def calibrate_batch_norms(module: torch.nn.Module, shapes: list[family_models.Input]) -> None:
    norms = [part for part in module.modules() if isinstance(part, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1.0
        norm.training = True
    # A module without batch norms need not take a batch.
    if norms and not any(shape[0] == "tokens" for shape in shapes):
        module(*[draw(shape, CALIBRATION_BATCH) for shape in shapes])
    for norm in norms:
        norm.training = False
        norm.running_var += 0.2 * norm.running_var.mean()


@torch.no_grad()
def build(name: str) -> Family:
    torch.manual_seed(0)
    module, shapes = getattr(family_models, name)()
    module.eval()
    # The libraries' initial weights are too small for attention or a deep branch to make a difference.
    for parameter in module.parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=1.2 * parameter[0].numel() ** -0.5)
    randomize_constant_parameters(module)
    calibrate_batch_norms(module, shapes)
    return Family(name, module.requires_grad_(False), [tuple(map(draw, shapes)) for _ in range(2)])


def save_runs(family: Family, folder: Path) -> None:
    """Writes what `families.runs` reads."""
    output_sets = []
    for run, inputs in enumerate(family.input_sets):
        outputs = family.module(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        output_sets.append(outputs)
        groups = {"input": inputs, "output": outputs}
        arrays = {f"{kind}_{index}": x.numpy() for kind, group in groups.items() for index, x in enumerate(group)}
        np.savez(folder / f"run_{run}.npz", **arrays)
    for first, second in zip(*output_sets, strict=True):
        assert (first - second).abs().max() > LEAST_VARIATION * first.abs().max(), "an output is nearly constant"


def convert_each(convert: Callable[[Family, Path], None]) -> None:
    """Reads a JSON list of `[name, folder]`, and has `convert` write each model into its folder.

    A model that fails leaves its error beside the folder, so that the others are still tested."""
    torch.set_num_threads(1)
    for name, destination in json.load(sys.stdin):
        with tempfile.TemporaryDirectory(dir=Path(destination).parent) as scratch:
            folder = Path(scratch, "case")
            folder.mkdir()
            try:
                family = build(name)
                save_runs(family, folder)
                convert(family, folder)
                folder.rename(destination)
            except Exception:
                Path(f"{destination}.error").write_text(traceback.format_exc())
