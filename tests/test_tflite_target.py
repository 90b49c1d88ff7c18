"""What TFLite results hold and cost, and the types that LiteRT has no kernels for."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from tensorflow.lite.python.convert import mlir_sparsify

from cases.onnx_cases import Graph
from cases.tensorflow_cases import Function
from cases.tflite_cases import one_op, save
from harness import command
from harness.checks import assert_close, check_conversion, random_inputs
from harness.judges import LiteRtJudge, judge_of

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def unpacked(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes())


def converted(case, folder, target="tflite"):
    """The result, once its runtime has agreed with the source's."""
    judge = judge_of(case.model)
    result = folder / f"result.{target}"
    check_conversion(case, judge, [judge.run(inputs) for inputs in case.input_sets], result)
    return result


def test_float64_size_arithmetic_is_exact(tmp_path):
    def body(x):
        sizes = tf.cast(tf.shape(x), tf.float64)
        height = sizes[0]
        width = sizes[1]
        longest = tf.reduce_max(sizes)
        results = [
            height * 0.29,
            (width - width * 0.8) / 2,
            height * (512 / longest),
            tf.math.ceil(height / 0.3),
            tf.round(width * -0.35),
            tf.minimum(height / 0.1, width * 9.9),
            tf.where(height * 0.1 < width / 10, 1, 0),
        ]
        return tf.stack([tf.cast(result, tf.int32) for result in results]), tf.cast(height / width, tf.float32)

    source = Function(body, (["h", "w"],)).frozen_graph(tmp_path).model
    command.succeed("convert", source, "-o", tmp_path / "result.tflite")
    result = LiteRtJudge(tmp_path / "result.tflite")
    for shape in [(100, 30), (3, 3), (49, 10), (200, 50), (1, 98), *np.random.default_rng(0).integers(1, 500, [40, 2])]:
        x = np.zeros(shape, np.float32)
        for actual, wanted in zip(result.run({"x0": x}).values(), body(x), strict=True):
            np.testing.assert_array_equal(actual, wanted, err_msg=str(shape))
    # In float32, 100 * 0.29 rounds to 29, so a result of 28 shows that float64 was used.
    assert body(np.zeros([100, 30]))[0][0] == 28


def test_float64_data_is_still_refused(tmp_path):
    source = Graph("double[n] x", "y = Mul(x, x)").case(tmp_path).model
    with pytest.raises(command.Refused, match="no kernel for this on float64"):
        command.succeed("convert", source, "-o", tmp_path / "result.tflite")


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_matmul(dtype, tmp_path):
    def body(a, b, c):
        return tf.matmul(a, b), tf.matmul(a, c, transpose_a=True)

    # The sums are past what float32 holds.
    specs = tuple((shape, dtype, -3000, 3000) for shape in (["n", "h", 150], [150, 3], [1, "h", 2]))
    converted(Function(body, specs).frozen_graph(tmp_path), tmp_path)


GROUPED = {
    "depthwise": ("h,w", "ConvTranspose<group = 32, strides = [2,2], pads = [1,1,1,1]>", [32, 1, 4, 4], 32),
    "uneven": ("h,w", "ConvTranspose<group = 16, strides = [3,2], output_padding = [2,1]>", [32, 3, 2, 3], 48),
    "dilated": ("h", "ConvTranspose<group = 32, strides = [2], dilations = [3], pads = [2,0]>", [32, 2, 3], 64),
    "volume": ("3,h,w", "Conv<group = 32, strides = [2,1,1], pads = [1,0,1,1,0,0]>", [32, 1, 3, 2, 2], 32),
    "transposed volume": ("2,3,w", "ConvTranspose<group = 32, strides = [2,1,2]>", [32, 1, 2, 2, 3], 32),
}


@pytest.mark.parametrize("name", GROUPED)
def test_groups_do_not_multiply_the_ops(name, tmp_path):
    space, op, kernel, channels = GROUPED[name]
    case = Graph(f"float[n,32,{space}] x", f"y = {op}(x, k, b)", {"k": kernel, "b": [channels]}).case(tmp_path)
    for target in ("tflite", "pb"):
        ops = command.inspect(converted(case, tmp_path, target))["ops"]
        assert sum(count for op, count in ops.items() if "conv" in op.lower()) <= 3


def test_float16_is_cast_only_at_the_ports_and_keeps_its_size(tmp_path):
    body = "a = MatMul(x, first) b = Tanh(a) c = MatMul(b, second) d = Mul(c, c) y = Softmax(d)"
    weights = dict.fromkeys(["first", "second"], ([96, 96], np.float16, -0.1, 0.1))
    case = Graph("float16[n,96] x", body, weights).case(tmp_path)
    result = converted(case, tmp_path)
    assert command.inspect(result)["ops"]["CAST"] == 2
    assert result.stat().st_size < 1.1 * case.model.stat().st_size


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_float16_weights_of_a_float32_model_keep_their_size(target, tmp_path):
    body = "wide = Cast<to = 1>(weights) a = MatMul(x, wide) y = Mul(a, scale)"
    case = Graph("float[n,128] x", body, {"weights": ([128, 128], np.float16, -1, 1), "scale": [128]}).case(tmp_path)
    assert converted(case, tmp_path, target).stat().st_size < 1.1 * case.model.stat().st_size


