"""Quantized TFLite models that hold many copies of one op, each with other sizes, options and scales."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from cases.tflite_cases import save

ACTIVATIONS = schema.ActivationFunctionType


class Model:
    """A TFLite model that is being put together, and inputs for it. Each op's result is an output."""

    def __init__(self, dtype, seed=0):
        self.dtype = dtype
        self.rng = np.random.default_rng(seed)
        self.lowest = np.iinfo(dtype).min
        self.inputs = {}
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.file = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, most):
        return int(self.rng.integers(1, most + 1))

    def grid(self, scale=0.05):
        """A scale near the given one, and a zero point."""
        return scale * self.rng.uniform(0.5, 2), self.lowest + int(self.rng.integers(256))

    def bytes(self, shape):
        return self.rng.integers(self.lowest, self.lowest + 256, shape).astype(self.dtype)

    def activation(self):
        return self.pick(ACTIVATIONS.NONE, ACTIVATIONS.RELU, ACTIVATIONS.RELU6, ACTIVATIONS.RELU_N1_TO_1)

    def tensor(self, shape, dtype, grid, axis=0):
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, np.dtype(dtype).name.upper()), 0)
        tensor.name = f"t{len(self.graph.tensors)}"
        if grid:
            scales, zero_points = np.broadcast_arrays(*map(np.atleast_1d, grid))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales.astype(np.float32), zeroPoint=zero_points.astype(np.int64), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, values, grid=None):
        index = self.tensor(values.shape, values.dtype, grid)
        self.graph.inputs.append(index)
        self.inputs[f"t{index}"] = values
        return index

    def constant(self, values, grid=None, axis=0):
        index = self.tensor(values.shape, values.dtype, grid, axis)
        self.graph.tensors[index].buffer = len(self.file.buffers)
        self.file.buffers.append(schema.BufferT(data=values.ravel().view(np.uint8)))
        return index

    def op(self, name, inputs, grid, options=None, dtype=None):
        """Adds an op. Its result's shape is left for each runtime to find."""
        result = self.tensor([], dtype or self.dtype, grid)
        number = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(len(self.file.operatorCodes), inputs, [result], builtinOptions=options)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.file.operatorCodes.append(schema.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=min(number, 127)))
        self.graph.operators.append(operator)
        self.graph.outputs.append(result)
        return result

    def save(self, path):
        return save(self.file, path)


def every_byte(model):
    return np.arange(model.lowest, model.lowest + 256).astype(model.dtype)


def unary(name, result=None, options=lambda model: None):
    """`result` is the scale and the zero point of `int8` that the op must give, if there are such."""

    def add(model):
        grid = (result[0], result[1] + 128 + model.lowest) if result else model.grid()
        model.op(name, [model.input(every_byte(model), model.grid())], grid, options(model))

    return add


def of_positives(name):
    def add(model):
        scale, _ = model.grid()
        model.op(name, [model.input(every_byte(model), (scale, model.lowest))], model.grid(0.02))

    return add


def binary(name, options=None, scale=0.1):
    def add(model):
        left = model.input(every_byte(model).reshape(256, 1).repeat(model.pick(1, 64), 1), model.grid())
        right = model.pick(model.input, model.constant)(model.bytes(model.pick([64], [1, 64], [1])), model.grid())
        model.op(name, [left, right], model.grid(scale), options and options(model.activation()))

    return add


def divide(model):
    """LiteRT refuses a divisor whose byte is 0, and leaves one that stands for 0 open. It also leaves open a quotient
    that it must shift by over 31 bits, which takes a small dividend and a coarse result."""
    result_scale, least_dividend = model.pick((0.0015, 0), (0.02, 17))
    left_grid = model.grid()
    right_grid = model.grid()
    dividends = every_byte(model)[abs(every_byte(model).astype(int) - left_grid[1]) >= least_dividend]
    divisors = np.setdiff1d(every_byte(model), [0, right_grid[1]]).astype(model.dtype)
    left = model.input(dividends[:, None].repeat(model.pick(1, len(divisors)), 1), left_grid)
    right = model.pick(model.input, model.constant)(divisors, right_grid)
    model.op("DIV", [left, right], model.grid(result_scale), schema.DivOptionsT(model.activation()))


def l2_normalization(model):
    scale, zero_point = model.grid()
    rows = model.bytes([40, model.pick(1, 2, 7, 33, 40000)])
    rows[0] = zero_point
    model.op(
        "L2_NORMALIZATION",
        [model.input(rows, (scale, zero_point))],
        (1 / 128, model.lowest + 128),
        schema.L2NormOptionsT(),
    )


def product(model):
    axes = model.constant(np.int32(model.pick([1], [2], [0, 2], [3, 2])))
    x = model.input(model.bytes([2, model.pick(5, 40), 3, 2]), (model.grid(0.01)[0], model.size(20)))
    model.op("REDUCE_PROD", [x, axes], model.grid(0.002), schema.ReducerOptionsT(model.pick(0, 1)))


