"""ONNX graphs with free dimensions, in ONNX's text syntax."""

from dataclasses import dataclass, field

import numpy as np
import onnx

from harness.checks import Case, random_inputs

SIZES = [{"n": 1, "h": 9, "w": 12}, {"n": 3, "h": 14, "w": 7}]


@dataclass
class Graph:
    #: The inputs, as in `float[n,4] x`. Every value that no node uses is an output.
    inputs: str
    body: str
    #: The shapes of seeded float weights, by name.
    weights: dict = field(default_factory=dict)
    opset: int = 17
    has_unknown_sizes: bool = False
    #: Definitions in the domain `local`.
    functions: str = ""

    def model(self):
        header = f'<ir_version: 8, opset_import: ["": {self.opset}, "com.microsoft": 1, "local": 1]>'
        model = onnx.parser.parse_model(f"{header} main ({self.inputs}) => () {{ {self.body} }} {self.functions}")
        used = {name for node in model.graph.node for name in node.input}
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output if name not in used
        )
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(value, name) for name, value in random_inputs(self.weights).items()
        )
        return model

    def case(self, folder):
        model = self.model()
        path = folder / "model.onnx"
        onnx.save(model, path)

        def spec(value, sizes):
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in value.type.tensor_type.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            return (shape, dtype, -1, 1) if np.issubdtype(dtype, np.floating) else (shape, dtype, -3, 3)

        input_sets = [random_inputs({value.name: spec(value, sizes) for value in model.graph.input}) for sizes in SIZES]
        return Case(path, input_sets, has_unknown_sizes=self.has_unknown_sizes)


def ints(name, *values):
    return f"{name} = Constant<value = int64[{len(values)}] {{{', '.join(map(str, values))}}}>() "


def floats(name, *values):
    return f"{name} = Constant<value = float[{len(values)}] {{{', '.join(map(str, values))}}}>() "


def numbered(template, variants):
    return " ".join(template.replace("@", str(at)).replace("#", variant) for at, variant in enumerate(variants))


IMAGE = "float[n,4,h,w] x"
COORDINATES = ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
RESIZE_MODES = [
    f'mode = "{mode}", nearest_mode = "{rounding}", coordinate_transformation_mode = "{coordinates}"'
    for mode, rounding in [
        ("linear", "floor"),
        ("nearest", "floor"),
        ("nearest", "round_prefer_floor"),
        ("nearest", "ceil"),
    ]
    for coordinates in COORDINATES
]
WINDOWS = [
    "pads = [1,1,1,1], strides = [2,2]",
    "pads = [0,2,1,0]",
    'auto_pad = "SAME_UPPER", strides = [2,2]',
    'auto_pad = "SAME_LOWER", strides = [2,2]',
]

