"""StableHLO's containers and versions, TensorFlow's XLA ops, and modules that are damaged or cannot be converted."""

import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf
from jaxlib.mlir.dialects import stablehlo
from tensorflow.compiler.tf2xla.python import xla as tf_xla
from tensorflow.compiler.xla import xla_data_pb2

from cases.stablehlo_cases import CASES
from harness import command, xla
from harness.checks import Case, assert_close, check_outputs, random_inputs

X = random_inputs({"x": [2, 4]})
SPEC = tf.TensorSpec([None, 4], name="x")


def saved(function, folder, *specs):
    compiled = tf.function(lambda *x: {"y": function(*x)}, autograph=False, jit_compile=True)
    tf.saved_model.save(tf.Module(), folder / "model", compiled.get_concrete_function(*specs))
    return folder / "model", compiled


def check(function, folder, inputs=X, specs=(SPEC,)):
    """Checks a function against TensorFlow's run of it."""
    model, compiled = saved(function, folder, *specs)
    expected = {"y": compiled(*inputs.values())["y"].numpy()}
    check_outputs(Case(model, [inputs], runs_on_gpu=False), [expected], folder, ("tflite", "onnx"))
    return model


def test_each_version_since_1_0_reads_the_same(tmp_path):
    newest = int(stablehlo.get_current_version().split(".")[1])
    for name in (
        "float_functions",
        "indexing_as_numpy_has_it",
        "dot_general",
        "control_flow",
        "sizes_as_operands",
        "composite",
    ):
        text, arrays = CASES[name][0]()
        model = tmp_path / "model.mlirbc"
        readings = set()
        text = text.replace("stablehlo.tan ", "stablehlo.sine ")
        inputs = {f"arg{at}": np.asarray(array) for at, array in enumerate(arrays)}
        expected = {f"output_{at}": output for at, output in enumerate(xla.run(text, list(inputs.values())))}
        for minor in range(newest + 1):
            model.write_bytes(xla.portable(text, f"1.{minor}.0"))
            assert f"StableHLO_v1.{minor}.0".encode() in model.read_bytes()
            assert_close(command.run(model, inputs, "cpu")[0], expected)
            # For 1.0, the serializer itself rewrites gathers that have batching dimensions.
            if minor > 0 or "indexing" not in name:
                readings.add(str(command.inspect(model)))
        assert len(readings) == 1


def test_platforms(tmp_path):
    function = lambda x: jax.lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)  # noqa: E731
    platforms = ("tpu", "cpu", "cuda")
    check(jax2tf.convert(function, polymorphic_shapes=["b, 4"], native_serialization_platforms=platforms), tmp_path)
    (tmp_path / "export").write_bytes(jax.export.export(jax.jit(function), platforms=platforms)(X["x"]).serialize())
    assert_close(command.run(tmp_path / "export", X, "cpu")[0], {"output_0": np.sin(X["x"])})
    assert command.inspect(tmp_path / "export")["metadata"]["platforms"] == "tpu, cpu, cuda"


@pytest.mark.parametrize("is_disabled", [False, True])
def test_shape_assertions(is_disabled, tmp_path):
    checks = [jax.export.DisabledSafetyCheck("shape_assertions")] * is_disabled
    converted = jax2tf.convert(jnp.sin, polymorphic_shapes=["2*b, 4"], native_serialization_disabled_checks=checks)
    model = check(converted, tmp_path)
    odd = random_inputs({"x": [3, 4]})
    if is_disabled:
        assert_close(command.run(model, odd, "cpu")[0], {"y": np.sin(odd["x"])})
        return
    with pytest.raises(command.Refused, match="Division had remainder 1 when computing the value of 'b'"):
        command.run(model, odd, "cpu")
    assert "remainder 1" in str(command.inspect(model, "--shape", "x=3,4")["diagnostics"])


@pytest.mark.parametrize("ordered", [False, True])
def test_calls_back_into_tensorflow_and_tokens(ordered, tmp_path):
    inner = jax2tf.call_tf(lambda x: tf.math.softplus(x) * 3, call_tf_graph=True, ordered=ordered)
    model = check(jax2tf.convert(lambda x: jnp.cos(inner(x + 1))), tmp_path, specs=[tf.TensorSpec([2, 4], name="x")])
    assert "Softplus" in command.inspect(model)["inner_ops"]


