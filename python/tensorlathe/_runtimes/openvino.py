"""Runs OpenVINO's models in its runtime, on the CPU."""

import os

from .._arrays import Arrays
from . import File

# Importing the package would otherwise tell Intel of it, which a check of a model should not do.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import openvino

NAME = f"OpenVINO {openvino.__version__.partition('-')[0]}"
#: By default the runtime computes in `bfloat16` where it can, and rounds caches and some inputs of products to 8 bits.
_IN_FULL_PRECISION = {
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    "KV_CACHE_PRECISION": "f32",
}


class _Runner:
    """Inputs and outputs go by position, since a tensor may have no name in the runtime."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._compiled = openvino.Core().compile_model(str(file.path), "CPU", _IN_FULL_PRECISION)

    def run(self, inputs: Arrays) -> Arrays:
        # A new request starts from the state that the file holds.
        outputs = self._compiled.create_infer_request().infer([inputs[name] for name in self._file.inputs])
        return dict(zip(self._file.outputs, outputs.to_tuple(), strict=True))

    def inner_tensors(self, inputs: Arrays, names: list[str]) -> Arrays:
        model = openvino.Core().read_model(str(self._file.path))
        ports = {}
        for layer in model.get_ops():
            for port in layer.outputs():
                ports.update(dict.fromkeys(port.get_names() or [layer.get_friendly_name()], port))
        names = [name for name in names if name in ports]
        if not names:
            return {}
        results = [openvino.opset1.result(ports[name]) for name in names]
        probe = openvino.Model(results, model.get_sinks(), model.get_parameters())
        compiled = openvino.Core().compile_model(probe, "CPU", _IN_FULL_PRECISION)
        outputs = compiled([inputs[name] for name in self._file.inputs])
        return {name: outputs[position] for position, name in enumerate(names)}


def load(file: File) -> _Runner:
    return _Runner(file)
