"""The formats that a model can be converted to."""

import json
from dataclasses import dataclass

from . import _engine


@dataclass(frozen=True)
class Target:
    """A format that `Model.convert` writes.

    Attributes:
        format: Its name, as in `Model.format`.
        extension: The extension of its files, without the dot. Where targets share one, `dialect` chooses among them.
        opsets: The values that `opset` may have. It is empty if the format has no opsets.
        dialects: The values that `dialect` may have. It is empty if the format has no dialects.
        can_quantize: Whether `quantize` may be given for any model.
        is_for_language_models: Whether it takes only a language model's Hugging Face folder or GGUF file.
    """

    format: str
    extension: str
    opsets: tuple[int, ...]
    dialects: tuple[str, ...]
    can_quantize: bool
    is_for_language_models: bool = False


def targets() -> list[Target]:
    """Lists the formats that `Model.convert` writes. A conversion uses the first that fits its output and options."""
    return [
        Target(
            format=fields["format"],
            extension=fields["extension"],
            opsets=tuple(fields["opsets"]),
            dialects=tuple(fields["dialects"]),
            can_quantize=fields["can_quantize"],
            is_for_language_models=fields["is_for_language_models"],
        )
        for fields in json.loads(_engine.targets())
    ]
