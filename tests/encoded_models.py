"""Small ONNX and TFLite models whose weights have few bits. Each maker writes one, and gives it as a case."""

import flatbuffers
import ml_dtypes
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from harness.checks import Case, random_inputs

INPUTS = 256
OUTPUTS = 384
INTEGERS = {name: getattr(ml_dtypes, name) for name in ("int2", "uint2", "int4", "uint4")}
INTEGERS |= {"int8": np.int8, "uint8": np.uint8}


def packed(codes, bits):
    """Joins the codes of each row into bytes, with the lowest bits first."""
    per_byte = 8 // bits
    codes = codes.astype(np.uint8) & (2**bits - 1)
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)])
    shifts = np.arange(per_byte, dtype=np.uint8) * bits
    return (padded.reshape(*codes.shape[:-1], -1, per_byte) << shifts).sum(-1).astype(np.uint8)


def integers(rng, dtype, shape):
    limits = ml_dtypes.iinfo(INTEGERS[dtype])
    return rng.integers(limits.min, limits.max + 1, shape).astype(INTEGERS[dtype])


def scales(rng, shape, dtype=np.float32, signs=(1,)):
    return (rng.uniform(0.01, 0.02, shape) * rng.choice(signs, shape)).astype(dtype)


def node(op, inputs, output, **attributes):
    domain, _, name = op.rpartition(".")
    return helper.make_node(name, inputs, [output], domain=domain, **attributes)


def onnx_case(folder, nodes, weights, x, rank, opset=21, dtype=np.float32):
    """A model from `x` to `y`, which has `rank` axes of `dtype`. The first size of both is free."""

    def port(name, dtype, shape):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    ports = [port("x", x.dtype, ["n", *x.shape[1:]])], [port("y", dtype, [None] * rank)]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph(nodes, "main", *ports, initializers), opset_imports=opsets)
    model.ir_version = 13 if opset >= 25 else 10
    onnx.save(model, folder / "model.onnx")
    return Case(folder / "model.onnx", [{"x": x}])


def floats(*shape, dtype=np.float32):
    return random_inputs({"x": (list(shape), dtype, -1, 1)})["x"]


