"""The models that are timed. Each runtime gets its own format, from its usual converter, at a fixed size."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
from onnxruntime.tools.onnx_model_utils import fix_output_shapes, make_input_shape_fixed

from harness import corpus
from harness.checks import random_inputs
from harness.judges import judge_of

from .converters import onnx2tf, tf2onnx

IMAGE = [1, 224, 224, 3]
FILES = {"tflite": "model.tflite", "onnx": "model.onnx"}


def application(make, folder):
    keras.utils.set_random_seed(0)
    model = make(weights=None)
    inputs = random_inputs({"image": IMAGE})
    # With untrained statistics the output would be constant.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(random_inputs({"batch": [8, *IMAGE[1:]]}, seed=1)["batch"], training=True)
    with tempfile.TemporaryDirectory() as saved:
        model.export(saved, verbose=False, input_signature=[tf.TensorSpec(IMAGE, name="image")])
        (folder / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(saved).convert())
        subprocess.run(tf2onnx(Path(saved), folder / "model.onnx"), check=True, capture_output=True)
    return "tflite", inputs, [np.asarray(model(inputs["image"]))]


def face_detection(folder):
    case = corpus.face_detection()
    shutil.copyfile(case.model, folder / "model.tflite")
    subprocess.run(tf2onnx(case.model, folder / "model.onnx"), check=True, capture_output=True)
    return "tflite", case.input_sets[0], judge_of(case.model).run(case.input_sets[0]).values()


def minilm(folder):
    source = corpus.minilm().model
    inputs = corpus.tokens([1, 128])
    model = onnx.load(source)
    for name in inputs:
        make_input_shape_fixed(model.graph, name, [1, 128])
    fix_output_shapes(model)
    onnx.save(model, folder / "model.onnx")
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "model.tflite")
        subprocess.run(onnx2tf(folder / "model.onnx", result), check=True, capture_output=True)
        shutil.copyfile(result, folder / "model.tflite")
    return "onnx", inputs, judge_of(source).run(inputs).values()


MAKERS = {
    "MobileNetV2": lambda folder: application(keras.applications.MobileNetV2, folder),
    "ResNet-50": lambda folder: application(keras.applications.ResNet50, folder),
    "Face detection": face_detection,
    "MiniLM": minilm,
}


def described(folder, name, array):
    array.tofile(folder / f"{name}.bin")
    return {"name": name, "dtype": array.dtype.name, "shape": array.shape}


def prepared():
    """Returns a folder with a subfolder for each model, whose `case.json` names our file, inputs and outputs."""
    root = corpus.MODELS / f"inference-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}"
    for name, make in MAKERS.items():
        folder = root / name
        if not (folder / "case.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            our_format, inputs, outputs = make(folder)
            case = {
                "own": FILES[our_format],
                "inputs": [described(folder, key, array) for key, array in inputs.items()],
                "outputs": [described(folder, f"output{at}", array) for at, array in enumerate(outputs)],
            }
            (folder / "case.json").write_text(json.dumps(case))
    return root
