"""Runs ONNX models in ONNX Runtime."""

from typing import Any

import numpy as np
import onnxruntime

from .._arrays import Arrays
from . import File

NAME = f"ONNX Runtime {onnxruntime.__version__}"
_ONLY_FATAL = 4
#: Protobuf's keys for `ModelProto.graph`, `GraphProto.output` and `ValueInfoProto.name`, each a field of bytes.
_GRAPH = b"\x3a"
_OUTPUT = b"\x62"
_NAME = b"\x0a"


def _field(key: bytes, content: bytes) -> bytes:
    length = len(content)
    while length >= 0x80:
        key += bytes([length & 0x7F | 0x80])
        length >>= 7
    return key + bytes([length]) + content


def _session(model: str | bytes, options: Any) -> Any:
    options.log_severity_level = _ONLY_FATAL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _without_maps(value: Any) -> Any:
    """A `ZipMap`'s list of maps as the matrix that stands for it. The maps have their classes in ascending order."""
    if isinstance(value, list) and all(isinstance(row, dict) for row in value):
        return np.array([list(row.values()) for row in value], np.float32)
    return value


class _Runner:
    def __init__(self, file: File) -> None:
        self._file = file
        self._session = _session(str(file.path), onnxruntime.SessionOptions())

    def run(self, inputs: Arrays) -> Arrays:
        values = self._session.run(self._file.outputs, inputs)
        return dict(zip(self._file.outputs, map(_without_maps, values), strict=True))

    def inner_tensors(self, inputs: Arrays, names: list[str]) -> Arrays:
        content = self._file.path.read_bytes()
        # The tensors of a function that Tensorlathe has inlined have names that the file lacks.
        names = [name for name in names if name.encode() in content]
        # Protobuf merges a message that follows into the first, so outputs are added without the `onnx` package.
        added = (_field(_OUTPUT, _field(_NAME, name.encode())) for name in names if name not in self._file.outputs)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        folder = str(self._file.path.parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        values = _session(content + _field(_GRAPH, b"".join(added)), options).run(names, inputs) if names else []
        return {name: value for name, value in zip(names, values, strict=False) if isinstance(value, np.ndarray)}


def load(file: File) -> _Runner:
    return _Runner(file)
