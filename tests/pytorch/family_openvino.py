"""Converts the models of `family_models` with OpenVINO, and quantizes some with NNCF. This needs PyTorch."""

import os
from pathlib import Path

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import nncf
import openvino
import torch
from family_export import Family, convert_each

QUANTIZED = ("resnet", "mobilenet_v2", "unet", "vit")
#: How the weights of `vit` are compressed, and how many of a row share a scale.
WEIGHT_MODES = {"int8_asym": -1, "int8_sym": -1, "int4_asym": 8, "int4_sym": 8, "nf4": 8}


def convert(family: Family, folder: Path) -> None:
    inputs = family.input_sets[0]
    model = openvino.convert_model(family.exported(), input=[list(tensor.shape) for tensor in inputs])
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)
    openvino.save_model(model, folder / "float16.xml", compress_to_fp16=True)
    if family.name in QUANTIZED:
        samples = nncf.Dataset([[tensor.numpy() for tensor in inputs] for inputs in family.input_sets])
        openvino.save_model(nncf.quantize(model.clone(), samples, subset_size=2), folder / "int8.xml", False)
    for mode, group_size in WEIGHT_MODES.items() if family.name == "vit" else ():
        compressed = nncf.compress_weights(model.clone(), mode=nncf.CompressWeightsMode(mode), group_size=group_size)
        openvino.save_model(compressed, folder / f"{mode}.xml", compress_to_fp16=False)
    if family.name in ("resnet", "vit", "deeplab"):
        pair = tuple(torch.cat(tensors) for tensors in zip(*family.input_sets, strict=True))
        program = torch.export.export(family.module, pair, dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
        openvino.save_model(openvino.convert_model(program), folder / "free.xml", compress_to_fp16=False)


if __name__ == "__main__":
    convert_each(convert)
