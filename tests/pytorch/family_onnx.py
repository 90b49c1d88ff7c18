"""Exports the models of `family_models` with PyTorch's own ONNX exporter, at a batch of 1. This needs PyTorch."""

from pathlib import Path

import torch
from family_export import Family, convert_each


def convert(family: Family, folder: Path) -> None:
    torch.onnx.export(family.module, family.input_sets[0], folder / "model.onnx", external_data=False, verbose=False)


if __name__ == "__main__":
    convert_each(convert)