SIZED = """func.func public @main(%n: tensor<i32>, %x: tensor<?x4xf32>) -> tensor<?xf32> {
  %four = stablehlo.constant dense<4> : tensor<i32>
  %0 = stablehlo.multiply %n, %four : tensor<i32>
  %1 = stablehlo.reshape %0 : (tensor<i32>) -> tensor<1xi32>
  %2 = stablehlo.dynamic_reshape %x, %1 : (tensor<?x4xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %2 : tensor<?xf32>
}"""


def frozen_call(folder, module, **attrs):
    """Writes a frozen graph that calls a module. TensorFlow can write early versions of the op, but not run them."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 4], "x")
        tf_xla.gen_xla_ops.xla_call_module([x], module=module, Tout=[tf.float32], Sout=[[None]], name="y", **attrs)
    (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "model.pb"


def test_an_old_call_with_text_and_size_arguments(tmp_path):
    model = frozen_call(tmp_path, SIZED, version=2, dim_args_spec=["0.0"])
    assert command.inspect(model)["outputs"][0]["shape"] == ["4*batch"]
    assert_close(command.run(model, X, "cpu")[0], {"y": X["x"].ravel()})


@pytest.mark.parametrize(
    ("module", "version", "message"),
    [(SIZED, 11, "version 11"), (SIZED, 9, "more arguments"), (b"ML\xefR\rStableHLO_v2.0.0\0", 9, "version 2.0.0")],
)
def test_a_call_that_cannot_be_opened_is_one_box(module, version, message, tmp_path):
    model = frozen_call(tmp_path, module, version=version)
    assert command.inspect(model)["ops"] == {"Placeholder": 1, "XlaCallModule": 1}
    with pytest.raises(command.Refused, match=f'XlaCallModule at "y".*{message}'):
        command.succeed("convert", model, "-o", tmp_path / "result.onnx")


@pytest.mark.parametrize("combine", [tf.maximum, lambda a, b: a + b + a * b])
def test_the_older_xla_ops(combine, tmp_path):
    kernel, matrix = random_inputs({"kernel": [3, 2, 2], "matrix": [5, 3]}).values()
    reducer = tf.function(combine).get_concrete_function(*[tf.TensorSpec([])] * 2)
    conv = xla_data_pb2.ConvolutionDimensionNumbers(
        input_batch_dimension=2,
        input_spatial_dimensions=[1],
        kernel_input_feature_dimension=1,
        kernel_spatial_dimensions=[2],
        output_feature_dimension=2,
        output_spatial_dimensions=[1],
    )
    dot = xla_data_pb2.DotDimensionNumbers(lhs_contracting_dimensions=[2], rhs_contracting_dimensions=[1])
    pick = xla_data_pb2.GatherDimensionNumbers(
        offset_dims=[0, 2], collapsed_slice_dims=[1], start_index_map=[1], index_vector_dim=1
    )

    def function(x):
        x = tf_xla.pad(x, 0.5, [0, 1, 0], [0, -1, 1], [0, 1, 0])
        x = tf_xla.conv(x, kernel, [2], [[1, 0]], [1], [2], conv, use_v2=True)
        x = tf_xla.dot_general(x, matrix, dot, use_v2=True)
        x = tf_xla.reduce_window(tf.abs(x), 0.0, reducer, [1, 2, 2], [1, 1, 2], padding=[[0, 0], [1, 0], [0, 1]])
        x = tf_xla.gather(x, [[3], [0], [9]], pick, [4, 1, 2])
        return tf_xla.dynamic_update_slice(x, tf_xla.dynamic_slice(x, [1, 1, 0], [2, 1, 2]), [0, 2, 0])

    ops = command.inspect(
        check(function, tmp_path, random_inputs({"x": [2, 6, 3]}), [tf.TensorSpec([2, 6, 3], name="x")])
    )["ops"]
    assert {"XlaPad", "XlaConvV2", "XlaDotV2", "XlaReduceWindow", "XlaGather"} <= set(ops)


def test_known_composites_and_weights_after_the_ops(tmp_path):
    scale = np.float32([1, 2, 3, 4])
    (tmp_path / "model.mlir").write_text(
        f"""module {{
      func.func @main(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {{
        %0 = stablehlo.constant dense_resource<scale> : tensor<4xf32>
        %1 = stablehlo.broadcast_in_dim %0, dims = [1] : (tensor<4xf32>) -> tensor<2x4xf32>
        %2 = stablehlo.multiply %x, %1 : tensor<2x4xf32>
        %3 = stablehlo.composite "aten.gelu.default" %2 {{composite_attributes = {{approximate = "tanh"}},
            decomposition = @unused}} : (tensor<2x4xf32>) -> tensor<2x4xf32>
        %4 = stablehlo.composite "aten.hardswish.default" %3 {{decomposition = @unused}}
            : (tensor<2x4xf32>) -> tensor<2x4xf32>
        return %4 : tensor<2x4xf32>
      }}
      func.func private @unused(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {{ return %x : tensor<2x4xf32> }}
    }}
    {{-# dialect_resources: {{ builtin: {{
      scale: "0x04000000{scale.tobytes().hex()}"
    }} }} #-}}""".replace("\n", "\r\n")
    )
    expected = np.asarray(jax.nn.hard_swish(jax.nn.gelu(X["x"] * scale)))
    assert_close(command.run(tmp_path / "model.mlir", X, "cpu")[0], {"output_0": expected})


