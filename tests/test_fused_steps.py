"""The names, times and pins of nodes that run as one step."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import tensorlathe
from cases.onnx_cases import Graph, floats
from harness import command, corpus
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

#: Passes fold `norm` and `relu` into `first`. The plan of a run joins `sum` and `y` to `second`.
BLOCK = Graph(
    "float[n,4,h,w] x",
    floats("variance", 1, 2, 3, 4)
    + """first = Conv<pads = [1, 1, 1, 1]>(x, k1) norm = BatchNormalization(first, scale, bias, mean, variance)
         relu = Relu(norm) second = Conv<pads = [1, 1, 1, 1]>(relu, k2) sum = Add(second, relu) y = Relu(sum)""",
    {"k1": [4, 4, 3, 3], "k2": [4, 4, 3, 3], "scale": [4], "bias": [4], "mean": [4]},
)
STEPS = {"first": ["norm", "relu"], "second": ["sum", "y"]}


def profile_of(model: Path, *options: object) -> dict:
    return json.loads(command.succeed("bench", model, "--json", "--threads=1", *options).stdout)


def convolutions(profile: dict) -> list[dict]:
    return [step for step in profile["profile"] if "conv" in step["kernel"]]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_step_is_named_for_its_convolution(backend: str, tmp_path: Path) -> None:
    profile = profile_of(BLOCK.case(tmp_path).model, "--backend", backend, "--shape=x=1,4,8,8")
    assert {step["node"]: step["fused"] for step in convolutions(profile)} == STEPS
    assert {step["op"] for step in convolutions(profile)} == {"Conv"}


@pytest.mark.parametrize("make", [corpus.emotions] + ([corpus.resnet8] if corpus.LOCAL else []))
def test_each_keras_convolution_has_a_step(make) -> None:
    with h5py.File(make().model) as file:
        layers = json.loads(file.attrs["model_config"])["config"]["layers"]
    names = {layer["name"] for layer in layers if layer["class_name"].endswith("Conv2D")}
    profile = profile_of(make().model, "--backend=cpu")
    assert {step["node"] for step in convolutions(profile)} == names
    assert "BatchNormalization" not in {step["op"] for step in profile["profile"]}


@pytest.mark.parametrize(("main", "pinned"), [(main, node) for main, fused in STEPS.items() for node in [main, *fused]])
def test_a_pin_on_any_node_moves_its_step(main: str, pinned: str, tmp_path: Path) -> None:
    case = BLOCK.case(tmp_path)
    pin = f"--pin={pinned}=cpu"
    clusters = json.loads(command.succeed("place", case.model, "--json", pin).stdout)["clusters"]
    assert [cluster["nodes"] for cluster in clusters if cluster["device"] == "cpu"] == [[main, *STEPS[main]]]
    inputs = case.input_sets[-1]
    assert_close(command.run(case.model, inputs, "gpu", pin)[0], judge_of(case.model).run(inputs))


def test_the_profile_shows_that_the_step_has_moved(tmp_path: Path) -> None:
    profile = profile_of(BLOCK.case(tmp_path).model, "--backend=gpu", "--shape=x=1,4,8,8", "--pin=norm=cpu")
    assert {step["node"]: step["on_gpu"] for step in convolutions(profile)} == {"first": False, "second": True}


def test_the_profile_is_of_the_given_input(tmp_path: Path) -> None:
    model = BLOCK.case(tmp_path).model
    inputs = random_inputs({"x": [2, 4, 5, 7]})
    np.savez(tmp_path / "inputs.npz", **inputs)
    by_command = profile_of(model, "--backend=cpu", "--input", tmp_path / "inputs.npz")
    for profile in (by_command, tensorlathe.open(model).bench(inputs, backend="cpu")):
        assert profile["inputs"] == ["x float32[2,4,5,7]"]
        # The first step reads the input, a filter and a bias, and writes as much as the input.
        assert convolutions(profile)[0]["bytes"] == 2 * inputs["x"].nbytes + 4 * (4 * 4 * 3 * 3 + 4)
