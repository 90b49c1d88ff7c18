"""Runs Keras models in Keras, or in `tf_keras` those of Keras 2 that Keras 3 refuses."""

import importlib.util
from typing import Any

import keras
import numpy as np

from .._arrays import Arrays
from . import File

NAME = "Keras"


class _Runner:
    def __init__(self, file: File) -> None:
        self._file = file
        self._keras: Any = keras
        try:
            self._model = keras.models.load_model(file.path, compile=False)
        except (TypeError, ValueError) as error:
            # A model that Keras 3 refused for holding code is not retried, since Keras 2 would run that code.
            if "safe_mode" in str(error) or importlib.util.find_spec("tf_keras") is None:
                raise
            self._keras = importlib.import_module("tf_keras")
            self._model = self._keras.models.load_model(file.path, compile=False)

    def _values(self, inputs: Arrays, tensors: dict[str, Any]) -> Arrays:
        ports = self._model.inputs
        names = [port.name for port in ports]
        arrays = [inputs[name] for name in (names if set(names) == set(inputs) else self._file.inputs)]
        probe = self._keras.Model(ports[0] if len(ports) == 1 else ports, tensors)
        values = probe(arrays[0] if len(ports) == 1 else arrays, training=False)
        return {name: np.asarray(keras.ops.convert_to_numpy(value)) for name, value in values.items()}

    def run(self, inputs: Arrays) -> Arrays:
        # A Sequential model that has not been called has only `outputs`.
        keyed = getattr(self._model, "output", None)
        if isinstance(keyed, dict) and set(keyed) == set(self._file.outputs):
            return self._values(inputs, dict(keyed))
        return self._values(inputs, dict(zip(self._file.outputs, self._model.outputs, strict=True)))

    def inner_tensors(self, inputs: Arrays, names: list[str]) -> Arrays:
        """Gives the outputs of the named layers that have just one. A nested model's layers are in another graph."""
        layers = [layer for layer in self._model.layers if layer.name in names and not hasattr(layer, "layers")]
        tensors = {layer.name: layer.output for layer in layers if hasattr(layer.output, "dtype")}
        return self._values(inputs, tensors) if tensors else {}


def load(file: File) -> _Runner:
    return _Runner(file)
