"""JAX as a judge: its parser verifies a StableHLO module, and its compiler runs it."""

import os
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

stablehlo.register_stablehlo_passes()
UNQUANTIZE = "func.func(stablehlo-legalize-quantized-op-to-qdq,stablehlo-legalize-quant-to-math)"


def parsed(text, *passes):
    with mlir.make_ir_context(), ir.Location.unknown():
        # JAX loads the dialect of quantized types only for a pass that needs it.
        PassManager.parse("builtin.module(vhlo-legalize-to-stablehlo)").run(ir.Module.create().operation)
        module = ir.Module.parse(text)
        assert module.operation.verify()
        PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)
    return module


def generic(text):
    return parsed(text).operation.get_asm(print_generic_op_form=True)


def portable(text, version=None):
    """As `jax.export` serializes a module."""
    module = parsed(text)
    return _jax.mlir.serialize_portable_artifact(module, version or stablehlo.get_current_version(), True)


def tensor_type(array):
    element = array.dtype.name.replace("uint", "ui").replace("int", "i").replace("float", "f").replace("bool", "i1")
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"


def run(text, arrays):
    passes = []
    if "!quant." in text:
        passes += [UNQUANTIZE, "func.func(chlo-legalize-to-stablehlo)"]
    if is_free := "?" in text.replace(", ?>", "") and "bounds" not in text:
        passes += ["stablehlo-refine-arguments{types='" + ",".join(map(tensor_type, arrays)) + "'}"]
    module = mlir.module_to_bytecode(parsed(text, *passes))
    if is_free:
        module = _jax.mlir.refine_polymorphic_shapes(module)
    device = jax.devices()[0]
    with jax.enable_x64():
        results = device.client.compile_and_load(module, [device]).execute(list(map(jax.device_put, arrays)))
        return [np.asarray(own) for own in results]


class JaxJudge:
    """For a module that Tensorlathe has written."""

    def __init__(self, path):
        self.text = Path(path).read_text()
        self.module = parsed(self.text)
        self.main = self.module.body.operations[0]
        self.inputs, self.outputs = (
            [ir.DictAttr(own)["tensorlathe.name"].value for own in self.main.attributes[key]]
            if key in self.main.attributes
            else []
            for key in ("arg_attrs", "res_attrs")
        )

    def free_axes(self):
        shapes = (ir.RankedTensorType(own.type).shape for own in self.main.arguments)
        return {name: [size < 0 for size in shape] for name, shape in zip(self.inputs, shapes, strict=True)}

    def run(self, inputs):
        return dict(zip(self.outputs, run(self.text, [inputs[name] for name in self.inputs]), strict=True))
