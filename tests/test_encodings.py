"""Weights of few bits keep them in every target, and each result computes in its own runtime what its source does."""

import subprocess
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from ai_edge_litert import schema_py_generated as schema

import encoded_models as models
from harness import command, corpus
from harness.checks import TOLERANCE, assert_close
from harness.judges import judge_of, one_thread

#: The growth that is allowed, and the bytes of a few more ops or of a table that decodes bytes.
MOST_GROWTH = 1.05
OVERHEAD = 6500
#: The error of a kernel that rounds its input to 8 bits.
ROUNDED = 2e-2
NBITS = "MatMulNBits"
GATHER = "GatherBlockQuantized"
DEQUANTIZE = "DequantizeLinear"
LOOKUP = "EMBEDDING_LOOKUP"
DENSE = "FULLY_CONNECTED"


class Form(NamedTuple):
    make: partial
    #: The op that takes the narrow weights, in the ONNX result and in the TFLite result.
    onnx_op: str
    lite_op: str = "CAST"
    tolerance: float = TOLERANCE


def product(lite_op="DEQUANTIZE", tolerance=TOLERANCE, **options):
    return Form(partial(models.block_product, **options), NBITS, lite_op, tolerance)


def table(op=GATHER, lite_op="GATHER", **options):
    return Form(partial(models.block_table, **options), op, lite_op)


def dequantized(*arguments, lite_op="DEQUANTIZE", **options):
    return Form(lambda folder: models.dequantized(folder, *arguments, **options), DEQUANTIZE, lite_op)


def lite(make, *arguments, ops, tolerance=TOLERANCE):
    return Form(lambda folder: make(folder, *arguments), *ops, tolerance)


FILTER = (96, 128, 3, 3)
FORMS = {
    "product": product(),
    "product_hybrid_zero_points": product(DENSE, ROUNDED, zero_points="packed", block_size=128, accuracy_level=4),
    "product_hybrid_offsets": product(DENSE, ROUNDED, zero_points="float", accuracy_level=4),
    "product_2_bits": product(bits=2, block_size=64),
    "product_8_bits": product("CAST", bits=8, zero_points="packed"),
    "product_ragged": product(depth=200, zero_points="packed"),
    "product_float_zero_points": product("CAST", zero_points="float"),
    "product_permuted": product("CAST", groups="permuted", zero_points="float"),
    "product_hybrid": product(DENSE, ROUNDED, accuracy_level=4),
    "product_float16": product(dtype=np.float16),
    "table": table(),
    "table_2_bits": table(bits=2),
    "table_8_bits": table(bits=8, has_zero_points=True),
    "table_int4": table(kind="int4", has_zero_points=True),
    "table_uint4": table(kind="uint4"),
    "table_by_column": table(DEQUANTIZE, "DEQUANTIZE", kind="int4", axis=0),
    "blocks_int4": dequantized("int4", 0, 32),
    "blocks_uint4_across": dequantized("uint4", 1, 50, True),
    "blocks_int2": dequantized("int2", 0, 16),
    "blocks_int8": dequantized("int8", 1, 32, True, lite_op="CAST"),
    "blocks_of_filter": dequantized("int4", 1, 32, shape=FILTER),
    "blocks_sliced_and_joined": Form(models.sliced_and_joined, DEQUANTIZE, "DEQUANTIZE"),
    "channels_int4": dequantized("int4", 0, shape=FILTER),
    "channels_uint4": dequantized("uint4", 0, 0, True, FILTER),
    "float8_e4m3fn": dequantized("float8_e4m3fn", 1, lite_op="CAST"),
    "float8_e4m3fnuz": dequantized("float8_e4m3fnuz", None, lite_op="CAST"),
    "float8_e5m2_in_float16": dequantized("float8_e5m2", 0, shape=FILTER, dtype=np.float16, lite_op="CAST"),
    "float8_e5m2fnuz": Form(partial(models.widened, kind="float8_e5m2fnuz"), "Cast"),
    "float16": Form(partial(models.widened, kind="float16"), "Cast", "DEQUANTIZE"),
    "bfloat16": Form(partial(models.widened, kind="bfloat16"), "Cast"),
    "lite_blocks": lite(models.lite_dense, "int4", 32, ops=(NBITS, DENSE), tolerance=ROUNDED),
    "lite_int4": lite(models.lite_dense, "int4", ops=("Cast", DENSE), tolerance=ROUNDED),
    "lite_int2": lite(models.lite_dense, "int2", ops=("Cast", DENSE), tolerance=ROUNDED),
    "lite_dequantized": lite(models.lite_dense, "int4", 0, False, ops=("Cast", "DEQUANTIZE")),
    "lite_table": lite(models.lite_table, "int4", ops=(DEQUANTIZE, LOOKUP)),
    "lite_table_blocks": lite(models.lite_table, "int4", 32, ops=(GATHER, LOOKUP)),
    "lite_table_blocks_int2": lite(models.lite_table, "int2", 16, ops=(GATHER, LOOKUP)),
    "lite_filter_hybrid": lite(models.lite_convolution, True, ops=(DEQUANTIZE, "CONV_2D"), tolerance=ROUNDED),
    "lite_filter_integer": lite(models.lite_convolution, False, ops=(DEQUANTIZE, "CONV_2D"), tolerance=ROUNDED),
}
LITE_OPS = {code: name for name, code in vars(schema.BuiltinOperator).items()}


