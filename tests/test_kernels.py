"""Whole layers, searches and integer products as GPU kernels, and empty tensors. ONNX Runtime judges."""

import json

import numpy as np
import pytest

from cases.onnx_cases import Graph, floats, ints
from harness import command
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

BYTES = floats("s", 0.01) + "z = Constant<value = uint8[1] {117}>() q = QuantizeLinear(x, s, z) "
BYTES += "w = QuantizeLinear(k, s, z) "
#: Each with the kernel that its profile must name.
LAYERS = {
    "lstm": (
        "lstm",
        Graph("float[h,n,5] x", "y, a, b = LSTM<hidden_size = 7>(x, k, r)", {"k": [1, 28, 5], "r": [1, 28, 7]}),
    ),
    **{
        f"gru{after}": (
            "gru",
            Graph(
                "float[h,n,5] x",
                f"y, a = GRU<hidden_size = 7, linear_before_reset = {after}>(x, k, r, b)",
                {"k": [1, 21, 5], "r": [1, 21, 7], "b": [1, 42]},
            ),
        )
        for after in (0, 1)
    },
    "attention": (
        "attention",
        Graph(
            "float[n,2,h,8] q",
            floats("s", 0.3)
            + "k = Sin(q) v = Cos(q) t = Transpose<perm = [0,1,3,2]>(k) a = MatMul(q, t) b = Mul(a, s) c = Softmax(b) "
            "y = MatMul(c, v)",
        ),
    ),
    "top_k": ("top_k", Graph("float[n,301] x", ints("k", 9) + "y, at = TopK(x, k)")),
    "scatter": (
        "scatter",
        Graph(
            "float[5,w] x, float[4,w] u",
            'at = Constant<value = int64[4,1] {3, 0, 3, -1}>() y = ScatterND<reduction = "add">(x, at, u)',
        ),
    ),
    "integer_matmul": ("matmul", Graph("float[n,h,19] x", BYTES + "y = MatMulInteger(q, w, z, z)", {"k": [19, 6]})),
    "integer_conv": (
        "conv",
        Graph("float[n,3,h,w] x", BYTES + "y = ConvInteger<pads = [1,1,1,1]>(q, w, z)", {"k": [6, 3, 3, 3]}),
    ),
}


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("name", LAYERS)
def test_kernel(name, backend, tmp_path):
    kernel, graph = LAYERS[name]
    case = graph.case(tmp_path)
    for inputs in case.input_sets:
        assert_close(command.run(case.model, inputs, backend)[0], judge_of(case.model).run(inputs))
    profile = json.loads(command.succeed("bench", case.model, "--backend", backend, "--json").stdout)["profile"]
    assert (kernel, backend == "gpu") in [(step["kernel"], step["on_gpu"]) for step in profile]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_empty_tensors(backend, tmp_path):
    body = """a = Conv(x, k) b = Conv<group = 4>(x, d) c = MaxPool<kernel_shape = [2,2]>(x) e = MatMul(x, m)
        f = Softmax(x) g = LayerNormalization(x, v) h = Add(x, v) i = Transpose<perm = [3,1,2,0]>(x)
        j = ReduceSum(x) l = Concat<axis = 0>(x, full) o = MatMul(left, right) p = Tanh(x)"""
    inputs = "float[n,4,5,6] x, float[1,4,5,6] full, float[3,n] left, float[n,2] right"
    model = Graph(inputs, body, {"k": [3, 4, 3, 3], "d": [4, 1, 3, 3], "m": [6, 2], "v": [6]}).case(tmp_path).model
    inputs = random_inputs({"x": [0, 4, 5, 6], "full": [1, 4, 5, 6], "left": [3, 0], "right": [0, 2]})
    expected = judge_of(model).run(inputs)
    assert np.array_equal(expected["o"], np.zeros([3, 2]))
    assert_close(command.run(model, inputs, backend)[0], expected)


@pytest.mark.parametrize("seed", range(12))
def test_strided_transposed_convolution(seed, tmp_path):
    """The inputs are large enough for several blocks of products."""
    draw = np.random.default_rng(seed).integers
    axes = 1 + seed % 3
    space = draw(*[(900, 1500), (30, 45), (8, 13)][axes - 1], axes)
    inputs, outputs = draw(1, 40, 2)
    strides = [draw(2, 5), *draw(1, 4, axes - 1)]
    attributes = {"strides": strides, "dilations": draw(1, 3, axes), "pads": draw(0, 3, 2 * axes)}
    attributes["output_padding"] = [draw(stride) for stride in strides]
    spelled = ", ".join(f"{name} = {list(map(int, values))}" for name, values in attributes.items())
    body = f"y = ConvTranspose<{spelled}>(x, k, b) z = ConvTranspose<{spelled}>(x, given)"
    shapes = {"x": [2, int(inputs), *space.tolist()], "given": [int(inputs), int(outputs), *draw(1, 5, axes).tolist()]}
    ports = ", ".join(f"float{shape} {name}" for name, shape in shapes.items())
    model = Graph(ports, body, {"k": shapes["given"], "b": [int(outputs)]}).case(tmp_path).model
    given = random_inputs(shapes)
    assert_close(command.run(model, given, "cpu")[0], judge_of(model).run(given))
