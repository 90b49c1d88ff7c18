"""Seeded random ONNX graphs with free dimensions. A proposed node is kept if ONNX Runtime runs it at every size."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from harness.checks import Case

from .random_values import RandomValues

SHAPES = [[1, 4, 9, 12], [3, 4, 14, 7], [2, 4, 8, 8]]


class RandomGraph(RandomValues):
    def __init__(self, seed):
        super().__init__(seed, "x", SHAPES)
        self.nodes, self.constants, self.pending = [], [], []
        self.fill(PROPOSALS)

    def model(self, nodes, inputs, outputs):
        used = reads(nodes)
        weights = [weight for weight in self.constants if weight.name in used]
        graph = helper.make_graph(
            nodes, "random", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], weights
        )
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])

    def grow(self, proposal, x, rank):
        self.pending = []
        result = proposal(self, x, rank)
        names = sorted(reads(self.pending) & set(self.values))
        inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
        try:
            session = ort.InferenceSession(self.model(self.pending, inputs, [result]).SerializeToString())
            results = [
                session.run(None, {name: self.values[name][at] for name in names})[0] for at in range(3 * len(SHAPES))
            ]
        except Exception:
            return
        if self.keeps(result, results):
            self.nodes += self.pending

    def constant(self, array):
        self.count += 1
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{self.count}"))
        return f"c{self.count}"

    def ints(self, *values):
        return self.constant(np.array(values, np.int64))

    def floats(self, *shape):
        return self.constant(self.weights(*shape))

    def op(self, kind, *inputs, **attributes):
        self.count += 1
        self.pending.append(helper.make_node(kind, inputs, [f"v{self.count}"], **attributes))
        return f"v{self.count}"

    def case(self, folder):
        used = reads(self.nodes)
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 4, "h", "w"])
        onnx.save(
            self.model(self.nodes, [x], [name for name in self.values if name not in used]), folder / "model.onnx"
        )
        return Case(folder / "model.onnx", self.input_sets, runs_on_gpu=False)


def window(g, count):
    kernel = g.some(count, 1, 3)
    pads = {"pads": [g.rng.randrange(size) for size in kernel * 2]}
    strides = [g.rng.randint(1, min(size + 1, 2)) for size in kernel]
    return {"kernel_shape": kernel, "strides": strides, **pads}


def conv(g, x, rank):
    channels, attributes = g.size(x, 1), window(g, rank - 2 or 1)
    groups = g.pick(1, 1, channels)
    outputs = groups * g.rng.randint(1, 4)
    bias = g.pick([], [g.floats(outputs)])
    if g.rng.random() < 0.2:
        filters = g.floats(channels, outputs // groups, *attributes["kernel_shape"])
        return g.op("ConvTranspose", x, filters, *bias, group=groups, **attributes)
    return g.op(
        "Conv", x, g.floats(outputs, channels // groups, *attributes["kernel_shape"]), *bias, group=groups, **attributes
    )


def pool(g, x, rank):
    kind, options = g.pick(("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}))
    attributes = window(g, rank - 2 or 1)
    # ONNX Runtime also takes a window that is larger than its input, which the specification does not.
    fits = all(
        k <= n for value in g.values[x] for k, n in zip(attributes["kernel_shape"], value.shape[2:], strict=False)
    )
    return g.op(kind, x, **attributes, **options) if fits else g.op("Identity", x)


def with_constant(g, x, rank):
    shape = [g.pick(1, 1, g.size(x, axis)) for axis in range(g.rng.randrange(rank), rank)]
    kind, operands = g.pick("Add", "Mul", "Sub", "Max", "PRelu"), [x, g.floats(*shape)]
    return g.op(kind, *(operands if kind == "PRelu" else g.rng.sample(operands, 2)))


def reshape(g, x, rank):
    shape, axes = g.op("Shape", x), g.rng.sample(range(rank), g.rng.randint(1, rank - 1))
    sizes = [g.op("Gather", shape, g.ints(axis)) for axis in axes]
    sizes.insert(g.rng.randint(0, len(sizes)), g.ints(-1))
    return g.op("Reshape", x, g.op("Concat", *sizes, axis=0), allowzero=1)


def cut(g, x, rank):
    bounds = [g.ints(g.pick(0, 1, 2, -1, -3, 99, -99)) for _ in range(2)]
    return g.op("Slice", x, *bounds, g.ints(g.rng.randrange(-rank, rank)), g.ints(g.pick(1, 1, 2, -1, -2)))


def pad(g, x, rank):
    pads = [g.pick(0, 0, 0, 1, 2) for _ in range(2 * rank)]
    mode = g.pick("constant", "constant", "edge", "reflect")
    return g.op("Pad", x, g.ints(*pads), mode=mode)


def resize(g, x, rank):
    scales = g.constant(np.float32([1, 1] + [g.pick(1, 2, 0.5, 1.5) for _ in range(rank - 2)]))
    mode = g.pick("half_pixel", "asymmetric", "align_corners")
    return g.op("Resize", x, "", scales, mode=g.pick("nearest", "linear"), coordinate_transformation_mode=mode)


def reduce(g, x, rank):
    axes = g.ints(*g.rng.sample(range(rank), g.rng.randint(1, 2)))
    return g.op(g.pick("ReduceMean", "ReduceMax", "ReduceSum"), x, axes, keepdims=g.pick(0, 1, 1))


def subgraph(g, inputs, build):
    """The nodes that `build` adds, as a graph. It gives the results."""
    outer, g.pending = g.pending, []
    outputs = [onnx.ValueInfoProto(name=name) for name in build()]
    nodes, g.pending = g.pending, outer
    return helper.make_graph(nodes, "inner", inputs, outputs)


def branch(g, x, rank):
    size = g.op("Gather", g.op("Shape", x), g.constant(np.int64(g.rng.randrange(rank))))
    sides = [subgraph(g, [], lambda: [g.op(g.pick("Sin", "Neg"), with_constant(g, x, rank))]) for _ in range(2)]
    return g.op(
        "If", g.op("Less", size, g.constant(np.int64(g.pick(1, 2, 4, 9)))), then_branch=sides[0], else_branch=sides[1]
    )


def loop(g, x, rank):
    turn, goes_on, own = names = [f"{name}{g.count}" for name in ("turn", "goes_on", "own")]
    types = [(onnx.TensorProto.INT64, []), (onnx.TensorProto.BOOL, []), (onnx.TensorProto.FLOAT, [None] * rank)]
    inputs = [helper.make_tensor_value_info(name, *kind) for name, kind in zip(names, types, strict=True)]

    def body():
        step = g.op("Mul", g.op("Cos", x), g.op("Cast", turn, to=onnx.TensorProto.FLOAT))
        return [g.op("Identity", goes_on), g.op("Add", g.op("Tanh", own), step)]

    turns = g.pick(g.constant(np.int64(2)), g.op("Gather", g.op("Shape", "x"), g.constant(np.int64(0))))
    return g.op("Loop", turns, g.constant(np.True_), x, body=subgraph(g, inputs, body))


def reads(nodes):
    """The names that nodes use, in their subgraphs too."""
    inner = [attribute.g.node for node in nodes for attribute in node.attribute if attribute.HasField("g")]
    return {name for node in nodes for name in node.input}.union(*map(reads, inner))


def recurrent(g, x, rank):
    kind, gates = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, width = g.pick("forward", "reverse", "bidirectional"), g.size(x, -1)
    sides = 1 + (direction == "bidirectional")
    weights = [g.floats(sides, gates * 3, width), g.floats(sides, gates * 3, 3), g.floats(sides, gates * 6)]
    return g.op(kind, g.op("Reshape", x, g.ints(0, -1, width)), *weights, hidden_size=3, direction=direction)


def top_k(g, x, rank):
    values = g.op("TopK", x, g.ints(2), axis=g.rng.randrange(rank), largest=g.pick(0, 1))
    g.pending[-1].output.append(f"{values}_at")
    return g.pick(values, g.op("Cast", f"{values}_at", to=onnx.TensorProto.FLOAT))


def integers(g, x, rank):
    whole = g.op("Cast", g.op("Add", g.op("Mul", x, g.floats(1)), g.constant(np.float32(7.45))), to=g.pick(6, 7))
    operand = g.op("CastLike", g.ints(g.pick(3, -2)), whole)
    return g.op("Cast", g.op(g.pick("Div", "Mod", "Mul", "Max"), whole, operand), to=onnx.TensorProto.FLOAT)


def grid_sample(g, x, rank):
    grid = g.op("Tile", g.floats(1, 3, 5, 2), g.op("Concat", g.op("Shape", x, end=1), g.ints(1, 1, 1), axis=0))
    return g.op("GridSample", x, grid, padding_mode=g.pick("zeros", "border"), align_corners=g.pick(0, 1))


def positions(g, x, rank):
    axis = g.rng.randrange(rank)
    return g.op("GatherElements", x, g.op(g.pick("ArgMax", "ArgMin"), g.op("Sin", x), axis=axis), axis=axis)


def normalization(g, x, rank):
    kind, vectors = g.pick(("InstanceNormalization", 2), ("BatchNormalization", 4))
    return g.op(kind, x, *(g.op("Abs", g.floats(g.size(x, 1))) for _ in range(vectors)), epsilon=0.1)


def number(g, value):
    return g.constant(np.float32(value))


def spelled(g, x, rank):
    """What the passes look for."""

    def layer_norm():
        wide = g.op("MatMul", x, g.floats(g.size(x, -1), 5))
        centred = g.op("Sub", wide, g.op("ReduceMean", wide, g.ints(-1)))
        variance = g.op("ReduceMean", g.op("Pow", centred, number(g, 2)), g.ints(-1))
        normal = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, number(g, 0.1))))
        return g.op("Add", g.op("Mul", normal, g.floats(5)), g.floats(5))

    def gelu():
        gate = g.op("Add", g.op("Erf", g.op("Div", x, number(g, 2**0.5))), number(g, 1))
        return g.op("Mul", g.op("Mul", x, gate), number(g, 0.5))

    def attention():
        scores = g.op("MatMul", x, g.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2]))
        return g.op("MatMul", g.op("Softmax", scores), x)

    def two_pads():
        return g.op("Pad", g.op("Pad", x, g.ints(*g.some(2 * rank, 0, 1))), g.ints(*g.some(2 * rank, 0, 1)))

    return g.pick(layer_norm, gelu, attention, two_pads)()


def guarded_mean(g, x, rank):
    axis = g.rng.randrange(rank)
    count = g.op("Max", g.op("Shape", x, start=axis, end=axis + 1), g.ints(1))
    return g.op("Div", g.op("ReduceSum", x, g.ints(axis)), g.op("Cast", count, to=onnx.TensorProto.FLOAT))


PROPOSALS = [
    *(spelled, spelled, guarded_mean),
    *(conv, conv, conv, pool, with_constant, with_constant, reshape, cut, pad, resize, reduce, branch, loop),
    *(recurrent, top_k, integers, grid_sample, positions, normalization),
    lambda g, x, rank: g.op("DFT", g.op("Unsqueeze", x, g.ints(-1)), axis=g.rng.randrange(1, rank)),
    lambda g, x, rank: g.op("Where", g.op("Less", x, g.floats(1)), x, g.other()),
    lambda g, x, rank: g.op(g.pick("Relu", "Sigmoid", "Tanh", "HardSwish", "Elu", "Abs", "Erf", "Identity"), x),
    lambda g, x, rank: g.op("Clip", x, g.constant(np.float32(0)), g.constant(np.float32(g.pick(6, 0.5)))),
    lambda g, x, rank: g.op(g.pick("Add", "Mul", "Sub", "Min"), x, g.other()),
    lambda g, x, rank: g.op("Add", g.other(), x),
    lambda g, x, rank: g.op("Concat", x, g.other(), axis=g.rng.randrange(rank)),
    lambda g, x, rank: g.op("Transpose", x, perm=g.rng.sample(range(rank), rank)),
    lambda g, x, rank: g.op("Softmax", x, axis=g.rng.randrange(rank)),
    lambda g, x, rank: g.op("MatMul", x, g.pick(g.other(), g.floats(g.size(x, -1), 3))),
    lambda g, x, rank: g.op("Gather", x, g.ints(0, -1), axis=g.rng.randrange(rank)),
    lambda g, x, rank: g.op("Trilu", x, upper=g.pick(0, 1)),
    lambda g, x, rank: g.op(
        "LayerNormalization", g.op("MatMul", x, g.floats(g.size(x, -1), 5)), g.floats(5), epsilon=0.1
    ),
    lambda g, x, rank: g.op("Einsum", x, x, equation=g.pick("...ij,...kj->...ik", "...i,...j->...ji")),
    lambda g, x, rank: g.op(g.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2),
    lambda g, x, rank: g.op("ScatterND", x, g.constant(np.int64([[0]])), g.op("Gather", g.op("Neg", x), g.ints(-1))),
    lambda g, x, rank: g.op("Unsqueeze", x, g.ints(g.rng.randrange(rank))),
    lambda g, x, rank: g.op("Expand", x, g.op("Shape", g.other())),
    lambda g, x, rank: g.op("Tile", x, g.ints(*[g.pick(1, 1, 2) for _ in range(rank)])),
    lambda g, x, rank: g.op("CumSum", x, g.constant(np.int64(g.rng.randrange(rank)))),
]