def outputs_of(model, inputs):
    """What a model's own runtime gives. ONNX Runtime rounds the input of a product after a `DequantizeLinear`, which
    it is kept from for the sources that have that op, and for their results."""
    judge = judge_of(model)
    source = model.with_name("model.onnx")
    if model.suffix == ".onnx" and source.exists() and DEQUANTIZE in command.inspect(source)["ops"]:
        options = one_thread()
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        judge.session = ort.InferenceSession(model, options)
    return judge.run(inputs)


def op_on_largest_weight(path):
    if path.suffix == ".onnx":
        graph = onnx.load(path).graph
        largest = max(graph.initializer, key=lambda weight: len(weight.raw_data))
        return next(node.op_type for node in graph.node if largest.name in node.input)
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph = model.subgraphs[0]
    largest = np.argmax([np.size(model.buffers[tensor.buffer].data) for tensor in graph.tensors])
    operator = next(operator for operator in graph.operators if largest in operator.inputs)
    return LITE_OPS[model.operatorCodes[operator.opcodeIndex].builtinCode]


def converted(model, result, *options):
    """Converts, and checks the result's size. Text takes two characters for each byte."""
    warnings = command.succeed("convert", model, "-o", result, *options).stderr
    characters = 2 if result.suffix == ".mlir" else 1
    assert result.stat().st_size <= characters * (MOST_GROWTH * model.stat().st_size + OVERHEAD)
    return warnings


#: GraphDef and StableHLO decode all forms alike, so they get one for each way of decoding.
SPELLED_OUT = ["product_2_bits", "product_ragged", "product_float_zero_points", "product_float16", "table_int4"]
SPELLED_OUT += ["blocks_int8", "channels_uint4", "float8_e4m3fn", "bfloat16", "lite_filter_integer"]
CONVERSIONS = [(name, target) for name in FORMS for target in ("onnx", "tflite")]
CONVERSIONS += [(name, target) for name in SPELLED_OUT for target in ("pb", "mlir")]


@pytest.mark.parametrize(("name", "target"), CONVERSIONS)
def test_weights_keep_their_bits(name, target, tmp_path):
    form = FORMS[name]
    case = form.make(tmp_path)
    [inputs] = case.input_sets
    expected = outputs_of(case.model, inputs)
    result = tmp_path / f"result.{target}"
    converted(case.model, result)
    assert_close(outputs_of(result, inputs), expected, form.tolerance)
    assert_close(command.run(result, inputs, "cpu")[0], expected, form.tolerance)
    if target == "onnx":
        onnx.checker.check_model(result, full_check=True)
        assert op_on_largest_weight(result) == form.onnx_op
        assert_close(command.run(case.model, inputs, "cpu")[0], expected, form.tolerance)
    elif target == "tflite":
        assert op_on_largest_weight(result) == form.lite_op