def rescaling_concatenation(model):
    """A ratio of scales that is a power of two gives many halves. The parts may share their scale."""
    first = (model.pick(1 / 32, model.grid()[0]), model.grid()[1])
    parts = [model.input(every_byte(model), grid) for grid in (first, model.pick(first, model.grid()))]
    result = (model.pick(1 / 16, model.grid()[0]), model.grid()[1])
    model.op("CONCATENATION", parts, result, schema.ConcatenationOptionsT(0))


def prelu(model):
    slopes = model.constant(model.bytes([1, 1, 40]), model.grid(0.005))
    model.op("PRELU", [model.input(model.bytes([1, 9, 9, 40]), model.grid()), slopes], model.grid())


def softmax(name, result, options=lambda model: None):
    def add(model):
        logits = model.input(model.bytes([60, model.size(40)]), model.grid(model.pick(0.01, 0.1, 0.5)))
        model.op(name, [logits], (result[0], result[1] + 128 + model.lowest), options(model))

    return add


def quantize(model):
    scale, zero_point = model.grid()
    # Half of these lie exactly between two steps, if the scale is a power of two.
    scale = model.pick(scale, 1 / 16)
    model.op("QUANTIZE", [model.input(np.float32(np.arange(-600, 600) * scale / 2))], (scale, zero_point))


def requantize(model):
    other = model.pick(np.int8, np.uint8)
    scale, zero_point = model.grid()
    grid = (scale, zero_point - model.lowest + np.iinfo(other).min)
    model.op("QUANTIZE", [model.input(every_byte(model), model.grid())], grid, dtype=other)


def image(model, channels):
    return model.bytes([model.size(2), 6 + model.size(9), 6 + model.size(9), channels])


def weighted(model, values, shape, axis, depth):
    """The data, weights and bias of a layer, and a scale and a zero point that suit its result."""
    grid = model.grid()
    weight_scale, zero_point = model.grid(0.002)
    if model.dtype == np.int8:
        zero_point = 0
        weight_scale *= model.rng.uniform(0.3, 1, model.pick(1, shape[axis]))
    weights = np.maximum(model.bytes(shape), -127 if model.dtype == np.int8 else 0)
    biases = model.rng.integers(-9000, 9000, shape[axis]).astype(np.int32)
    bias = model.constant(biases, (np.float32(grid[0]) * np.float32(weight_scale), 0))
    operands = [model.input(values, grid), model.constant(weights, (weight_scale, zero_point), axis), bias]
    return operands, model.grid(0.02 * depth**0.5)


def window(model):
    return {"padding": model.pick(0, 1), "strideW": model.size(2), "strideH": model.size(3)}


def conv(model):
    shape = [model.size(40), model.size(3), model.size(3), model.size(20)]
    operands, grid = weighted(model, image(model, shape[3]), shape, 0, np.prod(shape[1:]))
    options = {"fusedActivationFunction": model.activation(), "dilationWFactor": model.size(2)}
    model.op("CONV_2D", operands, grid, schema.Conv2DOptionsT(**window(model), **options))


def padded_conv(model):
    (x, *others), grid = weighted(model, image(model, 5), [8, 3, 3, 5], 0, 45)
    stored = model.graph.tensors[x].quantization
    pads = model.constant(np.int32([[0, 0], [0, 1], [2, 1], [0, 0]]))
    padded = model.op("PAD", [x, pads], (stored.scale, stored.zeroPoint))
    model.op("CONV_2D", [padded, *others], grid, schema.Conv2DOptionsT(**window(model)))


def depthwise(model):
    channels = model.size(40)
    multiplier = model.pick(1, 1, 2)
    shape = [1, model.size(5), model.size(3), channels * multiplier]
    operands, grid = weighted(model, image(model, channels), shape, 3, shape[1] * shape[2])
    options = {"fusedActivationFunction": model.activation(), "depthMultiplier": multiplier}
    model.op("DEPTHWISE_CONV_2D", operands, grid, schema.DepthwiseConv2DOptionsT(**window(model), **options))


def transposed_conv(model):
    shape = [model.size(20), 1 + model.size(3), 1 + model.size(3), model.size(20)]
    values = image(model, shape[3])
    (x, weights, bias), grid = weighted(model, values, shape, 0, shape[3] * 2)
    stride = model.size(2)
    sizes = model.constant(np.int32([len(values), values.shape[1] * stride, values.shape[2] * stride, shape[0]]))
    options = schema.TransposeConvOptionsT(0, stride, stride, model.activation())
    model.op("TRANSPOSE_CONV", [sizes, weights, x, bias], grid, options)


def dense(model):
    shape = [model.size(300), model.size(90)]
    operands, grid = weighted(model, model.bytes([model.size(70), shape[1]]), shape, 0, shape[1])
    model.op("FULLY_CONNECTED", operands, grid, schema.FullyConnectedOptionsT(model.activation()))


