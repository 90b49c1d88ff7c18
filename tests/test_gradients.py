"""Gradients, judged by tf.GradientTape."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import function as functions

from cases import gradient_cases, tensorflow_cases, tensorflow_rare_cases
from harness import command, corpus
from harness.checks import Case, assert_close, check_outputs, random_inputs
from harness.gradients import check_gradients, taped, weighed, with_gradients
from harness.judges import judge_of

#: TensorFlow has no gradient of any of their results.
FLAT = """padded_suppression integers comparisons byte_image counts bits gradient_helpers lstm_block_cell suppressions
combined_suppressions sets decodings bitcasts long_division"""
FUNCTIONS = tensorflow_cases.FUNCTIONS | tensorflow_rare_cases.FUNCTIONS | gradient_cases.FUNCTIONS


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in FLAT.split()])
def test_function(name, tmp_path):
    plain = FUNCTIONS[name]
    case = plain.case(None)
    wrt = [key for key, array in case.input_sets[0].items() if array.dtype.kind == "f"]
    kept = with_gradients(plain.body, case, wrt) if wrt else []
    # That case's first result is skipped: for the boxes of a nearest-pixel crop, TensorFlow gives the gradient of a
    # bilinear crop.
    kept = kept[name == "detection" :]
    assert kept

    def loss(*inputs):
        results = tf.nest.flatten(plain.body(*inputs))
        return tf.identity(weighed([results[at] for at in kept]), name="loss")

    case = replace(plain, body=loss).frozen_graph(tmp_path)
    check_gradients(case, "loss", [taped(loss, inputs, wrt) for inputs in case.input_sets], tmp_path)


def check_keras(model, case, tmp_path, tolerance):
    """A softmax adds up to 1 whatever its input, so the gradient is of the scores before it."""
    model.layers[-1].activation = keras.activations.linear
    model.save(tmp_path / "model.keras")
    case = Case(tmp_path / "model.keras", [{model.inputs[0].name: array} for array in case])
    expected = [taped(model, inputs, inputs) for inputs in case.input_sets]
    check_gradients(case, model.layers[-1].name, expected, tmp_path, tolerance)


@pytest.mark.parametrize("make", [corpus.emotions] + [corpus.resnet8] * bool(corpus.LOCAL))
def test_trained_model(make, tmp_path):
    case = make()
    inputs = [next(iter(input_set.values())) for input_set in case.input_sets[:2]]
    check_keras(keras.models.load_model(case.model, compile=False), inputs, tmp_path, 1e-3)


def test_mobilenet(tmp_path):
    """One ReLU that rounds to the other side of zero changes a patch of the gradient, so the measure is its energy."""
    case = corpus.mobilenet_frozen()
    graph = tf.compat.v1.GraphDef.FromString(case.model.read_bytes())
    logits = next(node.input[0] for node in graph.node if node.op == "Softmax")
    wrapped = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    scores = wrapped.prune("image:0", f"{logits}:0")
    inputs = case.input_sets[1]
    wanted = taped(scores, inputs, inputs)["d_image"]
    for target in ("tflite", "onnx"):
        result = tmp_path / f"gradient.{target}"
        command.succeed("grad", case.model, "--of", logits, "--wrt", "image", "-o", result)
        for found in (
            judge_of(result).run(inputs),
            command.run(result, inputs, "cpu" if target == "onnx" else "gpu")[0],
        ):
            assert np.linalg.norm(found["d_image"] - wanted) < 0.03 * np.linalg.norm(wanted)


@pytest.mark.parametrize("form", ["keras", "saved_model", "onnx", "tflite"])
def test_recurrent_layers(form, tmp_path):
    layers = keras.layers
    source = tmp_path / "model.keras"
    keras.utils.set_random_seed(0)
    x = layers.Input([None, 5], name="x")
    y = layers.GRU(6, name="y")(layers.Bidirectional(layers.LSTM(8, return_sequences=True))(x))
    model = keras.Model(x, y)
    model.save(source)
    if form == "saved_model":
        model.export(source := tmp_path / "saved", verbose=False)
    elif form != "keras":
        command.succeed("convert", tmp_path / "model.keras", "-o", source := tmp_path / f"model.{form}")
    case = Case(source, [random_inputs({"x": shape}) for shape in ([1, 7, 5], [3, 1, 5], [2, 20, 5])])
    of = command.inspect(source)["outputs"][0]["name"]
    check_gradients(case, of, [taped(model, inputs, inputs) for inputs in case.input_sets], tmp_path)


def test_weights_and_inner_tensors(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(tensorflow_cases.weights(4, 3), name="w")
    serve = tf.function(
        lambda x: {"y": tf.sin(tf.tanh(x @ module.w, name="hidden"))}, [tf.TensorSpec([None, 4], name="x")]
    )
    tf.saved_model.save(module, tmp_path / "saved", serve)
    case = Case(tmp_path / "saved", [random_inputs({"x": [5, 4]})])
    with tf.GradientTape() as tape:
        hidden = tf.tanh(case.input_sets[0]["x"] @ module.w)
        y = tf.sin(hidden)
    name = next(value["name"] for value in command.inspect(case.model)["values"] if value["name"].endswith("hidden"))
    of_w, of_hidden = tape.gradient(y, [module.w, hidden])
    check_gradients(case, "y", [{"d_w": of_w.numpy(), f"d_{name}": of_hidden.numpy()}], tmp_path)


def test_symbolic_gradient(tmp_path):
    @functions.Defun(tf.float32, tf.float32)
    def inner(x, w):
        return tf.tanh(x @ w) * tf.stop_gradient(tf.reduce_sum(x)), tf.exp(x)

    @functions.Defun(tf.float32, grad_func=functions.Defun(tf.float32, tf.float32)(lambda x, given: 7 * given * x))
    def with_custom_gradient(x):
        return x * x

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 4], "x")
        w = tf.compat.v1.placeholder(tf.float32, [4, 4], "w")
        first, second = inner(x, w)
        found = tf.gradients([first * first, second], [x, w])
        with_custom_gradient.add_to_graph(graph)
        named = tf.compat.v1.NameAttrList(name=with_custom_gradient.name)
        found += tf.raw_ops.SymbolicGradient(input=[x, tf.cos(x)], Tout=[tf.float32], f=named)
        outputs = {f"y{at}": tf.identity(gradient, f"y{at}") for at, gradient in enumerate(found)}
        case = Case(tmp_path / "model.pb", [random_inputs({"x": [rows, 4], "w": [4, 4]}) for rows in (1, 3)])
        with tf.compat.v1.Session() as session:
            expected = [session.run(outputs, {x: inputs["x"], w: inputs["w"]}) for inputs in case.input_sets]
    case.model.write_bytes(graph.as_graph_def().SerializeToString())
    case.options = ["--outputs", ",".join(outputs)]
    assert command.inspect(case.model)["ops"]["SymbolicGradient"] >= 1
    check_outputs(case, expected, tmp_path)
    assert_close({"y": expected[0]["y2"]}, {"y": 7 * np.cos(case.input_sets[0]["x"]) * case.input_sets[0]["x"]})


@pytest.mark.parametrize("suffix", ["pb", "pbtxt"])
def test_symbolic_gradient_of_an_op(suffix, tmp_path):
    def gradient(op, arguments, given, **attributes):
        named = tf.compat.v1.NameAttrList(name=op)
        named.attr["T"].type = tf.float32.as_datatype_enum
        for name, value in attributes.items():
            setattr(named.attr[name], "b" if isinstance(value, bool) else "i", value)
        return tf.raw_ops.SymbolicGradient(
            input=arguments + given, Tout=[argument.dtype for argument in arguments], f=named
        )

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 4], "x")
        w = tf.compat.v1.placeholder(tf.float32, [4, 4], "w")
        found = gradient("Sin", [x], [tf.exp(x)])
        found += gradient("MatMul", [x, w], [tf.cos(x)], transpose_a=False, transpose_b=True)
        found += gradient("Sum", [x, tf.constant([1])], [x[:, :1]], keep_dims=True)[:1]
        found += gradient("Unpack", [w], tf.unstack(w * w), num=4, axis=1)
        outputs = {f"y{at}": tf.identity(gradient, f"y{at}") for at, gradient in enumerate(found)}
        case = Case(tmp_path / f"model.{suffix}", [random_inputs({"x": [rows, 4], "w": [4, 4]}) for rows in (1, 3)])
        with tf.compat.v1.Session() as session:
            expected = [session.run(outputs, {x: inputs["x"], w: inputs["w"]}) for inputs in case.input_sets]
    tf.io.write_graph(graph, str(tmp_path), case.model.name, as_text=suffix == "pbtxt")
    case.options = ["--outputs", ",".join(outputs)]
    check_outputs(case, expected, tmp_path)


@pytest.mark.parametrize("is_custom", [True, False])
def test_a_custom_gradient_is_warned_of(is_custom, tmp_path):
    model = gradient_cases.rounding(tmp_path, is_custom)
    for arguments in (["grad", "--of=y", "--wrt=x", "-o", tmp_path / "d.onnx"], ["explain", "-o", tmp_path / "d.npz"]):
        said = command.succeed(*arguments, model).stderr
        assert ('rounded/IdentityN" has a custom gradient' in said) == is_custom
        assert ("warning" in said) == is_custom


def test_what_has_no_gradient_is_named(tmp_path):
    def body(x, ids):
        return tf.identity(tf.unique(x, name="distinct")[0] * 2, "y"), tf.identity(ids, "z")

    model = tensorflow_cases.case(body, ["n"], (["n"], np.int32, 0, 3)).frozen_graph(tmp_path).model
    refusals = {
        ("y", "x0"): 'node "distinct": unique has no gradient',
        ("y", "x1"): '"x1" is int32',
        ("z", "x0"): '"z" is int32',
        ("y", "x0,x0"): "named twice",
        ("y", "nothing"): 'no tensor named "nothing"',
    }
    for (of, wrt), cause in refusals.items():
        result = command.call("grad", model, "--of", of, "--wrt", wrt, "-o", tmp_path / "result.onnx")
        assert result.returncode == 1 and cause in result.stderr and "model.pb" in result.stderr
        assert not (tmp_path / "result.onnx").exists()
