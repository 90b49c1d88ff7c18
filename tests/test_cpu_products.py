"""The CPU's products in whole models, with each form of its vectors. ONNX Runtime judges.

`core/cpu/tests/products` has the kernels on random shapes.
"""

import numpy as np
import onnx
import pytest

import tensorlathe
from bench.memory import measured, write_model
from cases.onnx_cases import Graph
from harness import command
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

#: Large enough for Winograd's method, with a residual sum, and with channels that fill no vector.
RESIDUAL_BLOCKS = Graph(
    "float[n,50,h,w] x",
    """a = Conv<pads = [1,1,1,1]>(x, k, b) r = Relu(a) c = Conv<pads = [1,1,1,1]>(r, l) s = Add(c, x) t = Relu(s)
    d = Conv<group = 50, strides = [2,2], auto_pad = "SAME_UPPER">(t, m) y = Conv(d, p)""",
    {"k": [67, 50, 3, 3], "b": [67], "l": [50, 67, 3, 3], "m": [50, 1, 3, 3], "p": [21, 50, 1, 1]},
)


@pytest.fixture(params=["avx512", "avx2", "portable"])
def each_form(request, monkeypatch):
    """A process chooses its vectors once, so each run starts one. A processor that lacks a form takes the next."""
    monkeypatch.setenv("TENSORLATHE_SIMD", request.param)
    monkeypatch.setattr(command, "SPAWNS", True)


def check(model, inputs):
    assert_close(command.run(model, inputs, "cpu")[0], judge_of(model).run(inputs))


def test_convolutions(each_form, tmp_path):
    case = RESIDUAL_BLOCKS.case(tmp_path)
    for inputs in case.input_sets:
        check(case.model, inputs)


@pytest.mark.parametrize("odd_one", [np.inf, np.nan])
def test_what_is_not_finite_stays_within_its_window(odd_one, tmp_path):
    model = Graph("float[1,48,20,20] x", "y = Conv(x, k)", {"k": [48, 48, 3, 3]}).case(tmp_path).model
    inputs = random_inputs({"x": [1, 48, 20, 20]})
    inputs["x"][0, 5, 9, 10] = odd_one
    assert np.count_nonzero(~np.isfinite(judge_of(model).run(inputs)["y"])) == 9 * 48
    check(model, inputs)


def test_a_table_and_layers_of_4_bits(each_form, tmp_path):
    write_model(tmp_path / "model.onnx", width=224, words=500, layers=3)
    for length in (1, 3, 50):
        check(tmp_path / "model.onnx", random_inputs({"tokens": ([1, length], np.int64, 0, 500)}))


def test_one_session_follows_sizes_that_change_and_come_back(tmp_path):
    body = "s = Shape(x) f = Flatten<axis = 0>(x) r = Reshape(f, s) a = MatMul(r, k) t = Transpose(x) y = MatMul(t, a)"
    model = Graph("float[n,6] x", body + " z = Cast<to = 1>(s)", {"k": [6, 5]}).case(tmp_path).model
    opened = tensorlathe.open(model)
    for rows in (3, 3, 7, 3, 1):
        inputs = random_inputs({"x": [rows, 6]})
        assert_close(dict(opened.run(inputs, backend="cpu")), judge_of(model).run(inputs))


def write_half_model(path, width, words, layers):
    """The same kind of model as `write_model` writes, with `float16` weights that it casts."""
    steps = [f"c{at} = Cast<to = 1>(w{at}) x{at + 1} = MatMul(x{at}, c{at})" for at in range(layers)]
    model = Graph("int64[1,n] tokens", "e = Cast<to = 1>(table) x0 = Gather(e, tokens) " + " ".join(steps)).model()
    shapes = {"table": [words, width], **{f"w{at}": [width, width] for at in range(layers)}}
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(shape, 1 / width, np.float16), name))
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("write", "layers", "name"),
    [(write_model, 160, "model.onnx"), (write_half_model, 48, "model.onnx"), (write_half_model, 48, "model.tflite")],
)
def test_a_run_holds_the_weights_once_and_never_as_floats(write, layers, name, tmp_path):
    """Floats would take twice a file of `float16`, and six times one of 4 bits."""
    np.savez(tmp_path / "in.npz", tokens=np.array([[1, 2, 3]]))
    run = [command.BINARY, "run", "--backend", "cpu", "--input", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
    write(tmp_path / "idle.onnx", 64, 64, 1)
    write(tmp_path / "model.onnx", 1024, 8000, layers)
    if name != "model.onnx":
        command.succeed("convert", tmp_path / "model.onnx", "-o", tmp_path / name)
    _, idle = measured(*run, tmp_path / "idle.onnx")
    _, peak = measured(*run, tmp_path / name)
    assert peak - idle < 1.6 * (tmp_path / name).stat().st_size / 1e6
