"""Running two models against each other: ports that differ, and faults that quantization's rounding could hide."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

import comparing
from cases.onnx_cases import Graph
from cases.tflite_cases import save as save_tflite
from harness import command, corpus
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of
from harness.quantizing import quantize, read_tflite

F32 = np.float32
WEIGHTS = random_inputs({"w": [8, 3, 3, 3], "b": [8], "v": [4, 8, 1, 1]})
LAYERS = "c = Conv(x, w, b) r = Relu(c) y = Conv(r, v)"
SAMPLES = random_inputs({"x": ([32, 3, 6, 7], F32, 0, 1)})


def verify(first: Path, second: Path, *options: object) -> dict:
    return json.loads(command.call("verify", first, second, "--backend", "cpu", "--json", *options).stdout)


def saved(path: Path, inputs: str = "float[n,3,6,7] x", body: str = LAYERS, **weights: np.ndarray) -> Path:
    model = Graph(inputs, body).model()
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in (WEIGHTS | weights).items())
    onnx.save(model, path)
    return path


#: Another model's input, what it does before the same layers, and a part of the note on what was assumed.
OTHER_INPUTS = {
    "name": ("float[n,3,6,7] picture", "x = Identity(picture)", 'The input "x" was taken to be "picture"'),
    "layout": ("float[n,6,7,3] p", "x = Transpose<perm = [0,3,1,2]>(p)", "was rearranged to [n,6,7,3]"),
    "type": ("double[n,3,6,7] p", "x = Cast<to = 1>(p)", "was cast to float64"),
    "batch": ("float[3,3,6,7] x", "", "was tried only at [3,3,6,7]"),
}


@pytest.mark.parametrize("name", OTHER_INPUTS)
def test_the_only_inputs_are_taken_for_each_other(name: str, tmp_path: Path) -> None:
    inputs, prelude, note = OTHER_INPUTS[name]
    first = saved(tmp_path / "first.onnx")
    second = saved(tmp_path / "second.onnx", inputs, f"{prelude} {LAYERS}")
    check = verify(first, second)
    assert check["verdict"] == "agree" and note in " ".join(check["notes"])
    faulty = saved(tmp_path / "faulty.onnx", inputs, f"{prelude} {LAYERS}", v=WEIGHTS["v"] * F32(1.01))
    assert verify(first, faulty)["first_nodes"] == ["y", "y"]


def test_another_layout_with_free_sizes(tmp_path: Path) -> None:
    first = saved(tmp_path / "first.onnx", "float[n,3,h,w] x")
    command.succeed("convert", first, "-o", second := tmp_path / "second.tflite", "--layout", "nhwc")
    assert verify(first, second)["verdict"] == verify(second, first)["verdict"] == "agree"


def test_outputs_are_paired_by_value_where_names_do_not_tell() -> None:
    """The two files number the same three outputs differently, and two of those have one shape."""
    first, second = corpus.basic_pitch_tflite().model, corpus.basic_pitch_onnx().model
    (inputs,) = corpus.basic_pitch_tflite().input_sets[:1]
    ours = judge_of(first).run(inputs)
    theirs = judge_of(second).run({"serving_default_input_2:0": inputs["input_2"]})
    notes = " ".join(verify(first, second)["notes"])
    for name, output in ours.items():
        (twin,) = (
            key for key, other in theirs.items() if other.shape == output.shape and abs(other - output).max() < 0.01
        )
        assert f'The output "{name}" was taken to be "{twin}"' in notes


@pytest.fixture(scope="module")
def forms(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    """One model as floats, and quantized in two formats with integers at its ports."""
    folder = tmp_path_factory.mktemp("forms")
    source = saved(folder / "float.onnx")
    options = ["--layout", "nhwc", "--io", "int8", "--rename", "x=picture", "--rename", "y=maps"]
    quantize(source, folder / "int8.tflite", "int8", {"picture": SAMPLES["x"]}, *options)
    quantize(source, folder / "uint8.onnx", "int8", SAMPLES, "--io", "uint8")
    return {"float": source, "int8": folder / "int8.tflite", "uint8": folder / "uint8.onnx"}


@pytest.mark.parametrize("names", ["float int8", "int8 float", "uint8 int8", "int8 uint8", "int8 int8"])
def test_quantized_ports_in_another_layout(names: str, forms: dict[str, Path]) -> None:
    check = verify(*(forms[name] for name in names.split()))
    assert (check["verdict"], check["first_nodes"]) == ("agree", [None, None])


@pytest.mark.parametrize("fault", comparing.FAULTS)
@pytest.mark.parametrize("original", ["float", "int8", "uint8"])
def test_an_altered_layer_in_any_form(original: str, fault: str, forms: dict[str, Path], tmp_path: Path) -> None:
    for seed in (0, 1):
        (node,) = comparing.altered(forms["int8"], tmp_path / "altered.tflite", fault, seed)
        check = verify(forms[original], tmp_path / "altered.tflite")
        assert (check["verdict"], check["first_nodes"][1]) == ("differ", node)


GAINS = np.linspace(0.5, 2, 8, dtype=F32)
#: Bodies and weights that compute what `LAYERS` does, though the first layer's weights have been scaled.
EQUIVALENT = {
    "equalised": (
        LAYERS,
        {
            "w": WEIGHTS["w"] * GAINS.reshape(8, 1, 1, 1),
            "b": WEIGHTS["b"] * GAINS,
            "v": WEIGHTS["v"] / GAINS.reshape(8, 1, 1),
        },
    ),
    "moved on": (LAYERS, {"w": WEIGHTS["w"] / 2, "b": WEIGHTS["b"] / 2, "v": WEIGHTS["v"] * 2}),
    "input scaled": (
        "s = Mul(x, k) c = Conv(s, w, b) r = Relu(c) y = Conv(r, v)",
        {"w": WEIGHTS["w"] / 2, "k": np.array(2, F32)},
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT)
def test_a_scale_that_is_made_up_for(name: str, forms: dict[str, Path], tmp_path: Path) -> None:
    body, weights = EQUIVALENT[name]
    other = saved(tmp_path / "other.onnx", body=body, **weights)
    assert_close(judge_of(other).run(SAMPLES), judge_of(forms["float"]).run(SAMPLES))
    assert verify(other, forms["int8"])["verdict"] == "agree"


def test_int8_weights_beside_float16_ones(tmp_path: Path) -> None:
    source = saved(tmp_path / "source.onnx", "float[n,64] x", "y = MatMul(x, u)", **random_inputs({"u": [64, 32]}))
    for mode in ("float16", "dynamic"):
        quantize(source, tmp_path / f"{mode}.tflite", mode)
    assert verify(tmp_path / "float16.tflite", tmp_path / "dynamic.tflite")["verdict"] == "agree"


def test_a_zeroed_filter_that_no_input_wakes(tmp_path: Path) -> None:
    source = saved(tmp_path / "source.onnx", b=F32([-50, *WEIGHTS["b"][1:]]))
    quantize(source, original := tmp_path / "original.tflite", "int8", SAMPLES)
    model = read_tflite(original)
    (filters,) = (tensor for tensor in model.subgraphs[0].tensors if list(tensor.shape) == [8, 3, 3, 3])
    comparing.tflite_weights(model, filters)[0] = 0
    check = verify(original, save_tflite(model, tmp_path / "zeroed.tflite"))
    assert all(output["largest"] == 0 for run in check["runs"] for output in run["outputs"])
    assert check["verdict"] == "differ" and "differ in 1 of its 8 output channels" in " ".join(check["notes"])


if corpus.LOCAL:

    @pytest.mark.parametrize("fault", comparing.FAULTS)
    @pytest.mark.parametrize("make", [corpus.resnet8_int8, corpus.micro_speech, corpus.person_detect])
    def test_an_altered_layer_of_a_real_model(make, fault: str, tmp_path: Path) -> None:
        for seed in range(3):
            (node,) = comparing.altered(make().model, tmp_path / "altered.tflite", fault, seed)
            check = verify(make().model, tmp_path / "altered.tflite")
            assert (check["verdict"], check["first_nodes"]) == ("differ", [node, node])

    @pytest.mark.parametrize("position", [1, 5, 9])
    def test_an_edit_that_leaves_the_weights_alone(position: int, tmp_path: Path) -> None:
        source = corpus.resnet8_int8().model
        model = read_tflite(source)
        graph = model.subgraphs[0]
        op = graph.operators[position]
        assert isinstance(op.builtinOptions, schema.Conv2DOptionsT)
        buffer = model.buffers[graph.tensors[op.inputs[2]].buffer]
        buffer.data = (np.array(buffer.data).view(np.int32) * 0.8).astype(np.int32).view(np.uint8)
        check = verify(source, save_tflite(model, tmp_path / "biased.tflite"))
        assert (check["verdict"], check["first_nodes"][1]) == ("differ", graph.tensors[op.outputs[0]].name.decode())