def batch_matmul(model):
    depth = model.size(40)
    is_transposed = model.pick(False, True)
    left = model.input(model.bytes([3, 30, depth]), model.grid())
    shape = [*model.pick([], [1], [3]), *((33, depth) if is_transposed else (depth, 33))]
    right = model.pick(model.input, model.constant)(model.bytes(shape), model.grid())
    model.op("BATCH_MATMUL", [left, right], model.grid(depth**0.5), schema.BatchMatMulOptionsT(adjY=is_transposed))


def pool(name):
    def add(model):
        grid = model.grid()
        sizes = {"filterWidth": model.size(4), "filterHeight": model.size(4)}
        options = schema.Pool2DOptionsT(**window(model), **sizes, fusedActivationFunction=model.activation())
        model.op(name, [model.input(image(model, model.size(20)), grid)], grid, options)

    return add


def reduction(name, scale):
    def add(model):
        grid = model.grid()
        axes = model.constant(np.int32(model.pick([1, 2], [3], [1], [0, 2])))
        result = model.pick(grid, model.grid(scale))
        model.op(name, [model.input(image(model, 30), grid), axes], result, schema.ReducerOptionsT(model.pick(0, 1)))

    return add


def resize(name, options):
    def add(model):
        grid = model.grid()
        sizes = model.constant(np.int32([model.size(30), model.size(30)]))
        corners, centres = model.pick((False, False), (True, False), (False, True))
        operands = [model.input(image(model, 3), grid), sizes]
        model.op(name, operands, grid, options(alignCorners=corners, halfPixelCenters=centres))

    return add


def alike(name, options=None):
    def add(model):
        grid = model.grid()
        model.op(name, [model.input(model.bytes([9, 40]), grid) for _ in range(2)], grid, options)

    return add


#: What adds one op to a model, for the ops that LiteRT has for both `int8` and `uint8`.
EITHER_SIGN = {
    "add": binary("ADD", schema.AddOptionsT),
    "sub": binary("SUB", schema.SubOptionsT),
    "mul": binary("MUL", schema.MulOptionsT, 0.3),
    "div": divide,
    "prelu": prelu,
    "l2_normalization": l2_normalization,
    "maximum": alike("MAXIMUM"),
    "concatenation": alike("CONCATENATION", schema.ConcatenationOptionsT(1)),
    "relu": unary("RELU"),
    "relu6": unary("RELU6"),
    "relu_n1_to_1": unary("RELU_N1_TO_1"),
    "leaky_relu": unary("LEAKY_RELU", options=lambda model: schema.LeakyReluOptionsT(model.rng.uniform(0, 1.5))),
    "hard_swish": unary("HARD_SWISH"),
    "logistic": unary("LOGISTIC", (1 / 256, -128)),
    "tanh": unary("TANH", (1 / 128, 0)),
    "gelu": unary("GELU", options=lambda model: schema.GeluOptionsT(model.pick(False, True))),
    "softmax": softmax("SOFTMAX", (1 / 256, -128), lambda model: schema.SoftmaxOptionsT(model.pick(1.0, 0.7))),
    "log_softmax": softmax("LOG_SOFTMAX", (1 / 16, 127)),
    "quantize": quantize,
    "requantize": requantize,
    "conv": conv,
    "padded_conv": padded_conv,
    "depthwise": depthwise,
    "transposed_conv": transposed_conv,
    "dense": dense,
    "average_pool": pool("AVERAGE_POOL_2D"),
    "max_pool": pool("MAX_POOL_2D"),
    "mean": reduction("MEAN", 0.03),
    "sum": reduction("SUM", 1),
    "bilinear": resize("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT),
    "nearest": resize("RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT),
}
SIGNED = {
    "squared_difference": binary("SQUARED_DIFFERENCE", scale=1),
    "abs": unary("ABS"),
    "elu": unary("ELU"),
    "exp": unary("EXP"),
    "log": of_positives("LOG"),
    "rsqrt": of_positives("RSQRT"),
    "batch_matmul": batch_matmul,
    "reduce_prod": product,
}
UNSIGNED = {"rescaling_concatenation": rescaling_concatenation}


def hybrid(model):
    """A dense layer and a convolution whose weights are `int8`, and whose data is floats."""
    for name, shape, data_shape, options in (
        ("FULLY_CONNECTED", [37, 70], [9, 70], schema.FullyConnectedOptionsT(asymmetricQuantizeInputs=True)),
        ("CONV_2D", [20, 3, 3, 6], [2, 9, 8, 6], schema.Conv2DOptionsT(0, 1, 2, ACTIVATIONS.RELU)),
    ):
        values = model.rng.normal(1, 1, data_shape).T * model.rng.uniform(0.1, 9, data_shape[0])
        weights = model.constant(np.maximum(model.bytes(shape), -127), (model.rng.uniform(0.01, 0.02, shape[0]), 0))
        bias = model.constant(np.float32(model.rng.normal(size=shape[0])))
        model.op(
            name, [model.input(np.ascontiguousarray(values.T, np.float32)), weights, bias], None, options, np.float32
        )