def test_a_weight_in_several_subgraphs_has_one_buffer(tmp_path):
    body = """zero = Constant<value = float {0}>() total = ReduceSum<keepdims = 0>(x) is_low = Less(total, zero)
        y = If(is_low) <then_branch = low () => (float[n,9000] a) { a = Add(x, weights) },
                        else_branch = high () => (float[n,9000] b) { b = Mul(x, weights) }>
        z = Sub(x, weights)"""
    case = Graph("float[n,9000] x", body, {"weights": [1, 9000]}).case(tmp_path)
    assert converted(case, tmp_path).stat().st_size < 1.1 * case.model.stat().st_size


def test_tensors_that_share_a_buffer_still_do(tmp_path):
    model = unpacked(one_op(tmp_path / "model.tflite", "SELECT_V2", [([9000], bool, 0, 2), [9000], [9000]], [[9000]]))
    model.subgraphs[0].tensors[2].buffer = 1
    del model.buffers[2]
    command.succeed("convert", save(model, tmp_path / "model.tflite"), "-o", tmp_path / "result.tflite")
    assert (tmp_path / "result.tflite").stat().st_size < 1.1 * (tmp_path / "model.tflite").stat().st_size


def test_default_sizes_description_and_metadata_are_kept_or_warned_of(tmp_path):
    model = unpacked(one_op(tmp_path / "model.tflite", "RELU", [[1, 224, 200, 3]], [[1, 224, 200, 3]]))
    for tensor in model.subgraphs[0].tensors:
        tensor.shapeSignature = [-1, -1, -1, 3]
    model.description = "Finds cats"
    model.buffers += [schema.BufferT(data=list(b"1.5.0")), schema.BufferT(data=list(b"\xffcat"))]
    model.metadata = [schema.MetadataT("min_runtime_version", 1), schema.MetadataT("labels", 2)]
    source = save(model, tmp_path / "model.tflite")

    warnings = command.succeed("convert", source, "-o", tmp_path / "result.tflite").stderr
    result = unpacked(tmp_path / "result.tflite")
    assert result.description == b"Finds cats"
    assert {entry.name: bytes(result.buffers[entry.buffer].data) for entry in result.metadata} == {
        b"labels": b"\xffcat"
    }
    judge = LiteRtJudge(tmp_path / "result.tflite")
    for details in (judge.input_details["x0"], judge.output_details["y0"]):
        assert (list(details["shape"]), list(details["shape_signature"])) == ([1, 224, 200, 3], [-1, -1, -1, 3])
    assert "min_runtime_version" in warnings
    assert "labels" not in warnings

    assert "labels" in command.succeed("convert", source, "-o", tmp_path / "cut.tflite", "--outputs", "y0").stderr
    warnings = command.succeed("convert", source, "-o", tmp_path / "result.pb").stderr
    assert all(lost in warnings for lost in ("labels", "Finds cats", "224"))


def versions(model):
    found = {}
    for code in model.operatorCodes:
        found[OP_NAMES[code.builtinCode]] = max(code.version, found.get(OP_NAMES[code.builtinCode], 0))
    return found


def check_versions(path):
    """Checks the op versions against TensorFlow's, which it computes anew when it rewrites a file."""
    ours = versions(unpacked(path))
    theirs = versions(schema.ModelT.InitFromPackedBuf(mlir_sparsify(path.read_bytes())))
    assert ours == {op: theirs.get(op) for op in ours}
    return ours


def test_op_versions_of_types_and_ranks(tmp_path):
    def body(x, flags, counts):
        return [
            tf.transpose(x, [5, 3, 1, 4, 2, 0]),
            tf.cast(x, tf.float16),
            tf.maximum(x[0], x[1, :1]),
            x[0, 0, 0] // x[1, 1, 1],
            tf.gather_nd(flags, counts[:, None]),
            tf.tile(tf.cast(counts, tf.int8), [2]),
            counts * counts,
        ]

    specs = ([2, 3, 2, 3, 2, 3], ([4, 2], np.bool_, 0, 2), ([3], np.int64, 0, 4))
    found = check_versions(converted(Function(body, specs).frozen_graph(tmp_path), tmp_path))
    assert (found["CAST"], found["TRANSPOSE"]) == (5, 6)


@pytest.mark.parametrize("mode", ["dynamic", "int8"])
def test_op_versions_of_quantized_ops(mode, tmp_path):
    body = "a = Conv(x, k) b = Sigmoid(a) c = Mul(a, b) d = Conv<group = 16>(c, e) f = Flatten(d) y = MatMul(f, w)"
    case = Graph("float[1,16,5,5] x", body, {"k": [16, 16, 3, 3], "e": [16, 1, 3, 3], "w": [16, 64]}).case(tmp_path)
    np.savez(tmp_path / "data.npz", **random_inputs({"x": [8, 16, 5, 5]}))
    result = tmp_path / "result.tflite"
    command.succeed("convert", case.model, "-o", result, "--quantize", mode, "--calibration", tmp_path / "data.npz")
    assert check_versions(result)["MUL"] == (2 if mode == "int8" else 1)
    assert_close(LiteRtJudge(result).run(case.input_sets[0]), judge_of(case.model).run(case.input_sets[0]), 0.1)
