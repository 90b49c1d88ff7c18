"""Damaged files get a message, never a crash."""

import os
import random
import shutil

import pytest

from harness import ROOT, command

SAMPLES = ROOT / "static" / "samples"
MUTATIONS = int(os.environ.get("TENSORLATHE_MUTATIONS", 150))


@pytest.fixture(
    params=[
        "edges.pb",
        "attention.onnx",
        "denoiser.tflite",
        "shapes.zip",
        "shapes/saved_model.pb",
        "shapes/variables/variables.index",
    ]
)
def damaged(request, tmp_path):
    """The model to open, the file in it to damage, and that file's whole contents."""
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    file = tmp_path / request.param
    return tmp_path / request.param.split("/")[0], file, file.read_bytes()


def test_cut_short(damaged):
    model, file, whole = damaged
    for share in (0.1, 0.5, 0.9):
        file.write_bytes(whole[: int(len(whole) * share)])
        result = command.call("inspect", model)
        assert result.returncode == 1 and file.name in result.stderr and "cut short" in result.stderr, result.stderr


def test_mutations(damaged, tmp_path):
    model, file, whole = damaged
    rng = random.Random(0)
    for _ in range(MUTATIONS):
        mutated = bytearray(whole)
        for _ in range(rng.choice([1, 1, 2, 8])):
            mutated[rng.randrange(len(whole))] = rng.choice([0, 1, 2, 3, 127, 255, rng.randrange(256)])
        file.write_bytes(mutated)
        task = rng.choice([("convert", "out.onnx"), ("convert", "out.tflite"), ("run", "out.npz", "--backend", "cpu")])
        result = command.call(task[0], model, "-o", tmp_path / task[1], *task[2:], timeout=60)
        assert result.returncode in (0, 1), result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"\nDear diary,\n", "not a model"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "not a model"),
        (b"node {\n  name: 3\n}", "line 2, column 10: expected a string or a message, not 3"),
        (b'node {\n  name: "x"', "cut short"),
        (b"node {" + b"a {" * 999, "nest past the limit"),
        (b"func.func @f() { %a = stablehlo.dot_general %b, contracting_dims", "line 1, column 65"),
        (b"func.func @f() { %a = arith.cmpf olt, %b, %c : f32 }", "print the generic form"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>404", "a web page"),
    ],
)
def test_not_a_model(content, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    result = command.call("inspect", tmp_path / "model.onnx")
    assert (result.returncode, result.stdout) == (1, "") and "model.onnx" in result.stderr and message in result.stderr


def test_missing_variables(tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    (tmp_path / "shapes/variables/variables.data-00000-of-00001").unlink()
    assert "variables.data-00000-of-00001 is missing" in command.call("inspect", tmp_path / "shapes").stderr
