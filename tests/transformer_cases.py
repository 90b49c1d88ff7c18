"""ONNX models of attention, its caches, RMS normalisation and rotary embedding, each with inputs at several sizes."""

from dataclasses import dataclass

import numpy as np
import onnx

from cases.onnx_cases import Graph, floats, ints
from harness.checks import Case, random_inputs


@dataclass
class Model:
    graph: Graph
    #: The specs of the inputs, as `random_inputs` takes them, for each run.
    runs: list
    #: All the ops of its conversion to ONNX, where that is known to keep them whole.
    kept_ops: dict | None = None

    def case(self, folder):
        path = folder / "model.onnx"
        model = self.graph.model()
        outputs = [port.name for port in model.graph.output if port.name]
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        # ONNX Runtime infers no type for these outputs of its ops.
        for name in {"scores", "sum"}.intersection(outputs):
            model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        onnx.save(model, path)
        return Case(path, [random_inputs(specs) for specs in self.runs], has_unknown_sizes=True)


def int32(*values):
    return np.array(values, np.int32)


def flags(*shape):
    return np.random.default_rng(1).random(shape) < 0.7


def with_past(attributes="is_causal = 1", opset=23, dtype="float"):
    """Eight heads share two. The steps are a prompt, one token over several tiles of keys, and a chunk."""
    inputs = f"{dtype}[n,s,256] q, {dtype}[n,s,64] k, {dtype}[n,s,64] v, {dtype}[n,2,p,32] pk, {dtype}[n,2,p,32] pv"
    body = f"y, keys, values = Attention<q_num_heads = 8, kv_num_heads = 2, {attributes}>(q, k, v, , pk, pv)"
    element = np.float32 if dtype == "float" else np.float16
    runs = []
    for n, s, p in [(2, 37, 1), (1, 1, 150), (2, 3, 70)]:
        shapes = {"q": [n, s, 256], "k": [n, s, 64], "v": [n, s, 64], "pk": [n, 2, p, 32], "pv": [n, 2, p, 32]}
        runs.append({name: (shape, element, -2, 2) for name, shape in shapes.items()})
    return Model(Graph(inputs, body, opset=opset), runs, {"Attention": 1})