@pytest.mark.parametrize(("name", "way"), [("product_ragged", "tflite"), ("product", "pb"), ("lite_blocks", "onnx")])
def test_a_result_converts_back_as_small(name, way, tmp_path):
    case = FORMS[name].make(tmp_path)
    [inputs] = case.input_sets
    back = tmp_path / f"back{case.model.suffix}"
    converted(case.model, tmp_path / f"result.{way}")
    converted(tmp_path / f"result.{way}", back)
    assert_close(outputs_of(back, inputs), outputs_of(case.model, inputs), FORMS[name].tolerance)
    if name == "lite_blocks":
        assert op_on_largest_weight(back) == DENSE


def test_groups_of_uneven_size(tmp_path):
    case = models.block_product(tmp_path, groups="uneven")
    [inputs] = case.input_sets
    command.succeed("convert", case.model, "-o", tmp_path / "result.onnx")
    assert_close(outputs_of(tmp_path / "result.onnx", inputs), outputs_of(case.model, inputs))


def test_packed_zero_points_follow_their_groups(tmp_path):
    """ONNX Runtime ignores these, so it judges a twin that has the same zero points as floats."""
    case = models.block_product(tmp_path, groups="permuted", zero_points="packed")
    [inputs] = case.input_sets
    assert "may ignore them" in converted(case.model, tmp_path / "result.onnx")
    twin = onnx.load(case.model)
    [stored] = [weight for weight in twin.graph.initializer if weight.name == "zero_points"]
    pairs = onnx.numpy_helper.to_array(stored)
    points = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(pairs), -1)
    stored.CopyFrom(onnx.numpy_helper.from_array(points.astype(np.float32), "zero_points"))
    onnx.save(twin, tmp_path / "twin.onnx")
    assert_close(outputs_of(tmp_path / "result.onnx", inputs), outputs_of(tmp_path / "twin.onnx", inputs))


def test_a_tied_table_is_stored_once(tmp_path):
    case = models.block_table(tmp_path, is_tied=True)
    [inputs] = case.input_sets
    converted(case.model, tmp_path / "result.onnx")
    assert_close(outputs_of(tmp_path / "result.onnx", inputs), outputs_of(case.model, inputs))


def test_only_a_product_that_may_round_its_input_is_written_so(tmp_path):
    for name, levels in [("product", []), ("product_hybrid", [4]), ("lite_blocks", [4])]:
        converted(FORMS[name].make(tmp_path).model, tmp_path / "result.onnx")
        attributes = [
            attribute for node in onnx.load(tmp_path / "result.onnx").graph.node for attribute in node.attribute
        ]
        assert [attribute.i for attribute in attributes if attribute.name == "accuracy_level"] == levels


def test_an_early_opset_keeps_the_bits_and_says_what_that_costs(tmp_path):
    case = FORMS["channels_int4"].make(tmp_path)
    [inputs] = case.input_sets
    result = tmp_path / "result.onnx"
    assert "no op for" not in converted(case.model, result)
    assert "no op for int4 weights" in converted(case.model, result, "--opset", "17")
    assert_close(outputs_of(result, inputs), outputs_of(case.model, inputs))


def test_blocks_with_zero_points_are_refused_in_tflite(tmp_path):
    case = models.lite_dense(tmp_path, "int4", 32, has_zero_points=True)
    with pytest.raises(command.Refused, match="asymmetric blockwise tensors are not supported"):
        command.succeed("convert", case.model, "-o", tmp_path / "result.onnx")


