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
        self.nodes = []
        self.constants = []
        self.pending = []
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


def window(graph, count):
    kernel = graph.some(count, 1, 3)
    pads = {"pads": [graph.rng.randrange(size) for size in kernel * 2]}
    strides = [graph.rng.randint(1, min(size + 1, 2)) for size in kernel]
    return {"kernel_shape": kernel, "strides": strides, **pads}


def conv(graph, x, rank):
    channels = graph.size(x, 1)
    attributes = window(graph, rank - 2 or 1)
    groups = graph.pick(1, 1, channels)
    outputs = groups * graph.rng.randint(1, 4)
    bias = graph.pick([], [graph.floats(outputs)])
    if graph.rng.random() < 0.2:
        filters = graph.floats(channels, outputs // groups, *attributes["kernel_shape"])
        return graph.op("ConvTranspose", x, filters, *bias, group=groups, **attributes)
    return graph.op(
        "Conv",
        x,
        graph.floats(outputs, channels // groups, *attributes["kernel_shape"]),
        *bias,
        group=groups,
        **attributes,
    )


def pool(graph, x, rank):
    kind, options = graph.pick(("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}))
    attributes = window(graph, rank - 2 or 1)
    # ONNX Runtime also takes a window that is larger than its input, which the specification does not.
    fits = all(
        extent <= n
        for value in graph.values[x]
        for extent, n in zip(attributes["kernel_shape"], value.shape[2:], strict=False)
    )
    return graph.op(kind, x, **attributes, **options) if fits else graph.op("Identity", x)


def with_constant(graph, x, rank):
    shape = [graph.pick(1, 1, graph.size(x, axis)) for axis in range(graph.rng.randrange(rank), rank)]
    kind = graph.pick("Add", "Mul", "Sub", "Max", "PRelu")
    operands = [x, graph.floats(*shape)]
    return graph.op(kind, *(operands if kind == "PRelu" else graph.rng.sample(operands, 2)))


def reshape(graph, x, rank):
    shape = graph.op("Shape", x)
    axes = graph.rng.sample(range(rank), graph.rng.randint(1, rank - 1))
    sizes = [graph.op("Gather", shape, graph.ints(axis)) for axis in axes]
    sizes.insert(graph.rng.randint(0, len(sizes)), graph.ints(-1))
    return graph.op("Reshape", x, graph.op("Concat", *sizes, axis=0), allowzero=1)


def cut(graph, x, rank):
    bounds = [graph.ints(graph.pick(0, 1, 2, -1, -3, 99, -99)) for _ in range(2)]
    return graph.op(
        "Slice", x, *bounds, graph.ints(graph.rng.randrange(-rank, rank)), graph.ints(graph.pick(1, 1, 2, -1, -2))
    )


def pad(graph, x, rank):
    pads = [graph.pick(0, 0, 0, 1, 2) for _ in range(2 * rank)]
    mode = graph.pick("constant", "constant", "edge", "reflect")
    return graph.op("Pad", x, graph.ints(*pads), mode=mode)


def resize(graph, x, rank):
    scales = graph.constant(np.float32([1, 1] + [graph.pick(1, 2, 0.5, 1.5) for _ in range(rank - 2)]))
    mode = graph.pick("half_pixel", "asymmetric", "align_corners")
    return graph.op("Resize", x, "", scales, mode=graph.pick("nearest", "linear"), coordinate_transformation_mode=mode)


def reduce(graph, x, rank):
    axes = graph.ints(*graph.rng.sample(range(rank), graph.rng.randint(1, 2)))
    return graph.op(graph.pick("ReduceMean", "ReduceMax", "ReduceSum"), x, axes, keepdims=graph.pick(0, 1, 1))


def subgraph(graph, inputs, build):
    """Collects the nodes that `build` adds into a subgraph, whose outputs are the names that `build` returns."""
    outer = graph.pending
    graph.pending = []
    outputs = [onnx.ValueInfoProto(name=name) for name in build()]
    nodes = graph.pending
    graph.pending = outer
    return helper.make_graph(nodes, "inner", inputs, outputs)


def branch(graph, x, rank):
    size = graph.op("Gather", graph.op("Shape", x), graph.constant(np.int64(graph.rng.randrange(rank))))
    sides = [
        subgraph(graph, [], lambda: [graph.op(graph.pick("Sin", "Neg"), with_constant(graph, x, rank))])
        for _ in range(2)
    ]
    return graph.op(
        "If",
        graph.op("Less", size, graph.constant(np.int64(graph.pick(1, 2, 4, 9)))),
        then_branch=sides[0],
        else_branch=sides[1],
    )


def loop(graph, x, rank):
    turn, goes_on, carried = names = [f"{name}{graph.count}" for name in ("turn", "goes_on", "own")]
    types = [(onnx.TensorProto.INT64, []), (onnx.TensorProto.BOOL, []), (onnx.TensorProto.FLOAT, [None] * rank)]
    inputs = [helper.make_tensor_value_info(name, *kind) for name, kind in zip(names, types, strict=True)]

    def body():
        step = graph.op("Mul", graph.op("Cos", x), graph.op("Cast", turn, to=onnx.TensorProto.FLOAT))
        return [graph.op("Identity", goes_on), graph.op("Add", graph.op("Tanh", carried), step)]

    turns = graph.pick(
        graph.constant(np.int64(2)), graph.op("Gather", graph.op("Shape", "x"), graph.constant(np.int64(0)))
    )
    return graph.op("Loop", turns, graph.constant(np.True_), x, body=subgraph(graph, inputs, body))


def reads(nodes):
    """The names that nodes use, in their subgraphs too."""
    inner = [attribute.g.node for node in nodes for attribute in node.attribute if attribute.HasField("g")]
    return {name for node in nodes for name in node.input}.union(*map(reads, inner))


def recurrent(graph, x, rank):
    kind, gates = graph.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction = graph.pick("forward", "reverse", "bidirectional")
    width = graph.size(x, -1)
    sides = 1 + (direction == "bidirectional")
    weights = [graph.floats(sides, gates * 3, width), graph.floats(sides, gates * 3, 3), graph.floats(sides, gates * 6)]
    return graph.op(
        kind, graph.op("Reshape", x, graph.ints(0, -1, width)), *weights, hidden_size=3, direction=direction
    )


def top_k(graph, x, rank):
    values = graph.op("TopK", x, graph.ints(2), axis=graph.rng.randrange(rank), largest=graph.pick(0, 1))
    graph.pending[-1].output.append(f"{values}_at")
    return graph.pick(values, graph.op("Cast", f"{values}_at", to=onnx.TensorProto.FLOAT))


def integers(graph, x, rank):
    whole = graph.op(
        "Cast",
        graph.op("Add", graph.op("Mul", x, graph.floats(1)), graph.constant(np.float32(7.45))),
        to=graph.pick(6, 7),
    )
    operand = graph.op("CastLike", graph.ints(graph.pick(3, -2)), whole)
    return graph.op("Cast", graph.op(graph.pick("Div", "Mod", "Mul", "Max"), whole, operand), to=onnx.TensorProto.FLOAT)


def grid_sample(graph, x, rank):
    grid = graph.op(
        "Tile", graph.floats(1, 3, 5, 2), graph.op("Concat", graph.op("Shape", x, end=1), graph.ints(1, 1, 1), axis=0)
    )
    return graph.op("GridSample", x, grid, padding_mode=graph.pick("zeros", "border"), align_corners=graph.pick(0, 1))


def positions(graph, x, rank):
    axis = graph.rng.randrange(rank)
    return graph.op(
        "GatherElements", x, graph.op(graph.pick("ArgMax", "ArgMin"), graph.op("Sin", x), axis=axis), axis=axis
    )


def normalization(graph, x, rank):
    kind, vectors = graph.pick(("InstanceNormalization", 2), ("BatchNormalization", 4))
    return graph.op(kind, x, *(graph.op("Abs", graph.floats(graph.size(x, 1))) for _ in range(vectors)), epsilon=0.1)


def number(graph, value):
    return graph.constant(np.float32(value))


def spelled(graph, x, rank):
    """Proposes a pattern of several ops that the passes recognize."""

    def layer_norm():
        wide = graph.op("MatMul", x, graph.floats(graph.size(x, -1), 5))
        centred = graph.op("Sub", wide, graph.op("ReduceMean", wide, graph.ints(-1)))
        variance = graph.op("ReduceMean", graph.op("Pow", centred, number(graph, 2)), graph.ints(-1))
        normal = graph.op("Div", centred, graph.op("Sqrt", graph.op("Add", variance, number(graph, 0.1))))
        return graph.op("Add", graph.op("Mul", normal, graph.floats(5)), graph.floats(5))

    def gelu():
        gate = graph.op("Add", graph.op("Erf", graph.op("Div", x, number(graph, 2**0.5))), number(graph, 1))
        return graph.op("Mul", graph.op("Mul", x, gate), number(graph, 0.5))

    def attention():
        scores = graph.op("MatMul", x, graph.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2]))
        return graph.op("MatMul", graph.op("Softmax", scores), x)

    def two_pads():
        return graph.op(
            "Pad", graph.op("Pad", x, graph.ints(*graph.some(2 * rank, 0, 1))), graph.ints(*graph.some(2 * rank, 0, 1))
        )

    return graph.pick(layer_norm, gelu, attention, two_pads)()


def guarded_mean(graph, x, rank):
    axis = graph.rng.randrange(rank)
    count = graph.op("Max", graph.op("Shape", x, start=axis, end=axis + 1), graph.ints(1))
    return graph.op(
        "Div", graph.op("ReduceSum", x, graph.ints(axis)), graph.op("Cast", count, to=onnx.TensorProto.FLOAT)
    )


PROPOSALS = [
    *(spelled, spelled, guarded_mean),
    *(conv, conv, conv, pool, with_constant, with_constant, reshape, cut, pad, resize, reduce, branch, loop),
    *(recurrent, top_k, integers, grid_sample, positions, normalization),
    lambda graph, x, rank: graph.op("DFT", graph.op("Unsqueeze", x, graph.ints(-1)), axis=graph.rng.randrange(1, rank)),
    lambda graph, x, rank: graph.op("Where", graph.op("Less", x, graph.floats(1)), x, graph.other()),
    lambda graph, x, rank: graph.op(
        graph.pick("Relu", "Sigmoid", "Tanh", "HardSwish", "Elu", "Abs", "Erf", "Identity"), x
    ),
    lambda graph, x, rank: graph.op(
        "Clip", x, graph.constant(np.float32(0)), graph.constant(np.float32(graph.pick(6, 0.5)))
    ),
    lambda graph, x, rank: graph.op(graph.pick("Add", "Mul", "Sub", "Min"), x, graph.other()),
    lambda graph, x, rank: graph.op("Add", graph.other(), x),
    lambda graph, x, rank: graph.op("Concat", x, graph.other(), axis=graph.rng.randrange(rank)),
    lambda graph, x, rank: graph.op("Transpose", x, perm=graph.rng.sample(range(rank), rank)),
    lambda graph, x, rank: graph.op("Softmax", x, axis=graph.rng.randrange(rank)),
    lambda graph, x, rank: graph.op("MatMul", x, graph.pick(graph.other(), graph.floats(graph.size(x, -1), 3))),
    lambda graph, x, rank: graph.op("Gather", x, graph.ints(0, -1), axis=graph.rng.randrange(rank)),
    lambda graph, x, rank: graph.op("Trilu", x, upper=graph.pick(0, 1)),
    lambda graph, x, rank: graph.op(
        "LayerNormalization", graph.op("MatMul", x, graph.floats(graph.size(x, -1), 5)), graph.floats(5), epsilon=0.1
    ),
    lambda graph, x, rank: graph.op("Einsum", x, x, equation=graph.pick("...ij,...kj->...ik", "...i,...j->...ji")),
    lambda graph, x, rank: graph.op(graph.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2),
    lambda graph, x, rank: graph.op(
        "ScatterND", x, graph.constant(np.int64([[0]])), graph.op("Gather", graph.op("Neg", x), graph.ints(-1))
    ),
    lambda graph, x, rank: graph.op("Unsqueeze", x, graph.ints(graph.rng.randrange(rank))),
    lambda graph, x, rank: graph.op("Expand", x, graph.op("Shape", graph.other())),
    lambda graph, x, rank: graph.op("Tile", x, graph.ints(*[graph.pick(1, 1, 2) for _ in range(rank)])),
    lambda graph, x, rank: graph.op("CumSum", x, graph.constant(np.int64(graph.rng.randrange(rank)))),
]
