"""The models that are converted for devices: published CNNs, and small ones from each framework."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness import ROOT, command
from harness.cache import generated
from harness.judges import judge_of

from . import keras_models, onnx_models

CNNS = ["kws", "resnet8", "fer", "mobilenet_v2", "mobilenet_v3", "face_detection", "ppocr_cls"]
SMALL = ["lstm", "gru", "gelu", "attention", "dilated", "upsampling"]
FRAMEWORKS = ["keras", "onnx", "pytorch"]

FOLDER = Path(__file__).parent


@dataclass
class Subject:
    """A float model with one input. Its samples lie along the first axis of each array."""

    path: Path
    #: What fixes the input's shape.
    options: list
    calibration: np.ndarray
    held_out: np.ndarray
    #: For each held-out sample, the outputs that the model's framework gives.
    expected: list


def random_samples(shape, count, seed):
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)


def small_samples(name):
    """Those to calibrate on, and those that are held out."""
    shape = (6, 6, 6) if name == "upsampling" else (12, 8)
    return random_samples(shape, 32, seed=0), random_samples(shape, 6, seed=1)


def export_from_pytorch(folder):
    from pytorch.exported import run_in_torch

    for name in SMALL:
        _, held_out = small_samples(name)
        np.save(folder / f"{name}.inputs.npy", held_out)
    run_in_torch(FOLDER / "torch_models.py", folder)
    outputs = {name: np.load(folder / f"{name}.outputs.npy") for name in SMALL}
    return {name: (folder / f"{name}.pt2", [[output] for output in outputs[name]]) for name in SMALL}


@functools.cache
def small(name, framework):
    calibration, held_out = small_samples(name)
    if framework == "keras":
        path, expected = keras_models.small(name, held_out)
    elif framework == "onnx":
        body = onnx_models.BODIES[name]
        key = [name, FOLDER / "onnx_models.py"]
        path, expected = generated(lambda folder: onnx_models.write(folder / f"{name}.onnx", body, held_out), *key)
    else:
        sources = [FOLDER / "torch_models.py", ROOT / "tests" / "pytorch" / "requirements.txt"]
        path, expected = generated(export_from_pytorch, *sources)[name]
    return Subject(path, [], calibration, held_out, expected)


def cnn_samples(name, count, seed):
    from harness.real_inputs import crops

    if name == "kws":
        return 4 * random_samples((49, 10, 1), count, seed)
    if name == "resnet8":
        return crops(count, 32, 32, seed).astype(np.float32)
    sides = {"fer": (64, 64), "face_detection": (128, 128), "ppocr_cls": (48, 192)}.get(name, (224, 224))
    pictures = crops(count, *sides, seed, "L" if name == "fer" else "RGB") / np.float32(127.5) - 1
    return np.ascontiguousarray(pictures.transpose(0, 3, 1, 2)) if name == "ppocr_cls" else pictures


def cnn_path(name):
    from harness import corpus

    if name == "mobilenet_v3":
        return generated(keras_models.write_mobilenet_v3)
    makers = {"fer": corpus.emotions, "mobilenet_v2": corpus.mobilenet_saved_model}
    return (makers.get(name) or getattr(corpus, name))().model


@functools.cache
def cnn(name):
    def describe(_folder):
        path = cnn_path(name)
        held_out = cnn_samples(name, 4, seed=1)
        judge = judge_of(path)
        (input_name,) = judge.inputs
        outputs = [judge.run({input_name: sample[None]}) for sample in held_out]
        expected = [[named[output] for output in judge.outputs] for named in outputs]
        options = ["--shape", f"{input_name}=1,{','.join(map(str, held_out.shape[1:]))}"]
        return Subject(path, options, cnn_samples(name, 8, seed=0), held_out, expected)

    return generated(describe, name, FOLDER / "keras_models.py")


def quantize(subject, profile, result, *options):
    """Converts to int8 for a profile, if there is one. Gives the command's result."""
    np.save(result.with_suffix(".npy"), subject.calibration)
    quantizing = ["--quantize", "int8", "--calibration", result.with_suffix(".npy"), "--backend", "cpu"]
    device = ["--for", profile] if profile else []
    return command.succeed("convert", subject.path, "-o", result, *subject.options, *quantizing, *device, *options)


def ours(subject, profile):
    """Our int8 file, with int8 inputs and outputs. It is kept only for the build that made it."""

    def convert(folder):
        quantize(subject, profile, folder / "ours.tflite", "--io", "int8")
        return folder / "ours.tflite"

    engines = [command.BINARY, *(ROOT / "python" / "tensorlathe").glob("_engine*.so")]
    return generated(convert, subject.path, profile, [engine.stat().st_mtime_ns for engine in engines])


def peers(subject):
    """TFLiteConverter's int8 file. It reads neither ONNX nor TFLite, so it gets our frozen graph of such a model."""
    from . import tflite_converter

    def freeze(folder):
        command.succeed("convert", subject.path, "-o", folder / "frozen.pb", *subject.options)
        return folder / "frozen.pb"

    path = generated(freeze, subject.path) if subject.path.suffix in (".onnx", ".tflite", ".pt2") else subject.path
    return tflite_converter.quantized(path, subject.calibration)
