"""Converts the models of `family_models` with OpenVINO, as they are and compressed. This needs PyTorch."""

import os
from pathlib import Path

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino
from family_export import Family, convert_each


def convert(family: Family, folder: Path) -> None:
    inputs = family.input_sets[0]
    shapes = [list(tensor.shape) for tensor in inputs]
    model = openvino.convert_model(family.exported(), input=shapes)
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)
    openvino.save_model(model, folder / "compressed.xml", compress_to_fp16=True)


if __name__ == "__main__":
    convert_each(convert)
