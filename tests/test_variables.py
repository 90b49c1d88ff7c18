"""Variables that are written. Each model is called several times, since only later calls show what was written."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow.compiler.mlir.lite.python import wrap_converter

from cases.tensorflow_cases import raw, weights
from harness import command
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

v1 = tf.compat.v1
CALLS = [random_inputs({"x": [batch, 3]}, seed) for seed, batch in enumerate([1, 3, 2, 3])]


def accumulate(module, x):
    before = module.total * 1
    module.total.assign_add(tf.reduce_sum(x @ module.frozen, 0))
    return x + before - module.total * 2


def swap(module, x):
    total = module.total.read_value()
    module.total.assign(module.other + x[0])
    module.other.assign(total)
    return module.total * module.other


def in_calls(module, x):
    add = tf.function(lambda y: module.total.assign_add(y))
    read = tf.function(lambda: module.total * 1)
    first = read()
    add(x[0])
    second = read()
    module.total.assign(module.total / 2)
    add(x[-1])
    return tf.stack([first, second, read()])


def in_a_branch(module, x):
    module.steps.assign_add(1)
    tf.cond(
        module.steps % 2 == 0,
        lambda: module.total.assign_sub(x[0]),
        lambda: module.other.assign(module.other * module.total),
    )
    return module.total + module.other


def in_a_loop(module, x):
    def turn(at):
        module.total.assign(tf.tanh(module.total + x[at]))
        module.steps.assign_add(1)
        return [at + 1]

    tf.while_loop(lambda at: (at < tf.shape(x)[0]) & (module.steps < 7), turn, [0])
    return module.total * tf.cast(module.steps, tf.float32)


def in_parts(module, x):
    module.total[1:].assign(x[0, :2])
    module.other.scatter_add(tf.IndexedSlices(x[0, :2], [2, 2]))
    module.other.scatter_nd_update([[0]], module.total[2:])
    return module.total - module.other


def growing(module, x):
    module.seen.assign(tf.concat([module.seen, x], 0))
    return tf.reduce_sum(module.seen, 0)


BODIES = [accumulate, swap, in_calls, in_a_branch, in_a_loop, in_parts]


def save(body, folder):
    module = tf.Module()
    module.frozen = tf.Variable(weights(3, 3), name="frozen")
    module.total = tf.Variable(weights(3))
    module.other = tf.Variable([1.0, 2.0, 3.0])
    module.steps = tf.Variable(0)
    module.seen = tf.Variable(weights(1, 3), shape=[None, 3])
    function = tf.function(lambda x: {"y": body(module, x)}, [tf.TensorSpec([None, 3], name="x")], autograph=False)
    tf.saved_model.save(module, folder, function)
    return folder


def in_litert(model):
    runner = Interpreter(str(model)).get_signature_runner()
    return [runner(**inputs) for inputs in CALLS]


def with_state_outside(model, names, initial):
    judge = judge_of(model)
    state = {name: initial(name) for name in names}
    results = []
    assert (judge.inputs, judge.outputs) == (["x", *names], ["y", *(f"{name}_next" for name in names)])
    for inputs in CALLS:
        results.append(judge.run(inputs | state))
        state = {name: results[-1].pop(f"{name}_next") for name in names}
    return results


def check_all(model, expected, folder, targets=("tflite", "onnx")):
    for backend in ("cpu", "gpu"):
        assert_close(command.run(model, CALLS[0], backend)[0], expected[0])
    for target in targets:
        command.succeed("convert", model, "-o", folder / f"result.{target}")
        command.succeed("verify", model, folder / f"result.{target}")
    weights = {
        tensor.name: onnx.numpy_helper.to_array(tensor)
        for tensor in onnx.load(folder / "result.onnx").graph.initializer
    }
    names = [port["name"] for port in command.inspect(model)["state"]]
    in_onnx = with_state_outside(folder / "result.onnx", names, lambda name: weights[f"{name}_initial"])
    for results in [in_onnx] + ([in_litert(folder / "result.tflite")] if "tflite" in targets else []):
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual, wanted)
    return names


@pytest.mark.parametrize("body", BODIES)
def test_saved_model(body, tmp_path):
    model = save(body, tmp_path / "model")
    judge = judge_of(model)
    names = check_all(model, [judge.run(inputs) for inputs in CALLS], tmp_path)
    assert 1 <= len(names) <= 3 and "frozen" not in names


@pytest.mark.parametrize("body", [accumulate, swap])
def test_tflite_and_mlir(body, tmp_path):
    saved = save(body, tmp_path / "saved")
    model = tmp_path / "model.tflite"
    model.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(saved)).convert())
    expected = in_litert(model)
    check_all(model, expected, tmp_path)
    texts = [
        wrap_converter.wrapped_flat_buffer_file_to_mlir(str(model), True),
        tf.mlir.experimental.convert_saved_model_v1(str(saved), "", "serve", True, False),
    ]
    for text in texts:
        (tmp_path / "model.mlir").write_text(text)
        check_all(tmp_path / "model.mlir", expected, tmp_path)


def test_a_variable_that_grows(tmp_path):
    model = save(growing, tmp_path / "model")
    judge = judge_of(model)
    check_all(model, [judge.run(inputs) for inputs in CALLS], tmp_path, ["onnx"])
    report = command.inspect(model)
    assert report["state"][0]["shape"] == [None, 3]
    assert {value["unknown"]["reason"] for value in report["values"] if "unknown" in value} == {
        "the variable's size changes from run to run"
    }
    with pytest.raises(command.Refused, match="LiteRT cannot change the size of the variable"):
        command.succeed("convert", model, "-o", tmp_path / "result.tflite")


def test_a_write_of_what_was_read_leaves_no_state(tmp_path):
    model = save(lambda module, x: x + module.total.assign(module.total.read_value()), tmp_path)
    assert command.inspect(model)["state"] == []


@pytest.mark.parametrize("use_resource", [False, True])
def test_tensorflow_1(use_resource, tmp_path):
    """Two results of one branch follow the same write, and a second handle names the same variable."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, 3], "x")
            total = v1.Variable(weights(3), name="total", use_resource=use_resource)

            def added():
                with tf.control_dependencies([v1.assign_add(total, x[0])]):
                    return x[0] + 1, x[0] * 2

            with tf.control_dependencies(tf.cond(tf.not_equal(tf.shape(x)[0], 2), added, lambda: (x[0], -x[0]))):
                alias = raw.VarHandleOp(dtype=tf.float32, shape=[3], shared_name="total") if use_resource else None
                y = tf.multiply(
                    raw.ReadVariableOp(resource=alias, dtype=tf.float32) if use_resource else total._ref(), 3
                )
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
            expected = [session.run({"y": y}, {x: inputs["x"]}) for inputs in CALLS]
    finally:
        v1.enable_control_flow_v2()
    assert np.array_equal(expected[1]["y"], expected[2]["y"])
    assert check_all(tmp_path / "model", expected, tmp_path) == ["total"]
