"""Loops that fill lists, and long Fourier transforms: what is done to keep them fast leaves their results right."""

from collections import Counter

import jax
import numpy as np
import onnx
import pytest
import tensorflow as tf

from cases import long_cases
from cases.long_cases import LOOPS, WIDTH, inputs_at
from cases.tensorflow_cases import weights
from harness import command
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

TARGETS = ("onnx", "tflite", "pb")
#: Around the ends of the blocks in which a TFLite loop collects its rows.
LENGTHS = (1, 32, 33, 1025)


def converted(model, target):
    result = model.with_name(f"{model.stem}.result.{target}")
    command.succeed("convert", model, "-o", result)
    return result


def ops_of(model):
    report = command.inspect(model)
    return Counter(report["ops"]) + Counter(report["inner_ops"])


def check_all(model, input_sets, expected, targets=TARGETS, tolerance=1e-4):
    results = {target: converted(model, target) for target in targets}
    for inputs, outputs in zip(input_sets, expected, strict=True):
        assert_close(command.run(model, inputs, "cpu")[0], outputs, tolerance)
    for result in results.values():
        judge = judge_of(result)
        for inputs, outputs in zip(input_sets, expected, strict=True):
            assert_close(judge.run(inputs), outputs, tolerance)
        assert_close(command.run(result, input_sets[-1], "cpu")[0], expected[-1], tolerance)
    return results


def check_against_its_runtime(model, lengths):
    judge = judge_of(model)
    input_sets = [inputs_at(length) for length in lengths]
    return check_all(model, input_sets, [judge.run(inputs) for inputs in input_sets])


def loops_of(path):
    return [node for node in onnx.load(path).graph.node if node.op_type == "Loop"]


@pytest.mark.parametrize("name", LOOPS)
def test_a_list_is_taken_out_of_its_loop(name, tmp_path):
    lengths = LENGTHS if name == "LSTM" else (0, *LENGTHS)
    results = check_against_its_runtime(LOOPS[name](tmp_path, None), lengths)
    for loop in loops_of(results["onnx"]):
        assert len(loop.output) == len(loop.input) - 1, "it has one scan output"
        assert not {"Where", "Concat", "Pad"} & {node.op_type for node in loop.attribute[0].g.node}
    assert ops_of(results["tflite"])["WHILE"] == 3 and "DYNAMIC_UPDATE_SLICE" in ops_of(results["tflite"])


@pytest.mark.parametrize("length", [5, 100, 2100])
def test_a_fixed_number_of_turns_keeps_sizes_fixed(length, tmp_path):
    for result in check_against_its_runtime(long_cases.scan_loop(tmp_path, length), [length]).values():
        assert [port["shape"] for port in command.inspect(result)["outputs"]] == [[WIDTH], [length, WIDTH]]


@pytest.mark.parametrize("target", TARGETS)
def test_converting_a_loop_again_adds_nothing(target, tmp_path):
    twice = converted(converted(long_cases.scan_loop(tmp_path, None), target), target)
    thrice = converted(twice, target)
    assert thrice.stat().st_size <= 1.05 * twice.stat().st_size
    assert_close(judge_of(thrice).run(inputs_at(40)), judge_of(tmp_path / "model.onnx").run(inputs_at(40)))


def test_a_list_that_starts_empty_and_is_read(tmp_path):
    def body(x):
        def turn(number, sums):
            return number + 1, tf.concat([sums, [tf.gather(x, number) + tf.reduce_sum(sums, 0) / 9]], 0)

        shapes = (tf.TensorShape([]), tf.TensorShape([None, WIDTH]))
        return tf.while_loop(lambda number, _: number < tf.shape(x)[0], turn, (0, tf.zeros([0, WIDTH])), shapes)[1]

    check_against_its_runtime(long_cases.frozen(body, tmp_path, None), [1, 4])


def test_a_loop_that_grows_a_tensor_inside_one_that_fills_a_list(tmp_path):
    def body(x):
        def total_of_doubled(row):
            shapes = [tf.TensorShape([None])]
            doubled = tf.while_loop(lambda y: tf.size(y) < 200, lambda y: [tf.concat([y, y * y], 0)], [row], shapes)[0]
            return tf.reduce_sum(doubled[1:])

        return tf.map_fn(total_of_doubled, x)

    check_against_its_runtime(long_cases.frozen(body, tmp_path, None), [1, 40])


