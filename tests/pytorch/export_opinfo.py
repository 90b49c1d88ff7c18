"""Exports PyTorch's own test samples of each op, with what eager PyTorch gives. This runs in PyTorch's environment.

    python export_opinfo.py FOLDER SAMPLES [OP ...]

Each op gets a folder. For its sample 3, that holds `3.pt2`, the arrays in `3.npz`, and a record in `3.json`. Some
samples also get `3.core.pt2`, which is decomposed to Core ATen. What is already there is kept.
"""

import json
import logging
import random
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

#: Decomposing takes several times as long as exporting, so only one sample in this many is decomposed too.
DECOMPOSED_EVERY = 8


class Call(torch.nn.Module):
    """Calls an op on a sample, whose tensors are the inputs. A complex result is given as pairs of floats."""

    def __init__(self, op: Callable[..., Any], sample: Any) -> None:
        super().__init__()
        leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

        def call(tensors: Any) -> Any:
            given = iter(tensors)
            filled = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            first, args, kwargs = pytree.tree_unflatten(filled, structure)
            return pytree.tree_leaves(op(first, *args, **kwargs))

        self.call = call
        self.inputs = lambda: tuple(fresh(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor))

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        results = [result for result in self.call(tensors) if result is not None]
        return tuple(torch.view_as_real(result.resolve_conj()) if is_complex(result) else result for result in results)


def fresh(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def is_complex(result: Any) -> bool:
    return isinstance(result, torch.Tensor) and result.is_complex()


def as_array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.detach().to_dense().resolve_conj().resolve_neg()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def ops_of(program: ExportedProgram) -> list[Any]:
    return [node.target for node in program.graph.nodes if isinstance(node.target, torch._ops.OpOverload)]


def is_core(program: ExportedProgram) -> bool:
    ops = [op for op in ops_of(program) if "assert" not in op.name() and "sym_constrain" not in op.name()]
    return all(torch.Tag.core in op.tags for op in ops)


def has_free_values(program: ExportedProgram, module: Call) -> bool:
    """Whether the results are drawn at random or left uninitialized, so that only their types can be compared."""
    ops = ops_of(program)
    if any("empty" in op.name() for op in ops):
        return True
    if not any(torch.Tag.nondeterministic_seeded in op.tags for op in ops):
        return False
    runnable = program.module()
    first, *others = ([as_array(result).tobytes() for result in runnable(*module.inputs())] for _ in range(8))
    return any(other != first for other in others)


def export_sample(op: Any, sample: Any, stem: Path, decompositions: Any) -> dict[str, Any]:
    module = Call(op, sample)
    arrays = {f"input_{index}": as_array(tensor) for index, tensor in enumerate(module.inputs())}
    arrays |= {f"output_{index}": as_array(result) for index, result in enumerate(module(*module.inputs()))}
    program = torch.export.export(module, module.inputs())
    torch.export.save(program, f"{stem}.pt2")
    np.savez(f"{stem}.npz", **arrays)
    record = {
        "forms": {"pt2": is_core(program)},
        "ops": sorted({str(op) for op in ops_of(program)}),
        "has_free_values": has_free_values(program, module),
        "is_complex": any(is_complex(result) for result in module.call(module.inputs())),
    }
    if decompositions and not is_core(program):
        try:
            decomposed = program.run_decompositions(decompositions)
            torch.export.save(decomposed, f"{stem}.core.pt2")
            record["forms"]["core.pt2"] = is_core(decomposed)
        except Exception as error:
            record["not_decomposed"] = repr(error)[:200]
    return record


def export_op(op: Any, folder: Path, most: int, decompositions: Any) -> None:
    """Takes the samples in a shuffled order, so that a few of them cover the op's arguments."""
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    samples = list(enumerate(op.sample_inputs("cpu", torch.float32)))
    random.Random(0).shuffle(samples)
    for place, (index, sample) in enumerate(samples[:most]):
        path = folder / f"{index}.json"
        if path.exists():
            continue
        try:
            is_decomposed = place % DECOMPOSED_EVERY == 0
            record = export_sample(op, sample, folder / str(index), decompositions if is_decomposed else None)
        except Exception as error:
            record = {"forms": {}, "not_exported": repr(error)[:200]}
        path.write_text(json.dumps({**record, "place": place, "of": len(samples), "sample": sample.summary()}))


def main(folder: str, most: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    decompositions = torch.export.default_decompositions().materialize()
    for op in op_db:
        if op.supports_dtype(torch.float32, "cpu") and (not names or op.full_name in names):
            export_op(op, Path(folder) / op.full_name, int(most), decompositions)


if __name__ == "__main__":
    main(*sys.argv[1:])
