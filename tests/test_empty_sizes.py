"""A free size may be 0. Each model is judged by its own runtime, with empty inputs and with others."""

import itertools

import numpy as np
import onnx
import pytest
import tensorflow as tf

from cases.onnx_cases import Graph, ints
from cases.tensorflow_cases import case, each, weights
from harness import command
from harness.checks import assert_close, check_shapes, random_inputs, renamed
from harness.judges import judge_of

TARGETS = ("tflite", "onnx", "pb", "mlir")


def check_at(made, shape_sets, folder, targets=TARGETS):
    judge = judge_of(made.model)
    made.input_sets = [random_inputs(dict(zip(judge.inputs, shapes, strict=True))) for shapes in shape_sets]
    expected = [judge.run(inputs) for inputs in made.input_sets]
    for inputs, outputs in zip(made.input_sets, expected, strict=True):
        for backend in ("cpu", "gpu") if inputs is made.input_sets[0] else ("cpu",):
            assert_close(command.run(made.model, inputs, backend)[0], outputs)
    for target in targets:
        command.succeed("convert", made.model, "-o", result := folder / f"result.{target}")
        runtime = judge_of(result)
        for inputs, outputs in zip(made.input_sets, expected, strict=True):
            assert_close(runtime.run(renamed(result, inputs)), renamed(result, outputs))
    return judge


def count(x):
    return tf.shape(x)[0]


def test_guards_against_an_empty_batch(tmp_path):
    body = each(
        lambda x: tf.cond(count(x) > 0, lambda: tf.reduce_mean(x), lambda: -1.0),
        lambda x: tf.reduce_sum(x, 0) / tf.cast(tf.maximum(count(x), 1), tf.float32),
        lambda x: tf.stack([tf.minimum(count(x), 1), tf.sign(count(x)), tf.cast(tf.cast(count(x), tf.bool), tf.int32)]),
        lambda x: tf.while_loop(lambda at, _: at < count(x), lambda at, y: (at + 1, y + 2), (0, 5.0))[1],
    )
    made = case(body, ["n", 4]).frozen_graph(tmp_path)
    check_at(made, [[[0, 4]], [[3, 4]]], tmp_path)
    outputs = command.run(made.model, made.input_sets[0], "cpu")[0]
    assert outputs["Identity"] == -1


def test_the_mean_of_nothing_is_nan(tmp_path):
    body = each(lambda x: tf.reduce_mean(x, 0), lambda x: tf.reduce_sum(-x) / tf.cast(tf.size(x), tf.float32))
    check_at(case(body, ["n", 4]).frozen_graph(tmp_path), [[[0, 4]], [[3, 4]]], tmp_path)


def test_a_branch_on_an_empty_past(tmp_path):
    body = (
        ints("zero", 0)
        + """length = Shape<start = 1, end = 2>(past) is_first = Equal(length, zero)
        y = If<then_branch = first () => (float[a,b,4] p) { p = Neg(x) },
               else_branch = later () => (float[a,b,4] q) { q = Concat<axis = 1>(past, x) }>(is_first)"""
    )
    made = Graph("float[1,h,4] past, float[1,w,4] x", body).case(tmp_path)
    check_at(made, [[[1, 0, 4], [1, 2, 4]], [[1, 3, 4], [1, 2, 4]]], tmp_path, TARGETS[:3])


@pytest.mark.parametrize("step", [1, 2, -1, -2])
def test_slices(step, tmp_path):
    bounds = list(itertools.product([None, 0, 1, 2, -1, -3], repeat=2))
    made = case(lambda x: [x[start:end:step] for start, end in bounds], ["n", 2]).frozen_graph(tmp_path)
    judge = check_at(made, [[[length, 2]] for length in (0, 1, 2, 3, 7)], tmp_path, TARGETS[:3])
    check_shapes(made, judge)


def test_slices_stay_one_op_and_show_short_sizes(tmp_path):
    body = each(lambda x: x[1:], lambda x: x[1:-1], lambda x: x[-2:], lambda x: x[:1], lambda x: x[::-1])
    made = case(lambda x: [*body(x), tf.concat([x[2:], x[:2]], 0)], ["n", 2]).frozen_graph(tmp_path)
    shown = [port["shape"][0] for port in command.inspect(made.model)["outputs"]]
    assert shown == ["max(batch-1,0)", "max(batch-2,0)", "min(batch,2)", "min(batch,1)", "batch", "batch"]
    command.succeed("convert", made.model, "-o", tmp_path / "result.onnx")
    assert command.inspect(tmp_path / "result.onnx")["ops"] == {"Slice": 7, "Concat": 1}


def test_reshapes_and_broadcasts(tmp_path):
    def body(x, y):
        n, h, w, _ = tf.unstack(tf.shape(x))
        targets = [[n, h * w, 4], [n * h, w * 4], [w, n, h, 2, 2], [h, n * w * 4]]
        total = x + y
        return [*(tf.reshape(x, target) for target in targets), tf.shape(total), tf.fill(tf.shape(total), 2.0)]

    made = case(body, ["n", "h", "w", 4], ["n", 1, 1, 4]).frozen_graph(tmp_path)
    shapes = [[0, 2, 3, 4], [2, 0, 3, 4], [0, 0, 3, 4], [2, 3, 0, 4], [2, 3, 5, 4]]
    check_at(made, [[shape, [1, 1, 1, 4]] for shape in shapes], tmp_path, TARGETS[:3])
    said = command.succeed("convert", made.model, "-o", tmp_path / "old.onnx", "--opset", 13).stderr
    assert "opset 13 cannot reshape to a size of 0" in said


def test_fused_layers_on_empty_inputs(tmp_path):
    def body(x, keys):
        def turn(at, output, cell):
            i, f, g, o = tf.split(tf.concat([tf.gather(x, at), output], 1) @ weights(7, 12), 4, 1)
            cell = tf.sigmoid(f) * cell + tf.sigmoid(i) * tf.tanh(g)
            return at + 1, tf.sigmoid(o) * tf.tanh(cell), cell

        start = tf.ones([tf.shape(x)[1], 3])
        shares = tf.nn.softmax(tf.matmul(weights(1, 1, 2, 4), keys, transpose_b=True))
        return [tf.while_loop(lambda at, *_: at < count(x), turn, (0, start, start))[1], shares @ keys]

    made = case(body, ["h", "n", 4], [1, 1, "w", 4]).frozen_graph(tmp_path)
    shape_sets = [[[0, 2, 4], [1, 1, 0, 4]], [[3, 0, 4], [1, 1, 1, 4]], [[3, 2, 4], [1, 1, 5, 4]]]
    check_at(made, shape_sets, tmp_path, ["pb"])


def test_a_concatenation_of_a_thousand_free_sizes_stays_one_op(tmp_path):
    names = [f"x{at}" for at in range(1000)]
    inputs = ", ".join(f"float[n_{name},2] {name}" for name in names)
    onnx.save(Graph(inputs, f"y = Concat<axis = 0>({', '.join(names)})").model(), source := tmp_path / "model.onnx")
    given = random_inputs({name: [at % 3, 2] for at, name in enumerate(names)})
    expected = {"y": np.concatenate(list(given.values()))}
    assert_close(command.run(source, given, "cpu")[0], expected)
    command.succeed("convert", source, "-o", result := tmp_path / "result.onnx")
    assert command.inspect(result)["ops"] == {"Concat": 1}
    assert_close(judge_of(result).run(given), expected)