@pytest.mark.parametrize("is_counted", [True, False])
def test_a_loop_that_never_turns_keeps_its_elements_free_sizes(is_counted, tmp_path):
    def body(x):
        def turn(number, left, copies):
            return number + 1, left - 1, tf.concat([copies, [x * left]], 0)

        def goes_on(number, left, _):
            return number < tf.shape(x)[0] - 2 if is_counted else left > 0

        start = (0, tf.cast(tf.shape(x)[0] - 2, tf.float32), x[None][:0])
        shapes = (tf.TensorShape([]), tf.TensorShape([]), tf.TensorShape([None, None, WIDTH]))
        return tf.while_loop(goes_on, turn, start, shapes)[2]

    check_against_its_runtime(long_cases.frozen(body, tmp_path, None), [2, 5])


def test_a_write_outside_the_list_changes_nothing(tmp_path):
    def body(x):
        def turn(number, kept):
            return number + 1, tf.where(tf.equal(tf.range(4), number - 2)[:, None], tf.gather(x, [number]), kept)

        return tf.while_loop(lambda number, _: number < tf.shape(x)[0], turn, (0, tf.ones([4, WIDTH])))[1]

    check_against_its_runtime(long_cases.frozen(body, tmp_path, None), [1, 4, 9])


@pytest.mark.parametrize("reverse", [False, True])
def test_a_jax_scan_gets_scan_outputs(reverse, tmp_path):
    def scan(x):
        return jax.lax.scan(lambda state, row: (jax.numpy.tanh(state + row),) * 2, x[0], x, reverse=reverse)[1]

    inputs = inputs_at(70)
    model = tmp_path / "model.mlir"
    model.write_text(jax.export.export(jax.jit(scan))(inputs["x"]).mlir_module())
    output = command.inspect(model)["outputs"][0]["name"]
    inputs = {command.inspect(model)["inputs"][0]["name"]: inputs["x"]}
    results = check_all(model, [inputs], [{output: np.asarray(scan(*inputs.values()))}], ("onnx", "tflite", "mlir"))
    (loop,) = loops_of(results["onnx"])
    assert len(loop.output) == len(loop.input) - 1


def spectrum(inputs):
    """NumPy judges, since ONNX Runtime's transform is inexact at long lengths."""
    pairs = inputs["x"].reshape(len(inputs["x"]), -1, 2).transpose(1, 0, 2).astype(np.float64)
    transformed = np.fft.fft(pairs[..., 0] + 1j * pairs[..., 1])
    return {"y": np.stack([transformed.real, transformed.imag], -1).astype(np.float32)}


@pytest.mark.parametrize("length", [256, 251, 2 * 1031, 16_000, None])
def test_a_long_transform(length, tmp_path):
    input_sets = [inputs_at(size) for size in ([length] if length else [1, 7, 1000])]
    model = long_cases.transform(tmp_path, length)
    results = check_all(model, input_sets, list(map(spectrum, input_sets)), (*TARGETS, "mlir"), 2e-5)
    assert all(result.stat().st_size < 1_100_000 for result in results.values())
    assert ("DFT" in ops_of(results["onnx"])) == (length == 256)
    assert "FFT" in ops_of(results["pb"])


def test_real_transforms_and_their_gradient(tmp_path):
    def body(x):
        spectra = tf.signal.rfft(x, [128])
        return tf.abs(spectra), tf.signal.irfft(spectra[:, :51], [101]) * weights(101)

    model = long_cases.frozen(body, tmp_path, None)
    results = check_against_its_runtime(model, [3])
    assert "RFFT2D" in ops_of(results["tflite"])

    inputs = random_inputs({"x": [3, WIDTH]})
    x = tf.constant(inputs["x"])
    for output, name in enumerate(["Identity", "Identity_1"]):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(body(x)[output])
        command.succeed("grad", model, "--of", name, "--wrt", "x", "-o", tmp_path / "gradient.onnx")
        found = judge_of(tmp_path / "gradient.onnx").run(inputs)
        assert_close({"d_x": found["d_x"]}, {"d_x": tape.gradient(total, x).numpy()})
