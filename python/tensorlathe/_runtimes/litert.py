"""Runs TFLite models in LiteRT, or else in TensorFlow's copy of it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Arrays
from . import File

try:
    import ai_edge_litert
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    NAME = f"LiteRT {ai_edge_litert.__version__}"
except ImportError:
    import tensorflow as tf

    Interpreter = tf.lite.Interpreter
    OpResolverType = tf.lite.experimental.OpResolverType
    NAME = f"TensorFlow Lite {tf.__version__}"


class _Runner:
    def __init__(self, file: File) -> None:
        self._file = file

    def run(self, inputs: Arrays) -> Arrays:
        interpreter = Interpreter(str(self._file.path))
        if self._has_several_signatures(interpreter):
            return dict(interpreter.get_signature_runner(self._file.signature)(**inputs))
        self._invoke(interpreter, inputs)
        details = interpreter.get_output_details()
        return {name: _read(interpreter, detail) for name, detail in zip(self._file.outputs, details, strict=True)}

    def inner_tensors(self, inputs: Arrays, names: list[str]) -> Arrays:
        # The tensors inside a delegate cannot be read, so this interpreter has none.
        interpreter = Interpreter(
            str(self._file.path),
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        if self._has_several_signatures(interpreter):
            return {}
        self._invoke(interpreter, inputs)
        details = {detail["name"]: detail for detail in interpreter.get_tensor_details()}
        return {name: _read(interpreter, details[name]) for name in names if name in details}

    def _has_several_signatures(self, interpreter: Any) -> bool:
        return len(interpreter.get_signature_list()) > 1

    def _invoke(self, interpreter: Any, inputs: Arrays) -> None:
        details = dict(zip(self._file.inputs, interpreter.get_input_details(), strict=True))
        for name, detail in details.items():
            interpreter.resize_tensor_input(detail["index"], inputs[name].shape)
        interpreter.allocate_tensors()
        for name, detail in details.items():
            interpreter.set_tensor(detail["index"], inputs[name])
        interpreter.invoke()


def _read(interpreter: Any, detail: dict[str, Any]) -> NDArray[Any]:
    # The binding cannot read an empty tensor.
    if 0 in detail["shape"]:
        return np.empty(detail["shape"], detail["dtype"])
    return np.asarray(interpreter.get_tensor(detail["index"]))


def load(file: File) -> _Runner:
    return _Runner(file)
