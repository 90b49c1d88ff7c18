"""The shaders for hardware GPUs, in Chromium's compiler and under WGSL's loosest rules; and GPUs that fail."""

import os
import re
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from playwright.sync_api import expect

import gpu_models
from cases import tensorflow_cases
from cases.onnx_cases import Graph, floats, ints
from harness import ROOT, command, corpus, strict_gpu
from harness.checks import assert_close
from harness.judges import judge_of

SAMPLE = ROOT / "static" / "samples" / "attention.onnx"
TOKENS = {"tokens": np.array([[3, 1, 60]])}
LOWEST = np.finfo(np.float32).min

ROWS = Graph(
    "float[3,301] x, float[3,7] short",
    ints("last", -1)
    + ints("nine", 9)
    + floats("one", 1)
    + """axis = Constant<value = int32 {1}>()
    a = Softmax(x) b = LogSoftmax(short) c = LayerNormalization(x, scale) d = ReduceMean<axes = [1]>(x)
    e = ReduceMax<axes = [1]>(x) f = ReduceMin<axes = [1]>(x) raised = Add(x, one) root = Sqrt(raised)
    g = ReduceProd<axes = [1]>(root) h = ReduceSum(short, last) i = ArgMax<axis = 1>(x) j = CumSum(x, axis)
    k = CumSum<exclusive = 1, reverse = 1>(short, axis) l, m = TopK(x, nine)
    cast = Cast<to = 6>(x) count = Add(cast, cast) n, o = TopK(count, nine) p = ArgMin<axis = 1>(count)""",
    {"scale": [301]},
)
PRODUCTS = Graph(
    "float[20,32] aligned, float[17,19] odd, float[1,8] row, float[1024,16] tall, float[17,5] narrow",
    ints("channels", 0, 0, 0, 13)
    + """product = Gemm(aligned, k, bias) a = Relu(product) padded = Pad(narrow, channels) more = MatMul(odd, l)
    b = Add(more, padded) c = MatMul(row, m) wide = MatMul(tall, n) d = ReduceMax<axes = [0]>(wide)
    e = MatMul(narrow, o)""",
    {"k": [32, 24], "bias": [24], "l": [19, 18], "m": [8, 12], "n": [16, 512], "o": [5, 3]},
)
WINDOWS = Graph(
    "float[1,16,5,7] x, float[1,3,3,4,5] volume, float[1,3,6,5] odd",
    """a = Conv<pads = [1,1,1,1]>(x, k, bias) b = Conv<pads = [1,0,1,0,1,1]>(volume, l)
    c = ConvTranspose<strides = [2,2]>(odd, m) d = Conv<group = 16, pads = [1,1,1,1]>(x, n)
    e = Conv<group = 3, pads = [1,1,1,1]>(odd, o) f = MaxPool<kernel_shape = [3,3], pads = [1,1,1,1]>(odd)
    g = AveragePool<kernel_shape = [3,3], pads = [1,1,1,1]>(x)""",
    {"k": [17, 16, 3, 3], "bias": [17], "l": [5, 3, 2, 2, 2], "m": [3, 2, 3, 3], "n": [16, 1, 3, 3], "o": [6, 1, 3, 3]},
)
MOVEMENT = Graph(
    "float[5,6] x, float[2,6] updates",
    ints("pads", 1, 2, 0, 3)
    + ints("picks", 4, -1, 0)
    + floats("scales", 1.5, 2)
    + """a = Pad(x, pads) b = Pad<mode = "reflect">(x, pads) c = Gather(x, picks)
    d = Resize<mode = "linear">(x, , scales) at = Constant<value = int64[2,1] {3, 3}>()
    e = ScatterND<reduction = "add">(x, at, updates) f = Concat<axis = 0>(x, updates) g = Cast<to = 10>(x)
    brain = Cast<to = 16>(x) h = Cast<to = 1>(brain) turned = Transpose(x) i = Tanh(turned)""",
)
LAYERS = Graph(
    "float[3,2,5] x, float[1,2,9,8] q, float[1,1,9,9] mask",
    """a, b = LSTM<hidden_size = 7>(x, k4, r4) c = GRU<hidden_size = 7>(x, k3, r3)
    d = GRU<hidden_size = 7, linear_before_reset = 1>(x, k3, r3, bias)
    keys = Sin(q) values = Cos(q) turned = Transpose<perm = [0,1,3,2]>(keys) scores = MatMul(q, turned)
    masked = Add(scores, mask) shares = Softmax(masked) e = MatMul(shares, values)
    again = MatMul(e, turned) plain = Softmax(again) f = MatMul(plain, values)""",
    {"k4": [1, 28, 5], "r4": [1, 28, 7], "k3": [1, 21, 5], "r3": [1, 21, 7], "bias": [1, 42]},
)
HALF = Graph("float[17,40] x", "y = MatMul(x, k)", {"k": [40, 18]})
CALIBRATE = """async () => {
    const recipe = { method: "percentile", random_samples: 1 };
    return (await model.convert({ to: "onnx", quantize: "int8", recipe, backend: "gpu" })).report.gpu;
}"""


