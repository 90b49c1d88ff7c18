"""Weights without a graph."""

import json
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _engine, _sources
from ._check import Check
from ._errors import BadOptionError
from ._model import Model
from ._opening import as_model, open
from ._options import DeviceProfile, FilePath, from_json
from ._progress import Progress, Reporter


class _NoGraph:
    """Stands in for a model's engine, so that each method that needs a graph says how to export one."""

    def __init__(self, weights: _engine.Checkpoint) -> None:
        self._weights = weights

    def files(self) -> list[Path]:
        return self._weights.files()

    def __getattr__(self, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)
        self._weights.refuse()


class Checkpoint(Model):
    """Named tensors from safetensors, a PyTorch checkpoint, TorchScript, GGUF or .npz. `tensorlathe.open` gives one.

    Nothing in a pickle is ever run. The methods that need a graph raise an `UnsupportedError` that says how to export
    one.

    Attributes:
        format: "safetensors", "pth", "torchscript", "pickle", "gguf" or "npz".
        names: Those of its tensors.
        warnings: What the conversion dropped, if `convert` gave it.
    """

    def __init__(self, weights: _engine.Checkpoint, stored: _sources.Stored) -> None:
        summary = json.loads(weights.summary())
        self.name = summary["name"]
        self.format = summary["format"]
        self.names: list[str] = summary["names"]
        self.warnings: list[str] = []
        self.inputs = []
        self.outputs = []
        self.path = stored.path
        self._weights = weights
        self._engine = cast(_engine.Model, _NoGraph(weights))
        self._input_names = []
        self._options = {}
        self._is_complete = True
        self._tokenizer = None
        self._generators = {}
        self._stored = stored
        self._path = stored.path.absolute()

    def __repr__(self) -> str:
        return f"<tensorlathe.Checkpoint {self.name} ({len(self.names)} tensors)>"

    def _given(self, inputs: object) -> None:
        self._weights.refuse()

    def inspect(
        self, *, search: str | None = None, statistics: bool = False, profile: DeviceProfile = None
    ) -> dict[str, Any]:
        """The report that `tensorlathe inspect --json` prints: tensors, totals, metadata, globals and warnings.

        Args:
            search: List only the tensors with each of these words in their name or type.
            statistics: Read each listed tensor, for its statistics and its histogram.
            profile: It is refused, since only a graph can suit a runtime.
        """
        if profile is not None:
            raise BadOptionError("profile is for a model with a graph")
        return from_json(self._weights.inspect(search, statistics))

    def weight(self, name: str) -> NDArray[Any]:
        """A tensor's values. `bfloat16` and 8-bit floats come as `float32`."""
        parts, is_complex = self._weights.weight(name)
        values = _arrays.taken(parts)[name]
        if not is_complex:
            return values
        pairs = values.astype(np.promote_types(values.dtype, np.float32))
        return pairs.view(np.promote_types(pairs.dtype, np.complex64))[..., 0]

    def convert(self, output: FilePath, *, progress: Progress = None, **options: Any) -> "Checkpoint":  # type: ignore[override]
        """Writes a .safetensors file, checks every tensor in it, and gives it. It warns of what it drops."""
        path = Path(output).expanduser()
        if options and path.suffix.lower() == ".safetensors":
            raise BadOptionError(f"{next(iter(options))} is for a model with a graph")
        with Reporter("Converting", progress) as on_progress:
            fields = from_json(self._weights.convert(path, on_progress))
        result = cast(Checkpoint, open(path))
        result.warnings = fields["warnings"]
        return result

    def verify(self, other: Any = None, *, progress: Progress = None, **options: Any) -> Check:
        """Checks that another checkpoint has the same tensors: by name, type, shape and every bit."""
        second = None if other is None else as_model(other)
        if options or not isinstance(second, Checkpoint):
            raise BadOptionError("weights without a graph are only compared with another checkpoint, with no options")
        with Reporter("Comparing", progress) as on_progress:
            fields, text = self._weights.compare(second._weights, on_progress)
        return Check(from_json(fields), text)

    def diff(self, other: Any) -> dict[str, Any]:
        """The tensors that differ from another checkpoint's, as `tensorlathe diff --json` prints them."""
        return {key: value for key, value in self.verify(other).details.items() if key != "error"}
