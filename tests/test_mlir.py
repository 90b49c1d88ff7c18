"""MLIR text in the tf and tfl dialects: what TensorFlow prints is read, and what we write it parses."""

import pytest
import tensorflow as tf
from tensorflow.compiler.mlir.lite.python import wrap_converter
from tensorflow.python import pywrap_mlir

import test_control_flow
from cases.tensorflow_cases import FUNCTIONS
from harness import command, corpus
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

mlir = tf.mlir.experimental
ALL_FUNCTIONS = FUNCTIONS | test_control_flow.FUNCTIONS


def check_text(text, inputs, expected, folder, *options):
    """Checks MLIR text against outputs that are matched by position, since TensorFlow's printer renames them."""
    (folder / "text.mlir").write_text(text)
    assert command.inspect(folder / "text.mlir", *options)["diagnostics"] == []
    actual = command.run(folder / "text.mlir", inputs, "cpu", *options)[0]
    assert_close(dict(enumerate(actual.values())), dict(enumerate(expected.values())))


def check_written(made, folder):
    inputs = made.input_sets[-1]
    expected = judge_of(made.model).run(inputs)
    for dialect in ("tf", "tfl", "prim"):
        command.succeed("convert", made.model, "-o", folder / f"{dialect}.mlir", "--dialect", dialect, *made.options)
        assert_close(command.run(folder / f"{dialect}.mlir", inputs, "cpu")[0], expected)
    # TensorFlow verifies the text, folds and rewrites it by its own idea of the ops, and prints it.
    check_text(
        mlir.run_pass_pipeline((folder / "tf.mlir").read_text(), "tf-standard-pipeline"), inputs, expected, folder
    )
    (folder / "by_tf.tflite").write_bytes(wrap_converter.wrapped_mlir_to_flat_buffer((folder / "tfl.mlir").read_text()))
    assert_close(judge_of(folder / "by_tf.tflite").run(inputs), expected)


@pytest.mark.parametrize("name", ALL_FUNCTIONS)
def test_function(name, tmp_path):
    function = ALL_FUNCTIONS[name]
    made = function.frozen_graph(tmp_path)
    inputs = made.input_sets[-1]
    results = function.concrete()(*map(tf.constant, inputs.values()))
    text = mlir.convert_function(function.concrete(), "")
    expected = dict(enumerate(result.numpy() for result in tf.nest.flatten(results)))
    check_text(text, inputs, expected, tmp_path)
    if name in test_control_flow.FUNCTIONS:
        passes = "tf-standard-pipeline,tf-functional-control-flow-to-regions,inline"
        check_text(mlir.run_pass_pipeline(text, passes), inputs, expected, tmp_path)
    check_written(made, tmp_path)
    if function.has_tflite_twin:
        twin = function.tflite(tmp_path).model
        check_text(
            wrap_converter.wrapped_flat_buffer_file_to_mlir(str(twin), True),
            inputs,
            judge_of(twin).run(inputs),
            tmp_path,
        )


def printed(model, judge):
    if model.suffix == ".tflite":
        return [wrap_converter.wrapped_flat_buffer_file_to_mlir(str(model), True)]
    if model.is_dir():
        return [mlir.convert_saved_model_v1(str(model), "", "serve", True, False)]
    graph = tf.compat.v1.GraphDef.FromString(model.read_bytes())
    return [mlir.convert_graph_def(graph, "", show_debug_info=True)]


@pytest.mark.parametrize("make", corpus.FIRST_ROAD)
def test_real_model(make, tmp_path):
    made = make()
    judge = judge_of(made.model)
    if made.model.suffix != ".onnx":
        for text in printed(made.model, judge):
            check_text(text, made.input_sets[0], judge.run(made.input_sets[0]), tmp_path, *made.options)
    check_written(made, tmp_path)


def test_switch_and_merge_in_the_executor_dialect(tmp_path):
    made = test_control_flow.switch_and_merge_form(test_control_flow.FUNCTIONS["nested"], tmp_path)
    judge = judge_of(made.model)
    inputs = made.input_sets[0]
    text = pywrap_mlir.import_graphdef(judge.graph_def, "", False, ["x0"], ["DT_FLOAT"], ["1,9,12,4"], judge.outputs)
    assert "tf_executor.NextIteration.Sink" in text
    check_text(text, inputs, judge.run(inputs), tmp_path)


REPLICATED = """
func.func @main(%a: tensor<?x2xf32>, %b: tensor<?x2xf32>, %k: tensor<2xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %0:2 = tf_device.replicate([%a, %b] as %x: tensor<?x2xf32>, %k as %packed: tensor<2xf32>) {n = 2 : i32} {
    %1 = "tf_device.cluster"() ({
      %2 = "tf_device.launch"() <{device = "CORE_0"}> ({
        %3 = "tf.Mul"(%x, %packed) : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<*xf32>
        tf_device.return %3 : tensor<*xf32>
      }) : () -> tensor<*xf32>
      %4 = "tf_device.cluster_func"(%2) <{func = @shift}> : (tensor<*xf32>) -> tensor<*xf32>
      tf_device.return %4 : tensor<*xf32>
    }) : () -> tensor<*xf32>
    tf_device.return %1 : tensor<*xf32>
  }
  return %0#0, %0#1 : tensor<*xf32>, tensor<*xf32>
}
func.func private @shift(%x: tensor<*xf32>) -> tensor<*xf32> {
  %one = arith.constant dense<1.0> : tensor<f32>
  %0 = "tf.AddV2"(%x, %one) : (tensor<*xf32>, tensor<f32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}"""


def test_device_regions(tmp_path):
    a, b, k = random_inputs({"a": [3, 2], "b": [1, 2], "k": [2]}).values()
    check_text(
        mlir.run_pass_pipeline(REPLICATED, "cse"),
        {"arg0": a, "arg1": b, "arg2": k},
        {0: a * k + 1, 1: b * k + 1},
        tmp_path,
    )
    assert [port["shape"] for port in command.inspect(tmp_path / "text.mlir")["outputs"]] == [
        ["batch", 2],
        ["batch_2", 2],
    ]


@pytest.mark.parametrize(("dialect", "product"), [("tf", '"tf.Mul"'), ("tfl", '"tfl.mul"')])
def test_opt_keeps_the_dialect(dialect, product, tmp_path):
    function = FUNCTIONS["residual_block"]
    (tmp_path / "tf.mlir").write_text(mlir.convert_function(function.concrete()))
    plain = command.succeed("opt", tmp_path / "tf.mlir", "--passes", "clean", "--dialect", dialect).stdout
    (tmp_path / "plain.mlir").write_text(plain)
    fused = command.succeed("opt", tmp_path / "plain.mlir", "--passes", "fuse").stdout
    assert (plain.count(product), fused.count(product)) == (2, 1), (
        "the batch norm's product is fused, and the gate's is not"
    )
