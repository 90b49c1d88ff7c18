"""Rewrites hold for the type and for all inputs. Each case is a near miss, or an input that would show a rewrite."""

import jax
import numpy as np
import onnx
import pytest
import tensorflow as tf

from cases.onnx_cases import Graph
from cases.tensorflow_cases import case, each
from harness import command
from harness.checks import renamed
from harness.judges import judge_of

NAN = np.nan
INFINITY = np.inf


def results(source, inputs, folder, targets=("tflite", "onnx", "pb"), backends=("cpu",)):
    """The outputs, in order, of our runs and of each conversion in its runtime."""
    for backend in backends:
        yield backend, list(command.run(source, inputs, backend)[0].values())
    for target in targets:
        command.succeed("convert", source, "-o", result := folder / f"result.{target}")
        yield target, list(judge_of(result).run(renamed(result, inputs)).values())


def check(source, inputs, expected, folder, rtol, atol=0, **ways):
    for way, outputs in results(source, inputs, folder, **ways):
        for at, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
            np.testing.assert_allclose(got, wanted, rtol, atol, err_msg=f"output {at} by {way}")


def check_function(body, x, folder, rtol, atol=0, **ways):
    source = case(body, (list(x.shape), x.dtype.type, 0, 1)).frozen_graph(folder).model
    check(source, {"x0": x}, [y.numpy() for y in body(tf.constant(x))], folder, rtol, atol, **ways)
    return source


@pytest.mark.parametrize(
    ("dtype", "mean", "factor", "rtol"), [("f2", 250, 4, 2e-3), ("f2", 300, 300, 2e-3), ("f4", 900, 900, 1e-6)]
)
def test_a_mean_is_taken_off_before_scaling(dtype, mean, factor, rtol, tmp_path):
    means, factors, bias = (np.array(pair, dtype) for pair in ([mean, mean + 1], [factor, factor - 1], [0.3, -0.2]))
    x = (means + np.array([[0, 0.25], [-0.5, 0], [1, 2]])).astype(dtype)
    body = each(lambda x: (x - means) * factors + bias, lambda x: (x @ np.eye(2, dtype=dtype) - means) * factors + bias)
    check_function(body, x, tmp_path, rtol)


@pytest.mark.parametrize(("dtype", "weight", "factor", "size"), [("f2", 300, 300, 1e-3), ("f4", 1e30, 1e20, 1e-30)])
def test_a_factor_does_not_overflow_the_weights(dtype, weight, factor, size, tmp_path):
    matrix = (np.array([[1, 0.5], [0.25, 1]]) * weight).astype(dtype)
    x = (np.array([[1, 2], [-3, 1]]) * size).astype(dtype)
    check_function(each(lambda x: x @ matrix * np.array(factor, dtype)), x, tmp_path, 3e-3)


def test_a_bias_that_rounds_is_kept(tmp_path):
    body = each(lambda x: x @ np.eye(2, dtype="f") + 12582912.0 - 12582912.0)
    check_function(body, np.float32([[0.3, 1.7]]), tmp_path, 0, targets=("tflite", "onnx"))


@pytest.mark.parametrize(("name", "dtype", "mean", "rtol"), [("float16", "f2", 250, 2e-3), ("float", "f4", 1e6, 1e-5)])
def test_batch_norm_far_from_zero(name, dtype, mean, rtol, tmp_path):
    model = Graph(f"{name}[3,2] x", "y = BatchNormalization(x, scale, bias, mean, variance)").model()
    vectors = {"scale": [4, 300], "bias": [0.3, -0.2], "mean": [mean, mean + 50], "variance": [1, 1]}
    vectors = {key: np.array(values, dtype) for key, values in vectors.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, key) for key, value in vectors.items())
    onnx.save(model, source := tmp_path / "model.onnx")
    x = (vectors["mean"] + np.array([[0, 0.25], [-0.5, 0], [1, 2]])).astype(dtype)
    exact = np.float64(x - vectors["mean"]) / np.sqrt(1 + 1e-5) * vectors["scale"] + vectors["bias"]
    check(source, {"x": x}, [exact], tmp_path, rtol)


