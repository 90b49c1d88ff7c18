"""Generated models that are already quantized, or were trained to be."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import OpResolverType
from onnxruntime import quantization as peer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from tensorflow.core.util.quantization.uniform_quant_ops_attr_pb2 import (
    UniformQuantizedConvolutionDimensionNumbersAttr as Axes,
)

from cases.onnx_cases import Graph, floats
from cases.tflite_cases import save
from harness import command
from harness.checks import Case, check_everything, random_inputs
from harness.judges import LiteRtJudge, judge_of
from harness.quantizing import float_ops, one_by_one, op_name, read_tflite, runtimes, snr

raw = tf.raw_ops
fake = tf.quantization
IMAGES = random_inputs({"x": [8, 9, 8, 4]})
FILTER, DEPTHWISE, MATRIX, BIAS = random_inputs({"f": [3, 3, 4, 6], "d": [3, 3, 6, 1], "m": [12, 5], "b": [6]}).values()


def every_way(model, inputs, folder):
    """What our backends give, and then what the conversions give in their runtimes."""
    runs = [command.run(model, inputs, backend)[0] for backend in ("cpu", "gpu")]
    for target in ("tflite", "onnx"):
        command.succeed("convert", model, "-o", folder / f"result.{target}")
        runs += [judge.run(inputs) for judge in runtimes(folder / f"result.{target}")]
    return runs


def frozen(body, folder, shape=(None, 9, 8, 4)):
    with tf.Graph().as_default() as graph:
        tf.identity(body(tf.compat.v1.placeholder(tf.float32, shape, "x")), "y")
    (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "model.pb"


def network(x):
    a = tf.nn.relu6(tf.nn.conv2d(x, FILTER, 2, "SAME") + BIAS)
    b = tf.nn.depthwise_conv2d(a, DEPTHWISE, [1] * 4, "SAME")
    joined = tf.concat([tf.nn.max_pool(a + b, 2, 1, "SAME"), tf.nn.avg_pool(tf.tanh(b) * a, 2, 1, "SAME")], 3)
    return tf.nn.softmax(tf.reduce_mean(tf.pad(joined, [[0, 0], [1, 0], [0, 1], [0, 0]]), [1, 2]) @ MATRIX / 4)


def by_tflite_converter(folder, kind):
    function = tf.function(network).get_concrete_function(tf.TensorSpec([1, 9, 8, 4], name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample["x"]] for sample in one_by_one(IMAGES))
    converter._experimental_disable_per_channel = kind == "uint8"
    if kind == "int16":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    (folder / "model.tflite").write_bytes(converter.convert())
    model = read_tflite(folder / "model.tflite")
    for tensor in (candidate for candidate in model.subgraphs[0].tensors if candidate.type == 9):
        buffer = model.buffers[tensor.buffer]
        if kind == "uint8":
            tensor.type = 3
            tensor.quantization.zeroPoint = tensor.quantization.zeroPoint + 128
            buffer.data = None if buffer.data is None else buffer.data ^ 128
        elif kind == "int4" and buffer.data is not None and len(tensor.shape) == 4:
            halves = (buffer.data.view(np.int8) // 17).view(np.uint8) & 15
            tensor.type = 17
            buffer.data = halves[::2] | halves[1::2] << 4
            tensor.quantization.scale = tensor.quantization.scale * 16
            bias = next(
                op.inputs[2]
                for op in model.subgraphs[0].operators
                if model.subgraphs[0].tensors[op.inputs[-2 % len(op.inputs)]] is tensor
            )
            bias = model.subgraphs[0].tensors[bias]
            bias.quantization.scale = bias.quantization.scale * 16
            model.buffers[bias.buffer].data = (model.buffers[bias.buffer].data.view(np.int32) // 16).view(np.uint8)
    return save(model, folder / "model.tflite")


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "int4"])
def test_tflite_types(kind, tmp_path):
    model = by_tflite_converter(tmp_path, kind)
    inputs = one_by_one(IMAGES)[0]
    expected = LiteRtJudge(model, OpResolverType.BUILTIN_REF).run(inputs)
    for actual in every_way(model, inputs, tmp_path):
        np.testing.assert_allclose(*actual.values(), *expected.values(), atol=2e-3 if kind == "int16" else 2.1 / 256)
    assert float_ops(tmp_path / "result.tflite") == float_ops(tmp_path / "result.onnx") == []


def test_weights_alone_stay_narrow(tmp_path):
    weights = random_inputs({"": [4 * 72, 64]})[""]
    function = tf.function(lambda x: tf.reshape(x, [1, -1]) @ weights)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function(tf.TensorSpec([1, 9, 8, 4], name="x"))]
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    (model := tmp_path / "model.tflite").write_bytes(converter.convert())
    inputs = one_by_one(IMAGES)[0]
    assert all(snr([judge_of(model).run(inputs)], [outputs]) > 40 for outputs in every_way(model, inputs, tmp_path))
    assert all(file.stat().st_size < 1.2 * weights.size for file in tmp_path.glob("result.*"))


ONNX_NETWORK = Graph(
    "float[n,4,9,8] x",
    """a = Conv<pads = [1,1,1,1]>(x, k, b) r = LeakyRelu(a) s = Sigmoid(a) m = Mul(r, s) t = Add(m, a)
       p = AveragePool<kernel_shape = [2,2]>(t) q = MaxPool<kernel_shape = [2,2]>(a) c = Concat<axis = 1>(p, q)
       g = GlobalAveragePool(c) f = Flatten(g) u = MatMul(f, v) z = Gemm<transB = 1>(u, w, d) y = Softmax(z)""",
    {"k": [6, 4, 3, 3], "b": [6], "v": [12, 7], "w": [5, 7], "d": [5]},
    opset=21,
)
Type = peer.QuantType
ONNX_FORMS = {
    "qdq_signed": {"reduce_range": True},
    "qdq_per_axis": {"per_channel": True, "activation_type": Type.QUInt8, "reduce_range": True},
    "qdq_unsigned": {"activation_type": Type.QUInt8, "weight_type": Type.QUInt8},
    "qdq_16": {"activation_type": Type.QInt16},
    "qdq_4": {"activation_type": Type.QUInt16, "weight_type": Type.QInt4, "per_channel": True},
    "qlinear": {"quant_format": peer.QuantFormat.QOperator, "activation_type": Type.QUInt8, "weight_type": Type.QUInt8},
}


def typed(graph, path):
    model = graph.model()
    model.ir_version = 10
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


@pytest.mark.parametrize("form", ONNX_FORMS)
def test_onnx_forms(form, tmp_path):
    samples = one_by_one({"x": IMAGES["x"].transpose(0, 3, 1, 2) / 8})
    model = tmp_path / "model.onnx"
    reader = type("Reader", (), {"left": iter(samples), "get_next": lambda self: next(self.left, None)})()
    peer.quantize_static(typed(ONNX_NETWORK, tmp_path / "float.onnx"), model, reader, **ONNX_FORMS[form])
    expected = judge_of(model).run(samples[0])["y"]
    for actual in every_way(model, samples[0], tmp_path):
        np.testing.assert_allclose(actual["y"], expected, atol=2.1 / 255)
    assert "CONV_2D" not in float_ops(tmp_path / "result.tflite") or form in ("qdq_16", "qdq_4")


@pytest.mark.parametrize(("bits", "is_symmetric"), [(4, True), (4, False), (8, False)])
def test_weights_in_blocks(bits, is_symmetric, tmp_path):
    case = Graph("float[n,h,40] x", "y = MatMul(x, k)", {"k": [40, 6]}).case(tmp_path)
    quantizer = MatMulNBitsQuantizer(onnx.load(case.model), bits=bits, block_size=16, is_symmetric=is_symmetric)
    quantizer.process()
    assert [node.op_type for node in quantizer.model.model.graph.node] == ["MatMulNBits"]
    onnx.save(quantizer.model.model, case.model)
    check_everything(case, tmp_path)


def test_fused_products_and_choice(tmp_path):
    body = (
        floats("s", 0.01)
        + """z = Constant<value = uint8[1] {117}>() w = QuantizeLinear(k, s, z)
        q = QuantizeLinear(x, s, z) a = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)
        c = com.microsoft.MatMulIntegerToFloat(q, w, s, s, z, z, b) on = Less(x, s) r = Neg(x)
        t = com.microsoft.QuantizeLinear(r, s, z) u = com.microsoft.QLinearWhere(on, q, s, z, t, s, z, s, z)
        d = com.microsoft.DequantizeLinear(u, s, z)"""
    )
    case = Graph("float[n,7] x", body, {"k": [7, 5], "b": [5]}).case(tmp_path)
    case.runs_on_gpu = False
    check_everything(case, tmp_path)


def trained(x):
    """A model with fake quantization ops, as quantization-aware training leaves it."""

    def weights(kernel, axes):
        peaks = np.abs(kernel).max(axes)
        return fake.fake_quant_with_min_max_vars_per_channel(kernel, -peaks, peaks, narrow_range=True)

    x = fake.fake_quant_with_min_max_args(x, -1.0, 1.01)
    x = tf.nn.relu(tf.nn.conv2d(x, weights(FILTER, (0, 1, 2)), 2, "SAME") + BIAS)
    x = tf.reshape(fake.fake_quant_with_min_max_vars(x, 0.1, 6.1), [-1, 12])
    return fake.quantize_and_dequantize_v2(x @ weights(MATRIX, 0), -25.4, 25.4, range_given=True)


@pytest.mark.parametrize("options", [[], ["--quantize", "int8"]])
def test_a_trained_model_becomes_int8(options, tmp_path):
    model = frozen(trained, tmp_path)
    expected = judge_of(model).run(IMAGES)["y"]
    for result in (tmp_path / "result.tflite", tmp_path / "result.onnx"):
        command.succeed("convert", model, "-o", result, *options)
        assert float_ops(result) == []
        for judge in runtimes(result):
            np.testing.assert_allclose(judge.run(IMAGES)["y"], expected, rtol=0, atol=0.2 + 1e-5)
    written = read_tflite(tmp_path / "result.tflite")
    conv = next(op for op in written.subgraphs[0].operators if op_name(written, op) == "CONV_2D")
    scales = written.subgraphs[0].tensors[conv.inputs[1]].quantization.scale
    np.testing.assert_allclose(scales, np.abs(FILTER).max((0, 1, 2)) / 127, rtol=1e-6)


def grid(prefix, low=-128, high=127, axis=-1):
    return {
        f"{prefix}quantization_{key}": value for key, value in (("min_val", low), ("max_val", high), ("axis", axis))
    }


WIDE = (-(2**31), 2**31 - 1)


def to_bytes(x, scale=0.01, zero=3, **options):
    return raw.UniformQuantize(input=x, scales=scale, zero_points=zero, Tout=tf.qint8, **grid("", **options))


def to_floats(quantized, scale, zero, *bounds):
    return raw.UniformDequantize(input=quantized, scales=scale, zero_points=zero, Tout=tf.float32, **grid("", *bounds))


def of_two(op, a, b, *bounds, **options):
    scales = {"lhs_scales": 0.01, "rhs_scales": 0.01, "output_scales": 0.01 if bounds else 1e-4}
    zeros = {"lhs_zero_points": 3, "rhs_zero_points": 3, "output_zero_points": 0}
    grids = grid("lhs_", *bounds) | grid("rhs_", *bounds) | grid("output_", *WIDE)
    options |= {} if bounds else {"Tout": tf.qint32}
    return to_floats(op(lhs=a, rhs=b, **scales, **zeros, **grids, **options), scales["output_scales"], 0, *WIDE)


def widened(x):
    return raw.UniformQuantize(input=x, scales=0.01, zero_points=3, Tout=tf.qint32, **grid("", *WIDE))


def narrowed(quantized):
    numbers = {"input_scales": 0.01, "input_zero_points": 3, "output_scales": 0.07, "output_zero_points": -5}
    return raw.UniformRequantize(
        input=quantized, Tout=tf.qint8, **numbers, **grid("input_", *WIDE), **grid("output_", -9, 3)
    )


def hybrid(op, x, weights, **options):
    stored = tf.constant(np.round(weights * 100).astype(np.int8), tf.qint8)
    return op(lhs=x, rhs=stored, rhs_scales=0.01, rhs_zero_points=0, Tout=tf.float32, **grid("rhs_"), **options)


CHANNELS_LAST = Axes(
    input_batch_dimension=0, input_feature_dimension=3, input_spatial_dimensions=[1, 2],
    kernel_input_feature_dimension=2, kernel_output_feature_dimension=3, kernel_spatial_dimensions=[0, 1],
    output_batch_dimension=0, output_feature_dimension=3, output_spatial_dimensions=[1, 2],
).SerializeToString()  # fmt: skip
ENDS = np.float32([0.3, 0.5, 0.7, 0.9])
#: Each with how far a result may be off. TensorFlow's hybrid ops round their float input, which ours do not.
ROUNDINGS = {
    "dynamic_range": (lambda x: raw.QuantizeAndDequantizeV2(input=x, input_min=ENDS, input_max=ENDS, axis=3), 1e-6),
    "unsigned": (lambda x: fake.quantize_and_dequantize_v2(x, 0, 0.8, False, 5, True, "HALF_UP"), 1e-6),
    "narrow": (
        lambda x: raw.QuantizeAndDequantizeV3(
            input=x, input_min=-ENDS, input_max=ENDS, num_bits=4, narrow_range=True, axis=3
        ),
        1e-6,
    ),
    "bits_as_input": (lambda x: raw.QuantizeAndDequantizeV3(input=x, input_min=-0.5, input_max=0.9, num_bits=10), 1e-6),
    "per_axis": (lambda x: to_floats(to_bytes(x, ENDS / 99, [1, 2, 3, 4], low=-127, axis=3), 0.5, 0), 1e-6),
    "again": (lambda x: to_floats(narrowed(widened(x)), 0.07, -5), 1e-6),
    "clip": (
        lambda x: to_floats(
            raw.UniformQuantizedClipByValue(
                operand=widened(x),
                min=widened(-0.2),
                max=widened(0.5),
                scales=0.01,
                zero_points=3,
                **grid("", *WIDE),
            ),
            *(0.01, 3, *WIDE),
        ),
        1e-6,
    ),
    "add": (lambda x: of_two(raw.UniformQuantizedAdd, widened(x), widened(x * x), *WIDE), 1e-6),
    "dot": (lambda x: of_two(raw.UniformQuantizedDot, to_bytes(tf.reshape(x, [-1, 12])), to_bytes(MATRIX)), 1.1e-4),
    "convolution": (
        lambda x: of_two(
            raw.UniformQuantizedConvolution,
            to_bytes(x),
            to_bytes(FILTER),
            padding="SAME",
            window_strides=[2, 1],
            dimension_numbers=CHANNELS_LAST,
        ),
        1.1e-4,
    ),
    "hybrid_dot": (lambda x: hybrid(raw.UniformQuantizedDotHybrid, tf.reshape(x, [-1, 12]), MATRIX), 0.04),
    "hybrid_convolution": (
        lambda x: hybrid(
            raw.UniformQuantizedConvolutionHybrid,
            tf.transpose(x, [0, 3, 1, 2]),
            FILTER.transpose(3, 2, 0, 1),
            padding="EXPLICIT",
            explicit_padding=[1, 0, 0, 2],
        ),
        0.06,
    ),
}


@pytest.mark.parametrize("name", ROUNDINGS)
def test_tensorflow_op(name, tmp_path):
    body, tolerance = ROUNDINGS[name]
    case = Case(frozen(body, tmp_path), [IMAGES])
    for actual in every_way(case.model, IMAGES, tmp_path):
        np.testing.assert_allclose(actual["y"], judge_of(case.model).run(IMAGES)["y"], rtol=1e-6, atol=tolerance)


@pytest.mark.parametrize("ends", [(1.0, 0.5), (2.0, 2.0), (0.0, np.inf), (np.nan, 1.0)])
def test_an_unusable_range_is_refused(ends, tmp_path):
    model = frozen(lambda x: fake.fake_quant_with_min_max_vars(x, *ends, name="rounding"), tmp_path)
    with pytest.raises(command.Refused, match=r'(?s)model.pb.*"rounding".*cannot quantize to the range'):
        command.succeed("convert", model, "-o", tmp_path / "result.tflite")


@pytest.mark.parametrize("lowest", [-127, -128])
def test_batch_norm_goes_into_the_scales_of_trained_weights(lowest, tmp_path):
    """The second factor is negative. As int8 cannot negate -128, a layer with that weight must stay in float."""
    rng = np.random.default_rng(0)
    weights = rng.integers(-127, 128, [3, 4, 3, 3]).astype(np.int8)
    weights[1, 0, 0, 0] = lowest
    constants = {"k": weights, "scales": np.float32([0.002, 0.003, 0.001]), "zeros": np.zeros(3, np.int8)}
    constants |= {"gamma": np.float32([1.5, -0.8, 0.3]), "variance": np.float32([0.5, 1, 2]), "beta": [3], "mean": [3]}
    constants |= {"step": np.array(1 / 64, np.float32), "zero": np.array(100, np.uint8)}
    body = """q = QuantizeLinear(x, step, zero) a = DequantizeLinear(q, step, zero)
        w = DequantizeLinear<axis = 0>(k, scales, zeros) b = Conv(a, w)
        c = BatchNormalization(b, gamma, beta, mean, variance) d = Relu(c)
        r = QuantizeLinear(d, step, zero) y = DequantizeLinear(r, step, zero)"""
    onnx.save(Graph("float[n,4,6,6] x", body, constants).model(), model := tmp_path / "model.onnx")
    inputs = random_inputs({"x": [4, 4, 6, 6]})
    expected = judge_of(model).run(inputs)["y"]
    for actual in every_way(model, inputs, tmp_path):
        assert np.abs(actual["y"] - expected).max() < 1.01 / 64 and np.mean(actual["y"] != expected) < 0.03
    for target in ("tflite", "onnx"):
        assert (float_ops(tmp_path / f"result.{target}") == []) == (lowest == -127)