@pytest.fixture
def chromium(browsers):
    return browsers["webgpu"]


def unused_lines(shaders):
    """The lines of the WGSL files that none of these shaders holds."""
    text = "\n".join(shaders)
    for file in sorted((ROOT / "gpu-shaders" / "src" / "wgsl").glob("*.wgsl")):
        yield from (f"{file.name}: {line}" for line in file.read_text().splitlines() if line.strip() not in text)


def test_every_variant_compiles_is_right_and_stays_in_bounds(chromium, tmp_path):
    shaders = []

    def check(case, settings=None, float16=False, calibrates=False):
        inputs = case.input_sets[0]
        with strict_gpu.opened(chromium, case.model, divisors="+", **(settings or {})) as model:
            outputs, warnings = model.run(inputs, float16=float16)
            assert warnings == []
            assert_close(outputs, judge_of(case.model).run(inputs))
            if calibrates:
                assert model.page.evaluate(CALIBRATE)
            model.assert_kept_to_the_rules()
            shaders.extend(model.seen("shaders"))

    for graph in (ROWS, PRODUCTS, WINDOWS, MOVEMENT, LAYERS):
        check(graph.case(tmp_path))
    check(gpu_models.packed_weights(tmp_path))
    check(gpu_models.decoder_layer(tmp_path))
    check(gpu_models.integer_layers(tmp_path))
    # Only a software adapter keeps attention in registers, and unpacks the bytes of a dot product.
    check(LAYERS.case(tmp_path), {"hardware": False})
    check(gpu_models.dynamic_layer(tmp_path), {"hardware": False})
    check(Graph("float[3,301] x", "y = Softmax(x)").case(tmp_path), {"subgroups": False})
    # The histogram shader is used only by calibration.
    check(HALF.case(tmp_path), float16=True, calibrates=True)
    # TensorFlow's argmax treats NaN differently, so it has lines of its own in the shader.
    check(tensorflow_cases.case(lambda x: tf.argmax(x, 1), [3, 5]).frozen_graph(tmp_path))
    assert list(unused_lines(shaders)) == []


