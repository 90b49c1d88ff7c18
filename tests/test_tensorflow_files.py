"""TensorFlow's graph forms: text, checkpoints, sliced variables, signatures and replicas."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

from cases.tensorflow_cases import FUNCTIONS, ROWS, case, raw, weights
from harness import command
from harness.checks import Case, assert_close, check_everything, check_shapes, random_inputs
from harness.judges import judge_of

v1 = tf.compat.v1
INPUTS = random_inputs({"x": [3, 6]})


def run(model, *options, inputs=INPUTS):
    return command.run(model, inputs, "cpu", *options)[0]


SPELLINGS = {
    "plain": str,
    "one line": lambda graph: text_format.MessageToString(graph, as_one_line=True, use_short_repeated_primitives=True),
    "pointy": lambda graph: "\ufeff# A graph\n" + text_format.MessageToString(graph, pointy_brackets=True),
    "windows": lambda graph: str(graph).replace("\n", "\r\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_graph_as_text(spelling, tmp_path):
    def body(x):
        turn = FUNCTIONS["residual_block"].body
        return tf.cond(x[0, 0, 0, 0] > 0, lambda: turn(x), lambda: -turn(x)), tf.maximum(x, -np.inf) + tf.cast(
            True, "float32"
        )

    made = case(body, ["n", "h", "w", 4]).frozen_graph(tmp_path)
    graph = v1.GraphDef.FromString(made.model.read_bytes())
    (tmp_path / "Graph.PBTXT").write_bytes(SPELLINGS[spelling](graph).encode())
    assert command.inspect(tmp_path / "Graph.PBTXT") == command.inspect(made.model)
    assert_close(run(tmp_path / "Graph.PBTXT", inputs=made.input_sets[0]), judge_of(made.model).run(made.input_sets[0]))


def train(folder, use_resource):
    """Saves two steps of training, and gives what the model computes after each."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 6], "x")
        label = v1.placeholder(tf.float32, [None, 200], "label")
        with tf.device("/cpu:0"), v1.variable_scope("layer", use_resource=use_resource):
            table = v1.get_variable("w", [6, 200], partitioner=v1.fixed_size_partitioner(3, axis=1))
            y = tf.tanh(x @ table + v1.get_variable("b", [200]), "y")
        loss = tf.reduce_mean(tf.square(y - label), name="loss")
        step = v1.train.MomentumOptimizer(0.5, 0.9).minimize(loss, v1.train.get_or_create_global_step())
        v1.summary.scalar("loss", loss)
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(sharded=True)
        results = []
        for number in (1, 2):
            session.run(step, {x: INPUTS["x"], label: weights(3, 200)})
            saver.save(session, str(folder / "model.ckpt"), number)
            results.append({"y": session.run(y, {x: INPUTS["x"]})})
        saver.export_meta_graph(str(folder.parent / "text.meta"), as_text=True)
        tf.io.write_graph(session.graph, str(folder), "graph.pbtxt")
        v1.saved_model.simple_save(session, str(folder.parent / "saved"), {"x": x}, {"y": y})
    return results


@pytest.mark.parametrize("use_resource", [False, True])
def test_checkpoint(use_resource, tmp_path):
    (folder := tmp_path / "run").mkdir()
    first, last = train(folder, use_resource)
    report = command.inspect(folder)
    assert (report["format"], report["diagnostics"], report["state"]) == ("metagraph", [], [])
    assert [[port["name"] for port in report[kind]] for kind in ("inputs", "outputs")] == [["x", "label"], ["loss"]]
    assert_close(run(folder, "--outputs", "layer/y"), {"layer/y": last["y"]})
    assert_close(run(folder / "model.ckpt-1.meta", "--outputs", "layer/y"), {"layer/y": first["y"]})
    shutil.copy(tmp_path / "text.meta", folder)
    assert_close(run(folder / "text.meta", "--outputs", "layer/y"), {"layer/y": last["y"]})
    assert_close(run(tmp_path / "saved"), last)

    # Without the checkpoint there are shapes, but nothing to compute with.
    for alone in (tmp_path / "text.meta", folder / "graph.pbtxt"):
        assert {"name": "layer/y", "dtype": "float32", "shape": ["batch", 200]} in command.inspect(alone)["values"]
        with pytest.raises(command.Refused, match='no value for the variable "layer/b"'):
            run(alone, "--outputs", "layer/y")
    with pytest.raises(command.Refused, match="holds no graph"):
        command.inspect(folder / "model.ckpt-1.index")


