"""The command, installed as a user would, outside the checkout."""

import subprocess
import tarfile

import pytest

from harness import ROOT, command
from harness.checks import Case, check_conversion, random_inputs
from harness.judges import judge_of

CRATES = ["tensorlathe-base", "tensorlathe-core", "tensorlathe-gpu", "tensorlathe"]


def from_crates(folder):
    """The libraries are taken from their own packages, in place of a registry."""
    packages = [f"--package={name}" for name in CRATES]
    subprocess.run(["cargo", "package", "--allow-dirty", "--no-verify", *packages], cwd=ROOT, check=True)
    unpacked = {}
    for name in CRATES:
        (crate,) = (ROOT / "target" / "package").glob(f"{name}-[0-9]*.crate")
        with tarfile.open(crate) as archive:
            archive.extractall(folder, filter="data")
        unpacked[name] = folder / crate.stem
    patches = [f'--config=patch.crates-io.{name}.path="{unpacked[name]}"' for name in CRATES[:-1]]
    return ["--path", unpacked["tensorlathe"], *patches]


def from_git(_):
    return ["--locked", "--git", ROOT.as_uri(), "tensorlathe"]


@pytest.mark.parametrize("source", [from_crates, from_git])
def test_install(source, tmp_path, tmp_path_factory, monkeypatch):
    build = ["--debug", "--root", tmp_path, "--target-dir", tmp_path_factory.getbasetemp() / "build"]
    subprocess.run(["cargo", "install", *source(tmp_path), *build], cwd=tmp_path, check=True)
    monkeypatch.setattr(command, "BINARY", tmp_path / "bin" / "tensorlathe")
    case = Case(ROOT / "static" / "samples" / "attention.onnx", [random_inputs({"tokens": ([2, 5], "int64", 0, 64)})])
    judge = judge_of(case.model)
    check_conversion(case, judge, [judge.run(case.input_sets[0])], tmp_path / "result.tflite")
    assert "cargo xtask build" in command.call("serve").stderr
