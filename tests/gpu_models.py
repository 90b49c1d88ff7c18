"""Small ONNX models that reach the GPU's kernels for packed weights, transformers and integers."""

import numpy as np
import onnx

from cases.onnx_cases import Graph
from harness.checks import Case, random_inputs


def saved(folder, graph, weights, given=None):
    """The graph with further weights. Its inputs are `given`, or else seeded floats."""
    model = graph.model()
    model.ir_version = 10
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, folder / "model.onnx")
    shapes = {port.name: [dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in model.graph.input}
    return Case(folder / "model.onnx", [random_inputs(shapes) | (given or {})])


def packed_weights(folder):
    rng = np.random.default_rng(0)
    product = "com.microsoft.MatMulNBits<K = 200, N = 41, bits = 4, block_size = 32>"
    graph = Graph(
        "float[1,200] token, float[18,200] prompt, float[1,18,6,5] image, float[3,41] scores",
        f"""a = {product}(token, codes, scales, zero_points) b = {product}(prompt, codes, scales, zero_points)
        wide = Cast<to = 1>(halves) c = MatMul(token, wide)
        filter = DequantizeLinear<axis = 0>(bytes, filter_scales) d = Conv<pads = [1,1,1,1]>(image, filter)
        curved = Sin(scores) best = ArgMax<axis = 1, keepdims = 0>(curved)
        e = com.microsoft.GatherBlockQuantized<block_size = 32, bits = 4>(table, best, scales)""",
        opset=21,
    )
    weights = {
        "codes": rng.integers(0, 256, (41, 7, 16), np.uint8),
        "scales": rng.uniform(0.01, 0.03, (41, 7)).astype(np.float32),
        "zero_points": rng.integers(0, 256, (41, 4), np.uint8),
        "halves": rng.normal(0, 0.1, (200, 12)).astype(np.float16),
        "bytes": rng.integers(-127, 128, (7, 18, 3, 3), np.int8),
        "filter_scales": rng.uniform(0.001, 0.002, 7).astype(np.float32),
        "table": rng.integers(0, 256, (41, 112), np.uint8),
    }
    return saved(folder, graph, weights)


def decoder_layer(folder):
    """One token over a long cache that it joins or is written into, and a prompt with a mask."""
    rng = np.random.default_rng(0)
    graph = Graph(
        """float[1,4,1,16] token, float[1,2,1,16] new, float[1,2,300,16] past, int64[1,1] position, int64[1] start,
        float[1,6,9,10] prompt, float[1,2,9,10] keys, bool[9,9] mask""",
        """normal = RMSNormalization(token, gain) query = RotaryEmbedding(normal, cos, sin, position)
        a, present_keys, present_values = Attention(query, new, new, , past, past)
        written = TensorScatter(past, new, start) b = Attention<softcap = 2.0>(query, written, written)
        c = Attention<is_causal = 1>(prompt, keys, keys, mask)""",
        {"gain": [16], "cos": [8, 8], "sin": [8, 8]},
        opset=24,
    )
    given = {
        "position": np.int64([[5]]),
        "start": np.int64([77]),
        "mask": (rng.random((9, 9)) < 0.7) | np.eye(9, dtype=bool),
    }
    return saved(folder, graph, {}, given)


def integer_layers(folder):
    """The scales are powers of two, so that every runtime's floats are exact."""
    rng = np.random.default_rng(0)

    def requantized(name, value):
        quantized = f"{name}_bytes = QuantizeLinear({value}, step, middle)"
        return f"{quantized} {name} = DequantizeLinear({name}_bytes, step, middle) "

    graph = Graph(
        "float[1,64,4,4] image",
        requantized("x", "image")
        + "filter = DequantizeLinear(filter_bytes, fine) mixed = Conv<pads = [1,1,1,1]>(x, filter) "
        + requantized("a", "mixed")
        + "taps = DequantizeLinear(tap_bytes, fine) slid = Conv<group = 64, pads = [1,1,1,1]>(a, taps) "
        + requantized("b", "slid")
        + "sum = Add(a, b) "
        + requantized("c", "sum")
        + "most = MaxPool<kernel_shape = [2,2]>(c) "
        + requantized("largest", "most")
        + "pooled = AveragePool<kernel_shape = [2,2], strides = [2,2]>(c) "
        + requantized("d", "pooled")
        + "mean = ReduceMean<axes = [2,3], keepdims = 0>(d) "
        + requantized("e", "mean")
        + "matrix = DequantizeLinear(matrix_bytes, fine) product = MatMul(e, matrix) "
        + requantized("f", "product"),
    )
    weights = {
        "step": np.float32(2**-5),
        "middle": np.uint8(120),
        "fine": np.float32(2**-9),
        "filter_bytes": rng.integers(-40, 40, (64, 64, 3, 3), np.int8),
        "tap_bytes": rng.integers(-60, 60, (64, 1, 3, 3), np.int8),
        "matrix_bytes": rng.integers(-60, 60, (64, 21), np.int8),
    }
    return saved(folder, graph, weights)


def dynamic_layer(folder):
    """A matmul as ONNX Runtime's dynamic quantizer writes it."""
    graph = Graph(
        "float[5,70] x",
        """bytes, scale, zero_point = DynamicQuantizeLinear(x) sums = MatMulInteger(bytes, matrix, zero_point, middle)
        floats = Cast<to = 1>(sums) factor = Mul(scale, fine) y = Mul(floats, factor)""",
    )
    matrix = np.random.default_rng(0).integers(0, 256, (70, 19), np.uint8)
    return saved(folder, graph, {"matrix": matrix, "middle": np.uint8(117), "fine": np.float32(0.002)})