@pytest.mark.parametrize("attributes", [{"N": 383}, {"K": 300}, {"block_size": 0}, {"bits": 3}, {"K": 2**40}])
def test_sizes_that_do_not_fit_the_codes_are_refused(attributes, tmp_path):
    case = models.block_product(tmp_path)
    model = onnx.load(case.model)
    model.graph.node[0].name = "layer"
    for attribute in model.graph.node[0].attribute:
        attribute.i = attributes.get(attribute.name, attribute.i)
    onnx.save(model, case.model)
    with pytest.raises(command.Refused, match="layer"):
        command.succeed("convert", case.model, "-o", tmp_path / "result.onnx")


@pytest.mark.parametrize(
    ("name", "encoding", "weight_bytes", "other_bytes"),
    [
        ("product", "uint4 in blocks of 32", 1 / 2, 4 / 32),
        ("blocks_int2", "int2 in blocks of 16", 1 / 4, 4 / 16),
        ("float8_e4m3fn", "float8_e4m3fn by channel", 1, 4 / models.INPUTS),
        ("lite_blocks", "int4 in blocks of 32", 1 / 2, 2 / 32),
    ],
)
def test_the_report_has_each_encoding_and_its_bytes(name, encoding, weight_bytes, other_bytes, tmp_path):
    model = FORMS[name].make(tmp_path).model
    report = command.inspect(model)
    count = models.INPUTS * models.OUTPUTS
    expected = {"encoding": encoding, "parameters": count, "bytes": count * (weight_bytes + other_bytes)}
    assert report["encodings"][0] == expected
    assert report["costs"]["parameters"] == sum(totals["parameters"] for totals in report["encodings"])
    assert 0.98 * model.stat().st_size < report["costs"]["weight_bytes"] < model.stat().st_size
    assert encoding in command.succeed("inspect", model).stdout


def test_opening_decodes_nothing(tmp_path):
    """The weights are a gigabyte of a file with no blocks on disk, which would be eight as floats."""
    size = 46336
    case = models.block_product(tmp_path)
    model = onnx.load(case.model)
    shapes = {"codes": [size, size // 32, 16], "scales": [size, size // 32], "bias": [size], "factors": [size]}
    for weight in model.graph.initializer:
        weight.dims[:] = shapes[weight.name]
        length = int(np.prod(weight.dims)) * (1 if weight.name == "codes" else 4)
        onnx.external_data_helper.set_external_data(weight, "weights.bin", 0, length)
        weight.ClearField("raw_data")
    for attribute in model.graph.node[0].attribute:
        attribute.i = size if attribute.name in ("K", "N") else attribute.i
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = size
    case.model.write_bytes(model.SerializeToString())
    with open(tmp_path / "weights.bin", "wb") as data:
        data.truncate(size * size // 2)
    assert command.inspect(case.model)["encodings"][0]["parameters"] == size * size
    line = [sys.executable, "-S", "-c", command.MEASURE, command.BINARY, "inspect", case.model]
    status, _, megabytes = map(float, subprocess.check_output(line, text=True).split())
    assert status == 0 and megabytes < 100


@pytest.mark.parametrize("make", [corpus.face_detection, corpus.sparse_face, corpus.hand_landmarks, corpus.okay_nabu])
def test_published_models_keep_their_size(make, tmp_path):
    """tests/slow has the larger models, and judges the results."""
    model = make().model
    for target in ("tflite", "onnx"):
        command.succeed("convert", model, "-o", result := tmp_path / f"result.{target}")
        assert result.stat().st_size <= MOST_GROWTH * model.stat().st_size


@pytest.mark.parametrize("name", ["product_ragged", "product_hybrid", "table_int4", "float8_e4m3fn", "lite_blocks"])
def test_the_check_passes_each_result(name, tmp_path):
    model = FORMS[name].make(tmp_path).model
    for target in ("onnx", "tflite", "pb"):
        converted(model, tmp_path / f"result.{target}")
        command.succeed("verify", model, tmp_path / f"result.{target}")
