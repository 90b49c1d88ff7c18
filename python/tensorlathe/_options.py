"""The types of options, and their way to the engine as JSON."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._errors import BadOptionError

FilePath = str | os.PathLike[str]
Backend = Literal["gpu", "cpu"] | None
Dialect = Literal["stablehlo", "prim", "tf", "tfl"] | None
GgufType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "iq4_nl", "q4_k_m"]
Layout = Literal["nchw", "nhwc"] | None
DeviceProfile = Literal["micro", "ethos-u", "xnnpack", "gpu-delegate"] | None
Fit = Literal["stretch", "crop"] | None
Channels = float | Sequence[float] | None
Names = str | Sequence[str]

SCALING = ("mean", "std", "bgr")


def as_list(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | os.PathLike) else list(items)


def dtype_name(name: str, dtype: DTypeLike) -> str:
    # NumPy lacks bfloat16, so a name goes to the engine as it is.
    if isinstance(dtype, str):
        return dtype
    message = f'the type of "{name}" must be a NumPy type or its name, not {dtype!r}'
    if dtype is None:
        raise BadOptionError(message)
    try:
        return np.dtype(dtype).name
    except TypeError as error:
        raise BadOptionError(message) from error


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def is_off(switch: bool | None) -> bool:
    """Whether a switch was turned off, and not left to its default or to a recipe."""
    return switch is not None and not switch


def media_options(
    mean: Channels, std: Channels, bgr: bool, fit: Fit, image_size: ArrayLike | None, sample_rate: int | None
) -> dict[str, Any]:
    if image_size is not None and np.shape(image_size) != (2,):
        raise BadOptionError("image_size is a height and a width")
    if sample_rate is not None and sample_rate < 1:
        raise BadOptionError("sample_rate must be at least 1")
    channels = {name: np.ravel(value) for name, value in given(mean=mean, std=std).items()}
    return channels | given(bgr=bgr or None, fit=fit, image_size=image_size, sample_rate=sample_rate)


def scaling_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    if settings.keys() - set(SCALING):
        raise BadOptionError(f"a scaling has only {', '.join(SCALING)}")
    return media_options(settings.get("mean"), settings.get("std"), bool(settings.get("bgr")), None, None, None)


def label_options(labels: FilePath | Sequence[str] | None) -> dict[str, Any]:
    if labels is None:
        return {}
    return {"labels": labels} if isinstance(labels, str | os.PathLike) else {"label_names": list(labels)}


def to_json(**options: Any) -> str:
    def plain(value: object) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        raise BadOptionError(f"an option cannot be a {type(value).__name__}")

    return json.dumps(given(**options), default=plain)


def from_json(text: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(text)
    return fields


@contextlib.contextmanager
def recipe_path(recipe: FilePath | Mapping[str, Any] | None) -> Iterator[FilePath | None]:
    if not isinstance(recipe, Mapping):
        yield recipe
        return
    with tempfile.TemporaryDirectory(prefix="tensorlathe-") as folder:
        path = Path(folder, "recipe.json")
        path.write_text(to_json(**{"version": 2, **recipe}), encoding="utf-8")
        yield path