GRAPHS = {
    "convolutions": Graph(
        IMAGE,
        numbered("y@ = Conv<#>(x, k, b)", [*WINDOWS, "dilations = [2,1], pads = [2,1,2,1]"]),
        {"k": [6, 4, 3, 3], "b": [6]},
    ),
    "groups": Graph(
        IMAGE,
        "a = Conv<group = 2>(x, k) b = Conv<group = 4, pads = [1,1,1,1]>(x, d)",
        {"k": [6, 2, 3, 3], "d": [8, 1, 3, 3]},
    ),
    "sequences": Graph(
        "float[n,4,h] x",
        """a = Conv<pads = [2,2], dilations = [2]>(x, k) b = Relu(a) c = MaxPool<kernel_shape = [2], strides = [2]>(b)
        y = ConvTranspose<strides = [2], pads = [1,1]>(c, t)""",
        {"k": [5, 4, 3], "t": [5, 3, 4]},
    ),
    "transposed": Graph(
        IMAGE,
        numbered(
            "y@ = ConvTranspose<#>(x, k, b)",
            [
                "strides = [2,2], pads = [1,1,1,1]",
                "strides = [3,3], pads = [1,1,1,1]",
                "strides = [2,2], pads = [1,1,1,1], output_padding = [1,1]",
                "dilations = [2,2]",
                'strides = [2,2], auto_pad = "SAME_UPPER"',
            ],
        )
        + " g = ConvTranspose<group = 2, strides = [2,1]>(x, k)",
        {"k": [4, 3, 3, 3], "b": [3]},
    ),
    "max_pools": Graph(
        IMAGE, numbered("y@ = MaxPool<kernel_shape = [3,3], #>(x)", [*WINDOWS, "strides = [2,2], ceil_mode = 1"])
    ),
    "average_pools": Graph(
        IMAGE,
        numbered(
            "y@ = AveragePool<kernel_shape = [3,3], #>(x) "
            "z@ = AveragePool<kernel_shape = [3,3], count_include_pad = 1, #>(x)",
            [*WINDOWS, "strides = [2,2], pads = [1,1,1,1], ceil_mode = 1"],
        ),
        opset=19,
    ),
    "resize_by_two": Graph(IMAGE, floats("s", 1, 1, 2, 2) + numbered("y@ = Resize<#>(x, , s)", RESIZE_MODES)),
    "resize_by_fractions": Graph(IMAGE, floats("s", 1, 1, 1.5, 0.5) + numbered("y@ = Resize<#>(x, , s)", RESIZE_MODES)),
    "resize_to_sizes": Graph(
        "float[2,3,5,8] x",
        ints("s", 2, 3, 11, 3) + numbered("y@ = Resize<#>(x, , , s)", [*RESIZE_MODES, 'mode = "cubic"']),
    ),
    "upsample": Graph(
        IMAGE, floats("s", 1, 1, 2, 3) + 'a = Upsample(x, s) b = Upsample<mode = "linear">(x, s)', opset=9
    ),
    "normalisation": Graph(
        IMAGE,
        """c = Conv(x, k) v = Abs(s) a = BatchNormalization(c, s, b, b, v) i = InstanceNormalization(x, s, b)
        t = Transpose<perm = [0,2,3,1]>(x) l = LayerNormalization(t, s, b) r = LRN<size = 3>(x) p = PRelu(x, q)""",
        {"k": [4, 4, 1, 1], "s": [4], "b": [4], "q": [4, 1, 1]},
    ),
    "old_softmax": Graph(
        IMAGE, "a = Softmax(x) b = LogSoftmax<axis = 2>(x) c = Clip<min = -0.2, max = 0.5>(x)", opset=9
    ),
    "channel_shuffle": Graph(
        IMAGE,
        ints("two", 2, 2)
        + ints("at", 0)
        + ints("one", 1)
        + ints("from", 2)
        + ints("to", 4)
        + """c = Conv(x, k) s = Shape(c) batch = Slice(s, at, one) space = Slice(s, from, to)
        split = Concat<axis = 0>(batch, two, space) g = Reshape(c, split) t = Transpose<perm = [0,2,1,3,4]>(g)
        m = Reshape(t, s) a, b = Split<axis = 1>(m) j = Concat<axis = 1>(b, a) y = Conv(j, k)""",
        {"k": [4, 4, 1, 1]},
    ),
    "pixel_shuffle": Graph(
        "float[n,8,h,w] x", 'a = DepthToSpace<blocksize = 2>(x) b = DepthToSpace<blocksize = 2, mode = "CRD">(x)'
    ),
    "pads": Graph(
        IMAGE,
        ints("p", 0, 0, 2, 1, 0, 0, 0, 3)
        + ints("crop", 0, 0, -1, 1, 0, 0, 2, -2)
        + numbered('y@ = Pad<mode = "#">(x, p)', ["constant", "reflect", "edge", "wrap"])
        + " z = Pad(x, crop)",
        opset=19,
    ),
    "negative_indices": Graph(
        "float[n,5,4] x, int64[n,2,4] i", "a = Gather<axis = 1>(x, i) b = GatherElements<axis = 1>(x, i)"
    ),
    "half_precision": Graph("float16[n,6] x", "a = Mul(x, x) b = Tanh(a) t = Transpose(b) y = MatMul(x, t)"),
    "sizes_through_floats": Graph(
        IMAGE,
        floats("by", 1, 1, 0.5, 1.5)
        + "s = Shape(x) f = Cast<to = 1>(s) m = Mul(f, by) r = Floor(m) i = Cast<to = 7>(r) "
        + 'y = Resize<mode = "linear">(x, , , i)',
        has_unknown_sizes=True,
    ),
    "reshape_of_a_value_still_in_use": Graph(
        "float[n,6] x",
        ints("axis", 1) + "a = Sin(x) b = Add(a, x) c = Unsqueeze(b, axis) d = Softmax(c) y = Cos(d) z = Cos(b)",
    ),
    # From here on, models that other tools got wrong.
    "reshape_after_conv": Graph(
        "float[1,3,20,20] x", ints("s", 1, 800, 10) + "c = Conv(x, k) y = Reshape(c, s)", {"k": [20, 3, 1, 1]}
    ),
    "channels_last_input": Graph(
        "float[1,24,32,3] x", "t = Transpose<perm = [0,3,1,2]>(x) y = Conv(t, k)", {"k": [4, 3, 3, 3]}
    ),
    "reshape_from_shape": Graph(
        "float[n,h,2,3] x",
        ints("first", 0)
        + ints("second", 1)
        + ints("rest", -1)
        + "s = Shape(x) a = Gather(s, first) b = Gather(s, second) t = Concat<axis = 0>(a, b, rest) y = Reshape(x, t)",
    ),
    "lstm": Graph(
        "float[h,n,4] x, float[2,n,3] s",
        'a, b, c = LSTM<hidden_size = 3, direction = "bidirectional", clip = 1.0>(x, w, r, bias, , s, s, p)',
        {"w": [2, 12, 4], "r": [2, 12, 3], "bias": [2, 24], "p": [2, 9]},
    ),
    "gru_and_rnn": Graph(
        "float[h,3,4] x",
        "lengths = Constant<value = int32[3] {9, 2, 5}>() "
        'a, b = GRU<hidden_size = 2, direction = "reverse", linear_before_reset = 1>(x, w, r, bias, lengths) '
        'c, d = GRU<hidden_size = 2>(x, w, r, bias) e, f = RNN<hidden_size = 2, activations = ["Relu"]>(x, u, v)',
        {"w": [1, 6, 4], "r": [1, 6, 2], "bias": [1, 12], "u": [1, 2, 4], "v": [1, 2, 2]},
    ),
    "volumes": Graph(
        "float[n,4,5,h,6] x",
        """a = MaxPool<kernel_shape = [2,3,2], strides = [2,2,1], pads = [1,0,0,0,1,1], ceil_mode = 1>(x)
        b = AveragePool<kernel_shape = [2,3,2], strides = [1,2,2], auto_pad = "SAME_UPPER">(x)
        c = Conv<group = 2>(x, k, v) d = ConvTranspose<strides = [2,1,3], pads = [1,0,1,0,1,1], group = 2>(x, k, v)""",
        {"k": [4, 2, 2, 3, 3], "v": [4]},
    ),
    "dilated_pools": Graph(
        IMAGE,
        """a = MaxPool<kernel_shape = [2,3], dilations = [3,2], pads = [1,1,0,1]>(x)
        b = AveragePool<kernel_shape = [3,2], dilations = [2,2], strides = [2,1]>(x)""",
        opset=19,
    ),
    "seven_axes": Graph(
        "float[n,2,3,2,h,2,3] x",
        ints("pads", 0, 1, 0, 0, 2, 0, 1, 0, 0, 0, 1, 0, 0, 1)
        + ints("starts", 1, 1)
        + ints("ends", 9, 3)
        + ints("axes", 4, 6)
        + "a = Transpose<perm = [6,4,2,0,5,3,1]>(x) b = Pad(x, pads) c = Slice(x, starts, ends, axes) d = MatMul(x, k) "
        + "e = ReduceMean<axes = [1,4]>(x) f = Tanh(x) g = Softmax<axis = 2>(x) i = Concat<axis = 3>(x, f)",
        {"k": [3, 1, 1, 3, 2]},
    ),
    "local_functions": Graph(
        "float[n,4] x",
        "a = local.Twice<slope = 0.3>(x) b = local.Leak<slope = 0.6>(a) y = Add(b, x)",
        functions='<domain: "local", opset_import: ["": 17]> '
        "Leak<slope>(p) => (q) { x = Neg(p) q = LeakyRelu<alpha: float = @slope>(x) } "
        '<domain: "local", opset_import: ["": 17, "local": 1]> '
        "Twice<slope>(p) => (q) { x = local.Leak<slope: float = @slope>(p) q = local.Leak<slope = 0.1>(x) }",
    ),
    "microsoft_fusions": Graph(
        "float[n,h,4] x, float[n,4] rows, float[n,4,h,w] image",
        """a = com.microsoft.BiasGelu(x, v) b = com.microsoft.FastGelu(x, v) c = com.microsoft.QuickGelu(x)
        d = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(x, x) e = SimplifiedLayerNormalization(x, v)
        f = com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2>(rows, m, v)
        g = com.microsoft.FusedConv<activation = "Clip", activation_params = [-0.5, 1.0]>(image, k, v)
        i = com.microsoft.SkipLayerNormalization(a, x, v, u, v)
        j = com.microsoft.SkipSimplifiedLayerNormalization(b, x, v)""",
        {"v": [4], "u": [4], "m": [4, 4], "k": [4, 4, 3, 3]},
    ),
    "microsoft_attention": Graph(
        "float[n,h,4] x, float[n,w,4] other, int32[n,h] ids",
        """positive = Abs(ids) kept = Sign(positive)
        e, lengths = com.microsoft.EmbedLayerNormalization(positive, , words, places, , v, v, kept)
        a = com.microsoft.Attention<num_heads = 2>(e, m, bias, kept)
        b = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, m, bias)
        c = com.microsoft.MultiHeadAttention<num_heads = 2>(x, other, other, bias)""",
        {"words": [4, 4], "places": [16, 4], "v": [4], "m": [4, 12], "bias": [12]},
    ),
    "microsoft_rotary": Graph(
        "float[n,2,h,4] x",
        ints("start", 1) + "y = com.microsoft.RotaryEmbedding<interleaved = 1>(x, start, cosines, sines)",
        {"cosines": [16, 2], "sines": [16, 2]},
    ),
    "lists": Graph(
        IMAGE,
        ints("lengths", 1, 3)
        + """last = Constant<value = int64 {-1}>() two = Constant<value = int64 {3}>()
        s = SplitToSequence<axis = 1>(x, lengths) a = SequenceAt(s, last) t = SequenceInsert(s, x, last)
        u = SequenceErase(t) b = ConcatFromSequence<axis = 1>(u) c = SequenceLength(t) negated = Neg(x)
        v = SequenceConstruct(x, negated) d = ConcatFromSequence<axis = -1, new_axis = 1>(v)
        rows = SplitToSequence<axis = 2, keepdims = 0>(x) fewer = SequenceErase(rows, two) row = SequenceAt(rows, last)
        more = SequenceInsert(fewer, row, last) e = ConcatFromSequence<axis = 0, new_axis = 1>(more)
        held = Optional(x) f = OptionalHasElement(held) g = OptionalGetElement(held)""",
    ),
    "uneven_sequences": Graph(
        IMAGE,
        """last = Constant<value = int64 {-1}>() step = Constant<value = int64 {4}>()
        first = Constant<value = int64 {0}>()
        s = SplitToSequence<axis = 2>(x, step) a = SequenceAt(s, last) t = SequenceErase(s, first)
        b = ConcatFromSequence<axis = 2>(t)""",
        has_unknown_sizes=True,
    ),
    "sequence_in_a_loop": Graph(
        "float[n,h] x",
        """empty = SequenceEmpty() first = SequenceInsert(empty, x)
        turns = Constant<value = int64 {3}>() yes = Constant<value = bool {1}>()
        s = Loop(turns, yes, first)
        <body = turn (int64 i, bool on, seq(float[?,?]) carried) => (bool again, seq(float[?,?]) next) {
            again = Identity(on) scale = Cast<to = 1>(i) item = Mul(x, scale) next = SequenceInsert(carried, item)
        }> y = ConcatFromSequence<axis = 1>(s)""",
        has_unknown_sizes=True,
    ),
    "roi_pool": Graph(
        IMAGE,
        "rois = Constant<value = float[3,5] {0,1,2,11,9, 0,-3,0,4,30, 0,40,40,50,50}>() "
        "y = MaxRoiPool<pooled_shape = [2,3], spatial_scale = 0.5>(x, rois)",
    ),
    "inverse": Graph("float[n,3,3] x", "y = com.microsoft.Inverse(x)"),
    "tiled_constant": Graph(
        "float[1,72,128,16] x", ints("r", 1, 72, 128, 1) + "t = Tile(c, r) y = Add(x, t)", {"c": [1, 1, 1, 16]}
    ),
}
