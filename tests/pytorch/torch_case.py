"""Describes a case, exports it, and runs it eagerly. This is imported only in PyTorch's environment.

As a script, it takes a list in JSON of `[topic, name, folder]`, and saves each of those cases of `cases/`."""

import copy
import importlib.util
import json
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.utils import _pytree as pytree


class Drawn:
    """An input that is drawn anew for each run. A size that is a text is free."""

    def __init__(self, shape: tuple[int | str, ...], draw: Callable[[list[int]], torch.Tensor]) -> None:
        self.shape = shape
        self.draw = draw


def floats(
    *shape: int | str, low: float | None = None, high: float | None = None, dtype: torch.dtype = torch.float32
) -> Drawn:
    """Normal values, or uniform ones if a bound is given."""
    if low is None and high is None:
        return Drawn(shape, lambda sizes: torch.randn(sizes).to(dtype))
    bounds = (high - 1 if low is None else low, low + 1 if high is None else high)
    return Drawn(shape, lambda sizes: torch.empty(sizes).uniform_(*bounds).to(dtype))


def ints(*shape: int | str, low: int = 0, high: int = 10, dtype: torch.dtype = torch.int64) -> Drawn:
    return Drawn(shape, lambda sizes: torch.randint(low, high, sizes).to(dtype))


def bools(*shape: int | str) -> Drawn:
    return Drawn(shape, lambda sizes: torch.rand(sizes) < 0.5)


@dataclass
class Case:
    #: A module, whose mode is left as it is, or a function.
    model: Callable[..., Any]
    #: The arguments, by position or by keyword. They may be nested.
    inputs: list[Any] | dict[str, Any]
    #: The two values that each free size is run at. The program is exported at the first.
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    #: Whether the program is decomposed to Core ATen. With "both", it is judged before and after that.
    decompose: bool | str = False
    targets: tuple[str, ...] = ("onnx", "tflite")
    tolerance: float = 1e-4
    #: A text that converting must fail with.
    refused: str | None = None
    #: The `Dim` of each free size that has a range, or that follows from another.
    dims: dict[str, Any] = field(default_factory=dict)


class Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def draw_inputs(case: Case, run: int, free_axes: ShapesCollection) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and the keyword arguments of the first run or the second."""

    def size_of(size: int | str) -> int:
        return size if isinstance(size, int) else case.sizes.get(size, (2, 3) if size == "batch" else (5, 7))[run]

    def draw(leaf: Any) -> Any:
        if not isinstance(leaf, Drawn):
            return leaf.clone() if isinstance(leaf, torch.Tensor) else leaf
        tensor = leaf.draw([size_of(size) for size in leaf.shape])
        free = {axis: size for axis, size in enumerate(leaf.shape) if isinstance(size, str)}
        free_axes[tensor] = {axis: case.dims.get(size, Dim.DYNAMIC) for axis, size in free.items()}
        return tensor

    drawn = pytree.tree_map(draw, case.inputs)
    return ((), drawn) if isinstance(drawn, dict) else (tuple(drawn), {})


def arrays_in(tree: Any, kinds: tuple[type, ...] = (torch.Tensor,)) -> list[np.ndarray]:
    leaves = [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, kinds)]
    return [leaf.numpy(force=True).copy() if isinstance(leaf, torch.Tensor) else np.array(leaf) for leaf in leaves]


def save_run(module: torch.nn.Module, arguments: Any, path: Path) -> None:
    """Saves the inputs, the outputs, and what the inputs hold afterwards."""
    inputs = arrays_in(arguments)
    args, kwargs = arguments
    with torch.no_grad():
        outputs = arrays_in(module(*args, **kwargs), (torch.Tensor, bool, int, float))
    groups = {"input": inputs, "output": outputs, "updated": arrays_in(arguments)}
    np.savez(path, **{f"{kind}_{index}": array for kind, group in groups.items() for index, array in enumerate(group)})


def save_case(case: Case, folder: Path) -> None:
    """Writes what `Exported.load` reads."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    module = case.model if isinstance(case.model, torch.nn.Module) else Function(case.model)
    free_axes = ShapesCollection()
    args, kwargs = draw_inputs(case, 0, free_axes)
    program: ExportedProgram = torch.export.export(module, args, kwargs, dynamic_shapes=free_axes)
    if case.decompose == "both":
        torch.export.save(program.run_decompositions(), folder / "decomposed.pt2")
    torch.export.save(program.run_decompositions() if case.decompose is True else program, folder / "model.pt2")

    # Each run starts from the buffers that were saved.
    buffers = [(buffer, copy.deepcopy(buffer)) for buffer in module.buffers()]
    for run, arguments in enumerate([(args, kwargs), draw_inputs(case, 1, ShapesCollection())]):
        save_run(module, arguments, folder / f"run_{run}.npz")
        for buffer, saved in buffers:
            if not torch.equal(buffer, saved):
                buffer.copy_(saved)
    settings = {"targets": case.targets, "tolerance": case.tolerance, "refused": case.refused}
    (folder / "case.json").write_text(json.dumps(settings))


def load_topic(topic: str) -> Any:
    name = f"cases_of_{topic}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, Path(__file__).parent / "cases" / f"{topic}.py")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def save_named_case(topic: str, name: str, folder: Path) -> None:
    """A case that fails leaves its error beside the folder, so that the other cases are still tested."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        try:
            torch.manual_seed(0)
            save_case(getattr(load_topic(topic), name)(), Path(scratch, "case"))
            Path(scratch, "case").rename(folder)
        except Exception:
            folder.with_suffix(".error").write_text(traceback.format_exc())


def main() -> None:
    torch.set_num_threads(1)
    for topic, name, folder in json.load(sys.stdin):
        save_named_case(topic, name, Path(folder))


if __name__ == "__main__":
    # The cases import this file by its name, and must get the same classes.
    importlib.import_module("torch_case").main()
