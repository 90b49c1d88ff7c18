"""Calibration data from Python's own objects.

Calibration goes over its samples several times, and a generator gives them once. So they are put in files, one at a
time, which also keeps them out of memory.
"""

import contextlib
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import as_array, by_name
from ._errors import BadOptionError, Error, LimitError
from ._strings import without_objects

Calibration = str | os.PathLike[str] | Mapping[str, ArrayLike] | Iterable[Any] | Callable[[], Iterable[Any]]

#: As many files as the engine takes from a folder. An endless data set ends here.
_MOST_SAMPLES = 100_000


@contextlib.contextmanager
def as_paths(
    data: Calibration | None, names: Sequence[str], signature: str | None, further: Mapping[str, Sequence[str]]
) -> Iterator[list[str]]:
    """Yields the paths from which the engine can read the samples.

    `names` are the names of the model's inputs, and `signature` is the key of the signature in use. `further`
    has the same names for the signatures that are converted with it, by key.
    """
    if data is None or isinstance(data, str | os.PathLike):
        yield [] if data is None else [os.fspath(data)]
        return
    if isinstance(data, list | tuple) and data and all(isinstance(item, str | os.PathLike) for item in data):
        yield [os.fspath(item) for item in data]
        return
    with tempfile.TemporaryDirectory(prefix="tensorlathe-") as folder:
        if isinstance(data, Mapping):
            _save(Path(folder, "all.npz"), {name: as_array(name, value) for name, value in data.items()})
        else:
            _save_each(Path(folder), data() if callable(data) else data, names, signature, further)
        try:
            yield [folder]
        except Error as error:
            if Path(folder) not in Path(error.file or "").parents:
                raise
            raise _of_the_sample(error) from None


def _save_each(
    folder: Path,
    samples: Iterable[Any],
    names: Sequence[str],
    signature: str | None,
    further: Mapping[str, Sequence[str]],
) -> None:
    if not isinstance(samples, Iterable):
        raise BadOptionError(f"calibration is a path or an iterable of samples, not {type(samples).__name__}")
    for number, sample in enumerate(samples, start=1):
        if number > _MOST_SAMPLES:
            raise LimitError(f"the calibration data is past the limit of {_MOST_SAMPLES} samples")
        place = folder
        wanted = names
        # TFLiteConverter takes samples for several signatures, each with its key.
        if isinstance(sample, tuple) and len(sample) == 2 and isinstance(sample[0], str):
            key, sample = sample
            if signature is not None and key != signature and key not in further:
                continue
            if further:
                # The engine gives the samples in a folder to the signature of that name.
                if Path(key).name != key or key == "..":
                    raise BadOptionError(f'samples cannot be given for "{key}", since that cannot name a folder')
                place = folder / key
                place.mkdir(exist_ok=True)
                wanted = further.get(key, names)
        try:
            arrays = {name: as_array(name, value)[np.newaxis] for name, value in by_name(sample, wanted).items()}
        except BadOptionError as error:
            raise BadOptionError(f"calibration sample {number}: {error}") from None
        _save(place / f"{number:06}.npz", arrays)
    if not any(folder.iterdir()):
        raise BadOptionError("the calibration data has no samples for this model; a generator gives its own only once")


def _save(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    # The archive is written directly, since `np.savez` cannot take an array that is named "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(np.float32) if array.dtype.name == "bfloat16" else without_objects(array))


def _of_the_sample(error: Error) -> Error:
    """The same error, with the sample's number in place of a file that the user never saw."""
    assert error.file is not None
    stem = Path(error.file).stem
    if stem.isdigit():
        message = re.sub(rf"{re.escape(error.file)}(, sample 1)?", f"calibration sample {int(stem)}", str(error))
    else:
        message = str(error).replace(error.file, "the calibration data")
    return BadOptionError(message, node=error.node)
