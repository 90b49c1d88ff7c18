"""Fuzzes each of our parsers, and damages real models."""

import json
import os
import random
import resource
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
import tensorflow as tf

from harness import ROOT, command, corpus
from language.models import tiny
from openvino_ir.checking import fuzz_seeds as openvino_models
from pytorch import coreml_cases
from pytorch.checkpoints import written
from pytorch.exported import exported as pytorch_case
from pytorch.networks import written as written_networks

SECONDS = os.environ.get("TENSORLATHE_FUZZ_SECONDS", "600")
SAMPLES = ROOT / "static" / "samples"
MUTATIONS = 10_000


def exported():
    def function(x, w):
        return jax.lax.scan(lambda state, row: (jax.nn.softmax(state @ w + row), state.max()), x[0], x)

    shapes = jax.export.symbolic_shape("n, 2, 4"), (4, 4)
    return jax.export.export(jax.jit(function))(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))


def as_text():
    yield exported().mlir_module().encode()
    for dialect in ("prim", "tf", "tfl", "stablehlo"):
        yield command.succeed("opt", SAMPLES / "edges.pb", "--passes=clean", "--dialect", dialect).stdout.encode()


def example():
    features = {"x": tf.train.Feature(float_list={"value": [1, 2, 3, 4]})}
    return tf.train.Example(features={"feature": features}).SerializeToString()


def programs():
    for name in ("control_flow", "symbolic_numbers", "sizes_from_data", "names", "ranges", "guards"):
        yield zipfile.ZipFile(pytorch_case("programs", name).path).read("model/models/model.json")


def checkpoints(*patterns):
    return [file.read_bytes() for pattern in patterns for file in written().glob(pattern)]


def entries(pattern, ending):
    for file in filter(zipfile.is_zipfile, written().glob(pattern)):
        with zipfile.ZipFile(file) as archive:
            yield from (archive.read(name) for name in archive.namelist() if name.endswith(ending))


def language_models():
    with tempfile.TemporaryDirectory() as folder:
        for name in ("gemma2", "phi3_long", "bert"):
            command.succeed("convert", tiny(name), "-o", Path(folder, "model.gguf"), "--quantize", "q4_0")
            yield Path(folder, "model.gguf").read_bytes()


def core_ml_packages():
    """The length of a model, that model, and its weights."""
    for package in coreml_cases.all_packages():
        model = next(package.rglob("model.mlmodel")).read_bytes()
        yield len(model).to_bytes(4, "little") + model + b"".join(map(Path.read_bytes, package.rglob("weight.bin")))


def edited_models():
    for name in ("attention.onnx", "denoiser.tflite", "edges.pb"):
        report = command.inspect(SAMPLES / name)
        first, last = report["inputs"][0]["name"], report["outputs"][0]["name"]
        edits = [
            {"edit": "set_batch", "size": "n"},
            {"edit": "set_type", "input": first, "dtype": "uint8", "cast": True},
            {"edit": "rename", "name": last, "to": "y"},
            {"edit": "remove_node", "node": "y"},
            {"edit": "join", "model": "model"},
        ]
        yield json.dumps({"version": 1, "edits": edits}).encode() + b"\0" + (SAMPLES / name).read_bytes()


SEEDS = {
    "edits": edited_models,
    "coreml": core_ml_packages,
    "exported_program": programs,
    "protobuf_text": lambda: [str(tf.compat.v1.GraphDef.FromString((SAMPLES / "edges.pb").read_bytes())).encode()],
    "mlir_text": as_text,
    "stablehlo_bytecode": lambda: [exported().mlir_module_serialized],
    "jax_export": lambda: [exported().serialize()],
    "tflite": lambda: [(SAMPLES / "denoiser.tflite").read_bytes()],
    "onnx": lambda: [(SAMPLES / "attention.onnx").read_bytes()],
    "openvino": openvino_models,
    "coreml_network": lambda: [path.read_bytes() for path in written_networks().glob("*_1.mlmodel")],
    "checkpoint": lambda: [zipfile.ZipFile(SAMPLES / "shapes.zip").read("shapes/variables/variables.index")],
    "tfrecord": lambda: [example()],
    "pickle": lambda: [*checkpoints("*.pt", "*.pth"), *entries("*.*", "data.pkl")],
    "safetensors": lambda: checkpoints("*.safetensors", "*/*.index.json"),
    "gguf": lambda: [*checkpoints("*.gguf"), *language_models()],
    "npz": lambda: [*checkpoints("*.npz"), *entries("arrays.npz", ".npy")],
}


@pytest.mark.parametrize("target", SEEDS)
def test_parser(target):
    if not shutil.which("cargo-fuzz"):
        subprocess.run(["cargo", "install", "--locked", "cargo-fuzz"], check=True)
    (folder := ROOT / "fuzz" / "corpus" / target).mkdir(parents=True, exist_ok=True)
    for at, seed in enumerate(SEEDS[target]()):
        (folder / f"seed{at}").write_bytes(seed)
    build = ["--sanitizer=none", "--debug-assertions", "--features=link", "--codegen-units=16"]
    limits = [f"-max_total_time={SECONDS}", "-timeout=20", "-rss_limit_mb=4096"]
    done = subprocess.run(["cargo", "fuzz", "run", *build, target, "--", *limits], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr[-3000:].decode(errors="replace")
    print(target, done.stderr.splitlines()[-1].decode())


MODELS = [corpus.face_detection, corpus.ppocr_cls, corpus.emotions, corpus.okay_nabu, corpus.basic_pitch_onnx]


def with_little_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))


@pytest.mark.parametrize("make", MODELS)
def test_mutations(make, tmp_path):
    """Most of a file is weights, so half of the changes go near its ends, where its graph is."""
    source = make().model
    rng = random.Random(0)
    whole = source.read_bytes()
    model = tmp_path / source.name
    for number in range(MUTATIONS // len(MODELS)):
        mutated = bytearray(whole)
        for _ in range(rng.choice([1, 1, 2, 8])):
            reach = rng.choice([len(whole), len(whole) // 16])
            mutated[rng.randrange(-reach, reach)] = rng.choice([0, 1, 2, 3, 127, 255, rng.randrange(256)])
        model.write_bytes(mutated)
        task = rng.choice([["inspect"], *(["convert", "-o", tmp_path / name] for name in ("out.onnx", "out.tflite"))])
        call = [command.BINARY, *task, model]
        done = subprocess.run(call, capture_output=True, timeout=60, preexec_fn=with_little_memory)
        assert done.returncode in (0, 1), (number, done.stderr[-500:])