def test_collectives_and_unknown_calls_are_shown_and_refused(tmp_path):
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<2xf32> {
      %0 = "stablehlo.all_reduce"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %sum = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %sum : tensor<f32>
      }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
      %1 = stablehlo.custom_call @my_kernel(%0) {backend_config = "\\FF\\00"} : (tensor<4xf32>) -> tensor<2xf32>
      %2 = stablehlo.abs %1 : tensor<2xf32>
      return %2 : tensor<2xf32>
    }"""
    for form in (text.encode(), xla.portable(text)):
        (tmp_path / "model").write_bytes(form)
        assert [value["shape"] for value in command.inspect(tmp_path / "model")["values"]] == [[4], [2], [2]]
        with pytest.raises(command.Refused, match=r"(?s)stablehlo.all_reduce at.*custom_call@my_kernel at"):
            command.succeed("convert", tmp_path / "model", "-o", tmp_path / "result.tflite")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%n, %four :", "%n, %five :", "line 3, column 3: %five is not defined"),
        ("dense<4>", "dense<4.5>", r"line 2, column \d+: 4.5 is not a int32"),
        ("%0 : (tensor<i32>)", "%0 (tensor<i32>)", r"line 4, column \d+"),
        ("  return %2 : tensor<?xf32>\n}", "", r"line 6, column 1: the file is cut short"),
    ],
)
def test_damaged_text(old, new, message, tmp_path):
    (tmp_path / "model.mlir").write_text(SIZED.replace(old, new))
    with pytest.raises(command.Refused, match=f"model.mlir: {message}"):
        command.inspect(tmp_path / "model.mlir")


def test_damaged_or_newer_bytecode(tmp_path):
    whole = xla.portable(SIZED, "1.10.0")
    model = tmp_path / "model.mlirbc"
    changed = {"version 1.99.0": whole.replace(b"1.10.0", b"1.99.0"), "version 7": whole.replace(b"R\r", b"R\x0f")}
    for message, content in [
        *changed.items(),
        *((r"offset \d+", whole[:length]) for length in range(4, len(whole), 9)),
    ]:
        model.write_bytes(content)
        with pytest.raises(command.Refused, match=f"model.mlirbc: .*{message}"):
            command.inspect(model)


@pytest.mark.parametrize("name", ["rare_dimension_numbers", "control_flow", "select_and_scatter", "quantized_types"])
def test_mutations(name, tmp_path):
    text = CASES[name][0]()[0]
    rng = random.Random(0)
    numbers = list(re.finditer(r"(?<![\w%#])\d+", text))
    whole = xla.portable(text)
    for _ in range(60):
        mutated = bytearray(whole)
        number = rng.choice(numbers)
        mutated[rng.randrange(len(whole))] = rng.choice([0, 1, 3, 5, 7, 255, rng.randrange(256)])
        other = text[: number.start()] + rng.choice(["0", "1", "7", "-1", "9" * 18]) + text[number.end() :]
        for content in (mutated, other.encode()):
            (tmp_path / "model").write_bytes(content)
            result = command.spawn("convert", tmp_path / "model", "-o", tmp_path / "result.onnx", timeout=60)
            assert result.returncode in (0, 1), result.stderr
