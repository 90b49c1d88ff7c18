"""What the command writes: never over an input, never twice to one file, and through links and pipes."""

import json
import os
import shutil
import stat
import subprocess

import numpy as np
import onnx
import pytest

from cases.onnx_cases import Graph
from harness import ROOT, command

SAMPLES = ROOT / "static" / "samples"
QUANTIZE = "convert net.onnx --quantize int8 --backend cpu --calibration data"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with a file of each kind that the command reads."""
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(SAMPLES / "shapes.zip", ".")
    (tmp_path / "shapes" / "keras_metadata.pb").write_bytes(b"Keras needs this")
    graph = Graph("float[n,600] x", "y = MatMul(x, k)", {"k": [600, 600]})
    onnx.save(graph.model(), "net.onnx", save_as_external_data=True, location="out.onnx.data")
    os.mkdir("data")
    np.save("data/x.npy", np.ones([1, 600], np.float32))
    np.savez("in.npz", x=np.ones([1, 600], np.float32))
    (tmp_path / "recipe.json").write_text('{"version": 1, "mode": "float16"}')
    (tmp_path / "ops.mlir").write_text(
        "func.func @Odd(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }"
    )
    os.symlink("net.onnx", "soft.onnx")
    os.link("net.onnx", "hard.1.onnx")
    os.symlink("new.onnx", "dangling.json")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_refused(line, message, folder):
    before = contents(folder)
    with pytest.raises(command.Refused, match=message):
        command.succeed(*line.split())
    assert contents(folder) == before


@pytest.mark.parametrize(
    "line",
    [
        "convert shapes -o shapes/saved_model.pb",
        "convert shapes -o shapes/keras_metadata.pb",
        "run shapes/saved_model.pb --backend cpu -o shapes/variables/variables.index",
        "run shapes --backend cpu -o shapes/../shapes/variables/variables.data-00000-of-00001",
        "convert net.onnx -o out.onnx --external-data",
        "convert net.onnx -o soft.onnx",
        "convert soft.onnx -o net.onnx",
        "convert net.onnx -o hard.1.onnx",
        "convert net.onnx --decompose ops.mlir -o ops.mlir",
        "convert net.onnx --recipe recipe.json -o new.onnx --report recipe.json",
        f"{QUANTIZE} -o new.onnx --report data/x.npy",
        f"{QUANTIZE} -o new.onnx --save-recipe out.onnx.data",
        "run net.onnx --backend cpu --input in.npz -o in.npz",
        "explain net.onnx --backend cpu --input data -o data/x.npy",
        "grad net.onnx --of y --wrt x -o soft.onnx",
        "place net.onnx -o hard.onnx",
    ],
)
def test_no_input_is_replaced(line, folder):
    check_refused(line, "one of the inputs", folder)


@pytest.mark.parametrize(
    "options", ["--report ./new.onnx", "--save-recipe dangling.json", "--report a.json --save-recipe data/../a.json"]
)
def test_two_results_do_not_share_a_file(options, folder):
    check_refused(f"{QUANTIZE} -o new.onnx {options}", "two results", folder)


def test_nothing_is_written_unless_all_can_be(folder):
    os.chmod("recipe.json", 0o444)
    os.symlink("circle.json", "circle.json")
    problems = {"none/a.json": "none/a.json", "data": "a folder", "recipe.json": "read-only", "circle.json": "circle"}
    for report, message in problems.items():
        check_refused(f"{QUANTIZE} -o new.onnx --report {report}", message, folder)


def test_an_earlier_result_and_a_recipe_may_be_replaced(folder):
    for _ in range(2):
        command.succeed("convert", "shapes", "-o", "shapes/result.onnx")
    onnx.checker.check_model("shapes/result.onnx")
    command.succeed(*f"{QUANTIZE} -o new.onnx --recipe recipe.json --save-recipe recipe.json".split())
    assert json.loads((folder / "recipe.json").read_text())["mode"] == "int8"


@pytest.mark.parametrize("mode", [0o600, None])
def test_a_link_is_written_through(mode, folder):
    target = folder / "data" / "target.onnx"
    link = folder / "link.onnx"
    link.symlink_to("data/target.onnx")
    if mode:
        target.touch(mode)
    command.succeed("convert", SAMPLES / "edges.pb", "-o", link)
    onnx.checker.check_model(target)
    usual_mode = stat.S_IMODE(os.stat("recipe.json").st_mode)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == (mode or usual_mode)


def test_a_named_pipe_is_written_to_and_stays_one(folder):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        command.succeed("convert", "net.onnx", "-o", "new.onnx", "--quantize=float16", "--save-recipe=pipe")
        assert json.load(reader)["mode"] == "float16"
    assert (folder / "pipe").is_fifo()


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("inspect net.onnx --json", 0),
        ("convert shapes -o new.onnx", 0),
        (f"{QUANTIZE} -o new.onnx", 0),
        ("convert net.onnx -o new.onnx --quantize int8 --backend cpu --random-calibration 1", 0),
        ("run net.onnx --backend cpu --float16 --input data -o new.npz", 0),
        ("place net.onnx -o new.onnx", 0),
        ("verify net.onnx net.onnx --backend cpu", 0),
        ("completions bash", 0),
        ("--help", 0),
        ("inspect none.onnx", 1),
        ("frobnicate", 2),
    ],
)
def test_closed_pipes(line, status):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        assert subprocess.call([command.BINARY, *line.split()], stdout=closed, stderr=closed, timeout=60) == status