def gate(x):
    return 0.5 * (1 + tf.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


NEARLY_GELU = {
    "zeroed_from_20_to_90": lambda x: x * tf.where(tf.abs(x - 55) < 35, 0.0, gate(x)),
    "zeroed_between_two_steps": lambda x: x * tf.where(x > 50.25, tf.where(x < 50.375, 0.0, gate(x)), gate(x)),
    "zeroed_by_its_square": lambda x: x * tf.where(x * x > 2525, tf.where(x * x < 2535, 0.0, gate(x)), gate(x)),
    "zeroed_near_0": lambda x: x * tf.where(tf.abs(x) < 1e-7, 0.0, gate(x)),
    "with_a_spike": lambda x: x * (gate(x) - tf.exp(-1e4 * (x - 50.3) * (x - 50.3))),
    "with_a_pole": lambda x: x * (gate(x) + 1e-12 / ((x - 50.3) * (x - 50.3) + 1e-12)),
}


@pytest.mark.parametrize("name", NEARLY_GELU)
def test_what_is_gelu_at_most_points_is_not_gelu(name, tmp_path):
    x = np.float32([-1, 5e-8, 0.5, 19, 21, 50.3, 89, 91])
    check_function(each(NEARLY_GELU[name]), x, tmp_path, 1e-4, targets=["tflite"])


def test_gelu_is_still_found(tmp_path):
    check_function(each(lambda x: x * gate(x)), np.float32([-1, 0.5, 50]), tmp_path, 1e-4, targets=["tflite"])
    assert command.inspect(tmp_path / "result.tflite")["ops"] == {"GELU": 1}


def test_a_softmax_that_overflows_is_no_softmax(tmp_path):
    body = each(lambda x: tf.exp(x) / tf.reduce_sum(tf.exp(x), 1, keepdims=True))
    check_function(body, np.float32([[1, 2], [100, 1], [-200, -201]]), tmp_path, 1e-5, targets=["pb"])


def test_float64_keeps_its_digits(tmp_path):
    def softmax(x):
        powers = tf.exp(x - tf.reduce_max(x, 1, keepdims=True))
        return powers / tf.reduce_sum(powers, 1, keepdims=True)

    def norm(x):
        centred = x - tf.reduce_mean(x, 1, keepdims=True)
        return centred / tf.sqrt(tf.reduce_mean(centred * centred, 1, keepdims=True) + 1e-5)

    body = each(softmax, norm, lambda x: tf.minimum(tf.maximum(x, 0), np.float64(6.000001)))
    check_function(body, np.float64([[0.1, 7.3, -2.2]]), tmp_path, 1e-12, targets=["onnx", "pb"])


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_log_softmax_beside_tiny_probabilities(backend, tmp_path):
    source = Graph("float[2,3] x", "y = LogSoftmax(x)").case(tmp_path).model
    x = np.float32([[0, -18, -18], [-30, 5, -40]])
    shifted = np.float64(x - x.max(1, keepdims=True))
    exact = shifted - np.log1p(np.where(shifted == 0, 0, np.exp(shifted)).sum(1, keepdims=True))
    check(source, {"x": x}, [exact], tmp_path, 1e-4, targets=[], backends=[backend])


def rows_with_nan(length):
    rows = np.random.default_rng(0).choice([NAN, -INFINITY, INFINITY, -2, 1, 2, 3, 5], (40, length))
    rows[0, :4] = [2, NAN, -INFINITY, -2]
    rows[1] = NAN
    return np.float32(rows)


@pytest.mark.parametrize("length", [4, 40])
@pytest.mark.parametrize("framework", ["jax", "tensorflow", "onnx"])
def test_argmax_and_argmin_with_nan(framework, length, tmp_path):
    x = rows_with_nan(length)
    if framework == "jax":
        body = each(lambda x: x.argmax(1), lambda x: x.argmin(1), lambda x: x.argmax(0))
        (source := tmp_path / "model.mlir").write_text(jax.jit(body).lower(x).as_text())
        inputs = {"arg0": x}
        expected = jax.jit(body)(x)
        assert expected[0][0] == 1
    else:
        body = each(lambda x: tf.argmax(x, 1), lambda x: tf.argmin(x, 1), lambda x: tf.argmax(x, 0))
        nodes = "a = ArgMax<axis = 1>(x0) b = ArgMin<axis = 1>(x0) c = ArgMax<axis = 0>(x0)"
        made = Graph("float[n,w] x0", nodes).case if framework == "onnx" else case(body, ["n", "w"]).frozen_graph
        source = made(tmp_path).model
        inputs = {"x0": x}
        expected = judge_of(source).run(inputs).values()
    check(source, inputs, expected, tmp_path, 0, targets=("tflite", "onnx", "pb", "mlir"), backends=("cpu", "gpu"))
