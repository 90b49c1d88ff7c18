"""Has coremltools convert the models of `family_models`, in both precisions. This needs PyTorch."""

from pathlib import Path

import torch
from coreml_convert import converted
from family_export import Family, convert_each


def convert(family: Family, folder: Path) -> None:
    exported = family.exported()
    torch.export.save(exported, folder / "model.pt2")
    functional = exported.run_decompositions({})
    for precision in ("float32", "float16"):
        converted(functional, 15, precision).save(str(folder / f"{precision}.mlpackage"))


if __name__ == "__main__":
    convert_each(convert)
