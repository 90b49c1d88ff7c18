"""Small float graphs that some runtime does not take as a plain conversion writes them."""

from cases.onnx_cases import Graph, floats, ints

FIVE_AXES = ints("five", 1, 3, 2, 4, 5) + "wide = Reshape(x, five) " + ints("flat", 1, -1)
PICTURE = "float[1,4,6,5] x"


def on_five_axes(body, weights=None):
    """`body` goes from `wide` to `result`."""
    return Graph(PICTURE, f"{FIVE_AXES} {body} y = Reshape(result, flat)", weights or {})


def sliced(inputs, starts, ends, axes, steps):
    bounds = ints("starts", *starts) + ints("ends", *ends) + ints("axes", *axes) + ints("steps", *steps)
    return Graph(inputs, bounds + "y = Slice(x, starts, ends, axes, steps)")


def padded(mode, filling=0):
    amounts = ints("pads", 0, 0, 1, 2, 0, 0, 2, 1) + f"filling = Constant<value_float = {filling:.1f}>() "
    return Graph(PICTURE, amounts + f'y = Pad<mode = "{mode}">(x, pads, filling)')


def recurrent(op, gates, steps=5, direction="forward"):
    ways = 2 if direction == "bidirectional" else 1
    weights = {"w": [ways, gates * 3, 4], "r": [ways, gates * 3, 3], "b": [ways, gates * 6]}
    layer = f'y, last = {op}<hidden_size = 3, direction = "{direction}">(x, w, r, b)'
    return Graph(f"float[{steps},1,4] x", layer, weights)


#: Every profile takes these once they are converted for it.
FORMS = {
    "gelu": Graph("float[2,64] x", floats("nine", 9) + "far = Mul(x, nine) y = Gelu(far)", opset=20),
    "gelu_by_tanh": Graph("float[2,9] x", 'y = Gelu<approximate = "tanh">(x)', opset=20),
    "erf": Graph("float[2,64] x", floats("six", 6) + "far = Mul(x, six) y = Erf(far)"),
    "ceil": Graph("float[2,9] x", floats("six", 6) + "far = Mul(x, six) y = Ceil(far)"),
    "powers": Graph(
        "float[2,9] x",
        floats("cube", 3) + floats("root", -1.5) + "y = Pow(x, cube) positive = Exp(x) z = Pow(positive, root)",
    ),
    "log_softmax": Graph("float[2,9] x", "y = LogSoftmax(x)"),
    "split_matrix": Graph("float[2,9] x", ints("sizes", 2, 7) + "a, b = Split<axis = 1>(x, sizes)"),
    "pad_vector": Graph("float[9] x", ints("pads", 2, 1) + "y = Pad(x, pads)"),
    "tile": Graph("float[2,3] x", ints("repeats", 2, 27) + "y = Tile(x, repeats)"),
    "expand": Graph("float[2,1,3] x", ints("shape", 2, 12, 3) + "y = Expand(x, shape)"),
    "many_parts": Graph("float[2,3] x", "z = Neg(x) y = Concat<axis = 1>(" + "x, z, z, " * 8 + "x)"),
    "constant_gather": Graph(PICTURE, ints("picked", 4, 0, 1, -1, 2) + "y = Gather<axis = 2>(x, picked)"),
    "every_other": sliced(PICTURE, [1, 0], [6, 5], [2, 3], [2, 2]),
    "backward": sliced(PICTURE, [-1], [-99], [2], [-1]),
    "reflect": padded("reflect"),
    "edge": padded("edge"),
    "filled": padded("constant", 3),
    "padded_pool": Graph(PICTURE, "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)"),
    "nearest": Graph(PICTURE, floats("factors", 1, 1, 2, 3) + 'y = Resize<mode = "nearest">(x, "", factors)'),
    "shuffled": on_five_axes("result = Transpose<perm = [0, 2, 1, 3, 4]>(wide)"),
    "scrambled": Graph(
        "float[2,3,4,10] x",
        ints("six", 2, 3, 2, 2, 2, 5)
        + ints("flat", 6, -1)
        + "wide = Reshape(x, six) moved = Transpose<perm = [5, 3, 1, 4, 0, 2]>(wide) y = Reshape(moved, flat)",
    ),
    "wide_arithmetic": on_five_axes("scaled = Mul(wide, w) result = Tanh(scaled)", {"w": [3, 1, 1, 5]}),
    "wide_reductions": on_five_axes("shares = Softmax(wide) result = ReduceMean<axes = [1, 3]>(shares)"),
    "wide_tile": on_five_axes(ints("repeats", 1, 2, 1, 3, 1) + "result = Tile(wide, repeats)"),
    "wide_gather": on_five_axes(ints("picked", 3, 1) + "result = Gather<axis = 3>(wide, picked)"),
    "wide_product": on_five_axes("turned = Transpose<perm = [0, 1, 2, 4, 3]>(wide) result = MatMul(wide, turned)"),
    "lstm": recurrent("LSTM", 4),
    "lstm_of_one_step": recurrent("LSTM", 4, steps=1),
    "gru_both_ways": recurrent("GRU", 3, direction="bidirectional"),
    "rnn_backward": recurrent("RNN", 1, steps=70, direction="reverse"),
}

#: These need ops that XNNPACK has in no form, and that the GPU delegate has only in part.
FORMS_FOR_MICRO = {
    "sign": Graph("float[2,9] x", "whole = Round(x) y = Sign(whole)"),
    "tokens": Graph("int64[1,7] x", "y = Gather(table, x)", {"table": [3, 4]}),
    "best_class": Graph("float[2,9] x", "y = ArgMax<axis = 1>(x)"),
    "integer_arithmetic": Graph("int32[2,9] x", "y = Neg(x) z = Abs(x) square = Mul(x, x) less = Sub(square, x)"),
    "flags": Graph("int32[2,9] x", "y = Cast<to = 9>(x)"),
}