def block_product(
    folder, bits=4, block_size=32, depth=INPUTS, zero_points=None, groups=None, dtype=np.float32, **attributes
):
    """`MatMulNBits` with a bias, and then a scale for each column that must not be folded into it."""
    rng = np.random.default_rng(0)
    blocks = -(-depth // block_size)
    weights = {
        "codes": packed(rng.integers(0, 2**bits, (OUTPUTS, blocks, block_size)), bits),
        "scales": scales(rng, (OUTPUTS, blocks), dtype, (1, -1)),
        "bias": rng.normal(size=OUTPUTS).astype(dtype),
        "factors": rng.normal(size=OUTPUTS).astype(dtype),
    }
    if zero_points == "packed":
        weights["zero_points"] = packed(rng.integers(0, 2**bits, (OUTPUTS, blocks)), bits)
    elif zero_points == "float":
        weights["zero_points"] = rng.uniform(0, 2**bits, (OUTPUTS, blocks)).astype(dtype)
    if groups == "permuted":
        weights["groups"] = rng.permutation(np.arange(depth) // block_size).astype(np.int32)
    elif groups == "uneven":
        weights["groups"] = rng.permutation((np.arange(depth) + 3) // block_size % blocks).astype(np.int32)
        weights["groups"][:3] = 1
    inputs = [name if name in weights else "" for name in ("codes", "scales", "zero_points", "groups", "bias")]
    attributes |= {"K": depth, "N": OUTPUTS, "bits": bits, "block_size": block_size}
    nodes = [node("com.microsoft.MatMulNBits", ["x", *inputs], "z", **attributes), node("Mul", ["z", "factors"], "y")]
    return onnx_case(folder, nodes, weights, floats(2, 3, depth, dtype=dtype), 3, dtype=dtype)


def block_table(folder, kind="uint8", bits=4, has_zero_points=False, axis=1, is_tied=False):
    """`GatherBlockQuantized`, whose indices are also negative and past the end. A tied product has the same codes."""
    rng = np.random.default_rng(0)
    shape = [OUTPUTS, INPUTS]
    per_block = [size // 32 if position == axis else size for position, size in enumerate(shape)]

    def draw(shape):
        return packed(rng.integers(0, 2**bits, shape), bits) if kind == "uint8" else integers(rng, kind, shape)

    weights = {"codes": draw(shape), "scales": scales(rng, per_block)}
    if has_zero_points:
        weights["zero_points"] = draw(per_block)
    inputs = ["codes", "x", *list(weights)[1:]]
    attributes = {"bits": bits, "block_size": 32}
    nodes = [
        node("com.microsoft.GatherBlockQuantized", inputs, "z" if is_tied else "y", quantize_axis=axis, **attributes)
    ]
    if is_tied:
        weights["shape"] = np.array([OUTPUTS, -1, 32 * bits // 8])
        nodes.append(node("Reshape", ["codes", "shape"], "rows"))
        nodes.append(node("com.microsoft.MatMulNBits", ["z", "rows", "scales"], "y", K=INPUTS, N=OUTPUTS, **attributes))
    return onnx_case(folder, nodes, weights, np.array([[0, 5, OUTPUTS - 1], [-2, OUTPUTS, -OUTPUTS - 1]]), 3)


def dequantized(folder, kind, axis, block_size=0, has_zero_points=False, shape=(INPUTS, OUTPUTS), dtype=np.float32):
    """`DequantizeLinear` by block, by channel, or without an `axis` by tensor, for a product or a convolution."""
    rng = np.random.default_rng(0)
    per_scale = [] if axis is None else [shape[axis]]
    if block_size:
        per_scale = [-(-size // block_size) if position == axis else size for position, size in enumerate(shape)]
    values = integers(rng, kind, shape) if kind in INTEGERS else rng.normal(size=shape).astype(getattr(ml_dtypes, kind))
    weights = {"values": values, "scales": scales(rng, per_scale, dtype)}
    if has_zero_points:
        weights["zero_points"] = integers(rng, kind, per_scale)
    is_product = len(shape) == 2
    nodes = [
        node("DequantizeLinear", list(weights), "weights", axis=axis or 0, block_size=block_size),
        node("MatMul" if is_product else "Conv", ["x", "weights"], "y"),
    ]
    x = floats(3, shape[0], dtype=dtype) if is_product else floats(2, shape[1], 4, 4, dtype=dtype)
    return onnx_case(folder, nodes, weights, x, len(shape), 25 if "2" in kind[-1:] and kind in INTEGERS else 21, dtype)


def widened(folder, kind):
    """A convolution whose weights are cast from narrow floats, and then a batch norm that must not be folded."""
    rng = np.random.default_rng(0)
    weights = {"values": rng.normal(size=(64, 96, 3, 3)).astype(getattr(ml_dtypes, kind, kind))}
    weights |= {name: rng.uniform(0.5, 1, 64).astype(np.float32) for name in ("scale", "bias", "mean", "variance")}
    nodes = [
        node("Cast", ["values"], "weights", to=onnx.TensorProto.FLOAT),
        node("Conv", ["x", "weights"], "z"),
        node("BatchNormalization", ["z", "scale", "bias", "mean", "variance"], "y"),
    ]
    return onnx_case(folder, nodes, weights, floats(2, 96, 4, 4), 4)


def sliced_and_joined(folder):
    """Takes rows and whole blocks of one block matrix, and joins the parts in another order."""
    rng = np.random.default_rng(0)
    weights = {"values": integers(rng, "int4", (INPUTS, OUTPUTS)), "scales": scales(rng, (INPUTS // 32, OUTPUTS))}
    weights |= {"sizes": np.array([100, OUTPUTS - 100]), "start": [32], "end": [INPUTS]}
    nodes = [
        node("DequantizeLinear", ["values", "scales"], "whole", axis=0, block_size=32),
        node("Slice", ["whole", "start", "end"], "weights"),
        helper.make_node("Split", ["weights", "sizes"], ["first", "second"], axis=1),
        node("Concat", ["second", "first"], "joined", axis=1),
        node("MatMul", ["x", "joined"], "y"),
    ]
    return onnx_case(folder, nodes, weights, floats(3, INPUTS - 32), 2)


class LiteModel:
    """Builds a TFLite file of one subgraph, from the tensor `x` to the tensor `y`."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(version=3, subgraphs=[self.graph], buffers=[schema.BufferT()], operatorCodes=[])

    def tensor(self, dtype, shape, data=None, name=None, **quantization):
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, dtype.upper()))
        tensor.name = name or f"t{len(self.graph.tensors)}"
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        if quantization:
            tensor.quantization = schema.QuantizationParametersT(**quantization)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def scaled(self, dtype, shape, scale, data=None, axis=0):
        return self.tensor(dtype, shape, data, scale=scale, zeroPoint=[0] * len(scale), quantizedDimension=axis)

    def weights(self, kind, shape, axis=0, block_size=0, zero_points=-1):
        codes = packed(integers(self.rng, kind, shape).ravel(), int(kind[-1]))
        if not block_size:
            return self.scaled(kind, shape, scales(self.rng, shape[axis]), codes, axis)
        halves = scales(self.rng, (shape[0], shape[1] // block_size), np.float16)
        details = schema.BlockwiseQuantizationT(self.tensor("float16", halves.shape, halves), zero_points, block_size)
        details_type = schema.QuantizationDetails.BlockwiseQuantization
        return self.tensor(kind, shape, codes, detailsType=details_type, details=details)

    def op(self, name, inputs, output, options=None):
        code = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(len(self.model.operatorCodes), inputs, [output])
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        self.graph.operators.append(operator)
        return output

    def case(self, folder, x, **further_inputs):
        names = [tensor.name for tensor in self.graph.tensors]
        self.graph.inputs = [names.index(name) for name in ("x", *further_inputs)]
        self.graph.outputs = [names.index("y")]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (folder / "model.tflite").write_bytes(builder.Output())
        return Case(folder / "model.tflite", [{"x": x} | further_inputs])


def lite_dense(folder, kind, block_size=0, is_hybrid=True, has_zero_points=False):
    model = LiteModel()
    ones = np.ones((OUTPUTS, INPUTS // 32), np.int32)
    zero_points = model.tensor("int32", ones.shape, ones) if has_zero_points else -1
    weights = model.weights(kind, (OUTPUTS, INPUTS), 0, block_size, zero_points)
    if not is_hybrid:
        weights = model.op("DEQUANTIZE", [weights], model.tensor("float32", (OUTPUTS, INPUTS)))
    x = model.tensor("float32", (3, INPUTS), name="x")
    y = model.tensor("float32", (3, OUTPUTS), name="y")
    model.op("FULLY_CONNECTED", [x, weights, -1], y, schema.FullyConnectedOptionsT(asymmetricQuantizeInputs=True))
    return model.case(folder, floats(3, INPUTS))


def lite_table(folder, kind, block_size=0):
    model = LiteModel()
    inputs = [model.tensor("int32", [3], name="x"), model.weights(kind, (OUTPUTS, 2 * INPUTS), 0, block_size)]
    model.op("EMBEDDING_LOOKUP", inputs, model.tensor("float32", (3, 2 * INPUTS), name="y"))
    return model.case(folder, np.array([7, 0, OUTPUTS - 1], np.int32))


def lite_convolution(folder, is_hybrid):
    """A convolution with `int4` weights. Unless it is hybrid, it computes on `int8`."""
    model = LiteModel()
    input_shape = (1, 4, 4, 128)
    output_shape = (1, 4, 4, 96)
    x = model.tensor("float32", input_shape, name="x")
    y = model.tensor("float32", output_shape, name="y")
    weights = model.weights("int4", (96, 3, 3, 128))
    options = schema.Conv2DOptionsT(strideW=1, strideH=1)
    if is_hybrid:
        model.op("CONV_2D", [x, weights, model.tensor("float32", [96], np.ones(96, np.float32))], y, options)
    else:
        rounded = model.op("QUANTIZE", [x], model.scaled("int8", input_shape, [0.01]))
        bias = model.scaled(
            "int32", [96], model.graph.tensors[weights].quantization.scale * 0.01, np.ones(96, np.int32)
        )
        sums = model.op("CONV_2D", [rounded, weights, bias], model.scaled("int8", output_shape, [0.05]), options)
        model.op("DEQUANTIZE", [sums], y)
    return model.case(folder, floats(*input_shape))