def masked(dtype):
    """Its sizes fill no vector, and some of its queries see no key."""
    inputs = f"float[n,6,s,5] q, float[n,3,t,5] k, float[n,3,t,7] v, {dtype}[n,1,s,t] mask"
    runs = []
    for n, s, t in [(2, 19, 131), (1, 1, 3)]:
        is_seen = flags(n, 1, s, t)
        is_seen[0, 0, s // 2] = False
        is_seen[-1, 0, -1, : t // 2] = False
        mask = is_seen if dtype == "bool" else np.where(is_seen, flags(t)[::-1], -np.inf).astype(np.float32)
        runs.append({"q": [n, 6, s, 5], "k": [n, 3, t, 5], "v": [n, 3, t, 7], "mask": mask})
    return Model(Graph(inputs, "y = Attention<scale = 3.0>(q, k, v, mask)", opset=24), runs, {"Attention": 1})


def fixed_cache(batch):
    inputs = f"float[{batch},4,s,32] q, float[{batch},2,s,32] k, float[{batch},2,s,32] v, "
    inputs += f"float[{batch},2,80,32] pk, float[{batch},2,80,32] pv, int64[{batch}] at, int64[{batch}] lengths"
    body = """keys = TensorScatter(pk, k, at) values = TensorScatter(pv, v, at)
        y = Attention<is_causal = 1>(q, keys, values, , , , lengths) nk = Identity(keys) nv = Identity(values)"""
    runs = []
    for s, starts in [(1, [79, 3]), (5, [0, 66])]:
        shapes = {
            "q": [2, 4, s, 32],
            "k": [2, 2, s, 32],
            "v": [2, 2, s, 32],
            "pk": [2, 2, 80, 32],
            "pv": [2, 2, 80, 32],
        }
        runs.append(shapes | {"at": np.array(starts), "lengths": np.array(starts) + s})
    return Model(Graph(inputs, body, opset=24), runs, {"Attention": 1, "TensorScatter": 2})


#: A step's tokens, the length of the past tensors, and each sequence's length after it.
GROWING_STEPS = [(9, 0, [9, 9]), (1, 70, [71, 71]), (3, 8, [11])]
#: Past the tokens, the buffers hold zeros. ONNX Runtime leaves those there only where it does not share them.
BUFFERED_STEPS = [(4, 80, [4, 4]), (1, 80, [80, 5]), (3, 80, [68])]


def grouped_query(attributes="", further="", steps=GROWING_STEPS, is_packed=False, weights=None, outputs=""):
    """`further` names the inputs after the total length. Among them may be `positions` and `bias`."""
    tokens = {"qkv": 256} if is_packed else {"q": 128, "k": 64, "v": 64}
    inputs = [f"float[n,s,{width}] {name}" for name, width in tokens.items()]
    inputs += ["float[n,2,p,32] pk", "float[n,2,p,32] pv", "int32[n] last", "int32 total"]
    inputs += [port for port in ("int64[n,s] positions", "float[n,1,s,t] bias") if port.split()[1] in further]
    body = (
        f"y, keys, values {outputs} = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2 {attributes}>"
    )
    body += f"({'qkv, , ' if is_packed else 'q, k, v'}, pk, pv, last, total {further})"
    runs = []
    for s, p, lengths in steps:
        n = len(lengths)
        is_past = np.arange(p)[:, None] < int32(*lengths).reshape(n, 1, 1, 1) - s
        pasts = {
            name: past * is_past for name, past in random_inputs({"pk": [n, 2, p, 32], "pv": [n, 2, p, 32]}).items()
        }
        specs = {name: ([n, s, width], np.float32, -2, 2) for name, width in tokens.items()} | pasts
        specs |= {"last": int32(*lengths) - 1, "total": np.array(max(lengths), np.int32)}
        optional = {"positions": ([n, s], np.int64, 0, 60), "bias": [n, 1, s, max(lengths)]}
        runs.append(specs | {name: spec for name, spec in optional.items() if name in further})
    return Model(Graph(", ".join(inputs), body, weights or {}, opset=21), runs)


TABLES = {"cos": [90, 16], "sin": [90, 16]}
PARTIAL_TABLES = {"cos": [90, 8], "sin": [90, 8]}


def multi_head(inputs, operands, specs, attributes="", outputs="y", weights=None):
    body = f"{outputs} = com.microsoft.MultiHeadAttention<num_heads = 2 {attributes}>({operands})"
    return Model(Graph(inputs, body, weights or {}), [specs])


TOKENS = "float[2,5,16] q, float[2,5,16] k, float[2,5,16] v"
TOKEN_SPECS = {name: [2, 5, 16] for name in "qkv"}
PAST_SPECS = {"pk": [2, 2, 3, 8], "pv": [2, 2, 3, 8]}


def quantized(name, dtype, scales, zero_point):
    """The integers, the scale and the zero point of the weight `name`, as `name_q`, `name_s` and `name_z`."""
    count = f"[{len(scales)}]" if len(scales) > 1 else ""
    text = f"{name}_s = Constant<value = float{count} {{{', '.join(map(str, scales))}}}>() "
    text += f"{name}_z = Constant<value = {dtype}{count} {{{', '.join([str(zero_point)] * len(scales))}}}>() "
    return text + f"{name}_q = QuantizeLinear<axis = -1>({name}, {name}_s, {name}_z) "


def quantized_attention(dtype, scales, zero_point, attributes=""):
    body = "xq, xs, xz = DynamicQuantizeLinear(x) " + quantized("w", dtype, scales, zero_point)
    body += f"y = com.microsoft.QAttention<num_heads = 2 {attributes}>(xq, w_q, b, xs, w_s, mask, xz, w_z)"
    graph = Graph("float[n,s,16] x, int32[n] mask", body, {"w": [16, 48], "b": [48]})
    return Model(graph, [{"x": [2, 7, 16], "mask": int32(7, 4)}])


def quantized_embedding():
    weights = {"words": [11, 8], "places": [9, 8], "segments": [2, 8], "gamma": [8], "beta": [8]}
    body = "".join(quantized(name, "uint8", [0.008 + 0.001 * at], 125 + at) for at, name in enumerate(weights))
    integers, scales, zero_points = (", ".join(f"{name}_{part}" for name in weights) for part in "qsz")
    body += (
        f"y, lengths = com.microsoft.QEmbedLayerNormalization(ids, kinds, {integers}, mask, {scales}, {zero_points})"
    )
    specs = {"ids": ([2, 3], np.int32, 0, 11), "kinds": ([2, 3], np.int32, 0, 2), "mask": int32([1, 1, 1], [1, 0, 0])}
    return Model(Graph("int32[n,s] ids, int32[n,s] kinds, int32[n,s] mask", body, weights), [specs])


def rotary(shape, attributes, pairs):
    graph = Graph(
        f"float[{shape}] x, int64[2,5] at",
        f"y = RotaryEmbedding<{attributes}>(x, cos, sin, at)",
        {"cos": [9, pairs], "sin": [9, pairs]},
        opset=23,
    )
    specs = {"x": list(map(int, shape.split(","))), "at": ([2, 5], np.int64, 0, 9)}
    return Model(graph, [specs], {"RotaryEmbedding": 1})


MODELS = {
    "causal": with_past(),
    "causal_halves": with_past(dtype="float16"),
    "capped_window": with_past("is_causal = 1, left_window_size = 20, softcap = 1.5", opset=25),
    "two_sided_window": with_past("left_window_size = 2, right_window_size = 1", opset=25),
    "boolean_mask": masked("bool"),
    "added_mask": masked("float"),
    "fixed_cache": fixed_cache(2),
    "fixed_cache_of_any_batch": fixed_cache("n"),
    "rms_norm": Model(
        Graph("float[n,s,37] x", "y = RMSNormalization<epsilon = 0.01>(x, g)", {"g": [37]}, opset=23),
        [{"x": [2, 3, 37]}],
        {"RMSNormalization": 1},
    ),
    "rotary": rotary("2,3,5,8", "interleaved = 0", 4),
    "rotary_of_some_neighbours": rotary("2,5,24", "interleaved = 1, num_heads = 2, rotary_embedding_dim = 6", 3),
    "grouped": grouped_query(),
    "grouped_buffer": grouped_query(", do_rotary = 1", ", cos, sin", BUFFERED_STEPS, weights=TABLES),
    "grouped_packed": grouped_query(
        ", do_rotary = 1, rotary_interleaved = 1", ", cos, sin", is_packed=True, weights=PARTIAL_TABLES
    ),
    "grouped_window": grouped_query(", local_window_size = 5, softcap = 1.5, scale = 0.4", ", , , , bias"),
    "grouped_smooth": grouped_query(", smooth_softmax = 1"),
    "grouped_sinks": grouped_query("", ", , , , bias, sinks", BUFFERED_STEPS, weights={"sinks": [4]}),
    "grouped_positions": grouped_query(", do_rotary = 1", ", cos, sin, positions", weights=TABLES),
    "grouped_both_ways": grouped_query(", causal = 0"),
    "grouped_scores": grouped_query(", qk_output = 1, softcap = 2.0", ", , , , bias", outputs=", scores"),
    "grouped_weights": grouped_query(", qk_output = 2", outputs=", scores"),
    "multi_head_past": multi_head(
        TOKENS + ", int32[2,8] mask, float[1,2,5,8] bias, float[2,2,3,8] pk, float[2,2,3,8] pv",
        "q, k, v, b, mask, bias, pk, pv",
        TOKEN_SPECS | PAST_SPECS | {"mask": int32([1] * 8, [0, 0] + [1] * 6), "bias": [1, 2, 5, 8]},
        ", unidirectional = 1",
        "y, keys, values",
        {"b": [48]},
    ),
    "multi_head_left_padding": multi_head(
        TOKENS + ", int32[2,5] mask",
        "q, k, v, , mask",
        TOKEN_SPECS | {"mask": int32([1] * 5, [0, 0, 1, 1, 1])},
        ", unidirectional = 1, mask_filter_value = -3.4028235e38",
    ),
    "multi_head_scores": multi_head(
        TOKENS + ", int32[2] mask, float[2,2,3,8] pk, float[2,2,3,8] pv",
        "q, k, v, , mask, , pk, pv",
        TOKEN_SPECS | PAST_SPECS | {"mask": int32(8, 6)},
        ", mask_filter_value = -7.0",
        "y, keys, values, scores",
    ),
    "multi_head_in_heads": multi_head(
        "float[2,5,16] q, float[2,2,3,8] pk, float[2,2,3,8] pv",
        "q, pk, pv, b",
        {"q": [2, 5, 16]} | PAST_SPECS,
        weights={"b": [48]},
    ),
    "multi_head_more_keys": multi_head(
        "float[2,3,16] q, float[2,5,16] k, float[2,5,16] v",
        "q, k, v",
        TOKEN_SPECS | {"q": [2, 3, 16]},
        ", unidirectional = 1",
    ),
    "starts_and_ends": Model(
        Graph(
            "float[2,5,16] x, int32[4] mask",
            "y = com.microsoft.Attention<num_heads = 2>(x, w, b, mask)",
            {"w": [16, 48], "b": [48]},
        ),
        [{"x": [2, 5, 16], "mask": int32(5, 4, 2, 0)}],
    ),
    "quantized_attention": quantized_attention("uint8", [0.02], 120, ", unidirectional = 1"),
    "quantized_attention_by_column": quantized_attention("int8", np.linspace(0.02, 0.03, 48), 0),
    "quantized_embedding": quantized_embedding(),
    "runtime_rotary": Model(
        Graph(
            "float[2,5,24] x, int64[1] first",
            "y = com.microsoft.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 8, scale = 2.0>"
            "(x, first, cos, sin)",
            {"cos": [9, 4], "sin": [9, 4]},
        ),
        [{"x": [2, 5, 24], "first": np.array([3])}],
    ),
    "multimodal_rotary": Model(
        Graph(
            "float[2,5,32] x, int64[3,2,5] at",
            """y = com.microsoft.MRotaryEmbedding<num_heads = 2, mrope_section = [4, 3, 1], scale = 0.5>
                (x, at, cos, sin)
            z = com.microsoft.MRotaryEmbedding<num_heads = 2, mrope_section = [5, 2, 1], mrope_layout = 1,
                interleaved = 1>(x, at, cos, sin)""",
            {"cos": [9, 8], "sin": [9, 8]},
        ),
        [{"x": [2, 5, 32], "at": ([3, 2, 5], np.int64, 0, 9)}],
    ),
    "gated_delta_rule": Model(
        Graph(
            "float[2,8,5] x, float[2,5,2] a, float[2,5,1] share",
            """c, tail = com.microsoft.CausalConvWithState<activation = "silu", ndim = 1>(x, taps)
            q = Transpose<perm = [0,2,1]>(c) k = com.microsoft.ScaledSiLU<alpha = 0.5>(q)
            decay, rate = com.microsoft.LinearAttentionGate(a, shift, speed, a)
            o, state = com.microsoft.LinearAttention<q_num_heads = 2, kv_num_heads = 2>(q, k, q, , decay, rate)
            n = com.microsoft.GatedRMSNorm(o, g, q) y = com.microsoft.GatedAdd(q, n, share)
            z = com.microsoft.GatedRMSNorm<activation = "sigmoid", epsilon = 0.1>(o, g, q)""",
            {"taps": [8, 1, 3], "shift": [2], "speed": [2], "g": [4]},
        ),
        [{"x": [2, 8, 5], "a": [2, 5, 2], "share": [2, 5, 1]}],
    ),
    "multi_head_buffer": multi_head(
        "float[2,1,16] q, float[2,1,16] k, float[2,1,16] v, float[2,2,6,8] pk, float[2,2,6,8] pv, int32[1] filled, "
        "int32[2,1,6] beams",
        "q, k, v, , , , pk, pv, filled, beams",
        {name: [2, 1, 16] for name in "qkv"}
        | {"pk": [2, 2, 6, 8], "pv": [2, 2, 6, 8], "filled": int32(3), "beams": np.zeros([2, 1, 6], np.int32)},
        outputs="y, keys, values",
    ),
    "skip_rms_norm": Model(
        Graph(
            "float[n,s,12] x, float[n,s,12] skip",
            "y, , , sum = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.01>(x, skip, g, b)",
            {"g": [12], "b": [12]},
        ),
        [{"x": [2, 3, 12], "skip": [2, 3, 12]}],
    ),
}


def repeated(name, axis=2):
    """`name_all` has each of the 2 heads of `name` twice. With the axis 1, it has all of them, and then all again."""
    return (
        ints(f"{name}_axis", axis)
        + ints(f"{name}_spread", 1, 2, 2, 6, 8)
        + ints(f"{name}_merged", 1, 4, 6, 8)
        + f"{name}_1 = Unsqueeze({name}, {name}_axis) {name}_2 = Expand({name}_1, {name}_spread) "
        + f"{name}_all = Reshape({name}_2, {name}_merged) "
    )


def constant_mask(mask):
    return f"mask = Constant<value = float[6,6] {{{', '.join(map(str, np.float32(mask).flat))}}}>() "


def rotated(name, negated_half="second", angles="angles, angles"):
    """As transformers writes it: `name_turned = x * cos + rotate_half(x) * sin`."""
    halves = {"first": "zero, four", "second": "four, eight"}
    other_half = "first" if negated_half == "second" else "second"
    return f"""{name}_a = Slice({name}, {halves[negated_half]}, last)
        {name}_b = Slice({name}, {halves[other_half]}, last)
        {name}_n = Neg({name}_a) {name}_r = Concat<axis = -1>({name}_n, {name}_b) {name}_t = Concat<axis = -1>({angles})
        {name}_c = Cos({name}_t) {name}_s = Sin({name}_t) {name}_x = Mul({name}, {name}_c)
        {name}_y = Mul({name}_r, {name}_s) {name}_turned = Add({name}_x, {name}_y) """


CAUSAL = np.where(np.tri(6), 0, np.finfo(np.float32).min)


def spelled_out(mask=CAUSAL, repeat_axis=2, mean_axis=-1, **rotation):
    """A layer of a decoder as an exporter writes it, with RMS norm, rotary embedding, shared heads and a soft cap."""
    body = ints("zero", 0) + ints("four", 4) + ints("eight", 8) + ints("last", -1) + constant_mask(mask)
    body += floats("two", 2.0) + floats("epsilon", 0.001) + floats("scale", 0.35) + floats("cap", 1.5)
    body += f"""squares = Pow(x, two) mean = ReduceMean<axes = [{mean_axis}]>(squares) sum = Add(mean, epsilon)
        root = Sqrt(sum) inverse = Reciprocal(root) unit = Mul(x, inverse) q = Mul(g, unit) other = Neg(angles) """
    body += rotated("q", **rotation) + rotated("k", **rotation)
    body += repeated("k_turned", repeat_axis) + repeated("v", repeat_axis)
    body += """kt = Transpose<perm = [0,1,3,2]>(k_turned_all) a = MatMul(q_turned, kt) b = Mul(a, scale) c = Div(b, cap)
        d = Tanh(c) e = Mul(d, cap) f = Add(e, mask) w = Softmax(f) y = MatMul(w, v_all)"""
    shapes = {"x": [1, 4, 6, 8], "k": [1, 2, 6, 8], "v": [1, 2, 6, 8], "angles": [1, 1, 6, 4]}
    inputs = ", ".join(f"float{shape} {name}" for name, shape in shapes.items())
    return Model(Graph(inputs, body, {"g": [8]}), [shapes])
