"""The checks that need both PyTorch and the Python package. This script prints the name of each that passes."""

import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.export.pt2_archive._package import package_pt2

import tensorlathe


class Scorer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Linear(40, 40)
        self.register_buffer("shift", torch.randn(50, 2)[5:45, 1])
        self.scale = torch.randn(40)

    def forward(self, x: Tensor, factor: float = 2.0) -> dict[str, Tensor]:
        hidden = self.dense(x).tanh()
        with torch.no_grad():
            gate = hidden.sigmoid()
        return {"scores": hidden * gate * self.scale + x * x.detach() * factor + self.shift}


torch.manual_seed(0)
FOLDER = Path(sys.argv[1])
MODULE = Scorer()
X = torch.randn(3, 40)
FREE_BATCH = {"x": {0: torch.export.Dim.DYNAMIC}}
PROGRAM = torch.export.export(MODULE, (X[:2].clone(),), dynamic_shapes=FREE_BATCH)


def assert_scores(model: tensorlathe.Model, factor: float = 2.0) -> None:
    expected = MODULE(X, factor)["scores"].numpy(force=True)
    np.testing.assert_allclose(model.run(X.numpy(), backend="cpu")["scores"], expected, atol=1e-5)


def live_module() -> None:
    model = tensorlathe.open(MODULE, example_inputs=X[:2].clone(), dynamic_shapes=FREE_BATCH)
    assert (model.name, model.format, model.inputs[0]["shape"]) == ("Scorer.pt2", "pytorch", ["batch", 40])
    assert_scores(model)
    assert_scores(tensorlathe.open(MODULE, example_inputs=(X, 3.0)), 3.0)
    assert_scores(tensorlathe.open(MODULE, example_inputs={"factor": 4.0, "x": X}), 4.0)
    assert_scores(tensorlathe.open(PROGRAM))


def refusals() -> None:
    with np.testing.assert_raises_regex(tensorlathe.BadOptionError, "exported on example_inputs"):
        tensorlathe.open(MODULE)
    with np.testing.assert_raises_regex(tensorlathe.BadOptionError, "for a torch.nn.Module"):
        tensorlathe.open("model.onnx", example_inputs=X)
    with np.testing.assert_raises_regex(tensorlathe.UnsupportedError, "cannot export Scorer"):
        tensorlathe.open(MODULE, example_inputs=X[:, :7])


def gradients() -> None:
    x = X.clone().requires_grad_()
    expected = torch.autograd.grad(MODULE(x)["scores"].sum(), [x, MODULE.dense.weight])
    found = tensorlathe.open(PROGRAM).gradient("scores", ["x", "dense.weight"]).run(X.numpy(), backend="cpu")
    for ours, theirs in zip(found.values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)


def pytorch_as_runtime() -> None:
    model = tensorlathe.open(MODULE, example_inputs=(X, 3.0))
    assert model.verify(model, runtimes=True).verdict == "agree"
    assert model.verify(tensorlathe.open(MODULE, example_inputs=(X, 4.0)), runtimes=True).verdict != "agree"


def pickled(value: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def earlier_archives() -> None:
    """PyTorch no longer writes these, but it still reads them, and so vouches for their form."""
    torch.export.save(PROGRAM, FOLDER / "present.pt2")
    present = zipfile.ZipFile(FOLDER / "present.pt2")
    graph = present.read("present/models/model.json")
    weights = pickled(PROGRAM.state_dict)
    constants = pickled(PROGRAM.constants)
    samples = pickled(PROGRAM.example_inputs)
    flat = {
        "serialized_exported_program.json": graph,
        "serialized_state_dict.pt": weights,
        "serialized_constants.pt": constants,
        "serialized_example_inputs.pt": samples,
        "version": b"8.8",
    }
    folders = {
        "model/data/weights/model.pt": weights,
        "model/data/constants/model.pt": constants,
        "model/models/model.json": graph,
        "model/data/sample_inputs/model.pt": samples,
    }
    for name in ("archive_format", "archive_version", ".data/version", "byteorder"):
        folders[f"model/{name}"] = present.read(f"present/{name}")
    for name, entries in {"flat.pt2": flat, "folders.pt2": folders}.items():
        with zipfile.ZipFile(FOLDER / name, "w") as archive:
            for path, content in entries.items():
                archive.writestr(path, content)
        assert torch.equal(torch.export.load(FOLDER / name).module()(X)["scores"], MODULE(X)["scores"])
        assert_scores(tensorlathe.open(FOLDER / name))


def several_programs() -> None:
    programs = {"doubling": PROGRAM, "tripling": torch.export.export(MODULE, (X, 3.0))}
    package_pt2(str(FOLDER / "both.pt2"), exported_programs=programs)
    assert_scores(tensorlathe.open(FOLDER / "both.pt2"))
    assert_scores(tensorlathe.open(FOLDER / "both.pt2", signature="tripling"), 3.0)


for check in (live_module, refusals, gradients, pytorch_as_runtime, earlier_archives, several_programs):
    check()
    print(check.__name__)
