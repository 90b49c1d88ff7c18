"""Strings as they cross to and from the engine: their count, where each starts and the last ends, and their bytes."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

TYPE_NAME = "string"
#: NumPy's kinds of array that may hold strings: objects, bytes, and text of a fixed or of any length.
KINDS = "OSUT"
_WORD = np.dtype("<u4")
#: Bytes that are not UTF-8 come back as they went in.
_ERRORS = "surrogateescape"


def holds_strings(array: NDArray[Any]) -> bool:
    if array.dtype.kind == "O":
        return all(isinstance(element, str | bytes) for element in array.flat)
    return array.dtype.kind in KINDS


def _encoded(array: NDArray[Any]) -> list[bytes]:
    return [text if isinstance(text, bytes) else text.encode(errors=_ERRORS) for text in array.ravel().tolist()]


def packed(array: NDArray[Any]) -> bytes:
    strings = _encoded(array)
    offsets = itertools.accumulate(map(len, strings), initial=(len(strings) + 2) * _WORD.itemsize)
    return b"".join([np.array([len(strings), *offsets], _WORD).tobytes(), *strings])


def unpacked(shape: list[int], elements: bytearray) -> NDArray[Any]:
    """An array of Python's strings, as ONNX Runtime gives."""
    count = int(np.frombuffer(elements, _WORD, 1)[0])
    offsets = np.frombuffer(elements, _WORD, count + 1, _WORD.itemsize).tolist()
    strings = [elements[start:end].decode(errors=_ERRORS) for start, end in itertools.pairwise(offsets)]
    return np.array(strings, object).reshape(shape)


def without_objects(array: NDArray[Any]) -> NDArray[Any]:
    """The same array in a type that NumPy saves without pickling."""
    return np.array(_encoded(array), bytes).reshape(array.shape) if array.dtype.kind in "OT" else array
