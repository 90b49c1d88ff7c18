"""Runs StableHLO in XLA, through JAX. A module that JAX did not export needs calls that are private to it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.export
import numpy as np
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager
from numpy.typing import NDArray

from .._arrays import Arrays
from . import File

NAME = f"JAX {jax.__version__}"
_UNQUANTIZE = "func.func(stablehlo-legalize-quantized-op-to-qdq,stablehlo-legalize-quant-to-math)"
_BYTECODE = b"ML\xefR"

stablehlo.register_stablehlo_passes()


def parsed(text: str, *passes: str) -> Any:
    with mlir.make_ir_context(), ir.Location.unknown():
        # JAX loads the dialect of quantized types only for a pass that needs it.
        PassManager.parse("builtin.module(vhlo-legalize-to-stablehlo)").run(ir.Module.create().operation)
        module = ir.Module.parse(text)
        module.operation.verify()
        PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)
    return module


def tensor_type(array: NDArray[Any]) -> str:
    element = array.dtype.name.replace("uint", "ui").replace("int", "i").replace("float", "f").replace("bool", "i1")
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"


def run(text: str, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    passes = []
    if "!quant." in text:
        passes += [_UNQUANTIZE, "func.func(chlo-legalize-to-stablehlo)"]
    has_free_sizes = "?" in text.replace(", ?>", "") and "bounds" not in text
    if has_free_sizes:
        passes += ["stablehlo-refine-arguments{types='" + ",".join(map(tensor_type, arrays)) + "'}"]
    module = mlir.module_to_bytecode(parsed(text, *passes))
    if has_free_sizes:
        module = _jax.mlir.refine_polymorphic_shapes(module)
    device = jax.devices("cpu")[0]
    with jax.enable_x64():
        program = device.client.compile_and_load(module, [device])
        return [np.asarray(result) for result in program.execute([jax.device_put(array, device) for array in arrays])]


def _call(exported: Any, arrays: list[NDArray[Any]]) -> list[Any]:
    if len(arrays) < len(exported.in_avals):
        # JAX drops unused arguments from the module, so the arrays are matched to those that it kept.
        kept = dict(zip(exported.module_kept_var_idx, arrays, strict=True))
        arrays = [kept[at] if at in kept else _zeros(aval) for at, aval in enumerate(exported.in_avals)]
    arguments, keywords = jax.tree.unflatten(exported.in_tree, arrays)
    with jax.enable_x64():
        return list(jax.tree.leaves(exported.call(*arguments, **keywords)))


def _zeros(aval: Any) -> NDArray[Any]:
    return np.zeros([size if isinstance(size, int) else 1 for size in aval.shape], aval.dtype)


class _Runner:
    def __init__(self, file: File) -> None:
        self._file = file
        self._exported = None
        self._text = ""
        content = file.path.read_bytes()
        if content.startswith(_BYTECODE):
            with mlir.make_ir_context() as context:
                self._text = str(stablehlo.deserialize_portable_artifact(context, content))
        elif _BYTECODE in content:
            self._exported = jax.export.deserialize(bytearray(content))
        else:
            self._text = content.decode("utf-8-sig")

    def run(self, inputs: Arrays) -> Arrays:
        arrays = [inputs[name] for name in self._file.inputs]
        results = _call(self._exported, arrays) if self._exported else run(self._text, arrays)
        return {name: np.asarray(result) for name, result in zip(self._file.outputs, results, strict=True)}

    def inner_tensors(self, inputs: Arrays, names: list[str]) -> Arrays:
        return {}


def load(file: File) -> _Runner:
    return _Runner(file)
