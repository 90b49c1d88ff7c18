"""Arrays as they cross to and from the engine. `python/src/arrays.rs` is the other side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _strings
from ._errors import BadOptionError

Arrays = dict[str, NDArray[Any]]
#: Arrays by name, a list of arrays in the model's order, or the only one.
Inputs = Mapping[str, ArrayLike] | Sequence[ArrayLike] | ArrayLike
#: For each array its name, its element type, its shape and its elements.
Given = list[tuple[str, str, tuple[int, ...], bytes]]
Taken = list[tuple[str, str, list[int], bytearray]]

# Type names are cached, since NumPy computes one anew each time, which takes longer than a small model's run.
_TYPE_NAMES: dict[np.dtype[Any], str] = {}


def as_array(name: str, value: ArrayLike) -> NDArray[Any]:
    """An array of numbers, in this machine's byte order, or one of strings."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise BadOptionError(f'"{name}" is not an array: {error}') from error
    if _strings.holds_strings(array):
        return array
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise BadOptionError(f'"{name}" must be an array of real numbers, not of {array.dtype.name}')
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _with_maps_split(inputs: Mapping[str, Any]) -> dict[str, ArrayLike]:
    """An input that is a map is two vectors, of its keys and of its values."""
    arrays: dict[str, ArrayLike] = {}
    for name, value in inputs.items():
        if isinstance(value, Mapping):
            arrays |= {f"{name}.keys": list(value), f"{name}.values": list(value.values())}
        else:
            arrays[name] = value
    return arrays


def by_name(inputs: Inputs, names: Sequence[str]) -> Mapping[str, ArrayLike]:
    """Names the inputs. A list of arrays holds one input each; any other list holds the numbers of a single input."""
    if isinstance(inputs, Mapping):
        return _with_maps_split(inputs)
    values: Sequence[Any] = [inputs]
    if isinstance(inputs, list | tuple) and (len(names) != 1 or any(getattr(item, "shape", ()) for item in inputs)):
        values = inputs
    if len(values) != len(names):
        raise BadOptionError(f"the model takes {len(names)} arrays, [{', '.join(names)}], and not {len(values)}")
    return dict(zip(names, values, strict=True))


def given(arrays: Mapping[str, ArrayLike]) -> Given:
    parts = []
    for name, value in arrays.items():
        array = as_array(name, value)
        if array.dtype.kind in _strings.KINDS:
            parts.append((name, _strings.TYPE_NAME, array.shape, _strings.packed(array)))
            continue
        type_name = _TYPE_NAMES.get(array.dtype) or _TYPE_NAMES.setdefault(array.dtype, array.dtype.name)
        parts.append((name, type_name, array.shape, array.tobytes()))
    return parts


def taken(parts: Taken) -> Arrays:
    arrays: Arrays = {}
    for name, type_name, shape, elements in parts:
        is_strings = type_name == _strings.TYPE_NAME
        arrays[name] = _strings.unpacked(shape, elements) if is_strings else np.ndarray(shape, type_name, elements)
    return arrays
