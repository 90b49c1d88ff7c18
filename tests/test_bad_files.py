"""Damaged files get a message, never a crash."""

import io
import os
import pickle
import random
import resource
import shutil
import signal
import subprocess
import zipfile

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
        result = command.spawn("inspect", model)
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
        result = command.spawn(task[0], model, "-o", tmp_path / task[1], *task[2:], timeout=60)
        assert result.returncode in (0, 1), result.stderr


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return data.getvalue()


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
        (b"\xef\xbb\xbf<HTML><BODY>Sign in", "download the raw file"),
        (pickle.dumps({"weight": [1.0]}, 2)[:-3], "cut short"),
        (zipped({"model/data.pkl": b"\x80\x02", "model/data/0": b"\x08\x07"}), "model/data.pkl: the file is cut short"),
        (b'\x40\0\0\0\0\0\0\0{"weight":', "it has 18 bytes, and needs at least 72"),
    ],
)
def test_not_a_model(content, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    result = command.spawn("inspect", tmp_path / "model.onnx")
    assert (result.returncode, result.stdout) == (1, "") and "model.onnx" in result.stderr and message in result.stderr


def test_missing_variables(tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    (tmp_path / "shapes/variables/variables.data-00000-of-00001").unlink()
    assert "variables.data-00000-of-00001 is missing" in command.spawn("inspect", tmp_path / "shapes").stderr
    (tmp_path / "shapes/variables/variables.data-00000-of-00001").write_text("version https://git-lfs.github.com/")
    assert "00001: this is a Git LFS pointer" in command.spawn("inspect", tmp_path / "shapes").stderr


@pytest.mark.parametrize("system", ["Finder", "Explorer"])
def test_a_zip_as_a_desktop_makes_it(system, tmp_path):
    with zipfile.ZipFile(SAMPLES / "shapes.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    if system == "Finder":
        files |= {f"__MACOSX/{name}".replace("/saved", "/._saved"): b"\0\5\26\7" for name in files}
        files["shapes/.DS_Store"] = b"\0\0\0\1Bud1"
    else:
        files = {name.replace("/", "\\"): content for name, content in files.items()} | {
            "shapes\\Thumbs.db": b"\xd0\xcf"
        }
    (tmp_path / "Shapes.ZIP").write_bytes(zipped(files))
    assert command.inspect(tmp_path / "Shapes.ZIP") == command.inspect(SAMPLES / "shapes.zip")


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_full_disk_or_a_kill_spoils_no_file(is_killed, tmp_path):
    def with_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (result := tmp_path / "result.tflite").write_text("the old one")
    call = [command.BINARY, "convert", SAMPLES / "attention.onnx", "-o", result]
    failure = subprocess.run(call, preexec_fn=with_little_room, capture_output=True, text=True)
    assert failure.returncode == (-signal.SIGXFSZ if is_killed else 1)
    assert is_killed or "result.tflite" in failure.stderr
    assert list(tmp_path.iterdir()) == [result] and result.read_text() == "the old one"
