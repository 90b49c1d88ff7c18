"""Measures how well two models' layers are paired, and how often an altered int8 layer is named. Run it with `-s`."""

import functools
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import comparing
from harness import cache, command, corpus

layers_of = functools.cache(comparing.layers_of)
#: Each SavedModel, and the range of its inputs.
SOURCES = {"MobileNetV2": (corpus.mobilenet_saved_model, 1)} | ({"kws": (corpus.kws, 30)} if corpus.LOCAL else {})


def converted(name: str, kind: str) -> Path:
    """What TFLiteConverter or tf2onnx makes of a SavedModel."""
    make, bound = SOURCES[name]
    case = make()
    (shape,) = (array.shape for array in case.input_sets[0].values())

    def convert(folder: Path) -> Path:
        if kind == "tf2onnx":
            options = ["--saved-model", case.model, "--opset", "17", "--output", folder / "model.onnx"]
            subprocess.run([sys.executable, "-m", "tf2onnx.convert", *options], check=True, capture_output=True)
            return folder / "model.onnx"
        converter = tf.lite.TFLiteConverter.from_saved_model(str(case.model))
        if kind == "int8":
            samples = np.random.default_rng(0).uniform(-bound, bound, (8, 1, *shape)).astype(np.float32)
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: map(list, samples)
            converter.inference_input_type = converter.inference_output_type = tf.int8
        (folder / "model.tflite").write_bytes(converter.convert())
        return folder / "model.tflite"

    return cache.generated(convert, name, kind)


def forms_of(name: str) -> dict[str, Path]:
    if name == "Basic Pitch":
        makers = [corpus.basic_pitch_saved_model, corpus.basic_pitch_tflite, corpus.basic_pitch_onnx]
        return {form: make().model for form, make in zip(["SavedModel", "TFLite", "ONNX"], makers, strict=True)}
    if name == "ResNet8":
        return {"Keras": corpus.resnet8().model, "int8": corpus.resnet8_int8().model}
    make, _ = SOURCES[name]
    return {"SavedModel": make().model} | {kind: converted(name, kind) for kind in ("float", "int8", "tf2onnx")}


FAMILIES = [*SOURCES, "Basic Pitch"] + ["ResNet8"] * bool(corpus.LOCAL)


@pytest.mark.parametrize("name", FAMILIES)
def test_layers_are_paired_rightly(name: str) -> None:
    for (form, first), (other_form, second) in itertools.permutations(forms_of(name).items(), 2):
        found = json.loads(command.succeed("diff", first, second, "--json").stdout)
        right = comparing.rightly_paired(found["pairs"], layers_of(first), layers_of(second))
        count = max(len(layers_of(first)), len(layers_of(second)))
        print(f"{name}, {form} and {other_form}: {right} of {count}; {found['counts']}")
        assert right >= 0.95 * count


def verify(first: Path, second: Path) -> dict:
    return json.loads(command.call("verify", first, second, "--backend", "cpu", "--json").stdout)


@pytest.mark.parametrize("name", FAMILIES)
def test_right_conversions_have_no_culprit(name: str) -> None:
    for (form, first), (other_form, second) in itertools.permutations(forms_of(name).items(), 2):
        if "int8" in (form, other_form):
            check = verify(first, second)
            print(f"{name}, {form} and {other_form}: {check['verdict']}, {check['first_nodes']}, {check['notes']}")
            assert check["first_nodes"] == [None, None]


#: A model, the form that its altered int8 form runs against, and the number of tries for the first fault.
TRIALS = [("MobileNetV2", "int8", 100), ("MobileNetV2", "tf2onnx", 20)]
if corpus.LOCAL:
    TRIALS += [("ResNet8", "int8", 100), ("ResNet8", "Keras", 100), ("kws", "int8", 100), ("kws", "SavedModel", 100)]


@pytest.mark.parametrize("fault", comparing.FAULTS)
@pytest.mark.parametrize(("name", "form", "tries"), TRIALS)
def test_an_altered_layer_is_named(name: str, form: str, tries: int, fault: str, tmp_path: Path) -> None:
    forms = forms_of(name)
    tries //= 1 if fault == comparing.FAULTS[0] else 4
    named = 0
    for seed in range(tries):
        nodes = comparing.altered(forms["int8"], tmp_path / "altered.tflite", fault, seed)
        check = verify(forms[form], tmp_path / "altered.tflite")
        named += check["first_nodes"][1] in nodes
        assert check["verdict"] == "differ", seed
    print(f"{name} against {form}, {fault}: named in {named} of {tries}")
    assert named >= 0.95 * tries
