"""JAX as a judge: its parser verifies a StableHLO module, and its compiler runs it."""

from pathlib import Path

from jax._src.lib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tensorlathe._runtimes.xla import parsed, run, tensor_type

__all__ = ["JaxJudge", "generic", "parsed", "portable", "run", "tensor_type"]


def generic(text):
    return parsed(text).operation.get_asm(print_generic_op_form=True)


def portable(text, version=None):
    """Serializes a module to portable bytecode, as `jax.export` does."""
    module = parsed(text)
    return _jax.mlir.serialize_portable_artifact(module, version or stablehlo.get_current_version(), True)


class JaxJudge:
    """Judges a StableHLO module that Tensorlathe has written."""

    def __init__(self, path):
        self.text = Path(path).read_text()
        self.module = parsed(self.text)
        self.main = self.module.body.operations[0]
        self.inputs, self.outputs = (
            [ir.DictAttr(attributes)["tensorlathe.name"].value for attributes in self.main.attributes[key]]
            if key in self.main.attributes
            else []
            for key in ("arg_attrs", "res_attrs")
        )

    def free_axes(self):
        shapes = (ir.RankedTensorType(argument.type).shape for argument in self.main.arguments)
        return {name: [size < 0 for size in shape] for name, shape in zip(self.inputs, shapes, strict=True)}

    def run(self, inputs):
        return dict(zip(self.outputs, run(self.text, [inputs[name] for name in self.inputs]), strict=True))
