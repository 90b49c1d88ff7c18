"""Converts the models of `family_models` to Core ML's neural networks, with coremltools. This needs PyTorch."""

from pathlib import Path

import coreml_convert  # noqa: F401 (it gives coremltools its rules for recurrent layers)
import coremltools
from family_export import Family, convert_each


def convert(family: Family, folder: Path) -> None:
    program = family.exported().run_decompositions({})
    coremltools.convert(program, convert_to="neuralnetwork", skip_model_load=True).save(str(folder / "model.mlmodel"))


if __name__ == "__main__":
    convert_each(convert)
