"""What Tensorlathe raises, and what it warns of."""

import json
import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar


class Error(Exception):
    """Why a model could not be read, run or converted. Each kind of cause has a subclass.

    Attributes:
        kind: "bad_file", "unsupported", "bad_option", "limit" or "check".
        file: The file that it is about, if any.
        node: The node that it is about, if any. If the message lists several, this is the first.
    """

    kind: ClassVar[str]

    def __init__(self, message: str, file: str | None = None, node: str | None = None) -> None:
        super().__init__(message)
        self.file = file
        self.node = node


class BadFileError(Error):
    """A model or a file of data is missing, damaged or inconsistent, or a result cannot be written."""

    kind = "bad_file"


class UnsupportedError(Error):
    """The model may well be valid, but Tensorlathe, the target or this machine lacks something that it needs."""

    kind = "unsupported"


class BadOptionError(Error, ValueError):
    """An option, an argument or an input of a run does not fit the model."""

    kind = "bad_option"


class LimitError(Error):
    """Something is larger, or nests more deeply, than a stated limit."""

    kind = "limit"


class CheckError(Error):
    """A result does not match its source."""

    kind = "check"


class TensorlatheWarning(UserWarning):
    """Something was dropped, inflated, skipped or assumed, or work fell back from the GPU to the CPU."""


_BY_KIND = {subclass.kind: subclass for subclass in Error.__subclasses__()}
_PACKAGE = os.path.dirname(__file__) + os.sep

# Tracebacks then show the names by which users import these.
for _class in (Error, TensorlatheWarning, *_BY_KIND.values()):
    _class.__module__ = "tensorlathe"


def from_fields(fields: Mapping[str, Any]) -> Error:
    return _BY_KIND[fields["kind"]](fields["message"], fields["file"], fields["node"])


def from_json(text: str) -> Error:
    return from_fields(json.loads(text))


def warn(message: str) -> None:
    """Warns from the user's line, however deep in the package the call is."""
    level = 1
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, TensorlatheWarning, stacklevel=level)