@pytest.mark.parametrize("divisors", "+-")
def test_division_is_exact(divisors, chromium, tmp_path):
    body = """quotient = Div(a, b) again = Div(a, b) floor = Floor(again) remainder = Mod<fmod = 1>(a, b)
        zero = Constant<value = int8 {0}>() step = QuantizeLinear(halves, scale, zero) root = Sqrt(squares)
        power = Pow(bases, exponents) mean = ReduceMean<axes = [1]>(rows)"""
    ports = "float[n] a, float[n] b, float[m] halves, float scale, float[m] squares, float[m] bases, "
    path = Graph(ports + "float[m] exponents, float[m,41] rows", body).case(tmp_path).model
    rng = np.random.default_rng(0)
    whole = np.arange(-100, 100, dtype=np.float32)
    numerators, denominators = np.meshgrid(whole, whole[whole != 0])
    wide = (rng.choice([-1, 1], (2, 20_000)) * np.exp(rng.uniform(-40, 40, (2, 20_000)))).astype(np.float32)
    inputs = {
        "a": np.concatenate([numerators.ravel(), wide[0], np.float32([3e38, 1e10, 5])]),
        "b": np.concatenate([denominators.ravel(), wide[1], np.float32([2e38, 7, 3e35])]),
        "halves": (whole + 0.5) * 41,
        "scale": np.array(41, np.float32),
        "squares": whole * whole,
        "bases": whole % 7 - 3,
        "exponents": whole % 11,
        "rows": np.repeat(whole[:, None], 41, 1),
    }
    with strict_gpu.opened(chromium, path, divisors=divisors) as model:
        outputs, warnings = model.run(inputs)
    assert warnings == []
    expected = {
        "quotient": inputs["a"] / inputs["b"],
        "floor": np.floor(inputs["a"] / inputs["b"]),
        "remainder": np.fmod(inputs["a"], inputs["b"]),
        "step": np.round(whole + 0.5),
        "root": np.abs(whole),
        "power": inputs["bases"].astype(int) ** inputs["exponents"].astype(int),
        "mean": whole[:, None],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(outputs[name], values, err_msg=name)


def test_floor_division_and_its_remainder_are_tensorflows(chromium, tmp_path):
    with tf.Graph().as_default() as graph:
        a, b = (tf.compat.v1.placeholder(tf.float32, [None], name) for name in "ab")
        tf.raw_ops.FloorDiv(x=a, y=b, name="quotient")
        tf.raw_ops.FloorMod(x=a, y=b, name="remainder")
    (path := tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    inputs = {
        "a": np.float32([41, -41, 82, 7, -7, 1, 1e10, -1e10, 0, 5, -5]),
        "b": np.float32([41, 41, -41, -3, 3, 0.1, 7, 7, -3, np.inf, np.inf]),
    }
    with strict_gpu.opened(chromium, path, divisors="+") as model:
        outputs, warnings = model.run(inputs)
    assert warnings == [] and outputs["quotient"][0] == 1
    np.testing.assert_array_equal(outputs["quotient"], tf.raw_ops.FloorDiv(x=inputs["a"], y=inputs["b"]))
    np.testing.assert_array_equal(outputs["remainder"], tf.raw_ops.FloorMod(x=inputs["a"], y=inputs["b"]))


def test_trigonometry_is_closer_than_wgsl_promises(chromium, tmp_path):
    path = Graph("float[n] x", "sin = Sin(x) cos = Cos(x) arctan = Atan(x)").case(tmp_path).model
    x = np.float32([*np.linspace(-10, 10, 2001), *np.linspace(-5000, 5000, 999), 1e-20])
    with strict_gpu.opened(chromium, path, divisors="+") as model:
        outputs, warnings = model.run({"x": x})
    assert warnings == [] and len(outputs) == 3
    for name, values in outputs.items():
        np.testing.assert_allclose(values, getattr(np, name)(np.float64(x)), rtol=0, atol=5e-7, err_msg=name)


def test_large_finite_values_need_no_infinity(chromium, tmp_path):
    body = "a = Softmax(x) b = Sigmoid(x) c = Erf(x) d = Elu(x) size = Abs(x) low = Neg(size) e = Exp(low) f = Tanh(x)"
    path = Graph("float[2,4] x", body).case(tmp_path).model
    inputs = {"x": np.float32([[LOWEST, 1, -2, LOWEST], [-LOWEST, LOWEST, 1e20, 0]])}
    with strict_gpu.opened(chromium, path, divisors="+") as model:
        outputs, warnings = model.run(inputs)
    assert warnings == []
    for name, values in judge_of(path).run(inputs).items():
        np.testing.assert_allclose(outputs[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("make", [corpus.minilm, corpus.mobilenet_frozen])
def test_real_models_run_wholly_on_the_hardware_shaders(make, chromium):
    case = make()
    inputs = case.input_sets[0]
    with strict_gpu.opened(chromium, case.model) as model:
        outputs, warnings = model.run(inputs)
        assert warnings == [] and model.seen("dispatches") > 50 and model.seen("infinities") == 0
        assert any("subgroupAdd" in shader for shader in model.seen("shaders"))
        assert_close(outputs, judge_of(case.model).run(inputs))

        model.change(idle=True)
        bind_groups = model.seen("bindGroups")
        submits = model.seen("submits")
        model.run(inputs)
        # A few bind groups may be new, since an input can get another buffer than in the run that uploaded the weights.
        assert model.seen("bindGroups") - bind_groups <= 2 * len(inputs) and model.seen("submits") - submits > 1
        bind_groups = model.seen("bindGroups")
        model.run(inputs)
        assert model.seen("bindGroups") == bind_groups


def test_one_long_op_is_split_among_submissions(chromium, tmp_path):
    body = "square = Add(column, row) product = MatMul(square, square) y = ReduceMax<axes = [1]>(product)"
    case = Graph("float[3072,1] column, float[1,3072] row", body).case(tmp_path)
    with strict_gpu.opened(chromium, case.model, idle=True) as model:
        assert model.run(case.input_sets[0])[1] == []
        submits = model.seen("submits")
        model.run(case.input_sets[0])
        # In one submission, 29 billion multiply-adds would bring a slow GPU near Windows's two-second timeout.
        assert model.seen("submits") - submits >= 4


def test_the_pieces_of_a_split_op_make_the_whole(tmp_path):
    case = Graph("float[700,800] x", "y = MatMul(x, k)", {"k": [800, 600]}).case(tmp_path)
    inputs = case.input_sets[0]
    assert_close(command.run(case.model, inputs, "gpu")[0], judge_of(case.model).run(inputs))


@pytest.mark.parametrize(("spoil", "kernel"), [("exp_below", "softmax"), ("fn source(", "concat")])
def test_a_refused_shader_costs_its_op_alone(spoil, kernel, chromium, tmp_path):
    body = "a = MatMul(x, k) b = Softmax(a) c = Concat<axis = 0>(b, a) d = MatMul(c, k) y = Transpose(d)"
    case = Graph("float[3,5] x", body, {"k": [5, 5]}).case(tmp_path)
    inputs = case.input_sets[0]
    with strict_gpu.opened(chromium, case.model, spoil=spoil) as model:
        for _ in range(2):
            outputs, warnings = model.run(inputs)
            assert_close(outputs, judge_of(case.model).run(inputs))
            assert len(warnings) == 2 and re.match(f"the CPU ran {kernel}, .*no_such_name", warnings[0])
            assert warnings[1].lower() == f"the gpu left ops of these kinds to the cpu: {kernel}"
        assert len(set(model.seen("shaders"))) == len(model.seen("shaders"))


def test_a_lost_device_is_opened_again(chromium):
    expected = judge_of(SAMPLE).run(TOKENS)

    def run():
        outputs, warnings = model.run(TOKENS)
        assert_close(outputs, expected)
        return warnings

    with strict_gpu.opened(chromium, SAMPLE) as model:
        assert run() == []
        model.worker.evaluate("seen.devices[0].destroy(), seen.devices[0].lost.then(() => {})")
        assert run() == ["the GPU was lost, and has been opened again"]
        model.change(losesDevice=True)
        [warning] = run()
        assert re.match("the model ran on the CPU, since the GPU .*lost", warning)
        model.change(losesDevice=False)
        assert run() == [] and model.seen("devices.length") == 3


def test_a_browser_without_webgpu_is_warned_of(browsers):
    with strict_gpu.opened(browsers["cpu"], SAMPLE) as model:
        assert model.run(TOKENS)[1] == ["the model ran on the CPU, since there is no GPU adapter"]
        assert model.run(TOKENS, backend="cpu")[1] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"spoil": "inverseSqrt"}, "refused its shader: .*no_such_name"),
        ({"losesDevice": True}, "CPU, since the GPU .*lost"),
    ],
)
def test_the_page_tells_of_a_fall_back(settings, message, app):
    strict_gpu.install(app.page.context, **settings)
    app.open(SAMPLE)
    app.convert("TFLite")
    expect(app.panel("Convert")).to_contain_text(re.compile(message))
    app.button(name="Run").click()
    app.button(name="Run the model").click()
    expect(app.panel("Try it")).to_contain_text(re.compile(message))


def test_opening_the_gpu_prints_no_error(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "XDG_RUNTIME_DIR"}
    words = [command.BINARY, "run", SAMPLE, "-o", tmp_path / "out.npz", "--backend", "gpu"]
    result = subprocess.run(words, env=environment, capture_output=True, text=True, check=True)
    assert "ran on the GPU" in result.stderr and "error" not in result.stderr
