"""The arena's plan and size, judged by TFLite Micro, and the C++ that holds a model."""

import collections
import functools
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

import tensorlathe
from devices import arenas, models, runtimes
from harness import command
from harness.cache import generated
from harness.judges import judge_of

ODD_NAME = 'x"); */ ??/ \\\n#error é'


def save(path, nodes, shape, weights, input_name="x"):
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=sizes).astype(np.float32) / 4 for name, sizes in weights.items()}
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(input_name, onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def branches(folder, count=4):
    """Each branch widens its rows and narrows them again. The file has all the wide ones first."""
    nodes = [helper.make_node("MatMul", ["x", f"widen{at}"], [f"wide{at}"]) for at in range(count)]
    nodes += [helper.make_node("Relu", [f"wide{at}"], [f"kept{at}"]) for at in range(count)]
    nodes += [helper.make_node("MatMul", [f"kept{at}", f"narrow{at}"], [f"slim{at}"]) for at in range(count)]
    nodes.append(helper.make_node("Concat", [f"slim{at}" for at in range(count)], ["y"], axis=2))
    weights = {f"widen{at}": (4, 64) for at in range(count)} | {f"narrow{at}": (64, 4) for at in range(count)}
    return save(folder / "branches.onnx", nodes, [1, 256, 4], weights)


def gated(folder):
    """One branch ends wide, and the other passes through a wider tensor. So that one should run first."""
    import tf_keras as keras

    keras.utils.set_random_seed(0)
    x = keras.Input((256, 4), batch_size=1)
    dense = functools.partial(keras.layers.Dense, bias_initializer="random_normal")
    wide = dense(32)(x)
    gate = dense(1)(dense(96, "relu")(x))
    keras.Model(x, wide * gate).export(str(folder / "gated"))
    return folder / "gated"


def classifier(folder):
    nodes = [
        helper.make_node("Conv", [ODD_NAME, "filter"], ["features"]),
        helper.make_node("Flatten", ["features"], ["flat"]),
        helper.make_node("MatMul", ["flat", "dense"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["y"]),
    ]
    return save(folder / "classifier.onnx", nodes, [1, 1, 5, 5], {"filter": (4, 1, 3, 3), "dense": (36, 3)}, ODD_NAME)


def subject_of(path, shape):
    held_out = models.random_samples(shape, 3, seed=1)
    judge = judge_of(path)
    expected = [list(judge.run({judge.inputs[0]: sample[None]}).values()) for sample in held_out]
    return models.Subject(path, [], models.random_samples(shape, 8, seed=0), held_out, expected)


def convert(*words):
    return json.loads(command.succeed("convert", *words, "--json").stdout)


@pytest.mark.parametrize("name", models.SMALL)
def test_the_stated_arena_suffices_and_is_tight(name, tmp_path):
    arenas.check(models.small(name, "keras"), tmp_path / "result.tflite")


@pytest.mark.parametrize("name", models.SMALL)
def test_so_it_is_for_floats(name, tmp_path):
    result = tmp_path / "result.tflite"
    stated = convert(models.small(name, "onnx").path, "-o", result, "--for", "micro")["memory"]["arena_bytes"]
    assert arenas.suffices(result, stated)
    assert not arenas.suffices(result, int(stated / 1.1))


def test_the_order_of_branches_saves_memory(tmp_path):
    _, our_need, peers_need = arenas.check(subject_of(generated(gated), (256, 4)), tmp_path / "result.tflite")
    assert our_need < 0.85 * peers_need


def test_a_reordered_model_computes_the_same(tmp_path):
    subject = subject_of(branches(tmp_path), (256, 4))
    result = tmp_path / "result.tflite"
    assert arenas.suffices(result, arenas.converted(subject, result)["arena_bytes"])
    # A plan in which two tensors overlap would still run.
    in_micro = runtimes.in_micro(result, subject.held_out)
    np.testing.assert_allclose(
        in_micro, runtimes.in_litert(result, subject.held_out), atol=1.01 * runtimes.output_steps(result)[0]
    )
    assert runtimes.decibels(subject.expected, in_micro) > 20


def test_the_plan_is_stored_and_its_steps_reach_its_height(tmp_path):
    result = tmp_path / "result.tflite"
    memory = convert(branches(tmp_path), "-o", result, "--for", "micro")["memory"]
    model = schema.ModelT.InitFromPackedBuf(result.read_bytes())
    (plan,) = [entry for entry in model.metadata if entry.name == b"OfflineMemoryAllocation"]
    offsets = np.frombuffer(model.buffers[plan.buffer].data, np.int32)[3:]
    (graph,) = model.subgraphs
    ends = [
        offset + 4 * np.prod(tensor.shape) for offset, tensor in zip(offsets, graph.tensors, strict=True) if offset >= 0
    ]
    # One wide tensor is in use at a time, beside four narrow ones.
    assert (
        max(ends) == memory["tensor_bytes"] == max(step["bytes"] for step in memory["steps"]) == 4 * 256 * (64 + 4 * 4)
    )
    assert len(memory["steps"]) == len(graph.operators)
    assert memory["flash_bytes"] == result.stat().st_size


def test_variables_and_loops_keep_their_values_under_the_plan(tmp_path):
    import tensorflow as tf

    class Halving(tf.Module):
        def __init__(self):
            self.total = tf.Variable(tf.ones([1, 300]))

        @tf.function(input_signature=[tf.TensorSpec([1, 300])])
        def serve(self, x):
            kept = tf.tanh(x)
            (halved,) = tf.while_loop(lambda y: tf.reduce_max(y) > 0.1, lambda y: [tf.reshape(y * 0.5, [1, 300])], [x])
            return self.total.assign_add(halved * kept)

    module = Halving()
    tf.saved_model.save(module, tmp_path / "saved", signatures=module.serve)
    result = tmp_path / "result.tflite"
    stated = convert(tmp_path / "saved", "-o", result, "--for", "micro")["memory"]["arena_bytes"]
    assert arenas.suffices(result, stated)
    assert not arenas.suffices(result, int(stated / 1.1))
    samples = models.random_samples((300,), 3, seed=0)
    expected = [[module.serve(sample[None]).numpy()] for sample in samples]
    np.testing.assert_allclose(runtimes.in_micro(result, samples), expected, atol=1e-5)


def test_the_cpp_compiles_and_holds_the_model(tmp_path):
    subject = subject_of(classifier(tmp_path), (1, 5, 5))
    plain = tmp_path / "plain.tflite"
    memory = arenas.converted(subject, plain)
    models.quantize(subject, None, tmp_path / "my model.cc", "--io", "int8")
    sources = [tmp_path / "my model.cc", Path(arenas.__file__).with_name("recorder.cc")]
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wno-sign-conversion", "-Werror"]
    subprocess.run(["c++", "-std=c++17", *warnings, f"-I{tmp_path}", *sources, "-o", tmp_path / "recorder"], check=True)

    numbers = np.array([0, 0.3, -1.27, 1e9, -1e9], np.float32)
    words = [tmp_path / "recorder", tmp_path / "held.tflite", *map(str, numbers)]
    said = collections.defaultdict(list)
    for kind, *values in map(str.split, subprocess.check_output(words, text=True).splitlines()):
        said[kind].append(values)
    assert (tmp_path / "held.tflite").read_bytes() == plain.read_bytes()
    interpreter = Interpreter(str(plain))
    ops = {op["op_name"] for op in interpreter._get_ops_details()}
    assert sorted(op for (op,) in said["op"]) == sorted(ops)
    assert (said["count"], said["arena"]) == ([[str(len(ops))]], [[str(memory["arena_bytes"])]])
    assert said["misalignment"] == [["0"]]
    assert bytes(int(letter) for (letter,) in said["letter"]).decode() == ODD_NAME
    (output,) = interpreter.get_output_details()
    assert np.float32(said["output"][0]).tolist() == [*output["quantization"], 3]
    (port,) = interpreter.get_input_details()
    elements = runtimes.stored(numbers, port)
    np.testing.assert_allclose(np.float32(said["rounded"]).T, [elements, runtimes.as_floats(elements, port)], rtol=1e-6)


def test_python_writes_cpp_and_tells_the_memory(tmp_path):
    result = tensorlathe.open(branches(tmp_path)).convert(tmp_path / "9 lives.CC")
    header = (tmp_path / "9 lives.h").read_text()
    assert "namespace model_9_lives {" in header
    assert f"kArenaSize = {result.memory['arena_bytes']};" in header
    assert tensorlathe.open(branches(tmp_path)).convert(tmp_path / "plain.tflite").memory is None


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("model.cc", ["--for", "ethos-u"], "C++ is written for TFLite Micro alone"),
        ("model.cc", ["--external-data"], "no weights outside the graph"),
        ('a"b.cc', [], "cannot include a file"),
    ],
)
def test_what_cannot_be_cpp_is_refused(name, options, cause, tmp_path):
    source = branches(tmp_path)
    result = command.call("convert", source, "-o", tmp_path / name, *options)
    assert result.returncode != 0
    assert cause in result.stderr
    assert list(tmp_path.iterdir()) == [source]
