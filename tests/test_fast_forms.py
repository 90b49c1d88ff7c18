"""Results that are spelled for their runtime's speed, or for their size, compute what their sources do."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import helper, numpy_helper

import encoded_models as models
from encoded_models import node
from harness import command
from harness.checks import assert_close
from harness.judges import LiteRtJudge, judge_of

RESOLVERS = [OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES]


def converted(model, result):
    return command.succeed("convert", model, "-o", result).stderr


def dense_weight_types(path):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=RESOLVERS[1])
    types = {tensor["index"]: tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    return [types[op["inputs"][1]] for op in interpreter._get_ops_details() if op["op_name"] == "FULLY_CONNECTED"]


def dynamic_product(folder, dtype, zero_point, is_one_op):
    """Its rows differ in size a hundredfold, so a scale for each would round them quite differently."""
    rng = np.random.default_rng(0)
    weights = {"w": (rng.integers(-63, 64, (70, 50)) + zero_point).astype(dtype), "zw": np.full(50, zero_point, dtype)}
    weights["sw"] = models.scales(rng, 50)
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "sx", "zx"]),
        node("MatMulInteger", ["q", "w", "zx", "zw"], "sums"),
        node("Cast", ["sums"], "floats", to=onnx.TensorProto.FLOAT),
        node("Mul", ["sx", "sw"], "scales"),
        node("Mul", ["floats", "scales"], "y"),
    ]
    if is_one_op:
        nodes = [node("com.microsoft.DynamicQuantizeMatMul", ["x", "w", "sw", "zw"], "y")]
    x = np.float32(rng.normal(0.3, 1, (2, 3, 70)) * [[1], [0.1], [0.01]])
    return models.onnx_case(folder, nodes, weights, x, 3)


@pytest.mark.parametrize(
    ("dtype", "zero_point", "is_one_op", "weight_type"),
    [
        (np.int8, 0, False, np.int8),
        (np.uint8, 128, False, np.int8),
        (np.int8, 0, True, np.int8),
        (np.uint8, 100, False, np.float32),
    ],
)
def test_a_dynamic_product_keeps_its_sums_in_a_hybrid_kernel(dtype, zero_point, is_one_op, weight_type, tmp_path):
    case = dynamic_product(tmp_path, dtype, zero_point, is_one_op)
    x = case.input_sets[0]["x"]
    result = tmp_path / "result.tflite"
    assert "8 bits" not in converted(case.model, result)
    assert dense_weight_types(result) == [weight_type]
    for inputs in ({"x": x}, {"x": -np.abs(x[:1])}, {"x": 0 * x}):
        expected = judge_of(case.model).run(inputs)
        for resolver in RESOLVERS:
            assert_close(LiteRtJudge(result, resolver).run(inputs), expected, 1e-6)
        assert_close(command.run(result, inputs, "cpu")[0], expected, 1e-6)
    command.succeed("verify", case.model, result)


def with_scales(case, change):
    model = onnx.load(case.model)
    [scales] = (weight for weight in model.graph.initializer if weight.name == "scales")
    scales.CopyFrom(numpy_helper.from_array(np.float32(change(numpy_helper.to_array(scales))), "scales"))
    onnx.save(model, case.model)


@pytest.mark.parametrize(
    ("factors", "has_kernel"),
    [([1, 0, 1, 1e-3, 1, -1e-4, 1, 1], True), ([1e-3] * 8, False), ([1e7] + [1] * 7, False)],
)
def test_scales_that_float16_lacks(factors, has_kernel, tmp_path):
    """XNNPACK would refuse the whole model for one such scale."""
    case = models.block_product(tmp_path, zero_points="packed", accuracy_level=4)
    with_scales(case, lambda scales: scales * factors)
    [inputs] = case.input_sets
    result = tmp_path / "result.tflite"
    assert ("input to 8 bits" in converted(case.model, result)) == has_kernel
    assert_close(LiteRtJudge(result, OpResolverType.AUTO).run(inputs), judge_of(case.model).run(inputs), 2e-2)


def test_the_check_passes_offsets_that_are_small_beside_an_outlier(tmp_path):
    """Most of the result's weights then look like the source's, and the rest must not count as altered."""
    case = models.block_product(tmp_path, accuracy_level=4)
    with_scales(case, lambda scales: np.abs(scales) * [1, 1, 1, 1, 1, 1, 1, -1])
    converted(case.model, tmp_path / "result.tflite")
    command.succeed("verify", case.model, tmp_path / "result.tflite")


def lite_prelu(folder, side):
    """A `PRELU` after a convolution that copies its input, and one whose input may be any float."""
    model = models.LiteModel()
    shape = (1, side, side, 16)
    slopes = model.tensor("float32", (1, 1, 16), np.linspace(-2, 2, 16, dtype=np.float32))
    ones = model.tensor("float32", (1, 1, 1, 16), np.ones(16, np.float32))
    operands = [model.tensor("float32", shape, name="x"), ones, model.tensor("float32", [16], np.zeros(16, np.float32))]
    options = schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)
    copy = model.op("DEPTHWISE_CONV_2D", operands, model.tensor("float32", shape), options)
    sloped = model.op("PRELU", [copy, slopes], model.tensor("float32", shape))
    model.op("DEPTHWISE_CONV_2D", [sloped, *operands[1:]], model.tensor("float32", shape, name="y"), options)
    return model.case(folder, models.floats(*shape))


@pytest.mark.parametrize(("side", "is_spelled_out"), [(16, True), (4, False)])
def test_a_prelu_on_a_large_image_is_spelled_out_exactly(side, is_spelled_out, tmp_path):
    case = lite_prelu(tmp_path, side)
    [inputs] = case.input_sets
    inputs["x"][0, 0, :3] = [[np.inf], [-np.inf], [np.nan]]
    result = tmp_path / "result.onnx"
    converted(case.model, result)
    assert ("PRelu" not in command.inspect(result)["ops"]) == is_spelled_out
    slopes = np.linspace(-2, 2, 16, dtype=np.float32)
    expected = np.where(inputs["x"] > 0, inputs["x"], inputs["x"] * slopes)
    np.testing.assert_array_equal(judge_of(result).run(inputs)["y"], expected)

    converted(result, tmp_path / "back.tflite")
    assert command.inspect(tmp_path / "back.tflite")["ops"] == command.inspect(case.model)["ops"]
    command.succeed("verify", case.model, result)


def sparse_product(folder, columns):
    rng = np.random.default_rng(0)
    case = models.onnx_case(folder, [node("MatMul", ["x", "w"], "y")], {}, models.floats(3, 101), 2)
    positions = np.sort(rng.choice(101 * columns, 20 * columns, replace=False))
    values = numpy_helper.from_array(np.float32(rng.normal(size=len(positions))), "w")
    model = onnx.load(case.model)
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(positions), [101, columns])
    model.graph.sparse_initializer.append(sparse)
    onnx.save(model, case.model)
    return case


@pytest.mark.parametrize("target", ["onnx", "pb"])
@pytest.mark.parametrize("columns", [51, 400])
def test_a_sparse_weight_is_a_mask_and_its_values(columns, target, tmp_path):
    """The result is converted again, and stays as small."""
    case = sparse_product(tmp_path, columns)
    [inputs] = case.input_sets
    expected = judge_of(case.model).run(inputs)
    source = case.model
    for result in (tmp_path / f"result.{target}", tmp_path / "again.onnx"):
        assert "a mask and their values" in converted(source, result)
        assert result.stat().st_size < columns * (101 / 8 + 20 * 4) + 4000
        assert_close(judge_of(result).run(inputs), expected)
        command.succeed("verify", case.model, result)
        source = result
