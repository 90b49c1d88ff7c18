"""Runs exported programs in PyTorch."""

from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, TensorArgument
from torch.utils import _pytree as pytree

from .._arrays import Arrays
from . import File

NAME = f"PyTorch {torch.__version__}"


class _Runner:
    def __init__(self, file: File) -> None:
        self._file = file
        self._program = torch.export.load(file.path)
        self._module = self._program.module()
        self._first_buffers = [(buffer, buffer.clone()) for buffer in self._module.buffers()]

    def _arguments(self, tensors: list[Any]) -> Any:
        """The positional and the keyword arguments, with those that exporting has fixed."""
        given = iter(tensors)

        def leaf(argument: Any) -> Any:
            if isinstance(argument, ConstantArgument):
                return argument.value
            return next(given) if isinstance(argument, TensorArgument) else next(given).item()

        specs = self._program.graph_signature.input_specs
        leaves = [leaf(spec.arg) for spec in specs if spec.kind == InputKind.USER_INPUT]
        return pytree.tree_unflatten(leaves, self._program.call_spec.in_spec)

    def run(self, inputs: Arrays) -> Arrays:
        tensors = {name: torch.tensor(inputs[name]) for name in self._file.inputs}
        args, kwargs = self._arguments(list(tensors.values()))
        with torch.no_grad():
            leaves = pytree.tree_leaves(self._module(*args, **kwargs))
            results = [_array(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor | int | float)]
            for buffer, first in self._first_buffers:
                if not torch.equal(buffer, first):
                    buffer.copy_(first)
        # The further outputs are the inputs that the program has changed in place.
        results += [_array(tensors[name.rpartition("_updated")[0]]) for name in self._file.outputs[len(results) :]]
        return dict(zip(self._file.outputs, results, strict=True))

    def inner_tensors(self, inputs: Arrays, names: list[str]) -> Arrays:
        return {}


def _array(leaf: Any) -> Any:
    return np.array(leaf.numpy(force=True) if isinstance(leaf, torch.Tensor) else leaf)


def load(file: File) -> _Runner:
    return _Runner(file)
