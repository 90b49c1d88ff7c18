"""The command and the Python package, installed as a user would, outside the checkout. Git gives what is committed."""

import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from playwright.sync_api import expect

from harness import ROOT, command
from harness.checks import Case, assert_close, check_conversion, random_inputs
from harness.judges import judge_of
from harness.rust_sources import crates

LIBRARIES = [crate.name for crate in crates() if crate.folder.relative_to(ROOT).parts[0] in ("core", "gpu-shaders")]
CRATES = [*LIBRARIES, "tensorlathe"]
SAMPLES = ROOT / "static" / "samples"


def from_crates(folder):
    """Installs from the packaged crates, with the libraries' packages standing in for a registry."""
    packages = [f"--package={name}" for name in CRATES]
    subprocess.run(["cargo", "package", "--allow-dirty", "--no-verify", *packages], cwd=ROOT, check=True)
    unpacked = {}
    for name in CRATES:
        (crate,) = (ROOT / "target" / "package").glob(f"{name}-[0-9]*.crate")
        with tarfile.open(crate) as archive:
            archive.extractall(folder, filter="data")
        unpacked[name] = folder / crate.stem
    patches = [f'--config=patch.crates-io.{name}.path="{unpacked[name]}"' for name in LIBRARIES]
    return ["--path", unpacked["tensorlathe"], *patches]


def from_git(_):
    return ["--locked", "--git", ROOT.as_uri(), "tensorlathe"]


def check_command(path, folder, monkeypatch):
    monkeypatch.setattr(command, "BINARY", path)
    monkeypatch.setattr(command, "SPAWNS", True)
    case = Case(SAMPLES / "attention.onnx", [random_inputs({"tokens": ([2, 5], "int64", 0, 64)})])
    judge = judge_of(case.model)
    check_conversion(case, judge, [judge.run(case.input_sets[0])], folder / "result.tflite")


def check_page(app):
    with command.served(SAMPLES / "edges.pb") as url:
        app.page.goto(url)
        expect(app.page.locator(".title b")).to_have_text("edges.pb")
        app.convert("ONNX")
        assert app.verdict().startswith("Check passed")


def cargo_install(arguments, folder, build_folder):
    words = ["cargo", "install", *arguments, "--root", folder, "--target-dir", build_folder]
    subprocess.run(words, cwd=folder, check=True)
    return folder / "bin" / "tensorlathe"


@pytest.mark.parametrize("source", [from_crates, from_git])
def test_a_command_without_the_page(source, tmp_path, tmp_path_factory, monkeypatch):
    installed = cargo_install([*source(tmp_path), "--debug"], tmp_path, tmp_path_factory.getbasetemp() / "build")
    check_command(installed, tmp_path, monkeypatch)
    assert "cargo xtask build" in command.call("serve").stderr


def test_cargo_builds_the_page_in(app, tmp_path, tmp_path_factory, monkeypatch):
    arguments = [*from_git(tmp_path), "--force"]
    build_folder = tmp_path_factory.getbasetemp() / "build"
    # If the wasm target is installed only in the cache, an empty cache tests a release build that lacks it.
    library = subprocess.check_output(["rustc", "--print=target-libdir", "--target=wasm32-unknown-unknown"], text=True)
    with monkeypatch.context() as patch:
        patch.setenv("TENSORLATHE_CACHE", str(tmp_path / "empty"))
        check_command(cargo_install(arguments, tmp_path, build_folder), tmp_path, monkeypatch)
    if not os.path.isdir(library.strip()):
        assert "no page in it" in command.call("serve").stderr
        cargo_install(arguments, tmp_path, build_folder)
    check_page(app)


def built_wheel():
    subprocess.run(["cargo", "xtask", "wheel"], cwd=ROOT, check=True)
    return max((ROOT / "target" / "wheels").glob("tensorlathe-*-abi3-*.whl"), key=os.path.getmtime)


@pytest.mark.parametrize("source", [built_wheel, lambda: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_pip(source, app, tmp_path, monkeypatch):
    requirement = source()
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", requirement], check=True)
    installed = subprocess.check_output([python, "-m", "pip", "freeze"], text=True).splitlines()
    assert [line.split("=")[0].split()[0] for line in installed] == ["numpy", "tensorlathe"]

    subprocess.run([python, ROOT / "tests" / "apps" / "use.py", SAMPLES / "denoiser.tflite", tmp_path], check=True)
    inputs = dict(np.load("inputs.npz"))
    expected = judge_of(SAMPLES / "denoiser.tflite").run(inputs)
    assert_close(dict(np.load("outputs.npz")), expected)
    assert_close(judge_of("converted.onnx").run(inputs), expected)
    assert_close(judge_of("quantized.tflite").run(inputs), expected, 5e-2)
    check_command(python.with_name("tensorlathe"), tmp_path, monkeypatch)
    check_page(app)
