"""That the check fails wrong conversions, passes right ones, and says when it cannot tell."""

import re

import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnx import numpy_helper

from cases import seeded_faults
from cases.onnx_cases import Graph
from harness import command, corpus
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of


def verify(*args):
    """Runs `tensorlathe verify`, and returns the verdict and all that was printed."""
    result = command.call("verify", *args, "--backend", "cpu")
    verdict = re.search(r"^The (?:models|check is) (\w+);", result.stdout, re.MULTILINE)
    assert verdict and result.returncode == (verdict[1] != "agree"), result
    return verdict[1], result.stdout


def coverage(text):
    return float(re.search(r"covered ([\d.]+)% of the weights", text)[1])


def saved(path, inputs, body, **weights):
    model = Graph(inputs, body).model()
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    onnx.save(model, path)
    return path


def assert_runtimes_differ(first, second, inputs):
    with pytest.raises(AssertionError):
        assert_close(judge_of(second).run(inputs), judge_of(first).run(inputs))


def branch(condition, then, otherwise):
    branches = f"then_branch = a () => (p) {{ p = {then} }}, else_branch = b () => (q) {{ q = {otherwise} }}"
    return f"{condition} y = If <{branches}> (c)"


F32 = np.float32
CONSTANTS = {"k": F32(40), "far": F32(5000), "zero": np.int64(0), "rate": np.int64(22050), "long": np.int64(100)}
LENGTH = "s = Shape <start = 1> (x) n = Squeeze(s)"
#: A body with a gap, two things to fill it with, and an element and a width of `x` at which those differ.
DIFFERENT = {
    "sign": ("y = {}(x)", "Relu", "Abs", -1, 8),
    "large values": ("y = {}", "Identity(x)", "Min(x, k)", 50, 8),
    "domain": ("a = {}(x) y = Sqrt(a)", "Identity", "Abs", -1, 8),
    "branch on a value": (
        branch("m = ReduceMin <keepdims = 0> (x) c = Greater(m, far)", "{}(x)", "Neg(x)"),
        "Sin",
        "Cos",
        6000,
        8,
    ),
    "branch on a long axis": (branch(f"{LENGTH} c = Greater(n, long)", "{}(x)", "Neg(x)"), "Sin", "Cos", 1, 101),
    "branch on a setting": (branch("c = Equal(r, rate)", "{}(x)", "Neg(x)"), "Sin", "Cos", 1, 8),
    "choice by a setting": ("c = Equal(r, rate) a = {}(x) y = Where(c, a, x)", "Sin", "Cos", 1, 8),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_inputs_that_show_a_difference_are_found(name, tmp_path):
    body, right, wrong, element, width = DIFFERENT[name]
    first, second = (
        saved(tmp_path / f"{at}.onnx", "float[1,w] x, int64 r", body.replace("{}", op), **CONSTANTS)
        for at, op in enumerate([right, wrong])
    )
    assert_runtimes_differ(first, second, {"x": np.full([1, width], element, F32), "r": np.array(22050)})
    assert verify(first, second)[0] == "differ"
    command.succeed("convert", first, "-o", tmp_path / "result.tflite")
    assert verify(first, tmp_path / "result.tflite")[0] == "agree"


@pytest.mark.parametrize("outlier", [-1e9, -1e4, -np.finfo(F32).max])
@pytest.mark.parametrize("masked", [1, 6])
def test_an_outlier_hides_nothing(outlier, masked, tmp_path):
    mask = F32([outlier] * masked + [0] * (8 - masked))
    first, second = (
        saved(tmp_path / f"{gain}.onnx", "float[8] x", "a = Tanh(x) b = Mul(a, g) y = Add(b, m)", g=F32(gain), m=mask)
        for gain in (0.01, 0.5)
    )
    assert verify(first, second)[0] == "differ"


@pytest.mark.parametrize(
    "bodies",
    [
        ["a = Sub(x, far) y = Relu(a)", "a = Sub(x, far) b = Relu(a) y = Mul(b, k)"],
        ["a = Sub(x, far) y = Sqrt(a)", "a = Sub(x, far) y = Log(a)"],
        ["c = Greater(x, far) y = NonZero(c)", "a = Sub(x, k) c = Greater(a, far) y = NonZero(c)"],
    ],
    ids=["zero", "nan", "empty"],
)
def test_outputs_that_say_nothing_are_inconclusive(bodies, tmp_path):
    first, second = (saved(tmp_path / f"{at}.onnx", "float[8] x", body, **CONSTANTS) for at, body in enumerate(bodies))
    assert_runtimes_differ(first, second, {"x": np.full(8, 5010, F32)})
    verdict, text = verify(first, second)
    assert verdict == "inconclusive" and "each output was empty, not finite, or one and the same" in text


WEIGHTS = random_inputs({"w": [16, 16], "v": [16, 4], "b": [16]})


def changed(values, place, by):
    values = values.copy()
    values[place] += by
    return values


def test_layers_are_compared_where_the_output_is_a_class(tmp_path):
    body = "a = MatMul(x, w) h = Tanh(a) s = MatMul(h, v) y = ArgMax <axis = 1> (s)"
    first = saved(tmp_path / "first.onnx", "float[1,16] x", body, **WEIGHTS)
    second = saved(tmp_path / "second.onnx", "float[1,16] x", body, **WEIGHTS | {"w": WEIGHTS["w"] * F32(1.001)})
    verdict, text = verify(first, second)
    assert verdict == "differ" and "DIFFERS" not in text and 'the result of node "a" differs by 1.0e-3' in text
    verdict, text = verify(first, first)
    assert (verdict, coverage(text)) == ("agree", 100)


def test_a_layer_that_differs_grossly_behind_a_saturated_output(tmp_path):
    body = "a = MatMul(x, w) h = {}(a) s = MatMul(h, v) t = Sub(s, far) y = Relu(t) z = Neg(x)"
    first, second = (
        saved(tmp_path / f"{op}.onnx", "float[1,16] x", body.format(op), **WEIGHTS, far=F32(5000))
        for op in ("Sin", "Cos")
    )
    assert verify(first, second)[0] in ("differ", "inconclusive")
    assert verify(first, first)[0] == "agree"


def test_inputs_are_found_that_an_integer_division_takes(tmp_path):
    source = saved(tmp_path / "source.onnx", "int64[n,16] a, int64[n,16] b", "y = Div(a, b)")
    assert verify(source, source)[0] == "agree"


def test_noise_is_the_same_in_each_run(tmp_path):
    source = saved(tmp_path / "source.onnx", "float[n,8] x", "r = RandomNormalLike(x) y = Add(x, r)")
    command.succeed("convert", source, "-o", tmp_path / "result.onnx")
    verdict, text = verify(source, tmp_path / "result.onnx")
    assert verdict == "agree" and "rounding" not in text


def test_a_weight_that_no_seeded_input_uses(tmp_path):
    table = random_inputs({"": [5000, 4]})[""]
    first, second = (
        saved(tmp_path / f"{at}.onnx", "int64[2] x", "y = Gather(t, x)", t=values)
        for at, values in enumerate([table, changed(table, (1234, 2), 0.01)])
    )
    assert_runtimes_differ(first, second, {"x": np.int64([0, 1234])})
    verdict, text = verify(first, second)
    assert verdict == "differ" and "differs in 1 of its 20000 elements" in text


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_tiny_bias_that_is_folded_into_a_shift_is_no_altered_weight(is_reversed, tmp_path):
    rng = np.random.default_rng(0)
    weights = {"k": rng.normal(0, 100, [8, 16]).astype(F32), "shift": rng.normal(size=16).astype(F32)}
    bias = F32([1e-4, 1e-4] + [0] * 14)
    source = saved(
        tmp_path / "a.onnx", "float[2,8] x", "m = MatMul(x, k) b = Add(m, bias) y = Add(b, shift)", bias=bias, **weights
    )
    weights["shift"] += bias
    folded = saved(tmp_path / "b.onnx", "float[2,8] x", "m = MatMul(x, k) y = Add(m, shift)", **weights)
    assert verify(*([folded, source] if is_reversed else [source, folded]))[0] == "agree"


def test_a_branch_that_is_not_reached(tmp_path):
    condition = "m = ReduceMax <keepdims = 0> (x) e = Sin(m) c = Greater(e, k)"
    body = branch(condition, "MatMul(x, u)", "MatMul(x, w)")
    first, second = (
        saved(tmp_path / f"{at}.onnx", "float[1,16] x", body, u=values, w=WEIGHTS["w"], k=F32(2))
        for at, values in enumerate([WEIGHTS["w"].T, WEIGHTS["w"][::-1]])
    )
    verdict, text = verify(first, first)
    assert (verdict, coverage(text)) == ("agree", 50) and 'reached only one branch of node "y"' in text
    assert verify(first, second)[0] == "inconclusive"


LAYERS = "a = Gemm(x, w, b) h = Relu(a) y = MatMul(h, v)"
SUM = "p = Gemm(x, w, b) q = Gemm(x, u, d) s = Add(p, q) y = Tanh(s)"
SHORTCUT = np.eye(16, dtype=F32)
GAINS = np.linspace(0.97, 1.03, 16, dtype=F32)
#: Pairs of bodies and weights that compute the same, though some tensors or weights are only nearly the same.
EQUIVALENT = {
    "equalised": [
        (LAYERS, {}),
        (LAYERS, {"w": WEIGHTS["w"] * GAINS, "b": WEIGHTS["b"] * GAINS, "v": WEIGHTS["v"] / GAINS[:, None]}),
    ],
    "bias moved": [
        (SUM, {"u": WEIGHTS["w"].T, "d": GAINS}),
        (SUM, {"u": WEIGHTS["w"].T, "d": GAINS - F32(0.01), "b": WEIGHTS["b"] + F32(0.01)}),
    ],
    "shortcut folded": [("a = MatMul(x, w) y = Add(a, x)", {}), ("y = MatMul(x, w)", {"w": WEIGHTS["w"] + SHORTCUT})],
}


@pytest.mark.parametrize("name", EQUIVALENT)
def test_other_ways_to_compute_the_same(name, tmp_path):
    first, second = (
        saved(tmp_path / f"{at}.onnx", "float[n,16] x", body, **WEIGHTS | weights)
        for at, (body, weights) in enumerate(EQUIVALENT[name])
    )
    inputs = random_inputs({"x": [50, 16]})
    assert_close(judge_of(second).run(inputs), judge_of(first).run(inputs))
    assert verify(first, second)[0] == verify(second, first)[0] == "agree"


def test_rounding_that_a_model_amplifies(tmp_path):
    """Folding the gain into the weights changes their last bits, which the sine of a large number amplifies."""
    body = "a = MatMul(x, w) s = Mul(a, g) y = Sin(s)"
    source = saved(tmp_path / "source.onnx", "float[4,16] x", body, w=WEIGHTS["w"], g=GAINS * F32(3000))
    command.succeed("convert", source, "-o", tmp_path / "result.tflite")
    verdict, text = verify(source, tmp_path / "result.tflite")
    assert verdict == "agree" and "amplifies rounding" in text
    faulty = saved(tmp_path / "faulty.onnx", "float[4,16] x", body, w=WEIGHTS["w"], g=GAINS * F32(3000.3))
    assert verify(faulty, tmp_path / "result.tflite")[0] == "differ"


def test_a_shape_that_differs_at_one_size_is_no_rounding(tmp_path):
    """A Squeeze without axes drops a batch of 1."""
    source = saved(tmp_path / "source.onnx", "float[n,1,16] x", "s = Squeeze(x) y = MatMul(s, v)", v=WEIGHTS["v"])
    kept = saved(tmp_path / "kept.onnx", "float[n,1,16] x", "s = Squeeze(x, a) y = MatMul(s, v)", v=WEIGHTS["v"], a=[1])
    assert_runtimes_differ(source, kept, random_inputs({"x": [1, 1, 16]}))
    assert verify(source, kept)[0] == "differ"


def test_a_clamp_that_only_wide_inputs_reach_behind_a_saturated_output(tmp_path):
    body = "a = MatMul(x, w) r = Relu(a) h = {} s = MatMul(h, v) t = Sub(s, far) y = Relu(t) z = Neg(x)"
    first, second = (
        saved(tmp_path / f"{at}.onnx", "float[1,16] x", body.format(op), **WEIGHTS, far=F32(5000), k=F32(15))
        for at, op in enumerate(["Identity(r)", "Min(r, k)"])
    )
    assert verify(first, second)[0] == "differ"


def test_a_clamp_that_no_seeded_input_reaches(tmp_path):
    body = "t = Tanh(x) a = MatMul(t, w) h = {} y = MatMul(h, v)"
    bound = np.abs(WEIGHTS["w"]).sum(0).max() * F32(0.97)
    worst = np.sign(WEIGHTS["w"][:, np.abs(WEIGHTS["w"]).sum(0).argmax()])[None] * F32(9)
    first, second = (
        saved(tmp_path / f"{at}.onnx", "float[1,16] x", body.format(op), **WEIGHTS, k=bound)
        for at, op in enumerate(["Identity(a)", "Min(a, k)"])
    )
    assert_runtimes_differ(first, second, {"x": worst})
    verdict, text = verify(first, second)
    assert verdict == "differ" and "wide noise" in text


def test_a_quantized_result_is_tried_within_its_range(tmp_path):
    source = saved(tmp_path / "source.onnx", "float[4,16] x", "y = MatMul(x, w)", w=WEIGHTS["w"])
    np.savez(tmp_path / "data.npz", **random_inputs({"x": ([64, 4, 16], F32, 0, 255)}))
    options = ["--quantize", "int8", "--calibration", tmp_path / "data.npz"]
    command.succeed("convert", source, "-o", tmp_path / "result.tflite", *options)
    assert verify(source, tmp_path / "result.tflite")[0] == "agree"


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero_vad_with_one_branch_scrambled(rate, tmp_path):
    case = corpus.silero_vad()
    model = onnx.load(case.model)
    (choice,) = (node for node in model.graph.node if node.op_type == "If")
    name = "then_branch" if rate == 16000 else "else_branch"
    (region,) = (attribute.g for attribute in choice.attribute if attribute.name == name)
    for tensor in seeded_faults.onnx_constants([region]):
        values = numpy_helper.to_array(tensor)
        scrambled = np.random.default_rng(0).permutation(values.ravel()).reshape(values.shape)
        tensor.CopyFrom(numpy_helper.from_array(scrambled, tensor.name))
    onnx.save(model, tmp_path / "scrambled.onnx")
    assert_runtimes_differ(case.model, tmp_path / "scrambled.onnx", case.input_sets[0 if rate == 16000 else 2])
    assert verify(case.model, tmp_path / "scrambled.onnx")[0] == "differ"


def test_the_page_tells_of_an_inconclusive_check(app, tmp_path):
    app.open(saved(tmp_path / "silent.onnx", "float[8] x", "a = Sub(x, far) y = Relu(a)", far=F32(5000)))
    app.convert("TFLite")
    assert app.verdict().startswith("Check inconclusive")
    assert "There are no weights" in app.page.locator(".verdict").text_content()


if corpus.LOCAL:

    @pytest.mark.parametrize("networks", ["pnet|rnet|onet", "onet"])
    def test_mtcnn_with_zeroed_weights(networks, tmp_path):
        case = corpus.mtcnn()
        graph = tf.compat.v1.GraphDef.FromString(case.model.read_bytes())
        for node in graph.node:
            if node.op == "Const" and re.match(f"({networks})/.*weights$", node.name):
                tensor = node.attr["value"].tensor
                tensor.CopyFrom(tf.make_tensor_proto(np.zeros_like(tf.make_ndarray(tensor))))
        (tmp_path / "zeroed.pb").write_bytes(graph.SerializeToString())
        assert_runtimes_differ(case.model, tmp_path / "zeroed.pb", case.input_sets[0])
        assert verify(case.model, tmp_path / "zeroed.pb")[0] == "differ"

    def test_sizes_meet_the_demands(tmp_path):
        source = corpus.fsrcnn().model
        assert "d3 must be 1" in command.inspect(source)["demands"]
        command.succeed("convert", source, "-o", tmp_path / "result.onnx")
        verdict, text = verify(source, tmp_path / "result.onnx")
        assert (verdict, coverage(text)) == ("agree", 100)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_weights_that_stay_in_float16_keep_the_tolerance_tight(target, tmp_path):
    """This TF.js model packs its weights as float16, and so does its result."""
    source = corpus.human("meet")
    command.succeed("convert", source, "-o", result := tmp_path / f"result.{target}")
    assert result.stat().st_size < 1.5 * source.with_suffix(".bin").stat().st_size
    verdict, text = verify(source, result)
    tolerances = [float(number) for number in re.findall(r"tolerance (\S+):", text)]
    assert verdict == "agree" and 0 < max(tolerances) < 1e-2
