"""Puts whatever a user gives as a model on disk.

No framework is imported here: if one made the object, it is already loaded.
"""

import contextlib
import copy
import io
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ._errors import BadOptionError, Error, UnsupportedError
from ._progress import Progress


class Stored:
    """A model's file or folder.

    Attributes:
        supply: Fetches a side file, given its path from the model's folder.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.supply: Callable[[str], None] | None = None
        self._folder: str | None = None

    @classmethod
    def temporary(cls, name: str) -> "Stored":
        """A place that is cleared once no model needs it. Weights are read from it when they are used."""
        folder = tempfile.mkdtemp(prefix="tensorlathe-")
        stored = cls(Path(folder, name))
        stored._folder = folder
        weakref.finalize(stored, _remove, folder, os.getpid())
        return stored

    def as_the_user_knows_it(self, error: Error) -> Error:
        """The same error, without the name of a temporary folder."""
        if self._folder is None:
            return error
        folder = re.compile(rf"({re.escape(self._folder)}|{re.escape(Path(self._folder).as_posix())})[/\\]")
        return type(error)(folder.sub("", str(error)), error.file and folder.sub("", error.file), error.node)


def _remove(folder: str, maker: int) -> None:
    # A child of `fork` leaves its parent's files alone.
    if os.getpid() == maker:
        shutil.rmtree(folder, ignore_errors=True)


def _is_instance(source: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(source, kind)


def forms(source: Any, progress: Progress, example_inputs: Any, dynamic_shapes: Any) -> Iterator[Callable[[], Stored]]:
    """The ways to store a source, from the best to the last resort."""
    if _is_instance(source, "torch.nn", "Module") or example_inputs is not None or dynamic_shapes is not None:
        yield lambda: _of_pytorch(source, example_inputs, dynamic_shapes)
    elif isinstance(source, str) and re.match(r"(https?|hf)://", source, re.IGNORECASE):
        from ._links import download

        yield lambda: download(source, progress)
    elif isinstance(source, str | os.PathLike):
        yield lambda: Stored(Path(source).expanduser())
    elif isinstance(source, bytes | bytearray | memoryview):
        yield lambda: _of_bytes("model", source)
    elif _is_instance(source, "onnx", "ModelProto"):
        yield lambda: _of_onnx(source)
    elif _is_instance(source, "keras", "Model") or _is_instance(source, "tf_keras", "Model"):
        # A Keras file keeps the layers, so it comes first. A layer that is defined by code shows its ops only in an
        # export.
        yield lambda: _of_keras(source)
        yield lambda: _of_keras_export(source)
    elif _is_instance(source, "openvino", "Model"):
        yield lambda: _of_openvino(source)
    elif _is_instance(source, "coremltools.models", "MLModel"):
        yield lambda: _of_core_ml(source)
    elif _is_instance(source, "jax.export", "Exported"):
        yield lambda: _of_bytes(f"{_file_name(source.fun_name)}.jax", source.serialize())
    elif _is_of_tensorflow(source):
        yield lambda: _of_tensorflow(source)
    elif _is_instance(source, "torch.export", "ExportedProgram"):
        yield lambda: _of_program("model", source)
    else:
        raise BadOptionError(
            "a model is a path, a link, bytes, an onnx.ModelProto, a Keras model, a tf.Module, a JAX export, "
            f"an openvino.Model, an MLModel, a torch.nn.Module or an ExportedProgram, not {type(source).__name__}"
        )


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name).strip("_")[:100] or "model"


def _of_bytes(name: str, content: bytes | bytearray | memoryview) -> Stored:
    stored = Stored.temporary(name)
    stored.path.write_bytes(content)
    return stored


def _of_onnx(proto: Any) -> Stored:
    from google.protobuf.message import EncodeError

    onnx = sys.modules["onnx"]
    with contextlib.suppress(EncodeError, ValueError):
        content = proto.SerializeToString()
        if len(content) <= onnx.checker.MAXIMUM_PROTOBUF:
            return _of_bytes("model.onnx", content)
    stored = Stored.temporary("model.onnx")
    # The message is copied, since saving its weights to a side file removes them from it.
    onnx.save(copy.deepcopy(proto), stored.path, save_as_external_data=True, location="model.onnx.data")
    return stored


def _of_openvino(model: Any) -> Stored:
    stored = Stored.temporary("model.xml")
    sys.modules["openvino"].save_model(model, stored.path, compress_to_fp16=False)
    return stored


def _of_core_ml(model: Any) -> Stored:
    stored = Stored.temporary("model.mlpackage" if model.is_package else "model.mlmodel")
    model.save(str(stored.path))
    return stored


def _of_keras(model: Any) -> Stored:
    if not model.built:
        raise BadOptionError(f'the Keras model "{model.name}" has not been built; call it on an input first')
    stored = Stored.temporary(f"{_file_name(model.name)}.keras")
    model.save(str(stored.path))
    return stored


def _of_keras_export(model: Any) -> Stored:
    stored = Stored.temporary(_file_name(model.name))
    # Exporting prints a summary, and Keras 2 has no option to silence it.
    with contextlib.redirect_stdout(io.StringIO()):
        model.export(str(stored.path))
    return stored


def _of_program(name: str, program: Any) -> Stored:
    stored = Stored.temporary(f"{_file_name(name)}.pt2")
    sys.modules["torch"].export.save(program, stored.path)
    return stored


def _of_pytorch(module: Any, example_inputs: Any, dynamic_shapes: Any) -> Stored:
    """Exports a module on one argument, on a tuple or list of them, or on a mapping of keyword arguments."""
    if not _is_instance(module, "torch.nn", "Module"):
        raise BadOptionError(
            f"example_inputs and dynamic_shapes are for a torch.nn.Module, not {type(module).__name__}"
        )
    if example_inputs is None:
        raise BadOptionError("a PyTorch module is exported on example_inputs; give those")
    name = type(module).__name__
    if isinstance(example_inputs, Mapping):
        arguments = {"args": (), "kwargs": dict(example_inputs)}
    else:
        arguments = {"args": tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)}
    try:
        program = sys.modules["torch"].export.export(module, **arguments, dynamic_shapes=dynamic_shapes)
        return _of_program(name, program)
    except Exception as error:
        raise UnsupportedError(f"torch.export cannot export {name}: {error}") from error


def _is_of_tensorflow(source: object) -> bool:
    tf = sys.modules.get("tensorflow")
    # The object that `tf.saved_model.load` returns is not a `tf.Module`.
    return tf is not None and isinstance(
        source, tf.__internal__.tracking.AutoTrackable | tf.types.experimental.Callable
    )


def _of_tensorflow(source: Any) -> Stored:
    tf = sys.modules["tensorflow"]
    if isinstance(source, tf.types.experimental.Callable):
        functions = {"__call__": source}
        module = tf.Module(name="function")
    else:
        functions = {name: getattr(source, name, None) for name in dir(source)}
        module = source
    traced = {name: _concrete(tf, function) for name, function in functions.items()}
    signatures = {
        "serving_default" if name == "__call__" else name: function for name, function in traced.items() if function
    }
    signatures = dict(getattr(module, "signatures", {})) or signatures
    if not signatures:
        raise BadOptionError("it has no tf.function with an input_signature, or that has been traced just once")
    if module is not source:
        module.captured = list(signatures["serving_default"].variables)
    stored = Stored.temporary(_file_name(getattr(module, "name", "module")))
    tf.saved_model.save(module, str(stored.path), signatures=signatures)
    return stored


def _concrete(tf: Any, function: Any) -> Any:
    """A function's one graph, if it is clear which that is."""
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        return function
    if not isinstance(function, tf.types.experimental.PolymorphicFunction):
        return None
    if function.input_signature is not None:
        return function.get_concrete_function()
    traces = function._list_all_concrete_functions()
    return traces[0] if len(traces) == 1 else None