class Tables(tf.Module):
    def __init__(self):
        self.first = tf.Variable(weights(6, 300))
        self.second = tf.Variable(weights(6, 2) + 1)

    @tf.function(input_signature=[tf.TensorSpec([None, 6], name="x")])
    def wide(self, x):
        return {"y": x @ self.first}

    @tf.function(input_signature=[tf.TensorSpec([None, 6], name="x")])
    def narrow(self, x):
        return {"y": x @ self.second}


def test_signatures_shards_and_text(tmp_path):
    tables = Tables()
    policy = tf.train.experimental.MaxShardSizePolicy(1000)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(tables, tmp_path, {"wide": tables.wide, "narrow": tables.narrow}, options)
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 5
    binary = tmp_path / "saved_model.pb"
    text = str(saved_model_pb2.SavedModel.FromString(binary.read_bytes()))
    for _ in ("binary", "text"):
        for key in ("wide", "narrow"):
            assert_close(run(tmp_path, "--signature", key), {"y": getattr(tables, key)(**INPUTS)["y"].numpy()})
        binary.unlink(missing_ok=True)
        binary.with_suffix(".pbtxt").write_text(text)
    held = [value["holds"]["shape"] for value in command.inspect(tmp_path)["values"] if value["dtype"] == "resource"]
    assert held == [[6, 2]]


def test_attributes_left_at_their_defaults(tmp_path):
    made = FUNCTIONS["residual_block"].frozen_graph(tmp_path)
    with tf.Graph().as_default():
        graph = v1.train.export_meta_graph(
            graph_def=v1.GraphDef.FromString(made.model.read_bytes()), strip_default_attrs=True
        )
    assert graph.graph_def.ByteSize() < made.model.stat().st_size
    made.model.write_bytes(graph.graph_def.SerializeToString())
    check_everything(made, tmp_path)


def test_gradient_graphs_fold_their_shape_ops(tmp_path):
    def body(x):
        joined = tf.concat([x * weights(6), tf.sin(x) + weights(2, 1, 6)[0]], 1)
        return tf.gradients(tf.reduce_sum(joined * joined), x)

    made = case(body, [3, 6]).frozen_graph(tmp_path)
    check_everything(made, tmp_path)


def test_replicas_and_partitions(tmp_path):
    """TensorFlow runs these ops only on a TPU, so it runs what they stand for."""

    def layer(x):
        return tf.tanh(x @ weights(6, 4))

    with tf.Graph().as_default() as graph:
        a, b = (v1.placeholder(tf.float32, [None, 6], name) for name in "ab")
        with tf.control_dependencies([raw.TPUReplicateMetadata(num_replicas=2)]):
            x = tf.identity(raw.TPUReplicatedInput(inputs=[a, b]))
        first, second = raw.TPUReplicatedOutput(input=layer(x), num_replicas=2)
        whole = raw.TPUPartitionedInputV2(inputs=[a, b], partition_dims=[2, 1])
        halves = raw.TPUPartitionedOutputV2(inputs=layer(whole), num_splits=2, partition_dims=[1, 2])
        for name, value in {"first": first, "second": second, "right": halves[1]}.items():
            tf.identity(value, name)
    model = tmp_path / "model.pb"
    inputs = random_inputs({"a": [2, 6], "b": [2, 6]})
    model.write_bytes(graph.as_graph_def().SerializeToString())
    expected = {"first": layer(inputs["a"]), "second": layer(inputs["b"])}
    expected["right"] = tf.concat(list(expected.values()), 0)[:, 2:]
    assert [port["shape"] for port in command.inspect(model)["outputs"]] == [
        ["batch", 4],
        ["batch_2", 4],
        ["batch+batch_2", 2],
    ]
    command.succeed("convert", model, "-o", tmp_path / "all.onnx")
    assert_close(judge_of(tmp_path / "all.onnx").run(inputs), expected)
    command.succeed("convert", model, "-o", tmp_path / "one.tflite", "--outputs", "second")
    assert_close(judge_of(tmp_path / "one.tflite").run({"b": inputs["b"]}), {"second": expected["second"]})


def test_variable_handles_and_lists_show_what_they_hold(tmp_path):
    made = case(lambda x: tf.TensorArray(tf.float32, 2).write(0, x).write(1, x).stack(), ROWS).frozen_graph(tmp_path)
    report = check_shapes(Case(made.model, made.input_sets), judge_of(made.model))
    lists = [value["holds"] for value in report["values"] if value["dtype"] == "variant"]
    assert [(held["dtype"], held["shape"]) for held in lists] == [("float32", ["batch", 6])] * 3
