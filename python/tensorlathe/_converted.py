"""A model that a conversion wrote, with its reports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _engine, _sources
from ._model import Model


class Converted(Model):
    """The result of `Model.convert`.

    Attributes:
        path: The file that was written.
        warnings: What the conversion dropped, inflated or assumed.
        changes: What each pass changed, as in `{"pass": "fuse", "ops": {"relu": -3}}`.
        fit: With a profile, what its runtime would do with the file: its "summary", "partitions" and "nodes".
        quantization: The report of a quantization. Its "assessment" has a "grade" and a "sentence", and its "outputs"
            has each output's signal-to-noise ratio.
        recipe: The settings of a quantization and what it measured, which give the same file again without data.
        language: The report of a language model's conversion, with its "types" and its "calibration_tokens".
        memory: What a result for TFLite Micro takes: its "flash_bytes", its "arena_bytes", and the "steps" of its run.
    """

    def __init__(self, engine: _engine.Model, path: Path, source: Model, fields: Mapping[str, Any]) -> None:
        super().__init__(engine, _sources.Stored(path), source)
        self.path = path
        self.warnings: list[str] = fields["warnings"]
        self.changes: list[dict[str, Any]] = fields["changes"]
        self.fit: dict[str, Any] | None = fields.get("fit")
        self.quantization: dict[str, Any] | None = fields.get("quantization")
        self.recipe: dict[str, Any] | None = fields.get("recipe")
        self.language: dict[str, Any] | None = fields.get("language")
        self.memory: dict[str, Any] | None = fields.get("memory")
