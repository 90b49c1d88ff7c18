"""The steps of the PyTorch benchmark that need PyTorch: `pytorch_peers.py STEP FOLDER LIBRARY NAME RESULT`.

A converter's step prints the CPU seconds of its call alone, without imports and loading."""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from vision_models import VisionModel

SIDE = 224
FREE_BATCH = ({0: torch.export.Dim.DYNAMIC},)


def module_of(model: VisionModel) -> torch.nn.Module:
    # Only some steps need timm, and the time of its import must not count against the others.
    from vision_modules import build

    return build(model)


@torch.no_grad()
def export(folder: Path, model: VisionModel) -> None:
    """Saves the program with a free batch, its weights, and eager PyTorch's answers for a batch of 1 and of 3."""
    module = module_of(model)
    torch.save(module.state_dict(), folder / "weights.pth")
    for batch in (1, 3):
        pictures = torch.randn(batch, 3, SIDE, SIDE)
        np.savez(folder / f"batch{batch}.npz", pictures=pictures.numpy(), answer=module(pictures).numpy())
    torch.export.save(torch.export.export(module, (pictures,), dynamic_shapes=FREE_BATCH), folder / "model.pt2")


def to_onnx(folder: Path, result: str) -> float:
    import onnxscript  # noqa: F401

    program = torch.export.load(folder / "model.pt2")
    start = time.process_time()
    torch.onnx.export(program, f=result, external_data=False, verbose=False)
    return time.process_time() - start


def to_tflite(folder: Path, model: VisionModel, result: str, has_free_batch: bool) -> float:
    """litert-torch takes a module, and pins an older PyTorch. So the module is built again, with the same weights."""
    import litert_torch

    module = module_of(model)
    module.load_state_dict(torch.load(folder / "weights.pth"))
    pictures = torch.randn(2 if has_free_batch else 1, 3, SIDE, SIDE)
    shapes = ({0: torch.export.Dim("batch", max=64)},) if has_free_batch else None
    start = time.process_time()
    litert_torch.convert(module, (pictures,), dynamic_shapes=shapes).export(result)
    return time.process_time() - start


def to_core_ml(folder: Path, model: VisionModel, result: str) -> float:
    """The batch is fixed, as in most apps. Decomposing is timed too, since coremltools takes no program without it."""
    from coreml_convert import converted

    module = module_of(model)
    module.load_state_dict(torch.load(folder / "weights.pth"))
    program = torch.export.export(module, (torch.randn(1, 3, SIDE, SIDE),))
    torch.export.save(program, folder / "fixed.pt2")
    start = time.process_time()
    converted(program.run_decompositions({}), 15, "float16").save(result)
    return time.process_time() - start


def main() -> None:
    step, folder, library, name, result = sys.argv[1:]
    model = VisionModel(library, name, SIDE)
    if step == "export":
        export(Path(folder), model)
    elif step == "onnx":
        print(to_onnx(Path(folder), result))
    elif step == "coreml":
        print(to_core_ml(Path(folder), model, result))
    else:
        print(to_tflite(Path(folder), model, result, has_free_batch=step == "free-tflite"))


if __name__ == "__main__":
    main()
