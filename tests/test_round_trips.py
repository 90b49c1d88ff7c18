"""Converting a result again and again comes to a file that no longer changes in its ops or its size."""

import numpy as np
import pytest
import tensorflow as tf

from cases.onnx_cases import Graph
from cases.tensorflow_cases import IMAGE, case, weights
from harness import command, corpus
from harness.checks import assert_close, renamed
from harness.judges import judge_of

CYCLES = [["onnx"], ["tflite"], ["pb"], ["tflite", "onnx"]]
#: The first trips may spell an op out, and put names in order.
SETTLING_TRIPS = 3


def check_settles(made, cycle, folder):
    model = made.model
    states = []
    for trip in range(SETTLING_TRIPS + 1):
        for target in cycle:
            command.succeed("convert", model, "-o", model := folder / f"trip{trip}.{target}")
        if trip >= SETTLING_TRIPS - 1:
            report = command.inspect(model)
            states.append((report["ops"], report["inner_ops"], model.stat().st_size))
    assert states[0] == states[1]
    return model


def free_sizes(x, y):
    n, h, w, _ = tf.unstack(tf.shape(x))
    features = tf.nn.conv2d(x + y, weights(3, 3, 4, 4), 2, "SAME")
    rows = tf.reshape(features, [tf.shape(features)[0], -1, 2])
    total = tf.while_loop(lambda at, _: at < h, lambda at, sum: (at + 1, sum + x[:, at]), (0, tf.zeros([n, w, 4])))[1]
    chosen = tf.cond(w > 8, lambda: tf.sin(total), lambda: total * 2)
    return [rows[:, 1:] - rows[:, :-1], tf.argmax(rows, 1), tf.reduce_mean(chosen, 0), x[:, ::-2]]


def sizes_from_data(x):
    count = tf.reduce_sum(tf.cast(x[0, 0, :, 0] > 0, tf.int32))
    filled = tf.pad(x[:, :, :count], [[0, 0], [0, 0], [1, count], [0, 0]])
    return [tf.reshape(filled, [-1, 2 * count + 1]), tf.range(count), tf.fill([count, 2], 1.5)]


@pytest.mark.parametrize("cycle", CYCLES, ids="-".join)
@pytest.mark.parametrize(
    "function", [case(free_sizes, IMAGE, IMAGE), case(sizes_from_data, IMAGE)], ids=["free", "data"]
)
def test_a_generated_model(function, cycle, tmp_path):
    made = function.frozen_graph(tmp_path)
    last = check_settles(made, cycle, tmp_path)
    for inputs in made.input_sets:
        assert_close(judge_of(last).run(renamed(last, inputs)), renamed(last, judge_of(made.model).run(inputs)))


def best_boxes(boxes, scores):
    return tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 10, 0.1))


@pytest.mark.parametrize("target", ["onnx", "pb"])
def test_suppression(target, tmp_path):
    made = case(best_boxes, ["h", 4], ["h"]).frozen_graph(tmp_path)
    last = check_settles(made, [target], tmp_path)
    for inputs in made.input_sets:
        assert_close(judge_of(last).run(renamed(last, inputs)), renamed(last, judge_of(made.model).run(inputs)))


def test_coordinates_are_wrapped_once(tmp_path):
    made = Graph("float[n,4,5] x, int64[2,2] at", "y = GatherND(x, at)").case(tmp_path)
    inputs = {"x": made.input_sets[1]["x"], "at": np.array([[-1, 2], [0, -4]])}
    assert_close(judge_of(check_settles(made, ["onnx"], tmp_path)).run(inputs), judge_of(made.model).run(inputs))


@pytest.mark.parametrize("make", [corpus.ppocr_cls, corpus.silero_vad, corpus.okay_nabu])
def test_a_real_model(make, tmp_path):
    check_settles(make(), ["tflite", "onnx"], tmp_path)
