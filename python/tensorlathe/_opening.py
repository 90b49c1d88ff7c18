"""Opening a model or a checkpoint, from any source."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from . import _engine, _sources
from ._errors import BadFileError, BadOptionError, Error, UnsupportedError
from ._model import Model
from ._options import FilePath, Names, as_list, dtype_name, to_json
from ._progress import Progress


def open(
    source: Any,
    *,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    dims: Mapping[str, int] | None = None,
    dtypes: Mapping[str, DTypeLike] | None = None,
    member: str | None = None,
    signature: Names | None = None,
    all_signatures: bool = False,
    inputs: Names = (),
    outputs: Names = (),
    renames: Mapping[str, str] | None = None,
    decompositions: FilePath | Sequence[FilePath] = (),
    pins: Mapping[str, Literal["gpu", "cpu"]] | None = None,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    progress: Progress = None,
) -> Model:
    """Reads a model, and infers its shapes. Ops that are unknown do not fail this: `Model.inspect` lists them.

    A file of weights without a graph gives a `Checkpoint`.

    Args:
        source: A path, a link, bytes, an `onnx.ModelProto`, a Keras model, a `tf.Module`, a `tf.function`, a
            `jax.export.Exported`, an `openvino.Model`, an `MLModel`, a `torch.nn.Module` or an `ExportedProgram`. An
            object is taken as it is now.
        shapes: Shapes that replace those of the inputs, by name. A size may be a name, or `None` or -1 if it is free.
        dims: Sizes for free dimensions, in every input that has them, by the names that `Model.inputs` shows.
        dtypes: Element types that replace those of the inputs, by name. Each is a NumPy type or its name.
        member: The model to use in a .task bundle. The default is the first of the "members" that `inspect` lists.
        signature: The signature to use, where there are several. Of a list, a conversion to TFLite writes all, over
            shared weights and variables. `verify` checks all, and all else is of the first.
        all_signatures: Whether that conversion writes all the others too.
        inputs: Tensors to make inputs of, cutting off what comes before them.
        outputs: Tensors to make the outputs.
        renames: New names for inputs and outputs. The other options go by the old names.
        decompositions: MLIR files, or MLIR texts, whose functions stand for the unsupported ops of their names.
        pins: The devices that nodes or name scopes run on when there is a GPU.
        example_inputs: What a PyTorch module is exported on: a tensor, a tuple of arguments, or a dict of keywords.
        dynamic_shapes: Which of those sizes are free, as `torch.export.export` takes it.
        progress: How a download is shown. See `Model.convert`.
    """
    sizes = {name: _sizes(name, shape) for name, shape in (shapes or {}).items()}
    cut = {"inputs": as_list(inputs), "outputs": as_list(outputs)}
    types = {name: dtype_name(name, dtype) for name, dtype in (dtypes or {}).items()}
    first, *further = as_list(signature or ()) or [None]
    entries = {"member": member, "signature": first, "further_signatures": further, "all_signatures": all_signatures}
    settings = to_json(shapes=sizes, dims=dims, dtypes=types, renames=renames, pins=pins, **entries, **cut)
    functions = [_decomposition(given) for given in as_list(decompositions)]

    def opened(stored: _sources.Stored) -> Model:
        try:
            engine = _engine.open(stored.path, settings, functions, stored.supply)
        except Error as error:
            raise stored.as_the_user_knows_it(error) from None
        if isinstance(engine, _engine.Model):
            return Model(engine, stored)
        # That module imports this one.
        from ._checkpoint import Checkpoint

        return Checkpoint(engine, stored)

    best, *last_resorts = _sources.forms(source, progress, example_inputs, dynamic_shapes)
    if not last_resorts:
        return opened(best())
    try:
        model = opened(best())
    except (BadFileError, UnsupportedError, NotImplementedError, TypeError):
        return opened(last_resorts[0]())
    if model._is_complete:
        return model
    try:
        return opened(last_resorts[0]())
    except Exception:
        # Exporting can fail for many reasons, such as a missing TensorFlow. The incomplete model is returned then,
        # since it reports which of its layers are unsupported.
        return model


def as_model(source: Any) -> Model:
    return source if isinstance(source, Model) else open(source)


def _sizes(name: str, shape: Sequence[int | str | None]) -> list[int | str | None]:
    sizes = [None if size == -1 else size for size in shape]
    are_sizes = (isinstance(size, str | None) or (isinstance(size, int | np.integer) and size >= 0) for size in sizes)
    if isinstance(shape, str) or not all(are_sizes):
        raise BadOptionError(f'the shape of "{name}" must be a list of sizes, names and None, not {shape!r}')
    return sizes


def _decomposition(given: FilePath) -> tuple[str, str]:
    """Returns a decomposition's name for messages, and its MLIR text."""
    if isinstance(given, str) and "func.func" in given:
        return "the decomposition", given
    try:
        return os.fspath(given), Path(given).read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise BadFileError(f"{given}: {error}", file=os.fspath(given)) from error
