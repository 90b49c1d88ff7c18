"""The element types of inputs, as given and as inferred, and named sizes that are fixed in every input."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorlathe
from cases.onnx_cases import Graph
from harness import ROOT, command, corpus
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

WEIGHTS = {"k": [4, 4]}
TWO_INPUTS = Graph("float[batch,length,4] x, float[batch,length,1] mask", "a = MatMul(x, k) y = Mul(a, mask)", WEIGHTS)


def saved(model: onnx.ModelProto, path: Path) -> Path:
    onnx.save(model, path)
    return path


def without_input_types(graph: Graph, folder: Path) -> Path:
    model = graph.model()
    for port in model.graph.input:
        port.type.tensor_type.elem_type = onnx.TensorProto.UNDEFINED
    return saved(model, folder / "untyped.onnx")


def dtypes_of(model: Path, *options: str) -> list[str | None]:
    return [port["dtype"] for port in command.inspect(model, *options)["inputs"]]


def shapes_of(model: Path, *options: str) -> list[list[int | str]]:
    return [port["shape"] for port in command.inspect(model, *options)["inputs"]]


def check_against(truth: Graph, model: Path, folder: Path, *options: str) -> None:
    """Checks a run and a conversion of `model` by what ONNX Runtime makes of `truth`."""
    case = truth.case(folder)
    inputs = case.input_sets[-1]
    expected = judge_of(case.model).run(inputs)
    assert_close(command.run(model, inputs, "cpu", *options)[0], expected)
    command.succeed("convert", model, "-o", folder / "result.onnx", *options)
    assert_close(judge_of(folder / "result.onnx").run(inputs), expected)


@pytest.mark.parametrize(
    ("truth", "dtypes"),
    [
        (Graph("float[n,4] x", "y = MatMul(x, k)", WEIGHTS), ["float32"]),
        (Graph("float[n,4] x", "a = Relu(x) b = Transpose(a) y = MatMul(k, b)", WEIGHTS), ["float32"]),
        (Graph("int32[n] x", "c = Constant<value = int32 {3}>() y = Add(x, c)"), ["int32"]),
        (Graph("double[n] x", "c = Constant<value = double {3}>() y = Mul(x, c)"), ["float64"]),
        (Graph("bool[4,4] c, float[4,4] x", "y = Where(c, x, k)", WEIGHTS), ["bool", "float32"]),
        (Graph("float[n,4] x, float[n,4] z", "a = Add(x, z) y = MatMul(a, k)", WEIGHTS), ["float32", "float32"]),
    ],
)
def test_consumers_fix_a_missing_type(truth: Graph, dtypes: list[str], tmp_path: Path) -> None:
    model = without_input_types(truth, tmp_path)
    assert dtypes_of(model) == dtypes
    check_against(truth, model, tmp_path)


@pytest.mark.parametrize(
    ("truth", "dtype"),
    [
        (Graph("int32[n,4] x", "y = Neg(x)"), "int32"),
        (Graph("int32[2] x", "y = Gather(k, x)", WEIGHTS), "int32"),
        (Graph("double[n,4] x", "a = Cast<to = 1>(x) y = MatMul(a, k)", WEIGHTS), "float64"),
    ],
)
def test_a_type_that_is_left_open_is_asked_for(truth: Graph, dtype: str, tmp_path: Path) -> None:
    model = without_input_types(truth, tmp_path)
    assert dtypes_of(model) == [None]
    with pytest.raises(command.Refused, match="--dtype x=float32"):
        command.succeed("convert", model, "-o", tmp_path / "result.onnx")
    check_against(truth, model, tmp_path, f"--dtype=x={dtype}")


def test_the_part_after_an_unknown_op_gets_its_type(tmp_path: Path) -> None:
    blocked = Graph("float[n,4] raw", "x = local.Unknown(raw) y = MatMul(x, k)", WEIGHTS).model()
    model = saved(blocked, tmp_path / "blocked.onnx")
    assert dtypes_of(model, "--inputs=x") == ["float32"]
    check_against(Graph("float[n,4] x", "y = MatMul(x, k)", WEIGHTS), model, tmp_path, "--inputs=x", "--shape=x=n,4")


def test_a_stored_type_is_replaced(tmp_path: Path) -> None:
    model = saved(Graph("int64[n] x", "y = Gather(k, x)", WEIGHTS).model(), tmp_path / "wide.onnx")
    check_against(Graph("int32[n] x", "y = Gather(k, x)", WEIGHTS), model, tmp_path, "--dtype=x=int32")
    assert dtypes_of(model, "--dtype=x=int32", "--rename=x=ids") == ["int32"]
    assert tensorlathe.open(model, dtypes={"x": np.int32}).inputs[0]["dtype"] == "int32"


def test_a_type_that_cannot_hold_is_refused(tmp_path: Path) -> None:
    model = TWO_INPUTS.case(tmp_path).model
    with pytest.raises(tensorlathe.BadOptionError, match='"x" cannot be int32, since MatMul "a"') as refusal:
        tensorlathe.open(model, dtypes={"x": "int32"})
    assert (refusal.value.file, refusal.value.node) == ("model.onnx", "a")
    with pytest.raises(tensorlathe.BadOptionError, match=r'no input "z"; it has \[x, mask\]'):
        tensorlathe.open(model, dtypes={"z": "float32"})
    for dtype in ("real", None, object):
        with pytest.raises(tensorlathe.BadOptionError):
            tensorlathe.open(model, dtypes={"x": dtype})
    assert "is not one of" in command.call("inspect", model, "--dtype=x=real").stderr


def test_a_quantized_input_keeps_its_type() -> None:
    model = corpus.okay_nabu().model
    name = judge_of(model).inputs[0]
    with pytest.raises(tensorlathe.BadOptionError, match="since it is quantized"):
        tensorlathe.open(model, dtypes={name: "uint8"})


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_a_named_size_is_fixed_in_every_input(target: str, tmp_path: Path) -> None:
    model = TWO_INPUTS.case(tmp_path).model
    result = tmp_path / f"result.{target}"
    command.succeed("convert", model, "-o", result, "--dim=batch=2")
    judge = judge_of(result)
    assert judge.free_axes() == {"x": [False, True, False], "mask": [False, True, False]}
    inputs = random_inputs({"x": [2, 5, 4], "mask": [2, 5, 1]})
    assert_close(judge.run(inputs), judge_of(model).run(inputs))


def test_named_sizes_go_with_the_other_options(tmp_path: Path) -> None:
    model = TWO_INPUTS.case(tmp_path).model
    assert shapes_of(model, "--dim=length=7", "--rename=x=z") == [["batch", 7, 4], ["batch", 7, 1]]
    assert shapes_of(model, "--dim=length=7", "--inputs=a,mask") == [["batch", 7, 4], ["batch", 7, 1]]
    assert shapes_of(model, "--dim=n=3", "--shape=x=n,n,4") == [[3, 3, 4], ["batch", "length", 1]]
    assert tensorlathe.open(model, dims={"batch": 1, "length": np.int64(3)}).outputs[0]["shape"] == [1, 3, 4]


def test_batch_stands_for_each_unnamed_first_axis(tmp_path: Path) -> None:
    model = TWO_INPUTS.model()
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].Clear()
    assert shapes_of(saved(model, tmp_path / "unnamed.onnx"), "--dim=batch=1") == [[1, "length", 4], [1, "length", 1]]


def test_a_size_that_cannot_hold_is_refused(tmp_path: Path) -> None:
    model = TWO_INPUTS.case(tmp_path).model
    with pytest.raises(tensorlathe.BadOptionError, match=r'named "bach"; the free sizes are \[batch, length\]'):
        tensorlathe.open(model, dims={"bach": 1})
    with pytest.raises(tensorlathe.BadOptionError, match="cannot be -1"):
        tensorlathe.open(model, dims={"batch": -1})
    with pytest.raises(tensorlathe.Error):
        tensorlathe.open(model, dims={"batch": 2}).run(random_inputs({"x": [3, 5, 4], "mask": [3, 5, 1]}))


def test_a_script_sets_types_and_sizes(app) -> None:
    report, profile, hidden = app.page.evaluate("""async () => {
        const { open } = await import("./tensorlathe.js");
        const model = await open("samples/attention.onnx", { dims: { batch: 1 }, dtypes: { tokens: "int32" } });
        const inputs = { tokens: { data: new Int32Array([3, 1, 60]), shape: [1, 3] } };
        const { hidden } = await model.run(inputs, { backend: "cpu" });
        return [await model.inspect(), await model.profile({ inputs, backend: "cpu" }), [...hidden.data]];
    }""")
    model = ROOT / "static" / "samples" / "attention.onnx"
    assert report == command.inspect(model, "--dim=batch=1", "--dtype=tokens=int32")
    assert profile["inputs"] == ["tokens int32[1,3]"]
    expected = judge_of(model).run({"tokens": np.array([[3, 1, 60]])})["hidden"]
    np.testing.assert_allclose(hidden, expected.ravel(), atol=1e-5)
