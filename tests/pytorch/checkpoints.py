"""The checkpoints that `write_checkpoints.py` makes, from the cache, and pickles that are made by hand."""

import functools
import pickle
from pathlib import Path

from harness.cache import digest, generated
from pytorch.exported import FOLDER, run_in_torch

WRITER = FOLDER / "write_checkpoints.py"


def _write(folder: Path) -> Path:
    run_in_torch(WRITER, "write", folder)
    return folder


@functools.cache
def written() -> Path:
    return generated(_write, digest(WRITER, FOLDER / "requirements.txt"))


class Calling:
    """Is pickled as a call. No test loads such a pickle in Python."""

    def __init__(self, function: object, *arguments: object) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple:
        return self.call


def calling(function: object, *arguments: object, protocol: int = 2) -> bytes:
    return pickle.dumps({"hook": Calling(function, *arguments)}, protocol)
