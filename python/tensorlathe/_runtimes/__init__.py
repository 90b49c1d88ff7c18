"""The formats' own runtimes, for the check. `python/src/runtime.rs` is the other side.

Each module here imports its runtime, and has a `NAME` and a `load` that gives a `Runner`. Those go by
the names in the file.
"""

import importlib
import re
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from .. import _arrays, _engine
from .._arrays import Arrays, Given, Taken
from .._errors import BadOptionError, UnsupportedError
from .._model import Model
from .._sources import Stored

#: For each format, the module that runs it and the package to install.
_MODULES = {
    "onnx": ("onnx_runtime", "onnxruntime"),
    "tflite": ("litert", "ai-edge-litert"),
    "pytorch": ("pytorch", "torch"),
    "openvino": ("openvino", "openvino"),
    "graphdef": ("tensorflow", "tensorflow"),
    "savedmodel": ("tensorflow", "tensorflow"),
    "keras": ("keras", "keras"),
    "stablehlo": ("xla", "jax"),
}

#: How the name of a model's main file ends, among the files of its folder.
_MAIN_FILE = re.compile(
    r"(?<!fingerprint)(?<!keras_metadata)\.(onnx|tflite|lite|pt2|pb|pbtxt|keras|h5|hdf5|mlir|mlirbc|xml)$", re.I
)


@dataclass
class File:
    #: The model's main file, or the folder of a Keras model that is not zipped.
    path: Path
    #: What keeps a temporary file in place.
    owner: Model
    format: str
    signature: str | None
    inputs: list[str]
    outputs: list[str]


class Runner(Protocol):
    def run(self, inputs: Arrays) -> Arrays:
        """Gives the outputs, from the state that the file holds."""

    def inner_tensors(self, inputs: Arrays, names: list[str]) -> Arrays:
        """Gives those of the named tensors that the runtime can show."""


class Runtime:
    """What the engine calls. A model is loaded at its first run, so that a runtime's refusal is a finding."""

    def __init__(self, name: str, load: Callable[[], Runner], renames: dict[str, str]) -> None:
        self.name = name
        self._load = load
        self._runner: Runner | None = None
        self._new_names = renames
        self._old_names = {new: old for old, new in renames.items()}

    def exchange(self, inputs: Taken, names: list[str] | None) -> Given:
        self._runner = self._runner or self._load()
        arrays = {self._old_names.get(name, name): array for name, array in _arrays.taken(inputs).items()}
        if names is not None:
            return _arrays.given(self._runner.inner_tensors(arrays, names))
        return _arrays.given(
            {self._new_names.get(name, name): array for name, array in self._runner.run(arrays).items()}
        )


def of(model: Model) -> Runtime:
    """The runtime of a model's format."""
    if model.format not in _MODULES:
        raise UnsupportedError(f"{model.name}: no runtime in Python runs {model.format} files", file=model.name)
    model = model._on_disk()
    if model._options["inputs"] or model._options["outputs"]:
        raise BadOptionError(f"{model.name}: its runtime runs the whole file, not a part; convert it first", model.name)
    module_name, package = _MODULES[model.format]
    try:
        module = importlib.import_module(f".{module_name}", __name__)
    except ImportError as error:
        message = f"{model.name}: its runtime cannot be imported ({error}); run pip install {package}"
        raise UnsupportedError(message, file=model.name) from error
    renames: dict[str, str] = model._options["renames"]
    old_names = {new: old for old, new in renames.items()}
    inputs = [old_names.get(port["name"], port["name"]) for port in model.inputs]
    outputs = [old_names.get(port["name"], port["name"]) for port in model.outputs]
    file = File(*_main_file(model), model.format, model._signature, inputs, outputs)
    return Runtime(module.NAME, lambda: module.load(file), renames)


def _main_file(model: Model) -> tuple[Path, Model]:
    """Finds the file to give a runtime, which takes no archive, and no folder unless it is Keras.

    The model that is returned with it keeps any unpacked files alive.
    """
    path = model._file()
    if path.is_dir():
        files = model._engine.files()
        if weights := [file for file in files if file.name == "model.weights.h5"]:
            return weights[0].parent, model
        path = next((file for file in files if _MAIN_FILE.search(file.name)), files[0])
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if (is_zip and path.suffix in (".keras", ".pt2")) or not (is_zip or tarfile.is_tarfile(path)):
        return path, model
    stored = Stored.temporary("unpacked")
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(stored.path)
    else:
        with tarfile.open(path) as tar:
            tar.extractall(stored.path, filter="data")
    return _main_file(Model(cast(_engine.Model, _engine.open(stored.path, "{}", [], None)), stored))
